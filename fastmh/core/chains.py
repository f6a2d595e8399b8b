"""One kernel source for two packings.

In a *wide* block each lane is a chain, and each coordinate a vector. A narrow block is a single chain with
its coordinates in the lanes; what belongs to the chain as a whole, such as its energy, is then in every lane.
`wide` must be a `Static` flag, so that only one of the two cases is compiled.
"""

from fastmh.simd import lanewise, select, width
from fastmh.simd.value import Value, rarely
from fastmh.simd.vector import Memory


@lanewise
def load_chains(array: Memory, row: Value, wide: Value) -> Value:
    """A row of a (row, chain) array."""
    return rarely(wide, array.load(row, 1).splat(width()), lambda: array.load(row * width(), width()))


@lanewise
def store_chains(array: Memory, row: Value, value: Value, wide: Value) -> None:
    with value.builder.if_else(wide.ir) as (if_wide, if_narrow):
        with if_wide:
            array.store(row * width(), value.splat(width()))
        with if_narrow:
            array.store(row, value.lane(0))


@lanewise
def add_to_chains(array: Memory, row: Value, value: Value, wide: Value) -> None:
    store_chains(array, row, load_chains(array, row, wide) + value.astype(array.dtype), wide)


@lanewise
def one_per_chain(value: Value, wide: Value) -> Value:
    """A random vector, cut down to one value for each chain."""
    return select(wide, value, value.lane(0))


@lanewise
def total(value: Value, wide: Value) -> Value:
    """Each chain's sum, from a sum over the vectors of its state."""
    return select(wide, value, value.sum())


@lanewise
def anywhere(mask: Value, wide: Value) -> Value:
    """Whether any of each chain's lanes is set."""
    return select(wide, mask, mask.any())


@lanewise
def copy_where(mask: Value, source: Memory, destination: Memory) -> None:
    """Copy the states of the chains that `mask` chooses."""
    with source.each_vector() as i:
        chosen = source.load(i, width()).astype(destination.dtype)
        destination.store(i, select(mask, chosen, destination.load(i, width())))


@lanewise
def copy_all(source: Memory, destination: Memory) -> None:
    with source.each_vector() as i:
        destination.store(i, source.load(i, width()))

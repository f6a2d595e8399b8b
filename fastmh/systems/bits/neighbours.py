"""The neighbours of a vector of packed spins.

Inside a tile, a neighbour is the same bit of another vector. Across a tile's edge it is another bit, so that
vector is shifted first.
"""

from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.simd import inline, lanewise, width
from fastmh.simd.value import Value, rarely, select

FIRST, LAST, LONG = range(3)


def select_bits(mask: Value, yes: Value, no: Value) -> Value:
    return no ^ (mask & (yes ^ no))


class Axis(Args):
    """One axis of a `Tiling`. `i` is the index of a vector's first word, and `x` its place along the axis."""

    longest: int  # the length of a tile
    shortest: int
    stride: int  # the words from a vector to the next along the axis
    step: int  # the bits from a tile to the next
    wrap: int  # the bits from a word's first tile to its last
    folded: Static[bool]  # whether consecutive tiles are in consecutive words of the vector
    masks: Array  # (3, word): the tiles that are FIRST or LAST in their word, and those that are LONG

    def mask(self: Any, which: int) -> Value:
        return self.masks.load(which * width(), width())

    def from_next_tile(self, bits: Value) -> Value:
        moved = select_bits(self.mask(LAST), bits << self.wrap, bits >> self.step)
        return bits.shuffle(range(1, width() + 1), moved) if self.folded else moved

    def from_previous_tile(self, bits: Value) -> Value:
        moved = select_bits(self.mask(FIRST), bits >> self.wrap, bits << self.step)
        return moved.shuffle(range(width() - 1, 2 * width() - 1), bits) if self.folded else moved

    def above(self, spins: Any, i: Value, x: Value) -> Value:
        inside = x < self.longest - 1
        near = spins.load(i + select(inside, self.stride, 0), width())

        def at_edge() -> Value:
            far = self.from_next_tile(spins.load(i - x * self.stride, width()))
            return select_bits(select(inside, self.mask(LONG), 0), near, far)

        return rarely(x >= self.shortest - 1, near, at_edge)

    def below(self, spins: Any, i: Value, x: Value) -> Value:
        at = i + select(x > 0, -self.stride, (self.longest - 1) * self.stride)
        near = spins.load(at, width())

        def at_edge() -> Value:
            last = select_bits(self.mask(LONG), near, spins.load(at - self.stride, width()))
            return self.from_previous_tile(last)

        return rarely(x == 0, near, at_edge)


class PackedLattice(Args):
    """A block's spins and couplings. The vectors form rows along the last axis."""

    spins: Array
    # Set for negative couplings: one word for all bonds, or an array (vector, bond, word).
    signs: np.uint64 | Array
    axes: tuple[Axis, ...]
    # `Patches` describes these two.
    rows: Array
    patches: Array
    used: np.uint64  # the bits of a word that stand for a tile
    wide: Static[bool]


@inline
def rows_of(lattice: PackedLattice, patch: int) -> Any:
    return range(lattice.patches[patch, 0], lattice.patches[patch, 1])


@inline
def columns_of(lattice: PackedLattice, patch: int) -> tuple[int, int]:
    return lattice.patches[patch, 2], lattice.patches[patch, 3]


def _places(lattice: Any, row: Value, x: Value) -> list[tuple[Any, Value]]:
    """Each axis, with the place along it of vector x of this row."""
    count = len(lattice.axes)
    places = [*(lattice.rows.load(row * count + axis, 1) for axis in range(count - 1)), x]
    return list(zip(lattice.axes, places, strict=True))


@lanewise
def real_sites(lattice: Any, row: Value, x: Value) -> Value:
    """The bits of vector x of this row that stand for sites: a short tile has no last one."""
    used = lattice.used
    for axis, place in _places(lattice, row, x):
        used = used & select(place == axis.longest - 1, axis.mask(LONG), -1)
    return used


@lanewise
def broken_bonds(lattice: Any, row: Value, x: Value, vector: Value) -> tuple[Value, ...]:
    """For the bond up each axis, then down each, the sites at which it has the higher of its two energies.

    `vector` is the number of vector x of this row.
    """
    spins, signs, places = lattice.spins, lattice.signs, _places(lattice, row, x)
    i = vector * width()
    others = [axis.above(spins, i, place) for axis, place in places]
    others += [axis.below(spins, i, place) for axis, place in places]

    def sign(bond: int) -> Value:
        if isinstance(signs, Value):
            return signs
        at = vector * len(others) + bond
        return signs.load(at, 1).splat(width()) if lattice.wide else signs.load(at * width(), width())

    here = spins.load(i, width())
    return tuple(here ^ other ^ sign(bond) for bond, other in enumerate(others))

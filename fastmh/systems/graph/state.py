"""A block's spins on a graph as kernels see them, and how they are measured from scratch."""

from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.kernel import kernel
from fastmh.simd import convert, filled, fma, fold, lane_sum, lanewise, load, splat, store, width
from fastmh.simd.value import Value
from fastmh.simd.vector import vector_bytes

# A sum of this many spins fits in a byte, and a sum of this many 16-bit fields is exact in single precision.
RUN = 120


class GraphState(Args):
    """`spins` and `fields` are (site, lane), flat, and padded with zeros to whole vectors.

    The k-th site of a sweep is `order[k]`. Its bonds are those from `first[k]` to `first[k + 1]`, unless the
    couplings are `dense`: then they are a matrix whose rows are as long as `fields`, and there is one lane.
    """

    spins: Array
    fields: Array  # h plus the sum of J times each neighbour, in multiples of `unit`
    level: Array  # the energy less `offset`, in multiples of `unit`
    energy: Array
    magnetization: Array
    size: int
    lanes: Static[int]
    dense: Static[bool]
    order: Array
    first: Array
    neighbours: Array  # the other end of each bond
    couplings: Array  # of each bond; these and `h` are doubles, scaled as `Adjacency` says
    h: Array
    unit: float
    offset: float
    gap: int  # the higher value of a spin less the lower


@lanewise
def load_row(state: Any, array: Any, row: Value) -> Value:
    """Every chain's entry in one row of a (row, lane) array."""
    return array.load(row.astype(np.int64) * state.lanes, state.lanes)


@lanewise
def store_row(array: Any, row: Value, value: Value) -> None:
    array.store(row.astype(np.int64) * value.lanes, value)


@lanewise
def zeros(state: Any, dtype: Any) -> Value:
    return filled(state.size, 0, dtype, state.lanes)


@lanewise
def set_energy(state: Any) -> None:
    state.energy.store(0, state.level.load(0, state.lanes) * state.unit + state.offset)


@kernel
def recount(state: GraphState, _: int) -> None:
    """Set the local fields and the energy from the spins."""
    shrink = 1.0 / state.gap
    level = zero = zeros(state, np.float64)
    for k in range(state.size):
        site = state.order[k]
        field = zero + state.h[site]
        if state.dense:
            total, row = splat(0.0), k * state.fields.size
            for i in range(0, state.size, width()):
                total = fma(load(state.couplings, row + i), load(state.spins, i, np.float64), total)
            field += lane_sum(total)
        else:
            for bond in range(state.first[k], state.first[k + 1]):
                neighbour = convert(load_row(state, state.spins, state.neighbours[bond]), np.float64)
                field = fma(neighbour, state.couplings[bond], field)
        store_row(state.fields, site, field * shrink)
        # The fields count each bond at both of its ends, but h only once.
        level -= convert(load_row(state, state.spins, site), np.float64) * (field + state.h[site]) * 0.5
    store(state.level, 0, level * shrink)
    set_energy(state)


@lanewise
def _by_chain(state: Any, sums: Value) -> Value:
    return fold(sums.astype(np.int32), state.lanes).astype(np.float64)


@kernel
def magnetize(state: GraphState, _: int) -> None:
    """Set each chain's mean spin. The spins are added as whole vectors of bytes, whatever the lanes."""
    none, run = splat(np.int8(0)), RUN * vector_bytes()
    total = _by_chain(state, none)
    for first in range(0, state.spins.size, run):
        sums = none
        for i in range(first, min(first + run, state.spins.size), vector_bytes()):
            sums += load(state.spins, i)
        total += _by_chain(state, sums)
    store(state.magnetization, 0, total / state.size)

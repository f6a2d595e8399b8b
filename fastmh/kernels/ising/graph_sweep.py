"""The sweep over any graph, with a chain in each of up to 64 lanes.

Every site's local field is kept up to date, so its neighbours are touched only when some chain flips it.
"""

from typing import Any

import numpy as np

from fastmh.backend.kernel import call, kernel
from fastmh.kernels.ising.deciding import decide, real, rough_rate
from fastmh.simd import any_set, convert, fma, inline, lanewise, load_streams, select, store, store_streams
from fastmh.simd import value as values

# Sums over this many sites are exact in a byte, and for 16-bit fields in single precision.
RUN = 120


@lanewise
def _zeros(lanes: Any, dtype: Any) -> Any:
    """`lanes` is a tuple, since only a tuple's length is part of its type."""
    return values.constant(lanes[0].builder, 0, dtype, len(lanes))


@lanewise
def _no_cost(fields: Any, like: Any) -> Any:
    return real(values.constant(like.builder, 0, fields.dtype, like.lanes))


@lanewise
def _row(array: Any, row: Any, like: Any) -> Any:
    return array.load(row.astype(np.int64) * like.lanes, like.lanes)


@lanewise
def _set_row(array: Any, row: Any, value: Any) -> None:
    array.store(row.astype(np.int64) * value.lanes, value)


@lanewise
def _add_to(array: Any, amount: Any) -> None:
    array.store(0, array.load(0, amount.lanes) + amount.astype(array.dtype))


@lanewise
def _push(fields: Any, site: Any, push: Any, rising: Any, falling: Any) -> None:
    field = _row(fields, site, rising)
    if field.dtype.itemsize == 1:  # there is no instruction to multiply bytes
        field = values.select(falling, field - push, values.select(rising, field + push, field))
    else:
        sign = rising.astype(field.dtype) - falling.astype(field.dtype)
        field = values.fma(sign, push, field) if field.dtype.kind == "f" else field + sign * push
    _set_row(fields, site, field)


@inline
def count_sweep(a: Any) -> None:
    a.clock[0] += 1
    if a.clock[0] == a.recount_every:
        a.clock[0] = 0
        call(a.recount, 0)


@kernel
def sweep(a: Any, steps: int) -> None:
    streams, none = load_streams(a.streams), _zeros(a.lanes, np.int8)
    nothing = _no_cost(a.fields, none)
    store(a.rates, 0, _row(a.beta, 0, none) * (a.unit * a.gap))
    rough = rough_rate(_row(a.rates, 0, none), nothing)
    for _ in range(steps):
        for run in range(0, a.size, RUN):
            spent, flipped = nothing, none
            for k in range(run, min(run + RUN, a.size)):
                site = a.order[np.uint64(k)]
                spins, field = _row(a.spins, site, none), _row(a.fields, site, none)
                up = spins > 0
                cost = real(select(up, field, -field))
                flip, streams = decide(cost, rough, streams, a.rates, a.spare, a.barker, a.exact)
                if any_set(flip):
                    _set_row(a.spins, site, select(flip, a.both - spins, spins))
                    spent, flipped = select(flip, spent + cost, spent), flipped + convert(flip, np.int8)
                    rising, falling = flip & ~up, flip & up
                    for bond in range(a.first[np.uint64(k)], a.first[np.uint64(k + 1)]):
                        _push(a.fields, a.neighbours[bond], a.pushes[bond], rising, falling)
            _add_to(a.level, spent * a.gap)
            _add_to(a.accepted, flipped)
        count_sweep(a)
    store_streams(a.streams, streams)
    _add_to(a.proposed, convert(none, np.int64) + steps * a.size)
    store(a.energy, 0, _row(a.level, 0, none) * a.unit + a.offset)


@kernel
def recount(a: Any, n: int) -> None:
    """Set the fields and the energy from scratch."""
    level = zero = _zeros(a.lanes, np.float64)
    for k in range(a.size):
        site = a.order[k]
        field = zero + a.h[site]
        for bond in range(a.first[k], a.first[k + 1]):
            field = fma(
                convert(_row(a.spins, a.neighbours[bond], zero), np.float64), a.couplings[bond], field
            )
        _set_row(a.fields, site, field)
        level -= convert(_row(a.spins, site, zero), np.float64) * (field + a.h[site]) * 0.5
    store(a.level, 0, level)
    store(a.energy, 0, level * a.unit + a.offset)


@kernel
def magnetize(a: Any, n: int) -> None:
    total, none = _zeros(a.lanes, np.float64), _zeros(a.lanes, np.int8)
    for run in range(0, a.size, RUN):
        part = none
        for site in range(run, min(run + RUN, a.size)):
            part += _row(a.spins, site, none)
        total += convert(part, np.float64)
    store(a.magnetization, 0, total / a.size)

"""The sweep with a chain in each of up to 64 lanes."""

from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine
from fastmh.core.accept import count
from fastmh.moves.single_site.graph.fast_accept import FastAccept, decide, flip_rise, rough_rate
from fastmh.simd import any_set, convert, fma, inline, lanewise, load_streams, select, store, store_streams
from fastmh.simd.value import Value
from fastmh.systems.graph.state import RUN, GraphState, load_row, set_energy, store_row, zeros


class SweepArgs(Args):
    state: GraphState
    accept: FastAccept
    pushes: Array  # for each bond, what a spin that goes up adds to its neighbour's field
    both: int  # the sum of a spin's two values
    streams: Array
    clock: Array  # the sweeps since the last recount
    recount: Routine
    recount_every: int  # 0 is never


@inline
def recount_when_due(args: SweepArgs) -> None:
    args.clock[0] += 1
    if args.clock[0] == args.recount_every:
        args.clock[0] = 0
        call(args.recount, 0)


@lanewise
def _push(state: Any, site: Value, push: Value, rising: Value, falling: Value) -> None:
    """Add to a site's field in the chains where its neighbour went up, and subtract where it went down."""
    field = load_row(state, state.fields, site)
    if field.dtype.itemsize == 1:  # there is no instruction to multiply bytes
        field = select(falling, field - push, select(rising, field + push, field))
    else:
        sign = rising.astype(field.dtype) - falling.astype(field.dtype)
        field = fma(sign, push, field) if field.dtype.kind == "f" else field + sign * push
    store_row(state.fields, site, field)


@lanewise
def _no_rise(state: Any) -> Value:
    return zeros(state, np.promote_types(state.fields.dtype, np.float32))


@kernel
def sweep(args: SweepArgs, steps: int) -> None:
    """Try each site in turn, in all the chains at once."""
    state, accept, streams = args.state, args.accept, load_streams(args.streams)
    no_rise, no_flips = _no_rise(state), zeros(state, np.int8)
    rate = rough_rate(accept, no_rise)
    for _ in range(steps):
        for first in range(0, state.size, RUN):
            risen, flipped, last = no_rise, no_flips, min(first + RUN, state.size)
            for k in range(first, last):
                site = state.order[np.uint64(k)]
                spins = load_row(state, state.spins, site)
                up = spins > 0
                rise = flip_rise(up, load_row(state, state.fields, site))
                flip, streams = decide(accept, rise, rate, streams)
                if any_set(flip):
                    store_row(state.spins, site, select(flip, args.both - spins, spins))
                    risen, flipped = select(flip, risen + rise, risen), flipped + convert(flip, np.int8)
                    rising, falling = flip & ~up, flip & up
                    for bond in range(state.first[np.uint64(k)], state.first[np.uint64(k + 1)]):
                        _push(state, state.neighbours[bond], args.pushes[bond], rising, falling)
            store(state.level, 0, load_row(state, state.level, 0) + convert(risen * state.gap, np.float64))
            count(accept.acceptance, flipped, last - first)
        recount_when_due(args)
    store_streams(args.streams, streams)
    set_energy(state)

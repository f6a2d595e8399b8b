"""Sweeps over listed values when the energy is quadratic: a change costs the coordinate's local field."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine
from fastmh.compiler.quadratic import Quadratic
from fastmh.core.accept import Acceptance, accepts, count, limit_from
from fastmh.core.chains import copy_all, load_chains, one_per_chain, store_chains
from fastmh.core.mover import Mover
from fastmh.simd import fma, lane_of, load_streams, next_bits, select, splat, store_streams, uniform
from fastmh.systems.vectors.system import Vectors
from fastmh.systems.vectors.trial import Trial

# Sweeps between recounts, which keep rounding from building up in the running energy.
RECOUNT_EVERY = 64


class FieldSweepArgs(Args):
    acceptance: Acceptance
    trial: Trial
    energy: Array
    at_random: Static[bool]
    flips: Static[bool]  # whether there are just two values
    linear: Array
    squares: Array
    first: Array  # the bonds of coordinate i are those from first[i] to first[i + 1]
    neighbours: Array
    weights: Array
    move: Args
    propose: Static[Callable[..., Any]]  # as in `SweepArgs`; its NaN makes the rise NaN, which is rejected
    streams: Array
    clock: Array  # the sweeps so far


@kernel
def _sweep(args: FieldSweepArgs, steps: int) -> None:
    acceptance, trial, y, wide, size = (
        args.acceptance,
        args.trial,
        args.trial.y,
        args.trial.wide,
        args.linear.size,
    )
    streams, accepted = load_streams(args.streams), splat(0)
    energy, beta = load_chains(args.energy, 0, wide), load_chains(acceptance.beta, 0, wide)
    copy_all(trial.x, y)  # `y` holds floats, even if the states are integers
    for _ in range(steps):
        for attempt in range(size):
            i = attempt
            if args.at_random:
                bits, streams = next_bits(streams)
                i = int(lane_of(uniform(bits), 0) * size)
            bits, streams = next_bits(streams)
            limit = limit_from(one_per_chain(bits, wide), acceptance.rule)
            # A flip reads only the lowest bits, which the limit does not.
            if not args.flips:
                bits, streams = next_bits(streams)
            old = load_chains(y, i, wide)
            new = args.propose(args.move, i, old, one_per_chain(bits, wide), wide)
            field = fma(old + new, args.squares[i], args.linear[i])
            for bond in range(args.first[i], args.first[i + 1]):
                field = fma(load_chains(y, args.neighbours[bond], wide), args.weights[bond], field)
            rise = (new - old) * field
            accept = accepts(acceptance, beta, limit, rise)
            store_chains(y, i, select(accept, new, old), wide)
            accepted, energy = select(accept, accepted + 1, accepted), select(accept, energy + rise, energy)
        args.clock[0] += 1
        if args.clock[0] % RECOUNT_EVERY == 0:
            call(trial.evaluate, 0)
            energy = load_chains(trial.energy, 0, wide)
    copy_all(y, trial.x)
    store_streams(args.streams, streams)
    store_chains(args.energy, 0, energy, wide)
    count(acceptance, accepted, steps * size)


def bind(
    system: Vectors, mover: Mover, form: Quadratic, at_random: bool, flips: bool, move: Args, propose: Any
) -> Routine:
    bonds = scipy.sparse.csr_array((form.weights, (form.first, form.second)), (system.size, system.size))
    both_ways = (bonds + bonds.T).tocsr()
    # The neighbour that was visited last is added last, so that the rest of the sum need not wait for it.
    rows = np.repeat(np.arange(system.size), np.diff(both_ways.indptr))
    order = np.lexsort(((both_ways.indices - rows) % system.size, rows))
    args = FieldSweepArgs(
        acceptance=mover.acceptance,
        trial=system.trial,
        energy=system.energy,
        at_random=at_random,
        flips=flips,
        linear=np.ascontiguousarray(form.linear),
        squares=np.ascontiguousarray(form.squares),
        first=both_ways.indptr.astype(np.uint64),
        neighbours=both_ways.indices[order].astype(np.int64),
        weights=both_ways.data[order].astype(float),
        move=move,
        propose=propose,
        streams=mover.fields.streams(),
        clock=mover.fields.add("clock", (1,), np.int64),
    )
    return _sweep(args)

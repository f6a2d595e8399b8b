"""The kernel of steps over many scales.

A *turn* either adds a step to a coordinate, or multiplies its distance from an *anchor*: a bound, or the
middle of a heavy-tailed distribution. The second is a random walk in the logarithm of that distance.
"""

import math

from fastmh.backend.args import Args, Array, Streams, Vector
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine
from fastmh.core.accept import Acceptance, count, next_threshold
from fastmh.core.chains import copy_all, load_chains, one_per_chain, store_chains
from fastmh.core.fields import Fields
from fastmh.moves._multiscale.tuner import ADDED, Turns
from fastmh.moves.single_site.coordinates import local_terms, try_value
from fastmh.simd import (
    any_set,
    centred_pair,
    exp,
    inline,
    load_streams,
    log,
    next_bits,
    select,
    splat,
    store_streams,
)
from fastmh.systems.vectors.system import Vectors
from fastmh.systems.vectors.trial import Trial

# Steps in a logarithm have widths spread evenly over the decades between these. The shortest suits the
# scale of a hundred other coordinates, and the longest a Gamma distribution of shape 0.02.
SHORTEST_LOG_STEP, LONGEST_LOG_STEP = 0.5, 100.0
LOG_RANGE = math.log(LONGEST_LOG_STEP / SHORTEST_LOG_STEP)
# An added step is shortened by u**SHRINKING for a uniform u: a millionfold, once in 30 times.
SHRINKING = 4.0
# The best uniform step for a Gaussian is 8 deviations wide, and two draws lie 1.1 apart on average.
GAPS = 7.0


class StepArgs(Args):
    acceptance: Acceptance
    trial: Trial
    energy: Array
    size: int
    local: bool  # whether `terms` gives only the terms of one coordinate, and not the whole energy
    terms: Routine
    turns: Turns
    streams: Array


@inline
def _added_width(args: StepArgs, i: int, u: Vector) -> Vector:
    """The width of an added step, from a uniform number. It does not depend on coordinate i itself.

    Half of the time it is the gap between the two coordinates before i, or after it. In a hierarchical
    model those share its scale, however narrow the neck.
    """
    y, size, wide = args.trial.y, args.size, args.trial.wide
    longest = load_chains(args.turns.width, i, wide)
    if size < 3:
        return longest * exp(SHRINKING * log(u))
    before = load_chains(y, (i - 1) % size, wide) - load_chains(y, (i - 2) % size, wide)
    after = load_chains(y, (i + 1) % size, wide) - load_chains(y, (i + 2) % size, wide)
    return select(u < 0.5, longest * exp(SHRINKING * log(2.0 * u)), GAPS * select(u < 0.75, before, after))


@inline
def _propose(args: StepArgs, turn: int, old: Vector, streams: Streams) -> tuple[Vector, Vector, Streams]:
    """A coordinate's new value, the log_ratio, and the advanced streams."""
    turns, wide, i = args.turns, args.trial.wide, turn % args.size
    bits, streams = next_bits(streams)
    step, size = centred_pair(one_per_chain(bits, wide))
    if turn // args.size == ADDED:
        return old + step * _added_width(args, i, size + 0.5), splat(0.0), streams
    anchor = load_chains(turns.anchors, turn, wide)
    new = anchor + (old - anchor) * exp(step * SHORTEST_LOG_STEP * exp((size + 0.5) * LOG_RANGE))
    # The Jacobian is of the rounded values, since near a bound other than 0 few are left.
    return new, log((new - anchor) / (old - anchor)), streams


@kernel
def _steps(args: StepArgs, steps: int) -> None:
    """Take the next few turns of the cycle."""
    acceptance, trial, turns, y, wide = args.acceptance, args.trial, args.turns, args.trial.y, args.trial.wide
    streams, accepted = load_streams(args.streams), splat(0)
    energy, beta = load_chains(args.energy, 0, wide), load_chains(acceptance.beta, 0, wide)
    copy_all(trial.x, y)
    for _ in range(steps):
        for _attempt in range(turns.per_step[0]):
            turns.place[0] = (turns.place[0] + 1) % turns.length[0]
            turn = turns.order[turns.place[0]]
            i = turn % args.size
            old = load_chains(y, i, wide)
            limit, streams = next_threshold(acceptance, streams)
            new, log_ratio, streams = _propose(args, turn, old, streams)
            inside = (new > load_chains(trial.low, i, wide)) & (new < load_chains(trial.high, i, wide))
            # The reverse step is as long, so a limit on the length keeps detailed balance.
            inside &= (abs(new - old) <= load_chains(turns.reach, i, wide)) & (abs(log_ratio) < math.inf)
            if not any_set(inside):
                continue
            accept, energy = try_value(args, i, old, new, inside, limit, log_ratio, beta, energy)
            accepted = select(accept, accepted + 1, accepted)
        if args.local:
            call(trial.evaluate, 0)
            energy = load_chains(trial.energy, 0, wide)
    copy_all(y, trial.x)
    store_streams(args.streams, streams)
    store_chains(args.energy, 0, energy, wide)
    count(acceptance, accepted, steps * turns.per_step[0])


def bind(system: Vectors, fields: Fields, acceptance: Acceptance, turns: Turns, streams: Array) -> Routine:
    local, trial = local_terms(system, fields), system.lenient_trial()
    args = StepArgs(
        acceptance=acceptance,
        trial=trial,
        energy=system.energy,
        size=system.size,
        local=bool(local),
        terms=local or trial.evaluate,
        turns=turns,
        streams=streams,
    )
    return _steps(args)

"""The moves that the plan adds where particles may be crowded in one place or chain, and sparse in another.

One tuned step cannot serve both: a gas makes it so long that a liquid stands still, and bound atoms make it
so short that one which is free never finds them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Streams
from fastmh.backend.kernel import call
from fastmh.backend.routine import Routine
from fastmh.core.mover import Mover
from fastmh.core.one_at_a_time import OneAtATime, one_at_a_time
from fastmh.core.random import Draws, random_buffer
from fastmh.core.tuning import StepSize
from fastmh.moves.base import Move
from fastmh.moves.single_site import SingleSite
from fastmh.moves.single_site.particles import CANCELLATION
from fastmh.simd import centred_pair, inline, next_bits
from fastmh.simd.value import Value
from fastmh.systems.particles.cells import Pairs
from fastmh.systems.particles.configuration import Configuration, as_number, shortest_edge, volume_of, wrap
from fastmh.systems.particles.system import ParticleSystem

# In a step. Each looks at every particle, so together they cost less than a sweep of a liquid.
JUMPS = 4


@dataclass(eq=False)
class ShortSweep(Move):
    """A sweep whose step is tuned, but never beyond `longest` mean spacings."""

    longest: float

    def on_particles(self, system: ParticleSystem, mover: Mover) -> Routine:
        routine, usual = SingleSite().on_particles(system, mover), mover.tuner
        assert isinstance(usual, StepSize)
        first, limits = system.state.free_path[0, 0], (usual.limits[0], self.longest)
        mover.tuner = StepSize(mover.fields, mover.rule, usual.array, first, limits, usual.wanted, usual.name)
        return routine


class SixUniforms(Draws):
    """Each lies in (-1/2, 1/2)."""

    def draw(self, streams: Streams) -> tuple[Sequence[Value], Streams]:
        values: list[Value] = []
        for _ in range(3):
            bits, streams = next_bits(streams)
            values += centred_pair(bits)
        return values, streams


class JumpArgs(Args):
    state: Configuration
    reach: float  # half the edge of the cube around a partner
    kinds: Array  # of each particle
    kind_count: int
    target: Array
    found: Pairs
    # Given the number of pairs found, these return what the move adds to each sum, if that is kept.
    energy_rise: Routine
    virial_rise: Routine | None


@inline
def _propose(move: JumpArgs, lane: int, attempt: int, columns: tuple[Array, ...], at: int) -> Any:
    (x, y, z, choice, partner, beside), target, found = columns, move.target, move.found
    positions, box, size = move.state.positions, move.state.box, len(move.state.positions)
    i, reach = int((choice[at] + 0.5) * size), min(move.reach, shortest_edge(box) / 2)
    j = (i + 1 + int((partner[at] + 0.5) * (size - 1))) % size
    target[0], target[1], target[2] = x[at], y[at], z[at]
    for axis in range(box.size):
        width = 2 * reach if beside[at] > 0 else box[axis]
        target[axis] = wrap(positions[j, axis] + width * target[axis], box[axis])

    count, partners_before, partners_after, limit = 0, 0, 0, move.state.cutoff**2
    for k in range(size):
        before, after, widest_before, widest_after = 0.0, 0.0, 0.0, 0.0
        for axis in range(box.size):
            old, new = abs(positions[k, axis] - positions[i, axis]), abs(positions[k, axis] - target[axis])
            old, new = min(old, box[axis] - old), min(new, box[axis] - new)
            before, after = before + old * old, after + new * new
            widest_before, widest_after = max(widest_before, old), max(widest_after, new)
        if k != i:
            partners_before += widest_before <= reach
            partners_after += widest_after <= reach
            if min(before, after) < limit:
                found.squares[count], found.moved[count] = before, after
                found.tags[count] = move.kinds[i] * move.kind_count + move.kinds[k]
                count += 1
    # A point is proposed with a density of 1, plus this for each particle in whose cube it lies.
    gain = volume_of(box) / (2 * reach) ** box.size / (size - 1)
    log_ratio = math.log((1 + gain * partners_before) / (1 + gain * partners_after))
    rise = as_number(call(move.energy_rise, count))
    return rise, log_ratio, None, (i, count, rise)


@inline
def _settle(move: JumpArgs, lane: int, accept: bool, change: Any) -> None:
    (i, count, rise), state = change, move.state
    if accept:
        for axis in range(state.box.size):
            state.positions[i, axis] = move.target[axis]
        state.energy[0] += rise
        if move.virial_rise:
            state.virial[0] += as_number(call(move.virial_rise, count))
        # Leaving an overlap rounds off the digits of the running sums.
        if -rise > CANCELLATION * abs(state.energy[0]):
            state.energy[0] = as_number(call(state.total_energy, 0))
            if state.total_virial:
                state.virial[0] = as_number(call(state.total_virial, 0))


@dataclass(eq=False)
class Jump(Move):
    """A particle goes anywhere in the box or, as often, to within `reach` of another along each axis.

    This is a form of aggregation-volume-bias Monte Carlo (Chen and Siepmann, 2000).
    """

    reach: float

    def on_particles(self, system: ParticleSystem, mover: Mover) -> Routine:
        found = system.grid.found
        move = JumpArgs(
            state=system.state,
            reach=self.reach,
            kinds=system.model.kinds.astype(np.int64),
            kind_count=system.grid.kinds,
            target=mover.fields.scratch((3,)),
            found=found,
            energy_rise=system.potential.rise("energy", found),
            virial_rise=system.state.total_virial and system.potential.rise("virial", found),
        )
        args = OneAtATime(
            acceptance=mover.acceptance,
            random=random_buffer(mover.fields, mover.rule, SixUniforms(), [float] * 6, size=64),
            attempts=JUMPS,
            move=move,
            propose=_propose,
            settle=_settle,
        )
        return one_at_a_time(args)

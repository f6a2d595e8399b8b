"""The move that scales the box and all that is in it. The plan adds it at constant pressure."""

import math
from typing import Any

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import call
from fastmh.backend.routine import Routine
from fastmh.core.mover import Mover
from fastmh.core.one_at_a_time import OneAtATime, one_at_a_time
from fastmh.moves._uniform_steps import uniform_steps
from fastmh.moves.base import Move
from fastmh.simd import inline
from fastmh.systems.particles.configuration import Configuration, as_number, shortest_edge, volume_of, wrap
from fastmh.systems.particles.system import ParticleSystem

ACCEPTANCE = 0.4  # near the best for a random walk in one variable
LONGEST_STEP = 1.5


class VolumeArgs(Args):
    state: Configuration
    step: Array  # the greatest change in ln V
    old_positions: Array
    old_box: Array
    strict: Array  # as in `Acceptance`


@inline
def _propose(move: VolumeArgs, lane: int, attempt: int, columns: tuple[Array, ...], at: int) -> Any:
    positions, box, log_growth = move.state.positions, move.state.box, 2 * move.step[0] * columns[0][at]
    factor = math.exp(log_growth / box.size)
    for axis in range(box.size):
        move.old_box[axis] = box[axis]
        box[axis] *= factor
        for i in range(len(positions)):
            move.old_positions[i, axis] = positions[i, axis]
            positions[i, axis] = wrap(positions[i, axis] * factor, box[axis])
    # Too small a box is an error only in a chain that the user asked for; see `_settle`.
    excused = move.state.on_trial[0] != 0 or move.strict[0] == 0
    too_small = excused and shortest_edge(box) < 2 * move.state.cutoff
    energy = math.inf if too_small else as_number(call(move.state.total_energy, 0))
    # Scaling the positions gives the Jacobian a power of V per particle. Stepping in ln V gives one more.
    log_ratio = (len(positions) + 1) * log_growth
    return energy - move.state.energy[0], log_ratio, volume_of(box) - volume_of(move.old_box), energy


@inline
def _settle(move: VolumeArgs, lane: int, accept: bool, energy: float) -> None:
    state = move.state
    if accept:
        state.energy[0] = energy
        if shortest_edge(state.box) < 2 * state.cutoff:
            raise ValueError("the box has shrunk below two cutoffs")
        if state.total_virial:
            state.virial[0] = as_number(call(state.total_virial, 0))
    else:
        for axis in range(state.box.size):
            state.box[axis] = move.old_box[axis]
            for i in range(len(state.positions)):
                state.positions[i, axis] = move.old_positions[i, axis]


class Volume(Move):
    """One attempt in each step. P dV enters through the plan's weight."""

    def on_particles(self, system: ParticleSystem, mover: Mover) -> Routine:
        (size, dim), scratch = system.positions.shape[1:], mover.fields.scratch
        # The volume's relative fluctuations fall as the square root of the number of particles.
        step, random = uniform_steps(mover, 0.2 / math.sqrt(size), LONGEST_STEP, ACCEPTANCE)
        move = VolumeArgs(
            state=system.state,
            step=step,
            old_positions=scratch((size, dim)),
            old_box=scratch((dim,)),
            strict=system.strict,
        )
        args = OneAtATime(
            acceptance=mover.acceptance, random=random, move=move, propose=_propose, settle=_settle
        )
        return one_at_a_time(args)

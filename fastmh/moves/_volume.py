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
from fastmh.systems.particles.cells import wrap
from fastmh.systems.particles.measurements import shortest_edge, volume_of
from fastmh.systems.particles.pairs import as_number
from fastmh.systems.particles.system import ParticleSystem

ACCEPTANCE = 0.4  # near the best for a random walk in one variable
LONGEST_STEP = 1.5


class VolumeArgs(Args):
    step: Array  # the greatest change in ln V
    state: Array
    box: Array
    old_state: Array
    old_box: Array
    cutoff: float
    energy: Array
    total_energy: Routine
    virial: Array
    total_virial: Routine | None  # None if the virial is not kept


@inline
def _propose(move: VolumeArgs, lane: int, attempt: int, columns: tuple[Array, ...], at: int) -> Any:
    state, box, log_growth = move.state, move.box, 2 * move.step[0] * columns[0][at]
    factor = math.exp(log_growth / box.size)
    for axis in range(box.size):
        move.old_box[axis] = box[axis]
        box[axis] *= factor
        for i in range(len(state)):
            move.old_state[i, axis] = state[i, axis]
            state[i, axis] = wrap(state[i, axis] * factor, box[axis])
    energy = as_number(call(move.total_energy, 0))
    # Scaling the positions gives the Jacobian a power of V per particle. Stepping in ln V gives one more.
    log_ratio = (len(state) + 1) * log_growth
    return energy - move.energy[0], log_ratio, volume_of(box) - volume_of(move.old_box), energy


@inline
def _settle(move: VolumeArgs, lane: int, accept: bool, energy: float) -> None:
    if accept:
        move.energy[0] = energy
        if shortest_edge(move.box) < 2 * move.cutoff:
            raise ValueError("the box has shrunk below two cutoffs")
        if move.total_virial:
            move.virial[0] = as_number(call(move.total_virial, 0))
    else:
        for axis in range(move.box.size):
            move.box[axis] = move.old_box[axis]
            for i in range(len(move.state)):
                move.state[i, axis] = move.old_state[i, axis]


class Volume(Move):
    """One attempt in each step. P dV enters through the plan's weight."""

    def on_particles(self, system: ParticleSystem, mover: Mover) -> Routine:
        model, fields = system.model, mover.fields
        # The volume's relative fluctuations fall as the square root of the number of particles.
        step, random = uniform_steps(mover, 0.2 / math.sqrt(model.size), LONGEST_STEP, ACCEPTANCE)
        move = VolumeArgs(
            step=step,
            state=system.positions,
            box=system.box,
            old_state=fields.scratch((model.size, model.dim)),
            old_box=fields.scratch((model.dim,)),
            cutoff=system.cutoff,
            energy=system.energy,
            total_energy=system.total_energy,
            virial=system.virial,
            total_virial=system.total_virial,
        )
        return one_at_a_time(
            OneAtATime(
                acceptance=mover.acceptance, random=random, move=move, propose=_propose, settle=_settle
            )
        )

"""Displacing one particle at a time, by a step that is uniform in a cube."""

from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.routine import Routine
from fastmh.core.mover import Mover
from fastmh.core.one_at_a_time import OneAtATime, one_at_a_time
from fastmh.moves._uniform_steps import uniform_steps
from fastmh.simd import inline
from fastmh.systems.particles.configuration import spacing
from fastmh.systems.particles.movable import (
    Movable,
    Trial,
    energy_change,
    finish_moving,
    move_if,
    start_moving,
)
from fastmh.systems.particles.system import ParticleSystem

# Longer steps are rejected more often, but move a liquid further; this rate is the usual compromise.
ACCEPTANCE = 0.3
# With cells, the longest step in mean spacings: searches grow with it, and a gas gains nothing from more.
LONGEST_STEP = 0.6


class SweepArgs(Args):
    particles: Movable
    step: Array  # the greatest displacement along an axis, in mean spacings
    at_random: bool
    order: Array  # of the particles in a sweep


@inline
def _begin(move: SweepArgs) -> None:
    start_moving(move.particles, move.step[0])


@inline
def _propose(move: SweepArgs, lane: int, attempt: int, columns: tuple[Array, ...], at: int) -> Any:
    x, y, z, choice = columns
    i = np.uint64((choice[at] + 0.5) * move.order.size) if move.at_random else np.uint64(move.order[attempt])
    width = 2 * move.step[0] * spacing(move.particles.state)
    rise, trial = energy_change(move.particles, i, (width * x[at], width * y[at], width * z[at]))
    return rise, None, None, trial


@inline
def _settle(move: SweepArgs, lane: int, accept: bool, trial: Trial) -> None:
    move_if(move.particles, accept, trial)


@inline
def _end(move: SweepArgs) -> None:
    finish_moving(move.particles)


def bind(system: ParticleSystem, mover: Mover, at_random: bool) -> Routine:
    grid, fields = system.grid, mover.fields
    longest = system.model.box.max() / 2 / system.spacing if grid.all_pairs else LONGEST_STEP
    step, random = uniform_steps(mover, system.state.free_path[0, 0], longest, ACCEPTANCE)
    # A sweep goes through the cells as they were at the start, which keeps neighbours in the cache. An order
    # that followed the state would be biased.
    order = fields.add("order", (grid.size,), np.uint32)
    system.run([grid.sort])
    np.put_along_axis(order, grid.cells.places, np.arange(grid.size, dtype=np.uint32), axis=1)
    particles = system.movable(fields, repeats=at_random)
    args = OneAtATime(
        acceptance=mover.acceptance,
        random=random,
        attempts=grid.size,
        hard=particles.hard,
        move=SweepArgs(particles=particles, step=step, at_random=at_random, order=order),
        begin=_begin,
        propose=_propose,
        settle=_settle,
        end=_end,
    )
    return one_at_a_time(args)

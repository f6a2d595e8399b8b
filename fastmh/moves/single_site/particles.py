"""Displacing one particle at a time, by a step that is uniform in a cube.

During a sweep only the copy that is sorted by cell changes, and the energy and virial are running sums.
"""

from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.kernel import call
from fastmh.backend.routine import Routine
from fastmh.core.mover import Mover
from fastmh.core.one_at_a_time import OneAtATime, one_at_a_time
from fastmh.models.particles import Particles
from fastmh.moves._uniform_steps import uniform_steps
from fastmh.simd import inline
from fastmh.systems.particles.cells import point_at, put_at
from fastmh.systems.particles.configuration import Configuration, as_number, spacing, wrap
from fastmh.systems.particles.neighbours import Neighbours, aim, neighbours
from fastmh.systems.particles.system import ParticleSystem

# Longer steps are rejected more often, but move a liquid further; this rate is the usual compromise.
ACCEPTANCE = 0.3
# With cells, the longest step in mean spacings: searches grow with it, and a gas gains nothing from more.
LONGEST_STEP = 0.6
# The running sums are recounted after this many sweeps, so seldom that it costs almost nothing. They
# are also recounted after a change that exceeds the energy by this factor, and so has rounded its digits off.
RECOUNT_INTERVAL, CANCELLATION = 256, 1e3


class SweepArgs(Args):
    state: Configuration
    near: Neighbours
    kinds: int
    hard: Static[bool]  # whether any pair within the cutoff is forbidden, so that there is nothing to sum
    step: Array  # the greatest displacement along an axis, in mean spacings
    tuned: bool  # whether the step says how far a particle can move freely
    at_random: bool
    order: Array  # of the particles in a sweep
    # Given the number of pairs found, these return what the move adds to each sum, if that is kept.
    energy_rise: Routine | None
    virial_rise: Routine | None
    sweeps: Array  # how many have been finished
    largest: Array  # of the changes in energy in this sweep


@inline
def _begin(move: SweepArgs) -> None:
    """Sort the particles into cells. In an ordered sweep, none can drift by more than one step."""
    state, near = move.state, move.near
    call(near.sort, 0)
    near.reach[0], move.largest[0] = state.cutoff, 0.0
    if move.tuned:
        state.free_path[0] = move.step[0]
    near.cells.drift[0] = 0.0 if move.at_random else move.step[0] * spacing(state)


@inline
def _propose(move: SweepArgs, lane: int, attempt: int, columns: tuple[Array, ...], at: int) -> Any:
    """Choose a particle and its new point, and find the rise in energy."""
    (x, y, z, choice), near, cells = columns, move.near, move.near.cells
    i = np.uint64((choice[at] + 0.5) * move.order.size) if move.at_random else np.uint64(move.order[attempt])
    place, width = cells.places[i], 2 * move.step[0] * spacing(move.state)
    old = point_at(cells, place)
    # In two dimensions z is so large that rounding removes its step.
    new = old[0] + width * x[at], old[1] + width * y[at], old[2] + width * z[at]
    aim(near, new if move.hard else old, new)
    cells.xs[place] = np.nan  # until `_settle`, so that the particle is not its own neighbour
    if move.hard:
        count = call(near.find, 0)
        rise = np.inf if count else 0.0
    else:
        count = call(near.find, int(cells.labels[place]) * move.kinds)
        rise = as_number(call(move.energy_rise, count))
    return rise, None, None, (i, place, old, new, count, rise)


@inline
def _settle(move: SweepArgs, lane: int, accept: bool, change: Any) -> None:
    """Move the particle, or else put it back."""
    (i, place, old, new, count, rise), state, near = change, move.state, move.near
    put_at(near.cells, place, new if accept else old)
    if move.at_random:
        # A particle may move several times in a sweep, so its drift must be measured.
        for axis in range(state.box.size):
            gone = abs(near.moved[axis] - state.positions[i, axis]) * accept
            near.cells.drift[0] = max(near.cells.drift[0], gone)
    if not move.hard and accept:
        state.energy[0] += rise
        move.largest[0] = max(move.largest[0], abs(rise))
        if move.virial_rise:
            state.virial[0] += as_number(call(move.virial_rise, count))


@inline
def _end(move: SweepArgs) -> None:
    """Copy the positions back to the state, and recount the sums before their rounding can pile up."""
    state, cells = move.state, move.near.cells
    positions, box, energy = state.positions, state.box, state.energy[0]
    for i in range(len(positions)):
        x, y, z = point_at(cells, cells.places[i])
        positions[i, 0], positions[i, 1] = wrap(x, box[0]), wrap(y, box[1])
        if box.size == 3:
            positions[i, 2] = wrap(z, box[2])
    move.sweeps[0] += 1
    due = move.sweeps[0] % RECOUNT_INTERVAL == 0 or move.largest[0] > CANCELLATION * abs(energy)
    if not move.hard and due:
        recounted = as_number(call(state.total_energy, 0))
        # A pair at contact may seem to overlap, by a rounding error.
        state.energy[0] = energy if recounted == np.inf else recounted
    if state.total_virial and (due or not abs(state.virial[0]) < np.inf):
        state.virial[0] = as_number(call(state.total_virial, 0))


def _in_spacings(scale: float, model: Particles) -> float:
    """The greatest displacement of a uniform step with this standard deviation."""
    return scale * 3**0.5 / (model.box.prod() / model.size) ** (1 / model.dim)


def outruns_cells(scale: float | None, model: Particles) -> bool:
    """Whether a given step is so long that its search must look at all pairs."""
    return scale is not None and _in_spacings(scale, model) > LONGEST_STEP


def bind(system: ParticleSystem, mover: Mover, at_random: bool, scale: float | None) -> Routine:
    grid, fields, hard = system.grid, mover.fields, system.model.is_hard
    longest = system.model.box.max() / 2 / system.spacing if grid.all_pairs else LONGEST_STEP
    step, random = uniform_steps(mover, system.state.free_path[0, 0], longest, ACCEPTANCE)
    if scale is not None:
        # A step of half the box already reaches every point.
        step[...] = fixed = min(_in_spacings(scale, system.model), longest)
        mover.tuner, mover.info = None, {"step": [float(fixed)] * system.slots.temperatures}
    # A sweep goes through the cells as they were at the start, which keeps neighbours in the cache. An order
    # that followed the state would be biased.
    order = fields.add("order", (grid.size,), np.uint32)
    system.run([grid.sort])
    np.put_along_axis(order, grid.cells.places, np.arange(grid.size, dtype=np.uint32), axis=1)
    scan = grid.scan(grid.found, squares=not hard, moved=not hard, tags=grid.kinds > 1 and not hard)
    move = SweepArgs(
        state=system.state,
        near=neighbours(scan, grid.sort, fields.scratch),
        kinds=grid.kinds,
        hard=hard,
        step=step,
        tuned=scale is None,
        at_random=at_random,
        order=order,
        energy_rise=None if hard else system.potential.rise("energy", grid.found),
        virial_rise=system.state.total_virial and system.potential.rise("virial", grid.found),
        sweeps=fields.add("sweeps", (1,), np.int64),
        largest=fields.scratch((1,)),
    )
    args = OneAtATime(
        acceptance=mover.acceptance,
        random=random,
        attempts=grid.size,
        hard=hard,
        move=move,
        begin=_begin,
        propose=_propose,
        settle=_settle,
        end=_end,
    )
    return one_at_a_time(args)

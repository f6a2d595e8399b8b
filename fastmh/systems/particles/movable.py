"""How a move displaces particles one at a time.

It calls `start_moving`; then `energy_change` and `move_if` for each attempt; then `finish_moving`. In between
only the sorted copy changes, and the energy and virial are kept as running sums.
"""

from typing import TypeAlias

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.kernel import call
from fastmh.backend.routine import Routine
from fastmh.simd import inline
from fastmh.systems.particles.cells import Point, point_at, put_at
from fastmh.systems.particles.configuration import Configuration, as_number, spacing, wrap
from fastmh.systems.particles.neighbours import Neighbours, aim

# The running sums are recounted after this many sweeps, so seldom that it costs almost nothing. They
# are also recounted after a change that exceeds the energy by this factor, and so has rounded its digits off.
RECOUNT_INTERVAL, CANCELLATION = 256, 1e3

# A displacement that is not yet settled: the particle, its place, both points, the pairs found, the rise.
Trial: TypeAlias = tuple[int, int, Point, Point, int, float]


class Movable(Args):
    state: Configuration
    near: Neighbours
    kinds: int
    hard: Static[bool]  # whether any pair within the cutoff is forbidden, so that there is nothing to sum
    repeats: bool  # whether a particle may move more than once in a sweep
    # Given the number of pairs found, these return what the move adds to each sum, if that is kept.
    energy_rise: Routine | None
    virial_rise: Routine | None
    sweeps: Array  # how many have been finished
    largest: Array  # of the changes in energy in this sweep


@inline
def start_moving(particles: Movable, longest: float) -> None:
    """No step along an axis will exceed `longest` mean spacings."""
    state, near = particles.state, particles.near
    call(near.sort, 0)
    state.free_path[0], near.search.reach[0], particles.largest[0] = longest, state.cutoff, 0.0
    near.cells.drift[0] = 0.0 if particles.repeats else longest * spacing(state)


@inline
def energy_change(particles: Movable, i: int, step: Point) -> tuple[float, Trial]:
    """The rise in energy if particle i took this step, and the trial to give to `move_if`."""
    near, cells, place = particles.near, particles.near.cells, particles.near.cells.places[i]
    old = point_at(cells, place)
    new = old[0] + step[0], old[1] + step[1], old[2] + step[2]
    aim(near, new if particles.hard else old, new)
    cells.xs[place] = np.nan  # until `move_if`, so that the particle is not its own neighbour
    if particles.hard:
        count = call(near.find, 0)
        rise = np.inf if count else 0.0
    else:
        count = call(near.find, int(cells.labels[place]) * particles.kinds)
        rise = as_number(call(particles.energy_rise, count))
    return rise, (i, place, old, new, count, rise)


@inline
def move_if(particles: Movable, accept: bool, trial: Trial) -> None:
    """Make the last trial's move, or else put the particle back."""
    (i, place, old, new, count, rise), state, near = trial, particles.state, particles.near
    put_at(near.cells, place, new if accept else old)
    if particles.repeats:
        for axis in range(state.box.size):
            gone = abs(near.search.moved[axis] - state.positions[i, axis]) * accept
            near.cells.drift[0] = max(near.cells.drift[0], gone)
    if not particles.hard and accept:
        state.energy[0] += rise
        particles.largest[0] = max(particles.largest[0], abs(rise))
        if particles.virial_rise:
            state.virial[0] += as_number(call(particles.virial_rise, count))


@inline
def finish_moving(particles: Movable) -> None:
    """Copy the positions back to the state, and recount the sums before their rounding can pile up."""
    state, cells = particles.state, particles.near.cells
    positions, box, energy = state.positions, state.box, state.energy[0]
    for i in range(len(positions)):
        x, y, z = point_at(cells, cells.places[i])
        positions[i, 0], positions[i, 1] = wrap(x, box[0]), wrap(y, box[1])
        if box.size == 3:
            positions[i, 2] = wrap(z, box[2])
    particles.sweeps[0] += 1
    due = particles.sweeps[0] % RECOUNT_INTERVAL == 0 or particles.largest[0] > CANCELLATION * abs(energy)
    if not particles.hard and due:
        recounted = as_number(call(state.total_energy, 0))
        # A pair at contact may seem to overlap, by a rounding error.
        state.energy[0] = energy if recounted == np.inf else recounted
    if state.total_virial and (due or not abs(state.virial[0]) < np.inf):
        state.virial[0] = as_number(call(state.total_virial, 0))

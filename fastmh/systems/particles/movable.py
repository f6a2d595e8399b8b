"""How a move displaces particles one at a time.

It calls `start_moving`; then `energy_change` and `move_if` for each attempt; then `finish_moving`. In between
only the sorted copy changes, and the energy and virial are kept as running sums.
"""

from typing import Any, TypeAlias

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.kernel import call
from fastmh.backend.routine import Routine
from fastmh.simd import inline, lanewise
from fastmh.simd.value import Value
from fastmh.systems.particles.cells import Cells, Point, point_at, put_at, wrap
from fastmh.systems.particles.neighbours import Search, aim
from fastmh.systems.particles.pairs import as_number

# The running sums are recounted after this many sweeps, which then costs a few thousandths of the time. They
# are also recounted after a change that exceeds the energy by this factor, and so has rounded its digits off.
RECOUNT_INTERVAL, CANCELLATION = 256, 1e3

# A displacement that is not yet settled: the particle, its place, both points, the pairs found, the rise.
Trial: TypeAlias = tuple[int, int, Point, Point, int, float]


class Movable(Args):
    state: Array
    box: Array
    spacing_per_edge: float  # the mean spacing of the particles, over the box's first edge
    free_path: Array  # see `ParticleSystem`
    cutoff: float
    kinds: int
    hard: Static[bool]  # whether any pair within the cutoff is forbidden, so that there is nothing to sum
    repeats: bool  # whether a particle may move more than once in a sweep
    cells: Cells
    sort: Routine
    search: Search
    neighbours: Routine
    # The running sums; what a move adds to each, given the number of pairs; and each from scratch.
    energy: Array
    energy_rise: Routine | None
    total_energy: Routine
    virial: Array
    virial_rise: Routine | None  # None if the virial is not kept
    total_virial: Routine | None
    sweeps: Array  # how many have been finished
    largest: Array  # of the changes in energy in this sweep


@lanewise
def spacing(particles: Any) -> Value:
    """The mean spacing, (V/N)^(1/dim), in the present box."""
    return particles.spacing_per_edge * particles.box.load(0, 1)


@inline
def start_moving(particles: Movable, longest: float) -> None:
    """No step along an axis will exceed `longest` mean spacings."""
    call(particles.sort, 0)
    particles.free_path[0], particles.largest[0] = longest, 0.0
    particles.search.reach[0] = particles.cutoff
    particles.search.drift[0] = 0.0 if particles.repeats else longest * spacing(particles)


@inline
def energy_change(particles: Movable, i: int, step: Point) -> tuple[float, Trial]:
    """The rise in energy if particle i took this step, and the trial to give to `move_if`."""
    cells, place = particles.cells, particles.cells.places[i]
    old = point_at(cells, place)
    new = old[0] + step[0], old[1] + step[1], old[2] + step[2]
    aim(particles.search, new if particles.hard else old, new)
    cells.xs[place] = np.nan  # until `move_if`, so that the particle is not its own neighbour
    if particles.hard:
        count = call(particles.neighbours, 0)
        rise = np.inf if count else 0.0
    else:
        count = call(particles.neighbours, int(cells.labels[place]) * particles.kinds)
        rise = as_number(call(particles.energy_rise, count))
    return rise, (i, place, old, new, count, rise)


@inline
def move_if(particles: Movable, accept: bool, trial: Trial) -> None:
    """Make the last trial's move, or else put the particle back."""
    i, place, old, new, count, rise = trial
    put_at(particles.cells, place, new if accept else old)
    if particles.repeats:
        drift = particles.search.drift
        for axis in range(particles.box.size):
            drift[0] = max(drift[0], abs(particles.search.moved[axis] - particles.state[i, axis]) * accept)
    if not particles.hard and accept:
        particles.energy[0] += rise
        particles.largest[0] = max(particles.largest[0], abs(rise))
        if particles.virial_rise:
            particles.virial[0] += as_number(call(particles.virial_rise, count))


@inline
def finish_moving(particles: Movable) -> None:
    """Copy the positions back to the state, and recount the sums before their rounding can pile up."""
    state, box, energy, virial = particles.state, particles.box, particles.energy, particles.virial
    for i in range(len(state)):
        x, y, z = point_at(particles.cells, particles.cells.places[i])
        state[i, 0], state[i, 1] = wrap(x, box[0]), wrap(y, box[1])
        if box.size == 3:
            state[i, 2] = wrap(z, box[2])
    particles.sweeps[0] += 1
    due = particles.sweeps[0] % RECOUNT_INTERVAL == 0 or particles.largest[0] > CANCELLATION * abs(energy[0])
    if not particles.hard and due:
        recounted = as_number(call(particles.total_energy, 0))
        # A pair at contact may seem to overlap, by a rounding error.
        energy[0] = energy[0] if recounted == np.inf else recounted
    if particles.virial_rise and (due or not abs(virial[0]) < np.inf):
        virial[0] = as_number(call(particles.total_virial, 0))

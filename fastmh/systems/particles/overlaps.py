"""Pushing overlapping particles apart, to make a start."""

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine
from fastmh.models.particles import Particles
from fastmh.systems.particles.cells import Cells, Grid, Pairs, empty_pairs, point_at, put_at, wrap
from fastmh.systems.particles.neighbours import Search, aim, empty_search, neighbours

# A push undoes this many times the overlaps, less among many neighbours. From about 1.8 it does not settle.
STRENGTH = 1.35
# What is known of a particle. One that is in the way touches another that overlaps, and makes room for it.
CLEAR, UNCHECKED, IN_THE_WAY = range(3)
# Pushing gives up when this many passes have not lowered the count of overlaps, or fewer in a large system.
PATIENCE, PATIENT_PUSHES = 2000, 2 * 10**7


class PushArgs(Args):
    state: Array
    box: Array
    kinds: Array  # of each particle
    status: Array
    diameters: Array  # for each pair of kinds
    widest: Array  # a little over the greatest of them
    half_box: float
    cells: Cells
    sort: Routine  # labels each particle with its number, so the tags of `found` are particles
    search: Search
    neighbours: Routine
    found: Pairs
    push: Array


@kernel
def _push_apart(args: PushArgs, passes_done: int) -> int:
    """Move each particle off those that it overlaps, and return how many had to move."""
    call(args.sort, 0)
    state, box, status, found, push, moved = args.state, args.box, args.status, args.found, args.push, 0
    # Pushing a little too far ends sooner, but only while there is room, so the margin shrinks.
    margin = 1 + 1 / (8 + passes_done)
    args.search.reach[0] = min(args.widest[0] * margin, args.half_box)
    for place in range(len(state)):
        i = int(args.cells.labels[place])
        if status[i] == CLEAR:
            continue
        point = point_at(args.cells, place)
        aim(args.search, point, point)
        overlaps, touching, push[0], push[1], push[2] = False, 0, 0.0, 0.0, 0.0
        for k in range(call(args.neighbours, 0)):
            j, r = int(found.tags[k]), np.sqrt(found.squares[k])
            diameter = args.diameters[args.kinds[i], args.kinds[j]]
            if j != i and r < diameter * margin:
                overlaps |= r < diameter * (1 + 1e-12)
                found.tags[touching], touching = j, touching + 1
                for axis in range(box.size):
                    apart = state[i, axis] - state[j, axis]
                    apart -= box[axis] * np.rint(apart / box[axis])
                    push[axis] += apart * (diameter * margin - r) / max(r, 1e-300)
        for k in range(touching if overlaps else 0):
            status[int(found.tags[k])] = IN_THE_WAY
        if not overlaps and status[i] != IN_THE_WAY:
            status[i] = CLEAR
            continue
        moved, status[i], share = moved + 1, UNCHECKED, STRENGTH / max(1, np.sqrt(touching))
        for axis in range(box.size):
            push[axis] *= share
            state[i, axis] = wrap(state[i, axis] + push[axis], box[axis])
        put_at(args.cells, place, (point[0] + push[0], point[1] + push[1], point[2] + push[2]))
    return moved


class Separator:
    """It works on one block at a time, so they all share its arrays."""

    def __init__(self, grid: Grid, model: Particles) -> None:
        search, found = empty_search(np.zeros), empty_pairs(np.zeros, grid.size)
        self._args = PushArgs(
            state=grid.state,
            box=grid.box,
            kinds=model.kinds,
            status=np.zeros(grid.size, np.uint8),
            diameters=np.zeros((grid.kinds, grid.kinds)),
            widest=np.zeros(1),
            half_box=model.box.min() / 2,
            cells=grid.cells,
            sort=grid.sort_with(np.arange(grid.size)),
            search=search,
            neighbours=neighbours(grid.scan(found, tags=True), search),
            found=found,
            push=np.zeros(3),
        )
        self._push = _push_apart(self._args)

    def __call__(self, block: int, diameters: np.ndarray, passes: int) -> bool:
        """Push spheres of these diameters apart, and tell whether every overlap was removed."""
        args = self._args
        args.diameters[...], args.widest[0], args.status[:] = (
            diameters,
            diameters.max() * (1 + 1e-12),
            UNCHECKED,
        )
        fewest, when, patience = np.inf, 0, np.clip(PATIENT_PUSHES // len(args.status), 20, PATIENCE)
        for done in range(passes):
            if (moved := self._push(done, block)) == 0:
                return True
            if moved < 0.99 * fewest:
                fewest, when = moved, done
            if done > when + patience:
                break
        return False

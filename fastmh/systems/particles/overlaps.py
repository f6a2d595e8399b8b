"""Pushing overlapping particles apart, to make a start."""

from collections.abc import Callable

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import call, kernel
from fastmh.systems.particles.cells import Grid, empty_pairs, point_at, put_at
from fastmh.systems.particles.configuration import shortest_edge, wrap
from fastmh.systems.particles.neighbours import Neighbours, aim, neighbours

# A push undoes this many times the overlaps, less among many neighbours. From about 1.8 it does not settle.
STRENGTH = 1.35
# What is known of a particle. One that is in the way touches another that overlaps, and makes room for it.
CLEAR, UNCHECKED, IN_THE_WAY = range(3)
# Pushing gives up when this many passes have not lowered the count of overlaps, or fewer in a large system.
PATIENCE, PATIENT_PUSHES = 2000, 2 * 10**7


class PushArgs(Args):
    positions: Array
    box: Array
    kinds: Array  # of each particle
    status: Array
    diameters: Array  # for each pair of kinds
    widest: Array  # a little over the greatest of them
    near: Neighbours  # each particle is labelled with its number, so the tags that it finds are particles
    push: Array


@kernel
def _push_apart(args: PushArgs, passes_done: int) -> int:
    """Move each particle off those that it overlaps, and return how many had to move."""
    call(args.near.sort, 0)
    positions, box, status, push, moved = args.positions, args.box, args.status, args.push, 0
    near, found = args.near, args.near.found
    # Pushing a little too far ends sooner, but only while there is room, so the margin shrinks.
    margin = 1 + 1 / (8 + passes_done)
    near.reach[0] = min(args.widest[0] * margin, shortest_edge(box) / 2)
    for place in range(len(positions)):
        i = int(near.cells.labels[place])
        if status[i] == CLEAR:
            continue
        point = point_at(near.cells, place)
        aim(near, point, point)
        overlaps, touching, push[0], push[1], push[2] = False, 0, 0.0, 0.0, 0.0
        for k in range(call(near.find, 0)):
            j, r = int(found.tags[k]), np.sqrt(found.squares[k])
            diameter = args.diameters[args.kinds[i], args.kinds[j]]
            if j != i and r < diameter * margin:
                overlaps |= r < diameter * (1 + 1e-12)
                found.tags[touching], touching = j, touching + 1
                for axis in range(box.size):
                    apart = positions[i, axis] - positions[j, axis]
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
            positions[i, axis] = wrap(positions[i, axis] + push[axis], box[axis])
        put_at(near.cells, place, (point[0] + push[0], point[1] + push[1], point[2] + push[2]))
    return moved


def separator(grid: Grid, kinds: np.ndarray) -> Callable[[int, np.ndarray, int], bool]:
    """A function of a block, the diameters and the most passes, which tells if it removed every overlap."""
    # It works on one block at a time, so they all share these arrays.
    scan = grid.scan(empty_pairs(np.zeros, grid.size), tags=True)
    args = PushArgs(
        positions=grid.positions,
        box=grid.box,
        kinds=kinds,
        status=np.zeros(grid.size, np.uint8),
        diameters=np.zeros((grid.kinds, grid.kinds)),
        widest=np.zeros(1),
        near=neighbours(scan, grid.sort_with(np.arange(grid.size)), np.zeros),
        push=np.zeros(3),
    )
    push, patience = _push_apart(args), np.clip(PATIENT_PUSHES // grid.size, 20, PATIENCE)

    def separate(block: int, diameters: np.ndarray, passes: int) -> bool:
        args.diameters[...], args.widest[0] = diameters, diameters.max() * (1 + 1e-12)
        args.status[:], fewest, when = UNCHECKED, np.inf, 0
        for done in range(passes):
            if (moved := push(done, block)) == 0:
                return True
            if moved < 0.99 * fewest:
                fewest, when = moved, done
            if done > when + patience:
                break
        return False

    return separate

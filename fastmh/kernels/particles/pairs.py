"""Finding every pair within a distance, once."""

from typing import Any

import numpy as np

from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine
from fastmh.kernels.particles.neighbours import (
    BATCH,
    EDGES,
    NEAREST,
    PER_CELL,
    SHIFTED,
    Neighbours,
    numbers,
    scan,
)
from fastmh.simd import inline

# Cells are looked in as if the reach were this much longer, which covers the rounding of their borders.
MARGIN = 1 + 1e-6


@inline
def _sorted(a: Any) -> Any:
    """Sort, and return the frame and the reach, which is at most half the box."""
    call(a.sort, 0)
    frame = numbers(a.frame)
    return frame, min(a.reach, 0.5 * min(frame[EDGES], frame[EDGES + 1], frame[EDGES + 2]))


@inline
def _around(a: Any, place: int, reach: float) -> Any:
    return a.xs[place], a.ys[place], a.zs[place], 0.0, 0.0, 0.0, reach, 0.0, a.tags[place] * a.kinds


@inline
def _hand_on(a: Any, count: int) -> int:
    if count < BATCH:
        return count
    call(a.consume, count)
    return 0


@kernel
def _all_pairs(a: Any, n: int) -> None:
    (frame, reach), count = _sorted(a), 0
    for place in range(a.n):
        search = _around(a, np.uint64(place), reach)
        count = _hand_on(a, scan(a, search, frame, (0.0, 0.0, 0.0), (place + 1, a.n), count, NEAREST))
    call(a.consume, count)


@inline
def _facing(a: Any, row: int, y: int, z: int, reach: float) -> Any:
    """List the places of `row` that are within reach of the row at (y, z), and how far along x they see."""
    (nx, ny, nz), listed = a.cells, np.uint64(0)
    width, height = a.frame[EDGES + 1] / ny, a.frame[EDGES + 2] / nz
    for place in range(np.uint64(a.starts[row * nx]), np.uint64(a.starts[(row + 1) * nx])):
        dy = max(abs(a.ys[place] - (y + 0.5) * width) - width / 2, 0.0)
        dz = max(abs(a.zs[place] - (z + 0.5) * height) - height / 2, 0.0)
        left = (reach * MARGIN) ** 2 - dy * dy - dz * dz
        a.listed[listed], a.sight[listed] = place, left
        listed += np.uint64(left > 0)
    return listed


@kernel
def _pairs_by_row(a: Any, n: int) -> None:
    """Each row meets itself and the rows ahead of it. A row at a time, few branches are unpredictable."""
    (frame, reach), (nx, ny, nz), count = _sorted(a), a.cells, 0
    side = int(reach * MARGIN * frame[PER_CELL + 1]) + 1
    layers = 0 if a.flat else int(reach * MARGIN * frame[PER_CELL + 2]) + 1
    for row in range(ny * nz):
        for offset in range(side, (layers + 1) * (2 * side + 1)):
            y, z = row % ny + offset % (2 * side + 1) - side, row // ny + offset // (2 * side + 1)
            other = (z % nz * ny + y % ny) * nx
            shift_y, shift_z = y // ny * frame[EDGES + 1], z // nz * frame[EDGES + 2]
            for k in range(_facing(a, row, y, z, reach)):
                place, sight = a.listed[k], np.sqrt(a.sight[k]) * frame[PER_CELL]
                search, after = _around(a, place, reach), np.int64(place) + 1 if offset == side else 0
                # Counted from the image to the left of the box, cells are never negative.
                middle = search[0] * frame[PER_CELL] + nx
                first, end, shift_x = int(middle - sight) - nx, int(middle + sight) + 1 - nx, 0.0
                if first < 0:
                    first, end, shift_x = first + nx, end + nx, -frame[EDGES]
                while end > 0:
                    start = max(np.int64(a.starts[np.uint64(other + first)]), after)
                    run = start, a.starts[np.uint64(other + min(end, nx))]
                    count = scan(a, search, frame, (shift_x, shift_y, shift_z), run, count, SHIFTED)
                    first, end, shift_x = 0, end - nx, shift_x + frame[EDGES]
                count = _hand_on(a, count)
    call(a.consume, count)


def each_pair(near: Neighbours, reach: float, consume: Routine) -> Routine:
    """A routine that finds the pairs, and calls `consume` with the size of each batch."""
    return (_all_pairs if near.all_pairs else _pairs_by_row)(
        **near.scanning(tags=near.kinds > 1),
        sort=near.sort,
        consume=consume,
        reach=float(reach),
        kinds=near.kinds,
        flat=int(near.dim == 2),
        listed=near.listed,
        sight=near.sight,
    )

"""Finding the particles near one point.

The cells are not updated when a particle moves: it keeps its place, unwrapped, until the next sort, and
searches look further by the greatest distance that any particle has drifted.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.simd import fma, inline, lanewise
from fastmh.systems.particles.cells import Cells, Pairs, Point, Scan, load_point, probe_at, scan


class Search(Args):
    """Whatever is within reach of either point is found."""

    point: Array
    moved: Array
    reach: Array


class Neighbours(Search):
    """To find those of a point: call `sort`, set `reach`, and then `aim` and call `find`."""

    cells: Cells
    sort: Routine
    find: Routine  # fills `found`, and returns the number of pairs; its n is added to their tags
    found: Pairs


class FindArgs(Search):
    scan: Scan


@lanewise
def aim(near: Any, point: Point, moved: Point) -> None:
    for axis in range(3):
        near.point.store(axis, point[axis])
        near.moved.store(axis, moved[axis])


@lanewise
def _probe(args: Any, base: Any) -> Any:
    return probe_at(
        args.scan.cells, load_point(args.point), load_point(args.moved), args.reach.load(0, 1), base
    )


@kernel
def _among_all(args: FindArgs, base: int) -> int:
    """Look at every particle."""
    first = np.int64(0)
    return scan(args.scan, _probe(args, base), (0.0, 0.0, 0.0), first, args.scan.cells.places.size, first)


@inline
def _span(args: FindArgs, axis: int) -> tuple[int, float, int]:
    """Along an axis: the first cell to look in, the shift to its image, and how many cells to look in."""
    cells = args.scan.cells
    low = high = args.point[axis]
    if args.scan.keeps_moved:
        low, high = min(low, args.moved[axis]), max(high, args.moved[axis])
    scale, count = cells.per_cell[axis], cells.counts[axis]
    reach = (args.reach[0] + cells.drift[0]) * scale + 1e-6
    first, last = int(np.floor(fma(low, scale, -reach))), int(np.floor(fma(high, scale, reach)))
    # The image is nearly always 0 or -1, which the sign tells without a division.
    image = first >> 63
    if np.uint64(first + count) >= np.uint64(2 * count):
        image = first // count
    return first - image * count, image * cells.edges[axis], last - first + 1


@kernel
def _by_row(args: FindArgs, base: int) -> int:
    """Look at a run of places in each row of cells within reach, and again if it wraps round along x."""
    cells, probe, count = args.scan.cells, _probe(args, base), 0
    (nx, ny, nz), (edge_x, edge_y, edge_z) = cells.counts, load_point(cells.edges)
    cell, shift_x, left = _span(args, 0)
    (first_y, first_shift_y, rows), (first_z, first_shift_z, layers) = _span(args, 1), _span(args, 2)
    while left > 0:
        length = min(left, nx - cell)
        z, shift_z = first_z, first_shift_z
        for _ in range(layers):
            y, shift_y = first_y, first_shift_y
            for _ in range(rows):
                at = np.uint64((z * ny + y) * nx + cell)
                start, end = np.int64(cells.starts[at]), np.int64(cells.starts[at + np.uint64(length)])
                count = scan(args.scan, probe, (shift_x, shift_y, shift_z), start, end, count)
                y, shift_y = (y + 1, shift_y) if y + 1 < ny else (0, shift_y + edge_y)
            z, shift_z = (z + 1, shift_z) if z + 1 < nz else (0, shift_z + edge_z)
        cell, shift_x, left = 0, shift_x + edge_x, left - length
    return count


def neighbours(scan: Scan, sort: Routine, zeros: Callable[[tuple[int]], Array]) -> Neighbours:
    point, moved, reach = zeros((3,)), zeros((3,)), zeros((1,))
    search = _among_all if scan.all_pairs else _by_row
    find = search(FindArgs(scan=scan, point=point, moved=moved, reach=reach))
    return Neighbours(
        point=point, moved=moved, reach=reach, cells=scan.cells, sort=sort, find=find, found=scan.found
    )

"""Sums over every pair within a distance."""

from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine
from fastmh.core.fields import Fields
from fastmh.simd import inline, lanewise
from fastmh.simd.value import Value
from fastmh.systems.particles.cells import BATCH, Grid, Scan, load_point, point_at, probe_at, scan
from fastmh.systems.particles.configuration import as_number, as_word, shortest_edge, volume_of

# Cells are looked in as if the reach were this much longer, which covers the rounding of their borders.
MARGIN = 1 + 1e-6


class PairSumArgs(Args):
    scan: Scan
    sort: Routine
    batch_sum: Routine  # called with the number of pairs in `scan.found`, it returns their sum
    reach: float  # it is cut down to half the box, which may have shrunk
    tail: float  # what the pairs beyond reach add, times the volume
    kinds: int
    box: Array
    # For the row in hand: the places that can see the other row, and the square of how far along x they see.
    listed: Array
    sight: Array


@lanewise
def _probe(args: Any, place: Value, reach: Value) -> Any:
    cells = args.scan.cells
    point = point_at(cells, place)
    return probe_at(cells, point, point, reach, cells.labels.load(place, 1) * args.kinds)


@kernel
def _among_all(args: PairSumArgs, _: int) -> int:
    """Each particle meets all those at later places."""
    call(args.sort, 0)
    reach, size = min(args.reach, shortest_edge(args.box) / 2), args.scan.cells.places.size
    count, total = 0, args.tail / volume_of(args.box)
    for place in range(size):
        count = scan(args.scan, _probe(args, place, reach), (0.0, 0.0, 0.0), place + 1, size, count)
        if count >= BATCH:
            count, total = 0, total + as_number(call(args.batch_sum, count))
    return as_word(total + as_number(call(args.batch_sum, count)))


@inline
def _list_facing(args: PairSumArgs, row: int, y: int, z: int, reach: float) -> int:
    """List the places of `row` that are within reach of the row at (y, z), and return how many there are."""
    cells, (nx, ny, nz), listed = args.scan.cells, args.scan.cells.counts, np.uint64(0)
    width, height = cells.edges[1] / ny, cells.edges[2] / nz
    for place in range(np.uint64(cells.starts[row * nx]), np.uint64(cells.starts[(row + 1) * nx])):
        dy = max(abs(cells.ys[place] - (y + 0.5) * width) - width / 2, 0.0)
        dz = max(abs(cells.zs[place] - (z + 0.5) * height) - height / 2, 0.0)
        left = (reach * MARGIN) ** 2 - dy * dy - dz * dz
        args.listed[listed], args.sight[listed] = place, left
        listed += np.uint64(left > 0)
    return int(listed)


@kernel
def _by_row(args: PairSumArgs, _: int) -> int:
    """Each row meets itself and the rows ahead of it. Two rows at a time, most branches are predictable."""
    call(args.sort, 0)
    cells, reach = args.scan.cells, min(args.reach, shortest_edge(args.box) / 2)
    count, total = 0, args.tail / volume_of(args.box)
    (nx, ny, nz), (edge_x, edge_y, edge_z) = cells.counts, load_point(cells.edges)
    per_x, per_y, per_z = load_point(cells.per_cell)
    side = int(reach * MARGIN * per_y) + 1
    layers = 0 if args.box.size == 2 else int(reach * MARGIN * per_z) + 1
    for row in range(ny * nz):
        for offset in range(side, (layers + 1) * (2 * side + 1)):
            y, z = row % ny + offset % (2 * side + 1) - side, row // ny + offset // (2 * side + 1)
            other, shift_y, shift_z = (z % nz * ny + y % ny) * nx, y // ny * edge_y, z // nz * edge_z
            for k in range(np.uint64(_list_facing(args, row, y, z, reach))):
                place, sight = args.listed[k], np.sqrt(args.sight[k]) * per_x
                probe, after = _probe(args, place, reach), np.int64(place) + 1 if offset == side else 0
                # Adding nx keeps the cells positive, so that int() rounds them down.
                middle = cells.xs[place] * per_x + nx
                first, last, shift_x = int(middle - sight) - nx, int(middle + sight) + 1 - nx, 0.0
                if first < 0:
                    first, last, shift_x = first + nx, last + nx, -edge_x
                while last > 0:
                    start = max(np.int64(cells.starts[np.uint64(other + first)]), after)
                    end = np.int64(cells.starts[np.uint64(other + min(last, nx))])
                    count = scan(args.scan, probe, (shift_x, shift_y, shift_z), start, end, count)
                    first, last, shift_x = 0, last - nx, shift_x + edge_x
                if count >= BATCH:
                    count, total = 0, total + as_number(call(args.batch_sum, count))
    return as_word(total + as_number(call(args.batch_sum, count)))


def pair_sum(fields: Fields, grid: Grid, reach: float, batch_sum: Routine, tail: float = 0.0) -> Routine:
    """A routine that hands each pair within reach to `batch_sum` once, and returns the total."""
    args = PairSumArgs(
        scan=grid.scan(grid.found, tags=grid.kinds > 1),
        sort=grid.sort,
        batch_sum=batch_sum,
        reach=reach,
        tail=tail,
        kinds=grid.kinds,
        box=grid.box,
        listed=fields.scratch((grid.size,), np.uint32),
        sight=fields.scratch((grid.size,)),
    )
    return (_among_all if grid.all_pairs else _by_row)(args)

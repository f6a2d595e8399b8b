"""A copy of the particles that is sorted by cell, and the scan that finds those near a point.

Cells are short along x, so what lies near a point is one run of consecutive *places* in each of a few rows of
cells. The grid has about a cell per particle at any density, and cannot overflow. A small system is a single
cell, in which all pairs are looked at.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.core.fields import Fields
from fastmh.models.particles import Particles
from fastmh.simd import fma, inline, lane_numbers, lanewise, rint, width
from fastmh.simd.compress import compress_store
from fastmh.simd.value import Value, rarely
from fastmh.simd.vector import Memory

Point: TypeAlias = Any  # in compiled code: x, y and z
# Two dimensions are the middle plane of a box this deep.
DEPTH = 1e100
# Pairs are handed on in batches of about this many.
BATCH = 1024
# A run that usually has fewer places than this goes two vectors at a time, so that its end is predictable.
SHORT_RUN = 12


class Cells(Args):
    """All of it is scratch, which `sort` fills."""

    counts: tuple[int, ...]  # of cells along each of three axes
    # For each of three axes: the box's edge, its reciprocal, and the reciprocal of a cell's edge.
    edges: Array
    per_edge: Array
    per_cell: Array
    starts: Array  # the first place of each cell
    places: Array  # of each particle
    # At each place: the coordinates, and the particle's label, which is usually its kind.
    xs: Array
    ys: Array
    zs: Array
    labels: Array
    drift: Array  # the furthest that a particle may have gone along an axis since the sort


class Pairs(Args):
    """What a scan has found, side by side so that the potential can be evaluated in full vectors."""

    squares: Array  # of the distances
    moved: Array  # the same after a proposed move
    tags: Array  # kinds * (the first particle's kind) + the second one's; zeros if there is one kind


def empty_pairs(zeros: Callable[[tuple[int]], Array], size: int) -> Pairs:
    """Room for the neighbours of one of `size` particles. Most of it is never touched."""
    # A particle may be near one image of another before a move, and near a second image after it.
    shape = (2 * size + 2 * BATCH,)
    return Pairs(squares=zeros(shape), moved=zeros(shape), tags=zeros(shape))


@lanewise
def live(index: Value, count: Value) -> Value:
    """Which lanes of the vector at `index` come before `count`."""
    return lane_numbers(index.splat(width())) < count.astype(np.int64) - index


@lanewise
def point_at(cells: Any, place: Value) -> Point:
    return cells.xs.load(place, 1), cells.ys.load(place, 1), cells.zs.load(place, 1)


@lanewise
def put_at(cells: Any, place: Value, point: Point) -> None:
    for array, coordinate in zip((cells.xs, cells.ys, cells.zs), point, strict=True):
        array.store(place, coordinate)


@lanewise
def load_point(array: Memory) -> Point:
    return tuple(array.load(axis, 1) for axis in range(3))


class SortArgs(Args):
    cells: Cells
    positions: Array
    box: Array
    labels: Array  # of each particle


@kernel
def _sort(args: SortArgs, _: int) -> None:
    """A counting sort of the particles by cell."""
    cells, positions, starts, places = args.cells, args.positions, args.cells.starts, args.cells.places
    flat, cells.drift[0] = positions.shape[1] == 2, 0.0
    for axis in range(3):
        edge = args.box[axis] if axis < args.box.size else DEPTH
        cells.edges[axis], cells.per_edge[axis] = edge, 1 / edge
        cells.per_cell[axis] = cells.counts[axis] / edge
    (nx, ny, nz), (per_x, per_y, per_z) = cells.counts, load_point(cells.per_cell)
    for cell in range(starts.size):
        starts[cell] = 0
    # Each cell is counted two entries further on. Summing moves that back by one, and filling by another.
    for i in range(len(positions)):
        layer = 0 if flat else min(int(positions[i, 2] * per_z), nz - 1)
        row = layer * ny + min(int(positions[i, 1] * per_y), ny - 1)
        places[i] = row * nx + min(int(positions[i, 0] * per_x), nx - 1)
        starts[places[i] + 2] += 1
    total = 0
    for cell in range(starts.size):
        total += starts[cell]
        starts[cell] = total
    for i in range(len(positions)):
        place = starts[places[i] + 1]
        starts[places[i] + 1], places[i] = place + 1, place
        put_at(cells, place, (positions[i, 0], positions[i, 1], DEPTH / 2 if flat else positions[i, 2]))
        cells.labels[place] = args.labels[i]


class Scan(Args):
    cells: Cells
    found: Pairs
    all_pairs: Static[bool]  # whether there is one cell, so that each pair's nearest image must be found
    stride: Static[int]  # the places to look at between tests for the end of a run
    # Which arrays of `found` to fill. Without squares, a scan tells only whether anything is near.
    keeps_squares: Static[bool]
    keeps_moved: Static[bool]
    keeps_tags: Static[bool]


@lanewise
def probe_at(cells: Any, point: Point, moved: Point, reach: Value, base: Value) -> Any:
    """All that `scan` needs, to be kept in registers. It adds `base` to the labels to make the tags."""
    edges, per_edge = load_point(cells.edges), load_point(cells.per_edge)
    step = tuple(after - before for before, after in zip(point, moved, strict=True))
    # Whether the move can bring another image of a particle within reach than that nearest to `point`.
    x, y, z = (reach + abs(along) > edge * 0.5 for along, edge in zip(step, edges, strict=True))
    return point, step, reach * reach, base.astype(float), (edges, per_edge), x | y | z


def _nearest(apart: Point, box: tuple[Point, Point]) -> Point:
    return [fma(rint(d * per_edge), -edge, d) for d, edge, per_edge in zip(apart, *box, strict=True)]


def _square(apart: Point) -> Value:
    dx, dy, dz = apart
    return fma(dx, dx, fma(dy, dy, dz * dz))


@lanewise
def _look(args: Any, probe: Any, shift: Point, first: Value, end: Value, count: Value) -> Value:
    """One stride of `scan`. Its loops and tests are on what is compiled in, so they leave no branches."""
    (point, step, limit, base, box, crosses), cells, found = probe, args.cells, args.found

    def moved_squares(apart: Point) -> Value:
        apart = [d - along for d, along in zip(apart, step, strict=True)]
        usual = _square(apart)
        return rarely(crosses, usual, lambda: _square(_nearest(apart, box))) if args.all_pairs else usual

    for place in (first + offset for offset in range(0, args.stride, width())):
        others = (array.load(place, width()) for array in (cells.xs, cells.ys, cells.zs))
        apart = [other - (here - by) for other, here, by in zip(others, point, shift, strict=True)]
        apart = _nearest(apart, box) if args.all_pairs else apart
        squares = _square(apart)
        moved = moved_squares(apart) if args.keeps_moved else None
        near = (squares < limit if moved is None else (squares < limit) | (moved < limit)) & live(place, end)
        if args.keeps_moved:
            compress_store(found.moved, count, moved, near)
        if args.keeps_tags:
            compress_store(found.tags, count, cells.labels.load(place, width()) + base, near)
        if args.keeps_squares:
            count = compress_store(found.squares, count, squares, near)
        else:
            count |= near.any()
    return count


@inline
def scan(args: Scan, probe: Any, shift: Point, place: int, end: int, count: int) -> int:
    """Append what is near the probe, in a run of places moved by `shift`, to the `count` pairs so far."""
    while place < end:
        count = _look(args, probe, shift, place, end, count)
        place += args.stride
    return count


class Grid:
    """A system's cells, and the room for the pairs found in them. `edge` is the box's usual length in x."""

    def __init__(
        self,
        fields: Fields,
        model: Particles,
        positions: Array,
        box: Array,
        counts: tuple[int, ...],
        edge: float,
    ) -> None:
        self.positions, self.box, self.size, self.kinds = positions, box, model.size, len(model.labels)
        self.all_pairs, padded = counts == (1, 1, 1), (model.size + 2 * width(),)
        usual_run = model.size / (counts[1] * counts[2]) * 2 * model.cutoffs.max() / edge
        self._stride = 2 * width() if usual_run < SHORT_RUN and not self.all_pairs else width()
        self.cells = Cells(
            counts=counts,
            **{name: fields.scratch((3,)) for name in ("edges", "per_edge", "per_cell")},
            starts=fields.scratch((counts[0] * counts[1] * counts[2] + 2,), np.uint32),
            drift=fields.scratch((1,)),
            places=fields.scratch((model.size,), np.uint32),
            **{name: fields.scratch(padded) for name in ("xs", "ys", "zs", "labels")},
        )
        self.found = empty_pairs(fields.scratch, model.size)
        self.sort = self.sort_with(model.kinds)

    def sort_with(self, labels: np.ndarray) -> Routine:
        return _sort(
            SortArgs(cells=self.cells, positions=self.positions, box=self.box, labels=labels.astype(float))
        )

    def scan(self, found: Pairs, *, squares: bool = True, moved: bool = False, tags: bool = False) -> Scan:
        return Scan(
            cells=self.cells,
            found=found,
            all_pairs=self.all_pairs,
            stride=self._stride,
            keeps_squares=squares,
            keeps_moved=moved,
            keeps_tags=tags,
        )

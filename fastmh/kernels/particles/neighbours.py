"""Finding the particles near a point.

Before each pass the particles are sorted by cell. Cells are short along x, so what lies near a point is one
run of consecutive *places* in each of a few rows. Nothing is inserted or removed in a sweep: a particle keeps
its place, unwrapped, and searches look further by the greatest distance that any has drifted. The grid has
about a cell per particle at any density, and cannot overflow. A small system is a single cell, all pairs.
"""

import functools
import math
from typing import Any

import numpy as np

from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.kernels.layout import Layout
from fastmh.simd import LANES, any_set, fma, inline, lane_numbers, lanewise, load, rint
from fastmh.simd.compress import compress_store

# Two dimensions are the middle plane of a box this deep.
DEPTH = 1e100
# In mean spacings: a cell's length along x, and by dimension its width.
CELL_LENGTH, CELL_WIDTH, LEAST_WIDTH = 0.25, {2: 3.0, 3: 2.0}, {2: 2.5, 3: 1.9}
# In mean spacings: how much a liquid's step and drift add to the extent of a search.
USUAL_SLACK = 0.35
# In pairs looked at: the cost of starting on a row, and of a pair whose nearest image must be found.
ROW_COST, NEAREST_COST = 24, 1.5
# Which images a scan takes: those of a given shift, those nearest to the point, or to each of the two points.
SHIFTED, NEAREST, EACH_NEAREST = range(3)
# Pairs are handed on in batches of about this many.
BATCH = 1024
# A search: around POINT, and MOVED too if it is for a move, out to REACH, among particles that have strayed
# by up to DRIFT. BASE is added to the tags that it finds.
POINT, MOVED, REACH, DRIFT, BASE, SEARCH_SIZE = 0, 3, 6, 7, 8, 9
# The frame: the box's three edges, their reciprocals, and those of a cell's.
EDGES, PER_EDGE, PER_CELL = 0, 3, 6


@inline
def wrap(x: float, edge: float) -> float:
    inside = x - edge * np.floor(x / edge)
    return inside if 0 <= inside < edge else 0.0


@lanewise
def live(index: Any, count: Any) -> Any:
    """Which lanes of the vector at `index` come before `count`."""
    return lane_numbers(index.splat(LANES)) < count.astype(np.int64) - index


@kernel
def _sort(a: Any, n: int) -> None:
    frame, starts, places, state = a.frame, a.starts, a.places, a.state
    flat = state.shape[1] == 2
    for axis in range(3):
        frame[EDGES + axis] = a.box[axis] if axis < a.box.size else DEPTH
        frame[PER_EDGE + axis] = 1 / frame[EDGES + axis]
        frame[PER_CELL + axis] = a.cells[axis] / frame[EDGES + axis]
    (nx, ny, nz), (per_x, per_y, per_z) = a.cells, (frame[PER_CELL], frame[PER_CELL + 1], frame[PER_CELL + 2])
    for cell in range(starts.size):
        starts[cell] = 0
    for i in range(len(state)):
        layer = 0 if flat else min(int(state[i, 2] * per_z), nz - 1)
        row = layer * ny + min(int(state[i, 1] * per_y), ny - 1)
        places[i] = row * nx + min(int(state[i, 0] * per_x), nx - 1)
        starts[places[i] + 2] += 1
    total = 0
    for cell in range(starts.size):
        total += starts[cell]
        starts[cell] = total
    for i in range(len(state)):
        place = starts[places[i] + 1]
        starts[places[i] + 1], places[i] = place + 1, place
        a.xs[place], a.ys[place], a.zs[place] = state[i, 0], state[i, 1], DEPTH / 2 if flat else state[i, 2]
        a.tags[place] = a.own_tags[i]


@lanewise
def _apart(others: Any, point: Any, shift: Any) -> Any:
    return tuple(others[axis] - (point[axis] - shift[axis]) for axis in range(3))


@lanewise
def _nearest(apart: Any, frame: Any) -> Any:
    return tuple(
        fma(rint(d * frame[PER_EDGE + axis]), -frame[EDGES + axis], d) for axis, d in enumerate(apart)
    )


@lanewise
def _square(apart: Any) -> Any:
    dx, dy, dz = apart
    return fma(dx, dx, fma(dy, dy, dz * dz))


@lanewise
def numbers(array: Any) -> Any:
    """The first numbers of an array, to be kept in registers."""
    return tuple(array.load(index, 1) for index in range(SEARCH_SIZE))


@inline
def _span(a: Any, axis: int) -> Any:
    """The first cell to look in, the shift to its image, and how many cells to look in."""
    low = high = a.search[POINT + axis]
    if a.keep_moved:
        low, high = min(low, a.search[MOVED + axis]), max(high, a.search[MOVED + axis])
    scale, cells, edge = a.frame[PER_CELL + axis], a.cells[axis], a.frame[EDGES + axis]
    reach = (a.search[REACH] + a.search[DRIFT]) * scale + 1e-6
    first, last = int(np.floor(fma(low, scale, -reach))), int(np.floor(fma(high, scale, reach)))
    image = first >> 63
    if np.uint64(first + cells) >= np.uint64(2 * cells):
        image = first // cells
    return first - image * cells, image * edge, last - first + 1


@inline
def scan(a: Any, search: Any, frame: Any, shift: Any, run: Any, count: int, images: int) -> int:
    """Look at a run of places. Short runs go two vectors at a time, so that the loop's end is predictable."""
    (place, end), point, limit = run, search[POINT:MOVED], search[REACH] ** 2
    while place < end:
        for _ in range(2 if a.short_runs else 1):
            apart = _apart((load(a.xs, place), load(a.ys, place), load(a.zs, place)), point, shift)
            apart = apart if images == SHIFTED else _nearest(apart, frame)
            squares, wanted = _square(apart), live(place, end)
            if a.keep_moved:
                apart = _apart(apart, search[MOVED:REACH], point)
                moved = _square(_nearest(apart, frame) if images == EACH_NEAREST else apart)
                near = ((squares < limit) | (moved < limit)) & wanted
                compress_store(a.moved, count, moved, near)
            else:
                near = (squares < limit) & wanted
            if a.keep_tags:
                compress_store(a.found, count, load(a.tags, place) + search[BASE], near)
            count = (
                compress_store(a.squares, count, squares, near) if a.keep_squares else count | any_set(near)
            )
            place += LANES
    return count


@kernel
def _collect_all(a: Any, count: int) -> int:
    search, frame = numbers(a.search), numbers(a.frame)
    run, images = (np.int64(0), a.n), NEAREST
    for axis in range(3 if a.keep_moved else 0):
        if search[REACH] + abs(a.search[MOVED + axis] - a.search[POINT + axis]) > a.frame[EDGES + axis] / 2:
            images = EACH_NEAREST
    return scan(a, search, frame, (0.0, 0.0, 0.0), run, count, images)


@kernel
def _collect_rows(a: Any, count: int) -> int:
    search, frame = numbers(a.search), numbers(a.frame)
    (nx, ny, nz), (cell, shift_x, left) = a.cells, _span(a, 0)
    (first_y, first_shift_y, rows), (first_z, first_shift_z, layers) = _span(a, 1), _span(a, 2)
    while left > 0:
        length = min(left, nx - cell)
        z, shift_z = first_z, first_shift_z
        for _ in range(layers):
            y, shift_y = first_y, first_shift_y
            for _ in range(rows):
                at = np.uint64((z * ny + y) * nx + cell)
                run = np.int64(a.starts[at]), a.starts[at + np.uint64(length)]
                count = scan(a, search, frame, (shift_x, shift_y, shift_z), run, count, SHIFTED)
                y, shift_y = (y + 1, shift_y) if y + 1 < ny else (0, shift_y + frame[EDGES + 1])
            z, shift_z = (z + 1, shift_z) if z + 1 < nz else (0, shift_z + frame[EDGES + 2])
        cell, shift_x, left = 0, shift_x + frame[EDGES], left - length
    return count


@inline
def aim(search: np.ndarray, point: Any, moved: Any) -> None:
    search[POINT], search[POINT + 1], search[POINT + 2] = point
    search[MOVED], search[MOVED + 1], search[MOVED + 2] = moved


def choose_grid(n: int, box: np.ndarray, reach: float) -> np.ndarray:
    """Cells along each of three axes: one each, if looking at all pairs is the faster."""
    dim, spacing = len(box), (box.prod() / n) ** (1 / len(box))
    extent = 2 * reach + USUAL_SLACK * spacing
    # With a whole number of widths to its extent, nearly every search looks at the same number of rows.
    width = max(extent / max(1, round(extent / spacing / CELL_WIDTH[dim])), LEAST_WIDTH[dim] * spacing)
    cells = np.ones(3)
    cells[1:dim] = np.maximum(1, box[1:] // width)
    # A box that is thinner than a cell must not multiply their number.
    cells[1:dim] = np.ceil(cells[1:dim] / max(1, cells.prod() / n) ** (1 / (dim - 1)))
    cells[0] = max(1, min(box[0] // (CELL_LENGTH * spacing), 2 * n // cells.prod()))
    seen = extent / box * cells[:dim] + 1
    cost = n * np.prod(seen / cells[:dim]) + ROW_COST * math.prod(seen[1:]) * (1 + extent / box[0])
    return cells if cost < NEAREST_COST * n else np.ones(3)


class Neighbours:
    """The sorted copy of a layout's particles, and the routines that search it. All of it is scratch.

    A pair's *tag* is kinds * (the first one's kind) + the second one's.
    """

    def __init__(
        self, layout: Layout, state: np.ndarray, box: np.ndarray, kinds: np.ndarray, reach: float
    ) -> None:
        self.n, self.dim, self.kinds = len(kinds), box.shape[1], int(kinds.max()) + 1
        cells = choose_grid(self.n, layout.problem.target.box, reach)
        self.all_pairs = bool(cells.prod() == 1)
        usual_run = self.n / cells[1:].prod() * 2 * reach / layout.problem.target.box[0]
        self._short_runs = bool(usual_run < 12) and not self.all_pairs
        self.search, self.frame = layout.scratch((SEARCH_SIZE,)), layout.scratch((SEARCH_SIZE,))
        self._cells = tuple(map(int, cells))
        self.sorted = {name: layout.scratch((self.n + 2 * LANES,)) for name in ("xs", "ys", "zs", "tags")}
        self.places = layout.scratch((self.n,), np.uint32)
        # For the search of all pairs, which uses a row's worth of each.
        self.listed, self.sight = layout.scratch((self.n,), np.uint32), layout.scratch((self.n,))
        self._starts = layout.scratch((int(cells.prod()) + 2,), np.uint32)
        # A move may be near one image of a particle before, and another after. Most of this is never touched.
        self.squares, self.moved, self.found = (layout.scratch((2 * self.n + 2 * BATCH,)) for _ in range(3))
        self.sort_with = functools.partial(
            _sort,
            state=state,
            box=box,
            frame=self.frame,
            starts=self._starts,
            cells=self._cells,
            places=self.places,
            **self.sorted,
        )
        self.sort = self.sort_with(own_tags=kinds.astype(float))

    def scanning(self, *, squares: bool = True, moved: bool = False, tags: bool = False) -> dict[str, Any]:
        """The arguments of a kernel that scans, filling `squares`, `moved` and `found` as asked."""
        return {
            "frame": self.frame,
            "starts": self._starts,
            "cells": self._cells,
            "n": self.n,
            **self.sorted,
            "squares": self.squares,
            "moved": self.moved,
            "found": self.found,
            "short_runs": self._short_runs,
            "keep_squares": squares,
            "keep_moved": moved,
            "keep_tags": tags,
        }

    def collect(self, **kept: bool) -> Routine:
        """A routine that appends what the search finds to the n entries so far, and returns their new count.

        Without squares, it tells whether there is anything.
        """
        routine = _collect_all if self.all_pairs else _collect_rows
        return routine(search=self.search, **self.scanning(**kept))

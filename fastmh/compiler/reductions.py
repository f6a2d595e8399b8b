"""Sums, other reductions and running totals of arrays of symbols."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fastmh.compiler.arrays import (
    Symbols,
    array_of,
    as_symbols,
    by_element,
    current_graph,
    from_elements,
    node_of,
    require_varying,
)
from fastmh.compiler.graph import NotRecordable, Symbol, Table
from fastmh.compiler.operations import OPERATIONS

# NumPy adds fewer numbers than this from left to right. So few are also written out, and need no inner loop.
FEWEST_PAIRWISE = 8
# These are taken as a tree, whose steps need not wait for one another.
IN_ANY_ORDER = frozenset({"minimum", "maximum", "logaddexp"})


class Fold:
    """Collects the pairs of a "fold" node. Values are known by their indices, and come in arrays."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._pairs: list[np.ndarray] = []

    def __call__(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        self._pairs.append(np.stack([left.ravel(), right.ravel()], 1))
        self.count += left.size
        return np.arange(self.count - left.size, self.count).reshape(left.shape)

    def running(self, terms: np.ndarray) -> np.ndarray:
        """The running results along the first axis."""
        results = np.concatenate([terms[:1], self.count + np.arange(terms[1:].size).reshape(terms[1:].shape)])
        self(results[:-1], terms[1:])
        return results

    def details(self, operation: str) -> tuple[str, Table]:
        return operation, Table(np.concatenate(self._pairs))


def _folded(ufunc: np.ufunc, rows: Symbols, running: bool) -> Symbols:
    """The result for each row, or the running results along it."""
    fold, terms = Fold(rows.size), np.arange(rows.size).reshape(rows.shape).T
    while not running and ufunc.__name__ in IN_ANY_ORDER and len(terms) > 1:
        half = len(terms) // 2
        terms = np.concatenate([fold(terms[:half], terms[half : 2 * half]), terms[2 * half :]])
    terms = fold.running(terms)
    require_varying(source := node_of(rows.cells))
    number = current_graph().laid_out("fold", fold.details(ufunc.__name__), fold.count, source)
    cells = array_of(number, (fold.count,)).cells[terms.T if running else terms[-1]]
    return Symbols(cells, rows.boolean or OPERATIONS[ufunc.__name__].truth)


def _add_up(terms: list[Any], pairwise: bool) -> Any:
    if pairwise and len(terms) >= FEWEST_PAIRWISE and Symbol in map(type, terms):
        # As one node, so that `precision.settle` can keep NumPy's order of addition if that matters.
        return current_graph().apply("sum", *terms)
    return sum(terms[1:], terms[0]) if terms else 0.0


def segment_sums(terms: Symbols, edges: np.ndarray, pairwise: bool = False) -> Symbols:
    """The sums of terms[edges[k]:edges[k + 1]], for a flat array. The edges run from 0 to its size."""
    terms, count = terms.as_floats(), len(edges) - 1
    if by_element(terms.size, terms) or not terms.is_symbolic:
        values, ends = terms.elements(), edges.tolist()
        return from_elements(
            [_add_up(values[ends[k] : ends[k + 1]], pairwise) for k in range(count)], (count,)
        )
    require_varying(source := node_of(terms.cells))
    number = current_graph().laid_out("sums", (Table(edges), pairwise), count * (count > 1), source)
    return array_of(number, (count,))


def _is_foldable(ufunc: np.ufunc, rows: Symbols) -> bool:
    long = rows.shape[1] >= FEWEST_PAIRWISE and not by_element(rows.size, rows)
    return long and ufunc.__name__ in OPERATIONS


def _columns(rows: Symbols) -> list[Any]:
    return rows.elements() if len(rows) == 1 else list(rows.like(rows.cells.T))


def _as_rows(ufunc: np.ufunc, array: Any, axes: tuple[int, ...]) -> Symbols:
    """A row for each result. NumPy adds booleans as numbers, and takes numbers as booleans in logic."""
    array = as_symbols(array)
    if ufunc in (np.add, np.multiply):
        array = array.as_floats()
    elif ufunc.__name__.startswith("logical") and not array.boolean:
        array = as_symbols(array != 0)
    cells = np.moveaxis(array.cells, axes, range(-len(axes), 0))
    kept = array.ndim - len(axes)
    return array.like(cells.reshape(math.prod(cells.shape[:kept]), math.prod(cells.shape[kept:])))


def reduce(ufunc: np.ufunc, array: Any, axis: Any = 0, keepdims: bool = False, initial: Any = None) -> Any:
    array = as_symbols(array)
    shape = array.shape
    if ufunc is np.add and len(shape) == 1 and axis in (0, None) and initial is None and not keepdims:
        return segment_sums(array, np.array([0, len(array)]), True)[0]
    axes = tuple(range(len(shape))) if axis is None else tuple(sorted(normalize_axis_tuple(axis, len(shape))))
    rows = _as_rows(ufunc, array, axes)
    count, width = rows.shape
    if ufunc is np.add and (width >= FEWEST_PAIRWISE or by_element(rows.size, rows)):
        pairwise = len(shape) - 1 in axes
        result = segment_sums(rows.like(rows.cells.ravel()), width * np.arange(count + 1), pairwise)
    elif ufunc in (np.logical_or, np.logical_and) and _is_foldable(ufunc, rows):
        # Counting needs no slots.
        found = rows != 0 if ufunc is np.logical_or else rows == 0
        counts = segment_sums(Symbols(found.cells.ravel()), width * np.arange(count + 1))
        result = counts != 0 if ufunc is np.logical_or else counts == 0
    elif _is_foldable(ufunc, rows):
        result = _folded(ufunc, rows, False)
    else:
        result = as_symbols(functools.reduce(ufunc, _columns(rows)))
    kept = [
        1 if index in axes else length for index, length in enumerate(shape) if keepdims or index not in axes
    ]
    result = result.like(result.cells.reshape(kept).copy())
    return result if initial is None else ufunc(initial, result)


def accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0) -> Any:
    rows = _as_rows(ufunc, array, normalize_axis_tuple(axis, np.ndim(array)))
    if _is_foldable(ufunc, rows):
        result = _folded(ufunc, rows, True)
    else:
        columns = _columns(rows)
        for index in range(1, len(columns)):
            columns[index] = ufunc(columns[index - 1], columns[index])
        result = as_symbols(columns)
        result = result.like(result.cells.T)
    shape = list(np.shape(array))
    shape.append(shape.pop(axis))
    return result.like(np.moveaxis(result.cells.reshape(shape), -1, axis).copy())


def sums_by_label(terms: Symbols, labels: np.ndarray, count: int) -> Symbols:
    """For each label below `count`, the sum of the terms that have it, in their order."""
    order = np.argsort(labels, axis=None, kind="stable")
    edges = np.searchsorted(labels.ravel()[order], np.arange(count + 1))
    return segment_sums(terms.like(np.broadcast_to(terms.cells, labels.shape).ravel()[order]), edges)


def _require_add(ufunc: np.ufunc, method: str) -> None:
    if ufunc is not np.add:
        raise NotRecordable(f"it calls {ufunc.__name__}.{method}")


def reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0) -> Any:
    _require_add(ufunc, "reduceat")
    array = as_symbols(array).as_floats()
    cells = np.moveaxis(array.cells, axis, -1)
    # Indexing checks the range. A segment that would be empty is its first element, in NumPy.
    starts = np.arange(cells.shape[-1])[np.asarray(indices)]
    widths = np.maximum(np.diff(starts, append=cells.shape[-1]), 1)
    terms = cells[..., np.repeat(starts + widths - np.cumsum(widths), widths) + np.arange(widths.sum())]
    edges = np.append(0, np.cumsum(np.tile(widths, math.prod(cells.shape[:-1]))))
    sums = segment_sums(Symbols(terms.ravel()), edges).cells
    return Symbols(np.moveaxis(sums.reshape(*cells.shape[:-1], -1), -1, axis))


def at(ufunc: np.ufunc, array: Any, index: Any, values: Any) -> None:
    if ufunc is np.subtract:
        ufunc, values = np.add, np.multiply(values, -1.0)
    _require_add(ufunc, "at")
    if type(array) is not Symbols or array.boolean:
        raise NotRecordable("it writes to an array of plain numbers")
    labels = np.asarray(np.arange(array.size).reshape(array.shape)[index])
    touched = np.unique(labels)
    added = np.broadcast_to(array.cells_for(values), labels.shape).ravel()
    terms = Symbols(np.concatenate([array.cells.flat[touched], added]))
    labels = np.searchsorted(touched, np.append(touched, labels))
    array.cells.flat[touched] = sums_by_label(terms, labels, len(touched)).cells


METHODS: dict[str, Callable[..., Any]] = {each.__name__: each for each in (reduce, accumulate, reduceat, at)}

"""The spellings of `bounds`, each turned into (low, high)."""

import math
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fastmh.inputs import numeric_array, require_unmasked
from fastmh.labels import axis_labels, by_label, same_labels, says_nothing, taken
from fastmh.plan.mistakes import WALKERS

SPELLINGS = "give (low, high), a list with a (low, high) for each coordinate, or SciPy's Bounds"


def _has_none(side: Any) -> bool:
    if isinstance(side, list | tuple):
        return any(map(_has_none, side))
    return side is None or (
        getattr(side, "dtype", None) == np.dtype(object) and _has_none(np.asarray(side).tolist())
    )


def _filled(side: Any, default: float) -> Any:
    """With `default` in place of None, at any depth."""
    if side is None or not _has_none(side):
        return default if side is None else side
    return [_filled(each, default) for each in side]


def _sides(low: Any, high: Any) -> tuple[np.ndarray, np.ndarray]:
    return numeric_array("bounds", _filled(low, -math.inf)), numeric_array("bounds", _filled(high, math.inf))


def _shaped(low: Any, high: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """SciPy's sides are flat, and a single number in them serves every coordinate."""
    shapes = {math.prod(shape): shape, 1: ()}
    return tuple(side.reshape(shapes.get(side.size, side.shape)) for side in _sides(low, high))


def _is_pair(item: Any) -> bool:
    sized = isinstance(item, Collection) and np.iterable(item)
    return sized and len(item) == 2 and not any(map(np.iterable, item))


def as_low_and_high(bounds: Any, starts: np.ndarray, names: Sequence[Any]) -> Any:
    """`starts` is (start, *shape), and `names` has the labels of each of its last axes, if any.

    Bounds that already are (low, high) come back as they were given, since a store knows them so.
    """
    shape = starts.shape[1:]
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):
        return _shaped(bounds.lb, bounds.ub, shape)
    if isinstance(bounds, Mapping):
        raise ValueError(
            f"bounds={bounds!r:.80} is not understood without names or a dict start; {SPELLINGS}"
        )
    if isinstance(bounds, str | set) or not np.iterable(bounds):
        raise ValueError(f"bounds={bounds!r:.80} is not understood; {SPELLINGS}")
    require_unmasked("bounds", bounds)
    if axes := axis_labels(bounds):
        bounds = _from_table(bounds, axes, names)
    items = list(bounds)
    sides = [by_label("bounds", side, *names) for side in items] if len(items) == 2 else []
    pairs = None
    if len(items) in (1, math.prod(shape)) and all(map(_is_pair, items)):
        low, high = zip(*items, strict=True)
        pairs = _shaped(low, high, shape)
    if pairs is not None and not (sides and _means_sides(bounds, _sides(*sides), pairs, starts, names)):
        return pairs
    if not sides:
        hint = f". {WALKERS}" if shape[1:] == (len(items),) else f"; {SPELLINGS}"
        raise ValueError(f"bounds has {len(items)} entries, and the state has shape {shape}{hint}")
    plain = all(
        side is item and (side is None or not _has_none(side))
        for side, item in zip(sides, items, strict=True)
    )
    return bounds if plain and isinstance(bounds, list | tuple | np.ndarray) else _sides(*sides)


def _from_table(table: Any, axes: list[Any], names: Sequence[Any]) -> Any:
    """A table's rows. If the start's labels show which way it lies, they are its two sides instead."""
    labels = names[0] if len(names) == 1 and not says_nothing(names[0]) else None
    if len(axes) == 2 and same_labels(axes[1], labels):
        return tuple(taken(table, 0, row) for row in range(len(table)))
    if len(axes) == 2 and same_labels(axes[0], labels):
        return tuple(taken(table, 1, column) for column in range(table.shape[1]))
    rows = np.asarray(table)
    if rows.shape == (2,) and not any(map(np.iterable, rows)):
        return rows
    if len(axes) == 1 and same_labels(axes[0], labels) and all(map(_is_pair, rows)):
        # Each side keeps the labels, which settles the reading even with two coordinates.
        return tuple(table.map(operator.itemgetter(end)) for end in (0, 1))
    return np.asarray(by_label("bounds", table, labels))


def _means_sides(bounds: Any, sides: Any, pairs: Any, starts: np.ndarray, names: Sequence[Any]) -> bool:
    """For two coordinates, where two pairs and two sides look alike."""
    labelled = [axis_labels(side) for side in bounds]
    if (
        names
        and not says_nothing(names[0])
        and all(axes and same_labels(axes[0], names[0]) for axes in labelled)
    ):
        return True

    def merit(low: np.ndarray, high: np.ndarray) -> int:
        low, high, flat = low.ravel(), high.ravel(), starts.reshape(len(starts), 2)
        return 0 if not np.all(low < high) else 2 if np.all((low <= flat) & (flat <= high)) else 1

    if (as_sides := merit(*sides)) != (as_pairs := merit(*pairs)):
        return as_sides > as_pairs
    if isinstance(bounds, list) and all(isinstance(item, tuple) for item in bounds):
        return False
    # Where neither reading is possible, the run goes on to say what is wrong with this one.
    if as_sides < 2 or (isinstance(bounds, tuple) and not any(isinstance(item, tuple) for item in bounds)):
        return True
    raise ValueError(
        f"bounds={bounds!r} is ambiguous: with two coordinates it may be (low, high), or a pair for each. "
        "Write a list of tuples for pairs, or a tuple of lists for (low, high)"
    )

"""Series of draws, (chain, draw, ...), that may be too large to hold: views of them, and their tiles."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastmh.store import StoredArray

# Anything with a `shape` that can be sliced by chain and draw.
Series = Any

TILE_VALUES = 1 << 16  # stays in the second-level cache


def narrow(array: Any, temperatures: int | slice) -> Any:
    """Index the temperature axis of recorded draws without reading them."""
    return array.narrow(temperatures) if isinstance(array, StoredArray) else array[temperatures]


class Mapped:
    """A function of each draw of some series, computed as it is read."""

    def __init__(self, function: Callable[..., np.ndarray], *sources: Series) -> None:
        self._function, self._sources = function, sources
        self.shape = (*sources[0].shape[:2], *self[:, :0].shape[2:])

    def __getitem__(self, index: tuple[slice, slice]) -> np.ndarray:
        return self._function(*(np.asarray(source[index], dtype=float) for source in self._sources))


def tile_extent(series: Series) -> tuple[int, int]:
    """The chains and draws to read at a time. Memory holds a chain together, and a store holds a draw."""
    chains, draws = series.shape[:2]
    room = max(1, TILE_VALUES // max(1, math.prod(series.shape[2:])))
    length = max(1, min(draws, room, max(1024, room // max(1, chains))))
    return max(1, room // length), length


def tiles(series: Series) -> Iterator[tuple[slice, slice]]:
    """Indices that cover a series in pieces of bounded size."""
    height, length = tile_extent(series)
    for draw in range(0, series.shape[1], length):
        for chain in range(0, series.shape[0], height):
            yield slice(chain, chain + height), slice(draw, draw + length)


def rough_mean(series: Series) -> np.ndarray:
    """The mean of a few evenly spaced draws: an origin from which squares do not lose their digits."""
    chains, draws = series.shape[:2]
    if not chains * draws:
        return np.zeros(series.shape[2:])
    wanted = max(4, min(128, 16 * TILE_VALUES // max(1, math.prod(series.shape[2:]))))
    few = series[:: -(-chains // wanted), :: -(-draws // max(1, wanted // chains))]
    few = np.ascontiguousarray(few, dtype=float).reshape(-1, *series.shape[2:])
    # Relative to one draw, so that a constant gives itself exactly.
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(few[0] + (few - few[0]).sum(axis=0) / len(few), posinf=0.0, neginf=0.0)


def extremes(series: Series) -> tuple[float, float]:
    """The least and the greatest value."""
    ends = [(tile.min(), tile.max()) for tile in map(series.__getitem__, tiles(series))]
    return float(np.min(ends)), float(np.max(ends))

"""Sums over the draws of each of many chains, laid out so that NumPy's loops run across the chains."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from fastmh.results.series import Series

# A tile has the extent of a store's chunk: about so many values of each draw, and so many draws.
_TILE_WIDTH, _TILE_DRAWS = 8192, 16
_FEWEST_IN_TILE = 32  # chains


def chain_sums(
    series: Series, origin: np.ndarray, edges: Sequence[int], functions: Sequence[Callable[..., Any]]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For some chains at a time: their numbers, and sums over the stretches of draws between `edges`.

    The sums are (term, component, stretch, chain). The terms are x = draw - origin, and each function of x.
    """
    chains, components = series.shape[0], math.prod(series.shape[2:])
    height = max(_FEWEST_IN_TILE, _TILE_WIDTH // max(1, components))
    for first in range(0, chains, height):
        count = min(height, chains - first)
        sums = np.zeros((1 + len(functions), components, len(edges) - 1, count))
        for start in range(0, edges[-1], _TILE_DRAWS):
            tile = np.asarray(series[first : first + count, start : start + _TILE_DRAWS])
            x = np.array(tile.reshape(*tile.shape[:2], components).T, float, order="C")
            x -= origin[:, None, None]
            for total, term in zip(sums, [x, *(function(x) for function in functions)], strict=True):
                for stretch, (low, high) in enumerate(pairwise(edges)):
                    if high > start and low < start + _TILE_DRAWS:
                        total[:, stretch] += term[:, max(0, low - start) : high - start].sum(axis=1)
        yield np.arange(first, first + count), sums


def add_by_group(totals: np.ndarray, values: np.ndarray, groups: np.ndarray) -> None:
    """Add (..., chain) values to (..., group) totals. `groups` has each chain's, in ascending order."""
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    totals[..., groups[starts]] += np.add.reduceat(values, starts, axis=-1)

"""How widely the draws of a quantity lie: their standard deviation and quantiles."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastmh.memory import require_memory
from fastmh.results.series import Series, tiles

_MOST_VALUES = 1 << 24  # held at once, unless a single component has more


class Spread:
    """Each function is called only when it is needed, since it may read a whole store.

    `quantiles` takes a flat array of probabilities, and gives (probability, *shape).
    """

    def __init__(self, sd: Callable[[], Any], quantiles: Callable[[np.ndarray], np.ndarray]) -> None:
        self.sd, self.quantiles = sd, quantiles

    def __deepcopy__(self, memo: Any) -> "Spread":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled estimate stays small, so it leaves its draws behind."""
        return Spread, (functools.partial(np.asarray, self.sd()), _without_draws)


def _without_draws(probabilities: np.ndarray) -> np.ndarray:
    raise ValueError("a pickled Estimate has no draws to find a quantile from; pickle the result instead")


def stacked_spread(spreads: Sequence[Spread]) -> Spread:
    """With a first axis over the temperatures."""
    return Spread(
        lambda: np.array([one.sd() for one in spreads]),
        lambda probabilities: np.stack([one.quantiles(probabilities) for one in spreads], axis=1),
    )


def pooled(sources: Sequence[Series], part: slice = slice(None)) -> np.ndarray:
    """Some components of all the draws of several series, as (component, draw)."""
    chains, draws, *shape = sources[0].shape
    count = len(range(math.prod(shape))[part])
    require_memory(32 * count * len(sources) * chains * draws, "a quantile's draws", "thin them first")
    values = np.empty((count, len(sources), chains, draws))
    for row, series in enumerate(sources):
        for index in tiles(series):
            tile = np.asarray(series[index])
            values[(slice(None), row, *index)] = np.moveaxis(
                tile.reshape(*tile.shape[:2], -1)[..., part], 2, 0
            )
    return values.reshape(count, len(sources) * chains * draws)


def quantiles(
    sources: Sequence[Series], probabilities: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Of the draws of all the series together. `weights` are in the order of `pooled`."""
    chains, draws, *shape = sources[0].shape
    found = np.full((len(probabilities), math.prod(shape)), np.nan)
    group = max(1, _MOST_VALUES // max(1, len(sources) * chains * draws))
    for first in range(0, found.shape[1] if chains * draws else 0, group):
        values, part = pooled(sources, slice(first, first + group)), found[:, first : first + group]
        if weights is None:
            part[...] = np.quantile(values, probabilities, axis=1, overwrite_input=True)
            continue
        for column, component in zip(part.T, values[:, weights > 0], strict=True):
            order = np.argsort(component)
            totals = np.cumsum(weights[weights > 0][order])
            if not np.isnan(component[order[-1]]):
                column[...] = component[order[np.searchsorted(totals, probabilities * totals[-1])]]
    return found.reshape(len(probabilities), *shape)

"""The corner plot: the distribution of each parameter, and of each pair of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter

from fastmh.results.notation import with_interval

_SHARES = (0.95, 0.68)  # of the draws, within each contour
_BINS, _MOST_POINTS = 36, 3000
_PANEL = 1.9  # inches


def _edges(draws: np.ndarray) -> np.ndarray:
    """Bins over all but the far tails. A parameter of a few whole values gets a bin for each."""
    low, high = np.quantile(draws, [0.001, 0.999], method="nearest")
    if not np.any(draws % 1) and high > low:
        width = np.ceil((high - low + 1) / _BINS)
        return np.arange(low - 0.5, high + 0.5 + width, width)
    if low == high:
        return low + (abs(low) or 1.0) * np.linspace(-0.5, 0.5, _BINS)
    margin = 0.05 * (high - low)
    return np.linspace(max(low - margin, draws.min()), min(high + margin, draws.max()), _BINS + 1)


def _single(axes: Any, name: str, draws: np.ndarray, edges: np.ndarray) -> None:
    counts = np.histogram(draws, edges)[0]
    axes.stairs(counts, edges, fill=True, color="C0", alpha=0.25)
    axes.stairs(counts, edges, color="C0")
    low, median, high = np.quantile(draws, [0.16, 0.5, 0.84])
    for value in (low, median, high):
        axes.axvline(value, color="0.2", linewidth=0.7, linestyle="-" if value == median else "--")
    axes.set_title(f"{name}\n{with_interval(low, median, high)}", fontsize="small")
    axes.set(yticks=[], ylim=(0, 1.1 * counts.max()))


def _pair(axes: Any, x: np.ndarray, y: np.ndarray, edges: list[np.ndarray]) -> None:
    stride = -(-x.size // _MOST_POINTS)
    axes.scatter(
        x[::stride], y[::stride], s=2, color="0.3", alpha=0.3, linewidths=0, rasterized=True, zorder=0
    )
    axes.set_ylim(edges[1][[0, -1]])
    # Smoothing by a whole bin would visibly widen a narrow ridge.
    density = gaussian_filter(np.histogram2d(x, y, edges)[0], 0.7).T
    falling = np.sort(density, axis=None)[::-1]
    places = np.searchsorted(np.cumsum(falling), np.multiply(_SHARES, x.size))
    levels = np.unique([*falling[np.minimum(places, falling.size - 1)], 2 * falling[0] + 1])
    if np.ptp(x) and np.ptp(y) and len(levels) > 1:
        centres = [(each[1:] + each[:-1]) / 2 for each in edges]
        axes.contourf(*centres, density, levels, colors=["#c7ddec", "#79add2"])
        axes.contour(*centres, density, levels[:-1], colors="C0", linewidths=0.8)


def corner(pyplot: Any, draws: Mapping[str, np.ndarray]) -> Any:
    """`draws` has a flat array under each label. Titles give the 16th, 50th and 84th percentiles."""
    names, edges = list(draws), [_edges(each) for each in draws.values()]
    side = max(6.5, _PANEL * len(names) + 0.8)
    figure = pyplot.figure(figsize=(side, 1.15 * side), layout="constrained")
    grid = figure.add_gridspec(len(names), len(names), hspace=0, wspace=0)
    for row, column in zip(*np.tril_indices(len(names)), strict=True):
        axes, name = figure.add_subplot(grid[row, column]), names[column]
        if row == column:
            _single(axes, name, draws[name], edges[column])
        else:
            _pair(axes, draws[name], draws[names[row]], [edges[column], edges[row]])
        lowest, leftmost = row == len(names) - 1, column == 0 < row
        axes.set(xlim=edges[column][[0, -1]], xlabel=name * int(lowest), ylabel=names[row] * int(leftmost))
        axes.locator_params(axis="x" if row == column else "both", nbins=4)
        axes.tick_params(labelsize="small", labelbottom=bool(lowest), labelleft=bool(leftmost))
        axes.tick_params(axis="x", labelrotation=45)
    figure.align_labels()
    return figure

"""One figure for a result: traces and distributions at one temperature, or quantities against many."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastmh.many_chains import MANY_CHAINS
from fastmh.parameters import Parameters
from fastmh.results.analysis import Analysis
from fastmh.results.autocorrelation import autocovariance
from fastmh.results.convergence import measured_names
from fastmh.results.corner import corner
from fastmh.results.estimates import Estimate, stacked
from fastmh.results.pictures import draw_state
from fastmh.results.record import Record
from fastmh.results.series import Series, narrow
from fastmh.results.summary import headline_estimates, title

_FEW = 4  # components of a quantity that are each shown
_MOST_ROWS = 8
_MOST_IN_CORNER = 10  # coordinates
# Users' names are text, whatever dollar signs they hold.
_STYLE: Any = {"text.parse_math": False, "axes.titlesize": "medium"}
_CHAINS, _TRACE, _DRAWS = 4, 1000, 20_000  # chains and points in a trace, and draws read from each chain

Panel = Callable[[Any, Any], Any]  # draws into a cell of a figure, and returns its axes


def plot(analysis: Analysis, final: Callable[[], np.ndarray]) -> Any:
    """``final`` gives the last states, (temperature, chain, ...)."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("plot() needs matplotlib: pip install matplotlib") from error

    record, about = analysis.record, analysis.record.about
    if not record.draws["energy"].size:
        raise ValueError("this result has no draws to plot yet")
    heading = title(record) + ("" if about.converged else ", not converged")
    if draws := _corner_draws(record):
        with pyplot.rc_context(_STYLE):
            figure = corner(pyplot, draws)
            figure.suptitle(heading, fontsize="small")
        return figure
    ends = sorted({int(np.argmin(about.temperatures)), int(np.argmax(about.temperatures))})
    pictured = ends if about.kind in ("spins", "particles") else []
    panels: list[Panel] = [partial(_state, record, row, final()[row, 0]) for row in pictured]
    rows: list[list[Panel]] = []
    if about.mode == "single":
        overviews, rows = _single_panels(analysis)
        panels += overviews
    else:
        panels += _scan_panels(analysis)
    tops = [panels[first : first + 3] for first in range(0, len(panels), 3)]
    heights = [3.2] * len(tops) + [1.7] * len(rows)
    with pyplot.rc_context(_STYLE):
        figure = pyplot.figure(figsize=(11, sum(heights) + 0.4), layout="constrained")
        grid = figure.add_gridspec(len(heights), 6, height_ratios=heights)
        for number, row in enumerate(tops + rows):
            width = 2 if about.mode != "single" else 6 // len(row)
            for place, panel in enumerate(row):
                panel(figure, grid[number, place * width : (place + 1) * width])
        figure.suptitle(heading, fontsize="medium")
    return figure


def _corner_draws(record: Record) -> dict[str, np.ndarray]:
    """The draws of each coordinate by its label, if a corner plot suits the run."""
    shape = tuple(record.named.state_shape)
    if not record.parameters or record.about.mode != "single" or not 1 < math.prod(shape) <= _MOST_IN_CORNER:
        return {}
    states = narrow(record.draws["states"], 0)
    return {
        record.named.label("states", shape, i): _Component(states, i).spread_out().ravel()
        for i in range(math.prod(shape) if states.size else 0)
    }


def _panel(draw: Callable[..., Any], *arguments: Any) -> Panel:
    return lambda figure, cell: draw(figure.add_subplot(cell), *arguments)


def _state(record: Record, row: int, state: np.ndarray, figure: Any, cell: Any) -> None:
    axes = draw_state(figure, cell, record, row, state)
    axes.set_title(f"last state of chain 0, T = {record.about.temperatures[row]:.4g}")


def _single_panels(analysis: Analysis) -> tuple[list[Panel], list[list[Panel]]]:
    record, overviews, rows = analysis.record, [], []
    quantities = {name: record.draws[name] for name in measured_names(record)}
    for name, draws in (
        record.by_name(quantities) if len(record.parameters) < _MOST_ROWS else quantities
    ).items():
        series, (found,) = narrow(draws, 0), analysis.estimate(name)
        shape, tau = series.shape[2:], np.fmin(np.ravel(found.tau), math.prod(series.shape[:2]))
        if not series.size or (record.about.kind == "particles" and name == "box"):  # the density shows it
            continue
        shown = list(range(len(tau)))
        if f"{name}.r" in record.extras:
            overviews.append(_panel(_curves, record, name, [found]))
            continue
        if len(tau) > _FEW:
            overviews += [_panel(_profile, name, series), _panel(_times, name, tau)]
            shown = sorted({0, int(tau.argmax())})
        elif name == "states" and len(tau) > 1:
            overviews.append(_panel(_joint, series))
        for component in shown:
            label, values = record.named.label(name, shape, component), _Component(series, component)
            if name != "energy" and record.about.kind == "particles" and not np.ravel(found.error)[component]:
                continue  # a fixed density
            correlation = _panel(_autocorrelation, values, tau[component])
            rows.append([_panel(_trace, label, values), _panel(_distribution, label, values), correlation])
    return overviews, rows[:_MOST_ROWS]


class _Component:
    """One component of a series, read a little at a time."""

    def __init__(self, series: Series, component: int) -> None:
        self._series, self._index = series, np.unravel_index(component, series.shape[2:])
        self.chains, self.draws = series.shape[:2]

    def read(self, chains: int, stride: int, first: int = 0) -> np.ndarray:
        return np.asarray(
            self._series[(slice(chains), slice(first, None, stride), *self._index)], dtype=float
        )

    def spread_out(self) -> np.ndarray:
        """Draws from the whole length of the run."""
        chains = self.enough(256)
        return self.read(chains, max(1, min(self.chains, chains) * self.draws // (8 * _DRAWS)))

    def enough(self, chains: int) -> int:
        """So many chains, or more if they are short."""
        return max(chains, 4 * _DRAWS // self.draws) if self.chains >= MANY_CHAINS else chains


def _trace(axes: Any, label: str, values: _Component) -> None:
    stride = -(-values.draws // _TRACE)
    axes.plot(np.arange(0, values.draws, stride), values.read(_CHAINS, stride).T, linewidth=0.5, alpha=0.7)
    axes.set(xlabel="draw", ylabel=label)
    axes.locator_params(axis="x", nbins=5)


def _distribution(axes: Any, label: str, values: _Component) -> None:
    draws = values.spread_out()
    finite = draws[np.isfinite(draws)]
    axes.set(xlabel=label, ylabel="density", yticks=[])
    if not finite.size:
        return
    low, high = np.quantile(finite, [0.0005, 0.9995], method="nearest")
    gaps = np.diff(np.unique(finite[(low <= finite) & (finite <= high)].round(9)))
    # Bins hold a whole number of levels, or a discrete quantity would show false teeth.
    level = max(gaps.min(), (high - low) / 1e6) if gaps.size else max(1.0, abs(low) / 100)
    width = level * max(1, math.ceil((high - low) / level / 50))
    edges = low - level / 2 + width * np.arange(int((high - low + level / 2) / width) + 2)
    axes.stairs(np.histogram(finite, edges)[0] / finite.size / width, edges, fill=True, color="0.8")
    for chain in draws[: _CHAINS if values.chains < MANY_CHAINS else 0]:
        axes.stairs(np.histogram(chain, edges)[0] / chain.size / width, edges, linewidth=0.7)


def _autocorrelation(axes: Any, values: _Component, tau: float) -> None:
    reach = int(min(values.draws / 2, max(10, 4 * tau))) + 1
    stride = -(-reach // 200)
    draws = values.read(values.enough(16), stride, first=max(0, values.draws - _DRAWS * stride))
    with np.errstate(invalid="ignore"):
        covariance = autocovariance((draws - draws.mean())[None])[0, : -(-reach // stride)]
        axes.plot(np.arange(len(covariance)) * stride, covariance / covariance[0], color="black")
    axes.axhline(0, color="0.7", linewidth=0.7)
    axes.set(xlabel="lag, in draws", ylabel="autocorrelation")
    axes.text(0.97, 0.9, f"τ = {tau:,.1f}", ha="right", va="top", transform=axes.transAxes)


def _joint(axes: Any, series: Series) -> None:
    x, y = (_Component(series, component).spread_out().ravel() for component in (0, 1))
    stride = -(-x.size // 8000)
    axes.scatter(x[::stride], y[::stride], s=4, alpha=0.25, linewidths=0, rasterized=True)
    names = [Parameters().label("states", series.shape[2:], component) for component in (0, 1)]
    axes.set(xlabel=names[0], ylabel=names[1], box_aspect=1)


def _profile(axes: Any, name: str, series: Series) -> None:
    components, chains = math.prod(series.shape[2:]), min(series.shape[0], 64)
    stride = max(1, chains * series.shape[1] // max(64, min(4000, 4_000_000 // components)))
    draws = np.asarray(series[:chains, ::stride], dtype=float).reshape(-1, components)
    levels, places = (
        np.quantile(draws, [0.05, 0.25, 0.5, 0.75, 0.95], axis=0),
        np.arange(components + 1) - 0.5,
    )
    for band, label in ((0, "90%"), (1, "50%")):
        shade = 0.25 * (band + 1)
        axes.stairs(
            levels[4 - band], places, baseline=levels[band], fill=True, color="C0", alpha=shade, label=label
        )
    axes.stairs(levels[2], places, baseline=None, color="black", linewidth=0.8, label="median")
    axes.use_sticky_edges = False
    axes.margins(y=0.2)
    axes.set(xlabel="component", ylabel=name)
    axes.legend(fontsize="small", ncols=3, frameon=False, loc="upper center")


def _times(axes: Any, name: str, tau: np.ndarray) -> None:
    axes.plot(tau, ".", markersize=4)
    axes.set(xlabel=f"component of {name}", ylabel="autocorrelation time τ, in draws", ylim=(0, None))


def _bars(error: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(error), error, np.nan)


def _curves(axes: Any, record: Record, name: str, estimates: list[Estimate]) -> None:
    """An array's mean against its abscissae, with a curve for each temperature."""
    from matplotlib import cm, colors

    temperatures, r = record.about.temperatures, record.extras.get(f"{name}.r")
    scale = cm.ScalarMappable(colors.Normalize(min(temperatures), max(temperatures)), "coolwarm")
    for temperature, found in zip(temperatures, estimates, strict=True):
        value, error = np.ravel(found.value), _bars(np.ravel(found.error))
        x = r if r is not None and r.shape == value.shape else np.arange(value.size)
        colour = scale.to_rgba(np.array(temperature)) if len(estimates) > 1 else "C0"
        axes.plot(x, value, color=colour, linewidth=1)
        axes.fill_between(x, value - error, value + error, color=colour, alpha=0.3, linewidth=0)
    axes.set(xlabel="component" if r is None else "r", ylabel=name)
    if len(estimates) > 1:
        axes.figure.colorbar(scale, ax=axes, label="T")


def _scan_panels(analysis: Analysis) -> list[Panel]:
    record, panels = analysis.record, []
    temperatures = np.array(record.about.temperatures)
    for name, estimates in headline_estimates(analysis):
        if np.size(estimates[0].value) > _FEW:
            panels.append(_panel(_curves, record, name, estimates))
        else:
            found = stacked(estimates)
            panels.append(_panel(_against_temperature, name, temperatures, found.value, found.error))
    if record.about.mode == "tempering" and len(temperatures) > 1:
        ladder, rates = np.sort(temperatures), record.extras["swap_rate"]
        panels.append(
            _panel(_against_temperature, "swap rate", (ladder[1:] + ladder[:-1]) / 2, rates, 0 * rates)
        )
    return panels


def _against_temperature(
    axes: Any, name: str, temperatures: np.ndarray, value: np.ndarray, error: np.ndarray
) -> None:
    order, shape = np.argsort(temperatures), value.shape[1:]
    x = temperatures[order]
    values, errors = (array[order].reshape(len(x), -1).T for array in (value, error))
    for component, (y, bars) in enumerate(zip(values, errors, strict=True)):
        label = Parameters().label("", shape, component)
        axes.errorbar(x, y, _bars(bars), fmt="o-", markersize=3, linewidth=1, capsize=2, label=label)
    if (unknown := np.isinf(errors)).any():
        axes.plot(np.broadcast_to(x, values.shape)[unknown], values[unknown], "rx", label="error unknown")
    if shape or unknown.any():
        axes.legend(fontsize="small")
    axes.set(xlabel="T", ylabel=name)
    if x[-1] > 20 * x[0]:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")

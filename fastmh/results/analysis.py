"""Estimates from a record, temperature by temperature."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastmh.results.autocorrelation import error_and_ess
from fastmh.results.blocks import reduce_series
from fastmh.results.convergence import measured_names, stuck_chains
from fastmh.results.drift import with_drift, without_drift
from fastmh.results.estimates import Estimate, Resampling, function_of_means, mean_of
from fastmh.results.quantities import Quantity, recorded, resolve
from fastmh.results.record import Record
from fastmh.results.series import Mapped, narrow
from fastmh.results.unseen import Unseen, steadied


class Analysis:
    """Makes a list of estimates, one for each temperature, and remembers those asked for by name."""

    def __init__(self, record: Record, coupled: bool) -> None:
        self.record = record
        self.coupled = coupled  # whether swaps have correlated the temperatures
        self._named: dict[tuple[str, bool], list[Estimate]] = {}
        self._slowest: dict[int, float] = {}

    def resampling(self, row: int) -> Resampling:
        about = self.record.about
        stream = 0 if self.coupled else int(np.float64(about.temperatures[row]).view(np.uint64))
        groups = min(draws.shape[1] for draws in self.record.draws.values())
        return Resampling((about.seed, about.size, stream), groups)

    @cached_property
    def frozen(self) -> np.ndarray:
        """The temperatures at which no chain moved. Their draws agree, but that is no sign of precision."""
        return np.asarray(stuck_chains(self.record).all(axis=1))

    def unseen(self, row: int, draws: int) -> Unseen:
        """For a quantity that has this many draws, of all chains together."""
        record, about = self.record, self.record.about
        thinning = math.prod(record.draws["energy"].shape[1:]) / max(1, draws)
        return Unseen(
            draws,
            lambda: max(1.0, self.slowest(row) / thinning),
            about,
            about.temperatures[row],
            lambda name: narrow(record.draws[name], row),
        )

    def slowest(self, row: int) -> float:
        """The longest autocorrelation time that the run can measure, which a rare excitation may share."""
        if row not in self._slowest:
            record, about, times = without_drift(self.record), self.record.about, [1.0]
            for name in set(measured_names(record)) - set(about.conserved):
                series = steadied(record, name, row)
                blocks = reduce_series(Mapped(np.abs, series) if name in about.symmetric else series)
                ess = error_and_ess(blocks)[1]
                # What is slower than its chain has no time to measure.
                times += list(blocks.draws / ess[ess > 2 * series.shape[0]])
            if trips := np.sum(record.extras.get("round_trips", 0)):
                # A state that comes down a ladder stays about this long on each rung.
                rungs = len(about.info.get("ladder", about.temperatures))
                times.append(math.prod(record.draws["energy"].shape[1:]) / (trips * rungs))
            self._slowest[row] = float(max(times))
        return self._slowest[row]

    def estimate(self, what: Any, modulus: bool = False) -> list[Estimate]:
        if not isinstance(what, str):
            return self._evaluate(resolve(self.record, what))
        if (what, modulus) not in self._named:
            quantity = resolve(self.record, what)
            if modulus:
                quantity = replace(quantity, sources=[[Mapped(np.abs, one)] for (one,) in quantity.sources])
            found = self._evaluate(quantity)
            self._named[what, modulus] = [with_drift(self.record, what, one) for one in found]
        return self._named[what, modulus]

    def derive(self, function: Callable[..., Any], what: Sequence[Any]) -> list[Estimate]:
        return self._evaluate(combined(self.record, function, what), vectorized=False)

    def _evaluate(self, quantity: Quantity, vectorized: bool = True) -> list[Estimate]:
        estimates = []
        for row, sources in enumerate(quantity.sources):
            resampling = self.resampling(row)
            unseen = self.unseen(row, min(math.prod(series.shape[:2]) for series in sources))
            if quantity.formula is None:
                found = mean_of(sources[0], resampling, unseen, quantity.variables[0].name)
            else:
                formula = partial(quantity.formula, self.record.about.temperatures[row])
                found = function_of_means(
                    formula, sources, quantity.variables, resampling, unseen, vectorized
                )
            if self.frozen[row]:
                zero = np.zeros(np.shape(found.value))[()]
                found = replace(found, error=zero + np.inf, ess=zero, tau=zero + np.inf)
            estimates.append(found)
        return estimates

    def independent_stride(self) -> tuple[int, bool]:
        """The spacing of nearly independent states, and whether the run is long enough to know it."""
        states = recorded(self.record, "states")
        if self.record.about.free:
            internal = Analysis(without_drift(self.record), self.coupled)
            internal.frozen = self.frozen
            return internal.independent_stride()
        estimates, times = [], [1.0]
        for row, (mean, energy) in enumerate(
            zip(self.estimate("states"), self.estimate("energy"), strict=True)
        ):
            squares = Mapped(partial(_squared_distance, mean.value), narrow(states, row))
            spread = mean_of(squares, self.resampling(row), Unseen(math.prod(squares.shape[:2])))
            estimates += [mean, spread, energy]
            times += [np.max(mean.tau), np.max(spread.tau), energy.tau / self.record.about.states_every]
        # An exponential correlation has fallen to exp(-4) after two of these times.
        stride = math.ceil(min(2 * np.nanmax(times), max(1, states.shape[2])))
        return stride, not any(np.isinf(one.error).any() for one in estimates)


def _squared_distance(origin: np.ndarray, states: np.ndarray) -> np.ndarray:
    return np.square(states - origin)


def combined(
    record: Record, function: Callable[..., Any], what: Sequence[Any], reweighted: bool = False
) -> Quantity:
    """A user's function of some quantities, which may be derived themselves, as one quantity."""
    if not callable(function) or not what:
        raise ValueError(
            "derive needs a function and then the quantities whose means it takes, "
            f"as in derive(np.sqrt, 'energy'), but got {function!r} and {len(what)} quantities"
        )
    parts = [resolve(record, one, reweighted) for one in what]

    def formula(temperature: float, *means: Any) -> Any:
        rest, arguments = iter(means), []
        for part in parts:
            own = [next(rest) for _ in part.sources[0]]
            arguments.append(part.formula(temperature, *own) if part.formula else own[0])
        return function(*arguments)

    rows = range(len(record.about.temperatures))
    sources = [[series for part in parts for series in part.sources[row]] for row in rows]
    return Quantity(sources, formula, [powers for part in parts for powers in part.variables])

"""Estimates at temperatures that were not sampled."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastmh.inputs import any_array
from fastmh.results.analysis import Analysis, combined
from fastmh.results.autocorrelation import handful_allowance, variance_of_mean
from fastmh.results.drift import with_drift
from fastmh.results.estimates import (
    Estimate,
    Resampling,
    assemble,
    mean_of,
    propagate,
    stacked,
    warn_if_unknown,
)
from fastmh.results.histograms import Histograms
from fastmh.results.quantities import Quantity, enthalpy, resolve
from fastmh.results.series import Mapped, Series, rough_mean
from fastmh.results.spread import Spread, quantiles
from fastmh.results.unseen import Seen, Unseen

_LEAST_COVER = 50  # effective samples behind a temperature
_LEAST_OVERLAP = 5  # effective samples that tie the colder temperatures to the hotter
# Weights whose tail has an index of 1/2 have no variance. On Gamma, normal and Ising energies,
# specific heats begin to be five errors off just below that.
_HEAVIEST_TAIL = 0.45
_TIP = 30  # effective samples. So many at one energy, with none beyond, show where the energies end.


class Reweighted:
    """What all the sampled temperatures together say about others. `Result.reweight` makes one.

    Attributes
    ----------
    temperature : float or ndarray
        Those asked for. If it is an array, estimates have a first axis over it.
    """

    def __init__(self, analysis: Analysis, temperatures: Any) -> None:
        self._record = record = analysis.record
        self.temperature = _checked(temperatures)
        self._targets, self._sampled = np.atleast_1d(self.temperature), np.array(record.about.temperatures)
        energies = [enthalpy(record, row) for row in range(len(self._sampled))]
        if energies[0].shape[1] < 4:
            raise ValueError(f"{energies[0].shape[1]} draws per chain are too few to reweight. Run longer")
        self._histograms = histograms = Histograms(energies, self._sampled)
        self._resampling = Resampling(analysis.resampling(0).seed, histograms.groups)
        self._weights, _ = histograms.weights(self._targets)
        self._norms: dict[int, tuple[np.ndarray, np.ndarray]] = {}

        draws = math.prod(energies[0].shape)
        mixing = stacked([mean_of(series, self._resampling, Unseen(draws)) for series in energies])
        self._tau = np.where(analysis.frozen, energies[0].shape[1], np.maximum(mixing.tau, 1))
        sources = (self._weights * histograms.counts) @ histograms.shares.T
        times = sources @ self._tau
        self._ess = 1 / (self._weights**2 @ histograms.counts) / times
        self._rhat = np.where(sources > 0.1 * sources.max(axis=1, keepdims=True), mixing.rhat, 0).max(axis=1)
        self._unseen = [_unseen_at(analysis, *each) for each in zip(self._targets, self._ess, strict=True)]
        for row in np.argsort(self._ess).tolist():
            if reason := self._objection(row, times[row]):
                raise ValueError(
                    f"the data do not cover temperature {self._targets[row]:.6g}: {reason}. Sample nearer to "
                    f"it (this run spans {self._sampled.min():.6g} to {self._sampled.max():.6g}), "
                    "or for longer"
                )

    def _objection(self, row: int, tau: float) -> str | None:
        """Why the draws cannot speak for one of the temperatures."""
        if not self._ess[row] >= _LEAST_COVER:
            return f"it rests on {self._ess[row]:.1f} effective samples, and needs {_LEAST_COVER}"
        weights, counts, unseen = self._weights[row], self._histograms.counts, self._unseen[row]
        # Above any level of a lattice there are more.
        ends = counts[weights.argmax()] >= _TIP * tau and not (
            unseen.heating and self._record.about.kind == "spins"
        )
        if not ends and tail_index(weights, counts, tau) > _HEAVIEST_TAIL:
            return "its weights grow too steeply towards energies that were never sampled"
        if unseen.heating and unseen.hidden("energy", margin=1.0)[0].max(initial=0) > 1 / _LEAST_COVER:
            return "excitations that were never sampled may be common there"
        return None

    @property
    def log_partition(self) -> np.ndarray:
        """ln Z, taken as 0 at the first sampled temperature. ``estimate("log_partition")`` has errors."""
        return self._log_partition.value

    def estimate(self, what: Any) -> Estimate:
        """As `Result.estimate`. ``what`` may also be ``"log_partition"``."""
        if (
            isinstance(what, str)
            and what == "log_partition"
            and what not in {*self._record.draws, *self._record.parameters}
        ):
            found = self._log_partition
        else:
            quantity = resolve(self._record, what, reweighted=True)
            found = self._evaluate(quantity, vectorized=True)
            if quantity.formula is None:
                sources = tuple(series for (series,) in quantity.sources)
                spread = Spread(partial(self._sd, sources), partial(self._quantiles, sources))
                found = replace(found, _spread=spread)
            found = with_drift(self._record, what, found) if isinstance(what, str) else found
        return warn_if_unknown(found, "the reweighted quantity")

    def derive(self, f: Callable[..., Any], *what: Any) -> Estimate:
        """As `Result.derive`."""
        found = self._evaluate(combined(self._record, f, what, reweighted=True), vectorized=False)
        return warn_if_unknown(found, "the reweighted quantity")

    def _evaluate(self, quantity: Quantity, vectorized: bool) -> Estimate:
        inputs = [self._means(series) for series in zip(*quantity.sources, strict=True)]
        formula = quantity.formula or (lambda temperature, mean: mean)
        found, missed = [], []
        for row, temperature in enumerate(self._targets):
            arguments = [(means[row], deviations[row]) for means, deviations in inputs]
            found.append(propagate(partial(formula, temperature), arguments, vectorized))
            seen = [Seen(np.array(mean), _is_constant(mean, deviations)) for mean, deviations in arguments]
            with np.errstate(all="ignore"):
                missed.append(
                    self._unseen[row].shift(partial(formula, temperature), seen, quantity.variables)
                )
        return self._assemble(found, missed)

    def _shown(self, values: np.ndarray, axis: int) -> np.ndarray:
        return values if np.ndim(self.temperature) else values.squeeze(axis)

    def _sd(self, sources: tuple[Series, ...]) -> np.ndarray:
        origin = rough_mean(sources[0])
        mean, square = (
            self._means(tuple(Mapped(lambda x, n=n: (x - origin) ** n, series) for series in sources))[0]  # type: ignore[misc]
            for n in (1, 2)
        )
        return self._shown(np.sqrt(np.maximum(square - mean**2, 0)), 0)

    def _quantiles(self, sources: tuple[Series, ...], probabilities: np.ndarray) -> np.ndarray:
        bins = self._histograms.bins_of_draws(self._every(sources[0]))
        found = [quantiles(sources, probabilities, weights[bins]) for weights in self._weights]
        return self._shown(np.stack(found, axis=1), 1)

    def _every(self, series: Series) -> int:
        """It has a value at every so many draws."""
        return 1 if series.shape[1] == self._histograms.draws else max(1, self._record.about.states_every)

    def _means(self, sources: tuple[Series, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Means by target temperature, and their block deviations: (target, component, group, block)."""
        histograms, (chains, draws, *shape) = self._histograms, sources[0].shape
        every = self._every(sources[0])
        if (chains, draws) != (self._record.draws["energy"].shape[1], histograms.draws // every) or not draws:
            raise ValueError(
                f"a quantity of {chains} chains and {draws} draws cannot be reweighted: each of its values "
                "must belong to one recorded energy, which those of a pair observable or a cut array do not"
            )
        sums, changes = histograms.weighted_sums(sources, self._weights, every)
        if every not in self._norms:
            self._norms[every] = histograms.weighted_sums(None, self._weights, every)
        norms, norm_changes = self._norms[every]
        means = sums / norms
        changes -= means[..., None, None] * norm_changes
        changes *= histograms.groups * histograms.blocks / norms[..., None, None]
        return means.reshape(len(means), *shape), changes

    @cached_property
    def _log_partition(self) -> Estimate:
        histograms, temperatures = self._histograms, np.append(self._sampled[0], self._targets)
        order = np.argsort(self._sampled)
        for cut in range(1, len(order)):
            cold, hot = self._sampled[order[cut - 1 : cut + 1]]
            shared = histograms.overlap[np.ix_(order[:cut], order[cut:])].sum()
            spanned = temperatures.min() < (cold + hot) / 2 < temperatures.max()
            if spanned and shared < _LEAST_OVERLAP * self._tau[order[cut - 1 : cut + 1]].mean():
                raise ValueError(
                    f"the data do not cover the temperatures from {cold:.6g} to {hot:.6g}, whose energies "
                    "hardly overlap, so log_partition cannot be carried across. Sample between them"
                )
        weights, logs = histograms.weights(temperatures)
        changes = histograms.weighted_sums(None, weights)[1] * histograms.groups * histograms.blocks
        found = list(zip(logs[1:] - logs[0], changes[1:] - changes[0], strict=True))
        # An excitation that was missed is missing from Z too.
        missed = [
            0.0 if "energy" in self._record.about.conserved or target == temperatures[0] else unseen.weight
            for target, unseen in zip(self._targets, self._unseen, strict=True)
        ]
        return self._assemble(found, missed)

    def _assemble(self, found: list[tuple[np.ndarray, np.ndarray]], missed: list[Any]) -> Estimate:
        draws, estimates = self._record.draws["energy"].shape[1] * self._histograms.draws, []
        for (value, changes), shift, ess, rhat in zip(found, missed, self._ess, self._rhat, strict=True):
            error = np.sqrt(variance_of_mean(changes)) * handful_allowance(changes, lambda: 1.0)
            error = np.hypot(error, shift)
            ess, rhat = np.full(value.size, ess), np.full(value.size, rhat)
            estimates.append(assemble(value, error, ess, rhat, draws, changes, self._resampling))
        return stacked(estimates) if np.ndim(self.temperature) else estimates[0]

    def __repr__(self) -> str:
        return f"<Reweighted to T = {np.array2string(self._targets, precision=4, threshold=8)}>"


def tail_index(weights: np.ndarray, counts: np.ndarray, tau: float) -> float:
    """Hill's (1975) estimate of k, where the share of draws whose weight exceeds w falls as w**(-1/k).

    Unlike a fitted shape, it is small whenever the weights are nearly equal, as after a small step.
    """
    order = np.argsort(-weights)
    weights, counts, index = weights[order], counts[order], 0.0
    # As much of the tail as Vehtari et al. (2024) take, and then its tip, where levels may lie far apart.
    for tail in np.minimum(counts.sum() / 5, [3 * math.sqrt(counts.sum() * tau), _TIP * tau]):
        last = int(np.searchsorted(np.cumsum(counts), tail))
        with np.errstate(divide="ignore", over="ignore"):
            index = max(index, counts[:last] @ np.log(weights[:last] / weights[last]) / tail)
    return float(index)


def _unseen_at(analysis: Analysis, temperature: float, ess: float) -> Unseen:
    """What may be missing at a temperature, judged by the nearest hotter one that was sampled, if any was."""
    sampled = np.array(analysis.record.about.temperatures)
    row = int(np.where(sampled >= min(temperature, sampled.max()), sampled, np.inf).argmin())
    heating = max(0.0, 1 / sampled[row] - 1 / temperature)
    unseen = analysis.unseen(row, int(np.nan_to_num(ess)))
    return replace(unseen, slowest=lambda: 1.0, temperature=temperature, heating=heating)


def _is_constant(mean: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    return np.abs(deviations).max(axis=(1, 2)) <= 1e-12 * np.abs(np.ravel(mean))


def _checked(temperatures: Any) -> Any:
    values = any_array("temperatures", temperatures)
    numbers = values.dtype.kind in "iuf" and values.ndim <= 1 and values.size
    if not numbers or not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(f"temperatures must be a positive number or a list of them, not {temperatures!r}")
    return values.astype(float)[()]

"""Estimates at temperatures that were not sampled."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastmh.inputs import any_array
from fastmh.results.analysis import Analysis, combined
from fastmh.results.autocorrelation import variance_of_mean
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
from fastmh.results.series import Series

_LEAST_COVER = 50  # effective samples behind a temperature
_LEAST_OVERLAP = 5  # effective samples that tie the colder temperatures to the hotter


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

        mixing = stacked([mean_of(series, self._resampling) for series in energies])
        self._tau = np.where(analysis.frozen, energies[0].shape[1], np.maximum(mixing.tau, 1))
        sources = (self._weights * histograms.counts) @ histograms.shares.T
        self._ess = 1 / (self._weights**2 @ histograms.counts) / (sources @ self._tau)
        self._rhat = np.where(sources > 0.1 * sources.max(axis=1, keepdims=True), mixing.rhat, 0).max(axis=1)
        if not (self._ess >= _LEAST_COVER).all():
            worst = int(self._ess.argmin())
            raise ValueError(
                f"the data do not cover temperature {self._targets[worst]:.6g}: it rests on "
                f"{self._ess[worst]:.1f} effective samples, and needs {_LEAST_COVER}. Sample nearer to it "
                f"(this run spans {self._sampled.min():.6g} to {self._sampled.max():.6g}), or for longer"
            )

    @property
    def log_partition(self) -> np.ndarray:
        """ln Z, taken as 0 at the first sampled temperature. ``estimate("log_partition")`` has errors."""
        return self._log_partition.value

    def estimate(self, what: Any) -> Estimate:
        """As `Result.estimate`. ``what`` may also be ``"log_partition"``."""
        if isinstance(what, str) and what == "log_partition" and what not in self._record.draws:
            found = self._log_partition
        else:
            found = self._evaluate(resolve(self._record, what, reweighted=True), vectorized=True)
            found = with_drift(self._record, found) if isinstance(what, str) and what == "states" else found
        return warn_if_unknown(found, "the reweighted quantity")

    def derive(self, f: Callable[..., Any], *what: Any) -> Estimate:
        """As `Result.derive`."""
        found = self._evaluate(combined(self._record, f, what, reweighted=True), vectorized=False)
        return warn_if_unknown(found, "the reweighted quantity")

    def _evaluate(self, quantity: Quantity, vectorized: bool) -> Estimate:
        inputs = [self._means(series) for series in zip(*quantity.sources, strict=True)]
        formula = quantity.formula or (lambda temperature, mean: mean)
        found = []
        for row, temperature in enumerate(self._targets):
            arguments = [(means[row], deviations[row]) for means, deviations in inputs]
            found.append(propagate(partial(formula, temperature), arguments, vectorized))
        return self._assemble(found)

    def _means(self, sources: tuple[Series, ...]) -> tuple[np.ndarray, np.ndarray]:
        """Means by target temperature, and their block deviations: (target, component, group, block)."""
        histograms, (chains, draws, *shape) = self._histograms, sources[0].shape
        every = 1 if draws == histograms.draws else max(1, self._record.about.states_every)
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
        return self._assemble(list(zip(logs[1:] - logs[0], changes[1:] - changes[0], strict=True)))

    def _assemble(self, found: list[tuple[np.ndarray, np.ndarray]]) -> Estimate:
        draws, estimates = self._record.draws["energy"].shape[1] * self._histograms.draws, []
        for (value, changes), ess, rhat in zip(found, self._ess, self._rhat, strict=True):
            error = np.sqrt(variance_of_mean(changes))
            ess, rhat = np.full(value.size, ess), np.full(value.size, rhat)
            estimates.append(assemble(value, error, ess, rhat, draws, changes, self._resampling))
        return stacked(estimates) if np.ndim(self.temperature) else estimates[0]

    def __repr__(self) -> str:
        return f"<Reweighted to T = {np.array2string(self._targets, precision=4, threshold=8)}>"


def _checked(temperatures: Any) -> Any:
    values = any_array("temperatures", temperatures)
    numbers = values.dtype.kind in "iuf" and values.ndim <= 1 and values.size
    if not numbers or not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(f"temperatures must be a positive number or a list of them, not {temperatures!r}")
    return values.astype(float)[()]

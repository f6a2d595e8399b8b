"""Means and functions of means, with error bars that allow for autocorrelation."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fastmh.errors import ConvergenceWarning
from fastmh.inputs import any_array, real_view, require_unmasked
from fastmh.labels import dims_first
from fastmh.memory import require_memory
from fastmh.results.autocorrelation import error_and_ess, handful_allowance, variance_of_mean
from fastmh.results.blocks import Blocks, blocking, is_crowd, reduce_crowd, reduce_series
from fastmh.results.notation import with_error
from fastmh.results.series import Series
from fastmh.results.spread import Spread, quantiles, stacked_spread
from fastmh.results.unseen import Powers, Seen, Unseen
from fastmh.store import StoredArray

REPLICATES = 1000
_UNITS = 64  # that the bootstrap resamples
# Beyond these the error of the error is as large as the error, which is then mostly too small.
LEAST_ESS, WORST_RHAT = 20, 1.3
_NO_DRAWS = "it is a function of means, and has no draws. For how well it is known, see error and replicates"


@dataclass(frozen=True)
class Resampling:
    """Estimates that share one of these have their replicates drawn jointly."""

    seed: tuple[int, ...]
    groups: int  # of chains; the two chains of a pair must fall in one group

    def units(self, deviations: np.ndarray) -> np.ndarray:
        """Sum (component, chain, block) into the (component, unit) stretches that are resampled."""
        groups = max(1, min(self.groups, _UNITS))
        for axis, parts in ((1, groups), (2, -(-_UNITS // groups))):
            length = deviations.shape[axis]
            edges = np.arange(parts + 1) * length // parts
            deviations = np.add.reduceat(deviations, edges[:-1], axis=axis)
            deviations.swapaxes(0, axis)[np.diff(edges) == 0] = 0
        return deviations.reshape(len(deviations), groups * parts)

    def scatter(self, units: np.ndarray) -> np.ndarray:
        """Bootstrap sums, (replicate, component), scaled to a mean of 0 and a standard deviation of 1."""
        count = units.shape[1]
        weights = np.random.default_rng(self.seed).multinomial(count, np.full(count, 1 / count), REPLICATES)
        sums = np.einsum("ru,ku->rk", weights - weights.mean(axis=0), units)
        spread = sums.std(axis=0, ddof=1)
        return sums / np.where(spread > 0, spread, 1)


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """A value with its error bar. Each attribute is a number, or an array of the quantity's shape.

    Attributes
    ----------
    value, error
        The estimate and its standard error. The error is ``inf`` where the run is too short to know it.
    ess, tau
        The effective sample size for the mean, and the draws per effective sample (1 if uncorrelated).
    rhat
        Split R-hat, the worse of that for location and that for scale.
    sd
        The standard deviation of the draws. Unlike the error, it does not shrink as the run grows.
    replicates
        Block-bootstrap values, ``(replicate, ...)``, drawn jointly for all estimates of one result.

    Examples
    --------
    >>> print(estimate(np.random.default_rng(0).normal(5.0, 1.0, size=(4, 10_000))))
    5.002(5)
    """

    value: Any
    error: Any
    ess: Any
    rhat: Any
    tau: Any
    # One part for each temperature.
    _parts: Sequence[tuple[Resampling, np.ndarray]] = field(default=())
    _drifts: Any = False  # which components have no mean, however long the run
    _spread: Spread | None = None  # a function of means has none

    @property
    def _too_short(self) -> bool:
        return bool(np.any(np.isinf(self.error) & np.logical_not(self._drifts)))

    @cached_property
    def replicates(self) -> np.ndarray:
        scatter = np.concatenate([resampling.scatter(units) for resampling, units in self._parts], axis=1)
        error = np.where(np.isfinite(self.error), self.error, np.nan)
        return self.value + error * scatter.reshape(REPLICATES, *np.shape(self.value))

    @cached_property
    def sd(self) -> Any:
        if self._spread is None:
            raise AttributeError(f"this estimate has no sd: {_NO_DRAWS}")
        return np.array(self._spread.sd())[()]

    def quantile(self, q: Any) -> Any:
        """The value that a fraction ``q`` of the draws lie below. An array of fractions adds first axes."""
        if self._spread is None:
            raise ValueError(f"this estimate has no quantiles: {_NO_DRAWS}")
        fractions = real_view("q", q).astype(float)
        if not np.all((fractions >= 0) & (fractions <= 1)):
            raise ValueError(f"q={q!r} must lie from 0 to 1, as 0.84 does for the 84th percentile")
        found = self._spread.quantiles(fractions.ravel())
        return found.reshape((*fractions.shape, *np.shape(self.value)))[()]

    def __float__(self) -> float:
        return float(self.value)

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ± {self.error:{spec}}" if spec[-1:].isalpha() else f"{self!s:{spec}}"

    def __str__(self) -> str:
        value, error = np.ravel(self.value), np.ravel(self.error)
        places = np.arange(value.size).reshape(np.shape(self.value))
        text = np.array2string(places, formatter={"int": lambda i: with_error(value[i], error[i])})
        if self._too_short:
            return text + " (? = the run is too short to know the error)"
        return text + (" (? = free to drift, so there is no mean)" if np.any(self._drifts) else "")

    def __repr__(self) -> str:
        return f"<Estimate {self}>"


def assemble(
    value: np.ndarray,
    error: np.ndarray,
    ess: np.ndarray,
    rhat: np.ndarray,
    draws: int,
    deviations: np.ndarray,
    resampling: Resampling,
) -> Estimate:
    """An Estimate of the shape of ``value`` from flat statistics, withholding errors that are not known."""
    with np.errstate(all="ignore"):
        error = np.where((error != 0) & ((ess < LEAST_ESS) | (rhat > WORST_RHAT)), np.inf, error)
        tau = draws / ess
        units = resampling.units(deviations) if deviations.size else np.zeros((value.size, 1))
    shaped: list[Any] = [np.reshape(flat, value.shape)[()] for flat in (value, error, ess, rhat, tau)]
    return replace(Estimate(*shaped), _parts=[(resampling, units)])


def _seen(blocks: Blocks) -> Seen:
    return Seen(blocks.mean.reshape(blocks.shape), blocks.variance == 0)


def mean_of(series: Series, resampling: Resampling, unseen: Unseen, name: str | None = None) -> Estimate:
    blocks = reduce_series(series)
    error, ess = error_and_ess(blocks)
    with np.errstate(all="ignore"):
        error *= handful_allowance(blocks.deviations, lambda: unseen.tau * ess / blocks.draws)
        error = np.hypot(error, np.multiply(*unseen.excitation(_seen(blocks), Powers(name))))
    value = blocks.mean.reshape(blocks.shape)
    found = assemble(value, error, ess, blocks.rhat, blocks.draws, blocks.deviations, resampling)
    sd = np.sqrt(blocks.variance).reshape(blocks.shape)
    return replace(found, _spread=Spread(lambda: sd, partial(quantiles, [series])))


def function_of_means(
    function: Callable[..., Any],
    sources: Sequence[Series],
    variables: Sequence[Powers],
    resampling: Resampling,
    unseen: Unseen,
    vectorized: bool = False,
) -> Estimate:
    """Estimate a function of means. The changes that blocks make to it are a series like any other."""
    chains, draws = (min(source.shape[axis] for source in sources) for axis in (0, 1))
    if is_crowd(chains, draws):
        inputs = [reduce_crowd(source, source.shape[0] // chains) for source in sources]
    else:
        count, length = blocking(chains, draws, sum(math.prod(source.shape[2:]) for source in sources))
        inputs = [reduce_series(s, (count, length * max(1, s.shape[1] // max(1, draws)))) for s in sources]
    arguments = [(one.mean.reshape(one.shape), _of_chains(one.deviations, chains)) for one in inputs]
    value, changes = propagate(function, arguments, vectorized)
    ess = np.fmin.reduce(np.concatenate([error_and_ess(blocks)[1] for blocks in inputs]))
    error = np.full(value.size, np.inf)
    if changes.size:
        with np.errstate(all="ignore"):
            error = np.sqrt(variance_of_mean(changes)) * max(blocks.coverage for blocks in inputs)
            error *= handful_allowance(changes, lambda: unseen.tau * ess / (chains * draws))
            error = np.hypot(error, unseen.shift(function, list(map(_seen, inputs)), variables))
    rhat = np.fmax.reduce(np.concatenate([blocks.rhat for blocks in inputs]))
    ess, rhat = np.full(value.size, ess), np.full(value.size, rhat)
    return assemble(value, error, ess, rhat, chains * draws, changes, resampling)


def _of_chains(deviations: np.ndarray, chains: int) -> np.ndarray:
    """Average neighbouring chains, to match those of a pair observable."""
    components, own, count = deviations.shape
    if own <= chains:
        return deviations
    return deviations[:, : own - own % chains].reshape(components, chains, -1, count).mean(axis=2)


def propagate(
    function: Callable[..., Any], arguments: Sequence[tuple[np.ndarray, np.ndarray]], vectorized: bool
) -> tuple[np.ndarray, np.ndarray]:
    """A function's value and its block deviations (component, chain, block), from those of its arguments."""
    _, chains, count = arguments[0][1].shape
    with np.errstate(all="ignore"):
        value = np.array(_real(function(*(np.array(mean)[()] for mean, _ in arguments)), "f"), dtype=float)
        if not chains * count:
            return value, np.empty((0, 0, 0))
        require_memory(
            32 * chains * count * value.size, "the errors of what f returns", "return fewer values"
        )
        # A step the size of the standard error probes the function where its argument may really lie.
        step = 1 / math.sqrt(chains * count)
        moved = [
            mean + step * deviations.reshape(-1, chains * count).T.reshape(-1, *mean.shape)
            for mean, deviations in arguments
        ]
        outputs = function(*moved) if vectorized else list(map(function, *moved))
        require_unmasked("what f returns", outputs)
        changes = (np.asarray(outputs, dtype=float) - value).reshape(chains * count, -1).T / step
        return value, (changes - changes.mean(axis=1, keepdims=True)).reshape(-1, chains, count)


def stacked(estimates: Sequence[Estimate]) -> Estimate:
    """Estimates at several temperatures as one, with a first axis over them."""
    fields = ("value", "error", "ess", "rhat", "tau")
    arrays = {name: np.array([getattr(one, name) for one in estimates]) for name in fields}
    spreads = [one._spread for one in estimates if one._spread]
    parts = [part for one in estimates for part in one._parts]
    return replace(estimates[0], **arrays, _parts=parts, _spread=stacked_spread(spreads) if spreads else None)


def warn_if_unknown(result: Estimate, what: str) -> Estimate:
    """Call this straight from a public function, so that the warning points at the user's line."""
    if result._too_short:
        ess, rhat = np.fmin.reduce(result.ess, None), np.fmax.reduce(result.rhat, None)
        warnings.warn(
            f"the run is too short to know the error of {what}, or its chains disagree, so that error is inf "
            f"(effective sample size {ess:.0f}, R-hat {rhat:.3g}). Run longer",
            ConvergenceWarning,
            stacklevel=3,
        )
    return result


def _real(values: Any, name: str) -> Any:
    array = values if isinstance(values, StoredArray) else any_array(name, values)
    if array.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must give real numbers, not values of type {array.dtype}. "
            "For a complex quantity, estimate its real and imaginary parts"
        )
    return array


def as_series(values: Any) -> Series:
    return _real(values, "the array")


def estimate(array: Any) -> Estimate:
    """Estimate the mean of any series of draws.

    Parameters
    ----------
    array : array_like
        ``(chain, draw, ...)``. A one-dimensional array is one chain. xarray's ``chain`` and ``draw`` are
        found by name.

    Returns
    -------
    Estimate

    Examples
    --------
    >>> draws = np.random.default_rng(0).normal(size=(4, 5000)).repeat(10, axis=1)
    >>> bool(9 < estimate(draws).tau < 11)
    True
    """
    series, dims = as_series(dims_first(array, "chain", "draw")), getattr(array, "dims", ())
    if series.ndim == 0:
        raise ValueError(f"array must have the shape (chain, draw, ...), not be the single number {array!r}")
    series = series[None] if series.ndim == 1 or ("draw" in dims and "chain" not in dims) else series
    found = mean_of(series, Resampling((0,), series.shape[0]), Unseen(math.prod(series.shape[:2])))
    return warn_if_unknown(found, f"{series.shape[0]} chains of {series.shape[1]} draws")

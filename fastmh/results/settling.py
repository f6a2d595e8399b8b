"""Whether many short chains have forgotten their starts, to the precision that their number gives.

R-hat cannot tell: a transient of a thousandth of a deviation, which it never sees, is several errors of a
million chains. Nor can nested R-hat (Margossian and others, 2024), if chains from one start freeze into wells
in the wrong proportions. So two things are measured across the chains, each against its own noise:

- *drift*: the first draws have another mean than the rest. This shows a transient that is dying out.
- *memory*: a chain's last draws are correlated with its first. This shows one that is too slow to drift.

Both are measured for each component, and for its squared distance from the centre.
"""

import math
from collections.abc import Callable
from statistics import NormalDist

import numpy as np

from fastmh.results.across_chains import add_by_group, chain_sums
from fastmh.results.series import Series, rough_mean

FALSE_ALARMS = 0.002  # the most often that chance alone casts doubt on a whole run
_GROUPS = 250  # of chains; their scatter gives the error of a drift
_MOST_STRETCHES = 32  # into which the draws are cut
_ROUNDING = 1e-9  # of a quantity's scatter


class Settling:
    """Keeps the strongest sign of each kind. The more it has looked at, the stronger one must be to count."""

    def __init__(self) -> None:
        self._drift = self._memory = (0.0, "")  # in errors, and the sentence that reports it
        self._tests = 0

    def look_at(self, series: Series, varies: np.ndarray, label: Callable[[int], str]) -> None:
        """Test the components that `varies` marks. `label` names one."""

        def strongest(errors: np.ndarray) -> tuple[float, tuple[int, int], str]:
            errors = np.where(varies, np.nan_to_num(errors), 0.0)
            power, component = divmod(int(errors.argmax()), len(varies))
            return errors[power, component], (power, component), "the spread of " * power + label(component)

        with np.errstate(all="ignore"):
            drifts, memories, correlations = _measure(series)
        self._tests += 2 * (len(drifts) + 1) * int(varies.sum())
        errors, _, what = strongest(drifts.max(axis=0))
        said = f"The chains are still drifting: {what} is {errors:,.0f} errors off in their first draws."
        self._drift = max(self._drift, (errors, said))
        errors, place, what = strongest(memories)
        said = f"{what} has a correlation of {correlations[place]:.2g} between their first and last draws"
        self._memory = max(self._memory, (errors, f"The chains remember where they were: {said}."))

    def doubts(self) -> list[str]:
        limit = -NormalDist().inv_cdf(FALSE_ALARMS / 2 / max(1, self._tests))
        return [said for errors, said in (self._drift, self._memory) if errors > limit]


def _measure(series: Series) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By (power, component): the drifts of several lengths and the memory, in errors, and the correlation."""
    (chains, draws), components = series.shape[:2], math.prod(series.shape[2:])
    count = min(_MOST_STRETCHES, 1 << (draws.bit_length() - 1))
    edges, quarter = np.arange(count + 1) * draws // count, count // 4
    groups, ends = np.zeros((2, components, count, _GROUPS)), _Products()
    for rows, sums in chain_sums(series, np.ravel(rough_mean(series)), edges.tolist(), [np.square]):
        add_by_group(groups, sums, rows * _GROUPS // chains)
        first, last = sums[:, :, :quarter].sum(axis=2), sums[:, :, -quarter:].sum(axis=2)
        ends.add(first / edges[quarter], last / (draws - edges[-1 - quarter]))
    square = groups[1].sum(axis=(1, 2)) / (chains * draws)
    rounding = _ROUNDING * np.stack([np.sqrt(square), square])
    groups /= np.bincount(np.arange(chains) * _GROUPS // chains)
    drifts = [_drift(groups, edges, 1 << power, rounding) for power in range(count.bit_length() - 1)]
    return np.array(drifts), *ends.memory(rounding)


def _drift(sums: np.ndarray, edges: np.ndarray, length: int, rounding: np.ndarray) -> np.ndarray:
    """How many errors the first `length` stretches are off the whole, from (..., stretch, group) sums."""
    windows = sums.reshape(*sums.shape[:2], -1, length, _GROUPS).sum(axis=3)
    excess = windows / np.diff(edges[::length])[:, None] - sums.sum(axis=2, keepdims=True) / edges[-1]
    # The first window may by chance have none of some rare events. The later ones then show its real scatter.
    variances = excess.var(axis=3, ddof=1)
    variance = np.maximum(variances[..., 0], variances.mean(axis=2)) / _GROUPS
    return np.abs(excess[:, :, 0].mean(axis=2)) / (np.sqrt(variance) + rounding)


class _Products:
    """The moments of two values of each chain, which come as (..., chain) arrays, some chains at a time."""

    def __init__(self) -> None:
        self._chains, self._centre = 0, np.zeros(1)
        self._sums = self._squares = self._products = self._largest = np.zeros(1)

    def add(self, first: np.ndarray, last: np.ndarray) -> None:
        if not self._chains:
            self._centre = (first + last).mean(axis=-1, keepdims=True) / 2
        both = np.stack([first, last]) - self._centre
        products = both[0] * both[1]
        self._chains += first.shape[-1]
        self._sums = self._sums + both.sum(axis=-1)
        self._squares = self._squares + np.einsum("epkc,epkc->epk", both, both)
        self._products = self._products + products.sum(axis=-1)
        self._largest = np.maximum(self._largest, np.abs(products).max(axis=-1))

    def memory(self, rounding: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many errors their correlation is from zero; and that correlation."""
        chains = self._chains
        scale = np.sqrt(self._squares - self._sums**2 / chains + chains * rounding**2).prod(axis=0)
        correlation = (self._products - self._sums.prod(axis=0) / chains) / scale
        # Where events are rare, one chain that has two by chance lifts the correlation far above
        # 1 / sqrt(chains). Bennett's inequality allows for that, and is the normal law for small terms.
        u = np.maximum(chains * np.abs(correlation) * self._largest / scale, 1e-3)
        discount = np.sqrt(2 * ((1 + u) * np.log1p(u) - u)) / u
        return np.abs(correlation) * math.sqrt(chains) * discount, correlation

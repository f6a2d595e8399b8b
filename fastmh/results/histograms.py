"""The multiple-histogram equations (MBAR: Shirts and Chodera, 2008), on finely binned energies.

Each bin stands at the mean energy of its draws, so energies on well-separated levels lose nothing.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax

from fastmh.many_chains import MANY_CHAINS
from fastmh.memory import require_memory
from fastmh.results.series import Series, extremes, tiles

# As shares of the range of energies seen at each temperature. A far colder one weighs only the lowest draws,
# so there the bins shrink in proportion.
_EDGES = np.append(np.linspace(0, 1, 512), np.geomspace(1e-7, 0.03, 200))
_GROUPS, _BLOCKS = 32, 256  # of chains, and of draws in all
_COMPONENTS = 8  # of a quantity, binned together


def _bins_of(energy: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The bins with these left edges. A table guesses most of them, which is quicker than searching."""
    low, reach, cells = energy.min(), np.ptp(energy) or 1.0, energy.size // 4
    table = np.searchsorted(edges, np.linspace(low, low + reach, cells + 1), side="right") - 1
    bins = table[((energy - low) / reach * cells + 0.5).astype(np.intp)]
    wrong = (energy < edges[bins]) | (energy >= np.append(edges[1:], np.inf)[bins])
    bins[wrong] = np.searchsorted(edges, energy[wrong], side="right") - 1
    return bins


class Histograms:
    """The energies of all sampled temperatures, and the free energies that join them."""

    def __init__(self, energies: Sequence[Series], temperatures: np.ndarray) -> None:
        self._energies = energies
        chains, self.draws = energies[0].shape
        # Many chains are short, and need not be cut: their groups are independent.
        self.groups = _BLOCKS if chains >= MANY_CHAINS else min(chains, _GROUPS)
        self.blocks = min(self.draws, _BLOCKS // self.groups)
        self._bin()
        self._solve(1 / temperatures, chains * self.draws)

    def _bin(self) -> None:
        limits = [extremes(series) for series in self._energies]
        edges = np.unique([low + (high - low) * _EDGES for low, high in limits])
        require_memory(48 * len(limits) * len(edges), f"joining {len(limits)} temperatures", "use fewer")
        counts, excess = np.zeros((len(limits), len(edges))), np.zeros(len(edges))
        for row, series in enumerate(self._energies):
            for index in tiles(series):
                energy = np.ravel(series[index])
                bins = _bins_of(energy, edges)
                counts[row] += np.bincount(bins, minlength=len(edges))
                excess += np.bincount(bins, energy - edges[bins], len(edges))
        used = counts.any(axis=0)
        self._edges, self._own_counts = edges[used], counts[:, used]
        self.counts = self._own_counts.sum(axis=0)
        self.origin = edges[0]
        self._levels = self._edges - self.origin + excess[used] / self.counts

    def _solve(self, betas: np.ndarray, draws: int) -> None:
        exponents, density = -betas[:, None] * self._levels, self.counts / draws

        def objective(free: np.ndarray) -> tuple[float, np.ndarray]:
            logs = logsumexp(exponents + free[:, None], axis=0)
            return logs @ density - free.sum(), np.exp(exponents + free[:, None] - logs) @ density - 1

        def curvature(free: np.ndarray) -> np.ndarray:
            shares = softmax(exponents + free[:, None], axis=0)
            return np.diag(shares @ density) - (shares * density) @ shares.T

        # Thermodynamic integration gives a start, which is absorbed so that the unknowns stay small.
        order = np.argsort(betas)
        means = (self._own_counts @ self._levels / draws)[order]
        exponents[order[1:]] += np.cumsum(np.diff(betas[order]) * (means[1:] + means[:-1]) / 2)[:, None]
        scale = logsumexp(exponents, axis=0)
        exponents -= scale
        # The ridge fixes the arbitrary constant, and one for each group of temperatures that stands apart.
        ridge = np.eye(len(betas)) / (1000 * draws)
        free = minimize(
            objective,
            np.zeros(len(betas)),
            jac=True,
            hess=lambda free: curvature(free) + ridge,
            method="trust-exact",
            options={"gtol": 1e-9},
        ).x
        self._log_mixture = scale + logsumexp(exponents + free[:, None], axis=0)
        self.shares = softmax(exponents + free[:, None], axis=0)  # (temperature, bin)
        self.overlap = (self.shares * self.counts) @ self.shares.T  # in draws
        _, pushes = self.project(None, self.shares)
        response = np.linalg.solve(draws * (curvature(free) + ridge), pushes[:, 0].reshape(len(betas), -1))
        self._free_changes = -response.reshape(len(betas), self.groups, self.blocks)

    def weights(self, temperatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weight of one draw by (temperature, bin), and ln Z up to a constant."""
        size = 48 * len(temperatures) * len(self._levels)
        require_memory(size, f"reweighting to {len(temperatures)} temperatures", "use fewer")
        logs = -self._levels / temperatures[:, None] - self._log_mixture
        totals = logsumexp(logs, axis=1, b=self.counts)
        return np.exp(logs - totals[:, None]), totals - self.origin / temperatures

    def bins_of_draws(self, every: int) -> np.ndarray:
        """The bin of every so many draws, as a flattened (temperature, chain, draw)."""
        kept = [np.asarray(series[:, every - 1 :: every]) for series in self._energies]
        return np.searchsorted(self._edges, np.ravel(kept), side="right") - 1

    def weighted_sums(
        self, sources: Sequence[Series] | None, weights: np.ndarray, every: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Weighted sums, (temperature, component), and what each block adds to their error, directly and
        through the free energies: (temperature, component, group, block)."""
        totals, changes = self.project(sources, weights, every)
        for component, total in enumerate(totals):
            changes[:, component] -= np.tensordot((weights * total) @ self.shares.T, self._free_changes, 1)
        return weights @ totals.T, changes

    def project(
        self, sources: Sequence[Series] | None, weights: np.ndarray, every: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sums by (component, bin), and each block's weighted sum less its fair share of them all.

        ``sources`` hold a quantity at every ``every``-th draw of each temperature. None stands for 1.
        """
        components = math.prod(sources[0].shape[2:]) if sources else 1
        size = 8 * components * (len(self.counts) + 3 * len(weights) * self.groups * self.blocks)
        require_memory(size, "reweighting this quantity", "use fewer temperatures")
        totals = np.zeros((components, len(self.counts)))
        changes = np.zeros((len(weights), components, self.groups * self.blocks))
        for row, energies in enumerate(self._energies):
            seen = np.flatnonzero(self._own_counts[row])
            span = slice(seen[0], seen[-1] + 1)
            ones = np.broadcast_to(1.0, (energies.shape[0], self.draws // every))
            for first in range(0, components, _COMPONENTS):
                part = slice(first, min(components, first + _COMPONENTS))
                sums, sizes = self._block_sums(energies, sources[row] if sources else ones, every, part, span)
                totals[part, span] += sums.sum(axis=2)
                weighted = np.moveaxis(weights[:, span] @ sums, 0, 1)
                changes[:, part] += weighted - weighted.sum(axis=2, keepdims=True) * sizes / sizes.sum()
        return totals, changes.reshape(len(weights), components, self.groups, self.blocks)

    def _block_sums(
        self, energies: Series, source: Series, every: int, part: slice, span: slice
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sums by (component, bin, block), and the draws in each block."""
        edges, units, (chains, draws) = self._edges[span], self.groups * self.blocks, source.shape[:2]
        sums, sizes = np.zeros((part.stop - part.start, len(edges) * units)), np.zeros(units)
        for rows, columns in tiles(source):
            kept = range(every - 1, draws * every, every)[columns]
            bins = _bins_of(energies[rows, kept.start : kept.stop : every], edges)
            group = np.arange(*rows.indices(chains))[:, None] * self.groups // chains
            unit = group * self.blocks + np.arange(kept.start, kept.stop, every) * self.blocks // self.draws
            sizes += np.bincount(unit.ravel(), minlength=units)
            values = np.asarray(source[rows, columns]).reshape(unit.size, -1)[:, part].T.astype(float)
            for total, component in zip(sums, values, strict=True):
                np.add.at(total, (bins * units + unit).ravel(), component)
        return sums.reshape(len(sums), len(edges), units), sizes

"""A survey of the potential: its values on a grid, and the distances at which it jumps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array

# The grid runs geometrically from this fraction of the cutoff. It is coarser when there are many kinds.
INNERMOST, MOST_POINTS, FEWEST_POINTS, ALL_POINTS = 1e-3, 2048, 12, 2**21
BISECTIONS = 44  # enough to narrow an interval of the grid to the last bits of a jump's radius
# Jumps are told apart down to this fraction of their radius. The search ends once a pair has too many.
APART, MOST_JUMPS = 1e-6, 64
# The most that the width of a jump may be, as a fraction of its radius. More gives less noise and more bias.
WIDEST = 0.15
# A width shrinks until a cubic fits the Boltzmann factor at the points ACROSS it, to within MISFIT.
ACROSS, MISFIT, MOST_SHRINKINGS = np.linspace(1e-3, 1 - 1e-3, 16), 5e-4, 30
# In units of T: a barrier that starts stay outside, and one so high that no pair ever touches its top.
INSURMOUNTABLE, UNTOUCHED = 30, 100
# The least room beyond a jump, as a fraction of its radius, in which pairs are counted.
LEAST_ROOM = 0.02


class Jumps(Args):
    """Where the potential is discontinuous. Each array is (tag, jump), padded with jumps of no height."""

    radius: Array
    side: Array  # on which pairs are counted, usually that of the lower energy: +1 is outside
    height: Array  # of the other side above that one
    width: Array  # how far on that side the density of pairs is smooth enough to extrapolate


def _suspects(values: np.ndarray) -> np.ndarray:
    """The intervals of each row whose rise stands out from their neighbours', and so may hold a jump.

    The last interval ends at the cutoff, where only a hard core is a suspect here.
    """
    finite = np.isfinite(values)
    rises = np.where(finite[:, 1:-1] & finite[:, :-2], np.diff(values[:, :-1]), 0.0)
    around = np.pad(rises, ((0, 0), (1, 1)), "reflect")
    excess = np.abs(rises - (around[:, 2:] + around[:, :-2]) / 2)
    around = np.pad(excess, ((0, 0), (1, 1)))
    peaks = (excess > 1.5 * np.maximum(around[:, 2:], around[:, :-2])) & (
        excess > 1e-9 * np.abs(values[:, :-2])
    )
    return np.pad(peaks, ((0, 0), (0, 1))) | (finite[:, 1:] != finite[:, :-1])


class Survey:
    """`r` and `values` have a row for each pair of kinds (`first` <= `second`); other tables go by tag.

    `cores` is (kind, kind): the hard diameters. No pair beyond `jump_reach` is within the width of a jump.
    `ends_in_step` tells whether a piecewise-constant potential has a step at its cutoff, which is a jump
    unless it `has_tail` to stand for what is beyond. Pairs cannot be counted further apart than `half_box`.
    `barriers` are those cores which are the tops of barriers.
    """

    def __init__(
        self,
        potential: Callable[..., np.ndarray],
        cutoffs: np.ndarray,
        temperatures: Any,
        has_tail: bool = False,
        half_box: float = np.inf,
        barriers: Any = 0.0,
    ) -> None:
        self.kinds, self._has_tail, self._half_box = len(cutoffs), has_tail, half_box
        self.first, self.second = np.triu_indices(self.kinds)
        self._barriers = np.broadcast_to(barriers, cutoffs.shape)
        self._potential, self._tags = potential, self.first * self.kinds + self.second
        points = int(np.clip(ALL_POINTS // len(self._tags), FEWEST_POINTS, MOST_POINTS))
        fractions = np.append(np.geomspace(INNERMOST, 1 - 1e-9, points), 1.0)
        self.r = cutoffs[self.first, self.second, None] * fractions
        self.values = self._at(self.r, np.arange(len(self.r))[:, None])
        with np.errstate(all="ignore"):
            self._tabulate(np.asarray(temperatures), *self._find_jumps())

    def _at(self, r: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The potential. NaN and -inf count as forbidden: they are errors only if a chain meets them."""
        values = self._potential(r, self._tags[rows])
        return np.where(np.isfinite(values), values, np.inf)

    def _find_jumps(self) -> tuple[Any, ...]:
        """Each jump's row, radius and two values. The search goes on beside a jump, for a narrow well."""
        r, values = self.r, self.values
        suspects = _suspects(values)
        # Steps that follow one another closely do not stand out, but the potential is level between them.
        level = self._at(r[:, :-1] * (1 - APART), np.arange(len(r))[:, None]) == values[:, :-1]
        rises = np.abs(np.diff(values[:, :-1])) > 1e-9 * np.abs(values[:, :-2])
        suspects[:, :-1] |= level[:, :-1] & level[:, 1:] & rises
        # A smooth potential that is merely truncated has, by convention, no impulse at the cutoff. One point
        # of the grid may straddle a jump by chance, and so not be level.
        steps = (
            ((~level).sum(1) <= 1) & np.isfinite(values[:, -2]) & (values[:, -2] != 0) & (not self._has_tail)
        )
        suspects[:, -1] |= steps
        self.ends_in_step = bool(steps.any())
        rows, at = np.nonzero(suspects)
        trend = values[rows, at] - values[rows, np.maximum(at - 1, 0)]
        trend = np.where(np.isfinite(trend) & ~level[rows, at], trend, 0.0)
        low, high, jumps = r[rows, at], r[rows, at + 1], np.zeros((4, 0))
        while len(rows) and np.bincount(jumps[0].astype(int), minlength=1).max() <= MOST_JUMPS:
            real, radii, inner, outer = self._bisect(rows, low, high, trend)
            jumps = np.hstack([jumps, np.stack([rows, radii, inner, outer])[:, real]])
            low, high = np.append(low, radii * (1 + APART)), np.append(radii * (1 - APART), high)
            left = np.tile(real, 2) & (low < high)
            rows, low, high, trend = np.tile(rows, 2)[left], low[left], high[left], np.zeros(left.sum())
        rows, *columns = jumps[:, np.lexsort(jumps[1::-1])]
        return rows.astype(int), *columns

    def _bisect(self, rows: np.ndarray, low: Any, high: Any, trend: Any) -> tuple[Any, Any, Any, Any]:
        """Whether each interval holds a jump, its radius, and the values just inside and outside it."""
        inner, outer = self._at(low, rows), self._at(high, rows)
        whole = np.abs(outer - inner)
        for _ in range(BISECTIONS):
            middle, trend = (low + high) / 2, trend / 2
            value = self._at(middle, rows)
            # The jump is in the half whose rise differs more from `trend`, the rise of the smooth part.
            finite = np.abs(value - inner - trend) > np.abs(outer - value - trend)
            within = np.where(np.isinf(whole), np.isinf(value) != np.isinf(inner), finite)
            low, inner = np.where(within, (low, inner), (middle, value))
            high, outer = np.where(within, (middle, value), (high, outer))
        real = np.abs(outer - inner) >= np.maximum(1e-6 * whole, 1e-9 * np.abs(np.minimum(inner, outer)))
        return real & (inner != outer), high, inner, outer

    def _smooth_extents(self, rows: np.ndarray, radii: np.ndarray, extents: Any, temperature: float) -> Any:
        """Shorten the signed extents from each jump that reach a bend or a steep part of the potential."""
        powers, rough = np.vander(ACROSS, 4), np.arange(len(rows))
        residuals = np.eye(len(ACROSS)) - powers @ np.linalg.pinv(powers)
        for _ in range(MOST_SHRINKINGS):
            values = self._at(radii[rough, None] + extents[rough, None] * ACROSS, rows[rough, None])
            factors = np.exp((values[:, :1] - values) / temperature)
            rough = rough[~(np.abs(factors @ residuals).max(axis=1) < MISFIT)]
            extents[rough] *= 0.7
        return extents

    def _tabulate(
        self,
        temperatures: np.ndarray,
        rows: np.ndarray,
        radii: np.ndarray,
        inner: np.ndarray,
        outer: np.ndarray,
    ) -> None:
        """Set `jumps`, `cores` and `jump_reach`. A width stops short of the next jump or the cutoff."""
        cramped = np.isfinite(inner) & (radii * (1 + LEAST_ROOM) > self._half_box)
        sides, cutoffs = np.where((outer < inner) & ~cramped, 1.0, -1.0), self.r[rows, -1]
        apart = np.where(rows[1:] == rows[:-1], np.diff(radii), np.inf)
        to_cutoff = np.where(cutoffs > radii * (1 + 1e-8), cutoffs - radii, np.inf)
        ahead, behind = np.append(apart, np.inf)[: len(rows)], np.append(np.inf, apart)[: len(rows)]
        widths = np.minimum(WIDEST * radii, np.where(sides > 0, np.minimum(ahead, to_cutoff), behind))
        widths = np.abs(self._smooth_extents(rows, radii, sides * widths, temperatures.min()))
        numbers = np.arange(len(rows)) - np.searchsorted(rows, rows)
        table = np.zeros((4, self.kinds, self.kinds, numbers.max(initial=-1) + 1))
        table[-1], self.cores = 1.0, np.zeros((self.kinds, self.kinds))
        core = (numbers == 0) & np.isinf(inner)
        for a, b in ((self.first[rows], self.second[rows]), (self.second[rows], self.first[rows])):
            table[:, a, b, numbers] = radii, sides, sides * (inner - outer), widths
            self.cores[a[core], b[core]] = radii[core]
        radius, side, height, width = table.reshape(4, self.kinds**2, table.shape[-1])
        self.jumps = Jumps(radius=radius, side=side, height=height, width=width)
        # Counting contacts at the top of a high barrier would only cost time.
        barrier = (self._barriers[self.first[rows], self.second[rows]] > 0) & core
        barrier &= outer > self._at(2 * radii, rows).clip(min=0) + UNTOUCHED * temperatures.max()
        self.jump_reach = float((radii + widths)[~barrier].max(initial=0))

    def sample(self, potential: Callable[..., np.ndarray]) -> np.ndarray:
        """A potential at a few thousand points of the grid, from every pair of kinds."""
        every = 1 + self.r.size // 2**12
        return potential(self.r[:, ::every], self._tags[:, None]).ravel()

    @property
    def is_flat(self) -> bool:
        """Whether every allowed state has no energy."""
        return bool(np.all((self.values == 0) | np.isinf(self.values)))

    def diameters(self, temperature: float) -> np.ndarray:
        """(kind, kind): where a pair's energy has risen well above the lowest further out."""
        lowest = np.minimum.accumulate(self.values[:, ::-1], axis=1)[:, ::-1]
        with np.errstate(invalid="ignore"):
            repelled = ~(self.values < lowest + 2 * temperature)
            walled = np.isfinite(self.values) & (self.values > lowest + INSURMOUNTABLE * temperature)
        # A low barrier that has a well inside it is not a diameter. A high one is.
        repelled |= np.logical_or.accumulate(walled[:, ::-1], axis=1)[:, ::-1]
        found = np.where(np.logical_and.accumulate(repelled, axis=1), self.r, 0.0).max(axis=1)
        diameters = np.zeros((self.kinds, self.kinds))
        diameters[self.first, self.second] = diameters[self.second, self.first] = found
        return np.maximum(diameters, self.cores)

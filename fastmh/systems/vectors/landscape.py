"""A function's energy away from the chains: where scouts may start, and how hot they may be."""

import math

import numpy as np

from fastmh.systems.vectors.system import Vectors

# In units of a coordinate's reach.
LEAST_JITTER, MOST_JITTER = 0.1, 10.0
# The tails are examined this many reaches away, along at most this many axes and as many other directions.
FAR, MOST_RAYS = 100.0, 16


class Landscape:
    """States are flat here, as (state, coordinate)."""

    def __init__(self, system: Vectors) -> None:
        self._system, self._function = system, system.function
        self.low, self.high = system.function.low.ravel(), system.function.high.ravel()

    def energies(self, states: np.ndarray) -> np.ndarray:
        """They are NaN wherever the function fails."""
        try:
            return self._function.at(states)
        except Exception:
            if len(states) <= 1:
                return np.full(len(states), math.nan)
            return np.concatenate([self.energies(state[None]) for state in states])

    def reduced(self, states: np.ndarray) -> np.ndarray:
        """The states without what the energy does not depend on."""
        return states

    def reach(self, states: np.ndarray) -> np.ndarray:
        """The distance along each coordinate within which another well would be no surprise."""
        return np.abs(states) + np.maximum(1, 10 * self._system.widths.min(0))

    def jitter(self, states: np.ndarray, rng: np.random.Generator, shrink: float) -> np.ndarray:
        """Random states within the bounds, about these. A `shrink` below 1 draws them in."""
        low, high, count = self.low, self.high, len(states)
        size = LEAST_JITTER * (MOST_JITTER / LEAST_JITTER) ** rng.random((count, 1))
        # Nobody has said what the units are, so the states take turns among three guesses.
        widths = self._system.widths.min(0)
        guess = np.stack([np.ones_like(widths), np.minimum(1, widths), 10 * widths])[np.arange(count) % 3]
        reach = np.abs(states) + guess
        moved = states + size * reach * rng.normal(size=states.shape) / 2
        with np.errstate(invalid="ignore"):
            across = low + (high - low) * rng.random(states.shape)
            # A step beyond a bound becomes one that comes some decades closer to it.
            nearer = 10 ** rng.uniform(-3, 0, states.shape)
            moved = np.where(moved <= low, low + (states - low) * nearer, moved)
            moved = np.where(moved >= high, high - (high - states) * nearer, moved)
        # Bounds that are far wider than the state may only stand for "none", so not all states cross them.
        crosses = np.isfinite(across) & ((rng.random((count, 1)) < 0.5) | (high - low < 4 * reach))
        crosses &= high - low < 1e6 * reach
        return states + shrink * (np.where(crosses, across, moved) - states)

    def falls_for_ever(self, start: np.ndarray, states: np.ndarray, energies: np.ndarray) -> np.ndarray:
        """Whether the energy goes on down the straight line from the start through each of these states."""
        falls = np.ones(len(states), bool)
        for factor in (30, 1e3, 1e6):
            further = self.energies(start + factor * (states[falls] - start))
            # An overflow may give NaN in place of -inf.
            falls[falls] = (further < energies[falls]) | (np.isnan(further) & (factor > 30))
        return falls

    def hottest(self, states: np.ndarray, temperature: float) -> float:
        """A temperature at which chains like these are still held. Student's t, for one, has no other.

        Far out along a ray in k unbounded coordinates, the volume grows as the k-th power of the distance.
        """
        centre, extent = np.median(states, axis=0), np.ptp(states, axis=0) + 1e-300
        rng, reach = np.random.default_rng(0), np.maximum(self.reach(centre), extent)
        axes = rng.permutation(len(centre))[:MOST_RAYS, None] == np.arange(len(centre))
        rays = np.concatenate([axes, rng.normal(size=(MOST_RAYS, len(centre)))])
        rays = np.concatenate([rays, -rays])
        rays *= np.where(rays > 0, self.high == math.inf, self.low == -math.inf)
        rays = rays[rays.any(1)] * FAR * reach
        near, far = self.energies(centre + rays / 10), self.energies(centre + rays)
        usual = np.nanmedian(self.energies(states[:: -(-len(states) // 16)]))
        # The energy must outgrow the entropy, both on the way out and over the last factor of ten.
        entropies = (
            np.log(np.maximum(np.abs(rays) / extent, 1)).sum(1),
            math.log(10) * np.count_nonzero(rays, 1),
        )
        limits = np.append(far - usual, far - near) / np.concatenate(entropies)
        # Where it does not even at this temperature, there is a free direction or a plateau.
        return float(temperature + limits.min(initial=math.inf, where=limits > temperature)) / 2

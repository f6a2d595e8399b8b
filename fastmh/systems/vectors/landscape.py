"""A function's energy away from the chains: where scouts may start, and how hot they may be."""

import math

import numpy as np

from fastmh.free_directions import Direction, drifting, reduced
from fastmh.systems.vectors.runaway import headings
from fastmh.systems.vectors.system import Vectors

# In units of a coordinate's reach.
LEAST_JITTER, MOST_JITTER = 0.1, 20.0
# A forbidden start is drawn again, each time this much nearer to its origin.
SHRINKS = (1, 0.3, 0.1, 0.03, 0.01, 0)
# The tails are examined this many reaches away, along at most this many axes and as many other directions.
FAR, MOST_RAYS = 100.0, 16
# No chain climbs this many T, in a run of any length, onto a plateau from which it would not come back.
UNCLIMBABLE = 25.0
# A state within this many widths of the start has not drifted off.
NEAR = 10.0


class Landscape:
    """States are flat here, as (state, coordinate)."""

    def __init__(self, system: Vectors, temperature: float) -> None:
        self._system, self._function, self._temperature = system, system.function, temperature
        self.low, self.high = system.function.low.ravel(), system.function.high.ravel()

    def energies(self, states: np.ndarray) -> np.ndarray:
        """They are NaN wherever the function fails."""
        return self._function.at(states.reshape(-1, self._system.size)).reshape(states.shape[:-1])

    def reach(self, states: np.ndarray) -> np.ndarray:
        """The distance along each coordinate within which another well would be no surprise."""
        return np.abs(states) + np.maximum(1, 10 * self._system.widths.min(0))

    def starts(self, origins: np.ndarray, tries: int, rng: np.random.Generator) -> np.ndarray:
        """An allowed state about each origin. The first are the most promising of many `tries`.

        Those lie lower than their origin, or behind a ridge, so they are likely to be in another well.
        """
        count, states = len(origins), origins.copy()
        wanting = np.ones(count, bool)
        for shrink in SHRINKS:
            states[wanting] = self._jitter(origins[wanting], rng, shrink)
            wanting[wanting] = ~np.isfinite(self.energies(states[wanting]))
        about = np.resize(origins, (tries, origins.shape[1]))
        tried = self._jitter(about, rng, 1.0)
        there, *nearer = self.energies(about + np.array([1, 0.93, 0.55])[:, None, None] * (tried - about))
        ceiling = np.fmax(np.fmax(*nearer), np.resize(self.energies(origins), tries))
        promising = np.flatnonzero(np.isfinite(there) & (there < ceiling - self._temperature))
        # The lowest may all be in one well, so half are taken as they come.
        lowest = promising[np.argsort(there[promising], kind="stable")]
        picked = list(dict.fromkeys([*lowest[: 1 + count // 6], *promising[:count]]))[: 1 + count // 3]
        states[: len(picked)] = tried[picked]
        return states

    def _jitter(self, states: np.ndarray, rng: np.random.Generator, shrink: float) -> np.ndarray:
        """Random states within the bounds, about these. A `shrink` below 1 draws them in."""
        low, high, count = self.low, self.high, len(states)
        size = LEAST_JITTER * (MOST_JITTER / LEAST_JITTER) ** rng.random((count, 1))
        # Nobody has said what the units are, so the states take turns among three guesses.
        widths = self._system.widths.min(0)
        guess = np.stack([np.ones_like(widths), np.minimum(1, widths), 10 * widths])[np.arange(count) % 3]
        reach = np.abs(states) + guess
        # In many dimensions a random direction meets nothing, and wells often follow from a symmetry. So
        # some states move all their coordinates alike, and some are scaled or mirrored.
        noise, kind = rng.normal(size=states.shape), rng.random((count, 1))
        steps = np.where(kind < 0.1, states, reach) * np.where(kind < 0.35, noise[:, :1], noise)
        moved = states + size * steps / 2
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
        falls, last = np.ones(len(states), bool), energies.copy()
        # A function with loops may take long at such distances.
        for factor in (30, 1e3, 1e6)[: 3 if self._function.compiled.recorded else 2]:
            further = self.energies(start + factor * (states[falls] - start))
            # An overflow may give NaN in place of -inf.
            lower = (further < last[falls]) | (further == -math.inf) | (np.isnan(further) & (factor > 30))
            last[falls] = further
            falls[falls] = lower
        return falls

    def are_adrift(self, start: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Whether each state lies on a plateau that goes on for ever, as an atom that has evaporated does."""
        widths, adrift = self._system.widths.min(0), np.zeros(len(states), bool)
        travels = np.where(np.where(states > start, self.high, self.low) ** -2.0 == 0, states - start, 0)
        if len(far := np.flatnonzero(np.any(np.abs(travels) > NEAR * widths, axis=1))):
            ways = [headings(travel, widths) for travel in travels[far]]
            owners = np.repeat(far, [len(each) for each in ways])
            further = self.energies(
                states[owners] + np.array([0, 0.7, 3.1, 13])[:, None, None] * np.concatenate(ways)
            )
            adrift[owners[np.ptp(further, axis=0) < self._temperature / 2]] = True
        return adrift

    def hottest(self, states: np.ndarray, free: list[Direction]) -> float:
        """A temperature at which chains like these are still held, as heavy tails and plateaus may not be.

        Far out along a ray in k unbounded coordinates, the volume grows as the k-th power of the distance.
        """
        centre, temperature, rng = states[0], self._temperature, np.random.default_rng(0)
        axes = rng.permutation(len(centre))[:MOST_RAYS, None] == np.arange(len(centre))
        rays = np.concatenate(
            [axes, rng.choice([-1, 1], (MOST_RAYS, len(centre))) * rng.uniform(0.5, 1, len(centre))]
        )
        rays = np.concatenate([rays, -rays]) * FAR * np.maximum(self.reach(centre), np.ptp(states, axis=0))
        rays *= np.where(rays > 0, self.high == math.inf, self.low == -math.inf)
        rays *= ~drifting([each for each in free if each["period"] != 0], centre.shape)
        rays = rays[np.abs(reduced(rays, free)).max(1) > 1e-9 * np.abs(rays).max(1)]
        near, far = self.energies(centre + rays / 10), self.energies(centre + rays)
        improper = (far - near) / (math.log(10) * np.count_nonzero(rays, axis=1))
        plateau = (far - np.nanmedian(self.energies(states[:: -(-len(states) // 16)]))) / UNCLIMBABLE
        limits = np.where(improper > temperature, (temperature + improper) / 2, plateau)
        return float(np.nanmin(limits, initial=math.inf))

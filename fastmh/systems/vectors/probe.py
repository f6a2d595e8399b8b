"""Asking the energy what happens far from where the chains are."""

import math

import numpy as np

from fastmh.compiler.compile import as_given
from fastmh.systems.vectors.energy import Energy

EPSILON = float(np.finfo(float).eps)
# How many widths out a level energy is followed. A recorded function has no loop whose length depends on the
# state, but another may take one period off at a time. At NEAR, a Gaussian 1e12 times wider still shows.
FAR, NEAR = 1e15, 2e5
POINTS = 8


class Probe:
    """Energies over T, of flat states. `points` are allowed states: those `known`, and some around them."""

    def __init__(self, energy: Energy, known: np.ndarray, widths: np.ndarray, temperature: float) -> None:
        self.energy, self.widths, self.temperature = energy, widths, temperature
        self.dtype, self.size, self.real = known.dtype, energy.size, known.dtype == float
        self.route = energy.compiled.route
        self.unbounded = (np.isinf(energy.low) & np.isinf(energy.high)).reshape(-1)
        self.rng = np.random.default_rng(0)
        self.known = known.astype(float)
        self.points = self.known
        if self.real:
            # A start is often special: a minimum, or out of the range of every force.
            self.points = np.concatenate([self.scatter(np.geomspace(0.5, 8, POINTS)), self.known])
        self.values = self(self.points)

    def __call__(self, states: np.ndarray) -> np.ndarray:
        """NaN where the function fails: no chain has asked for these states."""
        flat = states.reshape(-1, self.size)
        try:
            values = self.energy.at(flat) if self.real else self._one_by_one(flat)
        except Exception:
            values = self._one_by_one(flat)
        return values.reshape(states.shape[:-1]) / self.temperature

    def _one_by_one(self, states: np.ndarray) -> np.ndarray:
        values = np.empty(len(states))
        for index, state in enumerate(states if self.real else np.round(states)):
            try:
                values[index] = self.energy.of(as_given(state.astype(self.dtype).reshape(self.energy.shape)))
            except Exception:
                values[index] = math.nan
        return values

    def scatter(self, distances: np.ndarray) -> np.ndarray:
        """Allowed states about so many widths from the known ones, or nearer if they must be."""
        centres = np.resize(self.known, (len(distances), self.size))
        steps = self.rng.normal(size=centres.shape) * self.widths * distances[:, None]
        low, high = self.energy.low.reshape(-1), self.energy.high.reshape(-1)
        steps = np.clip(steps, (low - centres) / 2, (high - centres) / 2)
        left = np.arange(len(steps))
        for _ in range(6):
            left = left[~np.isfinite(self(centres[left] + steps[left]))]
            if not left.size:
                break
            steps[left] /= 4
        steps[left] = 0
        return centres + steps

    def width(self, vector: np.ndarray) -> float:
        """The multiple of a vector that moves no coordinate by more than its width."""
        return float(1 / np.max(np.abs(vector) / self.widths))

    def reach(self, vector: np.ndarray) -> float:
        """The greatest multiple of it at which a level energy may be asked for."""
        # At a start whose atoms overlap, the widths are far below the lengths that matter.
        length = min(1.0, float(np.abs(self.known[0]).max())) / 100 / np.abs(vector).max()
        return max(self.width(vector), length) * (FAR if self.route == "recorded" else NEAR)

    def unchanged(self, shift: np.ndarray, slack: float = 0.0) -> float | None:
        """If shifting the points changes their energies only by rounding, that rounding; otherwise None."""
        moved = self.points + shift * np.resize([1, -1], len(self.points))[:, None]
        # The last digits of the coordinates show how much the function itself loses out there.
        nudged = moved * (1 + 4 * EPSILON * self.rng.uniform(-1, 1, moved.shape))
        there, beside = self(np.stack([moved, nudged]))
        sizes = 1 + np.abs(self.values)
        noise = float(np.max(np.abs(beside - there) / sizes))
        same = np.max(np.abs(there - self.values) / sizes) <= 16 * (noise + 4 * EPSILON) + slack
        return noise if same and noise < math.inf else None

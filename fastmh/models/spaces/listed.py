"""Spins that take one of a list of values."""

from typing import Any

import numpy as np

from fastmh.models.spaces.base import Space, Spin, mirror_rows, negated
from fastmh.simd import floor, fma, gather, select, uniform
from fastmh.simd.random import pick

MOST_TRIAL_VALUES = 64


def _flip(spin: Spin, scale: Any, values: Any, words: Any) -> Spin:
    return (select(spin[0] == values[0], values[1], values[0]),)


def _other_in_range(spin: Spin, scale: Any, parameters: Any, words: Any) -> Spin:
    """Draw from all the values but the last, which stands in for the spin's own."""
    first, step, others = parameters
    value = fma(floor(uniform(words[0]) * others), step, first)
    return (select(value == spin[0], fma(others, step, first), value),)


def _other_in_list(spin: Spin, scale: Any, parameters: Any, words: Any) -> Spin:
    values, others = parameters
    value = gather(values, pick(words[0], others))
    return (select(value == spin[0], values.load(others, 1), value),)


def _reversed(spin: Spin, mirror: Any) -> Spin:
    """Reflect the value, and wrap it round if it falls below the lowest."""
    centre, lowest, period = mirror
    value = centre - spin[0]
    return (select(value < lowest, value + period, value),)


class Listed(Space):
    """A proposal is any other value. The mirrors are those of the values set round a circle."""

    name = "listed"

    def __init__(self, values: np.ndarray) -> None:
        self.values = values = np.sort(values)
        largest, pair = np.abs(values).max(), len(values) == 2
        if not np.any(values % 1) and largest <= 2**53:
            self.dtype = np.dtype(np.int8 if largest < 128 else np.int64)
        self.reflect = negated if pair and not values.sum() else _reversed
        if pair:
            self.propose, self.parameters, self.words = _flip, tuple(values), 0
        elif np.all(values % 0.25 == 0) and np.ptp(np.diff(values)) == 0:  # so that the arithmetic is exact
            self.propose = _other_in_range
            self.parameters = (values[0], values[1] - values[0], len(values) - 1.0)
        else:
            self.propose, self.parameters = _other_in_list, (values, len(values) - 1)

    def random(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.values.astype(self.dtype)[rng.integers(len(self.values), size=count, dtype=np.int32)]

    def trial_spins(self) -> np.ndarray:
        chosen = np.linspace(0, len(self.values) - 1, min(len(self.values), MOST_TRIAL_VALUES))
        return self.values[chosen.round().astype(int)].astype(self.dtype)

    def checked(self, spins: np.ndarray, name: str) -> np.ndarray:
        nearest = self.values[np.searchsorted((self.values[1:] + self.values[:-1]) / 2, spins)]
        wrong = np.abs(nearest - spins) > (1e-6 * np.abs(nearest) if self.dtype == float else 0)
        if wrong.any():
            allowed = np.array2string(self.values.astype(self.dtype), threshold=12, separator=", ")
            raise ValueError(f"{name} holds {spins[wrong][0]}, but a spin of this model is one of {allowed}")
        return nearest.astype(self.dtype)

    def mirrors(self) -> tuple[np.ndarray, Any]:
        values, lowest = self.values, self.values[0]
        # With two values, the first of these would change nothing.
        centres = lowest + values[int(len(values) == 2) :]
        every = mirror_rows(centres, lowest, np.ptp(values) + values[1] - lowest)
        return every, every[:, None]

    def images(self, spins: np.ndarray, mirror: np.ndarray) -> np.ndarray:
        centre, lowest, period = mirror
        return np.where(centre - spins < lowest, centre - spins + period, centre - spins)

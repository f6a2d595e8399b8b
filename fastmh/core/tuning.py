"""What a tuner is, and the one that steers a step size towards the acceptance rate that suits it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.backend.table import Blocked
from fastmh.core.accept import Rule
from fastmh.core.fields import Fields

# The most that one window may change a step by, since a rate near 0 or 1 says little about how far off it is.
GREATEST_FACTOR = 20.0


@dataclass
class Window:
    """What a tuner sees of the steps since it last tuned. Arrays are (temperature, chain, ...)."""

    steps: int
    tallies: Mapping[str, np.ndarray]  # the increase of each, by its full name
    samples: Mapping[
        str, np.ndarray
    ]  # each watched array, with an axis of evenly spaced steps after the chain

    def increase(self, fields: Fields, tally: str) -> np.ndarray:
        """The increase of a tally that `fields` allocated, summed over the chains of each temperature."""
        return self.tallies[fields.prefix + tally].sum(1)

    @property
    def chains(self) -> int:
        return next(iter(self.tallies.values())).shape[1]

    def acceptance(self, fields: Fields) -> np.ndarray:
        """A move's accepted fraction at each temperature."""
        return self.increase(fields, "accepted") / np.maximum(self.increase(fields, "proposed"), 1)


class Tuner:
    """Adapts a move between windows of warm-up. It runs on every rank with the same window.

    All that it remembers must be in `memory`, which is saved with a checkpoint and may be replaced.
    """

    uses_blas = True  # Holding BLAS to one thread takes longer than the simplest tuners do.

    def __init__(self) -> None:
        self.memory: dict[str, np.ndarray] = {}
        self.watch: dict[str, Blocked] = {}  # arrays, lane last, to sample in each window
        self.samples = 16

    def tune(self, window: Window) -> None:
        raise NotImplementedError

    def restore(self) -> None:
        """Once `memory` has been replaced: fill any array that follows from it, and is not saved."""

    def describe(self) -> dict[str, Any]:
        """What was tuned, for `info`: plain JSON, with a list over temperatures for each value."""
        return {name: values.tolist() for name, values in self.memory.items()}


def walk_acceptance(size: int, rule: int) -> float:
    """The best rate for a random walk in `size` coordinates.

    It falls from 0.44 to 0.234 under Metropolis's rule, and from 0.27 to 0.158 under Barker's.
    """
    return 0.158 + 0.115 / size if rule == Rule.BARKER else 0.234 + 0.206 / size


def step_factor(accepted: np.ndarray, proposed: Any, wanted: Any, rule: int) -> np.ndarray:
    """What to multiply a random walk's step by, so that it is accepted at the wanted rate."""
    # The tiniest steps are accepted always under Metropolis's rule, and half the time under Barker's.
    ceiling = 0.5 if rule == Rule.BARKER else 1.0
    # Under Barker's rule, chance alone can make a tiny step look merely small.
    margin = (1 - ceiling) / np.sqrt(proposed + 1) + 0.5 / (proposed + 1)
    rate = np.clip((accepted + wanted) / (proposed + 1) / ceiling, 1e-12, 1 - np.minimum(margin, 0.2))
    # For a Gaussian the step is nearly proportional to log(2/rate - 1), until almost nothing is accepted.
    factor = np.log(2 * ceiling / wanted - 1) / np.log(2 / rate - 1) * np.sqrt(np.minimum(1, rate / 0.05))
    return np.where(proposed > 0, np.clip(factor, 1 / GREATEST_FACTOR, GREATEST_FACTOR), 1.0)


class StepSize(Tuner):
    """A step for each temperature, or an array of them, which kernels read from `array`, lane last.

    `fields` are the move's own. The step starts at `first`, and stays within `limits`. `shorten` may
    hold the tuned steps further back.
    """

    uses_blas = False

    def __init__(
        self,
        fields: Fields,
        rule: int,
        array: np.ndarray,
        first: Any,
        limits: tuple[float, float],
        wanted: float,
        name: str = "scale",
    ) -> None:
        super().__init__()
        self.fields, self.rule, self.array = fields, rule, array
        self.limits, self.wanted, self.name = limits, wanted, name
        self.shorten: Callable[[np.ndarray], np.ndarray] = np.asarray
        self._set(np.broadcast_to(first, (fields.slots.temperatures, *np.shape(first)[1:])))

    def _set(self, steps: np.ndarray) -> None:
        self.memory[self.name] = np.clip(steps, *self.limits)
        self.fields.set_by_temperature(self.array, self.memory[self.name])

    def counts(self, window: Window) -> tuple[np.ndarray, Any]:
        """How often each step was accepted, and how often proposed."""
        return window.increase(self.fields, "accepted"), window.increase(self.fields, "proposed")

    def tune(self, window: Window) -> None:
        factor = step_factor(*self.counts(window), self.wanted, self.rule)
        self._set(self.shorten(self.memory[self.name] * factor))

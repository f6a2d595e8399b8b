"""How long a run was asked to be."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.inputs import positive_number, whole_number
from fastmh.run.schedule import MOST_STEPS

DEFAULT_MIN_ESS, DEFAULT_SECONDS = 1000, 60
LEAST_WARMUP = 1000


def seconds_from(max_seconds: Any) -> float:
    unlimited = max_seconds is None or np.array_equal(max_seconds, math.inf)
    return math.inf if unlimited else positive_number("max_seconds", max_seconds)


@dataclass(frozen=True)
class Length:
    """Either `draws` or `min_ess` is set."""

    draws: int | None
    min_ess: float | None
    thin: int
    warmup: int | None
    seconds: float

    @classmethod
    def parse(cls, draws: Any, min_ess: Any, thin: Any, warmup: Any, max_seconds: Any) -> "Length":
        if draws is not None and min_ess is not None:
            raise ValueError("give draws (a fixed length) or min_ess (run until converged), not both")
        if draws is None and min_ess is None:
            min_ess, max_seconds = DEFAULT_MIN_ESS, DEFAULT_SECONDS if max_seconds is None else max_seconds
        length = cls(
            draws=None if draws is None else whole_number("draws", draws),
            min_ess=None if min_ess is None else positive_number("min_ess", min_ess),
            thin=1 if thin is None else whole_number("thin", thin),
            warmup=None if warmup is None else whole_number("warmup", warmup, least=0),
            seconds=seconds_from(max_seconds),
        )
        if (length.draws or 1) * length.thin + (length.warmup or 0) > MOST_STEPS:
            raise ValueError(f"draws={draws}, thin={thin} and warmup={warmup} make more than 2**60 steps")
        return length

    def warmup_or(self, stored: int | None) -> int | None:
        """The warm-up that was given, or else the stored one, or else the default. Rounds have no default."""
        known = stored if self.warmup is None else self.warmup
        return max(LEAST_WARMUP, self.draws * self.thin // 4) if known is None and self.draws else known

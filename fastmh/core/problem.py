"""What was asked for: the arguments of a call, checked as far as they can be without a plan."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastmh.backend.cuda.card import Card
from fastmh.backend.threads import Team
from fastmh.core.accept import Rule
from fastmh.parameters import Parameters


@dataclass(frozen=True)
class Problem:
    target: Any
    temperatures: np.ndarray
    seed: int
    rule: Rule = Rule.METROPOLIS
    # As the user gave them, unchecked: one state for all chains, one per chain, or None.
    starts: Sequence[Any] | None = None
    chains: int | None = None
    moves: list[Any] | None = None
    args: tuple[Any, ...] = ()
    bounds: Any = None
    parameters: Parameters = field(
        default_factory=Parameters
    )  # the names of a function's coordinates, if any
    tempering: bool = False
    # How many of the last temperatures fastmh has added. They are not recorded, and raise no errors.
    added: int = 0
    paired: bool = False  # chains (0, 1), (2, 3), ... are measured together
    annealing: bool = False  # beta changes after every step, and the draws need not be exact
    # How often the store has passed from one build of fastmh to another. Each time, the streams are new.
    generation: int = 0
    purpose: str = ""  # sets the streams of scouts, and of a run that has begun again, apart from the rest
    rank: int = 0
    ranks: int = 1
    team: Team = field(default_factory=Team)
    card: Card | None = None  # the GPU that makes the steps
    made: float = field(default_factory=time.perf_counter)

    @property
    def start_name(self) -> str:
        return "starts" if self.starts is not None and len(self.starts) > 1 else "start"

    @property
    def shown(self) -> int:
        """The number of the user's temperatures, which come first."""
        return len(self.temperatures) - self.added

    @property
    def stream_seed(self) -> str:
        # No seed of a user's is negative, so the streams of a later generation are nobody else's either.
        return f"{-((self.seed << 32) + self.generation) if self.generation else self.seed}{self.purpose}"

    def on_one_rank(self) -> "Problem":
        return replace(self, rank=0, ranks=1)

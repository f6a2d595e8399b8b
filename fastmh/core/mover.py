"""A move at work on a system."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked, per_block
from fastmh.core.accept import Acceptance, Weight
from fastmh.core.system import System
from fastmh.core.tuning import Tuner


class Mover:
    """What a move is given when it is bound, and where it leaves its tuner.

    Attributes
    ----------
    fields : Fields
        Allocates the move's own arrays, streams and tallies.
    acceptance : Acceptance
        The argument of the accept step.
    before : list of Mover
        The moves that come earlier in a step.
    tuner : Tuner or None
        Adapts the move in warm-up. What it has tuned appears in ``result.info["moves"]``.
    info : dict
        Further entries there, as plain JSON.
    counts : dict
        Further entries there: their names, and the tallies whose totals since warm-up they show.
    outputs : dict
        Arrays, lane last, to record with each draw.
    when_awake : callable or None
        For a move that may rest: it gives the routine, or None while the move rests. It stands in for
        `routine`, so that nothing is compiled until it is needed, and must follow from the tuner's memory.
    """

    routine: Routine  # calling it with n makes n steps, the same however they are split

    def __init__(self, name: str, system: System, weight: Weight, before: Sequence["Mover"]) -> None:
        self.name, self.before, self.rule = name, list(before), system.problem.rule
        self._shown = system.problem.shown
        self.fields = system.fields.within(f"move{len(before)}")
        self._acceptance = functools.partial(
            Acceptance,
            weight=weight,
            rule=self.rule,
            beta=system.beta,
            accepted=self.fields.tally("accepted"),
            proposed=self.fields.tally("proposed"),
            fault=system.fault,
            live=per_block(system.live),
            wide=system.wide,
        )
        self.acceptance = self._acceptance(strict=system.strict)
        self.tuner: Tuner | None = None
        self.when_awake: Callable[[], Routine | None] | None = None
        self.info: dict[str, Any] = {}
        self.counts: dict[str, str] = {}
        self.outputs: dict[str, Blocked] = {}

    def lenient_acceptance(self) -> Acceptance:
        """For proposals that go where no chain would: NaN or -inf is a rejection. Other moves report it."""
        return self._acceptance(strict=self.fields.scratch((self.fields.lanes,), np.int64))

    def describe(self) -> dict[str, Any]:
        tuned = self.tuner.describe() if self.tuner else {}
        return {"name": self.name, **{name: each[: self._shown] for name, each in tuned.items()}, **self.info}

"""The default's move for a function whose calls are dear. It rests until warm-up has found a fit."""

import functools
from typing import Any

from fastmh.backend.routine import Routine
from fastmh.core.mover import Mover
from fastmh.moves._fitted.tuner import FitTuner
from fastmh.moves.base import Move
from fastmh.systems.vectors.system import Vectors


class Fitted(Move):
    """Proposes from a Student's t distribution that has been fitted to the target.

    If the fit is good, a proposal is independent of the state, and a few calls make an effective sample where
    a random walk needs three or four for each coordinate. The walk, which must be the first move, then runs
    only now and then.
    """

    starts_awake = False  # whether it runs from the first step, on a guess from the start and the widths

    def on_vectors(self, system: Vectors, mover: Mover) -> None:
        tuner = mover.tuner = FitTuner(system, mover, self.starts_awake)
        fields = mover.fields
        streams, white = fields.streams(), fields.scratch((system.size, system.lanes))
        acceptance = mover.lenient_acceptance()

        @functools.cache
        def compiled() -> Routine:
            from fastmh.moves._fitted.steps import bind

            return bind(system, acceptance, tuner.fit, white, streams)

        mover.when_awake = lambda: compiled() if tuner.is_awake else None
        if mover.before:
            walk, clock = mover.before[0].routine, fields.add("clock", (1,), "int64")

            @functools.cache
            def seldom() -> Any:
                from fastmh.moves._fitted.steps import now_and_then

                return now_and_then(walk, clock)

            mover.before[0].when_awake = lambda: seldom() if tuner.leads else walk

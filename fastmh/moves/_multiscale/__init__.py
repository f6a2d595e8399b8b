"""The default's last move, for mass that is spread over many scales. It rests until warm-up calls for it."""

import functools

from fastmh.backend.routine import Routine
from fastmh.core.mover import Mover
from fastmh.moves._multiscale.tuner import ScaleTuner
from fastmh.moves.base import Move
from fastmh.systems.vectors.system import Vectors


class Multiscale(Move):
    """Moves one coordinate at a time, by steps whose sizes span many decades."""

    runs_on_gpu = True
    starts_awake = False  # whether it runs on every coordinate, without waiting for a reason

    def on_vectors(self, system: Vectors, mover: Mover) -> None:
        tuner = mover.tuner = ScaleTuner(system, mover, self.starts_awake)
        fields, acceptance, streams = mover.fields, mover.lenient_acceptance(), mover.fields.streams()

        @functools.cache
        def compiled() -> Routine:
            from fastmh.moves._multiscale.steps import bind

            return bind(system, fields, acceptance, tuner.turns, streams)

        mover.when_awake = lambda: compiled() if tuner.is_awake else None

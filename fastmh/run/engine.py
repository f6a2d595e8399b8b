"""A simulation in motion: its step count, its events, its tuning, and copies of all that."""

import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.core.events import Event
from fastmh.core.tuning import Tuner
from fastmh.run.audit import Auditor
from fastmh.run.card_loop import CardLoop
from fastmh.run.function_values import PREFIX, FunctionValues, require_same_energies
from fastmh.run.loop import Loop
from fastmh.run.pacer import Pacer
from fastmh.run.ranks import Ranks
from fastmh.run.simulation import Simulation
from fastmh.run.tuning import Tuning, window_around


@dataclass(frozen=True)
class Leg:
    """Steps that need nothing from Python. The engine makes one chunk of them at a time."""

    until: int
    warmup: int  # moves are tuned up to this step, and counted from it
    watch_until: int  # a later round may tune on the steps up to this one
    owed: int  # the clock may run over to reach this step
    # For the progress bar.
    phase: str
    end: int
    note: str = ""


@dataclass
class EngineState:
    """Everything that decides the steps to come, for this rank's blocks."""

    step: int
    arrays: dict[str, np.ndarray]
    memory: dict[str, np.ndarray]  # the tuners'
    moves: list[dict[str, Any]]

    def counted(self, tally: str) -> np.ndarray:
        """A tally's increase since warm-up."""
        return self.arrays[tally] - self.arrays[f"warm/{tally}"]


class Engine:
    """A stored run has `function_values`, which go into each of its states."""

    def __init__(
        self,
        simulation: Simulation,
        ranks: Ranks,
        function_values: FunctionValues | None,
        events: list[Event],
        tuners: Sequence[Tuner] = (),
        window_of: Callable[[int], tuple[int, int]] | None = None,
    ) -> None:
        self.simulation, self.function_values, self.step = simulation, function_values, 0
        self.seconds = {"warmup_seconds": 0.0, "sampling_seconds": 0.0}
        for name, tally in simulation.fields.tallies.items():
            simulation.fields.add(f"warm/{name}", tally.shape[1:], tally.dtype)
        tuners = [*(mover.tuner for mover in simulation.movers if mover.tuner), *tuners]
        window_of = window_of or functools.partial(window_around, first_round=simulation.plan.rounds_begin)
        self.tuning = Tuning(simulation, ranks, tuners, window_of)
        events, card = events + self.tuning.events, simulation.problem.card
        self.pacer = Pacer(CardLoop(simulation, events, card) if card else Loop(simulation, events), ranks)
        self._auditor = Auditor(simulation)
        self._lent: EngineState | None = None
        self._unmarked = False  # whether there has been warm-up since the marks were set

    def advance(self, leg: Leg) -> None:
        self._take_back()
        started, warming = time.perf_counter(), self.step < leg.warmup
        if not warming:
            self._mark()
        edge = self.tuning.watch(self.step, leg.warmup, leg.watch_until)
        self.pacer.loop.choose_moves()
        limit = min(leg.until, edge, leg.warmup if warming else leg.until)
        reached = self.pacer.advance(self.step, limit, leg.owed)
        self._unmarked |= warming and reached > self.step
        moved, self.step, seconds = reached > self.step, reached, time.perf_counter() - started
        self.seconds["warmup_seconds" if warming else "sampling_seconds"] += seconds
        if moved and self.pacer.stop in (None, "out of time"):
            self._auditor.after_chunk(seconds, closing=reached == leg.until)

    def _mark(self) -> None:
        """Count from here on, if the last steps were warm-up."""
        for name in self.simulation.fields.tallies if self._unmarked else ():
            self.pacer.arrays[f"warm/{name}"][...] = self.pacer.arrays[name]
        self._unmarked = False

    def state(self) -> EngineState:
        """A state to keep. Its arrays are copied only when the engine next moves, since they may be huge."""
        self._lent = self.passing_state()
        return self._lent

    def passing_state(self) -> EngineState:
        """A state that is never copied, and so holds only until the engine next moves."""
        if self._lent is not None:
            return self._lent
        self._mark()
        arrays, memory = self.pacer.arrays, self.tuning.memory()
        if self.function_values:
            memory |= self.function_values.on_examples
            arrays = arrays | (self.function_values.on_states() if self.pacer.settle() else {})
        return EngineState(self.step, arrays, memory, [mover.describe() for mover in self.simulation.movers])

    def _take_back(self) -> None:
        if self._lent is not None:
            self._lent.arrays = {name: array.copy() for name, array in self._lent.arrays.items()}
            self._lent = None

    def restore(self, state: EngineState, at_draw: bool) -> None:
        """Go back to a state, and refuse a change of data since then that no fingerprint could see."""
        self._take_back()
        self.pacer.restore(state.arrays)
        self.tuning.remember(
            {name: each for name, each in state.memory.items() if not name.startswith(PREFIX)}
        )
        self.step, self._unmarked = state.step, False
        with self.pacer.ranks.together():
            # Compiled functions have their own copy of their data, which lasts as long as this process.
            if self.function_values or self.simulation.system.functions.calls_python:
                require_same_energies(self.simulation, at_draw)
            if self.function_values:
                self.function_values.require_same(state.memory, state.arrays)

    def skip_to(self, step: int) -> None:
        """Begin, untuned, with the window of tuning that holds this step."""
        self.step = self.tuning.skip_to(step)

    def count_seconds_from(self, info: Mapping[str, Any]) -> None:
        self.seconds = {name: info[name] for name in self.seconds}

"""A simulation in motion: its step count, its events, its tuning, and copies of all that."""

import functools
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.core.events import Event
from fastmh.core.tuning import Tuner
from fastmh.run.audit import Auditor
from fastmh.run.function_values import PREFIX, FunctionValues, require_same_energies
from fastmh.run.loop import Loop
from fastmh.run.pacing import Pacer
from fastmh.run.ranks import Ranks
from fastmh.run.simulation import Simulation
from fastmh.run.tuning import Tuning, window_around


@dataclass
class Snapshot:
    """Everything that decides the steps to come, for this rank's blocks."""

    step: int
    arrays: dict[str, np.ndarray]
    memory: dict[str, np.ndarray]
    moves: list[dict[str, Any]]

    def counted(self, tally: str) -> np.ndarray:
        """A tally's increase since warm-up."""
        return self.arrays[tally] - self.arrays[f"warm/{tally}"]


class Engine:
    def __init__(
        self,
        simulation: Simulation,
        ranks: Ranks,
        events: list[Event],
        tuners: list[Tuner],
        window_of: Callable[[int], tuple[int, int]] | None = None,
    ) -> None:
        self.simulation, self.step = simulation, 0
        self.seconds = {"warmup_seconds": 0.0, "sampling_seconds": 0.0}
        self._marks = {
            name: simulation.fields.add(f"warm/{name}", tally.shape[1:], tally.dtype)
            for name, tally in simulation.fields.tallies.items()
        }
        tuners = [mover.tuner for mover in simulation.movers if mover.tuner] + tuners
        window_of = window_of or functools.partial(window_around, first_round=simulation.plan.first_round)
        self.tuning = Tuning(simulation, ranks, tuners, window_of)
        self.pacer = Pacer(Loop(simulation, events + self.tuning.events), ranks)
        self._auditor = Auditor(simulation)
        self._lent: Snapshot | None = None
        self.function_values: FunctionValues | None = None  # set for a stored run

    def advance(self, limit: int, warmup: int, tuning_until: int) -> None:
        """Run one chunk towards `limit`. See `Tuning.watch` for the rest."""
        self._take_back()
        started, warming = time.perf_counter(), self.step < warmup
        edge = self.tuning.watch(self.step, warmup, tuning_until)
        reached = self.pacer.advance(self.step, min(limit, edge, warmup if warming else limit))
        if warming and reached > self.step:
            for name, mark in self._marks.items():
                mark[...] = self.simulation.fields.tallies[name]
        moved, self.step, seconds = reached > self.step, reached, time.perf_counter() - started
        self.seconds["warmup_seconds" if warming else "sampling_seconds"] += seconds
        if moved and self.pacer.stop in (None, "out of time"):
            self._auditor.after_chunk(seconds, closing=reached == limit)

    def snapshot(self) -> Snapshot:
        """The arrays are copied only when the engine next moves, since a state may fill most of memory."""
        if self._lent is None:
            moves = [mover.describe() for mover in self.simulation.movers]
            arrays, memory = self.pacer.arrays, self.tuning.memory()
            if self.function_values:
                memory |= self.function_values.on_examples
                arrays = arrays | (self.function_values.on_states() if self.pacer.settle() else {})
            self._lent = Snapshot(self.step, arrays, memory, moves)
        return self._lent

    def require_same_functions(self, stored: Snapshot, at_draw: bool) -> None:
        """After restoring a snapshot: refuse a change of data that no fingerprint could see."""
        # Compiled functions have their own copy of their data, which lasts as long as this process.
        if self.function_values or self.simulation.system.functions.calls_python:
            require_same_energies(self.simulation, at_draw)
        if self.function_values:
            self.function_values.require_same(stored.memory, stored.arrays)

    def release(self) -> None:
        """Promise that the last snapshot is no longer needed, which saves copying it."""
        self._lent = None

    def _take_back(self) -> None:
        if self._lent is not None:
            self._lent.arrays = {name: array.copy() for name, array in self._lent.arrays.items()}
            self._lent = None

    def restore(self, step: int, arrays: Mapping[str, np.ndarray], memory: Mapping[str, np.ndarray]) -> None:
        arrays = dict(arrays)
        self._take_back()
        self.pacer.restore(arrays)
        self.tuning.remember({name: array for name, array in memory.items() if not name.startswith(PREFIX)})
        self.step = step

"""The loop of a run on a GPU. Python queues a launch for each stretch of steps, and for each event."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.backend.cuda.card import Card
from fastmh.backend.cuda.memory import Use, allocation_of
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.core.events import NEVER, Event
from fastmh.core.fields import Role
from fastmh.run.simulation import Simulation


class CardLoop:
    """It does what `Loop` does, for all groups at once."""

    def __init__(self, simulation: Simulation, events: list[Event], card: Card) -> None:
        self.simulation, self.events, self.functions = simulation, events, simulation.system.functions
        self._card, self._abandoned = card, False
        self._programs: dict[Routine, Callable[[int], None]] = {}
        self._chosen: Any = None
        self._in_one_launch: Callable[[int], None] | None = None

    def choose_moves(self) -> None:
        """Link the programs that the next chunk needs, since that must not count as its time."""
        fields, self._moves = self.simulation.fields, self.simulation.awake_moves()
        chosen = self._moves, [int(flag[0, 0]) for flag in fields.flags]
        if any(move.spread for move in self._moves):
            self._link(self._moves)
        elif chosen != self._chosen:
            # A thread makes all the steps up to the next event in one launch.
            self._in_one_launch, self._chosen = self._card.program(self._moves, 1, self._uses()), chosen
        for event in self.events:
            if event.period < NEVER:
                self._link([*event.prepare, event.routine])

    def _uses(self) -> dict[Any, Use]:
        fields, problem, system = self.simulation.fields, self.simulation.problem, self.simulation.system
        uses = {}
        for name, array in fields.arrays.items():
            tuned = allocation_of(array) in fields.by_temperature and not (
                problem.annealing and array is system.beta
            )
            if not isinstance(array, Blocked) or (tuned and len(problem.temperatures) == 1):
                uses[allocation_of(array)] = Use.UNIFORM
            elif array is not system.fault:
                uses[allocation_of(array)] = Use.SCRATCH if fields.roles[name] is Role.SCRATCH else Use.OWN
        return uses | dict.fromkeys(map(allocation_of, fields.flags), Use.FLAG)

    def _link(self, routines: list[Routine]) -> None:
        for launch in (launch for routine in routines for launch in routine.launches(1)):
            if launch.routine not in self._programs:
                self._programs[launch.routine] = self._card.program([launch.routine], launch.parts)

    def _launch(self, routines: list[Routine], n: int) -> None:
        for launch in (launch for routine in routines for launch in routine.launches(n)):
            self._programs[launch.routine](launch.n)

    def _steps(self, steps: int) -> None:
        if self._in_one_launch:
            self._in_one_launch(steps)
            return
        turns, each = (1, steps) if len(self._moves) == 1 else (steps, 1)
        for _ in range(turns):
            self._launch(self._moves, each)

    def advance(self, step: int, last: int) -> None:
        self._abandoned = False
        try:
            while step < last and not self._abandoned:
                due = [event.next_after(step) for event in self.events]
                stop = min([last, *due])
                self._steps(stop - step)
                step = stop
                for event in (event for event, at in zip(self.events, due, strict=True) if at == stop):
                    self._launch(event.prepare, 0)
                    self._launch([event.routine], step)
        finally:
            self._wait()

    def _wait(self) -> None:
        try:
            self._card.wait()
        except Exception as error:
            at_fault = np.flatnonzero(np.asarray(self.simulation.system.fault)[:, 0]).tolist()
            raise self.functions.explain(error, at_fault) from None

    def abandon(self) -> None:
        """From another thread: make `advance` return at the next event, in no state that is of any use."""
        self._abandoned = True

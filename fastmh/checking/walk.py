"""A short chain in plain Python, which watches each of the user's moves."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastmh.core.system import System, energy_error
from fastmh.moves._own import OwnMove
from fastmh.moves._own.function import arrays_of, first_array, same, shown
from fastmh.moves.local.function import LocalFunction, never
from fastmh.systems.vectors.system import Vectors
from fastmh.systems.vectors.tuples import TupleVectors

STEPS, STEPS_WATCHING_PROPOSE = 10_000, 2000
# No stage goes on for longer than this, or copies more elements than this.
MOST_SECONDS, MOST_ELEMENTS = 8, 10**7
TOLERANCE, SINGLE_TOLERANCE = 1e-6, 1e-4


def patiently(count: int) -> Iterator[int]:
    """range(count), cut short when a slow move has used up a stage's time."""
    deadline = time.perf_counter() + MOST_SECONDS
    for index in range(count):
        yield index
        if time.perf_counter() > deadline:
            return


def copied(state: Any) -> Any:
    return tuple(part.copy() for part in state) if isinstance(state, tuple) else state.copy()


@dataclass
class Step:
    """An allowed proposal of another state."""

    before: Any
    after: Any
    log_ratio: float
    rise: float


@dataclass
class Log:
    function: Any
    steps: list[Step] = field(default_factory=list)
    tried: int = 0
    forbidden: int = 0
    audited: int = 0
    wrong_rises: list[tuple[Step, float]] = field(default_factory=list)
    altered: Any = None

    def faults(self) -> list[str]:
        if self.altered is not None:
            return [
                f"has a `propose` that changes the state, as it did at {shown(self.altered)}. "
                "Only `apply` may; a rejected change must leave nothing behind."
            ]
        if self.wrong_rises:
            step, claimed = self.wrong_rises[0]
            changed = np.argwhere(first_array(step.before) != first_array(step.after))[:5].tolist()
            return [
                f"gave a wrong delta_energy for {len(self.wrong_rises):,} of {self.audited:,} changes. "
                f"The first was to the elements {changed} of {shown(step.before)}: it said {claimed:.10g}, "
                f"and the target's energy changed by {step.rise:.10g}."
            ]
        if not self.steps:
            return [
                f"goes nowhere: of {self.tried:,} proposals, {self.forbidden:,} were forbidden, "
                "and the rest did not change the state."
            ]
        return []


class Walk:
    """`logs` has an entry for each of the user's moves, and `visited` the states in turn, flat."""

    def __init__(self, system: System, rng: np.random.Generator) -> None:
        problem, self.system, self.rng = system.problem, system, rng
        self.state = system.state_of(0, 0)
        if isinstance(system, TupleVectors):
            self.state = (self.state, *(np.array(array[0, ..., 0]) for array in system.bookkeeping))
        self.energy, self.temperature = self.energy_of(self.state), problem.temperatures[0]
        listed = problem.moves or []
        self.logs = [
            Log(move.function(index, problem.args, self.state))
            for index, move in enumerate(listed)
            if isinstance(move, OwnMove)
        ]
        self._tolerance = SINGLE_TOLERANCE if system.functions.has_float32 else TOLERANCE
        self.elements = sum(map(np.size, arrays_of(self.state)))
        visited = [first_array(self.state)]
        for index in patiently(max(100, min(STEPS, MOST_ELEMENTS // self.elements))):
            for log in self.logs:
                self._try(log, index < STEPS_WATCHING_PROPOSE)
            # A plain random walk stands in for the built-in moves, which also take the chain to new states.
            if isinstance(system, Vectors) and len(self.logs) < len(listed):
                noise = system.widths[0] * rng.normal(size=self.elements) / math.sqrt(self.elements)
                state = self.state + noise.reshape(self.state.shape)
                self._decide(state, self.energy_of(state), 0.0)
            visited.append(first_array(self.state))
        self.visited = np.array(visited).reshape(len(visited), -1)

    def energy_of(self, state: Any) -> float:
        if isinstance(self.system, Vectors):
            return self.system.function.of(*arrays_of(state))
        return self.system.energy_of(state)

    def _try(self, log: Log, watch_propose: bool) -> None:
        if watch_propose and isinstance(log.function, LocalFunction):
            state = copied(self.state)
            log.function.attempt(state, self.rng, never)
            if not _close(state, self.state):
                log.altered = self.state
        log.tried += 1
        state, claimed, log_ratio = log.function.advance(copied(self.state), self.rng)
        if claimed == math.inf or log_ratio == -math.inf or not self._within_bounds(state):
            log.forbidden += 1
            return
        energy = self.energy_of(state)
        if not energy > -math.inf:
            raise energy_error(energy, state, 0)
        step = Step(self.state, state, log_ratio, energy - self.energy)
        if claimed is not None:
            log.audited += 1
            allowed = (
                self._tolerance * (self.temperature + abs(claimed))
                + self._tolerance**2 * abs(self.energy) * 100
            )
            if not abs(claimed - step.rise) <= allowed:
                log.wrong_rises.append((step, claimed))
        if energy == math.inf:
            log.forbidden += 1
        elif not same(first_array(state), first_array(self.state)):
            log.steps.append(step)
        self._decide(state, energy, log_ratio)

    def _within_bounds(self, state: Any) -> bool:
        system, states = self.system, np.asarray(first_array(state))[None]
        return (
            not (isinstance(system, Vectors) and system.function.bounded) or system.function.allows(states)[0]
        )

    def _decide(self, state: Any, energy: float, log_ratio: float) -> None:
        if (energy - self.energy) / self.temperature - log_ratio < self.rng.exponential():
            self.state, self.energy = state, energy


def _close(first: Any, second: Any) -> bool:
    """A change that `propose` makes and undoes may leave rounding behind."""
    if isinstance(first, tuple):
        return all(map(_close, first, second))
    return same(first, second) or (first.dtype.kind == "f" and np.allclose(first, second, 1e-12, 1e-12))

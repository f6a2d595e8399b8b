"""The layout for a function under the user's own moves: whose states may be of any type."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmh import moves
from fastmh.compiler.compile import Compiled, as_given
from fastmh.compiler.capture import Capture
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.compiler.user import UserFunction, args_for
from fastmh.kernels.custom import add_custom_move
from fastmh.kernels.custom.functions import TRIALS
from fastmh.kernels.custom.starts import Starts, of_parts, readings
from fastmh.kernels.layout import OBSERVABLE_NODES, Role, column
from fastmh.core.problem import Problem
from fastmh.systems.vectors.energy import Energy
from fastmh.systems.vectors.system import VectorLayout, chains_and_lanes
from fastmh.simd import LANES
from fastmh.targets import Function

CHAINS = 4
MOST_IN_LANES = 16
RANGE_TRIALS = 200


class CustomLayout(VectorLayout):
    """Under `Local` the state may be a tuple: `x`, then `bookkeeping`."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        if any(isinstance(move, moves.Local) and move.attempts is None for move in problem.moves or ()):
            # A step is a sweep, not one proposal.
            self.first_round, self.swap_interval = 64, 4

    def _plan(self, problem: Problem) -> tuple[np.ndarray, Energy, int, int]:
        self.given = starts = Starts(problem)
        self.is_tuple, self.reads_bookkeeping, further = starts.is_tuple, False, []
        if self.is_tuple:
            target = (
                problem.target if isinstance(problem.target, Function) else Function(problem.target, "energy")
            )
            self._trials = list(starts.wander(TRIALS // 2))
            self.reads_bookkeeping = self._target_reads_tuple(target, problem.args)
            if self.reads_bookkeeping:
                whole = Function(of_parts(target.function, problem.args), target.form)
                problem = dataclasses.replace(problem, target=whole, args=())
                further = [as_given(part[0]) for part in starts.bookkeeping]
        lanes = LANES if self._suits_lanes(problem) else 1
        energy = Energy(problem, starts.states, lanes, further)
        if lanes > 1 and energy.compiled.route == "recorded":
            return starts.states, energy, *chains_and_lanes(problem, energy, lanes)
        return starts.states, energy, problem.chains or CHAINS, 1

    def _suits_lanes(self, problem: Problem) -> bool:
        """A small real state gains from having its energy in lanes, unless the move is slow."""
        states, slots = self.given.states, (problem.chains or LANES) * len(problem.temperatures)
        if states.dtype != float or states[0].size > MOST_IN_LANES or slots < LANES // 2:
            return False
        return all(
            Capture(move.f).transparent
            if isinstance(move, moves.Proposal)
            else not isinstance(move, moves.Local) and getattr(move, "order", None) != "random"
            for move in problem.moves or ()
        )

    def _readings(self, name: str, function: Any, inputs: int, args: tuple[Any, ...]) -> list[Any]:
        states = [self.given.example(), *(after for _, after, _ in self._trials)]
        return readings(
            UserFunction(name, function, args, [(states[0],) * inputs]).python, inputs, (), states
        )

    def _target_reads_tuple(self, target: Function, args: tuple[Any, ...]) -> bool:
        """The form that it accepts; of two, the one that bears out delta_energy; else the tuple."""
        rises = np.array([rise for *_, rise in self._trials])
        misfits = []
        for values in self._readings("target", target.function, 1, args):
            if isinstance(values, Exception) or values.size != len(values):
                misfits.append(2)
            else:
                energies = np.ravel(Function(np.asarray, target.form)(values))
                misfits.append(not np.allclose(energies[1:] - energies[0], rises))
        # If it fails on both, the error for the tuple is the one to see.
        return misfits[1] <= misfits[0]

    def _further_inputs(self) -> list[Blocked]:
        self.bookkeeping = []
        for index, part in enumerate(self.given.bookkeeping):
            self.bookkeeping.append(
                self.allocate(f"bookkeeping{index}", (*part.shape[1:], 1), part.dtype, Role.STATE)
            )
            self.set_by_chain(self.bookkeeping[-1], part)
        return self.bookkeeping if self.reads_bookkeeping else []

    def _add(self, move: moves.Move) -> None:
        if isinstance(move, moves.Proposal | moves.Local):
            add_custom_move(self, move)
        else:
            super()._add(move)

    def observe(self, name: str, function: Any, states: list[Blocked]) -> tuple[Routine, Blocked]:
        """An observable gets the form of a tuple state that it accepts; of two, the target's."""
        args, label = args_for(function, len(states), self.problem.args), f"observables[{name!r}]"
        if self.is_tuple:
            failed = [
                isinstance(each, Exception) for each in self._readings(label, function, len(states), args)
            ]
            if not failed[1] and (failed[0] or self.reads_bookkeeping):
                if len(states) > 1:
                    raise ValueError(
                        f"the pair observable {name!r} must be written for the first arrays of two states"
                    )
                parts = [*states, *self.bookkeeping]
                example = tuple(column(part, 0, 0) for part in parts)
                compiled = Compiled(
                    label, of_parts(function, args), (), [example], 1, most_nodes=OBSERVABLE_NODES
                )
                return self.bind_observable(compiled, parts)
        return super().observe(name, function, states)

    def energy_at(self, state: Any) -> float:
        """The energy of any state, or inf out of bounds. It overwrites the first chain's bookkeeping."""
        parts = state if self.is_tuple else (state,)
        if self.function.bounded and not self.function.allows(np.asarray(parts[0])[None])[0]:
            return np.inf
        for array, part in zip((self.shaped(np.asarray(self.y)), *self.further), parts, strict=False):
            array[0, ..., 0] = part
        try:
            self.trial["evaluate"]()
        except Exception as error:
            raise self.explain(error, [0]) from None
        return float(self.trial["energy"][0, 0])

    def exact_energies(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        if not self.reads_bookkeeping:
            return super().exact_energies(arrays)
        parts = [
            self.shaped(arrays["x"]),
            *(arrays[f"bookkeeping{index}"] for index in range(len(self.further))),
        ]
        energy = self.function.compiled.user.python
        return np.array(
            [np.ravel(energy(*(column(part, block, 0) for part in parts))) for block in range(len(parts[0]))],
            float,
        )

    def temperature_range(self) -> tuple[float, float]:
        """From the changes in energy that the moves propose at the start."""
        rises = [
            self.energy_at(after) - self.energy_at(before) if rise is None else rise
            for before, after, rise in self.given.wander(RANGE_TRIALS)
        ]
        sizes = np.abs(rises)[np.isfinite(rises)]
        sizes = sizes[sizes > 1e-9 * sizes.max(initial=0)]
        return (float(np.quantile(sizes, 0.75)), float(sizes.min() / 10)) if sizes.size else (1.0, 1e-3)

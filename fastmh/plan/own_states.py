"""What a function's state is under the user's own moves: its type, its bookkeeping, and who reads that."""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastmh.compiler.compile import as_given
from fastmh.compiler.integers import DoesNotFit
from fastmh.core.problem import Problem
from fastmh.inputs import numeric_array
from fastmh.moves._own import OwnMove
from fastmh.moves._own.function import TRIALS, arrays_of, first_array, trial_rng
from fastmh.moves.local import Local, is_tuple_state
from fastmh.systems.vectors.energy import Energy, start_states
from fastmh.systems.vectors.system import Vectors
from fastmh.systems.vectors.tuples import TupleVectors, of_arrays, values_on_both_forms
from fastmh.targets import Function, as_function

# More than the usual trials, since only a seldom-used branch of a move may write fractions.
TRIALS_FOR_FRACTIONS = 128
TRIALS_FOR_RANGE = 200


class OwnStates:
    """`starts` and each of `bookkeeping` are (1 or chains, *shape)."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.moves, given = problem, problem.moves or [], problem.starts or []
        self.own = [index for index, move in enumerate(self.moves) if isinstance(move, OwnMove)]
        self.is_tuple = any(isinstance(move, Local) for move in self.moves) and any(
            map(is_tuple_state, given)
        )
        self.bookkeeping = self._bookkeeping(given) if self.is_tuple else []
        if self.is_tuple:
            problem = dataclasses.replace(problem, starts=[start[0] for start in given])
        self.starts = start_states(problem)
        if any(
            not isinstance(move, OwnMove) and getattr(move, "values", None) is None for move in self.moves
        ):
            self.starts = self.starts.astype(float)
        # A move may give floats only once another has made the state real, so each is asked several times.
        for index in self.own * len(self.own):
            if self.starts.dtype != float:
                self.starts = self.starts.astype(np.result_type(self.starts, self._type_after(index)))

    def _bookkeeping(self, given: Sequence[Any]) -> list[np.ndarray]:
        name = self.problem.start_name
        if not all(is_tuple_state(start) and len(start) == len(given[0]) for start in given):
            raise ValueError("starts must all be tuples of the same arrays, or none")
        for move in self.moves:
            if not isinstance(move, Local):
                raise ValueError(
                    f"{move.name} would not update the bookkeeping of a tuple state; use only Local moves"
                )
        if any(isinstance(each, set | dict) for start in given for each in start):
            raise ValueError(
                f"{name} holds a set or a dict, but bookkeeping must be arrays; mark occupied sites in a grid"
            )
        arrays = [numeric_array(name, each) for each in list(zip(*given, strict=True))[1:]]
        if any(array.ndim < 2 for array in arrays):
            raise ValueError(f"{name} holds a number, which cannot change in place; use np.array([n])")
        return arrays

    def example(self, dtype: Any = None) -> Any:
        """A fresh copy of the first start, as the moves get it."""
        state = self.starts.astype(dtype or self.starts.dtype)[0]
        return (state, *(array[0].copy() for array in self.bookkeeping)) if self.is_tuple else state

    def _function(self, index: int, dtype: Any = None) -> Any:
        return self.moves[index].function(index, self.problem.args, self.example(dtype))

    @np.errstate(all="ignore")
    def _type_after(self, index: int) -> type:
        """Floats if the move returns them, or would write fractions that integers silently drop."""
        # A move that needs integers, as indices or for bitwise operators, fails on floats in these ways.
        needs_integers = (IndexError, TypeError)
        try:
            function = self._function(index)
        except DoesNotFit as misfit:
            try:
                self._function(index, float)
            except needs_integers:
                raise misfit from None
            return float
        rng, real, takes_floats = trial_rng(), self.example(float), True
        try:
            for _ in range(TRIALS_FOR_FRACTIONS):
                after, _, log_ratio = function.advance(real, rng)
                real = after if log_ratio > -math.inf else real
        except Exception as error:
            takes_floats = not isinstance(error, needs_integers)
        if takes_floats and np.any(first_array(real) % 1 > 0):
            return float
        if isinstance(self.moves[index], Local):
            return self.starts.dtype.type
        try:
            kinds = {function.advance(self.example(), rng)[0].dtype.kind for _ in range(TRIALS)}
        except DoesNotFit:
            if not takes_floats:
                raise
            return float
        return float if "f" in kinds else bool if kinds == {"b"} else np.int64

    def _proposals(self, count: int) -> Iterator[tuple[Any, float | None]]:
        """The allowed ones of so many proposals from the start: each state, and the rise that is claimed."""
        functions, start, rng = [self._function(index) for index in self.own], self.example(), trial_rng()
        for turn in range(count):
            with np.errstate(all="ignore"):
                state, rise, log_ratio = functions[turn % len(functions)].advance(copy.deepcopy(start), rng)
            if log_ratio > -math.inf and rise != math.inf:
                yield state, rise

    def energy_and_system(self, lanes: int) -> tuple[Energy, Callable[..., Vectors]]:
        problem, starts = self.problem, self.starts
        if not self.is_tuple:
            energy = Energy(problem, starts, lanes)
            return energy, functools.partial(Vectors, function=energy, starts=starts)
        examples, rises = zip((self.example(), 0.0), *self._proposals(TRIALS // 2), strict=True)
        target, further = as_function(problem.target), []
        if gets_tuple := self._target_gets_tuple(target, examples, rises):
            whole = dataclasses.replace(target, function=of_arrays(target.function, problem.args))
            problem = dataclasses.replace(problem, target=whole, args=())
            further = [as_given(array[0]) for array in self.bookkeeping]
        energy = Energy(problem, starts, lanes, further)
        return energy, lambda problem, fields: TupleVectors(
            problem, fields, energy, starts, self.bookkeeping, examples, gets_tuple
        )

    def _target_gets_tuple(self, target: Function, states: tuple[Any, ...], rises: tuple[Any, ...]) -> bool:
        """It gets the form that it accepts; of two, the one that bears out delta_energy; else the tuple."""

        def misfit(energies: np.ndarray | None) -> int:
            if energies is None or energies.size != len(states):
                return 2
            return not np.allclose(energies.ravel() - energies.flat[0], rises)

        with np.errstate(all="ignore"):
            found = values_on_both_forms("target", target.as_energy(), 1, self.problem.args, states)
            first, whole = map(misfit, found)
        # If it fails on both, the error for the tuple is the one to see.
        return whole <= first

    def temperature_range(self, energy: Energy) -> tuple[float, float]:
        """The ends of an annealing, from the changes in energy that the moves propose at the start."""
        start = energy.of(*arrays_of(self.example()))
        proposals = self._proposals(TRIALS_FOR_RANGE)
        rises = [energy.of(state) - start if rise is None else rise for state, rise in proposals]
        sizes = np.abs(rises)[np.isfinite(rises)]
        sizes = sizes[sizes > 1e-9 * sizes.max(initial=0)]
        return (float(np.quantile(sizes, 0.75)), float(sizes.min() / 10)) if sizes.size else (1.0, 1e-3)

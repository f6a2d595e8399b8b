"""What a function's state is under the user's own moves: its type, its bookkeeping, and who reads that."""

import copy
import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastmh import moves
from fastmh.compiler.cloning import call_quietly
from fastmh.inputs import numeric_array
from fastmh.kernels.custom.functions import TRIALS, first_array, move_function, name_of, trial_rng
from fastmh.kernels.custom.integers import DoesNotFit
from fastmh.core.problem import Problem
from fastmh.systems.vectors.energy import start_states

# Only a seldom-used branch of a move may write fractions.
TRIALS_FOR_FRACTIONS = 128


def _is_tuple_state(start: Any) -> bool:
    return isinstance(start, tuple) and len(start) > 0 and isinstance(start[0], np.ndarray | list)


class Starts:
    """`states` and each of `bookkeeping` are (1 or chains, *shape)."""

    def __init__(self, problem: Problem) -> None:
        self.problem, listed, given = problem, problem.moves or [], problem.starts or []
        self.is_tuple = any(isinstance(move, moves.Local) for move in listed) and any(
            map(_is_tuple_state, given)
        )
        self.bookkeeping: list[np.ndarray] = []
        if self.is_tuple:
            self._require_tuples(given, listed)
            first, *rest = zip(*given, strict=True)
            problem = dataclasses.replace(problem, starts=list(first))
            if any(isinstance(each, set | dict) for part in rest for each in part):
                raise ValueError(
                    f"{problem.start_name} holds a set or a dict, but bookkeeping must be arrays; "
                    "mark occupied sites in a grid"
                )
            self.bookkeeping = [numeric_array(problem.start_name, part) for part in rest]
            if any(part.ndim < 2 for part in self.bookkeeping):
                raise ValueError(
                    f"{problem.start_name} holds a number, which cannot change in place; use np.array([n])"
                )
        self.states = start_states(problem)
        if not all(isinstance(move, moves.Proposal | moves.Local) for move in listed):
            self.states = self.states.astype(float)
        # One move's floats may be what makes another's.
        for _ in listed:
            for move in listed if self.states.dtype != float else ():
                self.states = self.states.astype(np.result_type(self.states, self._type_after(move)))

    def _require_tuples(self, given: list[Any], listed: list[Any]) -> None:
        if not all(_is_tuple_state(start) and len(start) == len(given[0]) for start in given):
            raise ValueError("starts must all be tuples of the same arrays, or none")
        for move in listed:
            if not isinstance(move, moves.Local):
                raise ValueError(
                    f"{move.name} would not update the bookkeeping of a tuple state; use only Local moves"
                )

    def example(self, dtype: Any = None) -> Any:
        """A fresh copy of the first start, as the moves get it."""
        state = self.states.astype(dtype or self.states.dtype)[0]
        return (state, *(part[0].copy() for part in self.bookkeeping)) if self.is_tuple else state

    def function(self, move: Any, dtype: Any = None) -> Any:
        name = name_of(move, self.problem.moves or [])
        return move_function(name, move, self.problem.args, self.example(dtype))

    def _type_after(self, move: Any) -> type:
        """Floats if the move returns them, or would write fractions that integers silently drop."""
        try:
            function = self.function(move)
        except DoesNotFit as misfit:
            try:
                self.function(move, float)
            except (IndexError, TypeError):
                raise misfit from None
            return float
        rng, real, kinds, takes_floats = trial_rng(), self.example(float), {"b"}, True
        with np.errstate(all="ignore"):
            try:
                for _ in range(TRIALS_FOR_FRACTIONS):
                    after, _, log_ratio = function.advance(real, rng)
                    real = after if log_ratio > -math.inf else real
            except Exception as error:
                # These are how it fails if it needs integers, as indices or for bitwise operators.
                takes_floats = not isinstance(error, IndexError | TypeError)
            if takes_floats and np.any(first_array(real) % 1 > 0):
                return float
            try:
                if isinstance(move, moves.Proposal):
                    kinds = {function.advance(self.example(), rng)[0].dtype.kind for _ in range(TRIALS)}
            except DoesNotFit:
                if not takes_floats:
                    raise
                return float
        return float if "f" in kinds else bool if kinds == {"b"} else np.int64

    def wander(self, steps: int) -> Iterator[tuple[Any, Any, float | None]]:
        """Allowed proposals near the start: the state before, the state after, and the claimed rise."""
        functions = [
            self.function(move)
            for move in self.problem.moves or []
            if isinstance(move, moves.Proposal | moves.Local)
        ]
        start, rng = self.example(), trial_rng()
        for step in range(steps):
            with np.errstate(all="ignore"):
                state, rise, log_ratio = functions[step % len(functions)].advance(copy.deepcopy(start), rng)
            if log_ratio > -math.inf and rise != math.inf:
                yield start, state, rise


class _Parts(tuple[Any, ...]):
    """A tuple that code written for an array cannot mistake for one."""

    def __array__(self, *args: Any, **keywords: Any) -> Any:
        raise TypeError("the state is a tuple")

    def __len__(self) -> int:
        raise TypeError("the state is a tuple")


def readings(
    function: Callable[..., Any], inputs: int, args: tuple[Any, ...], states: list[Any]
) -> list[Any]:
    """Its values on the states' first arrays, and on the whole tuples. For a failure, the exception."""
    found: list[Any] = []
    for form in (first_array, _Parts):
        try:
            values = [
                call_quietly(lambda state, form=form: function(*[form(state)] * inputs, *args), (each,))
                for each in states
            ]
            found.append(np.array(values, float))
        except Exception as error:
            found.append(error)
    return found


def of_parts(function: Callable[..., Any], args: tuple[Any, ...]) -> Callable[..., Any]:
    def of_whole_state(*parts: Any) -> Any:
        return function(parts, *args)

    return of_whole_state

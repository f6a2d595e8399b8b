"""States that are tuples of arrays. A user's function may take the tuple, or its first array."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.compiler.clone import call_quietly
from fastmh.compiler.user import UserFunction, args_for
from fastmh.core.fields import Fields
from fastmh.core.problem import Problem
from fastmh.core.system import column
from fastmh.systems.vectors.energy import Energy
from fastmh.systems.vectors.system import Vectors


class _StrictTuple(tuple[Any, ...]):
    """A tuple that code written for an array cannot mistake for one."""

    def __array__(self, *args: Any, **keywords: Any) -> Any:
        raise TypeError("the state is a tuple")

    def __len__(self) -> int:
        raise TypeError("the state is a tuple")


def values_on_both_forms(
    name: str, function: Callable[..., Any], inputs: int, args: tuple[Any, ...], states: Sequence[Any]
) -> list[np.ndarray | None]:
    """The function's values on the states' first arrays, and on the whole tuples; None where it fails."""
    python = UserFunction(name, function, args, [(states[0],) * inputs]).python

    def values(form: Callable[[Any], Any]) -> np.ndarray | None:
        try:
            return np.array(
                [call_quietly(lambda x: python(*[form(x)] * inputs), (x,)) for x in states], float
            )
        except Exception:
            return None

    return [values(lambda state: state[0]), values(_StrictTuple)]


def of_arrays(function: Callable[..., Any], args: tuple[Any, ...]) -> Callable[..., Any]:
    """A function of a tuple state, as one that takes each of its arrays as an argument."""

    def of_whole_state(*arrays: Any) -> Any:
        return function(arrays, *args)

    return of_whole_state


class TupleVectors(Vectors):
    """Observables are tried on the states in `examples`. One that takes both forms gets the target's."""

    def __init__(
        self,
        problem: Problem,
        fields: Fields,
        function: Energy,
        starts: np.ndarray,
        bookkeeping: Sequence[np.ndarray],
        examples: Sequence[tuple[np.ndarray, ...]],
        target_gets_tuple: bool,
    ) -> None:
        super().__init__(problem, fields, function, starts, bookkeeping)
        self._examples, self._target_gets_tuple = examples, target_gets_tuple

    def observe(self, name: str, function: Any, states: list[Blocked]) -> tuple[Routine, Blocked]:
        args = args_for(function, len(states), self.problem.args)
        first, whole = values_on_both_forms(name, function, len(states), args, self._examples)
        if whole is None or (first is not None and not self._target_gets_tuple):
            return super().observe(name, function, states)
        if len(states) > 1:
            raise ValueError(
                f"the pair observable {name!r} must be written for the first arrays of two states"
            )
        return super().observe(name, of_arrays(function, args), [*states, *self.bookkeeping])

    def other_examples(self, inputs: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        return [(state, *inputs[1:]) for state in self.function.near(self.starts[0])]

    def exact_energies(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        if not self.reads_bookkeeping:
            return super().exact_energies(arrays)
        inputs = [self.shaped(arrays["x"]), *(arrays[f"bookkeeping{i}"] for i in range(len(self.further)))]
        states = ([column(array, block, 0) for array in inputs] for block in range(len(inputs[0])))
        return np.array([np.ravel(self.function.compiled.user.python(*state)) for state in states], float)

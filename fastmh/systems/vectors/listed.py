"""The energy of a function whose coordinates each take one of a list of values."""

from typing import Any

import numpy as np

from fastmh.compiler.clone import call_quietly
from fastmh.compiler.compile import MOST_NODES, as_given
from fastmh.compiler.recorded import Recorded, find_recorded
from fastmh.compiler.user import UserFunction
from fastmh.core.problem import Problem
from fastmh.systems.vectors.energy import PROBES, Energy
from fastmh.targets import as_function


class ListedEnergy(Energy):
    """The function is only ever called on states that hold the `values`.

    Only functions of floats can be recorded, so one that treats integers and floats alike is given floats.
    """

    def __init__(self, problem: Problem, starts: np.ndarray, lanes: int, values: np.ndarray) -> None:
        self.values = values
        if starts.dtype == np.int64 and self._records_as_floats(problem, starts[0]):
            starts = starts.astype(float)
        super().__init__(problem, starts, lanes)

    def _records_as_floats(self, problem: Problem, start: np.ndarray) -> bool:
        # With bounds, only the start is known to be a state that the function takes.
        states = [start, *(self.scattered(start, PROBES) if problem.bounds is None else ())]
        examples = [(as_given(state.astype(float)),) for state in states]
        try:
            user = UserFunction("target", as_function(problem.target).as_energy(), problem.args, examples)
            if user.obstacle or not isinstance(
                find_recorded(user.capture, (start.shape,), MOST_NODES, lambda _: True), Recorded
            ):
                return False
            on_integers = [call_quietly(user.python, (as_given(state),)) for state in states]
            on_floats = [call_quietly(user.python, example) for example in examples]
            return np.allclose(on_integers, on_floats, 1e-12, 0, equal_nan=True)
        except Exception:
            return False

    def scattered(self, like: np.ndarray, count: int) -> np.ndarray:
        return np.random.default_rng(0).choice(self.values, (count, *like.shape)).astype(like.dtype)

    def near(self, state: np.ndarray) -> list[Any]:
        states = self.scattered(state, PROBES)
        return list(map(as_given, np.where((states >= self.low) & (states <= self.high), states, state)))

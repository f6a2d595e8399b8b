"""The energy of a function whose coordinates each take one of a list of values."""

import dataclasses
from typing import Any

import numpy as np

from fastmh.compiler.clone import call_quietly
from fastmh.compiler.compile import MOST_NODES, as_given
from fastmh.compiler.quadratic import Quadratic, quadratic_form
from fastmh.compiler.recorded import Recorded, find_recorded
from fastmh.compiler.user import UserFunction
from fastmh.compiler.verify import rounding_of
from fastmh.core.problem import Problem
from fastmh.systems.vectors.energy import PROBES, Energy
from fastmh.targets import as_function

# Multiplying out may leave large terms that cancel. Their rounding must stay below this, in units of T.
NEGLIGIBLE_ROUNDING = 1e-6
# The run never calls the function again, so its terms are first checked on this many states, or numbers.
MOST_CHECKS, CHECKED_NUMBERS = 32, 2048


class ListedEnergy(Energy):
    """The function is only ever called on states that hold the `values`.

    Only functions of floats can be recorded, so one that treats integers and floats alike is given floats.
    One that is `quadratic`, however it is written, gives way to the plain sum of its terms.
    """

    def __init__(self, problem: Problem, starts: np.ndarray, lanes: int, values: np.ndarray) -> None:
        self.values, target = values, as_function(problem.target)
        self.quadratic = self._quadratic(problem, starts[0])
        if self.quadratic:
            problem = dataclasses.replace(problem, target=self.quadratic.as_function(), args=())
        if self.quadratic or (starts.dtype == np.int64 and self._records_as_floats(problem, starts[0])):
            starts = starts.astype(float)
        super().__init__(problem, starts, lanes)
        self.target = target  # it gives the blobs

    def _quadratic(self, problem: Problem, start: np.ndarray) -> Quadratic | None:
        if problem.bounds is not None or start.dtype == bool:
            return None
        # A polynomial is never NaN.
        energy = dataclasses.replace(as_function(problem.target), forbids_nan=False).as_energy()
        count = int(np.clip(CHECKED_NUMBERS // start.size, 1, MOST_CHECKS))
        examples = [(as_given(state),) for state in (start, *self.scattered(start, count))]
        try:
            user = UserFunction("target", energy, problem.args, examples[:2])
            form = (
                None
                if user.obstacle
                else quadratic_form(user.capture, start.shape, not np.any(self.values % 1))
            )
            if form is None:
                return None
            expected = [call_quietly(user.python, example) for example in examples]
        except Exception:
            return None
        reach = float(np.abs(self.values).max())
        sizes = [np.abs(each).sum() for each in (form.constant, form.linear, form.squares, form.weights)]
        largest = np.dot(sizes, [1, reach, reach**2, reach**2])
        found = [form.as_function()(*example) for example in examples]
        precise = np.finfo(float).eps * largest < NEGLIGIBLE_ROUNDING * problem.temperatures.min()
        return form if precise and np.allclose(found, expected, 0, rounding_of(user) * largest) else None

    def _records_as_floats(self, problem: Problem, start: np.ndarray) -> bool:
        # With bounds, only the start is known to be a state that the function takes.
        states = [start, *(self.scattered(start, PROBES) if problem.bounds is None else ())]
        examples = [(as_given(state.astype(float)),) for state in states]
        try:
            user = UserFunction("target", as_function(problem.target).as_energy(), problem.args, examples)
            if (
                user.obstacle
                or user.catching
                or not isinstance(
                    find_recorded(user.capture, (start.shape,), MOST_NODES, lambda _: True), Recorded
                )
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

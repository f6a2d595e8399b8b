"""What the two systems for two-valued spins, `bits` and `graph`, have in common."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.core.fields import Fields
from fastmh.core.problem import Problem
from fastmh.core.slots import Slots
from fastmh.core.system import Facts, System

# Gives (block, lane): the value of every spin in each slot's default start, or NaN for a random start.
Uniform = Callable[[Slots], np.ndarray]


class CheckArgs(Args):
    spins: Array
    low: int
    high: int


@kernel
def _check(args: CheckArgs, _: int) -> None:
    """Raise unless every spin has one of the two values."""
    for spin in args.spins:
        if spin != args.low and spin != args.high:
            raise ValueError("a state holds a spin that is neither of the model's two values")


class TwoValued(System):
    def __init__(self, problem: Problem, fields: Fields, facts: Facts) -> None:
        super().__init__(problem, fields)
        self.model, self.size, self.facts = problem.target, problem.target.size, facts
        self.low, self.high = map(int, self.model.values)

    def shaped(self, spins: Any) -> Any:
        """A view as (block, *shape, lane) of a flat array with a byte per spin, without its padding."""
        return spins[:, : self.size * self.lanes].reshape(len(spins), *self.model.lattice.shape, self.lanes)

    def check_snapshot(self) -> Routine:
        spins = self.snapshot()[1]
        return _check(CheckArgs(spins=spins.reshape(len(spins), -1), low=self.low, high=self.high))

    def other_examples(self, inputs: tuple[np.ndarray, ...]) -> list[tuple[np.ndarray, ...]]:
        rng, values = np.random.default_rng(0), self.model.values.astype(np.int8)
        return [
            tuple(values[rng.integers(2, size=state.shape, dtype=np.uint8)] for state in inputs)
            for _ in range(2)
        ]

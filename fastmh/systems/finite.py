"""The textbook chain on numbered states."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.core.fields import Fields, Role
from fastmh.core.problem import Problem
from fastmh.core.system import Facts, System
from fastmh.rows import Rows


class LookUpArgs(Args):
    state: Array
    energy: Array
    energies: Array  # of every state


@kernel
def _look_up(args: LookUpArgs, _: int) -> None:
    """Set the chains' energies from their states."""
    for lane in range(args.state.size):
        if not 0 <= args.state[lane] < args.energies.size:
            raise ValueError(
                "a move gave a state outside 0, ..., n - 1; give such a move a log_ratio of -inf"
            )
        args.energy[lane] = args.energies[args.state[lane]]


class FiniteStates(System):
    name = "finite"

    def __init__(self, problem: Problem, fields: Fields, facts: Facts) -> None:
        super().__init__(problem, fields)
        self.model: Any = problem.target
        self.energies = self.model.energies
        self.facts = facts
        self.state = fields.add("state", (self.lanes,), np.int64, Role.STATE)
        if problem.starts is None:
            # Exact draws need no warm-up, and still disagree if mixing is poor.
            self.state[...] = self.exact_draws(problem.temperatures[self.slots.temperature])
        else:
            fields.set_by_chain(self.state, self._checked(problem.starts))
        self.energy[...] = self.energies[self.state]
        self.require_allowed_starts()

    def _checked(self, starts: Any) -> np.ndarray:
        states = np.ravel(starts if isinstance(starts, Rows) else [])
        if len(states) == len(starts) and np.isin(states, np.arange(len(self.energies))).all():
            return states
        return np.array([self.model.index(start, self.problem.start_name) for start in starts])

    def exact_energies(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        return np.asarray(self.energies[arrays["state"]])

    def exact_draws(self, temperatures: np.ndarray) -> np.ndarray:
        """(block, lane): a state from the target, at each slot's entry in `temperatures`."""
        uniforms = self.fields.stream_words("starts", lanes=self.lanes)[:, 0] / 2.0**64
        states = np.zeros(uniforms.shape, np.int64)
        for temperature in np.unique(temperatures):
            totals = np.cumsum(np.exp((self.energies.min() - self.energies) / temperature))
            here = temperatures == temperature
            states[here] = np.searchsorted(totals, np.maximum(uniforms[here], 2.0**-64) * totals[-1])
        return states

    def load_snapshot(self) -> list[Routine]:
        return [_look_up(LookUpArgs(state=self.state, energy=self.energy, energies=self.energies))]

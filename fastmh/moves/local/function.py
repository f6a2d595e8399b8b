"""A `Local`'s two functions as one attempt, as Python runs it."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.compiler.capture import Capture
from fastmh.compiler.clone import Clone
from fastmh.compiler.user import UserFunction
from fastmh.errors import EnergyError
from fastmh.moves._own.function import (
    TRIALS,
    MoveFunction,
    first_array,
    further_arguments,
    one_number,
    require_usable_ratio,
    same,
    shown,
    trial_rng,
)

Function = Callable[..., Any]


def always(terms: None, rise: float, log_ratio: float) -> bool:
    """The decision to make every change that is allowed."""
    return math.isfinite(rise) and log_ratio > -math.inf


def never(terms: None, rise: float, log_ratio: float) -> bool:
    return False


def _joined(
    propose: Function, propose_args: tuple[Any, ...], apply: Function, apply_args: tuple[Any, ...]
) -> Function:
    """One attempt as one function, so that `propose` and `apply` see the same scratch arrays.

    `decide(terms, rise, log_ratio)` says whether to accept. A forbidden change may be None, and only numba
    needs `not_none` to tell it that an accepted one is not.
    """

    def attempt(
        state: Any, rng: Any, decide: Function, terms: Any = None, not_none: Any = lambda change: change
    ) -> tuple[bool, float, float]:
        proposal = propose(state, rng, *propose_args)
        rise = float(proposal[1])
        log_ratio = float(proposal[-1]) if len(proposal) == 3 else 0.0
        accept = decide(terms, rise, log_ratio)
        if accept:
            apply(state, not_none(proposal[0]), *apply_args)
        return accept, rise, log_ratio

    return attempt


def _shared_state(name: str) -> ValueError:
    return ValueError(
        f"{name} keeps part of the state in a global or an attribute, which all chains would share; "
        "keep it in arrays of a tuple state, start=(x, bookkeeping)"
    )


def _allowed_seed(propose: UserFunction, state: Any) -> int:
    """A seed whose change is allowed, so that `apply` is seen to run."""
    for seed in range(TRIALS):
        result = propose.python(copy.deepcopy(state), trial_rng(seed))
        if not isinstance(result, tuple) or len(result) not in (2, 3):
            raise ValueError(
                f"propose returned {result!r:.80}; it must return (change, delta_energy) or "
                "(change, delta_energy, log_ratio)"
            )
        if one_number("delta_energy", result[1]) < math.inf and one_number("log_ratio", result[-1]) > -np.inf:
            return seed
    return 0


def _require_no_shared_sets(propose: UserFunction, attempt: Function, state: Any, seed: int) -> None:
    """Refuse an `apply` that changes a set or dict which `propose` reads: all chains would share it."""
    foreign = (part.value for part in propose.capture.of_kind("foreign"))
    if containers := [(each, each.copy()) for each in foreign if isinstance(each, set | dict)]:
        Clone(Capture(attempt))(copy.deepcopy(state), trial_rng(seed), always)
    for container, before in containers:
        if set(container) != set(before):
            container.clear()
            container.update(before)
            raise _shared_state(propose.name)


class LocalFunction(MoveFunction):
    def __init__(
        self, name: str, propose: Function, apply: Function, args: tuple[Any, ...], state: Any
    ) -> None:
        if np.ndim(first_array(state)) == 0:
            raise ValueError("Local changes an array in place, but the start is a number; use Proposal")
        propose_args = further_arguments("propose(state, rng)", propose, args)
        attempt = _joined(
            propose, propose_args, apply, further_arguments("apply(state, change)", apply, args)
        )
        proposing = UserFunction(name, propose, propose_args, [(state, trial_rng())])
        seed = _allowed_seed(proposing, state)
        _require_no_shared_sets(proposing, attempt, state, seed)
        super().__init__(UserFunction(name, attempt, (), [(state, trial_rng(seed), always)]), state)
        if self.user.effects.written:
            self._require_no_hidden_state(state)

    def _require_no_hidden_state(self, state: Any) -> None:
        """`propose` must say the same of a state whether or not `apply` has run on the way there."""
        used, unused, state = Clone(self.user.capture), Clone(self.user.capture), copy.deepcopy(state)
        for seed in range(4 * TRIALS):
            used(state, trial_rng(seed), always)
            for again in (seed, seed + 1):
                if not same(*(each(state, trial_rng(again), never) for each in (used, unused))):
                    raise _shared_state(self.user.name)

    def attempt(self, state: Any, rng: Any, decide: Function, terms: Any = None) -> tuple[bool, float, float]:
        """Whether the change was made, the claimed rise, and the log_ratio."""
        accept, rise, log_ratio = self.user.python(state, rng, decide, terms)
        if not rise > -math.inf:
            raise EnergyError(
                f"the move's delta_energy is {'NaN' if rise != rise else rise} at the state {shown(state)}; "
                "to mark a forbidden change, return np.inf",
                copy.deepcopy(state),
            )
        require_usable_ratio(log_ratio, state)
        return accept, rise, log_ratio

    def advance(self, state: Any, rng: np.random.Generator) -> tuple[Any, float, float]:
        return state, *self.attempt(state, rng, always)[1:]

"""A user's move as Python runs it, with what it returns checked."""

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.compiler.integers import checking_stores, has_integers
from fastmh.compiler.user import UserFunction, args_for, require_signature
from fastmh.errors import EnergyError

# How many calls are made to find out how a move behaves. More would see rarer branches, and slow every run.
TRIALS = 16


def arrays_of(state: Any) -> tuple[Any, ...]:
    """The recorded array of a state, and then its bookkeeping if it is a tuple."""
    return state if isinstance(state, tuple) else (state,)


def first_array(state: Any) -> Any:
    return arrays_of(state)[0]


def shown(state: Any) -> str:
    with np.printoptions(threshold=20):
        return str(first_array(state))


def same(first: Any, second: Any) -> bool:
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(same, first, second))
    return np.array_equal(first, second, equal_nan=True)


def trial_rng(seed: int = 0) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(seed))


def further_arguments(usage: str, function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, ...]:
    """What follows the two inputs of a move's function."""
    args = args_for(function, 2, args)
    require_signature(
        function, 2 + len(args), f"the move's function cannot be called as {usage} with {len(args)} args"
    )
    return args


def one_number(what: str, value: Any) -> float:
    if not isinstance(value, float) and (np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf"):
        raise ValueError(f"the move's {what} is {value!r:.80}; it must be one number (a sum?)")
    return value if isinstance(value, float) else float(np.asarray(value).item())


def require_usable_ratio(log_ratio: float, state: Any) -> None:
    if math.isnan(log_ratio):
        raise EnergyError(
            f"the move's log_ratio is NaN at the state {shown(state)}; -np.inf rules a proposal out",
            copy.deepcopy(state),
        )


class MoveFunction:
    """`user` is the one function that a kernel calls. Its first two inputs are the state and a generator."""

    def __init__(self, user: UserFunction, state: Any) -> None:
        self.user = user
        user.capture.gives_state = True
        if has_integers(state):
            user.capture.checks_stores, user.python = True, checking_stores(user.python, user.capture)
        self._require_seeded(state)

    def advance(self, state: Any, rng: np.random.Generator) -> tuple[Any, float | None, float]:
        """The proposed state (perhaps `state`, changed in place), the claimed rise, and the log_ratio."""
        raise NotImplementedError

    def _require_seeded(self, state: Any) -> None:
        source = self.user.capture.random
        if source is None and not self.user.capture.transparent and not self.user.effects.remembers:
            first, second = (self.advance(copy.deepcopy(state), trial_rng()) for _ in range(2))
            source = None if same((first[0], first[2]), (second[0], second[2])) else "somewhere else"
        if source is not None:
            raise ValueError(
                f"{self.user.name} draws random numbers from {source}, which the seed does not control; "
                "draw them from its argument `rng`: rng.normal() for np.random.normal(), and "
                ".rvs(random_state=rng) in SciPy"
            )

"""A user's move as Python runs it, with what it returns checked. Kernels fall back on this to explain."""

import copy
import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh import moves
from fastmh.compiler.bytecode import usage_of
from fastmh.compiler.capture import Capture
from fastmh.compiler.cloning import Clone
from fastmh.compiler.user import UserFunction, args_for
from fastmh.errors import EnergyError
from fastmh.kernels.custom.integers import DoesNotFit, explaining_fractions, guarded, has_integers

# The `beta` and `limit` at which a local move takes every allowed change, and none.
ALWAYS, NEVER = (0.0, math.inf), (0.0, -math.inf)
TRIALS = 16


def first_array(state: Any) -> Any:
    return state[0] if isinstance(state, tuple) else state


def shown(state: Any) -> str:
    with np.printoptions(threshold=20):
        return str(first_array(state))


def same(first: Any, second: Any) -> bool:
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(same, first, second))
    return np.array_equal(first, second, equal_nan=True)


def trial_rng(seed: int = 0) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(seed))


def _arguments(what: str, function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Any, ...]:
    """What follows the function's two inputs."""
    args = args_for(function, 2, args)
    try:
        inspect.signature(getattr(function, "py_func", function), follow_wrapped=False).bind(0, 0, *args)
    except TypeError as error:
        raise ValueError(
            f"the move's function cannot be called as {what} with {len(args)} args: {error}"
        ) from None
    return args


def _number(what: str, value: Any) -> float:
    if not isinstance(value, float) and (np.size(value) != 1 or np.asarray(value).dtype.kind not in "biuf"):
        raise ValueError(f"the move's {what} is {value!r:.80}; it must be one number (a sum?)")
    return value if isinstance(value, float) else float(np.asarray(value).item())


def _usable_ratio(log_ratio: float, state: Any) -> float:
    if log_ratio != log_ratio:
        raise EnergyError(
            f"the move's log_ratio is NaN at the state {shown(state)}; -np.inf rules a proposal out",
            copy.deepcopy(state),
        )
    return log_ratio


class MoveFunction:
    """What `Proposal` and `Local` share. `user` is the one function that a kernel calls."""

    user: UserFunction

    def advance(self, state: Any, rng: np.random.Generator) -> tuple[Any, float | None, float]:
        """The proposed state (perhaps `state`, changed in place), the claimed rise, and the log_ratio."""
        raise NotImplementedError

    def _mark_as_move(self, state: Any) -> None:
        self.user.capture.gives_state, self.user.capture.checks_stores = True, has_integers(state)

    def _call(self, state: Any, *inputs: Any) -> Any:
        if not self.user.capture.checks_stores:
            return self.user.python(state, *inputs)
        with explaining_fractions(state):
            return self.user.python(guarded(state), *inputs)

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


class ProposalFunction(MoveFunction):
    def __init__(self, name: str, move: moves.Proposal, args: tuple[Any, ...], state: Any) -> None:
        self.user = UserFunction(name, move.f, _arguments("f(x, rng)", move.f, args), [(state, trial_rng())])
        self._mark_as_move(state)
        codes = (part.value for part in self.user.capture.parts if part.kind == "function")
        self._may_use_at = any("at" in usage_of(code).attributes for code in codes)
        self.shape, self.size = np.shape(state), np.size(state)
        self._require_seeded(state)

    def is_pair(self, result: Any) -> bool:
        """Whether it is (y, log_ratio), and not a state of two rows written as a tuple."""
        return isinstance(result, tuple) and len(result) == 2 and np.size(result[0]) == self.size

    def _require_same_from_floats(self, state: Any, rng: Any, before: Any, given: np.ndarray) -> None:
        """`np.array(x)` and `np.add.at` escape our guard, so a call on floats shows what was cut off."""
        if self.user.effects.remembers or self.user.capture.random:
            return
        after, rng.bit_generator.state = rng.bit_generator.state, before
        try:
            result = self.user.python(state.astype(float), rng)
            real = np.asarray(result[0] if self.is_pair(result) else result, float).reshape(given.shape)
        except Exception:
            return  # It needs integers, as indices perhaps.
        finally:
            rng.bit_generator.state = after
        if np.count_nonzero(real % 1):
            raise DoesNotFit

    def advance(self, state: Any, rng: np.random.Generator) -> tuple[Any, None, float]:
        before = rng.bit_generator.state if has_integers(state) else None
        result = self._call(state.copy(), rng)
        given, log_ratio = result if self.is_pair(result) else (result, 0.0)
        if before and (type(given) is np.ndarray or self._may_use_at) and has_integers(given):
            self._require_same_from_floats(state, rng, before, given)
        try:
            proposed = np.asarray(given)
        except ValueError:
            proposed = np.asarray(None)
        fits = proposed.shape == self.shape or (proposed.size == self.size == 1)
        if not fits or proposed.dtype.kind not in "biuf":
            raise ValueError(
                f"{self.user.name} returned {result!r:.80}; it must return a state y of shape {self.shape}, "
                "or (y, log_ratio)"
            )
        log_ratio = _number("log_ratio", log_ratio)
        if log_ratio != -math.inf and proposed.dtype.kind == "f" and np.count_nonzero(np.isnan(proposed)):
            raise EnergyError(f"{self.user.name} proposed NaN from the state {shown(state)}", state.copy())
        return proposed.reshape(self.shape)[()], None, _usable_ratio(log_ratio, state)


def _itself(change: Any) -> Any:
    """Python's `not_none`: `propose` may give None for a forbidden change, and only numba minds."""
    return change


def _joined(move: moves.Local, args: tuple[Any, ...]) -> Callable[..., Any]:
    """One attempt as one function, so that `propose` and `apply` see the same scratch arrays."""
    propose, propose_args = move.propose, _arguments("propose(state, rng)", move.propose, args)
    apply, apply_args = move.apply, _arguments("apply(state, change)", move.apply, args)

    def attempt(
        state: Any, rng: Any, beta: float, limit: float, not_none: Any = _itself
    ) -> tuple[bool, float, float]:
        proposal = propose(state, rng, *propose_args)
        rise = float(proposal[1])
        log_ratio = float(proposal[-1]) if len(proposal) == 3 else 0.0
        accept = -math.inf < rise * beta < limit + log_ratio
        if accept:
            apply(state, not_none(proposal[0]), *apply_args)
        return accept, rise, log_ratio

    return attempt


def _shared_state(name: str) -> ValueError:
    return ValueError(
        f"{name} keeps part of the state in a global or an attribute, which all chains would share; "
        "keep it in arrays of a tuple state, start=(x, bookkeeping)"
    )


class LocalFunction(MoveFunction):
    def __init__(self, name: str, move: moves.Local, args: tuple[Any, ...], state: Any) -> None:
        if np.ndim(first_array(state)) == 0:
            raise ValueError("Local changes an array in place, but the start is a number; use Proposal")
        attempt = _joined(move, args)
        propose = UserFunction(name, move.propose, args_for(move.propose, 2, args), [(state, trial_rng())])
        seed = self._allowed_seed(propose, state)
        self._require_no_shared_sets(propose, attempt, state, seed)
        self.user = UserFunction(name, attempt, (), [(state, trial_rng(seed), *ALWAYS)])
        self._mark_as_move(state)
        self._require_seeded(state)
        if self.user.effects.written:
            self._require_no_hidden_state(state)

    @staticmethod
    def _allowed_seed(propose: UserFunction, state: Any) -> int:
        """A seed whose change is allowed, so that `apply` is seen to run."""
        for seed in range(TRIALS):
            result = propose.python(copy.deepcopy(state), trial_rng(seed))
            if not isinstance(result, tuple) or len(result) not in (2, 3):
                raise ValueError(
                    f"propose returned {result!r:.80}; it must return (change, delta_energy) or "
                    "(change, delta_energy, log_ratio)"
                )
            if _number("delta_energy", result[1]) < math.inf and _number("log_ratio", result[-1]) > -math.inf:
                return seed
        return 0

    @staticmethod
    def _require_no_shared_sets(propose: UserFunction, attempt: Any, state: Any, seed: int) -> None:
        """A clone shares sets and the like with the original, so `apply` must not change one that is read."""
        foreign = (part.value for part in propose.capture.parts if part.kind == "foreign")
        if containers := [(each, each.copy()) for each in foreign if isinstance(each, set | dict)]:
            Clone(Capture(attempt))(copy.deepcopy(state), trial_rng(seed), *ALWAYS)
        for container, before in containers:
            if set(container) != set(before):
                container.clear()
                container.update(before)
                raise _shared_state(propose.name)

    def _require_no_hidden_state(self, state: Any) -> None:
        """`propose` must say the same of a state whether or not `apply` has run on the way there."""
        used, unused, state = Clone(self.user.capture), Clone(self.user.capture), copy.deepcopy(state)
        for seed in range(4 * TRIALS):
            used(state, trial_rng(seed), *ALWAYS)
            for again in (seed, seed + 1):
                if not same(*(each(state, trial_rng(again), *NEVER) for each in (used, unused))):
                    raise _shared_state(self.user.name)

    def attempt(self, state: Any, rng: Any, beta: float, limit: float) -> tuple[bool, float, float]:
        accept, rise, log_ratio = self._call(state, rng, beta, limit)
        if not rise > -math.inf:
            raise EnergyError(
                f"the move's delta_energy is {'NaN' if rise != rise else rise} at the state {shown(state)}; "
                "to mark a forbidden change, return np.inf",
                copy.deepcopy(state),
            )
        return accept, rise, _usable_ratio(log_ratio, state)

    def advance(self, state: Any, rng: np.random.Generator) -> tuple[Any, float, float]:
        return state, *self.attempt(state, rng, *ALWAYS)[1:]


def move_function(name: str, move: Any, args: tuple[Any, ...], state: Any) -> Any:
    kind = ProposalFunction if isinstance(move, moves.Proposal) else LocalFunction
    with np.errstate(all="ignore"), explaining_fractions(state):
        return kind(name, move, args, state)


def name_of(move: moves.Move, listed: list[Any]) -> str:
    """For messages, and for a store."""
    return f"the {move.name}" + (f" at move[{listed.index(move)}]" if len(listed) > 1 else "")

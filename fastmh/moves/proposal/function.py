"""A `Proposal`'s function as Python runs it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.compiler.bytecode import usage_of
from fastmh.compiler.integers import DoesNotFit, has_integers
from fastmh.compiler.user import UserFunction
from fastmh.errors import EnergyError
from fastmh.moves._own.function import (
    MoveFunction,
    further_arguments,
    one_number,
    require_usable_ratio,
    shown,
    trial_rng,
)


class ProposalFunction(MoveFunction):
    def __init__(self, name: str, f: Callable[..., Any], args: tuple[Any, ...], state: Any) -> None:
        self.shape, self.size = np.shape(state), np.size(state)
        user = UserFunction(name, f, further_arguments("f(x, rng)", f, args), [(state, trial_rng())])
        codes = (part.value for part in user.capture.parts if part.kind == "function")
        self._may_use_at = any("at" in usage_of(code).attributes for code in codes)
        super().__init__(user, state)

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
        result = self.call(state.copy(), rng)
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
        log_ratio = one_number("log_ratio", log_ratio)
        if log_ratio != -math.inf and proposed.dtype.kind == "f" and np.count_nonzero(np.isnan(proposed)):
            raise EnergyError(f"{self.user.name} proposed NaN from the state {shown(state)}", state.copy())
        require_usable_ratio(log_ratio, state)
        return proposed.reshape(self.shape)[()], None, log_ratio

"""A `Proposal`'s function as Python runs it."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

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
        self.shape, self.size, self.integers = np.shape(state), np.size(state), has_integers(state)
        args = further_arguments("f(x, rng)", f, args)
        super().__init__(UserFunction(name, f, args, [(state, trial_rng())]), state)

    def is_pair(self, result: Any) -> bool:
        """Whether it is (y, log_ratio), and not a state of two rows written as a tuple."""
        return isinstance(result, tuple) and len(result) == 2 and np.size(result[0]) == self.size

    def _require_nothing_cut_off(self, state: Any, rng: Any, before: Any) -> None:
        """Refuse a proposal that silently cut a fraction off, by storing it in an array of integers.

        The arrays that we hand over check their own stores, but a copy that the function makes may not. So
        the call is repeated, from the generator's state `before`, on an array that keeps fractions.
        """
        after, real = rng.bit_generator.state, np.zeros(0)
        # Python's own integers, unlike floats, can be indices.
        for dtype in (float, object):
            rng.bit_generator.state = before
            with contextlib.suppress(Exception):
                result = self.user.python(state.astype(dtype), rng)
                real = np.asarray(result[0] if self.is_pair(result) else result, float)
                break
        rng.bit_generator.state = after
        if np.count_nonzero(real % 1):
            raise DoesNotFit

    def advance(self, state: Any, rng: np.random.Generator) -> tuple[Any, None, float]:
        before = rng.bit_generator.state if self.integers and not self.user.effects.remembers else None
        result = self.user.python(state.copy(), rng)
        given, log_ratio = result if self.is_pair(result) else (result, 0.0)
        if before and type(given) is np.ndarray and has_integers(given):
            self._require_nothing_cut_off(state, rng, before)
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
        log_ratio = log_ratio if type(log_ratio) is float else one_number("log_ratio", log_ratio)
        if log_ratio != -math.inf and proposed.dtype.kind == "f" and np.count_nonzero(np.isnan(proposed)):
            raise EnergyError(f"{self.user.name} proposed NaN from the state {shown(state)}", state.copy())
        require_usable_ratio(log_ratio, state)
        return proposed.reshape(self.shape)[()], None, log_ratio

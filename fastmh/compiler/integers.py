"""Integer states for a move that runs in Python, where NumPy would cut a fraction off without a word."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

DOES_NOT_FIT = (
    "the move gave a value that an array of integers cannot hold, such as a fraction. For real states, give "
    "a start of floats, and write int(x[0]) where you need an index; to cut a fraction off, write int(value)"
)


class DoesNotFit(ValueError):
    def __init__(self, message: str = DOES_NOT_FIT) -> None:
        super().__init__(message)


class Integers(np.ndarray):
    """An array that refuses what it cannot hold unchanged. So do its views and copies."""

    def _require_fits(self, value: Any) -> None:
        given = np.asarray(value)
        if self.dtype.kind in "biu" and given.dtype != self.dtype and given.dtype.kind in "iuf":
            with np.errstate(invalid="ignore"):
                if np.count_nonzero(given.astype(self.dtype) != given):
                    raise DoesNotFit

    def __setitem__(self, index: Any, value: Any) -> None:
        self._require_fits(value)
        super().__setitem__(index, value)

    def fill(self, value: Any) -> None:
        self._require_fits(value)
        super().fill(value)

    def put(self, indices: Any, values: Any, *args: Any, **keywords: Any) -> None:  # type: ignore[override]
        self._require_fits(values)
        super().put(indices, values, *args, **keywords)

    @property  # type: ignore[override]
    def flat(self) -> Any:
        return self.reshape(-1) if self.flags.c_contiguous else super().flat

    @flat.setter
    def flat(self, value: Any) -> None:
        self.put(np.arange(self.size), value)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        # A subclass's sum would otherwise be an array with no axes.
        return array[()] if return_scalar else super().__array_wrap__(array, context, return_scalar)


def has_integers(state: Any) -> bool:
    """Whether the state is an array of integers or booleans, or a tuple with one."""
    if isinstance(state, tuple):
        return any(map(has_integers, state))
    return isinstance(state, np.ndarray) and state.dtype.kind in "biu"


@contextlib.contextmanager
def explaining_fractions(state: Any) -> Iterator[None]:
    """Turn NumPy's refusal of `integers += floats`, which has no public class, into ours."""
    try:
        yield
    except TypeError as error:
        if type(error).__name__ == "UFuncTypeError" and has_integers(state):
            raise DoesNotFit from error
        raise


def guarded(state: Any) -> Any:
    """A view of the state whose integers refuse fractions."""
    if isinstance(state, tuple):
        return tuple(map(guarded, state))
    return state.view(Integers) if has_integers(state) else state

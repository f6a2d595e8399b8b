"""Integer states for a move that runs in Python, where NumPy would cut a fraction off without a word.

Compiled code checks each store. In Python the arrays must do that, so the move gets arrays that do.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from fastmh.compiler.bytecode import usage_of
from fastmh.compiler.capture import LIBRARIES, Capture, package_of
from fastmh.compiler.clone import Clone, ModuleView, copy_data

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


class _IntegersUnderAt(Integers):
    """It also checks `np.add.at` and the like. That slows all its arithmetic, so most moves do without."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        inputs, keywords = _plain(inputs), {name: _plain(value) for name, value in keywords.items()}
        if method == "at" and has_integers(inputs[0]):
            array, index, *operands = inputs
            array.view(Integers)._require_fits(ufunc(array[index], *operands))
        return _guarded(getattr(ufunc, method)(*inputs, **keywords), type(self))


def _plain(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_plain, value))
    return value.view(np.ndarray) if isinstance(value, Integers) else value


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


def _guarded(value: Any, kind: type[Integers]) -> Any:
    """A view of an array, or of each in a tuple, whose integers refuse fractions. All else stays as it is."""
    if type(value) is tuple:
        return tuple([_guarded(each, kind) for each in value])
    return value.view(kind) if type(value) is np.ndarray and value.dtype.kind in "biu" else value


class _Guard:
    """Gives, for a value that a function uses, one that does the same with guarded arrays.

    So `np.array(x)` and `np.asarray(x)` no longer give plain ones. The user's functions are copied, to have
    such values as their variables. The copies share their data with the originals.
    """

    def __init__(self, kind: type[Integers]) -> None:
        self._kind = kind
        self._copies: dict[FunctionType, FunctionType] = {}

    def __call__(self, value: Any) -> Any:
        if value is np:
            return ModuleView(np, self)
        if inspect.isroutine(value) and package_of(value) == "numpy":
            return lambda *args, **keywords: _guarded(value(*args, **keywords), self._kind)
        if isinstance(value, MethodType):
            return MethodType(self(value.__func__), value.__self__)
        if type(value) is functools.partial:
            return functools.partial(self(value.func), *value.args, **value.keywords)
        if isinstance(value, FunctionType) and package_of(value) not in LIBRARIES:
            return self._copies.get(value) or self._copy(value)
        return _guarded(value, self._kind)

    def _copy(self, function: FunctionType) -> FunctionType:
        code, namespace = function.__code__, dict(function.__globals__)
        cells = tuple(CellType() for _ in code.co_freevars)
        copy = self._copies[function] = FunctionType(code, namespace, None, function.__defaults__, cells)
        copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
        for name in usage_of(code).globals.keys() & namespace.keys():
            namespace[name] = self(namespace[name])
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # A cell may be empty.
                cell.cell_contents = self(original.cell_contents)
        return copy


def checking_stores(move: Callable[..., Any], capture: Capture) -> Callable[..., Any]:
    """The same move, but it raises `DoesNotFit` instead of storing what integers cannot hold."""
    uses_at = any("at" in usage.attributes for usage in capture.usages)
    kind = _IntegersUnderAt if uses_at else Integers
    guard = _Guard(kind)
    if isinstance(move, Clone):
        move = Clone(capture, lambda part: guard(copy_data(part)))
    elif not capture.rebinds:  # Copies of functions would each assign to a variable of their own.
        move = guard(move)

    def checked(state: Any, *inputs: Any) -> Any:
        with explaining_fractions(state):
            return move(_guarded(state, kind), *inputs)

    return checked

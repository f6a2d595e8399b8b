"""Functions of dict states, as functions of the one array that the chains hold.

Each is written out as source with the keys and places as constants, so that compiling leaves nothing of it.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable
from types import CodeType
from typing import Any

import numpy as np
from numba.core import types

from fastmh.compiler.capture import primitive
from fastmh.compiler.dict_source import only_reads_state, with_keys_spelled_out
from fastmh.compiler.fallback.dicts import named, values_of
from fastmh.compiler.fallback.generic import SCALARS
from fastmh.compiler.returns import first_entry
from fastmh.parameters import Parameters
from fastmh.simd.options import by_type

Function = Callable[..., Any]
MISFIT = "a move or gradient gave an entry of the dict another size than the start has"
FRACTION = "a move gave a fraction for an entry of the dict that the start has as integers; write 0.0 for 0"


@primitive
def _put(flat: np.ndarray, first: int, size: int, value: Any, whole: bool) -> None:
    if np.size(value) != size:
        raise ValueError(MISFIT)
    if whole and np.any(np.mod(value, 1)):
        raise ValueError(FRACTION)
    flat[first : first + size] = np.ravel(value)


@by_type(_put)
def _put_compiled(flat: Any, first: Any, size: Any, value: Any, whole: Any) -> Any:
    def number(flat: Any, first: Any, size: Any, value: Any, whole: Any) -> Any:
        if size != 1:
            raise ValueError(MISFIT)
        if whole and value % 1:
            raise ValueError(FRACTION)
        flat[first] = value

    def array(flat: Any, first: Any, size: Any, value: Any, whole: Any) -> Any:
        values = np.asarray(value)
        if values.size != size:
            raise ValueError(MISFIT)
        for i, each in enumerate(values.flat):
            _put(flat, first + i, 1, each, whole)

    return number if isinstance(value, SCALARS) else array


@primitive
def _with_ratio(state: np.ndarray, result: Any) -> Any:
    """The state, with the log_ratio if the proposal's result had one."""
    return (state, *result[1:]) if isinstance(result, tuple) else state


@by_type(_with_ratio)
def _with_ratio_compiled(state: Any, result: Any) -> Any:
    paired = isinstance(result, types.BaseTuple)
    return (lambda state, result: (state, result[1])) if paired else lambda state, result: state


def _values(parameters: Parameters, array: str) -> list[str]:
    """An expression for each entry of the dict."""
    values = []
    for (name, at), shape in zip(parameters.places.items(), parameters.shapes, strict=True):
        part = f"{array}[{at.start}:{at.stop}]" + f".reshape({tuple(shape)})" * (len(shape) > 1)
        if name in parameters.whole and len(parameters.whole) < len(parameters.names):
            values.append(f"{part}.astype(np.int64)" if shape else f"np.int64({array}[{at.start}])")
        else:
            values.append(part if shape else f"{array}[{at.start}]")
    return values


def _dict(values: list[str]) -> str:
    return f"named(KEYS, ({', '.join(values)},))"


def _puts(parameters: Parameters, array: str) -> list[str]:
    """For each entry, the line that copies it from `values` to an array."""
    return [
        f"_put({array}, {at.start}, {at.stop - at.start}, values[{i}], {name in parameters.whole})"
        for i, (name, at) in enumerate(parameters.places.items())
    ]


@functools.lru_cache(maxsize=64)
def _compiled(source: str) -> CodeType:
    # A file name within the package marks it as one of fastmh's own wrappers.
    return compile(source, f"{__file__}:dict", "exec")


def _wrapper(function: Function, parameters: Parameters, inputs: str, *lines: str) -> Function:
    helpers = (named, values_of, first_entry, _put, _with_ratio)
    namespace: dict[str, Any] = {each.__name__: each for each in helpers}
    namespace |= {
        "__name__": __name__,
        "np": np,
        "function": with_keys_spelled_out(function, parameters.names),
    }
    source = "\n    ".join([f"def of_array({inputs}, *args):", *lines])
    exec(_compiled(source.replace("KEYS", repr(tuple(parameters.names)))), namespace)
    # The signature decides whether the function gets `args`.
    with contextlib.suppress(TypeError, ValueError):
        namespace["of_array"].__signature__ = inspect.signature(getattr(function, "py_func", function))
    return namespace["of_array"]


def reading(function: Function, parameters: Parameters, states: int = 1) -> Function:
    """For a function whose first arguments are states."""
    arrays = [f"x{i}" for i in range(states)]
    dicts = ", ".join(_dict(_values(parameters, array)) for array in arrays)
    return _wrapper(function, parameters, ", ".join(arrays), f"return function({dicts}, *args)")


def giving(function: Function, parameters: Parameters) -> Function:
    """For a gradient or a proposal, which returns a dict too."""
    # Allocating is slow. So numbers, which cannot be views of the state, overwrite it.
    state = _dict(_values(parameters, "x")) + ("" if only_reads_state(function) else ".copy()")
    room = "np.empty_like(x)" if any(parameters.shapes) else "x"
    return _wrapper(
        function,
        parameters,
        "x",
        f"result = function({state}, *args)",
        f"values, y = values_of(first_entry(result), KEYS), {room}",
        *_puts(parameters, "y"),
        "return _with_ratio(y, result)",
    )


def editing(function: Function, parameters: Parameters) -> Function:
    """For a function that changes the state in place. Arrays that are still views of it need no copying."""
    values, puts = _values(parameters, "x"), _puts(parameters, "x")
    views = [i for i, shape in enumerate(parameters.shapes) if shape and ".astype" not in values[i]]
    return _wrapper(
        function,
        parameters,
        "x",
        f"before = {', '.join(values)},",
        "state = named(KEYS, before).copy()",
        "function(state, *args)",
        "values = values_of(state, KEYS)",
        f"if {' or '.join(f'values[{i}] is not before[{i}]' for i in views) or False}:",
        "    y = np.empty_like(x)",
        *(f"    {line}" for line in _puts(parameters, "y")),
        "    x[:] = y",
        "    return",
        *(line for i, line in enumerate(puts) if i not in views),
    )

"""NumPy's functions that make arrays or move their elements about. None of them makes a node."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.compiler.arrays import Symbols, adopt, alike, as_symbols, is_symbolic, where
from fastmh.compiler.complex import Complex, as_complex, is_complex
from fastmh.compiler.graph import MOST_ELEMENTS, NotRecordable, Symbol, TooLarge

CREATORS: tuple[Any, ...] = (np.zeros, np.ones, np.empty, np.zeros_like, np.ones_like, np.empty_like)
CONVERTERS = (np.array, np.asarray, np.asanyarray, np.ascontiguousarray)


def numbers(value: Any) -> Any:
    """Arrays that hold no symbol, as ordinary arrays."""
    value = adopt(value)
    if type(value) is Symbols:
        return value.numbers()
    return type(value)(map(numbers, value)) if type(value) in (list, tuple) else value


def roomy(value: Any) -> Any:
    """New arrays of floats, made able to hold symbols. A view stays plain, as the array that it shows is."""
    if type(value) is np.ndarray and value.dtype == float and value.ndim and value.base is None:
        return Symbols(value)
    return type(value)(map(roomy, value)) if type(value) in (list, tuple) else adopt(value)


def create(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Empty arrays hold NaN, so that reading them shows."""
    if args and type(args[0]) in (Complex, Symbols, Symbol):
        args = (np.zeros(args[0].shape, args[0].dtype), *args[1:])
    elif args and "like" in function.__name__ and is_symbolic(args[0]):
        return create(function, convert(np.asarray, args[0]), *args[1:], **keywords)
    made = function(*args, **keywords)
    if made.size > MOST_ELEMENTS:
        raise TooLarge
    if made.dtype == complex:
        return Complex(create(function, made.real if "like" in function.__name__ else made.shape), 0.0)
    if made.dtype not in (float, object):
        return made
    value = math.nan if "empty" in function.__name__ else float("ones" in function.__name__)
    return adopt(Symbols(np.full_like(made, value, float)))


def convert(function: Callable[..., Any], values: Any, dtype: Any = None, **keywords: Any) -> Any:
    if is_symbolic(values) and is_complex(values):
        return as_complex(values).copy() if function is np.array else as_complex(values)
    if type(values) is not Symbols and not is_symbolic(values):
        made = function(values, dtype, **keywords)
        return made if made is values else roomy(made)
    array = as_symbols(values)
    array = array.like(function(array.cells, **keywords))
    if dtype is None or np.dtype(dtype) in (array.dtype, object):
        return array
    return astype(array, dtype)


def astype(array: Any, dtype: Any, *args: Any, copy: bool = True, **keywords: Any) -> Any:
    array = as_symbols(array)
    if np.dtype(dtype) == array.dtype and not copy:
        return adopt(array)
    if np.dtype(dtype) in (float, object):
        return adopt(array.as_floats().__copy__())
    if np.dtype(dtype) == complex:
        return as_complex(astype(array, float))
    if array.is_symbolic and np.dtype(dtype) == bool:
        return array != 0
    if array.is_symbolic:
        raise NotRecordable("it converts variables to integers")
    return array.numbers().astype(dtype)


def rearranging(function: Callable[..., Any]) -> Callable[..., Any]:
    def rearranged(array: Any, *args: Any, **keywords: Any) -> Any:
        array, keywords = as_symbols(array), {name: numbers(each) for name, each in keywords.items()}
        return array.like(function(array.cells, *numbers(args), **keywords))

    return rearranged


def _joining(function: Callable[..., Any]) -> Callable[..., Any]:
    def joined(arrays: Any, *args: Any, **keywords: Any) -> Any:
        arrays = alike(list(arrays))
        return arrays[0].like(function([each.cells for each in arrays], *args, **keywords))

    return joined


def _writing(function: Callable[..., Any], position: int) -> Callable[..., Any]:
    """A function that puts the argument at this position into its first."""

    def write(array: Any, *args: Any, **keywords: Any) -> None:
        if type(array) is not Symbols:
            raise NotRecordable("it writes to an array of plain numbers")
        before, values, after = args[: position - 1], args[position - 1], args[position:]
        keywords = {name: numbers(each) for name, each in keywords.items()}
        function(array.cells, *numbers(before), array.cells_for(values), *numbers(after), **keywords)

    return write


def _where(condition: Any, *arms: Any) -> Any:
    if not arms:
        return np.where(numbers(condition))
    if is_symbolic(condition):
        return where(condition, *arms)
    # An element that is not chosen is then never computed.
    yes, no = alike(arms)
    return yes.like(np.where(numbers(condition), yes.cells, no.cells))


def _pad(array: Any, pad_width: Any, mode: Any = "constant", **keywords: Any) -> Any:
    if mode not in ("constant", "edge", "wrap", "reflect", "symmetric") or "reflect_type" in keywords:
        raise NotRecordable(f"it pads an array with mode={mode!r}")
    array = as_symbols(array)
    values = {name: array.cells_for(each) for name, each in keywords.items()}
    return array.like(np.pad(array.cells, pad_width, mode, **values))


def _insert(array: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    array = as_symbols(array)
    return array.like(np.insert(array.cells, obj, array.cells_for(values), axis))


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return convert(np.array, np.broadcast_to(fill_value, shape), dtype)


_REARRANGING: tuple[Any, ...] = (
    *(np.reshape, np.ravel, np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.squeeze, np.expand_dims),
    *(np.roll, np.flip, np.fliplr, np.flipud, np.rot90, np.take, np.take_along_axis, np.repeat, np.tile),
    *(np.diag, np.diagflat, np.diagonal, np.tril, np.triu, np.broadcast_to, np.copy, np.delete, np.resize),
    *(np.split, np.array_split, np.hsplit, np.vsplit, np.matrix_transpose, np.real),
    *(np.fft.fftshift, np.fft.ifftshift, np.lib.stride_tricks.sliding_window_view),
)
_JOINING: tuple[Any, ...] = (np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack)
_WRITING: dict[Any, int] = {np.fill_diagonal: 1, np.copyto: 1}
_WRITING |= dict.fromkeys((np.put, np.place, np.putmask, np.put_along_axis), 2)
MOVING: dict[Any, Callable[..., Any]] = {
    **{function: rearranging(function) for function in _REARRANGING},
    **{function: _joining(function) for function in _JOINING},
    **{function: _writing(function, position) for function, position in _WRITING.items()},
    **{function: functools.partial(create, function) for function in CREATORS},
    np.where: _where,
    np.pad: _pad,
    np.insert: _insert,
    np.full_like: lambda like, fill_value, dtype=None: full(like.shape, fill_value, dtype or like.dtype),
    np.shape: lambda array: array.shape,
    np.ndim: lambda array: array.ndim,
    np.size: lambda array, axis=None: array.size if axis is None else array.shape[axis],
}

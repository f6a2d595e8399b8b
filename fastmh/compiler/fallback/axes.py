"""Reductions and other work along an axis, which numba does only for whole arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import types
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.extending import register_jitable
from numba.np.unsafe.ndarray import to_fixed_tuple

from fastmh.compiler.fallback import arithmetic
from fastmh.compiler.fallback.generic import generic


def _shared(function: Any) -> Any:
    """A helper that is compiled once for all its callers. Inlining these takes many seconds."""
    function.__annotations__ = {}
    return register_jitable(error_model="numpy")(function)


@_shared
def _split(shape: Any, axis: int) -> Any:
    """The axis counted from the front, and the sizes of what comes before it, of itself and of the rest."""
    if not -len(shape) <= axis < len(shape):
        raise IndexError("the axis is out of bounds")
    place, before, after = axis % len(shape), 1, 1
    for other in range(len(shape)):
        before *= shape[other] if other < place else 1
        after *= shape[other] if other > place else 1
    return place, (before, shape[place], after)


@_shared
def _gather(row: Any, flat: Any, first: int, step: int) -> Any:
    for j in range(row.size):
        row[j] = flat[first + j * step]
    return row


@_shared
def _without(shape: Any, place: int) -> Any:
    rest = shape[1:]
    for other in range(place):
        rest = tuple_setitem(rest, other, shape[other])
    return rest


def _reduction(whole: Callable[[Any, Any], Any]) -> Any:
    """`whole(values, option)`, along an axis or a pair of axes. `keepdims` is True or None."""
    whole = _shared(whole)

    @_shared
    def of_rows(flat: Any, sizes: Any, option: Any) -> Any:
        before, length, after = sizes
        row, found = np.empty(length, flat.dtype), []
        for i in range(before):
            for k in range(after):
                found.append(whole(_gather(row, flat, i * length * after + k, after), option))
        return np.array(found)

    def of_all(a: Any, axis: Any, option: Any, keepdims: Any) -> Any:
        return whole(np.asarray(a).ravel(), option)

    def of_only_axis(a: Any, axis: Any, option: Any, keepdims: Any) -> Any:
        _split(a.shape, axis)
        return whole(a.ravel(), option)

    def kept(a: Any, axis: Any, option: Any, keepdims: Any) -> Any:
        place, sizes = _split(a.shape, axis)
        return of_rows(a.ravel(), sizes, option).reshape(tuple_setitem(a.shape, place, 1))

    def dropped(a: Any, axis: Any, option: Any, keepdims: Any) -> Any:
        place, sizes = _split(a.shape, axis)
        return of_rows(a.ravel(), sizes, option).reshape(_without(a.shape, place))

    def of_pair(a: Any, axis: Any, option: Any, keepdims: Any) -> Any:
        first, second = _split(a.shape, axis[0])[0], _split(a.shape, axis[1])[0]
        order = to_fixed_tuple(np.arange(a.ndim), a.ndim)
        order = _without(_without(order, max(first, second)), min(first, second)) + (first, second)  # noqa: RUF005
        moved = a.transpose(order).copy()
        return reduce(moved.reshape(moved.shape[:-2] + (-1,)), -1, option, None)  # noqa: RUF005

    @generic
    def reduce(a: Any, axis: Any, option: Any, keepdims: Any) -> Any:
        drops = isinstance(keepdims, types.NoneType)
        if isinstance(axis, types.Integer) and isinstance(a, types.Array):
            return kept if not drops else dropped if a.ndim > 1 else of_only_axis
        if isinstance(axis, types.UniTuple) and len(axis) == 2 and drops:
            return of_pair if a.ndim > 2 else of_all
        return of_all if isinstance(axis, types.NoneType) and drops else None

    return reduce


@_shared
def _variance(values: Any, ddof: int) -> Any:
    gaps = np.abs(values - arithmetic.mean(values))
    return arithmetic.total(gaps * gaps) / max(values.size - ddof, 0)


# By the name of NumPy's function or method.
REDUCTIONS = {
    "sum": _reduction(lambda values, _: arithmetic.total(values)),
    "mean": _reduction(lambda values, _: arithmetic.mean(values)),
    "median": _reduction(lambda values, _: arithmetic.median(values)),
    "prod": _reduction(lambda values, _: np.prod(values)),
    "max": _reduction(lambda values, _: np.max(values)),
    "min": _reduction(lambda values, _: np.min(values)),
    "ptp": _reduction(lambda values, _: np.ptp(values)),
    "any": _reduction(lambda values, _: np.any(values)),
    "all": _reduction(lambda values, _: np.all(values)),
    "nansum": _reduction(lambda values, _: np.nansum(values)),
    "nanmean": _reduction(lambda values, _: np.nanmean(values)),
    "var": _reduction(lambda values, ddof: _variance(values, ddof)),
    "std": _reduction(lambda values, ddof: np.sqrt(_variance(values, ddof))),
    "norm": _reduction(lambda values, _: np.sqrt(arithmetic.total(np.abs(1.0 * values) ** 2))),
}
REDUCTIONS |= {"amax": REDUCTIONS["max"], "amin": REDUCTIONS["min"]}


def _rowwise(whole: Callable[[Any], Any]) -> Any:
    """`whole`, which turns a row into another, along an axis."""
    whole = _shared(whole)

    @_shared
    def of_rows(flat: Any, sizes: Any) -> Any:
        before, length, after = sizes
        row = np.ones(length, flat.dtype)
        made = whole(row)
        out = np.empty(before * made.size * after, made.dtype)
        for i in range(before):
            for k in range(after):
                made = whole(_gather(row, flat, i * length * after + k, after))
                for j in range(made.size):
                    out[(i * made.size + j) * after + k] = made[j]
        return out, made.size

    def along(a: Any, axis: Any) -> Any:
        place, sizes = _split(a.shape, axis)
        out, length = of_rows(a.ravel(), sizes)
        return out.reshape(tuple_setitem(a.shape, place, length))

    return generic(lambda a, axis: along if isinstance(axis, types.Integer) else None)


ROWWISE = {
    "cumsum": _rowwise(lambda row: np.cumsum(row)),
    "cumprod": _rowwise(lambda row: np.cumprod(row)),
    "diff": _rowwise(lambda row: np.diff(row)),
    "sort": _rowwise(lambda row: np.sort(row)),
    "flip": _rowwise(lambda row: row[::-1]),
}

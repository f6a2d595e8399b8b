"""Python's and NumPy's arithmetic, for the cases in which numba's own gives another value."""

import math
import operator
from typing import Any

import numba
import numpy as np
from numba.core import types
from numba.extending import intrinsic

from fastmh.compiler.fallback.generic import generic
from fastmh.compiler.integers import DOES_NOT_FIT
from fastmh.compiler.precision import PAIRWISE_BLOCK
from fastmh.simd import elementary, lanewise, load, width
from fastmh.simd.options import KERNEL_OPTIONS, inline

TOO_LARGE = "compiled code cannot hold an integer this large; compute it with floats, as in 2.0 ** n"
NEGATIVE_POWER = "compiled code cannot raise an integer to a negative power; use a float, as in 2.0 ** n"


def _element(kind: Any) -> Any:
    return kind.dtype if isinstance(kind, types.Array) else kind


def _is_whole(kind: Any) -> bool:
    return isinstance(kind, types.Integer | types.Boolean)


@intrinsic
def _overflows(typer: Any, first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        return builder.extract_value(builder.smul_with_overflow(*values), 1)

    return types.boolean(types.int64, types.int64), emit


@generic
def factor(product: Any, value: Any) -> Any:
    """The right side of `product *= value`. Python's integers never overflow, not even in a factorial."""

    def checked(product: Any, value: Any) -> Any:
        if _overflows(product, value):
            raise OverflowError(TOO_LARGE)
        return value

    return checked if product == value == types.int64 else lambda product, value: value


@generic
def power(base: Any, exponent: Any) -> Any:
    """`base ** exponent`, for an exponent that may be negative."""

    def of_integers(base: Any, exponent: Any) -> Any:
        if exponent < 0 and abs(base) != 1:
            raise ValueError(NEGATIVE_POWER)
        result, square, left = 1, np.int64(base), abs(np.int64(exponent))
        while left:
            if left & 1:
                result *= factor(result, square)
            left >>= 1
            if left:
                square *= factor(square, square)
        return result

    def of_float(base: Any, exponent: Any) -> Any:
        result = base ** abs(exponent)
        return 1 / result if exponent < 0 else result

    if not isinstance(exponent, types.Integer) or not isinstance(_element(base), types.Integer | types.Float):
        return lambda base, exponent: base**exponent
    if isinstance(_element(base), types.Float):
        return of_float
    return of_integers if isinstance(base, types.Integer) else lambda base, exponent: base**exponent


@generic
def exact_power(base: Any, exponent: Any) -> Any:
    """The same, rounded only once."""
    if isinstance(_element(base), types.Float):
        return lambda base, exponent: np.power(base, 1.0 * exponent)
    return lambda base, exponent: power(base, exponent)


@generic
def power_in_place(base: Any, exponent: Any) -> Any:
    """`base **= exponent`."""
    if isinstance(base, types.Array):
        return lambda base, exponent: operator.ipow(base, exponent)
    return lambda base, exponent: power(base, exponent)


@generic
def remainder(value: Any, period: Any) -> Any:
    """`value % period`. An index just beyond a periodic box, which is the usual case, needs no division."""

    def wrapped(value: Any, period: Any) -> Any:
        near = value + period * (np.int64(value < 0) - np.int64(value >= period))
        return near if (near >= 0) & (near < period) else value % period

    return wrapped if value == period == types.int64 else lambda value, period: value % period


@generic
def shifted_left(value: Any, count: Any) -> Any:
    """`value << count`. The processor would take the count modulo 64."""

    def checked(value: Any, count: Any) -> Any:
        if not 0 <= count < 64:
            raise OverflowError(TOO_LARGE)
        return value << count

    return checked if _is_whole(value) and _is_whole(count) else lambda value, count: value << count


@generic
def shifted_right(value: Any, count: Any) -> Any:
    """`value >> count`, likewise."""
    if _is_whole(value) and _is_whole(count):
        return lambda value, count: value >> count if count < 64 else value >> 63 >> 1
    return lambda value, count: value >> count


@generic
def convertible(value: Any) -> Any:
    """The argument of `int` or `round`, whose result would otherwise be arbitrary for NaN."""

    def checked(value: Any) -> Any:
        if not abs(value) < 2.0**63:
            raise ValueError("cannot convert NaN, infinity or a number beyond 2**63 to an integer")
        return value

    return checked if isinstance(value, types.Float) else lambda value: value


@generic
def storable(target: Any, value: Any) -> Any:
    """The right side of `target[...] = value`, which integers must hold unchanged."""
    array = getattr(target, "array_type", target)  # `x.flat` stands for x.
    dtype = array.dtype if isinstance(array, types.Array) else None
    given = getattr(value, "dtype", value)
    if not _is_whole(dtype) or not isinstance(given, types.Integer | types.Float) or given == dtype:
        return lambda target, value: value
    limits = None if dtype == types.boolean else np.iinfo(str(dtype))
    low, end = (0.0, 2.0) if limits is None else (float(limits.min), float(limits.max + 1))
    if isinstance(given, types.Integer) and limits is not None and limits.bits == 64:
        return lambda target, value: value

    def number(target: Any, value: Any) -> Any:
        if not (low <= value < end and np.floor(value) == value):
            raise ValueError(DOES_NOT_FIT)
        return value

    def numbers(target: Any, value: Any) -> Any:
        for each in np.asarray(value).flat:
            storable(target, each)
        return value

    return number if given is value else numbers


@generic
def require_same_kind(target: Any, operand: Any, divides: Any) -> Any:
    """NumPy refuses `integers += floats`, where numba would cut the fractions off."""
    real = isinstance(_element(operand), types.Float)

    def refuse(target: Any, operand: Any, divides: bool) -> None:
        if real or divides:
            raise ValueError("an array of integers cannot be updated in place with floats")

    whole = isinstance(target, types.Array) and _is_whole(target.dtype)
    return refuse if whole else lambda target, operand, divides: None


@lanewise
def _sum_of_neighbours(totals: Any) -> Any:
    while totals.lanes > 2:
        totals = operator.add(*(totals.shuffle(range(first, totals.lanes, 2)) for first in (0, 1)))
    return totals.lane(0) + totals.lane(1)


@inline
def _block_sum(values: np.ndarray, start: int, stop: int) -> float:
    total, rest = 0.0, stop - (stop - start) % width()
    if rest > start:
        totals = load(values, start)
        for i in range(start + width(), rest, width()):
            totals += load(values, i)
        total += _sum_of_neighbours(totals)
    for i in range(rest, stop):
        total += values[np.uint64(i)]
    return total


@numba.njit(_nrt=False, **KERNEL_OPTIONS)
def _pairwise_sum(values: np.ndarray, start: int, stop: int) -> float:
    if stop - start <= PAIRWISE_BLOCK:
        return _block_sum(values, start, stop)
    middle = start + (stop - start) // (2 * width()) * width()
    return _pairwise_sum(values, start, middle) + _pairwise_sum(values, middle, stop)


def _is_real_array(kind: Any) -> bool:
    return isinstance(kind, types.Array) and kind.dtype == types.float64


@generic
def total(values: Any) -> Any:
    """`np.sum` in NumPy's order, whose eight running totals happen to fill a vector."""
    if not _is_real_array(values):
        return lambda values: np.sum(values)
    return lambda values: _pairwise_sum(values.ravel(), np.int64(0), values.size)


@generic
def mean(values: Any) -> Any:
    """`np.mean`, likewise."""
    return (
        (lambda values: total(values) / values.size)
        if _is_real_array(values)
        else lambda values: np.mean(values)
    )


@generic
def median(values: Any) -> Any:
    """`np.median`, which is NaN if any value is."""
    return lambda values: math.nan if np.isnan(values).any() else np.median(values)


@generic
def clip(values: Any, low: Any, high: Any) -> Any:
    """`np.clip`, which is NaN if a bound is."""
    if isinstance(low, types.NoneType):
        return lambda values, low, high: np.minimum(values, high)
    if isinstance(high, types.NoneType):
        return lambda values, low, high: np.maximum(values, low)
    return lambda values, low, high: np.minimum(np.maximum(values, low), high)


@generic
def sign(values: Any) -> Any:
    """`np.sign`, whose zero is never negative."""
    real = isinstance(_element(values), types.Float)
    return (lambda values: np.sign(values) + 0.0) if real else lambda values: np.sign(values)


_cube_root = lanewise(elementary.cbrt)


@generic
def cbrt(values: Any) -> Any:
    """`np.cbrt`, which is exact for cubes."""

    def of_array(values: Any) -> Any:
        roots = np.empty(values.shape)
        for i, value in enumerate(values.flat):
            roots.flat[i] = cbrt(value)
        return roots

    return of_array if isinstance(values, types.Array) else lambda values: _cube_root(np.float64(values))


# By name, what stands for a function or a method of NumPy's, and how many arguments it takes.
REPLACEMENTS = {
    "sum": (total, 1),
    "mean": (mean, 1),
    "median": (median, 1),
    "clip": (clip, 3),
    "cbrt": (cbrt, 1),
    "sign": (sign, 1),
}

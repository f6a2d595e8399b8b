"""NumPy that people write every day, and that numba refuses or misreads."""

import functools
import math
from typing import Any

import numpy as np
from numba.core import types
from numba.np.unsafe.ndarray import to_fixed_tuple

from fastmh.compiler.fallback import arithmetic
from fastmh.compiler.fallback.generic import SCALARS, generic


@generic
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    """`np.roll`, with an axis too."""

    def along(a: Any, shift: Any, axis: Any = None) -> Any:
        length, inner = a.shape[axis], 1
        for later in range(axis % a.ndim + 1, a.ndim):
            inner *= a.shape[later]
        out, period = np.empty(a.shape, a.dtype), max(1, length * inner)
        source, flat, offset = a.ravel(), out.ravel(), shift * inner % period
        for first in range(0, a.size, period):
            for i in range(period):
                flat[first + i] = source[first + i - offset + (period if i < offset else 0)]
        return out

    def along_each(a: Any, shift: Any, axis: Any = None) -> Any:
        out = a.copy()
        for index in range(len(axis)):
            out = roll(out, np.broadcast_to(np.asarray(shift), len(axis))[index], axis[index])
        return out

    if isinstance(axis, types.BaseTuple):
        return along_each
    return along if isinstance(axis, types.Integer) else lambda a, shift, axis=None: np.roll(a, shift)


@generic
def product(a: Any, b: Any) -> Any:
    """`a @ b`, of integers too."""
    if not all(isinstance(each, types.Array) and each.ndim in (1, 2) for each in (a, b)) or (
        a.dtype == b.dtype and not isinstance(a.dtype, types.Integer)
    ):
        return lambda a, b: a @ b
    if a.ndim == 1:
        return lambda a, b: product(np.expand_dims(a, 0), b)[0]
    if b.ndim == 1:
        return lambda a, b: product(a, np.expand_dims(b, 1)).ravel()
    dtype = np.result_type(str(a.dtype), str(b.dtype)).type

    def of_matrices(a: Any, b: Any) -> Any:
        if a.shape[1] != b.shape[0]:
            raise ValueError("the shapes of the two sides of @ do not match")
        out = np.zeros((a.shape[0], b.shape[1]), dtype)
        for i in range(a.shape[0]):
            for k in range(b.shape[0]):
                for j in range(b.shape[1]):
                    out[i, j] += a[i, k] * b[k, j]
        return out

    return of_matrices


@generic
def array(values: Any) -> Any:
    """`np.array`, of an array too, which it copies, and of a list or tuple of arrays."""

    def stacked(values: Any) -> Any:
        out = np.empty((len(values),) + values[0].shape, values[0].dtype)  # noqa: RUF005
        for index, row in enumerate(values):
            if row.shape != out.shape[1:]:
                raise ValueError("the rows of an array differ in shape")
            out[index] = row
        return out

    if isinstance(values, types.Array):
        return lambda values: values.copy()
    if isinstance(values, types.BaseTuple) and len(values) and isinstance(values[0], types.Array):
        return lambda values: np.stack(values)
    of_arrays = isinstance(values, types.List) and isinstance(values.dtype, types.Array)
    return stacked if of_arrays else lambda values: np.array(values)


@generic
def typed_array(values: Any, dtype: Any) -> Any:
    return lambda values, dtype: array(values).astype(dtype)


@generic
def beside(values: Any, other: Any) -> Any:
    """A list that is one side of an operator, as an array if the other side is an array or a float."""
    return (
        (lambda values, other: array(values))
        if isinstance(other, types.Array | types.Float)
        else lambda values, other: values
    )


@functools.cache
def spread(count: int) -> Any:
    """What turns the `p` of `f(*p)` into a tuple, which is all that numba can spread."""

    def of_array(values: Any) -> Any:
        if len(values) != count:
            raise TypeError("a function was given the wrong number of arguments")
        return to_fixed_tuple(np.asarray(values), count)

    return generic(
        lambda values: (lambda values: values) if isinstance(values, types.BaseTuple) else of_array
    )


@generic
def dot(a: Any, b: Any) -> Any:
    """`np.dot`, of integers and of numbers too."""
    numbers = isinstance(a, SCALARS) or isinstance(b, SCALARS)
    return (lambda a, b: a * b) if numbers else lambda a, b: product(a, b)


@generic
def inner(a: Any, b: Any) -> Any:
    return lambda a, b: product(a, b.T)


@generic
def norm(values: Any) -> Any:
    """`np.linalg.norm`, of integers and numbers too."""
    if isinstance(values, SCALARS):
        return lambda values: abs(1.0 * values)
    whole = not isinstance(values.dtype, types.Float | types.Complex)
    return (lambda values: np.linalg.norm(1.0 * values)) if whole else lambda values: np.linalg.norm(values)


@generic
def polyval(coefficients: Any, x: Any) -> Any:
    def horner(coefficients: Any, x: Any) -> Any:
        total = 0.0 * x
        for each in np.asarray(coefficients):
            total = total * x + each
        return total

    return horner


@generic
def tile(values: Any, times: Any) -> Any:
    """`np.tile`, for a row."""
    if isinstance(times, types.Integer) and getattr(values, "ndim", None) == 1:
        return lambda values, times: values[np.arange(values.size * times) % values.size]
    return None


@generic
def atleast_1d(values: Any) -> Any:
    return (
        (lambda values: np.array([values]))
        if isinstance(values, SCALARS)
        else lambda values: np.atleast_1d(values)
    )


@generic
def column(values: Any) -> Any:
    """The first operand of a ufunc's `outer`, for a row as the second."""
    return lambda values: np.expand_dims(np.asarray(values), -1)


@generic
def row(values: Any) -> Any:
    return (lambda values: values) if getattr(values, "ndim", None) == 1 else None


@generic
def logarithm(x: Any, base: Any) -> Any:
    return lambda x, base: math.log(x) / math.log(base)


@generic
def distance(p: Any, q: Any) -> Any:
    return lambda p, q: norm(np.asarray(p) - np.asarray(q))


@generic
def factorial(n: Any) -> Any:
    def exactly(n: Any) -> Any:
        if n < 0:
            raise ValueError("factorial() not defined for negative values")
        total = 1
        for each in range(2, n + 1):
            total *= arithmetic.factor(total, each)
        return total

    return exactly if isinstance(n, types.Integer) else None


@generic
def flattened(values: Any, mask: Any) -> Any:
    """An array and its index, both flat if the index is a mask of several axes."""

    def flat(values: Any, mask: Any) -> Any:
        if values.shape != mask.shape:
            raise IndexError("a mask does not have its array's shape")
        return values.reshape(-1), mask.ravel()

    deep = isinstance(mask, types.Array) and mask.ndim == getattr(values, "ndim", 0) > 1
    # Any other layout has no flat view, and numba would only say so when the line is reached.
    fits = deep and mask.dtype == types.boolean and values.layout == "C"
    return flat if fits else lambda values, mask: (values, mask)


@generic
def apart(target: Any, operand: Any) -> Any:
    """The right side of `target -= operand`, copied if it may lie within the target, as NumPy does."""

    def copied_if_near(target: Any, operand: Any) -> Any:
        reach = 0
        for axis in range(target.ndim):
            reach += abs(target.strides[axis]) * target.shape[axis]
        for axis in range(operand.ndim):
            reach += abs(operand.strides[axis]) * operand.shape[axis]
        near = abs(np.int64(target.ctypes.data) - np.int64(operand.ctypes.data)) <= reach
        return operand.copy() if near else operand

    arrays = isinstance(target, types.Array) and isinstance(operand, types.Array)
    return copied_if_near if arrays else lambda target, operand: operand


BUILTINS = {
    any: generic(lambda values: lambda values: np.any(np.asarray(values))),
    all: generic(lambda values: lambda values: np.all(np.asarray(values))),
}
# What stands for a library's function when it is given so many arguments.
FUNCTIONS: dict[tuple[Any, int], Any] = {
    (np.array, 1): array,
    (np.array, 2): typed_array,
    (np.dot, 2): dot,
    (np.matmul, 2): product,
    (np.inner, 2): inner,
    (np.linalg.norm, 1): norm,
    (np.polyval, 2): polyval,
    (np.tile, 2): tile,
    (np.atleast_1d, 1): atleast_1d,
    (math.log, 2): logarithm,
    (math.dist, 2): distance,
    (math.factorial, 1): factorial,
}

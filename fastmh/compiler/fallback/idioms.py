"""NumPy that people write every day, and that numba refuses or misreads."""

from typing import Any

import numpy as np
from numba.core import types

from fastmh.compiler.fallback.generic import generic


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
    """`np.array`, of an array too, which it copies."""
    return (
        (lambda values: values.copy()) if isinstance(values, types.Array) else lambda values: np.array(values)
    )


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

"""How the compiled generator's methods are defined, and those for integers, shuffles and correlated normals.

Each method draws the values that NumPy does, apart from `multivariate_normal` and narrow integers, and
raises what NumPy raises. For types that NumPy refuses there is no method, so that the move runs in Python.
"""

import functools
import math
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import overload_method
from numba.np.numpy_support import as_dtype, from_dtype
from numba.np.random import generator_methods
from numba.np.random.generator_core import next_uint32, next_uint64
from numba.np.random.random_methods import random_interval
from numpy.exceptions import AxisError
from numpy.linalg import LinAlgError

from fastmh.compiler.fallback.generator import HALF, LOW_HALF, MARK, GeneratorType
from fastmh.compiler.fallback.generic import INLINING, SCALARS, generic, inlined
from fastmh.simd.words import wide_product

ONE = np.uint64(1)


def method(name: str) -> Any:
    return overload_method(GeneratorType, name, strict=False, jit_options=INLINING)


@generic
def _flat(parameter: Any, shape: Any) -> Any:
    """A number as it is, and anything else broadcast to this shape and flattened."""

    def broadcast(parameter: Any, shape: Any) -> Any:
        array = np.asarray(parameter)
        return array.ravel() if array.shape == shape else np.broadcast_to(array, shape).copy().ravel()

    return (lambda parameter, shape: parameter) if isinstance(parameter, SCALARS) else broadcast


@generic
def _at(flat: Any, i: Any) -> Any:
    """An element of what `_flat` gave."""
    return (lambda flat, i: flat) if isinstance(flat, SCALARS) else lambda flat, i: flat[i]


@generic
def variates(check: Any, draw: Any, rng: Any, a: Any, b: Any, c: Any, size: Any, dtype: Any) -> Any:
    """`check(a, b, c)` and `draw(rng, a, b, c)`, broadcast over the parameters and `size` as NumPy does."""

    def one(check: Any, draw: Any, rng: Any, a: Any, b: Any, c: Any, size: Any, dtype: Any) -> Any:
        check(a, b, c)
        return dtype(draw(rng, a, b, c))

    def alike(check: Any, draw: Any, rng: Any, a: Any, b: Any, c: Any, size: Any, dtype: Any) -> Any:
        check(a, b, c)
        out = np.empty(size, dtype)
        for i in range(out.size):
            out.flat[i] = draw(rng, a, b, c)
        return out

    def varied(check: Any, draw: Any, rng: Any, a: Any, b: Any, c: Any, size: Any, dtype: Any) -> Any:
        out = np.empty(size, dtype)
        flat_a, flat_b, flat_c = _flat(a, out.shape), _flat(b, out.shape), _flat(c, out.shape)
        for i in range(out.size):
            given = _at(flat_a, i), _at(flat_b, i), _at(flat_c, i)
            check(*given)
            out.flat[i] = draw(rng, *given)
        return out

    def broadcast(check: Any, draw: Any, rng: Any, a: Any, b: Any, c: Any, size: Any, dtype: Any) -> Any:
        shape = np.broadcast_shapes(np.shape(a), np.shape(b), np.shape(c))
        return variates(check, draw, rng, a, b, c, shape, dtype)

    if all(isinstance(each, SCALARS) for each in (a, b, c)):
        return one if size == types.none else alike
    return broadcast if size == types.none else varied


@inlined
def unchecked(a: Any, b: Any, c: Any) -> None:
    pass


@generic
def truncated(number: Any) -> Any:
    """`int(number)`, with Python's exceptions."""

    def of_float(number: Any) -> Any:
        if math.isnan(number):
            raise ValueError("cannot convert float NaN to integer")
        if not abs(number) < 2.0**63:
            raise OverflowError("the number is too large for an integer")
        return np.int64(number)

    return of_float if isinstance(number, types.Float) else lambda number: number


@inlined
def up_to(rng: Any, most: Any) -> Any:
    """Uniform on 0, ..., most, by Lemire's multiplication and rejection."""
    count = np.uint64(most) + ONE
    if most == 0:
        return np.int64(0)
    if np.uint64(most) <= LOW_HALF:
        while True:
            product = np.uint64(next_uint32(rng)) * count
            if product & LOW_HALF >= count or product & LOW_HALF >= MARK % count:
                return np.int64(product >> HALF)
    if count == 0:
        return np.int64(next_uint64(rng))
    while True:
        high, low = wide_product(next_uint64(rng), count)
        if low >= count or low >= (~count + ONE) % count:
            return np.int64(high)


@functools.cache
def _in_range(dtype: np.dtype) -> Any:
    least, most = (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))

    @inlined
    def draw(rng: Any, low: Any, high: Any, endpoint: Any) -> Any:
        first, end = truncated(low), truncated(high)
        if first > end or (first == end and not endpoint):
            raise ValueError("low >= high")
        # Unsigned differences wrap round, and so are exact between any two integers that are in order.
        span = np.uint64(end) - np.uint64(first) - np.uint64(not endpoint)
        if not (least <= first <= most and span <= np.uint64(most) - np.uint64(first)):
            raise ValueError("low or high is out of bounds for the dtype")
        return np.int64(first) + up_to(rng, np.int64(span))

    return draw


def known(kind: Any) -> Any:
    """The value of an argument that is left out or literal, and otherwise its type."""
    return kind.value if isinstance(kind, types.Omitted) else getattr(kind, "literal_value", kind)


def absent(kind: Any) -> bool:
    return known(kind) in (None, types.none)


def dtype_of(kind: Any) -> Any:
    """numba's type for the numbers that a `dtype` argument asks for."""
    given = getattr(kind, "typing_key", known(kind))
    return from_dtype(np.dtype(given)) if isinstance(given, type) else getattr(given, "instance_type", None)


@generic
def _ends(low: Any, high: Any) -> Any:
    """A single bound is the upper one."""
    return (lambda low, high: (0, low)) if absent(high) else lambda low, high: (low, high)


@method("integers")
def _integers(
    rng: Any, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: Any = False
) -> Any:
    if not isinstance(dtype_of(dtype), types.Integer | types.Boolean):
        return None
    draw = _in_range(as_dtype(dtype_of(dtype)))

    def one(
        rng: Any, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: Any = False
    ) -> Any:
        first, end = _ends(low, high)
        return dtype(draw(rng, first, end, endpoint))

    def many(
        rng: Any, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: Any = False
    ) -> Any:
        first, end = _ends(low, high)
        # The bounds are checked with each draw, since NumPy allows any bounds when there is none.
        return variates(unchecked, draw, rng, first, end, endpoint, size, dtype)

    return (
        one
        if absent(size) and isinstance(low, SCALARS) and (absent(high) or isinstance(high, SCALARS))
        else many
    )


@inlined
def _shuffle_items(rng: Any, x: Any, axis: int = 0) -> None:
    for i in range(len(x) - 1, 0, -1):
        j = np.int64(random_interval(rng, i))
        x[i], x[j] = x[j], x[i]


@method("shuffle")
def _shuffle(rng: Any, x: Any, axis: Any = 0) -> Any:
    def in_a_list(rng: Any, x: Any, axis: Any = 0) -> None:
        if axis != 0:
            raise NotImplementedError("only an array can be shuffled along an axis")
        _shuffle_items(rng, x)

    def in_an_array(rng: Any, x: Any, axis: Any = 0) -> None:
        if not -x.ndim <= axis < x.ndim:
            raise AxisError("the axis of rng.shuffle is out of bounds")
        shuffle(rng, x, axis)

    if isinstance(x, types.List):
        return in_a_list
    numbas = generator_methods.NumPyRandomGeneratorType_shuffle
    shuffle = _shuffle_items if x.ndim == 1 else inlined(numbas(rng, x, axis))
    return in_an_array


@method("multivariate_normal")
def _multivariate_normal(rng: Any, mean: Any, cov: Any) -> Any:
    def draw(rng: Any, mean: Any, cov: Any) -> Any:
        out, rest = np.asarray(mean).astype(np.float64), np.asarray(cov).astype(np.float64)
        if out.ndim != 1 or out.size == 0 or rest.shape != (out.size, out.size):
            raise ValueError("mean must be a vector, and cov a square matrix of the same length")
        for each in rest.flat:
            if math.isnan(each):
                raise LinAlgError("the covariance holds NaN")
        # Cholesky's factorisation, a column at a time. What rounding leaves of a singular matrix is dropped.
        for j in range(out.size):
            noise, pivot, rounding = rng.standard_normal(), rest[j, j], 1e-12 * abs(cov[j][j])
            if not pivot >= -1e4 * rounding:
                raise ValueError("the covariance is not positive semi-definite")
            for i in range(j, out.size if pivot > rounding else j):
                out[i] += rest[i, j] * noise / np.sqrt(pivot)
                for k in range(j + 1, i + 1):
                    rest[i, k] -= rest[i, j] * rest[k, j] / pivot
        return out

    return draw

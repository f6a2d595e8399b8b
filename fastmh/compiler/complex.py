"""Complex numbers while a function is recorded: pairs of real values, so that the graph stays real.

A part may be a number or an array, plain or symbolic. Only NumPy's operations are used on it.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.compiler.graph import NUMBERS, NotRecordable

Pair = tuple[Any, Any]
LARGEST_MULTIPLIED_POWER = 100  # NumPy, too, multiplies out whole powers below this


def is_complex(value: Any) -> bool:
    """Whether it is complex, or is a list or tuple that holds something complex."""
    if type(value) in (list, tuple):
        return any(map(is_complex, value))
    if isinstance(value, np.ndarray):
        return value.dtype.kind == "c"
    return isinstance(value, Complex | complex | np.complexfloating)


def _is_zero(part: Any) -> bool:
    return isinstance(part, float) and part == 0


def _pair(value: Any) -> Pair:
    """Its real and imaginary parts. One that is known to vanish may be a plain zero, whatever the shape."""
    if type(value) is Complex:
        return value.pair
    if type(value) in (list, tuple):
        real, imag = zip(*map(parts, value), strict=True)
        return np.stack(real), np.stack(imag)
    if not is_complex(value):
        return value, 0.0
    if np.ndim(value) == 0:
        return float(value.real), float(value.imag)
    return (value.real.astype(float) if value.real.any() else 0.0), value.imag.astype(float)


def parts(value: Any) -> Pair:
    """The real and imaginary parts of any value, both in its shape."""
    z = as_complex(value)
    return z.real, z.imag


def as_complex(value: Any) -> "Complex":
    return value if type(value) is Complex else Complex(*_pair(value))


def _times(x: Any, y: Any) -> Any:
    return 0.0 if _is_zero(x) or _is_zero(y) else x * y


def _multiply(z: Any, w: Any) -> "Complex":
    (a, b), (c, d) = _pair(z), _pair(w)
    # Zeros stay in the imaginary part, whose sign chooses the branch of a root or a logarithm.
    return Complex(_times(a, c) - _times(b, d), a * d + b * c)


def _divide(z: Any, w: Any) -> "Complex":
    (a, b), (c, d) = _pair(z), _pair(w)
    if _is_zero(d):
        return Complex(np.divide(a, c), np.divide(b, c))
    scale = abs(c) + abs(d)  # so that no square overflows
    u, v = c / scale, d / scale
    size = c * u + d * v
    return Complex((_times(a, u) + _times(b, v)) / size, (b * u - a * v) / size)


def _absolute(z: Any) -> Any:
    return np.hypot(*_pair(z))


def _angle(z: Any, deg: bool = False) -> Any:
    real, imag = _pair(z)
    return np.arctan2(imag, real) * (180 / math.pi if deg else 1)


def _conjugate(z: Any) -> "Complex":
    real, imag = _pair(z)
    return Complex(+real, -imag)


def _rect(size: Any, angle: Any) -> "Complex":
    return Complex(size * np.cos(angle), size * np.sin(angle))


def _exp(z: Any) -> "Complex":
    real, imag = _pair(z)
    return _rect(np.exp(real), imag)


def _log(z: Any) -> "Complex":
    return Complex(np.log(_absolute(z)), _angle(z))


def _sqrt(z: Any) -> "Complex":
    """The larger part comes first, and the other from it, so that nothing cancels."""
    real, imag = parts(z)
    large = np.sqrt((abs(real) + _absolute(z)) / 2)
    small = imag / np.where(large == 0, 1.0, 2 * large)
    return Complex(
        np.where(real >= 0, large, abs(small)), np.where(real >= 0, small, np.copysign(large, imag))
    )


def _whole_power(base: Any, exponent: int, multiply: Callable[[Any, Any], Any]) -> Any:
    if exponent == 1:
        return +base
    half = _whole_power(base, exponent // 2, multiply)
    return multiply(multiply(half, half), base) if exponent % 2 else multiply(half, half)


def _power(z: Any, exponent: Any) -> Any:
    if isinstance(exponent, NUMBERS):
        if exponent == 0:
            return np.ones(np.shape(z), complex)[()]
        if exponent == 0.5:
            return _sqrt(z)
        if float(exponent).is_integer() and abs(exponent) < LARGEST_MULTIPLIED_POWER:
            whole = _whole_power(z, abs(int(exponent)), _multiply)
            return _divide(1.0, whole) if int(exponent) < 0 else whole
    if not is_complex(exponent):
        return _rect(_absolute(z) ** exponent, _angle(z) * exponent)
    return _exp(_log(z) * exponent)


def _tanh(z: Any) -> "Complex":
    """By the addition theorem, which does not overflow as sinh / cosh would."""
    real, imag = _pair(z)
    t, s = np.tanh(real), np.tan(imag)
    return _divide(Complex(t, s), Complex(1.0, t * s))


def _of_parts(real: Callable[..., Any], imag: Callable[..., Any]) -> Callable[[Any], "Complex"]:
    return lambda z: Complex(real(*_pair(z)), imag(*_pair(z)))


def _partwise(operation: Callable[..., Any]) -> Callable[..., "Complex"]:
    return lambda *values: Complex(*map(operation, *map(_pair, values)))


def _linear(function: Callable[..., Any]) -> Callable[..., "Complex"]:
    """A function that is linear in its first argument acts on each part alone."""

    def apply(z: Any, *args: Any, **keywords: Any) -> "Complex":
        if is_complex([*args, *keywords.values()]):
            raise NotRecordable(f"it gives {function.__name__} a second complex argument")
        return Complex(*(function(part, *args, **keywords) for part in parts(z)))

    return apply


def _joining(function: Callable[..., Any]) -> Callable[..., "Complex"]:
    return lambda arrays, *args, **keywords: Complex(
        *(function(each, *args, **keywords) for each in zip(*map(parts, arrays), strict=True))
    )


def _multilinear(function: Callable[..., Any]) -> Callable[..., Any]:
    """A product, such as `np.dot`, is multiplied out, one complex factor at a time."""

    def apply(*args: Any, **keywords: Any) -> Any:
        at = next((index for index, arg in enumerate(args) if is_complex(arg)), None)
        if at is None:
            return function(*args, **keywords)
        first, second = (apply(*args[:at], part, *args[at + 1 :], **keywords) for part in parts(args[at]))
        if type(first) is not Complex:
            return Complex(first, second)
        return Complex(first.real - second.imag, first.imag + second.real)

    return apply


def _where(condition: Any, yes: Any, no: Any) -> "Complex":
    return Complex(*(np.where(condition, *both) for both in zip(parts(yes), parts(no), strict=True)))


def _prod(z: Any, axis: Any = None) -> Any:
    return functools.reduce(_multiply, np.ravel(z) if axis is None else np.moveaxis(z, axis, 0))


def _solve(matrix: Any, right: Any) -> "Complex":
    """As a real system of twice the size."""
    (a, b), size = parts(matrix), len(matrix)
    if np.ndim(matrix) != 2:
        raise NotRecordable("it solves a stack of complex systems")
    doubled = np.concatenate([np.concatenate([a, -b], 1), np.concatenate([b, a], 1)])
    found = np.linalg.solve(doubled, np.concatenate(parts(right)))
    return Complex(found[:size], found[size:])


def _matrix_power(matrix: Any, exponent: int) -> Any:
    base = np.linalg.inv(matrix) if exponent < 0 else matrix
    return _whole_power(base, abs(exponent), np.matmul) if exponent else np.eye(len(matrix), dtype=complex)


def _norm(z: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord in (2, -2, "nuc") and np.ndim(z) > 1 and not isinstance(axis, int):
        raise NotRecordable("it takes a norm that needs singular values")
    return np.linalg.norm(_absolute(z), ord, axis, keepdims)


_UFUNCS: dict[str, Callable[..., Any]] = {
    "add": _partwise(operator.add),
    "subtract": _partwise(operator.sub),
    "negative": _partwise(operator.neg),
    "positive": _partwise(operator.pos),
    "multiply": _multiply,
    "divide": _divide,
    "reciprocal": lambda z: _divide(1.0, z),
    "square": lambda z: _multiply(z, z),
    "power": _power,
    "matmul": _multilinear(np.matmul),
    "absolute": _absolute,
    "conjugate": _conjugate,
    "sqrt": _sqrt,
    "exp": _exp,
    "log": _log,
    "log10": lambda z: _divide(_log(z), math.log(10)),
    "sin": _of_parts(lambda a, b: np.sin(a) * np.cosh(b), lambda a, b: np.cos(a) * np.sinh(b)),
    "cos": _of_parts(lambda a, b: np.cos(a) * np.cosh(b), lambda a, b: -np.sin(a) * np.sinh(b)),
    "sinh": _of_parts(lambda a, b: np.sinh(a) * np.cos(b), lambda a, b: np.cosh(a) * np.sin(b)),
    "cosh": _of_parts(lambda a, b: np.cosh(a) * np.cos(b), lambda a, b: np.sinh(a) * np.sin(b)),
    "tanh": _tanh,
    "tan": lambda z: _multiply(_tanh(z * 1j), -1j),
    "equal": lambda z, w: np.logical_and(*map(np.equal, parts(z), parts(w))),
    "not_equal": lambda z, w: np.logical_or(*map(np.not_equal, parts(z), parts(w))),
    "isfinite": lambda z: np.logical_and(*map(np.isfinite, parts(z))),
    "isnan": lambda z: np.logical_or(*map(np.isnan, parts(z))),
    "isinf": lambda z: np.logical_or(*map(np.isinf, parts(z))),
}

_LINEAR: tuple[Any, ...] = (
    *(np.sum, np.mean, np.cumsum, np.diff, np.trace, np.trapezoid, np.copy, np.take, np.tile, np.repeat),
    *(np.reshape, np.ravel, np.transpose, np.swapaxes, np.moveaxis, np.squeeze, np.expand_dims, np.roll),
    *(np.flip, np.diag, np.diagonal, np.triu, np.tril, np.broadcast_to, np.atleast_1d, np.atleast_2d),
    *(np.zeros_like, np.empty_like, np.fft.fftshift, np.fft.ifftshift),
)
_PRODUCTS: tuple[Any, ...] = (np.dot, np.inner, np.outer, np.kron, np.tensordot, np.einsum, np.convolve)
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{function: _linear(function) for function in _LINEAR},
    **{function: _multilinear(function) for function in _PRODUCTS},
    **{each: _joining(each) for each in (np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack)},
    np.real: lambda z: parts(z)[0],
    np.imag: lambda z: parts(z)[1],
    np.angle: _angle,
    np.where: _where,
    np.prod: _prod,
    np.append: lambda z, w: np.concatenate([np.ravel(as_complex(z)), np.ravel(as_complex(w))]),
    np.var: lambda z, *args, **keywords: sum(np.var(part, *args, **keywords) for part in parts(z)),
    np.vdot: lambda z, w: np.sum(np.conj(np.ravel(z)) * np.ravel(w)),
    np.polyval: lambda coefficients, z: functools.reduce(lambda total, c: total * z + c, coefficients, 0.0),
    np.linalg.norm: _norm,
    np.linalg.solve: _solve,
    np.linalg.inv: lambda matrix: _solve(matrix, np.eye(len(matrix))),
    np.linalg.matrix_power: _matrix_power,
    np.shape: lambda z: z.shape,
    np.ndim: lambda z: z.ndim,
    np.size: lambda z: z.size,
    np.iscomplexobj: lambda z: True,
}


def _of_constants(function: Any, name: str, args: Any, keywords: Any) -> Any:
    """Any other function serves as long as its arguments hold no symbols."""
    try:
        plain = [np.asarray(arg, complex) if is_complex(arg) else arg for arg in args]
    except NotRecordable:
        raise NotRecordable(f"it calls {name} on complex variables") from None
    if not any(type(arg) is Complex for arg in args):
        raise NotRecordable(f"it calls {name} on complex numbers and variables")
    return function(*plain, **keywords)


def complex_ufunc(ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **keywords: Any) -> Any:
    """A ufunc of which some input is complex."""
    inputs = tuple(as_complex(each) if type(each) in (list, tuple) else each for each in inputs)
    if method == "outer":
        first, second = inputs
        method, inputs = "__call__", (np.reshape(first, np.shape(first) + (1,) * np.ndim(second)), second)
    if ufunc is np.add and method in ("reduce", "accumulate"):
        result = _linear(getattr(ufunc, method))(*inputs, **keywords)
    elif method == "__call__" and ufunc.__name__ in _UFUNCS and not keywords:
        result = _UFUNCS[ufunc.__name__](*inputs)
    else:
        result = _of_constants(getattr(ufunc, method), ufunc.__name__, inputs, keywords)
    if out is None:
        return result
    if type(result) is Complex and type(out[0]) is not Complex:
        raise NotRecordable("it writes complex values to an array of plain numbers")
    out[0][...] = result
    return out[0]


def complex_function(function: Any, args: Any, keywords: Any) -> Any:
    """One of NumPy's other functions, of which some argument is complex."""
    if function not in FUNCTIONS:
        return _of_constants(function, function.__name__, args, keywords)
    return FUNCTIONS[function](*args, **keywords)


def _operators(ufunc: np.ufunc) -> tuple[Any, Any, Any]:
    """An operator, its reflection, and its form in place."""
    return (
        lambda z, other: complex_ufunc(ufunc, "__call__", z, other),
        lambda z, other: complex_ufunc(ufunc, "__call__", other, z),
        lambda z, other: complex_ufunc(ufunc, "__call__", z, other, out=(z,) if z.shape else None),
    )


def _method(function: Any) -> Any:
    return lambda z, *args, **keywords: function(z, *args, **keywords)


class Complex:
    """A complex number or array. It takes its parts as they are, so a view of it is a view of both."""

    dtype = np.dtype(complex)

    def __init__(self, real: Any, imag: Any) -> None:
        self.shape = np.broadcast_shapes(np.shape(real), np.shape(imag))
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.pair = real, imag
        if not (_is_zero(real) or _is_zero(imag)):
            self._filled()

    def _filled(self) -> Pair:
        """Give both parts the whole shape."""
        real, imag = self.pair
        self.pair = (
            real if np.shape(real) == self.shape else np.where(True, real, imag),
            imag if np.shape(imag) == self.shape else np.where(True, imag, real),
        )
        return self.pair

    real = property(lambda z: z._filled()[0], lambda z, value: operator.setitem(z.real, ..., value))
    imag = property(lambda z: z._filled()[1], lambda z, value: operator.setitem(z.imag, ..., value))
    T = property(np.transpose)

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __eq__, __ne__ = _method(np.equal), _method(np.not_equal)
    __neg__, __pos__, __abs__ = _method(np.negative), _method(np.positive), _absolute
    conj = conjugate = _conjugate
    sum, mean, prod, cumsum, dot, trace = map(
        _method, (np.sum, np.mean, np.prod, np.cumsum, np.dot, np.trace)
    )
    ravel, squeeze, swapaxes, diagonal = map(_method, (np.ravel, np.squeeze, np.swapaxes, np.diagonal))
    copy = __pos__

    def flatten(self) -> "Complex":
        return +self.ravel()

    def reshape(self, *shape: Any) -> "Complex":
        return Complex(self.real.reshape(*shape), self.imag.reshape(*shape))

    def transpose(self, *axes: Any) -> "Complex":
        return Complex(self.real.transpose(*axes), self.imag.transpose(*axes))

    def astype(self, dtype: Any) -> Any:
        return +self if np.dtype(dtype) == complex else self.real.astype(dtype)

    def __len__(self) -> int:
        return len(self.real)

    def __iter__(self) -> Any:
        return map(Complex, self.real, self.imag)

    def __getitem__(self, index: Any) -> "Complex":
        return Complex(self.real[index], self.imag[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        self.real[index], self.imag[index] = parts(value)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __array__(self, *args: Any, **keywords: Any) -> Any:
        made = np.empty(self.shape, complex)
        made.real, made.imag = (np.asarray(part, float) for part in self.pair)
        return made

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        return complex_ufunc(ufunc, method, *inputs, **keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        return complex_function(function, args, keywords)


def _is_plain(values: tuple[Any, ...]) -> bool:
    return all(isinstance(value, int | float | complex | np.generic | str) for value in values)


class _ComplexType(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, complex) or (type(value) is Complex and not value.shape)

    def __call__(cls, *args: Any) -> Any:
        if _is_plain(args):
            return complex(*args)
        if len(args) == 1:
            return as_complex(args[0])
        return args[0] + 1j * args[1] if is_complex(args) else Complex(*args)


class ComplexType(metaclass=_ComplexType):
    """What stands for `complex` and `np.complex128`."""

    dtype = np.dtype(complex)


_CMATH: dict[str, Callable[..., Any]] = {
    "phase": _angle,
    "polar": lambda z: (_absolute(z), _angle(z)),
    "rect": _rect,
    "log": lambda z, base=None: _log(z) if base is None else _log(z) / _log(base),
}


def cmath_version(function: Any) -> Callable[..., Any]:
    """What stands for a function of `cmath`, which takes a real argument as complex too."""

    def call(*args: Any) -> Any:
        if _is_plain(args):
            return function(*args)
        if function.__name__ in _CMATH:
            return _CMATH[function.__name__](*args)
        return getattr(np, function.__name__)(*map(as_complex, args))

    return call

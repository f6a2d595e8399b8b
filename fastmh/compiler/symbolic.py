"""NumPy's ufuncs and array functions, for symbols. What is missing only sends a function to numba."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.compiler.complex import Complex, as_complex, complex_function, complex_ufunc, is_complex
from fastmh.compiler.graph import NotRecordable, Symbol, TooLarge, choose, is_boolean
from fastmh.compiler.operations import OPERATIONS

LARGEST_ARRAY = 250_000
LARGEST_FLOAT = float(np.finfo(float).max)


def _operation(name: str) -> Callable[..., Any]:
    return lambda *operands: next(each for each in operands if type(each) is Symbol).graph.apply(
        name, *operands
    )


def _extreme(name: str, logical: str) -> Callable[..., Any]:
    """`minimum` or `maximum`. Of two booleans it gives a boolean, which NumPy adds differently."""
    return lambda x, y: _operation(logical if is_boolean(x) and is_boolean(y) else name)(x, y)


def _plain(value: Any) -> Any:
    """A NumPy scalar as Python's. Its own arithmetic with a symbol would call the ufunc again, for ever."""
    return value.item() if isinstance(value, np.generic) else value


def _power(x: Any, y: Any) -> Any:
    return x**y if type(x) is Symbol else y.__rpow__(x)


def as_number(x: Any) -> Any:
    """A condition as a number."""
    return choose(x, 1.0, 0.0) if type(x) is Symbol and x.is_condition else x


UFUNCS: dict[str, Callable[..., Any]] = {name: _operation(name) for name in OPERATIONS} | {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "minimum": _extreme("minimum", "logical_and"),
    "maximum": _extreme("maximum", "logical_or"),
    "positive": operator.pos,
    "conjugate": operator.pos,
    "fabs": abs,
    "power": _power,
    "float_power": _power,
    "reciprocal": lambda x: 1.0 / x,
    "ceil": lambda x: -np.floor(-x),
    "trunc": lambda x: np.copysign(np.floor(abs(x)), x),
    "sign": lambda x: choose(x > 0, 1.0, choose(x < 0, -1.0, abs(x))),
    "clip": lambda x, low, high: np.minimum(np.maximum(x, low), high),
    "deg2rad": lambda x: x * (math.pi / 180),
    "radians": lambda x: x * (math.pi / 180),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
}


def is_symbolic(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(type(each) is Symbol for each in value.view(np.ndarray).flat)
    return type(value) in (Symbol, Complex) or (type(value) in (list, tuple) and any(map(is_symbolic, value)))


def as_objects(value: Any) -> np.ndarray:
    if isinstance(value, np.ndarray) and value.size > LARGEST_ARRAY:
        raise TooLarge
    return np.asarray(value, object)


def _numbers(value: Any) -> Any:
    """Arrays of objects that hold no symbol, as ordinary arrays."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return np.array(value.tolist()).reshape(value.shape)
    return type(value)(map(_numbers, value)) if type(value) in (list, tuple) else value


def adopt(value: Any) -> Any:
    """View an array of objects as `Symbols`, so that NumPy hands its operations to us."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return value.view(Symbols) if value.ndim else value[()]
    return type(value)(map(adopt, value)) if type(value) in (list, tuple) else value


def _is_pairwise(array: np.ndarray, axis: Any = 0, keepdims: bool = False, **others: Any) -> bool:
    """Whether NumPy's sum is not simply from left to right."""
    if others or array.size < 8:
        return False
    return axis is None or (axis in (-1, array.ndim - 1) and array.shape[-1] >= 8)


def _sums(array: np.ndarray, axis: Any = 0, keepdims: bool = False) -> np.ndarray:
    """Each sum as one node, so that `precision.settle` can keep NumPy's order of addition if that matters."""
    rows = array.reshape(-1, array.size if axis is None else array.shape[-1])
    totals = np.array([_operation("sum")(*row) if is_symbolic(row) else sum(row) for row in rows], object)
    kept = (1,) * array.ndim if axis is None else (*array.shape[:-1], 1)
    return totals.reshape(kept if keepdims else () if axis is None else kept[:-1])


def _array_ufunc(
    self: Any, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **keywords: Any
) -> Any:
    if is_complex(inputs) and is_symbolic((inputs, out)):
        return complex_ufunc(ufunc, method, *inputs, out=out, **keywords)
    if keywords.pop("dtype", None) not in (None, float, object) or keywords.pop("where", True) is not True:
        raise NotRecordable(f"it calls {ufunc.__name__} with a dtype or a mask")
    if not is_symbolic(inputs):
        result = getattr(ufunc, method)(*_numbers(inputs), **keywords)
        result = (
            adopt(result.astype(object))
            if isinstance(result, np.ndarray) and result.dtype == float
            else result
        )
    elif ufunc is np.matmul:
        result = _product(np.matmul, *inputs)
    elif ufunc.__name__ not in UFUNCS or method not in ("__call__", "reduce", "accumulate", "outer"):
        raise NotRecordable(f"it calls {ufunc.__name__}")
    else:
        symbolic = UFUNCS[ufunc.__name__]

        def each(*operands: Any) -> Any:
            if Symbol in map(type, operands):
                return symbolic(*map(_plain, operands))
            return ufunc(*operands).item()

        if method == "__call__" and not any(isinstance(value, np.ndarray | list | tuple) for value in inputs):
            return each(*inputs)
        arrays = [as_objects(value) for value in inputs]
        shapes = [array.shape for array in arrays]
        if math.prod(sum(shapes, ()) if method == "outer" else np.broadcast_shapes(*shapes)) > LARGEST_ARRAY:
            raise TooLarge
        if ufunc is np.add and method in ("reduce", "accumulate"):
            arrays = [np.asarray(np.frompyfunc(as_number, 1, 1)(arrays[0]), object)]
        if ufunc is np.add and method == "reduce" and _is_pairwise(arrays[0], **keywords):
            result = _sums(arrays[0], **keywords)
        else:
            # An identity, even none, tells NumPy that the reduction may span several axes.
            result = getattr(np.frompyfunc(each, ufunc.nin, 1, identity=None), method)(*arrays, **keywords)
    if out is None:
        return adopt(result)
    if out[0].dtype != object:
        raise NotRecordable("it writes to an array of plain numbers")
    out[0][...] = result
    return out[0]


def _product(function: Callable[..., Any], first: Any, second: Any) -> Any:
    first, second = as_objects(first), as_objects(second)
    if first.size * second.size // max((1, *first.shape[-1:])) > LARGEST_ARRAY:
        raise TooLarge
    return adopt(function(first, second))


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = adopt(as_objects(x))
    if ord is not None and (ord not in (1, 2) or (axis is None and x.ndim > 1) or isinstance(axis, tuple)):
        raise NotRecordable("it takes an unusual norm")
    total = np.sum(abs(x) if ord == 1 else x**2, axis=axis, keepdims=keepdims)
    return total if ord == 1 else np.sqrt(total)


def _mean(x: Any, axis: Any = None, keepdims: Any = False) -> Any:
    x = adopt(np.atleast_1d(as_objects(x)))
    total = np.add.reduce(x, axis=axis, keepdims=keepdims)
    return total / (x.size // np.size(total))


def _variance(x: Any, axis: Any = None, ddof: int = 0) -> Any:
    x = adopt(as_objects(x))
    total = np.add.reduce((x - _mean(x, axis, True)) ** 2, axis=axis)
    return total / (x.size // np.size(total) - ddof)


def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = LARGEST_FLOAT, neginf: Any = -LARGEST_FLOAT) -> Any:
    """NumPy's own leaves an array of objects as it is."""
    return np.where(x != x, nan, np.where(x == math.inf, posinf, np.where(x == -math.inf, neginf, x)))


class _Ranked:
    """A value that compares as NumPy sorts, with NaN above everything."""

    def __init__(self, value: Any) -> None:
        self.value = _plain(value)

    def __lt__(self, other: "_Ranked") -> bool:
        x, y = self.value, other.value
        return bool((x < y) | ((x == x) & (y != y)))


def _ranked(values: Any) -> np.ndarray:
    return np.asarray(np.frompyfunc(_Ranked, 1, 1)(as_objects(values)), object)


def _by_rank(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda values, *args, **keywords: function(_ranked(values), *args, **keywords)


def _sort(values: Any, axis: Any = -1, **keywords: Any) -> Any:
    order = np.argsort(_ranked(values), axis, **keywords)
    return adopt(np.take_along_axis(as_objects(values), order, axis))


def _median(values: Any) -> Any:
    ordered = _sort(np.ravel(as_objects(values)))
    middle = _mean(ordered[(ordered.size - 1) // 2 : ordered.size // 2 + 1])
    return choose(ordered[-1] != ordered[-1], math.nan, middle)


def _unless_symbolic(function: Callable[..., Any]) -> Callable[..., Any]:
    def of_numbers(*args: Any, **keywords: Any) -> Any:
        if is_symbolic([*args, *keywords.values()]):
            raise NotRecordable(f"{function.__name__} overlooks NaN in an array of objects")
        return function(*_numbers(args), **keywords)

    return of_numbers


def _fold(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda x, axis=None: ufunc.reduce(adopt(np.atleast_1d(as_objects(x))) != 0, axis=axis)


# The functions that compare values. On an array of objects, NumPy's own would put NaN in the wrong place.
ORDERING: dict[Any, Callable[..., Any]] = {
    np.sort: _sort,
    np.median: _median,
    np.argsort: _by_rank(np.argsort),
    np.argpartition: _by_rank(np.argpartition),
    np.argmax: _by_rank(np.argmax),
    np.argmin: lambda values, *args, **keywords: np.argmax(_ranked(-as_objects(values)), *args, **keywords),
    np.searchsorted: lambda a, v, side="left": np.searchsorted(_ranked(a), _ranked(v), side),
    **{
        function: _unless_symbolic(function)
        for function in (np.partition, np.percentile, np.quantile, np.unique, np.digitize, np.lexsort)
    },
}

_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **ORDERING,
    np.where: lambda *operands: adopt(np.frompyfunc(choose, 3, 1)(*map(as_objects, operands))),
    np.dot: functools.partial(_product, np.dot),
    np.vdot: lambda x, y: _product(np.dot, np.ravel(x), np.ravel(y)),
    np.outer: lambda x, y: np.multiply.outer(np.ravel(x), np.ravel(y)),
    np.linalg.norm: _norm,
    np.mean: _mean,
    np.var: _variance,
    np.std: lambda *args, **keywords: np.sqrt(_variance(*args, **keywords)),
    np.any: _fold(np.logical_or),
    np.all: _fold(np.logical_and),
    np.nan_to_num: _nan_to_num,
    np.round: np.rint,
    np.around: np.rint,
}


def _array_function(self: Any, function: Any, types: Any, args: Any, keywords: Any) -> Any:
    if is_complex(args) and is_symbolic(args):
        return complex_function(function, args, keywords)
    if function in _FUNCTIONS:
        return _FUNCTIONS[function](*args, **keywords)
    if function.__module__ == "numpy.linalg" and not is_symbolic(args):
        return function(*_numbers(args), **keywords)
    return adopt(function._implementation(*args, **keywords))


def _method(function: Any) -> Any:
    return lambda *args, **keywords: _array_function(None, function, (), args, keywords)


class Symbols(np.ndarray):
    """An array of symbols and plain numbers. NumPy does the indexing and reshaping."""

    __array_ufunc__: Any = _array_ufunc
    __array_function__: Any = _array_function
    dot, mean, var, std = _method(np.dot), _method(np.mean), _method(np.var), _method(np.std)
    round, any, all = _method(np.round), _method(np.any), _method(np.all)
    argsort, argmax, argmin = _method(np.argsort), _method(np.argmax), _method(np.argmin)
    argpartition, searchsorted = _method(np.argpartition), _method(np.searchsorted)

    def sort(self, *args: Any, **keywords: Any) -> None:
        self[...] = _sort(self, *args, **keywords)

    def partition(self, kth: Any, axis: Any = -1, *args: Any, **keywords: Any) -> None:
        self.sort(axis)

    def astype(self, dtype: Any, *args: Any, **keywords: Any) -> Any:
        if np.dtype(dtype) in (float, object):
            return adopt(np.frompyfunc(as_number, 1, 1)(self.view(np.ndarray)))
        if np.dtype(dtype) == complex:
            return as_complex(self.astype(float))
        if is_symbolic(self):
            raise NotRecordable("it converts variables to integers")
        return _numbers(self).astype(dtype)


Symbol.__array_ufunc__, Symbol.__array_function__ = _array_ufunc, _array_function

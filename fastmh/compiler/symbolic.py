"""NumPy's ufuncs and array functions, for symbols. What is missing only sends a function to numba."""

import functools
import math
import operator
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from fastmh.compiler import linalg, reductions
from fastmh.compiler.arrays import (
    FEWEST_ELEMENTS,
    Objects,
    Symbols,
    adopt,
    as_number,
    as_objects,
    as_symbols,
    elementwise,
    is_symbolic,
)
from fastmh.compiler.complex import FUNCTIONS as COMPLEX_FUNCTIONS
from fastmh.compiler.complex import complex_function, complex_ufunc, is_complex
from fastmh.compiler.fourier import TRANSFORMS
from fastmh.compiler.graph import NotRecordable, Symbol, choose, is_boolean
from fastmh.compiler.moving import (
    CONVERTERS,
    CREATORS,
    MOVING,
    astype,
    convert,
    create,
    numbers,
    rearranging,
    roomy,
)
from fastmh.compiler.operations import OPERATIONS
from fastmh.compiler.picked import Picked

__all__ = ["ORDERING", "UFUNCS", "Symbols", "adopt", "as_number", "as_objects", "is_symbolic"]

MOST_EXPONENTS = 16  # in an array of them, for each to get its own products in place of a general power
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
    "logical_xor": lambda x, y: (x != 0) ^ (y != 0),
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
    "rad2deg": lambda x: x * (180 / math.pi),
    "degrees": lambda x: x * (180 / math.pi),
    "heaviside": lambda x, at_zero: choose(x == 0, at_zero, choose(x > 0, 1.0, choose(x < 0, 0.0, x))),
    "fmax": lambda x, y: choose(x != x, y, choose(y != y, x, np.maximum(x, y))),
    "fmin": lambda x, y: choose(x != x, y, choose(y != y, x, np.minimum(x, y))),
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
}


def _powers(base: Any, exponents: np.ndarray) -> Any:
    base, exponents = np.broadcast_arrays(as_symbols(base).as_floats().cells, exponents)
    result = Symbols(np.empty(base.shape))
    for exponent in np.unique(exponents).tolist():
        result[exponents == exponent] = Symbols(base[exponents == exponent]) ** exponent
    return result


def _call(ufunc: np.ufunc, *inputs: Any) -> Any:
    def symbolic(*operands: Any) -> Any:
        return UFUNCS[ufunc.__name__](*map(_plain, operands))

    if not any(isinstance(value, np.ndarray | Symbols | list | tuple) for value in inputs):
        return symbolic(*inputs)
    if ufunc is np.power and np.ndim(inputs[1]) and not is_symbolic(inputs[1]):
        exponents = np.asarray(inputs[1], float)
        many = math.prod(np.broadcast_shapes(np.shape(inputs[0]), exponents.shape)) >= FEWEST_ELEMENTS
        if many and len(np.unique(exponents)) <= MOST_EXPONENTS and not np.isnan(exponents).any():
            return _powers(inputs[0], exponents)
    return elementwise(symbolic, lambda *operands: ufunc(*operands).item(), *inputs)


def _outer(ufunc: np.ufunc, first: Any, second: Any) -> Any:
    return _call(ufunc, as_symbols(first)[(..., *[None] * np.ndim(second))], as_symbols(second))


_METHODS: dict[str, Callable[..., Any]] = {"__call__": _call, "outer": _outer, **reductions.METHODS}
_PRODUCTS: dict[str, Callable[..., Any]] = {
    "matmul": linalg.matmul,
    "vecdot": lambda a, b, axis=-1: np.sum(np.multiply(a, b), axis),
    "matvec": lambda a, b: linalg.matmul(a, as_symbols(b)[..., None])[..., 0],
}


def _put(result: Any, out: Any) -> Any:
    if out is None:
        return result
    if type(out) is not Symbols and out.dtype != object and is_symbolic(result):
        raise NotRecordable("it writes to an array of plain numbers")
    out[...] = result
    return out


def _of_numbers(function: Callable[..., Any], args: Any, keywords: Any) -> Any:
    return roomy(function(*numbers(args), **{name: numbers(each) for name, each in keywords.items()}))


def _array_ufunc(
    self: Any, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **keywords: Any
) -> Any:
    if Picked in map(type, inputs):
        return NotImplemented
    if is_complex(inputs) and is_symbolic((inputs, out)):
        return complex_ufunc(ufunc, method, *inputs, out=out, **keywords)
    if not is_symbolic([*inputs, *keywords.values()]):
        if out is not None and "where" in keywords:
            keywords["out"] = numbers(out)
        return _put(_of_numbers(getattr(ufunc, method), inputs, keywords), out and out[0])
    keywords.pop("subok", None)
    if ufunc is np.add and method == "reduce" and "where" in keywords:
        inputs = (np.where(keywords.pop("where"), inputs[0], 0.0),)
    if (
        np.dtype(keywords.pop("dtype", None)) not in (float, object)
        or keywords.pop("where", True) is not True
    ):
        raise NotRecordable(f"it calls {ufunc.__name__} with a dtype or a mask")
    if ufunc.__name__ in _PRODUCTS:
        return _put(_PRODUCTS[ufunc.__name__](*inputs, **keywords), out and out[0])
    if ufunc.__name__ not in UFUNCS:
        raise NotRecordable(f"it calls {ufunc.__name__}")
    return _put(_METHODS[method](ufunc, *inputs, **keywords), out and out[0])


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = as_symbols(x)
    if ord == math.inf and (isinstance(axis, int) or x.ndim == 1):
        return np.max(abs(x), axis=axis, keepdims=keepdims)
    if ord not in (None, "fro") and (
        ord not in (1, 2) or (axis is None and x.ndim > 1) or isinstance(axis, tuple)
    ):
        raise NotRecordable("it takes an unusual norm")
    total = np.sum(abs(x) if ord == 1 else x**2, axis=axis, keepdims=keepdims)
    return total if ord == 1 else np.sqrt(total)


def _mean(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    x = as_symbols(x)
    total = np.add.reduce(x, axis=axis, dtype=dtype, keepdims=keepdims)
    return total / (x.size // np.size(total))


def _variance(x: Any, axis: Any = None, *, ddof: int = 0, keepdims: Any = False) -> Any:
    x = as_symbols(x)
    total = np.add.reduce((x - _mean(x, axis, keepdims=True)) ** 2, axis=axis, keepdims=keepdims)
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
        return _of_numbers(function, args, keywords)

    return of_numbers


def _reduction(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda x, axis=None, dtype=None, **keywords: ufunc.reduce(as_symbols(x), axis, dtype, **keywords)


def _running(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda x, axis=None, dtype=None: ufunc.accumulate(
        np.ravel(x) if axis is None else x, axis or 0, dtype
    )


def _clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    x = +x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


def _round(x: Any, decimals: int = 0) -> Any:
    scale = 10.0 ** abs(decimals)
    return np.rint(x * scale) / scale if decimals >= 0 else np.rint(x / scale) * scale


def _bincount(labels: Any, weights: Any = None, minlength: int = 0) -> Any:
    count = len(np.bincount(numbers(labels), minlength=minlength))
    return reductions.sums_by_label(as_symbols(weights), np.asarray(labels), count)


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

_REDUCTIONS: dict[Any, np.ufunc] = {
    np.sum: np.add,
    np.prod: np.multiply,
    np.any: np.logical_or,
    np.all: np.logical_and,
}
_REDUCTIONS |= {np.min: np.minimum, np.amin: np.minimum, np.max: np.maximum, np.amax: np.maximum}
_TRANSFORMS = {getattr(np.fft, name): transform for name, transform in TRANSFORMS.items()}
COMPLEX_FUNCTIONS.update(_TRANSFORMS)
_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **ORDERING,
    **linalg.FUNCTIONS,
    **_TRANSFORMS,
    **{function: _reduction(ufunc) for function, ufunc in _REDUCTIONS.items()},
    np.cumsum: _running(np.add),
    np.cumprod: _running(np.multiply),
    np.trace: lambda x, *args, dtype=None, **keywords: np.sum(np.diagonal(x, *args, **keywords), -1, dtype),
    np.outer: lambda x, y: np.multiply.outer(np.ravel(x), np.ravel(y)),
    np.linalg.norm: _norm,
    np.linalg.vector_norm: lambda x, axis=None, keepdims=False: _norm(x, None, axis, keepdims),
    np.count_nonzero: lambda x, axis=None, keepdims=False: np.sum(x != 0, axis, keepdims=keepdims),
    np.mean: _mean,
    np.var: _variance,
    np.std: lambda *args, **keywords: np.sqrt(_variance(*args, **keywords)),
    np.nansum: lambda x, *args, **keywords: np.sum(np.where(np.isnan(x), 0.0, x), *args, **keywords),
    np.select: lambda conditions, choices, default=0: functools.reduce(
        lambda rest, pair: np.where(pair[0], pair[1], rest),
        list(zip(conditions, choices, strict=True))[::-1],
        default,
    ),
    np.clip: _clip,
    np.bincount: _bincount,
    np.nan_to_num: _nan_to_num,
    np.round: _round,
    np.around: _round,
}


def _for_symbols(variables: dict[str, Any]) -> dict[str, Any]:
    ours = {each.__name__: functools.partial(create, each) for each in CREATORS}
    ours |= {each.__name__: functools.partial(convert, each) for each in CONVERTERS}
    return variables | {name: ours[name] for name in ours if variables.get(name) is getattr(np, name)}


@functools.cache
def _keeping_arrays(function: FunctionType) -> FunctionType:
    """A copy of a function of NumPy's, such as `diff`, in which `asarray` leaves `Symbols` as they are."""
    variables = {
        name: SimpleNamespace(**_for_symbols(vars(value))) if isinstance(value, ModuleType) else value
        for name, value in _for_symbols(function.__globals__).items()
    }
    made = FunctionType(function.__code__, variables, None, function.__defaults__, function.__closure__)
    made.__kwdefaults__ = function.__kwdefaults__
    return made


def _objects(value: Any) -> Any:
    if type(value) is Symbols:
        return as_objects(value).view(Objects)
    return type(value)(map(_objects, value)) if type(value) in (list, tuple) else value


def _as_numpy_does(function: Any, args: Any, keywords: Any) -> Any:
    """With whole arrays if its code allows, and otherwise element by element."""
    try:
        return _keeping_arrays(function._implementation)(*args, **keywords)
    except Exception:
        return function._implementation(
            *_objects(args), **{name: _objects(each) for name, each in keywords.items()}
        )


def _array_function(self: Any, function: Any, types: Any, args: Any, keywords: Any) -> Any:
    args, out = adopt(args), keywords.pop("out", None)
    if is_complex(args) and is_symbolic(args):
        result = complex_function(function, args, keywords)
    elif function in MOVING and not is_complex(args):
        result = MOVING[function](*args, **keywords)
    elif not is_symbolic([*args, *keywords.values()]):
        result = _of_numbers(function, args, keywords)
    elif function in _FUNCTIONS:
        result = _FUNCTIONS[function](*args, **keywords)
    elif function.__module__ in ("numpy.linalg", "numpy.fft") and function.__name__ not in vars(np):
        raise NotRecordable(f"it calls {function.__module__}.{function.__name__}")
    else:
        result = _as_numpy_does(function, args, keywords)
    return _put(adopt(result), out)


def _sort_in_place(array: Symbols, *args: Any, **keywords: Any) -> None:
    array[...] = np.sort(array, *args, **keywords)  # type: ignore[call-overload]


def _flat(array: Symbols) -> Symbols:
    cells = array.cells.reshape(-1)
    # What is written to a copy would be lost.
    cells.flags.writeable = array.cells.flags.c_contiguous and array.cells.flags.writeable
    return array.like(cells)


_ARRAY_METHODS: dict[str, Callable[..., Any]] = {
    **{
        name: rearranging(getattr(np.ndarray, name))
        for name in [
            "reshape",
            "ravel",
            "flatten",
            "copy",
            "transpose",
            "swapaxes",
            "squeeze",
            "take",
            "repeat",
            "diagonal",
        ]
    },
    **{
        name: getattr(np, name)
        for name in [
            "sum",
            "prod",
            "min",
            "max",
            "any",
            "all",
            "mean",
            "var",
            "std",
            "cumsum",
            "cumprod",
            "dot",
            "trace",
            "clip",
            "round",
            "conj",
            "conjugate",
            "argsort",
            "argmax",
            "argmin",
            "argpartition",
            "searchsorted",
            "put",
        ]
    },
    "astype": astype,
    "fill": lambda array, value: array.__setitem__(..., value),
    "item": lambda array, *index: as_objects(array).item(*index),
    "tolist": lambda array: as_objects(array).tolist(),
    "sort": _sort_in_place,
    "partition": lambda array, kth, axis=-1, **keywords: _sort_in_place(array, axis),
}


def _attribute(array: Symbols, name: str) -> Any:
    if name in _ARRAY_METHODS:
        return MethodType(_ARRAY_METHODS[name], array)
    if name in ("T", "mT", "real", "imag"):
        return array.like(getattr(array.cells, name))
    if name == "view":
        return lambda: array[...]
    if name == "flat":
        return _flat(array)
    if name.startswith("_") or array.is_symbolic:
        raise AttributeError(f"an array of variables has no {name}")
    return getattr(array.numbers().copy(), name)


Symbols.methods = _attribute  # type: ignore[assignment]
for _kind in (Symbol, Symbols, Objects):
    _kind.__array_ufunc__, _kind.__array_function__ = _array_ufunc, _array_function  # type: ignore[method-assign,assignment]

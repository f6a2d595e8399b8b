"""The versions of `numpy`, `math` and the builtins that a function sees while it is recorded."""

import builtins
import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numba
import numpy as np

from fastmh.compiler.clone import ModuleView
from fastmh.compiler.complex import Complex, ComplexType, as_complex, cmath_version, is_complex
from fastmh.compiler.graph import NotRecordable, Symbol, TooLarge, choose, is_boolean
from fastmh.compiler.scipy import recording
from fastmh.compiler.symbolic import (
    LARGEST_ARRAY,
    ORDERING,
    UFUNCS,
    adopt,
    as_number,
    as_objects,
    is_symbolic,
)

_MATH_NAMES = {"pow": "power", "lgamma": "gammaln", "atan2": "arctan2", "remainder": "nearest_remainder"} | {
    f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
}
_MODULES = ("numpy", "numpy.linalg", "math", "cmath", "numba", "scipy", *recording.MODULES)
_CREATORS = (np.zeros, np.ones, np.empty, np.zeros_like, np.ones_like, np.empty_like)
_CONVERTERS = (np.array, np.asarray, np.asanyarray, np.ascontiguousarray)


def _when_symbolic(plain: Callable[..., Any], symbolic: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **keywords: (symbolic if is_symbolic(args) else plain)(*args, **keywords)


class _FloatType(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, float | Symbol)

    def __call__(cls, value: Any = 0.0) -> Any:
        return as_number(np.ravel(as_objects(value)).item()) if is_symbolic(value) else float(value)


class _Float(metaclass=_FloatType):
    dtype = np.dtype(float)


def _extreme(plain: Callable[..., Any], replaces: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """`min` or `max`, which keep the earlier value when a comparison with NaN fails."""

    def extreme(*args: Any, **keywords: Any) -> Any:
        values = list(args[0]) if len(args) == 1 else args
        if keywords or not is_symbolic(values):
            return plain(values, **keywords)
        return functools.reduce(lambda best, value: choose(replaces(value, best), value, best), values)

    return extreme


def _quantifier(plain: Callable[..., Any], symbolic: Callable[..., Any]) -> Callable[..., Any]:
    return lambda values: _when_symbolic(plain, lambda found: symbolic(adopt(as_objects(found))))(
        list(values)
    )


def _isinstance(value: Any, kinds: Any) -> bool:
    return isinstance(np.float64(0) if type(value) is Symbol else value, kinds)


def _range(*ends: Any) -> range:
    """A long loop is meant for numba, and would take Python minutes even if it made no nodes."""
    if len(numbers := range(*ends)) > LARGEST_ARRAY:
        raise TooLarge
    return numbers


def _print(*args: Any, **keywords: Any) -> None:
    raise NotRecordable("it prints")


def _import(*args: Any, **keywords: Any) -> Any:
    return symbolic_version(__import__(*args, **keywords))


BUILTINS: dict[str, Any] = {
    "__import__": _import,
    "print": _print,
    "range": _range,
    "float": _Float,
    "complex": ComplexType,
    "isinstance": _isinstance,
    "min": _extreme(min, lambda value, best: value < best),
    "max": _extreme(max, lambda value, best: value > best),
    "any": _quantifier(any, np.any),
    "all": _quantifier(all, np.all),
}


def _create(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Arrays of floats are made able to hold symbols. Empty ones hold NaN, so that reading them shows."""
    if args and type(args[0]) is Complex:
        args = (np.zeros(args[0].shape, complex), *args[1:])
    made = function(*args, **keywords)
    if made.dtype == complex:
        return Complex(_create(function, made.real if "like" in function.__name__ else made.shape), 0.0)
    if made.dtype not in (float, object):
        return made
    if made.dtype == object and args and any(map(is_boolean, np.ravel(as_objects(args[0])))):
        raise NotRecordable("it makes an array like one of booleans")
    value = math.nan if "empty" in function.__name__ else float("ones" in function.__name__)
    return adopt(as_objects(np.full(made.shape, value)))


def _convert(function: Callable[..., Any], values: Any, dtype: Any = None, **keywords: Any) -> Any:
    if is_symbolic(values) and is_complex(values):
        return as_complex(values).copy() if function is np.array else as_complex(values)
    if not is_symbolic(values):
        return adopt(function(values, dtype, **keywords))
    converted = adopt(function(values, object, **keywords))
    return converted if dtype is None or np.dtype(dtype) in (float, object) else converted.astype(dtype)


def _holds_scalars(values: list[Any]) -> bool:
    return any(type(each) in (Symbol, Complex) and not each.shape for each in values)


def _call_numpy(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    # NumPy does not look inside lists for our overrides.
    inner = [
        _convert(np.asarray, arg) if type(arg) is list and _holds_scalars(arg) else adopt(arg) for arg in args
    ]
    return adopt(function(*inner, **keywords))


def symbolic_version(value: Any) -> Any:
    """What stands for a library's module or function."""
    home = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    if f"{home}.".startswith("numpy.ma."):
        raise NotRecordable("arrays of symbols cannot hold a mask")
    if isinstance(value, ModuleType):
        return ModuleView(value, symbolic_version) if value.__name__ in _MODULES else value
    if recording.stands_in(value):
        return recording.Standing(value)
    if not callable(value):
        return value
    name, module = getattr(value, "__name__", ""), getattr(value, "__module__", None) or ""
    if value is np.float64 or value is float:
        return _Float
    if value is np.complex128:
        return ComplexType
    if module == "cmath":
        return cmath_version(value)
    if value is numba.prange:
        return _range
    if value is np.isscalar:
        return lambda x: type(x) is Symbol or np.isscalar(x)
    if module == "math":
        return _when_symbolic(value, _math(name))
    if value is getattr(builtins, name, None):
        return BUILTINS.get(name, value)
    if any(value is each for each in _CREATORS):
        return functools.partial(_create, value)
    if any(value is each for each in _CONVERTERS):
        return functools.partial(_convert, value)
    if any(value is each for each in ORDERING):
        return _when_symbolic(functools.partial(_call_numpy, value), ORDERING[value])
    if module.startswith("numpy") and not isinstance(value, type | np.ufunc):
        return functools.partial(_call_numpy, value)
    return value


def _compensated_sum(terms: Any) -> Any:
    """`math.fsum`, to twice the precision of a float: Knuth's two-sum finds what each addition loses."""
    total, lost = 0.0, 0.0
    for term in terms:
        before, total = total, total + term
        taken = total - before
        lost = lost + ((before - (total - taken)) + (term - taken))
    return choose(abs(total) < math.inf, total + lost, total)


def _math(name: str) -> Callable[..., Any]:
    if name == "log":
        return lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base)
    if name == "fsum":
        return _compensated_sum
    if name in ("floor", "ceil", "trunc"):  # They give integers, whose zero has no sign.
        return lambda x: UFUNCS[name](adopt(x)) + 0.0
    if name == "hypot":
        return lambda first, *rest: functools.reduce(np.hypot, rest, abs(first))
    return lambda *args: UFUNCS[_MATH_NAMES.get(name, name)](*map(adopt, args))

"""The versions of `numpy`, `math` and the builtins that a function sees while it is recorded."""

import builtins
import functools
import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numba
import numpy as np

from fastmh.compiler.arrays import FEWEST_ELEMENTS, MOST_OBJECTS, Symbols, as_symbols
from fastmh.compiler.clone import ModuleView
from fastmh.compiler.complex import Complex, ComplexType, cmath_version
from fastmh.compiler.fourier import TRANSFORMS
from fastmh.compiler.graph import NotRecordable, Symbol, TooLarge, choose
from fastmh.compiler.linalg import SCIPY_FUNCTIONS
from fastmh.compiler.moving import CONVERTERS, CREATORS, convert, create, full, numbers, rearranging, roomy
from fastmh.compiler.reductions import segment_sums
from fastmh.compiler.scipy import recording
from fastmh.compiler.symbolic import ORDERING, UFUNCS, adopt, as_number, as_objects, is_symbolic

_MATH_NAMES = {"pow": "power", "lgamma": "gammaln", "atan2": "arctan2", "remainder": "nearest_remainder"} | {
    f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
}
_MODULES: tuple[str, ...] = ("numpy", "numpy.linalg", "math", "cmath", "numba", "scipy", *recording.MODULES)
_MODULES += ("numpy.fft", "numpy.lib", "numpy.lib.stride_tricks", "scipy.fft", "scipy.linalg")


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
    plain = np.float64(0) if type(value) is Symbol else value.cells if type(value) is Symbols else value
    return isinstance(plain, kinds)


def _range(*ends: Any) -> range:
    """A long loop is meant for numba, and would take Python minutes even if it made no nodes."""
    if len(steps := range(*ends)) > MOST_OBJECTS:
        raise TooLarge
    return steps


def _sum(values: Any, start: Any = 0) -> Any:
    if type(values) is Symbols and values.ndim == 1 and len(values) >= FEWEST_ELEMENTS and values.is_symbolic:
        terms = as_symbols(np.append(start, values)) if is_symbolic(start) or start else values
        return segment_sums(terms, np.array([0, len(terms)]))[0] + 0
    return sum(values, start)


def _print(*args: Any, **keywords: Any) -> None:
    raise NotRecordable("it prints")


def _import(*args: Any, **keywords: Any) -> Any:
    return symbolic_version(__import__(*args, **keywords))


BUILTINS: dict[str, Any] = {
    "__import__": _import,
    "print": _print,
    "range": _range,
    "sum": _sum,
    "float": _Float,
    "complex": ComplexType,
    "isinstance": _isinstance,
    "min": _extreme(min, lambda value, best: value < best),
    "max": _extreme(max, lambda value, best: value > best),
    "any": _quantifier(any, np.any),
    "all": _quantifier(all, np.all),
}


def _holds_scalars(values: list[Any]) -> bool:
    single = not any(getattr(each, "shape", ()) or type(each) in (list, tuple) for each in values)
    return single and any(type(each) in (Symbol, Complex) for each in values)


def _call_numpy(function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    # NumPy does not look inside lists for our overrides.
    inner = [
        convert(np.asarray, arg) if type(arg) is list and _holds_scalars(arg) else adopt(arg) for arg in args
    ]
    made = function(*inner, **keywords)
    if type(made) is not np.ndarray:
        return roomy(made)
    # The function may go on to store symbols in it, which an array that it is a view of could not show.
    return (
        adopt(made)
        if any(np.may_share_memory(made, each) for each in inner if type(each) is np.ndarray)
        else roomy(np.array(made))
    )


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
    if module.startswith("scipy.linalg") and name in SCIPY_FUNCTIONS:
        return _when_symbolic(
            lambda *args, **keywords: value(*numbers(args), **keywords), SCIPY_FUNCTIONS[name]
        )
    if module.startswith("scipy.fft.") and name in TRANSFORMS:
        return _when_symbolic(value, TRANSFORMS[name])
    # These reach outside a view by its strides, which a copy of it as objects would not allow.
    if value is np.lib.stride_tricks.as_strided or (
        module.startswith("scipy.linalg") and name == "circulant"
    ):
        return rearranging(value)
    if value is np.full:
        return _when_symbolic(functools.partial(_call_numpy, value), full)
    if module == "math":
        return _when_symbolic(value, _math(name))
    if value is getattr(builtins, name, None):
        return BUILTINS.get(name, value)
    if any(value is each for each in CREATORS):
        return functools.partial(create, value)
    if any(value is each for each in CONVERTERS):
        return functools.partial(convert, value)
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
    if name == "prod":
        return math.prod
    if name == "dist":
        return lambda p, q: np.linalg.norm(as_symbols(p) - as_symbols(q))
    if name == "fsum":
        return _compensated_sum
    if name in ("floor", "ceil", "trunc"):  # They give integers, whose zero has no sign.
        return lambda x: UFUNCS[name](adopt(x)) + 0.0
    if name == "hypot":
        return lambda first, *rest: functools.reduce(np.hypot, rest, abs(first))
    return lambda *args: UFUNCS[_MATH_NAMES.get(name, name)](*map(adopt, args))

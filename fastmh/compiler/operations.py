"""The operations that a graph can hold: how to compute each, and its derivatives.

Every value is a float64. A condition is 1.0 or 0.0, which LLVM turns back into a mask.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from llvmlite import ir

from fastmh.compiler.special_functions import SPECIAL_FUNCTIONS, digamma, gammaln
from fastmh.simd import elementary as e
from fastmh.simd.value import Value, alike, select

# The start of the name of an operation that rounds as Python does, and is never fused or reordered.
EXACT = "exact "


@dataclass(frozen=True)
class Operation:
    compute: Callable[..., Value]
    # Given the adjoint g, the result r and the operands: what each operand's adjoint gains, or None.
    adjoints: Callable[..., tuple[Any, ...]] | None = None
    # Whether the result is a condition.
    truth: bool = False


def add_all(*terms: Value) -> Value:
    """Pairwise, so that the additions do not wait for one another."""
    half = len(terms) // 2
    return terms[0] if half == 0 else add_all(*terms[:half]) + add_all(*terms[half:])


def _condition(test: Callable[..., Value]) -> Operation:
    return Operation(lambda *operands: select(test(*operands), 1.0, 0.0), truth=True)


def _unary(compute: Callable[[Value], Value], slope: Callable[[Value, Value], Any]) -> Operation:
    return Operation(compute, lambda g, r, x: (g * slope(r, x),))


def _in_libm(name: str) -> Callable[..., Value]:
    return lambda x, *others: x.libm(name, *others)


def _without_flags(instruction: Callable[..., Any]) -> Callable[[Value, Value], Value]:
    def compute(x: Value, y: Value) -> Value:
        x, y = alike(x, y)
        return x.wrap(instruction(x.builder, x.ir, y.ir))

    return compute


def _within_one(compute: Callable[[Value], Value]) -> Callable[[Value], Value]:
    def bounded(x: Value) -> Value:
        result = compute(x)
        return select(result > 1.0, 1.0, select(result < -1.0, -1.0, result))

    return bounded


def _either(g: Value, first: Value) -> tuple[Value, Value]:
    return select(first, g, 0.0), select(first, 0.0, g)


def _power_adjoints(g: Value, r: Value, x: Value, y: Value) -> tuple[Value, Value]:
    return g * select(x == 0.0, select(y == 1.0, 1.0, 0.0), y * r / x), g * select(
        x == 0.0, 0.0, r * e.log(x)
    )


def _logaddexp_adjoints(g: Value, r: Value, x: Value, y: Value) -> tuple[Value, Value]:
    """Without the result, so that a gradient needs no logarithm."""
    ratio = e.exp(-abs(x - y))
    larger = g / (ratio + 1.0)
    return select(x > y, larger, larger * ratio), select(x > y, larger * ratio, larger)


def _over(top: Any, length: Value) -> Value:
    """A length has no slope where it vanishes, as each point's distance from itself does. Zero serves."""
    return select(length == 0.0, 0.0, top / length)


def _erf_slope(x: Value) -> Value:
    return e.exp(-(x * x)) * (2 / math.sqrt(math.pi))


# Where NumPy or SciPy has a ufunc, the name is the ufunc's.
OPERATIONS: dict[str, Operation] = {
    "output": Operation(lambda x: x, lambda g, r, x: (g,)),
    "add": Operation(add_all, lambda g, r, *terms: (g,) * len(terms)),
    "subtract": Operation(operator.sub, lambda g, r, x, y: (g, -g)),
    "multiply": Operation(operator.mul, lambda g, r, x, y: (g * y, g * x)),
    "divide": Operation(operator.truediv, lambda g, r, x, y: (g / y, -(g / y) * r)),
    "negative": Operation(operator.neg, lambda g, r, x: (-g,)),
    "square": _unary(lambda x: x * x, lambda r, x: x + x),
    "absolute": Operation(abs, lambda g, r, x: (select(x < 0.0, -g, g),)),
    "copysign": Operation(e.copysign, lambda g, r, x, y: (select(r == x, g, -g), None)),
    "minimum": Operation(e.minimum, lambda g, r, x, y: _either(g, x < y)),
    "maximum": Operation(e.maximum, lambda g, r, x, y: _either(g, x > y)),
    "select": Operation(
        lambda c, x, y: select(c != 0.0, x, y), lambda g, r, c, x, y: (None, *_either(g, c != 0.0))
    ),
    "remainder": Operation(e.remainder, lambda g, r, x, y: (g, -g * e.floor(x / y))),
    "nearest_remainder": Operation(_in_libm("remainder"), lambda g, r, x, y: (g, -g * e.rint(x / y))),
    "power": Operation(e.power, _power_adjoints),
    "hypot": Operation(e.hypot, lambda g, r, x, y: (_over(g, r) * x, _over(g, r) * y)),
    "arctan2": Operation(
        e.arctan2, lambda g, r, y, x: (_over(g * x, x * x + y * y), _over(-g * y, x * x + y * y))
    ),
    "logaddexp": Operation(e.logaddexp, _logaddexp_adjoints),
    "sqrt": _unary(e.sqrt, lambda r, x: _over(0.5, r)),
    "exp": _unary(e.exp, lambda r, x: r),
    "expm1": _unary(e.expm1, lambda r, x: r + 1.0),
    "log": Operation(e.log, lambda g, r, x: (g / x,)),
    "log2": _unary(_in_libm("log2"), lambda r, x: (1 / math.log(2)) / x),
    "log10": _unary(_in_libm("log10"), lambda r, x: (1 / math.log(10)) / x),
    "exp2": _unary(_in_libm("exp2"), lambda r, x: r * math.log(2)),
    "cbrt": _unary(e.cbrt, lambda r, x: (1 / 3) / (r * r)),
    "log1p": Operation(e.log1p, lambda g, r, x: (g / (x + 1.0),)),
    "sin": _unary(e.sin, lambda r, x: e.cos(x)),
    "cos": _unary(e.cos, lambda r, x: -e.sin(x)),
    "bounded sin": _unary(_within_one(e.sin), lambda r, x: e.cos(x)),
    "bounded cos": _unary(_within_one(e.cos), lambda r, x: -e.sin(x)),
    "tan": _unary(e.tan, lambda r, x: r * r + 1.0),
    "sinh": _unary(e.sinh, lambda r, x: e.cosh(x)),
    "cosh": _unary(e.cosh, lambda r, x: e.sinh(x)),
    "tanh": _unary(e.tanh, lambda r, x: 1.0 - r * r),
    "arctan": _unary(e.arctan, lambda r, x: 1.0 / (x * x + 1.0)),
    "arcsin": _unary(e.arcsin, lambda r, x: 1.0 / e.sqrt(1.0 - x * x)),
    "arccos": _unary(e.arccos, lambda r, x: -1.0 / e.sqrt(1.0 - x * x)),
    "arcsinh": _unary(_in_libm("asinh"), lambda r, x: 1.0 / e.sqrt(x * x + 1.0)),
    "arccosh": _unary(_in_libm("acosh"), lambda r, x: 1.0 / e.sqrt(x * x - 1.0)),
    "arctanh": _unary(lambda x: (e.log1p(x) - e.log1p(-x)) * 0.5, lambda r, x: 1.0 / (1.0 - x * x)),
    "erf": _unary(_in_libm("erf"), lambda r, x: _erf_slope(x)),
    "erfc": _unary(_in_libm("erfc"), lambda r, x: -_erf_slope(x)),
    "gammaln": _unary(gammaln, lambda r, x: digamma(x)),
    **{name: Operation(*rules) for name, rules in SPECIAL_FUNCTIONS.items()},
    "floor": Operation(e.floor),
    "rint": Operation(e.rint),
    "less": _condition(operator.lt),
    "less_equal": _condition(operator.le),
    "equal": _condition(operator.eq),
    "not_equal": _condition(operator.ne),
    "logical_and": _condition(lambda x, y: (x != 0.0) & (y != 0.0)),
    "logical_or": _condition(lambda x, y: (x != 0.0) | (y != 0.0)),
    "logical_not": _condition(lambda x: x == 0.0),
}

_multiply = _without_flags(ir.IRBuilder.fmul)
_EXACTLY: dict[str, Callable[..., Value]] = {
    "add": _without_flags(ir.IRBuilder.fadd),
    "subtract": _without_flags(ir.IRBuilder.fsub),
    "divide": _without_flags(ir.IRBuilder.fdiv),
    "multiply": _multiply,
    "square": lambda x: _multiply(x, x),
    "power": _in_libm("pow"),
    "gammaln": _in_libm("lgamma"),
    **{name: _in_libm(name) for name in ("exp", "expm1", "log", "log1p", "hypot")},
    **{name: _in_libm(name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"arc{name}": _in_libm(f"a{name}") for name in ("sin", "cos", "tan", "tan2", "tanh")},
}
OPERATIONS |= {EXACT + name: replace(OPERATIONS[name], compute=each) for name, each in _EXACTLY.items()}

"""The ufuncs of `scipy.special` on lanes, and their derivatives. `operations` has a row for each."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from fastmh.backend import scipy_symbols
from fastmh.simd import elementary as e
from fastmh.simd.value import Value, alike, rarely, select

ROOT_PI, ROOT_TWO_PI = math.sqrt(math.pi), math.sqrt(2 * math.pi)
# (1 + 2x) erfcx(x) in powers of (x - 3.75)/(x + 3.75), a form due to Shepherd and Laframboise (1981). It is
# the Chebyshev series of SciPy's values, cut where it has reached their rounding.
# fmt: off
ERFCX_SERIES = (
    1.2375126308378264, -0.14024059858554544, 0.0035854154857840872, 0.08227673849000813,
    -0.10880393015460385, 0.09230432116400644, -0.058693398387270855, 0.028362277374588664,
    -0.00974658119703253, 0.0017556261531297564, 0.0002937214386751723, -0.0002901553168921147,
    5.162599722984851e-05, 2.2387498905771965e-05, -1.1399701421879626e-05, -9.79181760726533e-07,
    1.6959765346200583e-06, -5.090575018584786e-08, -2.1429864091260243e-07, 1.8817125237546862e-08,
    1.7550677512190304e-08, -1.960059307748452e-09,
)
# fmt: on


def in_scipy(name: str, *operands: Any) -> Value:
    """SciPy's own routine, called one lane at a time."""
    first, *others = alike(*operands)
    module, doubles, wrapper = first.builder.module, [ir.DoubleType()] * len(operands), f"special.{name}"
    if wrapper not in module.globals:
        flag = ir.IntType(32)
        routine = ir.Function(module, ir.FunctionType(doubles[0], [*doubles, flag]), scipy_symbols.link(name))
        function = ir.Function(module, ir.FunctionType(doubles[0], doubles), wrapper)
        function.linkage = "internal"
        # Without effects, a call can be moved out of a loop, or dropped if its derivative is not wanted.
        for attribute in ("readnone", "nounwind", "willreturn"):
            set.add(routine.attributes, attribute)
        builder = ir.IRBuilder(function.append_basic_block())
        builder.ret(builder.call(routine, [*function.args, flag(0)]))
    return first.libm(wrapper, *others)


def _shifted(x: Value) -> tuple[Value, Value, Value]:
    """For positive x: a number far enough up for Stirling's series, the product of the steps from x to
    there, and that product's derivative."""
    near, u = x < 8.0, x * (x + 7.0)
    first, second = u * (u + 6.0), (u + 10.0) * (u + 12.0)
    slope = (x + x + 7.0) * ((u + u + 6.0) * second + (u + u + 22.0) * first)
    return select(near, x + 8.0, x), select(near, first * second, 1.0), select(near, slope, 0.0)


def gammaln(x: Value) -> Value:
    """Its error is about 1e-14, which near its zeros at 1 and 2 is not small beside its value."""
    far, product, _ = _shifted(x)
    series = [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156]
    inverse = 1.0 / far
    stirling = (far - 0.5) * (e.log_of_normal(far) - 1.0) + e.polynomial(inverse * inverse, series) * inverse
    result = stirling + (math.log(ROOT_TWO_PI) - 0.5) - e.log_of_normal(product)
    result = select((x == 1.0) | (x == 2.0), 0.0, result)
    return rarely(~((x > 1e-300) & (x < 1e300)), result, lambda: x.libm("lgamma"))


def digamma(x: Value) -> Value:
    """To ten digits, for derivatives."""
    far, product, slope = _shifted(select(x < 0.0, 1.0 - x, x))
    inverse = 1.0 / far
    series = e.polynomial(inverse * inverse, [0.0, 1 / 12, -1 / 120, 1 / 252, -1 / 240])
    result = e.log(far) - inverse * 0.5 - series - slope / product
    return rarely(x < 0.0, result, lambda: result - math.pi / e.tan(x * math.pi))


def _expit(x: Value) -> Value:
    return 1.0 / (1.0 + e.exp(-x))


def _logit(x: Value) -> Value:
    # Near a half, the ratio would round away the digits of the result.
    return select(x < 0.25, e.log(x / (1.0 - x)), e.log1p((x + x - 1.0) / (1.0 - x)))


def _gaussian(x: Value) -> Value:
    return e.exp(x * x * -0.5) * (1 / ROOT_TWO_PI)


def _scaled_tail(x: Value) -> Value:
    """exp(x**2 / 2) ndtr(-|x|), which neither overflows nor underflows."""
    size = e.minimum(*alike(abs(x) * math.sqrt(0.5), 1e150))
    inverse = 1.0 / ((size + 3.75) * (size * 4.0 + 2.0))
    return e.polynomial((size - 3.75) * (size * 4.0 + 2.0) * inverse, ERFCX_SERIES) * (
        (size + 3.75) * inverse
    )


def _ndtr(x: Value) -> Value:
    tail = _scaled_tail(x) * e.exp(x * x * -0.5)
    return select(x < 0.0, tail, 1.0 - tail)


def _log_ndtr(x: Value) -> Value:
    scaled, exponent = _scaled_tail(x), x * (x * -0.5)
    tail = scaled * e.exp(exponent)
    # One logarithm serves both sides. On the right, what the subtraction rounds away is put back.
    rest = 1.0 - tail
    return e.log(select(x < 0.0, scaled, rest)) + select(x < 0.0, exponent, (1.0 - rest) - tail)


def _log_ndtr_slope(r: Value, x: Value) -> Value:
    scaled, bell = _scaled_tail(x), e.exp(x * x * -0.5)
    return select(x < 0.0, 1.0, bell) / (select(x < 0.0, scaled, 1.0 - scaled * bell) * ROOT_TWO_PI)


def _times(x: Value, y: Value, logarithm: Value) -> Value:
    return select((x == 0.0) & (y == y), 0.0, x * logarithm)


def _over(x: Value, y: Value, at_zero: float = 0.0) -> Value:
    return select(x == 0.0, at_zero, x / y)


def _bessel_slope(name: str, below: float, above: float) -> Callable[..., Value]:
    """From the functions of the orders on either side."""
    return lambda r, v, x: in_scipy(name, v - 1.0, x) * below + in_scipy(name, v + 1.0, x) * above


def _gamma_density(a: Value, x: Value) -> Value:
    return e.exp(_times(a - 1.0, x, e.log(x)) - x - gammaln(a))


def _beta_density(a: Value, b: Value, x: Value) -> Value:
    return e.exp(_times(a - 1.0, x, e.log(x)) + _times(b - 1.0, x, e.log1p(-x)) - in_scipy("betaln", a, b))


def _student_density(df: Value, x: Value) -> Value:
    return e.exp((df + 1.0) * -0.5 * e.log1p(x * x / df) - in_scipy("betaln", df * 0.5, 0.5)) / e.sqrt(df)


# These are written out, so they need no SciPy, and most of them run in lanes.
_WRITTEN_OUT: dict[str, Callable[..., Value]] = {
    "expit": _expit,
    "logit": _logit,
    "log_expit": lambda x: -e.logaddexp(*alike(-x, 0.0)),
    "xlogy": lambda x, y: _times(x, y, e.log(y)),
    "xlog1py": lambda x, y: _times(x, y, e.log1p(y)),
    "ndtr": _ndtr,
    "log_ndtr": _log_ndtr,
}
# The derivative by each argument, given the result r and the arguments. None stands for a difference
# quotient. That serves for orders and shapes, since an error in a gradient slows a chain but biases nothing.
_SLOPES: dict[str, tuple[Callable[..., Any] | None, ...]] = {
    "expit": (lambda r, x: r * (1.0 - r),),
    "logit": (lambda r, x: 1.0 / (x * (1.0 - x)),),
    "log_expit": (lambda r, x: _expit(-x),),
    "xlogy": (lambda r, x, y: e.log(y), lambda r, x, y: _over(x, y)),
    "xlog1py": (lambda r, x, y: e.log1p(y), lambda r, x, y: _over(x, y + 1.0)),
    "entr": (lambda r, x: -1.0 - e.log(x),),
    "rel_entr": (lambda r, x, y: e.log(x / y) + 1.0, lambda r, x, y: -_over(x, y)),
    "kl_div": (lambda r, x, y: e.log(x / y), lambda r, x, y: 1.0 - _over(x, y)),
    "huber": (
        lambda r, d, x: e.maximum(abs(x) - d, 0.0),
        lambda r, d, x: e.copysign(e.minimum(abs(x), d), x),
    ),
    "boxcox": (lambda r, x, power: e.power(x, power - 1.0), None),
    "exprel": (lambda r, x: select(abs(x) < 1e-5, x / 3.0 + 0.5, (e.exp(x) - r) / x),),
    "ndtr": (lambda r, x: _gaussian(x),),
    "log_ndtr": (_log_ndtr_slope,),
    "ndtri": (lambda r, p: 1.0 / _gaussian(r),),
    "erfinv": (lambda r, x: e.exp(r * r) * (ROOT_PI / 2),),
    "erfcinv": (lambda r, x: e.exp(r * r) * (-ROOT_PI / 2),),
    "erfcx": (lambda r, x: (x * r - 1 / ROOT_PI) * 2.0,),
    "erfi": (lambda r, x: e.exp(x * x) * (2 / ROOT_PI),),
    "dawsn": (lambda r, x: 1.0 - x * r * 2.0,),
    "owens_t": (
        lambda r, h, a: _gaussian(h) * (0.5 - _ndtr(a * h)),
        lambda r, h, a: _gaussian(h) * _gaussian(a * h) / (a * a + 1.0),
    ),
    "voigt_profile": (None, None, None),
    "gamma": (lambda r, x: r * digamma(x),),
    "rgamma": (None,),
    "loggamma": (lambda r, x: digamma(x),),
    "psi": (None,),
    "poch": (lambda r, x, m: r * (digamma(x + m) - digamma(x)), lambda r, x, m: r * digamma(x + m)),
    "binom": (None, None),
    "beta": (
        lambda r, a, b: r * (digamma(a) - digamma(a + b)),
        lambda r, a, b: r * (digamma(b) - digamma(a + b)),
    ),
    "betaln": (lambda r, a, b: digamma(a) - digamma(a + b), lambda r, a, b: digamma(b) - digamma(a + b)),
    "gammainc": (None, lambda r, a, x: _gamma_density(a, x)),
    "gammaincc": (None, lambda r, a, x: -_gamma_density(a, x)),
    "gammaincinv": (None, lambda r, a, p: 1.0 / _gamma_density(a, r)),
    "gammainccinv": (None, lambda r, a, p: -1.0 / _gamma_density(a, r)),
    "betainc": (None, None, lambda r, a, b, x: _beta_density(a, b, x)),
    "betaincc": (None, None, lambda r, a, b, x: -_beta_density(a, b, x)),
    "betaincinv": (None, None, lambda r, a, b, p: 1.0 / _beta_density(a, b, r)),
    "stdtr": (None, lambda r, df, x: _student_density(df, x)),
    "stdtrit": (None, lambda r, df, p: 1.0 / _student_density(df, r)),
    "j0": (lambda r, x: -in_scipy("j1", x),),
    "j1": (lambda r, x: in_scipy("j0", x) - _over(r, x, 0.5),),
    "y0": (lambda r, x: -in_scipy("y1", x),),
    "y1": (lambda r, x: in_scipy("y0", x) - r / x,),
    "i0": (lambda r, x: in_scipy("i1", x),),
    "i1": (lambda r, x: in_scipy("i0", x) - _over(r, x, 0.5),),
    "i0e": (lambda r, x: in_scipy("i1e", x) - e.copysign(r, x),),
    "i1e": (lambda r, x: in_scipy("i0e", x) - _over(r, x, 0.5) - abs(r),),
    "k0": (lambda r, x: -in_scipy("k1", x),),
    "k1": (lambda r, x: -in_scipy("k0", x) - r / x,),
    "k0e": (lambda r, x: r - in_scipy("k1e", x),),
    "k1e": (lambda r, x: r - in_scipy("k0e", x) - r / x,),
    "jv": (None, _bessel_slope("jv", 0.5, -0.5)),
    "yv": (None, _bessel_slope("yv", 0.5, -0.5)),
    "iv": (None, _bessel_slope("iv", 0.5, 0.5)),
    "kv": (None, _bessel_slope("kv", -0.5, -0.5)),
    "ive": (None, lambda r, v, x: _bessel_slope("ive", 0.5, 0.5)(r, v, x) - select(x < 0.0, -r, r)),
    "kve": (None, lambda r, v, x: _bessel_slope("kve", -0.5, -0.5)(r, v, x) + r),
    "exp1": (lambda r, x: -e.exp(-x) / x,),
    "expi": (lambda r, x: e.exp(x) / x,),
    "spence": (lambda r, x: select(x == 1.0, -1.0, e.log(x) / (1.0 - x)),),
    "ellipk": (None,),
    "ellipe": (None,),
    "ellipkinc": (lambda r, angle, m: 1.0 / e.sqrt(1.0 - m * e.sin(angle) * e.sin(angle)), None),
    "ellipeinc": (lambda r, angle, m: e.sqrt(1.0 - m * e.sin(angle) * e.sin(angle)), None),
    "hyp1f1": (None, None, lambda r, a, b, x: a / b * in_scipy("hyp1f1", a + 1.0, b + 1.0, x)),
    "hyp2f1": (
        *(None, None, None),
        lambda r, a, b, c, x: a * b / c * in_scipy("hyp2f1", a + 1.0, b + 1.0, c + 1.0, x),
    ),
}


def _rules(name: str) -> tuple[Callable[..., Value], Callable[..., tuple[Any, ...]]]:
    def compute(*operands: Value) -> Value:
        return _WRITTEN_OUT[name](*operands) if name in _WRITTEN_OUT else in_scipy(name, *operands)

    def quotient(operands: tuple[Value, ...], which: int) -> Value:
        step = (abs(operands[which]) + 0.01) * 1e-5
        after, before = (
            compute(*operands[:which], operands[which] + each, *operands[which + 1 :])
            for each in (step, -step)
        )
        return (after - before) / (step + step)

    def adjoints(g: Value, r: Value, *operands: Value) -> tuple[Any, ...]:
        return tuple(
            g * (slope(r, *operands) if slope else quotient(operands, which))
            for which, slope in enumerate(_SLOPES[name])
        )

    return compute, adjoints


SPECIAL_FUNCTIONS = {name: _rules(name) for name in _SLOPES}

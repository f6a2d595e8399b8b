"""C's math library for a device that has none: `FUNCTIONS` writes out each function for scalar doubles.

They use only operations that IEEE 754 rounds correctly, so a CPU and a GPU get the same bits. They rely
on that rounding, and must be compiled without fast-math flags.
"""

import decimal
import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from fastmh.simd import elementary as e
from fastmh.simd.elementary import INF, NAN, ROUNDER
from fastmh.simd.value import Value, alike, constant, fma, llvm_type, rarely, select

# Constants are worked out in decimals, since the last bit of `math.exp` depends on the machine.
PRECISELY = decimal.Context(prec=40)
LN2, LN10 = Fraction(PRECISELY.ln(2)), Fraction(PRECISELY.ln(10))
# No zero of lgamma beyond -20 can be told from a pole, so nothing cancels in the reflection formula.
STIRLING_FROM = 20.0


@dataclass(frozen=True)
class _Pair:
    """A number as the sum of two doubles, which has twice the digits (Dekker, 1971)."""

    high: Any
    low: Any = 0.0

    @staticmethod
    def of(number: Fraction) -> "_Pair":
        return _Pair(float(number), float(number - Fraction(float(number))))

    def __add__(self, other: "_Pair") -> "_Pair":
        high = self.high + other.high
        added = high - self.high
        return _Pair(high, (self.high - (high - added)) + (other.high - added) + (self.low + other.low))

    def __mul__(self, other: "_Pair") -> "_Pair":
        a, b = alike(self.high, other.high)
        high = a * b
        # Unlike `fma`, this rounds once on every machine.
        return _Pair(high, a.llvm("fma", b, -high) + (a * other.low + b * self.low))

    def rounded(self) -> Value:
        return select(abs(self.high) < INF, self.high + self.low, self.high)


def _repeat(count: Value, start: Value, step: Callable[[Value, Value], Value]) -> Value:
    """The result of `value = step(value, i)` for each i in range(count)."""
    builder = start.builder
    slot = cgutils.alloca_once_value(builder, start.ir)
    with cgutils.for_range(builder, count.ir) as loop:
        builder.store(step(start.wrap(builder.load(slot)), count.wrap(loop.index)).ir, slot)
    return start.wrap(builder.load(slot))


def _whole_and_exponent(x: Value) -> tuple[Value, Value]:
    """Integers m < 2**53 and k such that |x| is m 2**k."""
    bits = abs(x).view(np.int64)
    above_least = ((bits >> 52) - 1).llvm("smax", 0)
    return bits - (above_least << 52), above_least - 1074


def _exp(x: _Pair, doublings: int = 0) -> Value:
    """exp(x) 2**doublings, close enough that a result which a double can hold is exact."""
    inside = abs(x.high) < 750.0
    high = select(abs(x.high) > 750.0, e.copysign(*alike(750.0, x.high)), x.high)
    k = e.rint(high * float(1 / LN2))
    r = _Pair(high - k * e.LN2_PARTS[0]) + _Pair(select(inside, x.low, 0.0) - k * e.LN2_PARTS[1])
    rest = r.high * r.high * e.polynomial(r.high, [1 / math.factorial(n) for n in range(2, 15)])
    return e.times_power_of_two((r + _Pair(1.0, fma(r.high, r.low, rest))).rounded(), k + doublings)


def _log(x: Value) -> _Pair:
    """To 64 bits, since a power multiplies the error by as much as 745."""
    tiny = x < 2.0**-1022
    exponent, mantissa = e.exponent_and_mantissa(select(tiny, x * 2.0**54, x))
    above, below = _Pair(mantissa - 1.0), _Pair(mantissa) + _Pair(1.0)
    s = _Pair(above.high / below.high)
    s = _Pair(s.high, (above + _Pair(-s.high) * below).rounded() / below.high)
    square = s * s
    rest = _Pair(square.high * e.polynomial(square.high, [2 / n for n in range(5, 27, 2)]))
    series = (rest + _Pair.of(Fraction(2, 3))) * square + _Pair(2.0)
    result = _Pair(exponent - select(tiny, 54.0, 0.0)) * _Pair.of(LN2) + s * series
    special = select(x == 0.0, -INF, select(x < 0.0, NAN, x))
    return _Pair(select((x > 0.0) & (x < INF), result.high, special), result.low)


def _hypot(x: Value, y: Value) -> Value:
    larger = e.maximum(abs(x), abs(y))
    scale = select(larger > 2.0**500, 2.0**-600, select(larger < 2.0**-500, 2.0**600, 1.0))
    a, b = _Pair(x * scale), _Pair(y * scale)
    return select((abs(x) == INF) | (abs(y) == INF), INF, e.sqrt((a * a + b * b).rounded()) / scale)


def _fmod(x: Value, y: Value) -> Value:
    """Long division, eleven bits at a time: so many are spare in a word."""
    (dividend, high), (divisor, low) = _whole_and_exponent(x), _whole_and_exponent(y)
    divisor, gap = divisor.llvm("smax", 1), (high - low).llvm("smax", 0)

    def step(left: Value, i: Value) -> Value:
        shifted = left << (gap - i * 11).llvm("smin", 11)
        return left.wrap(x.builder.urem(shifted.ir, divisor.ir))

    left = _repeat(gap.wrap(x.builder.udiv(gap.ir, gap.ir.type(11))) + 1, dividend, step)
    result = e.copysign(e.times_power_of_two(left.astype(np.float64), low.astype(np.float64)), x)
    return select((abs(x) < INF) & (abs(y) > 0.0), select(abs(x) < abs(y), x, result), NAN)


def _remainder(x: Value, y: Value) -> Value:
    """x less the nearest multiple of y; in a tie, the even multiple."""
    y = abs(y)
    left = _fmod(abs(x), y + y)
    odd = left >= y
    left = select(odd, left - y, left)
    beyond_half = select(odd, left + left >= y, left + left > y)
    return select(beyond_half, left - y, left) * e.copysign(*alike(1.0, x))


def _two_over_pi(bits: int) -> int:
    """2**bits times 2 / pi, by Machin's formula."""
    one = 1 << (bits + 32)
    fifth, other = (
        sum((-1) ** n * (one // ((2 * n + 1) * base ** (2 * n + 1))) for n in range(bits // 4))
        for base in (5, 239)
    )
    return (one << bits) // (8 * fifth - 2 * other)


def _far_quarter_turns(x: Value) -> tuple[Value, Value]:
    """k modulo 4 and a small r such that x = k pi / 2 + r, for x above 2**12 (Payne and Hanek, 1983).

    Of the digits of 2 / pi, early ones add only whole turns and late ones are too small, so 192 bits
    are enough. The product has two bits before the point.
    """
    builder, name, wide = x.builder, "two_over_pi", ir.IntType(192)
    if name not in builder.module.globals:
        digits = _two_over_pi(8 * 121 + 190).to_bytes(150, "little")
        cgutils.global_constant(builder.module, name, cgutils.make_bytearray(digits))
    whole, exponent = _whole_and_exponent(x)
    start = cgutils.gep(builder, builder.module.globals[name], 0, (121 - (exponent >> 3)).ir)
    window = builder.load(builder.bitcast(start, wide.as_pointer()), align=1)
    product = builder.mul(window, builder.zext((whole << (exponent & 7)).ir, wide))

    def piece(shift: int) -> Value:
        return whole.wrap(builder.trunc(builder.lshr(product, wide(shift)), llvm_type(np.int64)))

    # Each piece fits in a double, so nothing is lost when x is close to a multiple of pi / 2.
    top = piece(142)
    k = (top + 2**47) >> 48
    fraction = (top - (k << 48)).astype(np.float64)
    for shift in (94, 46):
        fraction = fraction * 2.0**48 + (piece(shift) & (2**48 - 1)).astype(np.float64)
    return k.astype(np.float64), select(x < INF, fraction * (math.pi * 2.0**-145), NAN)


def _sine_over_angle(r: Value) -> Value:
    """sin(r) / r for |r| <= pi / 2."""
    return e.polynomial(r * r, [(-1) ** n / math.factorial(2 * n + 1) for n in range(11)])


def _sin_and_cos(x: Value) -> tuple[Value, Value]:
    size = abs(x)
    k = e.rint(size * (2 / math.pi))
    near = e.less_multiple_of_pi(size, k * 0.5)
    # One branch must yield both numbers, so they travel as two lanes.
    both = rarely(
        size > e.LARGEST_REDUCIBLE, _two_lanes(k, near), lambda: _two_lanes(*_far_quarter_turns(size))
    )
    quarter, r = (both.lane(0) + ROUNDER).view(np.int64), both.lane(1)
    sine = r * _sine_over_angle(r)
    cosine = e.polynomial(r * r, [(-1) ** n / math.factorial(2 * n) for n in range(9)])
    odd, sign = (quarter & 1) != 0, select((quarter & 2) != 0, -1.0, 1.0)
    return select(odd, cosine, sine) * sign * e.copysign(*alike(1.0, x)), select(odd, -sine, cosine) * sign


def _two_lanes(first: Value, second: Value) -> Value:
    return first.splat(2).shuffle([0, 2], second.splat(2))


def _tan(x: Value) -> Value:
    sine, cosine = _sin_and_cos(x)
    return sine / cosine


def _sinh(x: Value) -> Value:
    t = e.expm1(abs(x))
    return e.copysign(rarely(abs(x) > 700.0, (t + t / (t + 1.0)) * 0.5, lambda: _cosh(x)), x)


def _cosh(x: Value) -> Value:
    half = _exp(_Pair(abs(x)), doublings=-1)
    return half + 0.25 / half


def _log_of_sum(x: Value, less_one: Value) -> Value:
    """log(x + sqrt(x**2 +- 1)), given that sum less one, which overflows for a large x."""
    return rarely(x > 2.0**28, e.log1p(less_one), lambda: e.log(x) + float(LN2))


def _asinh(x: Value) -> Value:
    return e.copysign(_log_of_sum(abs(x), abs(x) + x * x / (e.sqrt(fma(x, x, 1.0)) + 1.0)), x)


def _acosh(x: Value) -> Value:
    return _log_of_sum(x, (x - 1.0) + e.sqrt(select(x < 1.0, NAN, (x - 1.0) * (x + 1.0))))


def _erf_near_zero(x: Value) -> Value:
    series = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(13)]
    return x * e.polynomial(x * x, series)


def _erfc_in_tail(x: Value) -> Value:
    """For x > 1/2, by the trapezoid rule in steps of 1/2 (Chiarella and Reichel, 1968)."""
    x = select(x > 28.0, 28.0, x)
    square = _Pair(x) * _Pair(x)
    total = constant(x.builder, 0.0, np.float64)
    for n in reversed(range(13)):
        weight = float(PRECISELY.exp(decimal.Decimal(-n * n / 4))) / (math.pi if n else 2 * math.pi)
        total = total + weight / (square.high + n * n / 4)
    pole = select(x < 2 * math.pi, 2.0 / e.expm1(x * (4 * math.pi)), 0.0)
    return _exp(_Pair(-square.high, -square.low)) * (x * total) - pole


def _erf(x: Value) -> Value:
    return rarely(abs(x) > 0.5, _erf_near_zero(x), lambda: e.copysign(1.0 - _erfc_in_tail(abs(x)), x))


def _erfc(x: Value) -> Value:
    tail = _erfc_in_tail(abs(x))
    return select(abs(x) > 0.5, select(x < 0.0, 2.0 - tail, tail), 1.0 - _erf_near_zero(x))


def _lgamma(x: Value) -> Value:
    """A Taylor series about 2, reached by the recurrence; far from there, Stirling's series."""
    from scipy.special import zetac

    near, size, t = abs(x) < STIRLING_FROM, abs(x), x - e.rint(x)
    steps = select(near, e.rint(x), 2.0) - 2.0
    first = select(steps < 0.0, x, t + 2.0)
    one = constant(x.builder, 1.0, np.float64)
    product = _repeat(abs(steps).astype(np.int64), one, lambda so_far, i: so_far * (first + i))
    taylor = t * e.polynomial(t, [1 - np.euler_gamma, *((-1) ** n * zetac(n) / n for n in range(2, 28))])
    # One logarithm serves both ways.
    log = e.log(select(near, abs(product), size))
    correction = e.polynomial(1.0 / (x * x), [1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188]) / size
    stirling = fma(
        size - 0.5, log - 1.0, correction + (float(PRECISELY.ln(decimal.Decimal(math.tau))) - 1) / 2
    )
    result = rarely(
        x <= -STIRLING_FROM,
        select(near, select(steps < 0.0, taylor - log, taylor + log), stirling),
        lambda: -e.log(abs(x * t * _sine_over_angle(t * math.pi))) - stirling,
    )
    return select((x <= 0.0) & (e.rint(x) == x), INF, result)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "floor": e.floor,
    "fmod": _fmod,
    "remainder": _remainder,
    "hypot": _hypot,
    "cbrt": lambda x: e.copysign(_exp(_log(abs(x)) * _Pair.of(Fraction(1, 3))), x),
    "pow": lambda x, y: e.signed_power(x, y, _exp(_log(abs(x)) * _Pair(y))),
    "exp": e.exp,
    "exp2": lambda x: _exp(_Pair(x) * _Pair.of(LN2)),
    "expm1": e.expm1,
    "log": e.log,
    "log2": lambda x: (_log(x) * _Pair.of(1 / LN2)).rounded(),
    "log10": lambda x: (_log(x) * _Pair.of(1 / LN10)).rounded(),
    "log1p": e.log1p,
    "sin": lambda x: _sin_and_cos(x)[0],
    "cos": lambda x: _sin_and_cos(x)[1],
    "tan": _tan,
    "asin": e.arcsin,
    "acos": e.arccos,
    "atan": e.arctan,
    "atan2": e.arctan2,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": e.tanh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda x: e.copysign(e.log1p(abs(x) * 2.0 / (1.0 - abs(x))) * 0.5, x),
    "erf": _erf,
    "erfc": _erfc,
    "lgamma": _lgamma,
}

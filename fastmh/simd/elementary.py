"""Elementary functions of float64 lanes, with NumPy's special values.

A pip install of numba has no vector math library, so these are written out: each reduces its
argument to a short interval and sums a Taylor series there.
"""

import math
from collections.abc import Sequence

import numpy as np

from fastmh.simd.value import Value, alike, fma, rarely, select

INF, NAN = math.inf, math.nan
# Adding this rounds to a whole number, and leaves that number in the lowest bits.
ROUNDER = 1.5 * 2.0**52
# Split so that a modest integer times a leading part is exact (Cody and Waite).
LN2_PARTS = (0.6931471803691238, 1.9082149292705877e-10)
PI_PARTS = (3.1415926534682512, 1.2154201012607932e-10, 4.044532497422333e-21, 1.69568553207378e-31)
LARGEST_REDUCIBLE = 1e6
SQRT_HALF_BITS, ONE_BITS = 0x3FE6A09E667F3BCD, 0x3FF0000000000000


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest power first. Even and odd powers are summed apart, which halves the latency."""
    square = x * x
    halves = []
    for half in (coefficients[::2], coefficients[1::2]):
        total = fma(square, half[-1], half[-2])
        for coefficient in reversed(half[:-2]):
            total = fma(total, square, coefficient)
        halves.append(total)
    return fma(halves[1], x, halves[0])


def sqrt(x: Value) -> Value:
    return x.llvm("sqrt")


def floor(x: Value) -> Value:
    return x.llvm("floor")


def rint(x: Value) -> Value:
    return x.llvm("rint")


def copysign(x: Value, y: Value) -> Value:
    x, y = alike(x, y)
    return x.llvm("copysign", y)


def minimum(x: Value, y: Value) -> Value:
    return select((x < y) | (x != x), x, y)


def maximum(x: Value, y: Value | float) -> Value:
    return select((x > y) | (x != x), x, y)


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """A whole number k and a small f such that exp(x) = 2**k (1 + f)."""
    x = select(x > 750.0, 750.0, select(x < -750.0, -750.0, x))
    k = fma(x, 1 / math.log(2), ROUNDER) - ROUNDER
    r = fma(k, -LN2_PARTS[1], fma(k, -LN2_PARTS[0], x))
    return k, fma(r * r, polynomial(r, [1 / math.factorial(n) for n in range(2, 14)]), r)


def times_power_of_two(x: Value, k: Value) -> Value:
    # Two factors, because 2**k alone may overflow when the product does not.
    half = fma(k, 0.5, ROUNDER) - ROUNDER
    for part in (half, k - half):
        x = x * ((part + (ROUNDER + 1023)).view(np.uint64) << 52).view(np.float64)
    return x


def exp(x: Value) -> Value:
    k, fraction = _exp_parts(x)
    return times_power_of_two(fraction + 1.0, k)


def expm1(x: Value) -> Value:
    k, fraction = _exp_parts(x)
    return select(k == 0.0, copysign(fraction, x), times_power_of_two(fraction + 1.0, k) - 1.0)


def exponent_and_mantissa(x: Value) -> tuple[Value, Value]:
    """k and m such that a positive, normal x is 2**k m, with m between sqrt(1/2) and sqrt(2)."""
    shifted = x.view(np.uint64) + (ONE_BITS - SQRT_HALF_BITS)
    exponent = ((shifted >> 52) | 0x4330000000000000).view(np.float64) - (2.0**52 + 1023)
    return exponent, ((shifted & (2**52 - 1)) + SQRT_HALF_BITS).view(np.float64)


def log_of_normal(x: Value) -> Value:
    """The logarithm of a positive, finite number that is not subnormal."""
    exponent, mantissa = exponent_and_mantissa(x)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    return fma(exponent, math.log(2), s * polynomial(s * s, [2 / n for n in range(1, 21, 2)]))


def log(x: Value) -> Value:
    tiny = x < 2.0**-1022
    result = log_of_normal(select(tiny, x * 2.0**54, x)) - select(tiny, 54 * math.log(2), 0.0)
    special = select(x == 0.0, -INF, select(x < 0.0, NAN, x))
    return select((x > 0.0) & (x < INF), result, special)


def log1p(x: Value) -> Value:
    rounded = x + 1.0
    lost = select((rounded > 0.0) & (rounded < INF), (x - (rounded - 1.0)) / rounded, 0.0)
    return copysign(log(rounded) + lost, x)


def logaddexp(x: Value, y: Value) -> Value:
    # log(1 + t) for t in [0, 1] is twice artanh(t / (2 + t)), which needs no reduction or special cases.
    t = exp(-abs(x - y))
    s = t / (t + 2.0)
    series = polynomial(s * s, [2 / n for n in range(1, 33, 2)])
    return select(x == y, x + math.log(2), fma(s, series, maximum(x, y)))


def _signed_sine(r: Value, rounded: Value) -> Value:
    """(-1)**k sin(r) for |r| <= pi/2, where `rounded` is k + ROUNDER."""
    series = [(-1) ** n / math.factorial(2 * n + 1) for n in range(11)]
    sine = r * polynomial(r * r, series)
    return (sine.view(np.uint64) ^ (rounded.view(np.uint64) << 63)).view(np.float64)


def less_multiple_of_pi(x: Value, multiple: Value) -> Value:
    for part in PI_PARTS:
        x = fma(multiple, -part, x)
    return x


def sin(x: Value) -> Value:
    rounded = fma(x, 1 / math.pi, ROUNDER)
    result = _signed_sine(less_multiple_of_pi(x, rounded - ROUNDER), rounded)
    return rarely(abs(x) > LARGEST_REDUCIBLE, result, lambda: x.libm("sin"))


def cos(x: Value) -> Value:
    rounded = fma(x, 1 / math.pi, 0.5) + ROUNDER
    result = _signed_sine(less_multiple_of_pi(x, (rounded - ROUNDER) - 0.5), rounded)
    return rarely(abs(x) > LARGEST_REDUCIBLE, result, lambda: x.libm("cos"))


def tan(x: Value) -> Value:
    return sin(x) / cos(x)


def tanh(x: Value) -> Value:
    t = expm1(abs(x) * -2.0)
    return copysign(t / (t + 2.0), x)


def sinh(x: Value) -> Value:
    t = expm1(abs(x))
    return rarely(abs(x) > 700.0, copysign((t + t / (t + 1.0)) * 0.5, x), lambda: x.libm("sinh"))


def cosh(x: Value) -> Value:
    t = exp(abs(x))
    return rarely(abs(x) > 700.0, fma(t, 0.5, 0.5 / t), lambda: x.libm("cosh"))


def arctan2(y: Value, x: Value) -> Value:
    y, x = alike(y, x)
    steep = abs(y) > abs(x)
    small, large = select(steep, abs(x), abs(y)), select(steep, abs(y), abs(x))
    ratio = select(small == large, select(large == 0.0, 0.0, 1.0), small / large)
    far = ratio > math.tan(math.pi / 8)
    t = select(far, (ratio - 1.0) / (ratio + 1.0), ratio)
    series = [(-1) ** n / (2 * n + 1) for n in range(20)]
    angle = fma(t, polynomial(t * t, series), select(far, math.pi / 4, 0.0))
    angle = select(steep, math.pi / 2 - angle, angle)
    return copysign(select(x.view(np.int64) < 0, math.pi - angle, angle), y)


def arctan(x: Value) -> Value:
    return arctan2(*alike(x, 1.0))


def arcsin(x: Value) -> Value:
    return arctan2(x, sqrt((1.0 - x) * (1.0 + x)))


def arccos(x: Value) -> Value:
    return arctan2(sqrt((1.0 - x) * (1.0 + x)), x)


def hypot(x: Value, y: Value) -> Value:
    result = sqrt(fma(x, x, y * y))
    return rarely(~((result > 1e-150) & (result < 1e150)), result, lambda: x.libm("hypot", y))


def cbrt(x: Value) -> Value:
    """C's own is a bit too high at 27, so a step of Newton's method follows."""
    root = x.libm("cbrt")
    square = root * root
    excess = fma(square, root, -x) + fma(root, root, -square) * root
    return select((abs(x) > 1e-290) & (abs(x) < 1e300), root - excess / (3.0 * square), root)


def power(x: Value, y: Value) -> Value:
    """Its relative error is about |y log x| roundings."""
    x, y = alike(x, y)
    return signed_power(x, y, exp(y * log(abs(x))))


def signed_power(x: Value, y: Value, size: Value) -> Value:
    """x**y with its sign and special values, where `size` is exp(y log|x|)."""
    result = select((y == 0.0) | (abs(x) == 1.0), 1.0, size)
    whole = floor(y) == y
    odd = whole & (floor(y * 0.5) != y * 0.5)
    return select((x < 0.0) & (x > -INF) & ~whole, NAN, select(odd, copysign(result, x), result))


def remainder(x: Value, y: Value) -> Value:
    """Python's x % y, which has the sign of y."""
    x, y = alike(x, y)
    quotient = floor(x / y)
    result = fma(-quotient, y, x)
    inside = select(y > 0.0, (result >= 0.0) & (result < y), (result <= 0.0) & (result > y))

    def exactly() -> Value:
        left = x.libm("fmod", y)
        return select((left != 0.0) & ((left < 0.0) != (y < 0.0)), left + y, left)

    return copysign(rarely(~(inside & (abs(quotient) < 2.0**20)), result, exactly), y)

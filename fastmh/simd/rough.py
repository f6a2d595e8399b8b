"""A logarithm in single precision and a few instructions, for decisions that seldom need more."""

from collections.abc import Sequence

import numpy as np

from fastmh.simd.value import Value, fma

# log2(m) - (m - 1) on [1, 2], lowest power first, to within 6.4e-4 and 1.5e-5.
COARSE_RIPPLE = (-1.15362071, 2.04788415, -1.05187502, 0.15824870)
FINE_RIPPLE = (-1.79416749, 4.06979932, -3.52027091, 1.61020813, -0.40948426, 0.04392957)


def rough_minus_log2(whole: Value, digits: int, ripple: Sequence[float]) -> Value:
    """-log2(whole / 2**digits), for 32-bit lanes below 2**31.

    A float's bits, read as an integer, are its logarithm but for a ripple that depends on the mantissa.
    """
    bits = whole.view(np.int32).astype(np.float32).view(np.int32)
    mantissa = ((bits & 0x007FFFFF) | 0x3F800000).view(np.float32)
    total = fma(mantissa, -ripple[-1], -ripple[-2])
    for coefficient in (*ripple[-3:0:-1], ripple[0] - digits - 127):
        total = fma(total, mantissa, -coefficient)
    return fma(bits.astype(np.float32), -(2.0**-23), total)

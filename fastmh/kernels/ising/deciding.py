"""Acceptance for many lanes at once: in single precision where that settles it, and else in double.

A rough logarithm of the leading random bits gives the threshold to within a known margin. In the rare
vector where some cost lies within that margin, further bits are drawn and the exact threshold decides.
"""

import math
from typing import Any

import numpy as np

from fastmh.core.accept import SKIP_PROBABILITY, Rule, threshold
from fastmh.simd import lanewise, load_streams, next_bits, store_streams
from fastmh.simd.value import Value, constant, fma, rarely, select

LEADING_BITS = 24
# log2(m) - (m - 1) on [1, 2], lowest power first, to within 6.4e-4.
LOG2_CORRECTION = (-1.15362071, 2.04788415, -1.05187502, 0.15824870)
# In powers of two. The margin covers two rough logarithms, and the bits not yet drawn while the threshold
# is within FARTHEST of 0.
MARGIN, FARTHEST = 2.5e-3, 13.0


def _random_lanes(streams: Any, lanes: int, dtype: Any) -> tuple[Value, Any]:
    parts: list[Value] = []
    while sum(part.lanes for part in parts) < lanes:
        bits, streams = next_bits(streams)
        parts.append(bits.view(dtype))
    while len(parts) > 1:
        parts = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0].shuffle(range(lanes)), streams


def _rough_minus_log2(leading: Value) -> Value:
    """Of leading / 2**LEADING_BITS. A float's bits, as an integer, are its logarithm but for a ripple."""
    bits = leading.view(np.int32).astype(np.float32).view(np.int32)
    mantissa = ((bits & 0x007FFFFF) | 0x3F800000).view(np.float32)
    c0, c1, c2, c3 = LOG2_CORRECTION
    ripple = fma(fma(fma(mantissa, -c3, -c2), mantissa, -c1), mantissa, LEADING_BITS + 127 - c0)
    return fma(bits.astype(np.float32), -(2.0**-23), ripple)


@lanewise
def real(value: Any) -> Any:
    """Fields in the narrowest floating type that holds them."""
    return value.astype(np.promote_types(value.dtype, np.float32))


@lanewise
def rough_rate(rate: Any, like: Any) -> Any:
    """`rate`, which makes a cost dimensionless, in powers of two and in the type of `like`."""
    return select(rate < 1e30, rate / math.log(2), 1e30).astype(like.dtype)


@lanewise
def decide(cost: Any, rough: Any, streams: Any, rates: Any, spare: Any, barker: Any, exact: Any) -> Any:
    """Which lanes accept `cost` times their entry of `rates` in an ordered sweep, and the advanced streams.

    `rough` is from `rough_rate`. `spare` holds the streams for further bits, which only `exact` runs draw.
    """
    bits, streams = _random_lanes(streams, cost.lanes, np.uint32)
    leading = bits >> (32 - LEADING_BITS)
    limit = _rough_minus_log2(leading)
    limit = select(barker, limit - _rough_minus_log2(leading ^ (2**LEADING_BITS - 1)), limit)
    room = limit - (cost * rough).astype(np.float32)
    doubtful = (abs(room) < MARGIN) | (select(barker, abs(limit), limit) > FARTHEST)

    def exactly() -> Value:
        further, advanced = _random_lanes(load_streams(spare), cost.lanes, np.uint64)
        store_streams(spare, advanced)
        whole = (leading.astype(np.uint64) << (64 - LEADING_BITS)) | (further >> LEADING_BITS)
        rule = select(barker, constant(cost.builder, Rule.BARKER, np.int64), Rule.METROPOLIS)
        below = cost.astype(np.float64) * rates.load(0, cost.lanes) < threshold(whole, rule)
        return select(below, constant(cost.builder, 1.0, np.float32), -1.0)

    accept = rarely(doubtful & exact, room, exactly) > 0.0
    # An annealing skips only moves that cost nothing, so that it never leaves a downhill one untaken.
    skip = ((bits & round(1 / SKIP_PROBABILITY - 1)) == 0) & ((cost == 0.0) | exact) & ~barker
    return accept & ~skip, streams

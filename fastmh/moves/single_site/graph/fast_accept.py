"""The accept step for many lanes at once: in single precision where that settles it, and else in double.

A rough logarithm of the leading random bits gives the threshold to within a known margin. In the rare
vector where some cost lies within that margin, further bits are drawn and the exact threshold decides.
The cost must be proportional to the rise in energy.
"""

import math
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static, Streams
from fastmh.core.accept import Acceptance, Rule, accepts, skips, threshold
from fastmh.simd import filled, lanewise, load_streams, next_bits, store_streams
from fastmh.simd.rough import COARSE_RIPPLE, rough_minus_log2
from fastmh.simd.value import Value, rarely, select

LEADING_BITS = 24
# A rough threshold, as a logarithm to base 2, is good to MARGIN while it is within FARTHEST of 0. That allows
# for two rough logarithms, and for the bits not yet drawn. A test tries every value of the leading bits.
MARGIN, FARTHEST = 2.5e-3, 13.0


class FastAccept(Args):
    acceptance: Acceptance
    rule: Static[int]
    exact: Static[bool]  # False lets the rough threshold always decide, which will do for an annealing
    unit: float  # the energy of a rise of 1
    spare: Array  # the streams for the further bits

    def beta(self: Any, lanes: int) -> Value:
        return self.acceptance.beta.load(0, lanes if self.acceptance.wide else 1).splat(lanes)


def _random_lanes(streams: Streams, lanes: int, dtype: Any) -> tuple[Value, Streams]:
    parts: list[Value] = []
    while sum(part.lanes for part in parts) < lanes:
        bits, streams = next_bits(streams)
        parts.append(bits.view(dtype))
    while len(parts) > 1:
        parts = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0].shuffle(range(lanes)), streams


def _rough_minus_log2(leading: Value) -> Value:
    return rough_minus_log2(leading, LEADING_BITS, COARSE_RIPPLE)


@lanewise
def flip_rise(up: Value, field: Value) -> Value:
    """The rise in energy if these spins flip, in the narrowest floating type that holds their fields."""
    return select(up, field, -field).astype(np.promote_types(field.dtype, np.float32))


@lanewise
def rough_rate(fast: Any, like: Value) -> Value:
    """The cost of a rise of 1, as a logarithm to base 2, in the type of `like`. It stays finite."""
    rate = fast.acceptance.weight.cost(fast.beta(like.lanes), fast.unit, None)
    return select(rate < 1e30, rate / math.log(2), 1e30).astype(like.dtype)


@lanewise
def decide(fast: Any, rise: Value, rate: Value, streams: Streams) -> tuple[Value, Streams]:
    """Which lanes accept this rise in an ordered sweep, and the advanced streams. `rate` is `rough_rate`."""
    acceptance, barker = fast.acceptance, fast.rule == Rule.BARKER
    bits, streams = _random_lanes(streams, rise.lanes, np.uint32)
    leading = bits >> (32 - LEADING_BITS)
    limit = _rough_minus_log2(leading)
    if barker:
        limit = limit - _rough_minus_log2(leading ^ (2**LEADING_BITS - 1))
    room = limit - (rise * rate).astype(np.float32)
    if not fast.exact:
        # Skip only moves that cost nothing, so that an annealing never leaves a downhill one untaken.
        return (room > 0.0) & ~(skips(bits, fast.rule) & (rise == 0.0)), streams

    def exactly() -> Value:
        further, advanced = _random_lanes(load_streams(fast.spare), rise.lanes, np.uint64)
        store_streams(fast.spare, advanced)
        whole = (leading.astype(np.uint64) << (64 - LEADING_BITS)) | (further >> LEADING_BITS)
        exact_limit = threshold(whole, filled(rise, fast.rule, np.int64))
        accept = accepts(acceptance, fast.beta(rise.lanes), exact_limit, rise.astype(np.float64) * fast.unit)
        return select(accept, filled(rise, 1.0, np.float32), -1.0)

    doubtful = (abs(room) < MARGIN) | ((abs(limit) if barker else limit) > FARTHEST)
    return (rarely(doubtful, room, exactly) > 0.0) & ~skips(bits, fast.rule), streams

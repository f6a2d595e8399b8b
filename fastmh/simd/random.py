"""Random streams in lanes: NumPy's SFC64 generator, eight at a time."""

import math
from typing import Any

import numpy as np

from fastmh.simd import elementary
from fastmh.simd.value import select
from fastmh.simd.vector import lanewise, width

# A stream is three words of state and a counter.
STREAM_WORDS = 4


def seed_streams(words: np.ndarray) -> np.ndarray:
    """Streams shaped (..., 4, lanes) from seed words shaped (..., 3, lanes), as NumPy seeds SFC64."""
    a, b, c = np.moveaxis(words, -2, 0)
    stream = (a, b, c, np.ones_like(a))
    for _ in range(12):
        stream = next_bits(stream)[1]
    return np.stack(stream, axis=-2)


@lanewise
def load_streams(words: Any) -> Any:
    """The streams in a (4, lane) array, to be kept in registers while a kernel runs."""
    return tuple(words.load(word * width(), width()) for word in range(STREAM_WORDS))


@lanewise
def store_streams(words: Any, streams: Any) -> None:
    for word, value in enumerate(streams):
        words.store(word * value.lanes, value)


@lanewise
def next_bits(streams: Any) -> Any:
    """64 random bits per lane, and the advanced streams."""
    a, b, c, counter = streams
    bits = a + b + counter
    return bits, (b ^ (b >> 11), c + (c << 3), ((c << 24) | (c >> 40)) + bits, counter + 1)


def _one_to_two(bits: Any) -> Any:
    return ((bits >> 12) | (elementary.ONE_BITS | 1)).view(np.float64)


@lanewise
def uniform(bits: Any) -> Any:
    """Uniform on the open interval (0, 1), and exactly symmetric about a half."""
    return _one_to_two(bits) - 1.0


@lanewise
def pick(bits: Any, count: Any) -> Any:
    """One of 0, ..., count - 1, for a count below 2**31."""
    return (uniform(bits) * count).astype(np.int32).astype(np.int64)


@lanewise
def centred_pair(bits: Any) -> Any:
    """Two independent uniforms on (-1/2, 1/2), exactly symmetric, of 32 random bits each.

    A symmetric step keeps detailed balance at any resolution, so steps need no more than that.
    """
    # Each half becomes the fraction of a number in [2**19, 2**19 + 1), with a last odd bit to centre it.
    halves = ((bits << 1) & (2**33 - 2), bits >> 31)
    return tuple((half | 0x4120000000000001).view(np.float64) - (2.0**19 + 0.5) for half in halves)


@lanewise
def normal_pair(streams: Any) -> Any:
    """Two independent standard normals per lane (Box and Muller), and the advanced streams."""
    first, streams = next_bits(streams)
    second, streams = next_bits(streams)
    radius = elementary.sqrt(elementary.log_of_normal(uniform(first)) * -2.0)
    # An angle within a quarter turn needs no reduction. Two spare bits pick the quarter.
    angle = (_one_to_two(second) - 1.5) * (math.pi / 2)
    series = [(-1) ** (n // 2) / math.factorial(n) for n in range(16)]
    along = elementary.polynomial(angle * angle, series[::2]) * radius
    across = elementary.polynomial(angle * angle, series[1::2]) * (angle * radius)
    along = (along.view(np.uint64) ^ (second << 63)).view(np.float64)
    turned = (second & 2) != 0
    return select(turned, across, along), select(turned, along, across), streams

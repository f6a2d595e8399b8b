"""Random numbers for kernels that take one at a time. They cost far less when drawn ahead in vectors.

A buffer is saved with the place that it has reached, so a run gives the same bits wherever it is split.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static, Streams
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine
from fastmh.core.accept import skips, threshold
from fastmh.core.fields import Fields
from fastmh.simd import inline, lanewise, load_streams, next_bits, select, store_streams, width
from fastmh.simd.value import Value


class Draws(Args):
    """What each entry of a buffer holds besides its threshold. Subclass it to draw something else."""

    def draw(self, streams: Streams) -> tuple[Sequence[Value], Streams]:
        """As a lanewise function: a vector for each of the buffer's `columns`, and the advanced streams."""
        return (), streams


class Words(Draws):
    """One column of 64 random bits."""

    def draw(self, streams: Streams) -> tuple[Sequence[Value], Streams]:
        bits, streams = next_bits(streams)
        return (bits,), streams


class RefillArgs(Args):
    streams: Array
    limits: Array
    columns: tuple[Array, ...]
    draws: Draws
    rule: int
    may_cycle: Static[bool]
    then: Routine | None


@lanewise
def _fill(args: Any, at: Value, streams: Streams) -> Streams:
    bits, streams = next_bits(streams)
    limit = threshold(bits, args.rule)
    args.limits.store(at, select(skips(bits, args.rule), -np.inf, limit) if args.may_cycle else limit)
    values, streams = args.draws.draw(streams)
    for column, value in zip(args.columns, values, strict=True):
        column.store(at, value)
    return streams


@kernel
def _refill(args: RefillArgs, _: int) -> None:
    """Draw every entry afresh."""
    streams = load_streams(args.streams)
    for at in range(0, args.limits.size, width()):
        streams = _fill(args, at, streams)
    store_streams(args.streams, streams)
    if args.then:
        call(args.then, 0)


class RandomBuffer(Args):
    """Entries are taken from the end. A kernel keeps `left[0]` in a variable, and puts it back when done."""

    limits: Array  # acceptance thresholds
    columns: tuple[Array, ...]
    left: Array
    refill: Routine


def random_buffer(
    fields: Fields,
    rule: int,
    draws: Draws | None = None,
    dtypes: Sequence[Any] = (),
    *,
    size: int = 128,
    may_cycle: bool = False,
    then: Callable[[tuple[Array, ...]], Routine | None] = lambda columns: None,
) -> RandomBuffer:
    """A buffer with a column of each of `dtypes`, which `draws` fills. `size` is a multiple of eight.

    If the move `may_cycle`, some thresholds are -inf. `then` makes a routine to run after each refill.
    """
    fields = fields.within("random")
    limits = fields.add("limits", (size,))
    columns = tuple(fields.add(f"column{index}", (size,), dtype) for index, dtype in enumerate(dtypes))
    args = RefillArgs(
        streams=fields.streams(),
        limits=limits,
        columns=columns,
        draws=draws or Draws(),
        rule=rule,
        may_cycle=may_cycle,
        then=then(columns),
    )
    return RandomBuffer(
        limits=limits, columns=columns, left=fields.add("left", (1,), np.int64), refill=_refill(args)
    )


@inline
def take(buffer: RandomBuffer, left: int, count: int) -> int:
    """How many entries are left after taking `count`, which is also the index of the first of those."""
    if left < count:
        call(buffer.refill, 0)
        left = buffer.limits.size
    return left - count


def limits_in_python(buffer: RandomBuffer, block: int) -> Iterator[float]:
    """The thresholds that a kernel would get by taking one at a time."""
    left, limits = np.asarray(buffer.left)[block], np.asarray(buffer.limits)[block]
    while True:
        if left[0] == 0:
            buffer.refill(0, block)
            left[0] = limits.size
        left[0] -= 1
        yield limits.item(left[0])

"""The kernel that calls a scalar function for each lane in turn."""

from typing import Any

import numpy as np
from numba.core import types

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import allocating_kernel
from fastmh.simd.options import by_type


def take(sources: Any, copies: Any, lane: int) -> Any:
    """One lane of each source, as a tuple of scalars and fresh copies, since the function may change them."""


@by_type(take)
def _take(sources: Any, copies: Any, lane: Any) -> Any:
    if len(sources) > 1:
        return lambda sources, copies, lane: (
            take(sources[:1], copies[:1], lane) + take(sources[1:], copies[1:], lane)
        )
    if copies[0].ndim == 0:
        scalar = copies[0].dtype
        return lambda sources, copies, lane: (scalar(sources[0][lane]),)

    def copy(sources: Any, copies: Any, lane: int) -> Any:
        source, flat = sources[0].flat, copies[0].flat
        lanes = sources[0].shape[-1]
        if lanes == 1:
            for i in range(copies[0].size):
                flat[i] = source[i]
        else:
            for i in range(copies[0].size):
                flat[i] = source[i * lanes + lane]
        return (copies[0],)

    return copy


def put(output: Any, lane: int, value: Any) -> None:
    """Write a number, array, list or tuple to one lane of the output."""


@by_type(put)
def _put(output: Any, lane: Any, value: Any) -> Any:
    def put_scalar(output: Any, lane: int, value: Any) -> None:
        output.flat[lane] = value

    def put_many(output: Any, lane: int, value: Any) -> None:
        values, lanes = np.asarray(value), output.shape[-1]
        if values.size * lanes != output.size:
            raise ValueError("a function's result changed its shape")
        for i, each in enumerate(values.flat):
            output.flat[i * lanes + lane] = each

    return put_scalar if isinstance(value, types.Number | types.Boolean) else put_many


class EachLaneArgs(Args):
    function: Any  # from `UserFunction.entry`
    sources: tuple[Array, ...]  # (..., lane)
    copies: tuple[Array, ...]  # room for one lane of each
    output: Array
    busy: Array  # the lane, plus one, while the function runs: that is where it failed, if it does
    live: int


@allocating_kernel
def each_lane(args: EachLaneArgs, _: int) -> None:
    """Apply the function to each lane that is not padding."""
    function, extra = args.function
    for lane in range(args.live):
        args.busy[0] = lane + 1
        put(args.output, lane, function(*(take(args.sources, args.copies, lane) + extra)))
    args.busy[0] = 0

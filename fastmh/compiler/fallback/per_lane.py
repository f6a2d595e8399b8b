"""Calling a user's function for one lane at a time: getting its inputs, and storing what it returns."""

from typing import Any

import numpy as np
from numba.core import types
from numba.core.imputils import impl_ret_borrowed
from numba.extending import intrinsic

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import allocating_kernel, attempt, kernel, resume_failure
from fastmh.backend.routine import Routine
from fastmh.compiler.fallback.generic import SCALARS, generic


@generic
def take(sources: Any, copies: Any, lane: Any) -> Any:
    """One lane of each source, as a tuple of scalars and fresh copies, since the function may change them."""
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


@generic
def rows_of(arrays: Any, lane: Any) -> Any:
    """`arrays[lane]`, of an array or of each in a tuple."""
    if isinstance(arrays, types.Array):
        return lambda arrays, lane: arrays[lane]
    if len(arrays) == 1:
        return lambda arrays, lane: (arrays[0][lane],)
    return lambda arrays, lane: (arrays[0][lane],) + rows_of(arrays[1:], lane)  # noqa: RUF005


@generic
def put(output: Any, lane: Any, value: Any) -> Any:
    """Write a number, array, list or tuple to one lane of the output."""

    def put_number(output: Any, lane: int, value: Any) -> None:
        output.flat[lane] = value

    def put_array(output: Any, lane: int, value: Any) -> None:
        values, lanes = np.asarray(value), output.shape[-1]
        if values.size * lanes != output.size:
            raise ValueError("a function's result changed its shape")
        for i, each in enumerate(values.flat):
            output.flat[i * lanes + lane] = each

    return put_number if isinstance(value, SCALARS) else put_array


@generic
def put_state(output: Any, lane: Any, value: Any) -> Any:
    """`put`, which also returns False for NaN, or if integers changed a value. That is slower to compile."""
    may_round = isinstance(output.dtype, types.Float)

    def put_number(output: Any, lane: int, value: Any) -> bool:
        flat = output.flat
        flat[lane] = value
        return (value if may_round else flat[lane]) == value

    def put_array(output: Any, lane: int, value: Any) -> bool:
        values, flat, lanes = np.asarray(value), output.flat, output.shape[-1]
        if values.size * lanes != output.size:
            raise ValueError("the Proposal gave a state of another shape")
        # Counting vectorises better than `and`.
        source, changed = values.flat, 0
        for i in range(values.size):
            at, each = i if lanes == 1 else i * lanes + lane, source[i]
            flat[at] = each
            changed += (each if may_round else flat[at]) != each
        return changed == 0

    return put_number if isinstance(value, SCALARS) else put_array


@generic
def with_log_ratio(result: Any, paired: Any) -> Any:
    """What a proposal returned, as (y, log_ratio). `paired`, which is compiled in, says that it has both."""
    if not isinstance(paired, types.Literal):
        return None
    if not paired.literal_value:
        return lambda result, paired: (result, 0.0)
    if isinstance(result[1], SCALARS):
        return lambda result, paired: (result[0], float(result[1]))
    return lambda result, paired: (result[0], float(result[1].item()))


@intrinsic
def not_none(typer: Any, value: Any) -> Any:
    """The value, in a type that numba can index. If it is None, that raises TypeError."""
    kind = value.type if isinstance(value, types.Optional) else value

    def emit(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        return impl_ret_borrowed(context, builder, kind, context.cast(builder, values[0], value, kind))

    return kind(value), emit


class EachLaneArgs(Args):
    function: Any  # from `UserFunction.entry`
    sources: tuple[Array, ...]  # (..., lane)
    copies: tuple[Array, ...]  # room for one lane of each
    output: Array
    busy: Array  # the lane, plus one, while the function runs: that is where it failed, if it does
    live: int


@allocating_kernel
def each_lane(args: EachLaneArgs, first: int) -> None:
    """Apply the function to each lane from the `first` that is not padding."""
    function, extra = args.function
    for lane in range(first, args.live):
        args.busy[0] = lane + 1
        put(args.output, lane, function(*(take(args.sources, args.copies, lane) + extra)))
    args.busy[0] = 0


class ForgivingArgs(Args):
    each_lane: Routine
    output: Array  # (element, lane)
    busy: Array
    strict: Array  # for each lane, whether an exception there is passed on


@kernel
def forgiving(args: ForgivingArgs, _: int) -> None:
    """Run `each_lane`. A lane that raises and is not strict gets NaN, and the rest go on."""
    outcome = attempt(args.each_lane, 0)
    while outcome != 0:
        lane = args.busy[0] - 1
        if args.strict[lane]:
            resume_failure(outcome)
        for element in range(len(args.output)):
            args.output[element, lane] = np.nan
        outcome = attempt(args.each_lane, lane + 1)

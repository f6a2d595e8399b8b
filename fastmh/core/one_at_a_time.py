"""The loop of every move whose attempts depend on one another, and so are made one at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Static
from fastmh.backend.kernel import kernel
from fastmh.core.accept import Acceptance, accepts, count, fail, screened, unusable
from fastmh.core.random import RandomBuffer, take
from fastmh.simd import lanewise
from fastmh.simd.value import Value, constant


@lanewise
def _nothing(move: Any) -> None:
    pass


@lanewise
def _attempts(args: Any) -> Value:
    return constant(args.acceptance.beta.builder, 1, np.int64) if args.attempts is None else args.attempts


@lanewise
def _accepts(args: Any, beta: Value, limit: Value, rise: Value, log_ratio: Any, growth: Any) -> Value:
    if not args.hard:
        return accepts(args.acceptance, beta, limit, rise, log_ratio, growth)
    # The same decision, by arithmetic that does not wait for the rise. It speeds 64 hard spheres by 20%.
    zero = constant(rise.builder, 0, float)
    return (rise == 0.0) & accepts(args.acceptance, beta, limit, zero, log_ratio, growth)


class OneAtATime(Args):
    """The functions are `inline` or `lanewise`, and get `move`, the move's own arguments, first."""

    acceptance: Acceptance
    random: RandomBuffer
    attempts: int | None = None  # of each chain, in a step; None is one, with no loop compiled
    hard: Static[bool] = False  # whether every rise is 0 or inf
    move: Args
    # propose(move, lane, attempt, columns, at) may read entry `at` of the buffer's columns. It returns the
    # rise in energy, the log_ratio, the growth in volume, and whatever `settle` needs to know of the change.
    propose: Static[Callable[..., Any]]
    # settle(move, lane, accept, change) makes the change or undoes it.
    settle: Static[Callable[..., Any]]
    # begin(move) and end(move) come before and after the attempts of each step.
    begin: Static[Callable[..., Any]] = _nothing
    end: Static[Callable[..., Any]] = _nothing


@kernel
def one_at_a_time(args: OneAtATime, steps: int) -> None:
    """In each step, every chain of the block makes its attempts in turn."""
    acceptance, random, move, left = args.acceptance, args.random, args.move, args.random.left[0]
    attempts, lanes = _attempts(args), acceptance.live if acceptance.wide else 1
    for _ in range(steps):
        args.begin(move)
        for lane in range(lanes):
            beta, accepted = acceptance.beta[lane], 0
            for attempt in range(attempts):
                left = take(random, left, 1)
                at = np.uint64(left)
                rise, log_ratio, growth, change = args.propose(move, lane, attempt, random.columns, at)
                broken = unusable(acceptance, rise, lane)
                accept = broken | _accepts(args, beta, random.limits[at], screened(rise), log_ratio, growth)
                args.settle(move, lane, accept, change)
                accepted += accept
                if broken:
                    args.end(move)
                    fail(acceptance, rise, lane)
            count(acceptance, accepted, attempts, lane)
        args.end(move)
    random.left[0] = left

"""The routine that calls a `Proposal`'s function for each chain."""

import math
from typing import Any

import numpy as np
from numba.core import types

from fastmh.compiler.compile import as_given
from fastmh.compiler.arithmetic import DOES_NOT_FIT
from fastmh.compiler.generator import load_generator, new_generator, save_generator
from fastmh.compiler.per_lane import take
from fastmh.backend.kernel import allocating_kernel
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.compiler.variates import SCALARS
from fastmh.errors import EnergyError
from fastmh.kernels.custom.binding import Binding, by_lane
from fastmh.kernels.custom.functions import trial_rng
from fastmh.kernels.custom.rehearsal import Run
from fastmh.simd.options import by_type


def _split(result: Any, paired: bool) -> Any:
    """The proposed state and the log_ratio."""


@by_type(_split)
def _choose_split(result: Any, paired: Any) -> Any:
    if not isinstance(paired, types.Literal):
        return None
    if not paired.literal_value:
        return lambda result, paired: (result, 0.0)
    if isinstance(result[1], SCALARS):
        return lambda result, paired: (result[0], float(result[1]))
    return lambda result, paired: (result[0], float(result[1].item()))


def _deliver(states: Any, lane: int, proposed: Any) -> Any:
    """Write a state to a column of `states`, and say whether it is there unharmed."""


@by_type(_deliver)
def _choose_deliver(states: Any, lane: Any, proposed: Any) -> Any:
    may_round = isinstance(states.dtype, types.Float)

    def number(states: Any, lane: int, proposed: Any) -> bool:
        states[0, lane] = proposed
        return (proposed if may_round else states[0, lane]) == proposed

    def array(states: Any, lane: int, proposed: Any) -> bool:
        values, flat, (size, lanes) = np.asarray(proposed), states.flat, states.shape
        if values.size != size:
            raise ValueError("the Proposal gave a state of another shape")
        # Counting vectorises better than `and`.
        source, harmed = values.flat, 0
        for i in range(size):
            at, value = i if lanes == 1 else i * lanes + lane, source[i]
            flat[at] = value
            harmed += (value if may_round else flat[at]) != value
        return harmed == 0

    return number if isinstance(proposed, SCALARS) else array


@allocating_kernel
def _propose(a: Any, n: int) -> None:
    (function, args), rng = a.function, new_generator()
    for lane in range(a.live):
        a.busy[0] = lane + 1
        load_generator(rng, a.generators, lane)
        proposed, log_ratio = _split(function(take(a.sources, a.copies, lane)[0], rng, *args), a.paired)
        if log_ratio != log_ratio:
            raise EnergyError("the move's log_ratio is NaN")
        # What is ruled out need not be a state at all.
        if not _deliver(a.proposed, lane, proposed) and log_ratio > -math.inf:
            raise ValueError(DOES_NOT_FIT)
        a.log_ratio[lane] = log_ratio
        save_generator(rng, a.generators, lane)
    a.busy[0] = 0


def proposer(binding: Binding, states: Blocked, proposed: Blocked, log_ratios: Blocked) -> Routine:
    """The routine that fills `proposed` and `log_ratios` from `states`."""
    function, example = binding.function, binding.state_of(0, 0)
    sources, destination, ratios = map(np.asarray, (states, proposed, log_ratios))
    whole = proposed.dtype.kind != "f"

    def in_python(block: int, lane: int, rng: np.random.Generator) -> None:
        state, _, log_ratio = function.advance(as_given(sources[block, ..., lane]), rng)
        ratios[block, lane] = log_ratio
        if log_ratio > -math.inf:
            destination[block, ..., lane] = state
            if whole and (destination[block, ..., lane] != state).any():
                raise ValueError(DOES_NOT_FIT)

    def rehearse(run: Run) -> list[np.ndarray]:
        run()
        np.copyto(sources[0], destination[0], where=ratios[0] > -math.inf)
        return [sources[0], ratios[0]]

    with np.errstate(all="ignore"):
        function.advance(example, trial_rng())
        paired = function.is_pair(function.user.python(example.copy(), trial_rng()))
    return binding.routine(
        _propose,
        in_python,
        rehearse,
        sources=(states,),
        copies=(binding.layout.scratch(example.shape, example.dtype),),
        proposed=by_lane(proposed),
        log_ratio=log_ratios,
        paired=paired,
    )

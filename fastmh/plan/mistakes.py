"""Telling from a function's value at the start why it cannot be sampled as it stands."""

import dataclasses
import re
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.compiler.clone import call_quietly
from fastmh.compiler.returns import first_entry
from fastmh.core.problem import Problem
from fastmh.errors import EnergyError, caller_level
from fastmh.run.simulation import Plan
from fastmh.systems.vectors.energy import start_states
from fastmh.targets import Function, as_function

WALKERS = "If it has a row for each walker, as emcee's p0 does, pass it as starts=p0: start is a single state"
_LOG_DENSITY = re.compile(r"(get_|calc_|compute_)?(log|ln)_?(p|f|l|(prob|post|lik|dens|pdf|target|joint).*)")
_CHORDS = 8


def _result(problem: Problem, state: np.ndarray) -> Any:
    """What the user's own function returns, or None if it fails."""
    function = as_function(problem.target).of_array()
    for dtype in dict.fromkeys([state.dtype if problem.moves else np.dtype(float), np.dtype(float)]):
        try:
            return call_quietly(lambda x: function(x, *problem.args), (state.astype(dtype)[()],))
        except Exception:
            continue
    return None


def _is_number(result: Any) -> bool:
    value = first_entry(result) if isinstance(result, tuple) and result else result
    return isinstance(value, int | float | np.number | np.ndarray) and np.size(value) == 1


def _blob_shape(blobs: tuple[Any, ...]) -> tuple[int, ...]:
    """As in emcee, several blobs gain an axis. Those of different shapes are laid end to end."""
    shapes = []
    for blob in blobs:
        try:
            array = np.asarray(np.nan if blob is None else blob)
        except ValueError:
            array = np.asarray(None)
        if array.dtype.kind not in "biuf":
            raise ValueError(
                f"the target returned the blob {blob!r:.80}; blobs must be real numbers or arrays"
            )
        shapes += [] if blob is None else [array.shape]
    if len(set(shapes)) > 1:
        return (sum(int(np.prod(shape)) for shape in shapes),)
    return (len(shapes), *shapes[0]) if len(shapes) > 1 else shapes[0] if shapes else ()


def planned(plan: Callable[[Problem], Plan], problem: Problem) -> Plan:
    """The plan for a function. Python may be slow, so it is asked for more only once planning has failed."""
    try:
        found = plan(problem)
    except EnergyError:
        raise  # The start may be outside the bounds, where the function must not be called.
    except Exception as error:
        try:
            start = start_states(problem)[0]
        except ValueError:
            raise error from None
        result = _result(problem, start)
        if not _is_number(result):
            walkers = len(problem.starts or ()) == 1 and start.ndim > 1
            if walkers and _is_number(_result(problem, start[0])):
                raise ValueError(
                    f"start has shape {start.shape}, but the target gives a number only for one row of it. "
                    f"{WALKERS}"
                ) from error
            raise
        if not isinstance(result, tuple):
            raise
    else:
        _warn_of_log_density(problem)
        return found
    target = dataclasses.replace(as_function(problem.target), blob_shape=_blob_shape(result[1:]))
    found = plan(problem := dataclasses.replace(problem, target=target))
    _warn_of_log_density(problem)
    return found


def _warn_of_log_density(problem: Problem) -> None:
    """Bounds stop the chains from running off, so nothing else would show that the sign is wrong.

    Some call an energy "log_likelihood", so it must also curve the wrong way, as a log density does.
    """
    target: Function = as_function(problem.target)
    name = str(getattr(getattr(target.function, "func", target.function), "__name__", ""))
    if target.form != "energy" or problem.bounds is None or not _LOG_DENSITY.fullmatch(name.lower()):
        return
    start = start_states(problem)[0].astype(float)
    low, high = (
        end if side is None else side for side, end in zip(problem.bounds, (-np.inf, np.inf), strict=True)
    )
    steps = 0.01 * np.random.default_rng(0).normal(size=(_CHORDS, 2, *start.shape))
    ends = np.clip(start + steps * np.minimum(np.abs(start) + 1, np.subtract(high, low)), low, high)
    for first, second in ends:
        values = [_result(problem, np.asarray(state)) for state in (first, (first + second) / 2, second)]
        if not all(map(_is_number, values)):
            return
        before, middle, after = map(first_entry, values)
        if middle < (before + after) / 2:
            return
    warnings.warn(
        f"{name} looks like a log density, but is taken as an energy, whose lowest values are the likeliest. "
        f"If it is one, pass fastmh.from_log_density({name})",
        stacklevel=caller_level(),
    )

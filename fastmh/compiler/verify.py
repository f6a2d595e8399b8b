"""Comparing a value from compiled code with Python's, at a state that a run has reached."""

import math
from typing import Any

import numpy as np

from fastmh.compiler.cloning import call_quietly
from fastmh.compiler.user import UserFunction
from fastmh.errors import EnergyError

# The relative gap that rounding explains. Python rounds single-precision data sooner than compiled code does.
ROUNDING, SINGLE_ROUNDING = 1e-9, 1e-4
# Inputs are shaken by these relative amounts, and a gap of up to SCATTER times the effect is put down to
# a function that amplifies rounding.
SHAKES, SCATTER = np.geomspace(1e-15, 1e-11, 9), 10


def _in_python(user: UserFunction, inputs: tuple[Any, ...], found: np.ndarray) -> np.ndarray:
    """Python's value, in the shape of `found`. An exception counts as NaN."""
    try:
        return np.asarray(call_quietly(user.python, inputs), float).reshape(found.shape)
    except ArithmeticError:
        # Compiled code goes through infinity as NumPy does, and 1 / (1 + math.exp(800)) is rightly 0.
        return found
    except Exception:
        return np.full(found.shape, math.nan)


def _shaken(inputs: tuple[Any, ...], amount: float, rng: np.random.Generator) -> tuple[Any, ...]:
    """Whole numbers stay as they are, since arithmetic on them is meant to be exact."""
    return tuple(
        each * (1 + amount * rng.uniform(-1, 1, np.shape(each)) * ((each % 1 != 0) | (abs(each) > 2**53)))
        if np.asarray(each).dtype == float
        else each
        for each in inputs
    )


def require_same_value(
    user: UserFunction, inputs: tuple[Any, ...], found: Any, negligible: float, ceiling: float = math.inf
) -> None:
    """Raise unless compiled code's value, `found`, is Python's.

    A gap below `negligible` does not count, and values above `ceiling` are all alike.
    """
    found = np.array(found, float)
    expected = _in_python(user, inputs, found)
    with np.errstate(all="ignore"):
        ours, theirs = np.fmin(found, ceiling), np.fmin(expected, ceiling)
        gaps, finite = np.abs(ours - theirs), np.isfinite(theirs)
        gaps = np.where(np.isfinite(ours) | finite, gaps, 0.0)
        rounding = SINGLE_ROUNDING if user.capture.has_float32 else ROUNDING
        allowed = negligible + rounding * np.abs(theirs).max(initial=0, where=finite)
        if (gaps <= allowed).all():
            return
        rng = np.random.default_rng(0)
        for amount in SHAKES:
            shaken = np.fmin(_in_python(user, _shaken(inputs, amount, rng), found), ceiling)
            allowed = np.fmax(allowed, SCATTER * np.abs(shaken - theirs))
    if (gaps <= allowed).all() or user.has_changed():
        return
    try:
        call_quietly(user.python, inputs)
        cause = None
    except Exception as error:
        cause = error
    with np.printoptions(threshold=20, precision=17):
        said = f"raises {cause!r}" if cause else f"gives {expected}"
        raise mismatch(
            user, f"gives {found} at {', '.join(map(str, inputs))}, where Python {said}", inputs[0]
        ) from cause


def mismatch(user: UserFunction, what: str, state: Any) -> EnergyError:
    return EnergyError(
        f"compiled, {user.name} {what}, so the run cannot be trusted. The usual causes are integers beyond "
        "64 bits, and an update that reads a view of what it writes. Rewrite that line, or wrap the "
        "function's body in `try: ... except: raise`, which makes it run as Python.",
        state,
    )

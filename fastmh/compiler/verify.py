"""Choosing how to run a user's function, and comparing compiled code with Python, then and during a run.

numba accepts some code that it runs differently: `np.subtract(x, x[0], x)` zeroes a row, then reads it.
"""

import contextlib
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from fastmh.compiler.capture import Capture
from fastmh.compiler.clone import call_quietly
from fastmh.compiler.reasons import Reason
from fastmh.compiler.user import UserFunction
from fastmh.errors import EnergyError
from fastmh.simd.vector import for_gpu

Route = Literal["recorded", "numba", "python"]
# The relative gap that rounding explains. Python rounds single-precision data sooner than compiled code does.
ROUNDING, SINGLE_ROUNDING = 1e-9, 1e-4
# Inputs are shaken by these relative amounts, and a gap of up to SCATTER times the effect is put down to
# a function that amplifies rounding. It takes many shakes, since each may well round just as the first did.
SHAKES, SCATTER = np.tile(np.geomspace(1e-15, 1e-11, 9), 6), 10
RAISING = frozenset({"linalg", "multivariate_normal"})  # where a matrix is unfit
DIFFERS = Reason(
    "compiled, it gave another result than in Python",
    "The usual causes are an update that reads a view of what it writes, which needs a copy, and a sum of "
    "two comparisons: in NumPy, True + True is True.",
)


def choose_route(
    user: UserFunction,
    numba_agrees: Callable[[], bool],
    why_not_recorded: Callable[[], Reason | None] | None = None,
    records_integers: Callable[[], bool] = lambda: False,
) -> Route:
    """The fastest route on which the function gives what it does in Python. If that is Python, warn.

    Each callback compiles the function in its own way, and compares the result with Python.
    """

    def why_not_numba() -> Reason | None:
        try:
            return None if numba_agrees() else DIFFERS
        except Exception as error:
            return user.refusal(error)

    # A move draws random numbers as it goes, so Python could not take over from it.
    reason = user.obstacle or (None if why_not_recorded else user.catching)
    if why_not_recorded:
        user.not_recorded = reason or why_not_recorded()
        if user.not_recorded is None:
            return "recorded"
    if for_gpu():
        if not user.obstacle and records_integers():
            user.not_recorded = None
            return "recorded"
        raise ValueError(
            f"{user.name} cannot run on a GPU, which takes only functions that can be recorded: "
            f'{user.not_recorded}. Rewrite it, or use device="cpu"'
        )
    if user.catching and not reason and (user.capture.watch == "numpy" or raises_itself(user.capture)):
        reason = user.catching  # numba would miss NumPy's errors, and frees no memory after its own.
    # Python may be slow, so it is asked only once.
    reason = reason or user.remembered("numba", why_not_numba)
    if reason is None:
        return "numba"
    # numba's integers are the quicker, but it lacks parts of NumPy, such as Fourier transforms.
    if not user.obstacle and reason is not DIFFERS and records_integers():
        user.not_recorded = None
        return "recorded"
    # numba stops at the first thing that it dislikes, which may be a trifle beside a library's function.
    user.warn_slow(user.not_recorded if user.not_recorded and user.not_recorded.final else reason)
    return "python"


def raises_itself(capture: Capture) -> bool:
    names = [name for usage in capture.usages for name in usage.attributes]
    names += [part.substitute.family.name.rpartition(".")[2] for part in capture.parts if part.substitute]
    return any(usage.raises for usage in capture.usages) or not RAISING.isdisjoint(names)


def rounding_of(user: UserFunction) -> float:
    return SINGLE_ROUNDING if user.capture.has_float32 else ROUNDING


def largest(values: np.ndarray) -> float:
    """The largest size of a finite value."""
    return np.abs(values, dtype=float).max(initial=0, where=np.isfinite(values))


@np.errstate(all="ignore")
def is_close(found: np.ndarray, expected: np.ndarray, allowed: Any) -> bool:
    """Whether no gap is larger than allowed. NaN matches NaN, and an infinity itself."""
    near = (np.abs(np.subtract(found, expected, dtype=float)) <= allowed) & np.isfinite(expected)
    return bool((near | (found == expected) | (np.isnan(found) & np.isnan(expected))).all())


@np.errstate(all="ignore")
def same_effects(
    arrays: Sequence[np.ndarray],
    in_python: Callable[[], list[np.ndarray]],
    compiled: Callable[[], list[np.ndarray]],
    trials: int,
) -> bool:
    """Whether two forms of a move give the same, several times over. What they change is put back."""

    def put_back(saved: list[np.ndarray]) -> None:
        for array, values in zip(arrays, saved, strict=True):
            array[...] = values

    start = [array.copy() for array in arrays]
    try:
        for trial in range(trials):
            before = [array.copy() for array in arrays] if trial else start
            outcomes = [np.array(each) for each in in_python()]
            put_back(before)
            for found, expected in zip(compiled(), outcomes, strict=True):
                # Any move may draw its random numbers in single precision.
                allowed = SINGLE_ROUNDING * max(1, largest(expected)) if expected.dtype.kind == "f" else 0
                if not is_close(found, expected, allowed):
                    return False
    except Exception:
        pass  # No chain need ever come to these states, and one that does will raise it.
    finally:
        put_back(start)
    return True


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


def sorts_ties(call: Callable[[], Any]) -> bool:
    """Whether a call asks for the order of equal values. NumPy promises none, so any answer is right."""
    tied = False

    # Every spelling ends in a method of the array, and only a profiler gets to see that.
    def watch(frame: Any, event: str, callee: Any) -> None:
        nonlocal tied
        if event == "c_call" and callee.__name__ in ("argsort", "argpartition"):
            ordered = np.sort(callee.__self__)
            tied |= bool(np.any(ordered[..., 1:] == ordered[..., :-1]))

    if sys.getprofile() is None:
        sys.setprofile(watch)
        with contextlib.suppress(Exception), contextlib.ExitStack() as after:
            after.callback(sys.setprofile, None)
            call()
    return tied


def require_same_value(
    user: UserFunction, inputs: tuple[Any, ...], found: Any, negligible: float, ceiling: float = math.inf
) -> None:
    """Raise unless compiled code's value, `found`, is Python's.

    A gap below `negligible` does not count, and values above `ceiling` or not finite are all alike.
    """
    found = np.array(found, float)
    expected = _in_python(user, inputs, found)

    def capped(values: np.ndarray) -> np.ndarray:
        return np.where(values > -math.inf, np.minimum(values, ceiling), ceiling)

    ours, theirs = capped(found), capped(expected)
    allowed = negligible + rounding_of(user) * largest(theirs)
    if is_close(ours, theirs, allowed):
        return
    rng = np.random.default_rng(0)
    for amount in SHAKES:
        with np.errstate(all="ignore"):
            shaken = capped(_in_python(user, _shaken(inputs, amount, rng), found))
            allowed = np.fmax(allowed, SCATTER * np.abs(shaken - theirs))
        if is_close(ours, theirs, allowed):
            return
    if user.has_changed() or sorts_ties(lambda: call_quietly(user.python, inputs)):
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
        "64 bits, a sum of two comparisons (in NumPy, True + True is True), and an update that reads a view "
        "of what it writes. Rewrite that line, or wrap the "
        "function's body in `try: ... except: raise`, which makes it run as Python.",
        state,
    )

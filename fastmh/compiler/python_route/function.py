"""A user's function, called as plain Python on the lanes of a block."""

import collections
import functools
import threading
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from fastmh.compiler.python_route.spare_time import SpareTime
from fastmh.compiler.user import UserFunction
from fastmh.inputs import require_unmasked

# Sending a state to a worker and getting the value back takes about a fifth of this.
SLOW_SECONDS = 2e-4
KEPT_CALLS = 16

# What makes the call in this process, whether that passes an exception on, its result, and its inputs.
Call = tuple[Callable[..., None], bool, np.ndarray, list[np.ndarray]]


class _Thread(threading.local):
    courier: Any = None  # on a thread that has its calls made elsewhere, its `Courier`


this_thread = _Thread()


def widened(dtype: np.dtype) -> type:
    # Booleans stay, since as integers they would index instead of mask.
    return {"f": float, "b": bool}.get(dtype.kind, np.int64)


def as_given(value: np.ndarray) -> Any:
    """A state as users get it: a fresh array or a scalar, wide enough that sums do not overflow."""
    return np.array(value, widened(value.dtype), order="C")[()]


def on_calling_thread(action: Callable[[], None]) -> Callable[[], None]:
    """`action`, for a kernel to call. Users' code may not be fit to run on any thread but their own."""
    return lambda: this_thread.courier.at_home(action) if this_thread.courier else action()


def hidden_state(user: UserFunction) -> str | None:
    """Why a copy of the function would not do for it, as far as that shows before a run."""
    if user.capture.random:
        return f"it draws random numbers from {user.capture.random}"
    written = (user.capture.parts[index] for index in user.effects.written)
    if user.effects.remembers or any(part.kind != "array" for part in written):
        return "it changes a global, an attribute or a container from one call to the next"
    return None


class PythonFunction:
    def __init__(self, user: UserFunction, stays: str | None = None) -> None:
        self.user = user
        self.stays = stays or hidden_state(user)  # why it must stay in this process, if it must
        self.waits = "the run was too short to start any"  # why else no worker has called it
        self.processes = 0  # the most workers that have called it at once
        self.spare_time = SpareTime()
        self.calls, self.seconds = 0, 0.0  # in this process
        self.fetched = 0  # the calls that workers have made
        # The inputs and values of its last slow calls, which a worker must reproduce.
        self.recent: collections.deque[tuple[list[Any], np.ndarray]] = collections.deque(maxlen=KEPT_CALLS)

    @property
    def is_slow(self) -> bool:
        return self.seconds > SLOW_SECONDS * self.calls

    def describe(self) -> dict[str, Any]:
        """For `info`."""
        why = self.stays or (self.waits if self.is_slow else "its calls are too quick to be worth sending")
        return {"processes": self.processes} | ({"why": why} if self.stays or not self.processes else {})

    def caller(self, *arrays: np.ndarray) -> Callable[[], None]:
        """For a kernel: it makes the calls that `calls_by_lane` lists for these arrays."""
        return functools.partial(self.make, self.calls_by_lane(*arrays))

    def make(self, calls: list[Call]) -> None:
        courier = this_thread.courier
        for action, strict, result, states in calls:
            if courier is None:
                action(result, states)
            elif not courier.fetch(self, strict, result, states):
                courier.at_home(action, result, states)

    def calls_by_lane(
        self, used: np.ndarray, strict: np.ndarray, output: np.ndarray, *inputs: np.ndarray
    ) -> list[Call]:
        """They fill the `used` lanes of `output`. An exception in a lane that is not `strict` gives NaN."""
        function, name = self.user.python, self.user.name

        # This is the same for arrays of floats, and a microsecond quicker.
        fresh = np.ndarray.copy if all(each.dtype == float and each.ndim > 1 for each in inputs) else as_given

        def apply(result: np.ndarray, states: list[np.ndarray]) -> None:
            started = perf_counter()
            value = function(*map(fresh, states))
            seconds = perf_counter() - started
            if not isinstance(value, float):
                if value is None or np.size(value) != result.size:
                    raise ValueError(f"{name} returned {value!r:.80}, after a result of shape {result.shape}")
                require_unmasked(f"what {name} returned", value)
            result[...] = value
            self.calls += 1
            self.seconds += seconds
            if seconds > SLOW_SECONDS and not self.stays:
                self.recent.append(([as_given(each) for each in states], result.copy()))

        @np.errstate(all="ignore")
        def forgive(result: np.ndarray, states: list[np.ndarray]) -> None:
            try:
                apply(result, states)
            except Exception:
                result[...] = np.nan

        return [
            (apply if raises else forgive, raises, output[..., lane], [array[..., lane] for array in inputs])
            for lane, raises in enumerate(strict.tolist())
            if used[lane]
        ]

"""The time that `max_seconds` leaves. It passes while the chains run, and not while anything compiles."""

import math
import threading
import time
from typing import Any

from numba.core import event


class _Compiling(threading.local):
    """How long this thread has held numba's lock, under which all tracing and compiling is done."""

    depth, since, seconds = 0, 0.0, 0.0


_compiling = _Compiling()


class _Listener(event.Listener):
    def on_start(self, _: Any) -> None:
        _compiling.depth += 1
        if _compiling.depth == 1:
            _compiling.since = time.perf_counter()

    def on_end(self, _: Any) -> None:
        if _compiling.depth == 1:
            _compiling.seconds += time.perf_counter() - _compiling.since
        _compiling.depth = max(0, _compiling.depth - 1)


event.register("numba:compiler_lock", _Listener())


class Clock:
    """It starts when it is made, and belongs to the thread that made it."""

    def __init__(self, seconds: float = math.inf) -> None:
        self.seconds = seconds
        self._started, self._compiled = time.perf_counter(), _compiling.seconds
        # The longest that any rank has compiled, since the others have had to wait for it.
        self.excused = 0.0

    def compiling(self) -> float:
        return _compiling.seconds - self._compiled

    def elapsed(self) -> float:
        return time.perf_counter() - self._started - max(self.excused, self.compiling())

    def left(self) -> float:
        return self.seconds - self.elapsed()

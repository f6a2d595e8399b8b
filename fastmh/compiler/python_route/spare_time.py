"""A limit on the time that goes into searches which a run can do without, such as for free directions."""

import contextlib
import math
from collections.abc import Iterator

from fastmh.backend.clock import Clock


class _UsedUp(Exception):
    pass


class SpareTime:
    def __init__(self, seconds: float = math.inf) -> None:
        self._seconds = seconds
        self._clock: Clock | None = None  # of the search under way

    @contextlib.contextmanager
    def search(self) -> Iterator[None]:
        """The body is left unfinished if it calls `check` after the time has been used up."""
        outer, clock = self._clock, self._clock or Clock(self._seconds)
        self._clock = clock
        try:
            with contextlib.suppress(_UsedUp):
                yield
        finally:
            self._clock, self._seconds = outer, clock.left()

    def check(self) -> None:
        if self._clock and self._clock.left() <= 0:
            raise _UsedUp

"""The processes of a run: one here, or those of an MPI communicator in `mpi.py`."""

import contextlib
import math
import signal
from collections.abc import Iterator, Sequence
from typing import Any

from fastmh import memory
from fastmh.backend.signals import Signals
from fastmh.backend.threads import default_threads


class Ranks:
    """A single process. Every rank must make the same calls in the same order."""

    rank, size = 0, 1
    place_on_node = 0  # among the ranks that share its machine

    def __init__(self) -> None:
        self.signals = Signals()

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value on the leader, and nothing elsewhere."""
        return [value]

    def share(self, value: Any) -> list[Any]:
        """Every rank's value, everywhere."""
        return self.broadcast(self.gather(value))

    def broadcast(self, value: Any) -> Any:
        return value

    def greatest(self, values: Sequence[float]) -> list[float]:
        return list(values)

    def least(self, value: float) -> float:
        return -self.greatest([-value])[0]

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """No rank goes on until all have finished the body. A failure reaches all ranks without this, too."""
        yield
        self.greatest([])

    def deliver_sigterm(self) -> None:
        """Let a SIGTERM that any rank caught take its course on all, once all have come this far."""
        self.signals.deliver([signal.SIGTERM])

    def first(self, count: int, stored: bool = False) -> "Ranks | None":
        """Leave the rest of the call to the first `count` ranks. The others get None once it is over."""
        return self

    def require_room_to_gather(self, size: int, what: str, remedy: str) -> None:
        """The leader holds each rank's `size` as it comes, and again in order. It may exceed its share."""
        if self.leads and self.size > 1:
            with memory.growing_by_at_most(math.inf):
                memory.require_memory(2 * self.size * size, f"gathering {what} on rank 0", remedy)

    def default_threads(self) -> int:
        return default_threads()

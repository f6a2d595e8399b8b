"""The ranks of an MPI communicator, which fail together.

Every exchange begins with a roll call: one reduction, always of the same length. A rank that fails, at
whatever line, answers the next roll call with the news. So it does not matter which exchange the others had
reached: they learn of the failure there, and raise it too.
"""

import contextlib
import enum
import math
import os
import pickle
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import psutil
from mpi4py import MPI
from mpi4py.util import pkl5

from fastmh import memory
from fastmh.backend.signals import STOPPING, postponed
from fastmh.errors import Interrupted
from fastmh.run.ranks import Ranks

Purpose = enum.IntEnum("Purpose", "REDUCE GATHER BROADCAST SPLIT DELIVER LEAVE")
# The entries of a roll call: who failed, the highest and lowest purpose, the signals, and values to reduce.
FAILED, HIGHEST, LOWEST, SIGNALS, VALUES, LENGTH = 0, 1, 2, 3, 5, 16


class MpiRanks(Ranks):
    """All ranks answer roll calls. Only the busy ones, which `rank` and `size` describe, exchange data."""

    def __init__(self, comm: Any) -> None:
        super().__init__()
        self.rank, self.size = comm.Get_rank(), comm.Get_size()
        self._cleanup = contextlib.ExitStack()
        # A duplicate keeps our messages apart from the user's, and pkl5 has no limit of 2 GB on a message.
        self._all = self._busy = self._own(pkl5.Intracomm(comm.Dup()))
        self._node = self._own(self._all.Split_type(MPI.COMM_TYPE_SHARED))
        self.place_on_node = self._node.Get_rank()
        self._failure: BaseException | None = None
        self._left = False
        self._threads = 1

    def _own(self, comm: Any) -> Any:
        self._cleanup.callback(comm.Free)
        return comm

    @contextlib.contextmanager
    def _communicating(self) -> Iterator[None]:
        """An exchange that breaks off half-way leaves no means of telling the others but to end the job."""
        try:
            yield
        except BaseException:
            try:
                traceback.print_exc()
                sys.stderr.flush()
            finally:
                self._all.Abort(1)
            raise

    def _roll_call(
        self, purpose: Purpose | None, values: Sequence[float] = (), error: BaseException | None = None
    ) -> np.ndarray:
        """The greatest of each entry. An idle rank has no purpose. Any rank's error goes in `_failure`."""
        entries, rank = np.full(LENGTH, -math.inf), self._all.Get_rank()
        entries[FAILED] = -math.inf if error is None else -rank
        if purpose is not None:
            entries[HIGHEST], entries[LOWEST] = purpose, -purpose
        entries[SIGNALS:VALUES] = [number in self.signals.pending for number in STOPPING]
        entries[VALUES : VALUES + len(values)] = values
        self._all.Allreduce(MPI.IN_PLACE, entries, MPI.MAX)
        self.signals.pending.update(np.compress(entries[SIGNALS:VALUES], STOPPING).tolist())
        if entries[FAILED] > -math.inf:
            origin = int(-entries[FAILED])
            packed = self._all.bcast(_packed(error) if error is not None and rank == origin else None, origin)
            self._failure = _unpacked(origin, *packed) if error is None else error
            if error is not None and rank != origin and not isinstance(error, Interrupted):
                error.add_note(f"Rank {origin} failed too, which may be the cause:\n{packed[1]}")
        elif entries[HIGHEST] != -entries[LOWEST]:
            self._failure = RuntimeError("the ranks are out of step; every rank must make the same call")
        self._left = entries[HIGHEST] == Purpose.LEAVE
        return entries

    def _exchange(
        self, purpose: Purpose | None, then: Callable[[], Any] | None = None, values: Sequence[float] = ()
    ) -> Any:
        """Call the roll and, if all is well, return what `then` does, or else the roll call's entries."""
        with postponed(STOPPING), self._communicating():
            if self._failure is None:
                entries = self._roll_call(purpose, values)
            if self._failure is None:
                return entries if then is None else then()
        raise self._failure

    def gather(self, value: Any) -> list[Any]:
        if self.size == 1:
            return [value]
        return self._exchange(Purpose.GATHER, lambda: self._busy.gather(value)) or []

    def broadcast(self, value: Any) -> Any:
        return self._exchange(Purpose.BROADCAST, lambda: self._busy.bcast(value))

    def greatest(self, values: Sequence[float]) -> list[float]:
        return self._exchange(Purpose.REDUCE, values=values)[VALUES : VALUES + len(values)].tolist()

    def deliver_sigterm(self) -> None:
        self._exchange(Purpose.DELIVER)
        super().deliver_sigterm()

    def first(self, count: int, stored: bool = False) -> Ranks | None:
        busy = self.rank < count
        self._busy = self._exchange(Purpose.SPLIT, lambda: self._own(self._all.Split(int(busy), self.rank)))
        self.size = count
        self._share_node(busy)
        # Idle ranks pass on the signals that they get, and hear of failures.
        while not busy and not self._left:
            with self.signals.catching_for_run(stored):
                while self._exchange(None)[HIGHEST] not in (Purpose.DELIVER, Purpose.LEAVE):
                    pass
            super().deliver_sigterm()
        return self if busy else None

    def _share_node(self, busy: bool = True) -> None:
        """Divide the node's memory and cores between the busy ranks that may use the same ones."""
        process, everywhere = psutil.Process(), range(psutil.cpu_count() or 1)
        cores = set(process.cpu_affinity() if hasattr(process, "cpu_affinity") else everywhere)
        free = memory.shared_memory() if busy else {}
        neighbours = self._exchange(Purpose.SPLIT, lambda: self._node.allgather((cores, free)))
        share = memory.fair_share(free, [theirs for _, theirs in neighbours])
        self._cleanup.enter_context(memory.growing_by_at_most(share))
        sharers = sum(bool(cores & theirs) for theirs, _ in neighbours)
        # Ranks outside the communicator count too, where the launcher says how many there are on this node.
        launched = max(
            int(os.environ.get(name, 1)) for name in ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")
        )
        self._threads = max(1, min(len(cores) // sharers, len(everywhere) // launched))

    def default_threads(self) -> int:
        return min(super().default_threads(), self._threads)

    def close(self) -> None:
        self._cleanup.close()

    def _leave(self, error: BaseException | None) -> None:
        """Answer the last roll call, unless the others already know that the call is over."""
        with postponed(STOPPING), contextlib.closing(self), self._communicating():
            if self._failure is None and not self._left:
                self._roll_call(Purpose.LEAVE, error=error)
        if error is None and self._failure is not None:
            raise self._failure


@contextlib.contextmanager
def joined(comm: Any) -> Iterator[Ranks]:
    ranks = None
    try:
        with postponed(STOPPING):
            ranks = MpiRanks(comm)
        ranks._share_node()
        yield ranks
    except BaseException as error:
        if ranks is not None:
            ranks._leave(error)
        raise
    ranks._leave(None)
    # A signal may have come to an idle rank too late for the run to hear of it.
    ranks.signals.deliver()


def _packed(error: BaseException) -> tuple[bytes, str]:
    """An exception, pickled if it can be, and its traceback. A partial result stays on its own rank."""
    pickled = b""
    with contextlib.suppress(Exception):
        pickled = pickle.dumps(Interrupted(*error.args) if isinstance(error, Interrupted) else error)
    return pickled, "".join(traceback.format_exception(error))


def _unpacked(origin: int, pickled: bytes, trace: str) -> BaseException:
    try:
        error = pickle.loads(pickled)
    except Exception:
        error = RuntimeError(trace.splitlines()[-1])
    error.add_note(f"Raised on rank {origin}:\n{trace}")
    return error

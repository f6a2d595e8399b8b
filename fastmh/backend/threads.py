"""The one parallel entry point: `prange` over the parts of a routine."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from numba.np.ufunc import parallel

from fastmh.backend import signals
from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import Kernel, attempt, call, pointer
from fastmh.backend.table import Entry, entry
from fastmh.simd import inline


class _Process:
    # numba's workqueue layer aborts when two threads enter it, and its OpenMP layer kills a forked child.
    lock = threading.Lock()
    may_use_threads = True


def _after_fork() -> None:
    _Process.lock = threading.Lock()
    _Process.may_use_threads = not parallel._is_initialized


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@inline
def _run_part(routine: int, outcomes: int, part: int) -> None:
    # Written in the body of `prange`, this store would be removed as dead, and the exception lost.
    pointer(outcomes, np.int64)[part] = attempt(routine, part)


class JobArgs(Args):
    job: Array  # see `Team`


def _each_part(args: JobArgs, parts: int) -> None:
    """Call the job's routine with the number of each part, on numba's threads."""
    routine, outcomes = args.job[0], args.job[1]
    for part in numba.prange(parts):
        _run_part(routine, outcomes, part)


_in_parallel = Kernel(_each_part, parallel=True, _nrt=True)
ROUTINE, OUTCOMES, ENTRY = range(3)


@inline
def spread(team: Any, routine: Any, outcomes: np.ndarray) -> None:
    """Call `routine` with each index of `outcomes` as n, on the team's threads if they are free.

    An outcome is 0, or stands for the exception that its part raised.
    """
    entry_point = team[ENTRY]
    if entry_point == 0 or outcomes.size == 1:
        for part in range(outcomes.size):
            outcomes[part] = attempt(routine, part)
    else:
        team[ENTRY], team[ROUTINE], team[OUTCOMES] = 0, routine, outcomes.ctypes.data
        call(entry_point, outcomes.size)
        team[ENTRY] = entry_point


def default_threads() -> int:
    return int(numba.get_num_threads())


def _launch_threads() -> None:
    if parallel._is_initialized:
        return
    try:
        with signals.postponed():
            parallel._launch_threads()
    except ValueError as error:
        raise ValueError(
            f"numba cannot start threads with NUMBA_THREADING_LAYER={numba.config.THREADING_LAYER}; "
            "unset that variable, or pass threads=1"
        ) from error


class Team:
    """A run's threads. As a kernel's argument, it is what `spread` needs."""

    def __init__(self, threads: int = 1) -> None:
        self.threads = min(threads, numba.config.NUMBA_NUM_THREADS) if _Process.may_use_threads else 1
        # The routine to spread, where its outcomes go, and the parallel kernel if the threads are free.
        self._job = np.zeros(3, np.int64)
        self._entry_point: Any = None

    def table_entry(self) -> Entry:
        return entry(self._job)

    def prepare(self) -> None:
        if self.threads > 1:
            _launch_threads()
            self._entry_point = _in_parallel(JobArgs(job=self._job))

    @contextlib.contextmanager
    def at_work(self) -> Iterator[None]:
        """Let `spread` use threads, unless another run has them: the draws are the same either way."""
        lock = _Process.lock
        if self._entry_point is None or not _Process.may_use_threads or not lock.acquire(blocking=False):
            yield
            return
        try:
            numba.set_num_threads(self.threads)
            self._job[ENTRY] = self._entry_point.addresses
            yield
        finally:
            self._job[ENTRY] = 0
            lock.release()

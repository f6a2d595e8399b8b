"""Running the loop in chunks, so that signals and the deadline are noticed in time."""

import contextlib
import functools
import math
import signal
import time
from collections.abc import Iterator
from typing import Literal

import numpy as np

from fastmh.backend.clock import Clock
from fastmh.backend.worker import Job
from fastmh.compiler.python_route.crew import Repeat, workers_for
from fastmh.core.fields import Role
from fastmh.errors import WorkerError
from fastmh.many_chains import MANY_CHAINS
from fastmh.run.card_loop import CardLoop
from fastmh.run.loop import Loop
from fastmh.run.ranks import Ranks

CHUNK_SECONDS = 0.1
# Shorter chunks are not worth waking other threads for.
BRIEF_SECONDS = 0.004
# How long a stop waits for the running chunk before giving it up.
GRACE_SECONDS = 0.15
# A call that has no draw when its time is up goes on to one that is this near, or else to the end of a step.
OVERTIME_SECONDS, STEP_OVERTIME_SECONDS = 2.0, 60.0
# Copies to fall back on: always of a small state, and of a large one when a single step fills a chunk.
SMALL_STATE, LARGE_STATE = 2**23, 2**28
# Copying many chains can take as long as their step does, so a stop waits for one that is shorter than this.
STEADY_SECONDS = 0.5

Stop = Literal["interrupted", "terminated", "out of time"]


class Pacer:
    """Chunks run on a thread of their own, so that one slow step cannot hold up the caller."""

    def __init__(self, loop: Loop | CardLoop, ranks: Ranks) -> None:
        self.loop, self.ranks = loop, ranks
        self._calls_python, self._team = loop.functions.calls_python, loop.simulation.problem.team
        self.clock = Clock()
        self.stop: Stop | None = None
        self.step_seconds = self._serial_seconds = math.inf
        self._threaded, self._many = False, loop.simulation.slots.chains >= MANY_CHAINS
        self._last_steps = 0
        self._live: dict[str, np.ndarray] = {
            name: np.asarray(array)
            for name, array in loop.simulation.fields.with_role(Role.STATE, Role.DERIVED, Role.OWN).items()
        }
        # The size on the fullest rank, so that all ranks make copies or none does.
        self._bytes = sum(map(loop.simulation.fields.most_bytes, self._live))
        # The arrays as they were after the last whole chunk, unless `torn`: then they are in mid-step.
        self.arrays, self.torn = self._live, False
        self._given_up: Job | None = None

    @contextlib.contextmanager
    def running(self, clock: Clock, stored: bool = False) -> Iterator[None]:
        """Within this, Ctrl-C, and SIGTERM in a stored run, set `stop` instead of acting at any line."""
        self.clock, self.stop, signals = clock, None, self.ranks.signals
        groups = self.loop.simulation.slots.groups
        workers = workers_for(self.loop.functions.in_python, self._team.threads, groups)
        with signals.catching_for_run(stored), self.ranks.together(), workers:
            yield
        if self.ranks.greatest([signal.SIGINT in signals.pending])[0]:
            self.stop = "interrupted"
            signals.pending.discard(signal.SIGINT)

    def _advance_with_team(self, first: int, last: int) -> None:
        # The first step only shows how long a step takes.
        with self._team.at_work() if self._last_steps else contextlib.nullcontext():
            self.loop.advance(first, last)

    @property
    def is_whole(self) -> bool:
        """Whether the last chunk ran to its end, so that the next can follow it."""
        return self.arrays is self._live and not self.torn

    def await_chunk(self) -> None:
        """Wait for a chunk that was given up to stop writing to the simulation."""
        if self._given_up is not None:
            self._given_up.done.wait()

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        """Put saved arrays in the simulation, once any chunk that was given up has ended."""
        self.await_chunk()
        for name, array in self._live.items():
            array[...] = arrays[name]
        self.arrays, self.torn = self._live, False

    def settle(self) -> bool:
        """Whether the simulation holds `arrays` and can be measured at once. It is made to, if it can be."""
        # Only a chunk of Python has surely ended. Measuring takes about as long as a step.
        if not self.is_whole and self._calls_python and self.step_seconds < GRACE_SECONDS:
            self.restore(self.arrays)
        return self.is_whole

    def heed_signals(self) -> bool:
        """Stop if any rank has had a signal since the last chunk, and say so."""
        pending = self.ranks.signals.pending
        interrupted, terminated = self.ranks.greatest([signal.SIGINT in pending, signal.SIGTERM in pending])
        self.stop = "interrupted" if interrupted else "terminated" if terminated else self.stop
        return bool(interrupted or terminated)

    def go_on(self) -> None:
        """Allow another chunk, though time is up."""
        self.stop = None

    def advance(self, first: int, limit: int, owed: int) -> int:
        """Run one chunk towards `limit`, and return the step reached. That is `first` if it was given up.

        The clock may run over a little to reach the step `owed`.
        """
        clock, pending = self.clock, self.ranks.signals.pending
        # A short run has short chunks, so that its warm-up can be cut in time.
        chunk_seconds = min(CHUNK_SECONDS, clock.seconds / 10)
        steps = min(limit - first, max(1, int(min(chunk_seconds / self.step_seconds, 16 * self._last_steps))))
        steady = (
            self._many and self.step_seconds < STEADY_SECONDS and self.loop.functions.routes <= {"recorded"}
        )
        slow = steps == 1 and not steady
        copied = self._bytes <= (LARGE_STATE if slow else SMALL_STATE) or self._calls_python
        self._threaded = not self._calls_python and steps * self._serial_seconds >= BRIEF_SECONDS
        # A user's loops may take any time at the next state, however brief the steps so far have been.
        brief = not (self._threaded or self._calls_python or "numba" in self.loop.functions.routes)
        needs_copy = copied and not (brief and self.ranks.size == 1)
        before = {name: array.copy() for name, array in self._live.items()} if needs_copy else None
        (clock.excused,) = self.ranks.greatest([clock.compiling()])
        started = time.perf_counter() - clock.compiling()
        if self._calls_python:
            whole = self._run_with_python(first, first + steps, before or {})
        else:
            whole = self._run(first, first + steps, brief, copied, slow, owed)
        taken, left = time.perf_counter() - clock.compiling() - started, clock.left()
        # The next chunk should end before the deadline, not merely start before it.
        late = min(16 * taken, max(chunk_seconds, taken / steps)) > left
        seconds, interrupted, terminated, any_late, given_up = self.ranks.greatest(
            [taken, signal.SIGINT in pending, signal.SIGTERM in pending, late, not whole]
        )
        to_go = owed - first - steps
        near_first_draw = not given_up and to_go > 0 and (to_go - 1) * seconds / steps < OVERTIME_SECONDS
        self.stop = "out of time" if any_late and not near_first_draw else None
        self.stop = "interrupted" if interrupted else "terminated" if terminated else self.stop
        if given_up:
            self.arrays, self.torn = before or self._live, not copied
            return first
        if 4 * steps >= self._last_steps or seconds > CHUNK_SECONDS:
            self.step_seconds, self._last_steps = max(seconds, 1e-6) / steps, steps
            self._serial_seconds = self.step_seconds * (self._team.threads if self._threaded else 1)
        return first + steps

    def _run(self, first: int, last: int, brief: bool, copied: bool, slow: bool, owed: int) -> bool:
        """Whether the chunk ran to its end."""
        if brief:
            self.loop.advance(first, last)
            return True
        job = Job(
            functools.partial(self._advance_with_team if self._threaded else self.loop.advance, first, last)
        )
        pending = self.ranks.signals.pending
        grace = STEP_OVERTIME_SECONDS if first < owed else GRACE_SECONDS
        patience = time.perf_counter() + max(0, self.clock.left()) + grace
        while not (copied or slow) or time.perf_counter() < patience:
            try:
                job.done.wait(0.05)
            except KeyboardInterrupt:
                pending.add(signal.SIGINT)
            if job.done.is_set():
                if job.error is not None:
                    raise job.error
                return True
            # SIGTERM asks for a checkpoint, which a state in mid-step cannot give.
            if signal.SIGINT in pending or (pending and copied):
                patience = min(patience, time.perf_counter() + GRACE_SECONDS)
        self._given_up = job
        self.loop.abandon()
        if (card := self.loop.simulation.problem.card) and not card.shares_memory:
            self.await_chunk()
        return False

    def _run_with_python(self, first: int, last: int, before: dict[str, np.ndarray]) -> bool:
        signals = self.ranks.signals
        try:
            signals.breaks_in = True
            if not signals.pending:
                # The log of a density of 0 is no cause for a warning.
                with np.errstate(divide="ignore"):
                    self.loop.advance(first, last)
            signals.breaks_in = False
        except Repeat:
            signals.breaks_in = False
            self.restore(before)
            return self._run_with_python(first, last, before)
        except BaseException as error:
            signals.breaks_in = False
            if not signals.pending:
                if isinstance(error, WorkerError):
                    self.restore(before)
                if not isinstance(error, KeyboardInterrupt):
                    raise
                signals.pending.add(signal.SIGINT)
        # The user's function may have caught the KeyboardInterrupt, and returned some other value.
        return not signals.pending

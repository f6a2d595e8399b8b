"""The one run loop. It advances an engine, saves it when that is due, and acts on signals and the clock.

What the steps are for is a `Task`: `Sampling` or `Annealing`.
"""

import abc
import contextlib
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fastmh.backend.clock import Clock
from fastmh.errors import Interrupted, WorkerError
from fastmh.run.checkpoints import Checkpointer
from fastmh.run.engine import Engine, Leg
from fastmh.run.progress import Progress
from fastmh.run.ranks import Ranks


@dataclass(frozen=True)
class Run:
    """What lasts from a call to the extensions of its result."""

    engine: Engine
    ranks: Ranks
    store: Checkpointer | None
    progress: bool | None
    lock: threading.Lock = field(default_factory=threading.Lock)


class Task(abc.ABC):
    """It is made with the store open, and first puts the engine where the store left off."""

    @abc.abstractmethod
    def next_leg(self) -> Leg | None:
        """The steps to make now, or None if the task is done or must heed `Pacer.stop`."""

    @abc.abstractmethod
    def save(self) -> None:
        """Make the store show what the run would return now."""

    @abc.abstractmethod
    def conclude(self) -> Any:
        """Save for the last time, and return the result on the leader and None elsewhere."""

    @abc.abstractmethod
    def kept(self) -> str:
        """What the result holds, for the message after Ctrl-C."""


def drive(run: Run, make_task: Callable[[], Task], seconds: float) -> Any:
    """Carry out a task for at most this long, and return its result."""
    ranks, pacer = run.ranks, run.engine.pacer
    seconds = ranks.least(seconds)
    with run.lock:
        while True:
            try:
                concluded = _until_stopped(run, make_task, seconds)
            except BaseException:
                ranks.signals.deliver([signal.SIGTERM])
                raise
            ranks.deliver_sigterm()
            if concluded is not None:
                break
            # SIGTERM met a handler of the user's that returned, so the run goes on from its store.
            seconds = max(1e-3, ranks.least(pacer.clock.left()))
        task, result = concluded
        if pacer.stop == "interrupted":
            raise Interrupted(f"interrupted; this exception's .result holds {task.kept()}", result)
    return result


def _until_stopped(run: Run, make_task: Callable[[], Task], seconds: float) -> tuple[Task, Any] | None:
    """The task and its result; or None after SIGTERM, which leaves the run in its store."""
    engine, store, pacer = run.engine, run.store, run.engine.pacer
    bar = Progress(run.progress if run.ranks.leads else False)
    with contextlib.ExitStack() as opened:
        if store:
            opened.enter_context(store)
        task = make_task()
        # The store is closed within `running`, so that SIGTERM never leaves it locked.
        with pacer.running(Clock(seconds), bool(store)), opened, contextlib.closing(bar):
            while leg := task.next_leg():
                try:
                    engine.advance(leg)
                except WorkerError:
                    # The steps so far are sound. Saving takes every rank, and the others have had no error.
                    if run.ranks.size == 1:
                        task.save()
                    raise
                bar.show(leg.phase, engine.step, leg.end, leg.note)
                if store and not pacer.stop and store.is_due():
                    task.save()
            if pacer.stop != "terminated":
                return task, task.conclude()
            if not pacer.torn:
                task.save()
    if pacer.stop == "interrupted":
        run.ranks.signals.pending.add(signal.SIGINT)
    return None

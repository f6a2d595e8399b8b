"""Threads that run chunks while the caller stays free to hear Ctrl-C."""

import os
import queue
import threading
from collections.abc import Callable

# Kept between runs, because OpenMP takes milliseconds to give a new thread a team.
_idle: list["Worker"] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


class Worker:
    """A daemon, unlike an executor's thread, so that a step that was given up does not delay the exit."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Job] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="fastmh", daemon=True).start()

    def _serve(self) -> None:
        while True:
            self._finish(self._jobs.get())

    def _finish(self, job: "Job") -> None:
        try:
            job.function()
        except BaseException as error:
            job.error = error
        _idle.append(self)
        job.done.set()


class Job:
    """Starts `function` on a worker at once."""

    def __init__(self, function: Callable[[], None]) -> None:
        self.function, self.done = function, threading.Event()
        self.error: BaseException | None = None
        try:
            worker = _idle.pop()
        except IndexError:
            worker = Worker()
        worker._jobs.put(self)

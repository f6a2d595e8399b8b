"""Putting off Ctrl-C and SIGTERM until it is safe to act on them.

Python raises KeyboardInterrupt at whatever line is running. Inside one of LLVM's callbacks or destructors the
exception is lost, and between two calls to LLVM it can leave memory with two owners. A run
would be left in mid-step, and MPI ranks in mid-exchange.
"""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from types import FrameType
from typing import Any

from numba.core import event

STOPPING = (signal.SIGINT, signal.SIGTERM)


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class _Waiting(event.Listener):
    """Signals whose handlers have yet to run."""

    def __init__(self) -> None:
        self.handlers: dict[int, Any] = {}
        self.frames: dict[int, Any] = {}

    def deliver(self) -> None:
        if self.frames and _on_main_thread():
            number, frame = self.frames.popitem()
            try:
                self.handlers[number](number, frame)
            finally:
                self.deliver()

    def on_start(self, _: Any) -> None:
        # numba expects any of its passes to fail, so it is left in good order by an exception here.
        self.deliver()

    def on_end(self, _: Any) -> None:
        pass


_waiting = _Waiting()


@contextlib.contextmanager
def postponed(numbers: Iterable[int] = ()) -> Iterator[None]:
    """Within this, signal handlers run only before each of numba's passes, in `awaited`, and at the end.

    It applies to the signals of these `numbers`, or else to all.
    """
    note = _waiting.frames.__setitem__
    with contextlib.ExitStack() as stack:
        if _on_main_thread():
            stack.callback(_waiting.deliver)
            for number in numbers or sorted(signal.valid_signals()):
                if callable(handler := signal.getsignal(number)) and handler != note:
                    _waiting.handlers[number] = handler
                    stack.callback(signal.signal, number, handler)
                    signal.signal(number, note)
            stack.enter_context(event.install_listener("numba:run_pass", _waiting))
        yield


def awaited(function: Callable[..., Any], *args: Any) -> Any:
    """Make one long call to LLVM. If a signal handler raises meanwhile, the call ends by itself, unheeded."""
    if not _on_main_thread():
        return function(*args)
    # An executor's thread is joined at exit, before LLVM frees its globals.
    executor = futures.ThreadPoolExecutor(1)
    result = executor.submit(function, *args)
    executor.shutdown(wait=False)
    while not futures.wait([result], 0.05).done:
        _waiting.deliver()
    return result.result()


class Signals:
    """The signals that have come during a run, which acts on them between two chunks of steps."""

    def __init__(self) -> None:
        self.pending: set[int] = set()
        # While this is set, the next signal also raises KeyboardInterrupt, to leave a user's slow function.
        self.breaks_in = False

    @contextlib.contextmanager
    def catching(self, numbers: Iterable[int]) -> Iterator[None]:
        """Within this, these signals only join `pending`. Python lets none but the main thread catch them."""
        main, process = _on_main_thread(), os.getpid()
        handlers = {number: signal.getsignal(number) for number in numbers if main}
        # None stands for a handler that was set outside Python, and could not be put back.
        handlers = {number: each for number, each in handlers.items() if each not in (None, signal.SIG_IGN)}

        def note(number: int, frame: FrameType | None) -> None:
            if os.getpid() != process:
                # A child that the user's function forked has no run to save.
                signal.signal(number, handlers[number])
                signal.raise_signal(number)
                return
            self.pending.add(number)
            if self.breaks_in:
                self.breaks_in = False
                raise KeyboardInterrupt

        try:
            for number in handlers:
                signal.signal(number, note)
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def catching_for_run(self, stored: bool) -> contextlib.AbstractContextManager[None]:
        """Catch Ctrl-C, unless the user handles it; and SIGTERM, if there is a store to save the run in."""
        plain = signal.getsignal(signal.SIGINT) is signal.default_int_handler
        return self.catching([signal.SIGINT] * plain + [signal.SIGTERM] * stored)

    def deliver(self, numbers: Iterable[int] = STOPPING) -> None:
        """Let those of these signals that are pending do what they would have done at once."""
        for number in sorted(self.pending.intersection(numbers), reverse=True):
            self.pending.remove(number)
            signal.raise_signal(number)

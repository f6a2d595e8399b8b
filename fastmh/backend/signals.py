"""Ctrl-C during a compilation.

Python raises KeyboardInterrupt at whatever line is running. Inside one of LLVM's callbacks or destructors the
exception is lost, and between two calls to LLVM it can leave memory with two owners.
"""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any

from numba.core import event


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
def postponed() -> Iterator[None]:
    """Within this, signal handlers run only before each of numba's passes, in `awaited`, and at the end."""
    note = _waiting.frames.__setitem__
    with contextlib.ExitStack() as stack:
        if _on_main_thread():
            stack.callback(_waiting.deliver)
            for number in sorted(signal.valid_signals()):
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

"""Ctrl-C during a compilation.

Python raises KeyboardInterrupt at whatever line is running. Inside one of LLVM's callbacks or destructors the
exception is lost, and between two calls to LLVM it can leave memory with two owners.
"""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

from numba.core import event


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class _Waiting(event.Listener):
    """Signals whose handlers have yet to run."""

    def __init__(self, handlers: dict[Any, Any]) -> None:
        self.handlers = handlers
        self.frames: dict[int, Any] = {}

    def deliver(self) -> None:
        while self.frames:
            number, frame = self.frames.popitem()
            self.handlers[number](number, frame)

    def on_start(self, _: Any) -> None:
        # numba expects any of its passes to fail, so it is left in good order by an exception here.
        if _on_main_thread():
            self.deliver()

    def on_end(self, _: Any) -> None:
        pass


@contextlib.contextmanager
def postponed() -> Iterator[None]:
    """Within this, Python's signal handlers run only before one of numba's passes, and at the end."""
    numbers = sorted(signal.valid_signals()) if _on_main_thread() else []
    waiting = _Waiting({number: each for number in numbers if callable(each := signal.getsignal(number))})
    with contextlib.ExitStack() as stack:
        stack.callback(waiting.deliver)
        for number, handler in waiting.handlers.items():
            stack.callback(signal.signal, number, handler)
            signal.signal(number, waiting.frames.__setitem__)
        if waiting.handlers:
            stack.enter_context(event.install_listener("numba:run_pass", waiting))
        yield

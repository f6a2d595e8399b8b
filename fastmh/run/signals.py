"""Putting off Ctrl-C and SIGTERM until the run is in a state to act on them."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterable, Iterator
from types import FrameType

STOPPING = (signal.SIGINT, signal.SIGTERM)


class Signals:
    """The signals that have come, and have not been acted on."""

    def __init__(self) -> None:
        self.pending: set[int] = set()
        # While this is set, the next signal also raises KeyboardInterrupt, to leave a user's slow function.
        self.breaks_in = False

    @contextlib.contextmanager
    def catching(self, numbers: Iterable[int]) -> Iterator[None]:
        """Within this, these signals only join `pending`. Python lets none but the main thread catch them."""
        main, process = threading.current_thread() is threading.main_thread(), os.getpid()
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


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Python's handlers of Ctrl-C and SIGTERM, which may raise, wait for the end of this."""
    signals = Signals()
    try:
        with signals.catching(number for number in STOPPING if callable(signal.getsignal(number))):
            yield
    finally:
        signals.deliver()

"""The exceptions and warnings that fastmh raises."""

import inspect
import os
from typing import Any

_PACKAGE = os.path.dirname(__file__) + os.sep


class EnergyError(ValueError):
    """An energy or a proposal gave a value that no chain can use. ``state`` is the state at fault."""

    def __init__(self, message: str, state: Any = None) -> None:
        super().__init__(message)
        self.state = state


class WorkerError(RuntimeError):
    """A worker process died. ``state`` is the state that it was given last."""

    def __init__(self, message: str, state: Any = None) -> None:
        super().__init__(message)
        self.state = state


class Interrupted(KeyboardInterrupt):
    """Ctrl-C stopped a run. ``result`` holds the draws so far."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class ConvergenceWarning(UserWarning):
    """The chains do not agree, or are too short to trust."""


class SlowPathWarning(UserWarning):
    """A function could not be compiled, and runs as plain Python."""


def caller_level() -> int:
    """The `stacklevel` that makes a warning point at the user's own line."""
    level, frame = 0, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        level, frame = level + 1, frame.f_back
    return level

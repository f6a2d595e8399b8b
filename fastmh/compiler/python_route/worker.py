"""What runs in a worker process. It is sent there whole, so that a worker need not import fastmh and numba.

A request is a pickled tuple. The reply to a call is a float or an array; None, if the calling process must
make that call itself; or a string, which says why it must make all of them.
"""

import io
import logging
import os
import pickle
import sys
import tempfile
import threading
import time
import warnings
import zlib
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np

# Python's audit events for what would outlast a call.
EFFECTS = {
    **dict.fromkeys(["os.mkdir", "os.remove", "os.rename", "os.rmdir", "sqlite3.connect"], "it writes files"),
    **dict.fromkeys(["os.system", "os.fork", "os.posix_spawn", "subprocess.Popen"], "it starts programs"),
    "socket.connect": "it opens connections",
}
WATCHED_BYTES = 2**18  # of a larger array, only so many are watched for changes


class Prevented(BaseException):
    """Ends a call before it has an effect. It passes through the user's `except Exception`."""


class Watch(logging.Handler):
    """Sees what a call does besides returning a value, and keeps that from taking place here."""

    def __init__(self) -> None:
        super().__init__()
        self.active, self.warned = False, False
        self.effect: str | None = None
        with tempfile.TemporaryFile() as output:
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
        sys.stdout = sys.stderr = io.TextIOWrapper(io.FileIO(1, "w", False), "utf-8", write_through=True)
        sys.dont_write_bytecode = True
        sys.addaudithook(self._audit)
        logging.root.addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self.effect = "it writes to a log"

    def show_warning(self, *_: Any, **__: Any) -> None:
        self.warned = True

    def _audit(self, event: str, details: tuple[Any, ...]) -> None:
        lasts = event in EFFECTS or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR))
        # numba keeps compiled code in __pycache__.
        if lasts and self.active and "__pycache__" not in str(details[:1]):
            self.effect = EFFECTS.get(event, "it writes files")
            raise Prevented

    def call(self, function: Callable[..., Any], inputs: list[Any]) -> Any:
        written, self.effect, self.warned, self.active = os.lseek(1, 0, os.SEEK_CUR), None, False, True
        try:
            value = function(*inputs)
            if isinstance(value, float):
                value = float(value)
            else:
                plain = not np.ma.isMaskedArray(value) and np.asarray(value).dtype.kind in "biuf"
                value = np.asarray(value, float) if plain else None
        except BaseException:
            value = None
        self.active = False
        if self.effect or os.lseek(1, 0, os.SEEK_CUR) != written:
            return self.effect or "it prints"
        return None if self.warned else value


class Copy:
    """A user's function, here. `known` holds inputs, and its values for them in the calling process."""

    def __init__(self, parcel: bytes, known: list[tuple[list[Any], np.ndarray]], watch: Watch) -> None:
        self.function, self._known, self._watch = pickle.loads(parcel), known, watch
        # The first call may fill the caches of libraries.
        self.obstacle = self._differs(known[:1])
        self._contents = self._digest()
        self.obstacle = self.obstacle or self._differs(known[1:]) or self.change()

    def _differs(self, known: list[tuple[list[Any], np.ndarray]]) -> str | None:
        for inputs, expected in known:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                found = self._watch.call(self.function, [each.copy() for each in inputs])
            if isinstance(found, str):
                return found
            if found is None or not np.array_equal(np.ravel(found), np.ravel(expected), equal_nan=True):
                return "a copy of it in another process gave other values"
        return None

    def _digest(self) -> list[int]:
        buffers: list[pickle.PickleBuffer] = []
        parts = [cloudpickle.dumps(self.function, 5, buffers.append)]
        for data in (np.frombuffer(each.raw(), np.uint8) for each in buffers):
            parts.append(data[:: 8 * (data.size // (8 * WATCHED_BYTES)) + 1].tobytes())
        return [zlib.crc32(part) for part in parts]

    def change(self) -> str | None:
        """Whether calls have left a trace in its data. Repeating the first call resets scratch arrays."""
        if self._digest() == self._contents:
            return None
        if self._differs(self._known[:1]) or self._digest() != self._contents:
            return "it changes its own data from one call to the next"
        return None


def _end_with(parent: int) -> None:
    """A calling process that is killed cannot end its workers."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(0)


def _unpack(order: dict[str, Any], watch: Watch) -> tuple[dict[int, Copy], dict[int, str]]:
    """The functions that can be called here, and why the others cannot."""
    for name, level in order["log levels"].items():
        logging.getLogger(name).setLevel(level)
    copies, refusals = {}, {}
    for index, (parcel, known) in order["functions"].items():
        try:
            copy = Copy(parcel, known, watch)
        except Exception as error:
            refusals[index] = f"it cannot be sent to another process ({error!r:.200})"
            continue
        for name in order["copied modules"] & sys.modules.keys():
            copy.obstacle = f"it would import {name} afresh, and miss any change to that module's data"
        if copy.obstacle:
            refusals[index] = copy.obstacle
        else:
            copies[index] = copy
    np.seterr(**order["float errors"])
    filters = pickle.loads(order["filters"])
    warnings.resetwarnings()
    warnings.filters.extend(filters)  # type: ignore[attr-defined]
    warnings.showwarning = watch.show_warning
    return copies, refusals


def serve(connection: Any, parent: int) -> None:
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    watch = Watch()
    copies, refusals = _unpack(pickle.loads(connection.recv_bytes()), watch)
    reply: Any = refusals
    while True:
        connection.send_bytes(pickle.dumps(reply))
        index, strict, *states = pickle.loads(connection.recv_bytes())
        if index is None:
            reply = {index: why for index, copy in copies.items() if (why := copy.change())}
            continue
        inputs = [np.frombuffer(data, kind).reshape(shape).copy()[()] for data, kind, shape in states]
        if strict:
            reply = watch.call(copies[index].function, inputs)
        else:
            with np.errstate(all="ignore"):
                reply = watch.call(copies[index].function, inputs)

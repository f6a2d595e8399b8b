"""Routines: compiled functions bound to their arguments, which call one another by address.

A routine's table has a row per block. The row begins with the address of the code, so the row's own
address is all that a caller needs. A kernel is therefore compiled once, whatever it is combined with.
"""

import ctypes
import functools
import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmh.backend.table import Address, Blocked, Entry, entry, start_of
from fastmh.backend.toolchain import SIGNATURE, SUCCESSES, Raised


class Launch(NamedTuple):
    """On a GPU: a thread for each block and part, which calls `routine` with n + part."""

    routine: "Routine"
    parts: int
    n: int


class Routine:
    """Code and its arguments. As another kernel's argument, it is an address to `call`."""

    # Set if a GPU shares each block among threads. Given n, it lists the launches that do the same work.
    spread: Callable[[int], Iterable[Launch]] | None = None

    def __init__(self, code: int, arguments: Entry) -> None:
        self.code, self.arguments = code, arguments
        self.rows: int = max(map(_rows, arguments.words), default=1)

    @functools.cached_property
    def table(self) -> np.ndarray:
        """It is made on first use, since a GPU needs none, and may have a million blocks."""
        table = np.empty((self.rows, 1 + len(self.arguments.words)), np.int64)
        for column, word in enumerate([self.code, *self.arguments.words]):
            table[:, column] = _addresses(word.target) if type(word) is Address else word
        return table

    @functools.cached_property
    def addresses(self) -> Any:
        """Of each row. It is an integer when every block shares one."""
        return _addresses(self.table.view(Blocked))

    def table_entry(self) -> Entry:
        return Entry(entry(0).reader, [Address(self)])

    def launches(self, n: int) -> Iterable[Launch]:
        return self.spread(n) if self.spread else [Launch(self, 1, n)]

    def __call__(self, n: int = 0, block: int = 0, hold_gil: bool = True) -> int:
        """Run it from Python. The GIL must be held if it may call back into Python."""
        row = block if self.rows > 1 else 0
        function = (ctypes.PYFUNCTYPE if hold_gil else ctypes.CFUNCTYPE)(*SIGNATURE)(self.code)
        result, raised = ctypes.c_int64(), ctypes.c_int64()
        words = start_of(self.table[row, 1:])
        if function(ctypes.byref(result), ctypes.byref(raised), words, n) not in SUCCESSES:
            raise exception_at(raised.value)
        return result.value


def _rows(word: Any) -> int:
    if type(word) is not Address:
        return len(word) if isinstance(word, np.ndarray) else 1
    if isinstance(word.target, Routine):
        return word.target.rows
    return len(word.target) if isinstance(word.target, Blocked) else 1


def _addresses(target: Routine | np.ndarray) -> Any:
    if isinstance(target, Routine):
        return target.addresses
    if isinstance(target, Blocked) and len(target) > 1:
        return start_of(target) + np.arange(len(target)) * target.strides[0]
    return start_of(target)


def exception_at(address: int) -> BaseException:
    """The exception that compiled code raised, with those arguments that were constants."""
    if address <= 0:
        return RuntimeError("compiled code failed")
    raised = Raised.from_address(address)
    return exception_from(ctypes.string_at(raised.pickled, raised.size))


def exception_from(pickled: bytes) -> BaseException:
    kind, arguments, _ = pickle.loads(pickled)
    return kind(*(arguments or ()))


def addresses_of(routines: Sequence[Routine]) -> Entry:
    """Several routines as one argument, for `call_each`."""
    blocks = max((routine.rows for routine in routines), default=1)
    table = np.empty((blocks, len(routines)), np.int64)
    for column, routine in enumerate(routines):
        table[:, column] = routine.addresses
    addresses = entry(table.view(Blocked) if blocks > 1 else table[0])
    addresses.owner = routines
    return addresses

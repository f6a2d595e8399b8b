"""Routines: compiled functions bound to their arguments, which call one another by address.

A routine's table has a row per block. The row begins with the address of the code, so the row's own
address is all that a caller needs. A kernel is therefore compiled once, whatever it is combined with.
"""

import ctypes
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmh.backend.table import Blocked, Entry, entry, per_block
from fastmh.backend.toolchain import SIGNATURE, SUCCESSES, Raised


class Routine:
    """Code and its arguments. As another kernel's argument, it is an address to `call`."""

    def __init__(self, code: int, arguments: Entry) -> None:
        words = [code, *arguments.words]
        rows = max((len(word) for word in words if isinstance(word, np.ndarray)), default=1)
        self.table = np.empty((rows, len(words)), np.int64)
        for column, word in enumerate(words):
            self.table[:, column] = word
        self.arguments = arguments
        first = self.table.__array_interface__["data"][0]
        # An integer when every block shares one row.
        self.addresses: Any = first if rows == 1 else first + np.arange(rows) * self.table.strides[0]

    def table_entry(self) -> Entry:
        addresses = per_block(self.addresses)
        addresses.owner = self
        return addresses

    def __call__(self, n: int = 0, block: int = 0, hold_gil: bool = True) -> int:
        """Run it from Python. The GIL must be held if it may call back into Python."""
        row = block if len(self.table) > 1 else 0
        function = (ctypes.PYFUNCTYPE if hold_gil else ctypes.CFUNCTYPE)(*SIGNATURE)(int(self.table[row, 0]))
        result, raised = ctypes.c_int64(), ctypes.c_int64()
        words = self.table[row, 1:].__array_interface__["data"][0]
        if function(ctypes.byref(result), ctypes.byref(raised), words, n) not in SUCCESSES:
            raise exception_at(raised.value)
        return result.value


def exception_at(address: int) -> BaseException:
    """The exception that compiled code raised, with those arguments that were constants."""
    if address <= 0:
        return RuntimeError("compiled code failed")
    raised = Raised.from_address(address)
    kind, arguments, _ = pickle.loads(ctypes.string_at(raised.pickled, raised.size))
    return kind(*(arguments or ()))


def addresses_of(routines: Sequence[Routine]) -> Entry:
    """Several routines as one argument, for `call_each`."""
    blocks = max((len(routine.table) for routine in routines), default=1)
    table = np.empty((blocks, len(routines)), np.int64)
    for column, routine in enumerate(routines):
        table[:, column] = routine.addresses
    addresses = entry(table.view(Blocked) if blocks > 1 else table[0])
    addresses.owner = table, routines
    return addresses

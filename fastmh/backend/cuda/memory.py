"""Arrays that both the host and a card can reach, at the same addresses."""

import enum
from typing import Any

import numpy as np


class Allocation:
    """The memory behind such an array and its views. `owner` is kept for as long."""

    def __init__(self, address: int, size: int, owner: Any = None) -> None:
        self.address, self.size, self._owner = address, size, owner
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
        }


class Use(enum.Enum):
    """What a thread may do with an allocation. Without one of these it works on it in place."""

    FLAG = "compile it in: it is alike in all blocks, and seldom changes"
    UNIFORM = "take it as arguments: it is alike in all blocks, and only the host writes to it"
    OWN = "work on a copy of its block's part, and save that"
    SCRATCH = "work on a copy, and drop that"


def allocation_of(array: Any) -> Allocation | None:
    """None for an ordinary array."""
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, Allocation) else None


def ordinary(array: np.ndarray) -> np.ndarray:
    """The array itself, or a copy if it lies in a card's memory."""
    return array if allocation_of(array) is None else array.copy()

"""Arrays that both the host and a card can reach, at the same addresses."""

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


def allocation_of(array: Any) -> Allocation | None:
    """None for an ordinary array."""
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, Allocation) else None


def ordinary(array: np.ndarray) -> np.ndarray:
    """The array itself, or a copy if it lies in a card's memory."""
    return array if allocation_of(array) is None else array.copy()

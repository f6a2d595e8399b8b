"""Columns: one lane's elements of an array, reached by address whatever the array's type."""

import math
from typing import Any

import numpy as np

from fastmh.backend.kernel import pointer
from fastmh.backend.table import Blocked, start_of
from fastmh.simd import inline


def column_addresses(array: np.ndarray, lanes: int) -> np.ndarray:
    """(block, lane): where each column of a lane-last array starts."""
    first = start_of(array) + np.arange(len(array)) * array.strides[0]
    return first[:, None] + np.arange(lanes) * array.itemsize


def column_sizes(arrays: list[Blocked], lanes: int) -> np.ndarray:
    """(array, 2): the elements in a column, and the bytes in an element."""
    return np.array(
        [[math.prod(array.shape[1:]) // lanes, array.itemsize] for array in arrays], np.int64
    ).reshape(-1, 2)


@inline
def _move(
    first: int, first_step: int, second: int, second_step: int, share: Any, dtype: type, swap: bool
) -> None:
    ours, theirs = pointer(first, dtype), pointer(second, dtype)
    for i in share:
        value = theirs[i * second_step]
        if swap:
            theirs[i * second_step] = ours[i * first_step]
        ours[i * first_step] = value


@inline
def transfer(
    to: int, to_step: int, source: int, source_step: int, share: Any, itemsize: int, swap: bool
) -> None:
    """Copy a range of a column's elements, or exchange those of two. Steps are in elements."""
    if itemsize == 8:
        _move(to, to_step, source, source_step, share, np.uint64, swap)
    elif itemsize == 4:
        _move(to, to_step, source, source_step, share, np.uint32, swap)
    elif itemsize == 2:
        _move(to, to_step, source, source_step, share, np.uint16, swap)
    else:
        _move(to, to_step, source, source_step, share, np.uint8, swap)

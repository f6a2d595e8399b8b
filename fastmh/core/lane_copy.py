"""Columns: one lane's elements of an array, reached by address whatever the array's type."""

import math

import numpy as np

from fastmh.backend.kernel import pointer
from fastmh.backend.table import Blocked
from fastmh.simd import inline


def column_addresses(array: np.ndarray, lanes: int) -> np.ndarray:
    """(block, lane): where each column of a lane-last array starts."""
    first = array.__array_interface__["data"][0] + np.arange(len(array)) * array.strides[0]
    return first[:, None] + np.arange(lanes) * array.itemsize


def column_sizes(arrays: list[Blocked], lanes: int) -> np.ndarray:
    """(array, 2): the elements in a column, and the bytes in an element."""
    return np.array(
        [[math.prod(array.shape[1:]) // lanes, array.itemsize] for array in arrays], np.int64
    ).reshape(-1, 2)


@inline
def _move(
    first: int, first_step: int, second: int, second_step: int, count: int, dtype: type, swap: bool
) -> None:
    ours, theirs = pointer(first, dtype), pointer(second, dtype)
    for i in range(count):
        value = theirs[i * second_step]
        if swap:
            theirs[i * second_step] = ours[i * first_step]
        ours[i * first_step] = value


@inline
def transfer(
    to: int, to_step: int, source: int, source_step: int, count: int, itemsize: int, swap: bool
) -> None:
    """Copy a column, or exchange two. Steps are in elements."""
    if itemsize == 8:
        _move(to, to_step, source, source_step, count, np.uint64, swap)
    elif itemsize == 4:
        _move(to, to_step, source, source_step, count, np.uint32, swap)
    elif itemsize == 2:
        _move(to, to_step, source, source_step, count, np.uint16, swap)
    else:
        _move(to, to_step, source, source_step, count, np.uint8, swap)

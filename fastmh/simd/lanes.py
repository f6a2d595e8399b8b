"""Moving vectors to and from memory, and working across their lanes."""

from typing import Any

import numpy as np
from llvmlite import ir

from fastmh.simd.value import Value, constant, llvm_type
from fastmh.simd.vector import Memory, lanewise, vector_bytes


@lanewise
def load(array: Any, index: Any, dtype: Any = None) -> Any:
    """One vector from a flat index; given a `dtype`, as many elements as fill a vector of that type."""
    dtype = np.dtype(array.dtype if dtype is None else dtype)
    return array.load(index, vector_bytes() // dtype.itemsize).astype(dtype)


@lanewise
def store(array: Any, index: Any, value: Any) -> None:
    """Every lane of `value`, converted to the array's type."""
    array.store(index, value)


@lanewise
def gather(array: Memory, indices: Any) -> Any:
    """array[indices[lane]] in each lane."""
    packed = array.load(indices.lane(0), 1).splat(indices.lanes).ir
    for lane in range(1, indices.lanes):
        element = array.load(indices.lane(lane), 1).ir
        packed = array.builder.insert_element(packed, element, llvm_type(np.int32)(lane))
    return Value(array.builder, packed, array.dtype)


@lanewise
def splat(scalar: Any) -> Any:
    return scalar.splat(vector_bytes() // scalar.dtype.itemsize)


def filled(beside: Value, number: Any, dtype: Any, lanes: int = 1) -> Value:
    """For lanewise functions: a constant, in the code that `beside` belongs to."""
    return constant(beside.builder, number, dtype, lanes)


@lanewise
def lane_numbers(like: Any) -> Any:
    """0, 1, 2, ... in as many int64 lanes as `like` has."""
    return Value(like.builder, llvm_type(np.int64, like.lanes)(list(range(like.lanes))), np.int64)


@lanewise
def lane_of(vector: Any, index: Any) -> Any:
    return vector.lane(index)


@lanewise
def view(value: Any, dtype: Any) -> Any:
    return value.view(dtype)


@lanewise
def convert(value: Any, dtype: Any) -> Any:
    return value.astype(dtype)


@lanewise
def any_set(value: Any) -> Any:
    return value.any()


@lanewise
def first_set(mask: Any) -> Any:
    """The first lane that is set, in a mask of up to 64 lanes; or their number, if none is."""
    builder, word = mask.builder, ir.IntType(64)
    lowest = builder.cttz(builder.bitcast(mask.ir, ir.IntType(mask.lanes)), ir.IntType(1)(0))
    return Value(builder, builder.zext(lowest, word), np.int64)


def fold(value: Value, lanes: int) -> Value:
    """For lanewise functions: add the upper half of a vector to the lower, until this many lanes are left."""
    while lanes > 1 and value.lanes > lanes:
        half = value.lanes // 2
        value = value.shuffle(range(half)) + value.shuffle(range(half, 2 * half))
    return value if lanes > 1 else value.sum()


@lanewise
def lane_sum(value: Any) -> Any:
    return value.sum()


@lanewise
def count_bits(value: Any) -> Any:
    return value.llvm("ctpop")

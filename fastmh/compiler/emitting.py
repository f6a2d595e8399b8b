"""Loops, variables and rows of lanes, as the generated code has them."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numba.core import cgutils

from fastmh.simd.value import Value, constant, select
from fastmh.simd.vector import Memory

Index = Any  # a Python integer, which is compiled in, or an integer `Value`


def is_fixed(index: Index, number: int) -> bool:
    return isinstance(index, int) and index == number


def smaller(first: Value, second: Index) -> Value:
    return select(first < second, first, second)


class Variable:
    """A value in a register, which a loop may change."""

    def __init__(self, first: Value) -> None:
        self._first, self._cell = first, cgutils.alloca_once(first.builder, first.ir.type)
        self.set(first)

    def value(self) -> Value:
        return self._first.wrap(self._first.builder.load(self._cell))

    def set(self, value: Value) -> None:
        value.builder.store(value.ir, self._cell)

    def add(self, term: Value) -> None:
        # Reordering the sum is what lets a single chain's loop be vectorised.
        self.set(term.wrap(term.builder.fadd(self.value().ir, term.ir, flags=("reassoc", "contract"))))


class Loops:
    def __init__(self, builder: Any, lanes: int) -> None:
        self.builder, self.lanes = builder, lanes
        self.zero = constant(builder, 0.0, float, lanes)

    def integer(self, number: Index) -> Value:
        return number if isinstance(number, Value) else constant(self.builder, number, np.int64)

    @contextlib.contextmanager
    def loop(self, start: Index, stop: Index, stride: int = 1) -> Iterator[Value]:
        ends = (self.integer(each).ir for each in (start, stop, stride))
        with cgutils.for_range_slice(self.builder, *ends) as (index, _):
            yield Value(self.builder, index, np.int64)

    def get(self, array: Memory, row: Index) -> Value:
        return array.load(row * self.lanes, self.lanes)

    def put(self, array: Memory, row: Index, value: Value) -> None:
        array.store(row * self.lanes, value)

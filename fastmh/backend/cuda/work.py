"""One block's share of some routines, as an LLVM function `work(n, raised, *inputs)`.

It builds the routines' tables on its own stack. LLVM can then turn calls by address into inlined code, and
shapes into constants. An array outside the card's memory never changes, and is compiled in if it is small.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from fastmh.backend import machine
from fastmh.backend.cuda.memory import Allocation, Use, allocation_of
from fastmh.backend.kernel import CODE_AT
from fastmh.backend.routine import Routine
from fastmh.backend.table import WORD, Address, Blocked, start_of

BYTE, STATUS = ir.IntType(8), ir.IntType(32)
POINTER = BYTE.as_pointer()
ROUTINE = ir.FunctionType(STATUS, [POINTER, POINTER, POINTER, WORD])
# Tables of indices must be constants for a state to stay in registers. Larger ones would slow the linking.
LARGEST_CONSTANT = 2**14
TABLE_ALIGNMENT = 1024


class Input(NamedTuple):
    """Memory on the card, in which each block's part begins `stride` bytes after the last."""

    allocation: Allocation
    stride: int
    use: Use | None


class _Place(NamedTuple):
    """An address in a block's part of an input."""

    input: int
    offset: int
    is_read: bool  # whether the word is what lies there, and not the address


def _reachable(routine: Routine) -> Iterator[Routine]:
    yield routine
    for word in routine.arguments.words:
        if type(word) is Address and isinstance(word.target, Routine):
            yield from _reachable(word.target)


def _define_code_at(module: Any, callees: list[Any]) -> None:
    """The table of callee k starts k words after a round address, so LLVM knows k from the address alone."""
    kind = ir.ArrayType(ROUTINE.as_pointer(), len(callees))
    listed = cgutils.global_constant(module, "callees", kind(callees))
    function = ir.Function(module, ir.FunctionType(WORD, [WORD]), CODE_AT)
    builder = ir.IRBuilder(function.append_basic_block())
    index = builder.lshr(builder.and_(function.args[0], WORD(TABLE_ALIGNMENT - 1)), WORD(3))
    builder.ret(builder.ptrtoint(builder.load(builder.gep(listed, [WORD(0), index])), WORD))


def has_failed(builder: Any, status: Any) -> Any:
    """numba's functions succeed with a status of 0 or -2, and fail with 1 or -1."""
    return builder.trunc(status, ir.IntType(1))


class Work:
    """A lone routine is called with n. Several take n turns, each called with 1.

    `upload` copies an array to the card.
    """

    def __init__(
        self,
        routines: Sequence[Routine],
        upload: Callable[[np.ndarray], np.ndarray],
        uses: Mapping[Any, Use],
    ) -> None:
        self._upload, self._uses = upload, uses
        every = list(dict.fromkeys(found for routine in routines for found in _reachable(routine)))
        self.inputs: list[Input] = []
        words = {routine: [self._placed(word) for word in routine.arguments.words] for routine in every}

        module = ir.Module()
        kinds = [WORD, POINTER, *[POINTER] * len(self.inputs)]
        function = ir.Function(module, ir.FunctionType(STATUS, kinds), "work")
        for argument in function.args[1:]:
            argument.add_attribute("noalias")
        n, raised, *self._pointers = function.args
        builder = self._builder = ir.IRBuilder(function.append_basic_block())
        codes = dict.fromkeys(routine.code for routine in every)
        callees = {code: ir.Function(module, ROUTINE, f"routine{index}") for index, code in enumerate(codes)}
        self.sources = {callee.name: machine.sources[code] for code, callee in callees.items()}
        _define_code_at(module, list(callees.values()))
        self._tables = {}
        for routine in every:
            index = list(callees).index(routine.code)
            room = builder.alloca(WORD, index + 1 + len(words[routine]))
            room.align, self._tables[routine] = (
                TABLE_ALIGNMENT,
                builder.gep(room, [WORD(index)], inbounds=True),
            )
        result = builder.bitcast(builder.alloca(WORD), POINTER)
        for routine, table in self._tables.items():
            for column, value in enumerate(map(self._value, words[routine]), 1):
                cell = builder.gep(table, [WORD(column)])
                builder.store(value, builder.bitcast(cell, value.type.as_pointer()))

        def call(routine: Routine, argument: Any) -> None:
            row = builder.bitcast(builder.gep(self._tables[routine], [WORD(1)]), POINTER)
            status = builder.call(callees[routine.code], [result, raised, row, argument])
            with cgutils.if_unlikely(builder, has_failed(builder, status)):
                builder.ret(status)

        if len(routines) == 1:
            call(routines[0], n)
        else:
            with cgutils.for_range(builder, n):
                for routine in routines:
                    call(routine, WORD(1))
        builder.ret(STATUS(0))
        self.text = str(module)

    def _placed(self, word: Any) -> int | Routine | bytes | _Place:
        """What a word of a table stands for on the card. Bytes are a constant to point to."""
        if isinstance(word, np.ndarray):
            return int(word[0]) if np.all(word == word[0]) else self._in_memory(word.view(Blocked), True)
        if type(word) is not Address:
            return int(word)
        array = word.target
        if isinstance(array, Routine):
            return array
        allocation, shared = allocation_of(array), not isinstance(array, Blocked)
        if self._uses.get(allocation) is Use.FLAG:
            return array[0].tobytes()
        if allocation is None and shared and array.nbytes <= LARGEST_CONSTANT:
            return array.tobytes()
        return self._in_memory(array, False)

    def _in_memory(self, array: np.ndarray, is_read: bool) -> _Place:
        placed = array if allocation_of(array) else self._upload(array)
        allocation = allocation_of(placed)
        assert allocation
        stride = allocation.size // len(array) if isinstance(array, Blocked) else 0
        found = Input(allocation, stride, self._uses.get(allocation))
        if found not in self.inputs:
            self.inputs.append(found)
        return _Place(self.inputs.index(found), start_of(placed) - allocation.address, is_read)

    def _value(self, word: int | Routine | bytes | _Place) -> Any:
        builder = self._builder
        if isinstance(word, int):
            return WORD(word)
        if isinstance(word, Routine):
            return builder.ptrtoint(self._tables[word], WORD)
        if isinstance(word, bytes):
            # Kernels read whole vectors, and so may pass the end.
            data = cgutils.make_bytearray(word + bytes(16))
            constant = cgutils.global_constant(builder.module, f"data{len(builder.module.globals)}", data)
            constant.align = 16
            return builder.bitcast(constant, POINTER)
        address = builder.gep(self._pointers[word.input], [WORD(word.offset)], inbounds=True)
        return builder.load(builder.bitcast(address, WORD.as_pointer())) if word.is_read else address

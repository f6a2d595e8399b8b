"""Machine code for a program: its value, its gradient, or the terms of one coordinate."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from llvmlite import ir

from fastmh.backend import machine
from fastmh.backend.routine import Routine
from fastmh.backend.table import WORD, Blocked, Entry, entry, read_word
from fastmh.compiler.emitting import Loops, Variable
from fastmh.compiler.loops import Column, Program, Run
from fastmh.compiler.matrices import Matrix
from fastmh.compiler.operations import add_all
from fastmh.compiler.statements import Effect
from fastmh.compiler.templates import CONSTANT, SLOT, backward, forward, sources_of
from fastmh.simd.value import Value, llvm_type, select
from fastmh.simd.vector import Memory

# Short terms are summed several at a time, so that each addition need not wait for the last.
UNROLLED_STEPS, MOST_UNROLLING = 32, 4


class _Builder(ir.IRBuilder):
    """Lets LLVM fuse a multiplication with an addition, and nothing else that changes a rounding."""

    def fadd(self, lhs: Any, rhs: Any, name: str = "", flags: Any = ("contract",)) -> Any:
        return super().fadd(lhs, rhs, name, flags)

    def fsub(self, lhs: Any, rhs: Any, name: str = "", flags: Any = ("contract",)) -> Any:
        return super().fsub(lhs, rhs, name, flags)

    def fmul(self, lhs: Any, rhs: Any, name: str = "", flags: Any = ("contract",)) -> Any:
        return super().fmul(lhs, rhs, name, flags)


def _is_transposed(run: Run, lanes: int) -> bool:
    """Whether its matrix is stored by columns. One chain's loops are vectorised along the longer side."""
    is_product = run.template[-1][0] == "product" and run.template[0] == (CONSTANT,)
    return lanes == 1 and is_product and run.sizes[0] > run.sizes[1] and run.sizes[2] == 1


def _constants(program: Program, data: np.ndarray, lanes: int) -> np.ndarray:
    constants = program.constants(data)
    for run in program.runs:
        if _is_transposed(run, lanes):
            constants, (rows, inner, _), start = constants.copy(), run.sizes, run.leaves[0].start
            stack = constants[start : start + run.count * rows * inner]
            stack[:] = stack.reshape(-1, rows, inner).mT.flatten()
    return constants


class _Emitter(Loops):
    def __init__(
        self, program: Program, lanes: int, builder: Any, arrays: Sequence[Any], dtypes: Sequence[Any]
    ) -> None:
        super().__init__(builder, lanes)
        self.program = program
        self.indices = Memory(builder, builder.bitcast(arrays[0], ir.IntType(32).as_pointer()), np.int32)
        self.constants, self.slots, self.adjoints, self.work, self.output = (
            Memory(builder, each, float) for each in arrays[1:6]
        )
        self.inputs = [
            Memory(builder, builder.bitcast(each, llvm_type(dtype).as_pointer()), dtype)
            for each, dtype in zip(arrays[6:], dtypes, strict=True)
        ]

    def at(self, column: Column, k: "int | Value") -> Value:
        index = self.integer(k) * column.stride + column.start
        return self.indices.load(index, 1).astype(np.int64) if column.tabled else index

    def clear(self, array: Memory, rows: int) -> None:
        with self.loop(0, rows) as row:
            self.put(array, row, self.zero)

    def compute(self, run: Run, k: Value) -> list[Value]:
        leaves = [
            self.constants.load(self.at(column, k), 1).splat(self.lanes)
            if source == CONSTANT
            else self.get(self.slots if source == SLOT else self.inputs[source], self.at(column, k)).astype(
                float
            )
            for source, column in zip(sources_of(run.template), run.leaves, strict=True)
        ]
        return forward(run.template, leaves, lone=self.lanes == 1 and run.count == 1)

    def segment_sum(self, run: Run, segment: Value, unroll: bool) -> Value:
        start, stop, total = self.at(run.edges, segment), self.at(run.edges, segment + 1), Variable(self.zero)
        width = min(MOST_UNROLLING, UNROLLED_STEPS // len(run.template)) if unroll and self.lanes > 1 else 1
        if width > 1:
            width = 1 << (width.bit_length() - 1)
            middle = start + ((stop - start) & -width)
            with self.loop(start, middle, width) as k:
                total.add(add_all(*(self.compute(run, k + offset)[-1] for offset in range(width))))
            start = middle
        with self.loop(start, stop) as k:
            total.add(self.compute(run, k)[-1])
        return total.value()

    def matrices(self, run: Run, reverse: bool, guarded: bool = False) -> None:
        operation, work = run.matrices, Matrix(self, self.work, 0, 1)
        assert operation is not None
        with self.loop(0, run.count) as step:
            k = (run.count - 1) - step if reverse else step
            values, adjoints = [], []
            for source, column, (_, width) in zip(
                [*sources_of(run.template), SLOT], [*run.leaves, run.targets], operation.shapes, strict=True
            ):
                shared, start = source == CONSTANT, self.at(column, k)
                values.append(Matrix(self, self.constants if shared else self.slots, start, width, 1, shared))
                adjoints.append(None if shared else Matrix(self, self.adjoints, start, width))
            if _is_transposed(run, self.lanes):
                values[0] = replace(values[0], down=1, across=operation.shapes[0][0])
            if reverse:
                (operation.guarded_backward if guarded else operation.backward)(work, *values, *adjoints)
            else:
                operation.forward(work, *values)

    def values(self, n: Value) -> None:
        self.clear(self.slots, self.program.sums)
        for run in self.program.runs:
            if run.sizes:
                self.matrices(run, False)
            elif run.effect in (Effect.ADD, Effect.SUBTRACT):
                with self.loop(0, run.segments) as segment:
                    single = run.segments == run.count
                    total = self.compute(run, segment)[-1] if single else self.segment_sum(run, segment, True)
                    target = self.at(run.segment_targets, segment)
                    before = self.get(self.slots, target)
                    self.put(self.slots, target, before + (total if run.effect is Effect.ADD else -total))
            elif run.effect is not Effect.SEED:
                destination = self.slots if run.effect is Effect.SET else self.output
                with self.loop(0, run.count) as k:
                    self.put(destination, self.at(run.targets, k), self.compute(run, k)[-1])

    def gradient(self, n: Value, size: int) -> None:
        self.values(n)
        self.clear(self.adjoints, self.program.slots)
        self.clear(self.output, size)
        for run in reversed(self.program.runs):
            if run.sizes:
                self.matrices(run, True, self.program.guarded)
            else:
                self.reverse(run, self.program.guarded)

    def finite_gradient(self, n: Value, size: int) -> None:
        """Zero where the gradient is not finite. Any force keeps trajectories exact, but NaN is a wall."""
        self.gradient(n, size)
        with self.loop(0, size) as row:
            slope = self.get(self.output, row)
            self.put(self.output, row, select(abs(slope) < math.inf, slope, 0.0))

    def reverse(self, run: Run, guarded: bool) -> None:
        places = [self.adjoints if source == SLOT else self.output for source in sources_of(run.template)]
        # A leaf that every statement shares gathers its adjoint in a register.
        totals = {leaf: Variable(self.zero) for leaf, column in enumerate(run.leaves) if column.stride == 0}
        gathered = set()

        def gain(leaf: int, k: "int | Value", adjoint: Value) -> None:
            row = self.at(run.leaves[leaf], k)
            self.put(places[leaf], row, self.get(places[leaf], row) + adjoint)

        with self.loop(0, run.count) as countdown:
            k = countdown if run.effect is Effect.SEED else (run.count - 1) - countdown
            seed = (
                self.zero + 1.0
                if run.effect is Effect.SEED
                else self.get(self.adjoints, self.at(run.targets, k))
            )
            seed = -seed if run.effect is Effect.SUBTRACT else seed
            for leaf, adjoint in enumerate(backward(run.template, self.compute(run, k), seed, guarded)):
                if adjoint is not None and leaf in totals:
                    totals[leaf].add(adjoint)
                    gathered.add(leaf)
                elif adjoint is not None:
                    gain(leaf, k, adjoint)
        for leaf in sorted(gathered):
            gain(leaf, 0, totals[leaf].value())

    def local(self, n: Value) -> None:
        sums = [self.segment_sum(run, n, False) for run in self.program.runs]
        self.put(self.output, 0, add_all(self.zero, *sums))


def _compile(
    program: Program, lanes: int, arrays: int, dtypes: Sequence[Any], body: Callable[[_Emitter, Value], None]
) -> machine.ObjectCode:
    module, pointer = ir.Module(), ir.DoubleType().as_pointer()
    inner = ir.Function(module, ir.FunctionType(ir.VoidType(), [WORD] + [pointer] * arrays), "body")
    inner.linkage = "internal"
    for argument in inner.args[1:]:
        argument.add_attribute("noalias")
    builder = _Builder(inner.append_basic_block())
    body(_Emitter(program, lanes, builder, inner.args[1:], dtypes), Value(builder, inner.args[0], np.int64))
    builder.ret_void()

    # numba's calling convention: a status is returned, and the result and exception go through pointers.
    table = WORD.as_pointer()
    outer = ir.Function(module, ir.FunctionType(ir.IntType(32), [table, table, table, WORD]), "routine")
    builder = ir.IRBuilder(outer.append_basic_block())
    builder.call(
        inner,
        [outer.args[3], *(read_word(builder, outer.args[2], index, pointer) for index in range(arrays))],
    )
    builder.ret(ir.IntType(32)(0))
    return machine.from_module(module, "routine")


def routine_for(
    program: Program,
    what: str,
    data: np.ndarray,
    inputs: list[Blocked],
    output: Blocked,
    scratch: Callable[..., Blocked],
) -> Routine:
    """`what` is "values", the one input's "gradient" or "finite gradient", or "local" for coordinate n."""
    lanes, size = output.shape[-1], output[0].size // output.shape[-1]
    bodies: dict[str, Callable[[_Emitter, Value], None]] = {
        "values": _Emitter.values,
        "gradient": lambda emitter, n: emitter.gradient(n, size),
        "finite gradient": lambda emitter, n: emitter.finite_gradient(n, size),
        "local": _Emitter.local,
    }
    slots = scratch((max(1, program.slots), lanes))
    adjoints = scratch((max(1, program.slots) if "gradient" in what else 1, lanes))
    work = scratch((max(1, program.work), lanes))
    entries = [
        entry(array)
        for array in (
            program.index_table,
            _constants(program, data, lanes),
            slots,
            adjoints,
            work,
            output,
            *inputs,
        )
    ]
    dtypes = [array.dtype.str for array in inputs]
    key = f"{what}:{program.key}:{lanes}:{size}:{dtypes}"
    code = machine.address_of(key, lambda: _compile(program, lanes, len(entries), dtypes, bodies[what]))
    return Routine(code, Entry(entry(0).reader, [each.words[0] for each in entries], entries))

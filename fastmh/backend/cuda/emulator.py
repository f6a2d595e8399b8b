"""A card's kernels on the CPU, one thread after another.

No thread reads what another writes in the same launch, so this gives the same bits as a card.
"""

import ctypes
import math
import re
from collections.abc import Sequence

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from fastmh.backend import machine
from fastmh.backend.cuda.card import Card, Loaded
from fastmh.backend.cuda.link import GpuKernel
from fastmh.backend.cuda.memory import Allocation
from fastmh.backend.table import WORD, start_of
from fastmh.simd.vector import aligned_zeros

# Each thread sees itself as the only one in the grid, and is told its number by `first`.
_REGISTERS = """
define i32 @own.ctaid.x() { ret i32 0 }
define i32 @own.ntid.x() { ret i32 1 }
define i32 @own.tid.x() { ret i32 0 }
"""


def _for_any_target(text: str) -> str:
    return re.sub(r"^target .*$|ptx_kernel ", "", text, flags=re.M)


def _for_host(kernel: str) -> machine.ObjectCode:
    """`each_thread(words)`, whose words are the step from a thread to the next and the kernel's arguments."""
    whole = llvm.parse_assembly(_for_any_target(kernel).replace("llvm.nvvm.read.ptx.sreg.", "own."))
    module = ir.Module()
    kinds = [
        WORD.as_pointer() if each.type.is_pointer else WORD for each in whole.get_function("entry").arguments
    ]
    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), kinds), "entry")
    loop = ir.Function(module, ir.FunctionType(ir.VoidType(), [WORD.as_pointer()]), "each_thread")
    builder = ir.IRBuilder(loop.append_basic_block())
    step, first, threads, *arguments = (
        builder.load(builder.bitcast(builder.gep(loop.args[0], [WORD(index)]), kind.as_pointer()))
        for index, kind in enumerate([WORD, *kinds])
    )
    with cgutils.for_range(builder, threads) as each:
        builder.call(entry, [builder.add(first, builder.mul(each.index, step)), threads, *arguments])
    builder.ret_void()
    whole.link_in(llvm.parse_assembly(_for_any_target(str(module)) + _REGISTERS))
    return machine.emitted(whole, "each_thread")


class Emulator(Card):
    backwards = False  # the order of the threads, which must not matter

    def __init__(self) -> None:
        super().__init__("emulated", math.inf)

    def _allocate(self, size: int) -> Allocation:
        memory = aligned_zeros((size,), np.uint8)
        return Allocation(start_of(memory), size, memory)

    def _load(self, kernel: GpuKernel) -> Loaded:
        address = machine.address_of(f"emulated {kernel.key}", lambda: _for_host(kernel.ir), kernel.portable)
        each_thread = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)

        def launch(threads: int, words: Sequence[int]) -> None:
            table = np.array(
                [*((2**64 - 1, threads - 1) if self.backwards else (1, 0)), threads, *words], np.uint64
            )
            each_thread(start_of(table))

        return launch

    def _synchronize(self) -> None:
        pass

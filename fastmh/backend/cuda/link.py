"""From the LLVM IR of some routines to one optimised GPU kernel, and its PTX.

LLVM's own NVPTX target, which llvmlite includes, writes the PTX. So no CUDA toolkit is needed.
"""

import functools
import inspect
import re
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from fastmh.backend import cache, signals
from fastmh.backend.cuda.entry import Access, entry_module
from fastmh.backend.cuda.work import Work
from fastmh.backend.kernel import CODE_AT
from fastmh.backend.table import digest
from fastmh.backend.toolchain import pass_builder
from fastmh.simd import libm
from fastmh.simd.value import Value

# The driver compiles PTX for this generation of cards for any later one.
OLDEST_CARD = "sm_75"
# A thread's copies take at most this, since the driver reserves as much for each thread that a card can hold.
MOST_COPIED = 2**14
# A thread has 255 registers of four bytes. Long loops are unrolled only if its arrays nearly fit in them.
MOST_IN_REGISTERS = 2**12
UNROLLED_SIZE, USUAL_UNROLLED_SIZE = 4000, 300  # in instructions; the second is LLVM's own
MOST_NESTED_CALLS = 8


@functools.cache
def _target() -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(cpu=OLDEST_CARD, opt=3)


def _parsed(text: str) -> Any:
    # Tables are now on the stack, and so are written to.
    text = re.sub(r"^target .*$|, !invariant.load !\d+", "", text, flags=re.M)
    # A card and the emulator would fuse and reorder arithmetic in different ways, and give different bits.
    text = re.sub(r"(?<== f\w{3})( reassoc| contract)+", "", text).replace("llvm.fmuladd.", "llvm.fma.")
    # Without the data layout, 64-bit loads would be split in two.
    head = f'target triple = "{_target().triple}"\ntarget datalayout = "{_target().target_data}"\n'
    return llvm.parse_assembly(head + text)


def _link_in(whole: Any, text: str, symbol: str, name: str) -> None:
    """Add a module, of which only `symbol` is seen from outside, as `name`."""
    part = _parsed(text)
    part.get_function(symbol).name = name
    _hide_all_but(part, name, CODE_AT)
    whole.link_in(part)


def _hide_all_but(module: Any, *names: str) -> None:
    for each in (*module.functions, *module.global_variables):
        if not each.is_declaration and each.name not in names:
            each.linkage = "internal"


def _optimise(module: Any, level: int, unrolls: bool = False) -> None:
    passes = pass_builder(_target(), level, unrolls)
    signals.awaited(passes.getModulePassManager().run, module, passes)


def _inline_all_into(module: Any, name: str) -> None:
    _hide_all_but(module, name)
    for function in module.functions:
        if not function.is_declaration and not function.name.startswith(("our_", name)):
            function.add_function_attribute("alwaysinline")


def _supply_libm(module: Any) -> None:
    """A GPU has no C library, so ours stands in. It gets other names, lest LLVM rewrite calls as C's."""
    for function in [each for each in module.functions if each.is_declaration]:
        name = function.name.removeprefix("llvm.").removesuffix(".f64")
        if name != function.name and (name == "floor" or name not in libm.FUNCTIONS):
            continue
        if name not in libm.FUNCTIONS:
            raise ValueError(f"a function calls the compiled routine {name}, which cannot run on a GPU")
        define, double = libm.FUNCTIONS[name], ir.DoubleType()
        kind = ir.FunctionType(double, [double] * len(inspect.signature(define).parameters))
        ours = ir.Function(ir.Module(), kind, "ours")
        builder = ir.IRBuilder(ours.append_basic_block())
        builder.ret(define(*(Value(builder, argument, float) for argument in ours.args)).ir)
        function.name = f"our_{name}"
        _link_in(module, str(ours.module), "ours", function.name)


def _accesses(module: Any, strides: Sequence[int], private: Sequence[bool | None]) -> list[Access]:
    """The smallest private inputs are copied, unless LLVM has found that `work` never uses them."""
    uses = [b" ".join(each.attributes) for each in module.get_function("work").arguments][2:]
    accesses, room = [Access(stride) for stride in strides], MOST_COPIED
    for index in sorted(range(len(strides)), key=strides.__getitem__):
        if private[index] is not None and b"readnone" not in uses[index] and strides[index] <= room:
            room -= strides[index]
            saved = bool(private[index]) and b"readonly" not in uses[index]
            accesses[index] = Access(strides[index], copied=True, saved=saved)
    return accesses


class GpuKernel:
    """It is linked only if no cache has it. An input is `private` to a thread and saved or not; or None."""

    def __init__(self, work: Work, parts: int, private: list[bool | None]) -> None:
        self._work, self._parts, self._private = work, parts, private
        sources, self._strides = work.sources.values(), [each.stride for each in work.inputs]
        self.key = digest(repr((work.text, [each.key for each in sources], parts, self._strides, private)))
        self.portable = all(each.portable for each in sources)
        self.name = re.split(r"[^\w.]", next(iter(sources)).key.removeprefix("fastmh."))[0]

    @functools.cached_property
    def ir(self) -> str:
        module = _parsed(self._work.text)
        for name, source in self._work.sources.items():
            _link_in(module, source.ir, source.symbol, name)
        _inline_all_into(module, "work")
        # Each round finds the callees of the routines that the last one inlined.
        for _ in range(MOST_NESTED_CALLS):
            _optimise(module, 2)
            if not any(function.name.startswith("routine") for function in module.functions):
                break
        _supply_libm(module)

        accesses = _accesses(module, self._strides, self._private)
        module.link_in(_parsed(entry_module(accesses, self._parts)))
        _inline_all_into(module, "entry")
        fits = 0 < sum(each.stride for each in accesses if each.copied) <= MOST_IN_REGISTERS
        option = "-unroll-threshold-aggressive="
        try:
            llvm.set_option("fastmh", f"{option}{UNROLLED_SIZE if fits else USUAL_UNROLLED_SIZE}")
            _optimise(module, 3, unrolls=True)
        finally:
            llvm.set_option("fastmh", f"{option}{USUAL_UNROLLED_SIZE}")
        return str(module)

    def ptx(self) -> str:
        key = f"PTX {self.key}"
        if self.portable and (stored := cache.read(key)):
            return stored.decode()
        text = signals.awaited(_target().emit_assembly, llvm.parse_assembly(self.ir))
        if self.portable:
            cache.write(key, text.encode())
        return text

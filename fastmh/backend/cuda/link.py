"""From the LLVM IR of some routines to one optimised GPU kernel, and its PTX.

LLVM's own NVPTX target, which llvmlite includes, writes the PTX. So no CUDA toolkit is needed.
"""

import contextlib
import functools
import inspect
import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from fastmh.backend import cache, signals
from fastmh.backend.cuda.entry import FIXED_ARGUMENTS, Access, entry_module
from fastmh.backend.cuda.memory import Use
from fastmh.backend.cuda.rounding import exact, fused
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
MOST_IN_REGISTERS, LONG_LOOP = 2**12, 4000  # bytes, and instructions
MOST_ARGUMENTS = 512  # the words that every card takes
# With this many registers four CUDA blocks share a processor. It sped the sweep in bits by a tenth.
PART_REGISTERS = 128
MOST_NESTED_CALLS = 8
RARELY_CALLED = ("sin", "cos", "fmod")  # only for huge arguments, and long
# The intrinsics on floats that a card has as instructions. LLVM aborts the process on many others.
ON_A_CARD = "fma|sqrt|fabs|copysign|floor|ceil|trunc|round|roundeven|rint|nearbyint|minnum|maxnum|is|fpto.i"


@functools.cache
def _target() -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine(cpu=OLDEST_CARD, opt=3)


def _parsed(text: str) -> Any:
    # Tables are now on the stack, and so are written to.
    text = re.sub(r"^target .*$|, !invariant.load !\d+", "", text, flags=re.M)
    # Without the data layout, 64-bit loads would be split in two.
    head = f'target triple = "{_target().triple}"\ntarget datalayout = "{_target().target_data}"\n'
    return llvm.parse_assembly(head + exact(text))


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


@contextlib.contextmanager
def _unrolling(long_loops: bool) -> Iterator[None]:
    """Loops are unrolled wholly or not at all. LLVM's options are global, so its own are put back."""
    options = {"threshold-aggressive": (LONG_LOOP if long_loops else 300, 300), "max-count": (1, 2**32 - 1)}
    try:
        for name, (ours, _) in options.items():
            llvm.set_option("fastmh", f"-unroll-{name}={ours}")
        yield
    finally:
        for name, (_, usual) in options.items():
            llvm.set_option("fastmh", f"-unroll-{name}={usual}")


def _inline_all_into(module: Any, name: str) -> None:
    _hide_all_but(module, name)
    for function in module.functions:
        if not function.is_declaration and not function.name.startswith(("our_", name)):
            function.add_function_attribute("alwaysinline")


def _supply_libm(module: Any) -> None:
    """A GPU has no C library, so ours stands in. It gets other names, lest LLVM rewrite calls as C's."""
    for function in [each for each in module.functions if each.is_declaration]:
        name = function.name.removeprefix("llvm.").removesuffix(".f64")
        if name not in libm.FUNCTIONS or function.name == "llvm.floor.f64":
            continue
        define, double = libm.FUNCTIONS[name], ir.DoubleType()
        kind = ir.FunctionType(double, [double] * len(inspect.signature(define).parameters))
        ours = ir.Function(ir.Module(), kind, "ours")
        builder = ir.IRBuilder(ours.append_basic_block())
        builder.ret(define(*(Value(builder, argument, float) for argument in ours.args)).ir)
        if name in RARELY_CALLED:
            ours.attributes.add("noinline")
        function.name = f"our_{name}"
        _link_in(module, str(ours.module), "ours", function.name)


def _lacking(module: Any) -> Iterator[str]:
    """What a linked module needs and a card has not, though the emulator might have it."""
    for each in (*module.functions, *module.global_variables):
        is_plain = re.match(rf"llvm\.(({ON_A_CARD})\.|(?!x86|.*f(32|64)))", each.name)
        if each.is_declaration and not is_plain:
            yield f"the compiled routine {each.name}"
        elif each.name.startswith("routine"):
            yield "a call that is chosen as it runs"  # The driver could not tell how much stack that takes.
    if " = frem " in str(module):
        yield "a remainder in single precision"


def _within(room: int, sizes: Mapping[int, int]) -> list[int]:
    """The keys of as many of the smallest sizes as fit."""
    order = sorted(sizes, key=sizes.__getitem__)
    return [
        key
        for key, total in zip(order, itertools.accumulate(map(sizes.__getitem__, order)), strict=True)
        if total <= room
    ]


class GpuKernel:
    """It is linked only if no cache has it. `passed` is how many words of each input come as arguments."""

    def __init__(self, work: Work, parts: int) -> None:
        self._work, self._parts, sources = work, parts, work.sources.values()
        sizes = {
            index: each.stride or each.allocation.size
            for index, each in enumerate(work.inputs)
            if each.use is Use.UNIFORM
        }
        if (room := MOST_ARGUMENTS - FIXED_ARGUMENTS - len(work.inputs)) < 0:
            raise ValueError('so many moves cannot run on a GPU; use fewer, or device="cpu"')
        chosen = _within(8 * min(room, MOST_ARGUMENTS // 2), sizes)
        self.passed = [sizes[index] // 8 if index in chosen else 0 for index in range(len(work.inputs))]
        layout = parts, self.passed, [(each.stride, each.use) for each in work.inputs]
        self.key = digest(repr((work.text, [each.key for each in sources], layout)))
        self.portable = all(each.portable for each in sources)
        self.name = re.split(r"[^\w.]", next(iter(sources)).key.removeprefix("fastmh."))[0]

    def _accesses(self, module: Any) -> list[Access]:
        """The smallest inputs that may be copied are, unless LLVM has found that `work` never uses them."""
        inputs, found = (
            self._work.inputs,
            [b" ".join(each.attributes) for each in module.get_function("work").arguments][2:],
        )
        copied = _within(MOST_COPIED, {
            index: each.stride for index, each in enumerate(inputs)
            if each.use in (Use.OWN, Use.SCRATCH) and b"readnone" not in found[index]
        })  # fmt: skip
        return [
            Access(
                each.stride,
                index in copied,
                each.use is Use.OWN and b"readonly" not in found[index],
                self.passed[index],
            )
            for index, each in enumerate(inputs)
        ]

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

        accesses = self._accesses(module)
        module.link_in(_parsed(entry_module(accesses, self._parts)))
        _inline_all_into(module, "entry")
        with _unrolling(0 < sum(each.stride for each in accesses if each.copied) <= MOST_IN_REGISTERS):
            _optimise(module, 3, unrolls=True)
        for what in _lacking(module):
            raise ValueError(f'a function or move uses {what}, which cannot run on a GPU; use device="cpu"')
        return fused(str(module))

    def ptx(self) -> str:
        key = f"PTX {self.key}"
        if self.portable and (stored := cache.read(key)):
            return stored.decode()
        text = signals.awaited(_target().emit_assembly, llvm.parse_assembly(self.ir))
        if self._parts > 1:
            text = re.sub(r"(\.entry entry\([^)]*\))", rf"\1\n.maxnreg {PART_REGISTERS}", text)
        if self.portable:
            cache.write(key, text.encode())
        return text

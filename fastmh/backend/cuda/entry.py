"""The GPU kernel: each thread finds its block, calls `work` on that, and reports a failure.

Its arguments are `first, threads, n, launch, report`, the address of each input, and the words of those that
are passed. A thread's number is `first` plus its place in the grid. It is block * parts + part, and `work` is
called with n + part.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba.core import cgutils
from numba.core.callconv import RETCODE_USEREXC

from fastmh.backend.cuda.work import BYTE, POINTER, STATUS, has_failed
from fastmh.backend.table import WORD

# The words of a report: the launch that failed or 0, the bytes in its pickled exception, and those bytes.
FAILED, LENGTH, PICKLED, REPORT_WORDS = 0, 1, 2, 128
FIXED_ARGUMENTS = 5
PAIR = ir.VectorType(WORD, 2)


class Access(NamedTuple):
    """How a thread reaches its block's part of an input, which is `stride` bytes long."""

    stride: int
    copied: bool = False  # to the thread's own memory, which is registers if every index is a constant
    saved: bool = False  # copied back
    passed: int = 0  # its words, if they come as arguments, which a card reads without using registers


def _copy(builder: Any, source: Any, destination: Any, size: int) -> None:
    source, destination = (builder.bitcast(each, PAIR.as_pointer()) for each in (source, destination))
    with cgutils.for_range(builder, WORD(size // 16)) as loop:
        pair = builder.load(builder.gep(source, [loop.index]), align=16)
        builder.store(pair, builder.gep(destination, [loop.index]), align=16)


def _report(builder: Any, report: Any, launch: Any, status: Any, raised: Any) -> None:
    builder.store(launch, builder.gep(report, [WORD(FAILED)]))
    with builder.if_then(builder.icmp_signed("==", status, RETCODE_USEREXC)):
        record = builder.bitcast(builder.load(raised), ir.LiteralStructType([POINTER, STATUS]).as_pointer())
        pickled, size = cgutils.unpack_tuple(builder, builder.load(record))
        size, most = builder.zext(size, WORD), WORD(8 * (REPORT_WORDS - PICKLED))
        with builder.if_then(builder.icmp_unsigned("<=", size, most)):
            # Only the first thread to get here writes its exception.
            claim = builder.cmpxchg(builder.gep(report, [WORD(LENGTH)]), WORD(0), size, "monotonic")
            with builder.if_then(builder.extract_value(claim, 1)):
                to = builder.bitcast(builder.gep(report, [WORD(PICKLED)]), POINTER)
                cgutils.memcpy(builder, to, pickled, size)


def entry_module(accesses: Sequence[Access], parts: int) -> str:
    module = ir.Module()
    work = ir.Function(module, ir.FunctionType(STATUS, [WORD, *[POINTER] * (1 + len(accesses))]), "work")
    kinds = [*[WORD] * 4, WORD.as_pointer(), *[POINTER] * len(accesses)]
    kinds += [WORD] * sum(each.passed for each in accesses)
    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), kinds), "entry")
    entry.calling_convention = "ptx_kernel"
    (first, threads, n, launch, report), rest = entry.args[:FIXED_ARGUMENTS], entry.args[FIXED_ARGUMENTS:]
    inputs, words = rest[: len(accesses)], iter(rest[len(accesses) :])
    for argument in inputs:
        argument.add_attribute("noalias")
        argument.attributes.align = 16
    builder = ir.IRBuilder(entry.append_basic_block())
    raised = builder.alloca(POINTER)
    copies = {index: builder.alloca(BYTE, each.stride) for index, each in enumerate(accesses) if each.copied}
    passed = {index: builder.alloca(WORD, each.passed) for index, each in enumerate(accesses) if each.passed}

    team, size, member = (
        builder.zext(builder.call(ir.Function(module, ir.FunctionType(STATUS, []), name), []), WORD)
        for name in (f"llvm.nvvm.read.ptx.sreg.{register}.x" for register in ("ctaid", "ntid", "tid"))
    )
    thread = builder.add(first, builder.add(builder.mul(team, size), member))
    # Launches are queued ahead. Those after a failure must leave the state at fault as it is.
    failed = builder.load(builder.gep(report, [WORD(FAILED)]))
    too_late = builder.icmp_unsigned("<", builder.sub(failed, WORD(1)), builder.sub(launch, WORD(1)))
    with builder.if_then(builder.or_(builder.icmp_unsigned(">=", thread, threads), too_late)):
        builder.ret_void()

    block, part = builder.udiv(thread, WORD(parts)), builder.urem(thread, WORD(parts))
    places = [
        builder.gep(start, [builder.mul(block, WORD(each.stride))], inbounds=True)
        for start, each in zip(inputs, accesses, strict=True)
    ]
    for index, copy in copies.items():
        copy.align = 16
        _copy(builder, places[index], copy, accesses[index].stride)
    pointers = [copies.get(index, place) for index, place in enumerate(places)]
    for index, room in passed.items():
        for word in range(accesses[index].passed):
            builder.store(next(words), builder.gep(room, [WORD(word)]))
        pointers[index] = builder.bitcast(room, POINTER)
    status = builder.call(work, [builder.add(n, part), builder.bitcast(raised, POINTER), *pointers])
    for index, copy in copies.items():
        if accesses[index].saved:
            _copy(builder, copy, places[index], accesses[index].stride)
    with cgutils.if_unlikely(builder, has_failed(builder, status)):
        _report(builder, report, launch, status, raised)
    builder.ret_void()
    return str(module)

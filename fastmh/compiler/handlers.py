"""A `try` in compiled code. Its handlers are taken out, and Python is asked wherever one might have run.

Compiled arithmetic raises nothing. But wherever Python's would, some value is infinite or NaN, so such
values are watched for. They make the result NaN, and `deferring` then calls the function itself.
"""

import dis
import warnings
from collections.abc import Iterable, Iterator
from types import CodeType
from typing import Any, Literal

import numpy as np

from fastmh.compiler.bytecode import usage_of

# Whose errors a handler may get to see: nobody's, only Python's and LAPACK's, or NumPy's too.
Watch = Literal["nothing", "python", "numpy"]
_BROAD = {"Exception", "BaseException", "Warning", "RuntimeWarning"}


def _handlers(code: CodeType) -> dict[int, list[dis.Instruction]]:
    """By its offset, how each `except` or `finally` begins. A `with` has a handler too, which is left out."""
    instructions = [each for each in dis.get_instructions(code) if each.opname not in ("NOP", "EXTENDED_ARG")]
    return {
        each.offset: instructions[index + 1 : index + 3]
        for index, each in enumerate(instructions)
        if each.opname == "PUSH_EXC_INFO" and instructions[index + 1].opname != "WITH_EXCEPT_START"
    }


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _encoded(*numbers: int) -> bytes:
    """An exception table's entry: six bits to a byte, one for "more follows", and one to mark its start."""
    encoded = bytearray()
    for number in numbers:
        encoded += bytes(64 | number >> shift & 63 for shift in (24, 18, 12, 6) if number >> shift)
        encoded.append(number & 63)
    encoded[0] |= 128
    return bytes(encoded)


def without_handlers(code: CodeType) -> CodeType:
    """Code that does the same until something is raised. It needs no source."""
    if not usage_of(code).catches:
        return code
    entries, handlers = dis.Bytecode(code).exception_entries, _handlers(code)  # type: ignore[attr-defined]

    def covering(offset: int) -> Any:
        return next((entry for entry in entries if entry.start <= offset < entry.end), None)

    table = b""
    for entry in entries:
        # A handler's own exceptions go to its clean-up, and from there to whatever surrounds the `try`.
        outer = entry
        while outer and outer.target in handlers:
            outer = covering(covering(outer.target).target)
        if outer:
            table += _encoded(
                entry.start // 2,
                (entry.end - entry.start) // 2,
                outer.target // 2,
                outer.depth * 2 + outer.lasti,
            )
    constants = [without_handlers(each) if isinstance(each, CodeType) else each for each in code.co_consts]
    return code.replace(co_exceptiontable=table, co_consts=tuple(constants))


def asks_for_python(code: CodeType) -> bool:
    """Whether it has `except: raise`, which does nothing else than keep a function from being compiled."""
    starts = (start for each in _with_inner(code) for start in _handlers(each).values())
    return any(
        [(each.opname, each.arg) for each in start] == [("POP_TOP", None), ("RAISE_VARARGS", 0)]
        for start in starts
    )


def _words(codes: Iterable[CodeType]) -> set[str]:
    """The names and strings in them."""
    constants = [
        each for code in codes for inner in _with_inner(code) for each in (*inner.co_consts, inner.co_names)
    ]
    flat = [word for each in constants for word in (each if isinstance(each, tuple) else [each])]
    return {word for word in flat if isinstance(word, str)}


def raises_on_underflow(codes: list[CodeType]) -> bool:
    """Whether NumPy may be told to, which leaves no value to watch for."""
    words = _words(codes)
    return np.geterr()["under"] != "ignore" or ("raise" in words and not words.isdisjoint({"all", "under"}))


def what_to_watch(codes: list[CodeType]) -> Watch:
    if not any(usage_of(code).catches for code in codes):
        return "nothing"
    words = _words(codes)
    starts = (start for code in codes for each in _with_inner(code) for start in _handlers(each).values())
    broad = not words.isdisjoint(_BROAD) or any(start[0].opname == "POP_TOP" for start in starts)
    filters = any(
        action == "error" and issubclass(RuntimeWarning, kind) for action, _, kind, *_ in warnings.filters
    )
    loud = "raise" in words or "raise" in np.geterr().values() or (broad and (filters or "error" in words))
    return "numpy" if loud else "python"

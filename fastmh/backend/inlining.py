"""A routine and all that it calls, linked into one function whose shapes are constants.

Calls by address compile quickly, but pass every value through memory. Once LLVM sees the whole step, and
where each array lies, it can unroll the loops and keep a small state in registers. The bits stay the same.
"""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastmh.backend import machine
from fastmh.backend.routine import Routine
from fastmh.backend.table import Entry, digest, entry

# LLVM needs a pass to see which function a call reaches, and another to work on what it has inlined.
PASSES = 3
# Of IR. A random walk took 1e-6, and trajectories in 50 coordinates 3e-6.
SECONDS_PER_CHARACTER = 2e-6


def _reached(owner: Any) -> Iterator[Routine | np.ndarray]:
    """The routines and arrays that a table points to, directly or through its callees."""
    if isinstance(owner, Routine | np.ndarray):
        yield owner
    if isinstance(owner, Routine | Entry):
        yield from _reached(owner.arguments if isinstance(owner, Routine) else owner.owner)
    elif isinstance(owner, dict | list | tuple):
        for each in owner.values() if isinstance(owner, dict) else owner:
            yield from _reached(each)


def _allocation(array: np.ndarray) -> int:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return id(array)


def _link(wrapper: str, sources: dict[str, tuple[str, str]]) -> machine.ObjectCode:
    module = machine.parse(wrapper)
    for name, (symbol, ir) in sources.items():
        # The tables are now written just before they are read, and LLVM must know that no callee alters one.
        ir = re.sub(r", !invariant.load !\d+", "", ir)
        part = machine.parse(re.sub(r"(call i32 %[^,]+,[^,]+, ptr)", r"\1 readonly captures(none)", ir))
        part.get_function(symbol).name = name
        module.link_in(part)
    for function in module.functions:
        if not function.is_declaration and function.name != "inlined":
            function.linkage = "internal"
            function.add_function_attribute("noinline" if function.name == "body" else "alwaysinline")
    for _ in range(PASSES):
        machine.optimise(module, unroll=True)
    return machine.emit(module, "inlined")


def inlining_seconds(routine: Routine) -> float:
    """Roughly how long `inlined` takes, or inf if some of the code cannot be inlined."""
    sources = [
        machine.sources.get(int(each.table[0, 0])) for each in _reached(routine) if isinstance(each, Routine)
    ]
    return sum(SECONDS_PER_CHARACTER * len(source[1]) if source else math.inf for source in sources)


def inlined(routine: Routine) -> Routine:
    """A routine that does the same as this one, whose `inlining_seconds` must be finite."""
    reached = list(_reached(routine))
    routines = {int(np.ravel(each.addresses)[0]): each for each in reached if isinstance(each, Routine)}
    allocations = {each.ctypes.data: _allocation(each) for each in reached if isinstance(each, np.ndarray)}

    # The new function builds each table from constants and from its own arguments: one pointer into each
    # allocation, and the numbers that differ from block to block.
    numbers = {address: number for number, address in enumerate(routines)}
    arguments: dict[Any, np.ndarray] = {}
    lines = [
        f"%table{number} = alloca [{each.table.shape[1]} x i64]"
        for number, each in enumerate(routines.values())
    ]
    for number, each in enumerate(routines.values()):
        for index, column in enumerate(each.table.T):
            word, name = int(column[0]), f"%word{number}.{index}"
            if index == 0:
                value = f"ptr @code{number}"
            elif word in numbers:
                value = f"ptr %table{numbers[word]}"
            elif word in allocations:
                offsets = column - arguments.setdefault(allocations[word], column)
                if np.ptp(offsets):
                    return routine
                place = list(arguments).index(allocations[word])
                lines.append(f"{name} = getelementptr i8, ptr %argument{place}, i64 {offsets[0]}")
                value = f"ptr {name}"
            elif np.ptp(column):
                arguments[name] = column
                value = f"i64 %argument{len(arguments) - 1}"
            else:
                value = f"i64 {word}"
            lines += [
                f"{name}.at = getelementptr i64, ptr %table{number}, i64 {index}",
                f"store {value}, ptr {name}.at",
            ]

    kinds = ["i64" if isinstance(key, str) else "ptr" for key in arguments]
    listed = "".join(f", {kind} %argument{place}" for place, kind in enumerate(kinds))
    wrapper = [
        *(f"declare i32 @code{number}(ptr, ptr, ptr, i64)" for number in numbers.values()),
        f"define i32 @body(ptr %result, ptr %raised, i64 %n{listed.replace('ptr', 'ptr noalias')}) {{",
        *lines,
        "%status = call i32 @code0(ptr %result, ptr %raised, ptr %word0.1.at, i64 %n)",
        "ret i32 %status }",
        "define i32 @inlined(ptr %result, ptr %raised, ptr %words, i64 %n) {",
        *(f"%at{place} = getelementptr i64, ptr %words, i64 {place}" for place in range(len(kinds))),
        *(f"%argument{place} = load {kind}, ptr %at{place}" for place, kind in enumerate(kinds)),
        f"%status = call i32 @body(ptr %result, ptr %raised, i64 %n{listed})",
        "ret i32 %status }",
    ]
    text = "\n".join(wrapper)
    sources = {
        f"code{number}": machine.sources[int(each.table[0, 0])]
        for number, each in enumerate(routines.values())
    }
    code = machine.address_of(digest(text + repr(sources)), lambda: _link(text, sources))
    words = [column if len(column) > 1 else int(column[0]) for column in arguments.values()]
    return Routine(code, Entry(entry(0).reader, words, routine))

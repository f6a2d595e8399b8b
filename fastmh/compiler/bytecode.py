"""What a function's code reads and writes, and a digest of it that ignores names of files and lines."""

import dis
import functools
import itertools
from dataclasses import dataclass, field
from types import CodeType

from fastmh.backend.table import digest

# Functions and methods that change something, and yet give a result.
MUTATORS = frozenset({"pop", "popitem", "popleft", "setdefault", "next", "send", "heappop"})


@dataclass
class Usage:
    globals: dict[str, None] = field(default_factory=dict)  # an ordered set
    attributes: dict[str, None] = field(default_factory=dict)
    # A global or free variable followed by attributes, such as ("np", "random", "normal").
    chains: list[tuple[str, ...]] = field(default_factory=list)
    # Globals and free variables that it assigns to.
    rebinds: set[str] = field(default_factory=set)
    # Globals and attributes that it uses as an exponent, an index, a keyword's value or a switch.
    literals: set[str] = field(default_factory=set)
    divisors: set[str] = field(default_factory=set)  # those that it uses after % or //
    imports: bool = False
    branches: bool = False
    catches: bool = False
    waits: bool = False  # whether it has a `while` loop
    raises: bool = False  # whether it has `raise` with an exception, or `assert`
    # Whether it assigns to an item or an attribute, or passes `out=`.
    stores: bool = False
    mutates: bool = False  # whether it may change anything in place, by a store, an operator or a call
    suspends: bool = False  # whether a `def` in it yields, or assigns to a variable of an enclosing one
    digest: str = ""


def _describe(constant: object) -> str:
    if isinstance(constant, CodeType):
        return usage_of(constant).digest
    if isinstance(constant, frozenset):
        return repr(sorted(map(repr, constant)))
    return repr(constant)


def _prefers_constant(instruction: dis.Instruction) -> bool:
    """Whether numba needs its last operand as a constant, or makes much better code of one."""
    name = instruction.opname
    if name in ("BINARY_OP", "COMPARE_OP"):
        return instruction.argrepr in ("**", "[]", "==", "!=", "bool(==)", "bool(!=)")
    return name in ("BINARY_SUBSCR", "KW_NAMES", "TO_BOOL") or name.startswith("POP_JUMP")


def usage_of(code: CodeType) -> Usage:
    """Nested functions and comprehensions are included."""
    # Code objects compare equal when their constants do, as 1 and 1.0 would, so identity is part of the key.
    return _usage(code, id(code))


@functools.lru_cache(maxsize=1024)
def _usage(code: CodeType, identity: int) -> Usage:
    usage, described = Usage(), []
    chain: list[str] = []
    for_loops: set[int] = set()
    loaded, in_place = None, False
    for instruction in dis.get_instructions(code):
        name, value = instruction.opname, instruction.argval
        described.append((name, _describe(value)))
        # A `for` jumps back to its FOR_ITER, or to the EXTENDED_ARG before that.
        if name == "FOR_ITER":
            for_loops |= {instruction.offset, instruction.offset - 2}
        usage.waits |= "JUMP_BACKWARD" in name and value not in for_loops
        if name == "EXTENDED_ARG":
            continue
        if loaded and _prefers_constant(instruction):
            usage.literals.add(loaded)
        elif loaded and name == "BINARY_OP" and instruction.argrepr in ("%", "//", "%=", "//="):
            usage.divisors.add(loaded)
        if name != "UNARY_NEGATIVE":
            loaded = value if name in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_ATTR") else None
        if name in ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "STORE_ATTR"):
            usage.attributes[value] = None
        if name in ("LOAD_ATTR", "LOAD_METHOD") and chain:
            chain.append(value)
            continue
        if chain:
            usage.chains.append(tuple(chain))
        chain = [value] if name in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_NAME") else []
        if name in ("LOAD_GLOBAL", "LOAD_NAME"):
            usage.globals[value] = None
        elif name == "STORE_GLOBAL" or (name == "STORE_DEREF" and value in code.co_freevars):
            usage.rebinds.add(value)
        elif name == "KW_NAMES" and instruction.arg is not None:
            described.append((name, repr(code.co_consts[instruction.arg])))
        usage.stores |= name in ("STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR")
        in_place |= name == "BINARY_OP" and instruction.argrepr.endswith("=")
        usage.imports |= name == "IMPORT_NAME"
        usage.raises |= name == "RAISE_VARARGS" and instruction.arg != 0
        usage.branches |= "JUMP" in name and "_IF_" in name
    names = [name for name, _ in described]
    usage.catches = names.count("PUSH_EXC_INFO") > names.count("WITH_EXCEPT_START")
    usage.mutates = any(
        (first.startswith("CALL") and second == "POP_TOP") or first == "DELETE_SUBSCR"
        for first, second in itertools.pairwise(names)
    )
    usage.mutates |= not MUTATORS.isdisjoint(code.co_names) or in_place
    usage.suspends = bool(usage.rebinds) or ("YIELD_VALUE" in names and code.co_name != "<genexpr>")
    for inner in (usage_of(constant) for constant in code.co_consts if isinstance(constant, CodeType)):
        usage.globals |= inner.globals
        usage.attributes |= inner.attributes
        usage.chains += inner.chains
        usage.literals |= inner.literals
        usage.divisors |= inner.divisors
        usage.rebinds |= inner.rebinds - set(code.co_cellvars)
        usage.imports |= inner.imports
        usage.branches |= inner.branches
        usage.stores |= inner.stores
        usage.catches |= inner.catches
        usage.waits |= inner.waits
        usage.raises |= inner.raises
        usage.mutates |= inner.mutates
        usage.suspends |= inner.suspends
    usage.stores |= any(isinstance(each, tuple) and "out" in each for each in code.co_consts)
    usage.mutates |= usage.stores
    arguments = (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags & 0x0C)
    usage.digest = digest(repr((described, arguments, code.co_varnames, code.co_exceptiontable)))
    return usage

"""A user's function with everything that it can reach, copied as it is now.

numba freezes globals, and cannot take objects. So we walk the whole call graph, through globals, closures,
defaults, partials and attributes, and split it into structure, which is compiled, and data, which is not.
"""

import enum
import functools
import inspect
import random
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, Literal

import numpy as np
from numba.core.dispatcher import Dispatcher

from fastmh.backend.table import digest
from fastmh.compiler.bytecode import Usage, usage_of
from fastmh.compiler.handlers import what_to_watch
from fastmh.compiler.inheritance import without_super
from fastmh.compiler.scipy.substitute import Substitute
from fastmh.compiler.scipy.table import substitute_for
from fastmh.simd.vector import aligned_zeros

# The functions of LIBRARIES are called as they are, and never looked into. Those of PURE keep no state.
PURE = {"numpy", "math", "cmath", "operator", "_operator", "itertools", "functools", "builtins", "numba"}
PURE |= {"copy"}
LIBRARIES = PURE | set(sys.stdlib_module_names) | {"scipy", "pandas", "jax", "torch", "sympy", "xarray"}
IMPURE_BUILTINS = {"open", "eval", "exec", "globals", "vars", "getattr", "input", "print", "next", "id"}
GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
# An object that has any of these is used as more than a holder of attributes.
SPECIAL_METHODS = {"__getitem__", "__len__", "__iter__", "__array__", "__float__", "__bool__", "_numba_type_"}
SPECIAL_METHODS |= {"__add__", "__mul__", "__matmul__"}
REALS = (int, float, np.integer, np.floating)
MOST_PARTS = 5000  # beyond this, a value is taken as foreign, which bounds the time that a capture takes
HEAVY_DATA = 100_000  # numbers; with more, the function is called in Python as seldom as possible
LARGEST_LITERAL = 64  # see `variable_integers`
_PRIMITIVES: set[Any] = set()

Kind = Literal["fixed", "foreign", "number", "array", "sequence", "dict", "object", "function", "partial"]


@dataclass(eq=False)
class Part:
    """One value in the call graph.

    A *fixed* value is compiled in. A *foreign* one is something that we cannot see into. `value` is the
    value itself for those and for data, the code of a function, and the type of a container or object.
    """

    index: int
    kind: Kind
    value: Any
    children: dict[Any, "Part"] = field(default_factory=dict)
    jitted: bool = False  # whether it is a function that the user compiles with numba
    substitute: Substitute | None = None  # what numba's code uses in place of something of SciPy's


def primitive(function: Any) -> Any:
    """Mark one of fastmh's helpers that numba has its own form of. It then counts as a built-in function."""
    _PRIMITIVES.add(function)
    return function


def package_of(value: Any) -> str:
    """The top-level package that a module, function or class comes from."""
    if isinstance(value, FunctionType):
        if value in _PRIMITIVES:
            return "builtins"
        # Its `__module__` may be borrowed: by `functools.wraps`, or from the builtins under `exec`.
        return str(value.__globals__.get("__name__", "")).partition(".")[0]
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return (name if isinstance(name, str) else type(value).__module__).partition(".")[0]


def _is_fixed(value: Any) -> bool:
    """Whether it is a simple constant, or a library's module, class or function."""
    if value is None or isinstance(value, bool | np.bool_ | str | bytes | range | np.dtype | np.ufunc):
        return type(value) is not np.ufunc or "vectorized" not in value.__name__
    named = isinstance(value, (ModuleType, type, FunctionType, BuiltinFunctionType, type(np.sum)))
    owner = getattr(value, "__self__", None)
    free = owner is None or isinstance(owner, ModuleType)
    return (
        named
        and free
        and "<locals>" not in getattr(value, "__qualname__", "")
        and package_of(value) in LIBRARIES
    )


def _is_random(value: Any) -> bool:
    if isinstance(value, GENERATORS) or isinstance(getattr(value, "__self__", None), GENERATORS):
        return True
    return value is np.random.default_rng or value is np.random or value is random


def _is_numeric(value: list[Any]) -> bool:
    """Whether a list is an array in all but name. In a table of bonds, indices must stay integers."""
    if all(type(row) in (list, tuple) and len(row) == len(value[0]) for row in value):
        kinds = {isinstance(each, int | np.integer) for row in value for each in row}
        return len(kinds) == 1 and all(isinstance(each, REALS) for row in value for each in row)
    return all(isinstance(each, REALS) for each in value)


class Capture:
    """`function(*inputs, *args)`, as `parts`: the first is the function, the second the arguments."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...] = ()) -> None:
        self.parts: list[Part] = []
        self.random: str | None = None  # how it reaches a generator that a seed does not control
        self.rebinds = False  # whether it assigns to a global or a closure's variable
        self.transparent = True  # whether `parts` is all that its value can depend on
        self.gives_state = False  # whether its result becomes a state, which other functions may compare
        self.checks_stores = False  # whether compiled code must refuse to cut a value down to an integer
        self.has_dispatchers = self.has_float32 = False
        self._seen: dict[int, tuple[Part, Any]] = {}
        self._attributes = {"__call__": None}
        self._objects: list[tuple[Part, Any, set[str]]] = []
        self.function, self.args = self._visit(function), self._visit(args)
        self._visit_attributes()
        # The user's own arrays, by part. Unlike their copies, they may be views of one another.
        self._arrays = {
            part.index: each for part, each in self._seen.values() if isinstance(each, np.ndarray)
        }
        del self._seen, self._objects
        self.watch = what_to_watch([part.value for part in self.of_kind("function")])
        self.key = digest(repr([describe(part) for part in self.parts]) + "!" * (self.watch == "numpy"))

    def _add(self, kind: Kind, value: Any, source: Any = None) -> Part:
        self.parts.append(Part(len(self.parts), kind, value))
        self.transparent &= kind != "foreign"
        if kind in ("fixed", "foreign", "partial"):
            self.parts[-1].substitute = substitute_for(value if source is None else source)
        if source is not None:
            self._seen[id(source)] = self.parts[-1], source
        return self.parts[-1]

    def _visit(self, value: Any, is_global: bool = False) -> Part:
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        if not isinstance(value, ModuleType) and _is_random(value):
            self.random = getattr(value, "__name__", type(value).__name__)
            return self._add("foreign", value, value)
        # A global integer may be an exponent or an axis, and those must be compiled in.
        if _is_fixed(value) or (is_global and isinstance(value, int | np.integer)):
            self.transparent &= (
                not (callable(value) or isinstance(value, ModuleType)) or package_of(value) in PURE
            )
            return self._add("fixed", value)
        if isinstance(value, float | np.floating):
            self.has_float32 |= not isinstance(value, float)
            return self._add("number", float(value))
        if isinstance(value, int | np.integer) and abs(int(value)) < 2**63:
            return self._add("number", int(value))
        if isinstance(value, complex):
            return self._add("number", complex(value))
        if type(value) in (np.ndarray, np.memmap) and value.dtype.kind in "biufc":
            self.has_float32 |= value.dtype.kind == "f" and value.dtype.itemsize < 8
            clean = float if value.dtype.kind == "f" else value.dtype.newbyteorder("=")
            copy = aligned_zeros(value.shape, clean)
            copy[...] = value
            return self._add("array", copy, value)
        if len(self.parts) > MOST_PARTS:
            return self._add("foreign", value, value)
        return self._visit_composite(value)

    def _visit_composite(self, value: Any) -> Part:
        items: Mapping[Any, Any] = {}
        if isinstance(value, Dispatcher):
            self.has_dispatchers = True
            part = self._visit(value.py_func)
            part.jitted = True
            return part
        if isinstance(value, FunctionType):
            return self._visit_function(value)
        if isinstance(value, MethodType | functools.partial):
            part = self._add("partial", None, value)
            if isinstance(value, MethodType):
                items = {"<function>": without_super(value), 0: value.__self__}
            else:
                items = {"<function>": value.func, **dict(enumerate(value.args)), **value.keywords}
        elif type(value) is list and _is_numeric(value):
            return self._add("array", [row[:] if type(row) is list else row for row in value], value)
        elif isinstance(value, tuple) or type(value) is list:
            part, items = self._add("sequence", type(value), value), dict(enumerate(value))
        elif type(value) is dict:
            part, items = self._add("dict", dict, value), value
        elif _is_plain_object(value):
            part = self._add("object", type(value), value)
            self._objects.append((part, value, set()))
        else:
            return self._add("foreign", value, value)
        part.children = {name: self._visit(item) for name, item in items.items()}
        return part

    def _visit_function(self, function: FunctionType) -> Part:
        code, usage = function.__code__, usage_of(function.__code__)
        part = self._add("function", code, function)
        self._attributes |= usage.attributes
        self.rebinds |= bool(usage.rebinds)
        self.transparent &= not usage.imports and not IMPURE_BUILTINS & (
            usage.globals.keys() - function.__globals__.keys()
        )
        variables = {
            name: function.__globals__[name] for name in usage.globals if name in function.__globals__
        }
        part.children = {("global", name): self._visit(value, True) for name, value in variables.items()}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                variables[name] = cell.cell_contents
            except ValueError:
                continue
            part.children["cell", name] = self._visit(variables[name])
        names = code.co_varnames[: code.co_argcount]
        defaults = dict(zip(names[::-1], (function.__defaults__ or ())[::-1], strict=False))
        for name, value in (defaults | (function.__kwdefaults__ or {})).items():
            part.children["default", name] = self._visit(value)
        for first, *rest in usage.chains:
            value = variables.get(first)
            for name in rest:
                value = (
                    vars(value).get(name, sys.modules.get(f"{value.__name__}.{name}"))
                    if isinstance(value, ModuleType)
                    else value
                )
            if _is_random(value):
                self.random = ".".join([first, *rest])
        return part

    def _visit_attributes(self) -> None:
        """Of an object, take the attributes that any reachable code names. Methods may name more."""
        count = -1
        while count != len(self.parts):
            count = len(self.parts)
            for part, value, tried in self._objects:
                for name in [name for name in self._attributes if name not in tried]:
                    tried.add(name)
                    try:
                        inspect.getattr_static(value, name)  # a `__getattr__` would answer to any name
                        found = getattr(value, name)
                    except Exception:
                        continue
                    part.children[name] = self._visit(found, isinstance(value, ModuleType))

    def of_kind(self, *kinds: Kind) -> list[Part]:
        return [part for part in self.parts if part.kind in kinds]

    @property
    def usages(self) -> list[Usage]:
        """What each of its functions reads and writes."""
        return [usage_of(part.value) for part in self.of_kind("function")]

    @property
    def data_size(self) -> int:
        """How many numbers its arrays hold."""
        return sum(np.size(part.value) for part in self.of_kind("array"))

    def shares_memory(self, index: int) -> bool:
        """Whether a part is an array that overlaps another."""
        others = (array for other, array in self._arrays.items() if other != index)
        return index in self._arrays and any(np.shares_memory(self._arrays[index], each) for each in others)

    def variable_integers(self) -> set[int]:
        """The global integers that numba's code reads as data, so that a new value needs no compiling.

        The others are small exponents, axes and switches, and powers of two that divide: as constants they
        make much faster code, and each has few possible values.
        """
        usages = self.usages

        def is_constant(name: Any, value: int) -> bool:
            return abs(value) >= 2**63 or any(
                (name in usage.literals and abs(value) <= LARGEST_LITERAL)
                or (name in usage.divisors and value.bit_count() == 1)
                for usage in usages
            )

        return {
            child.index
            for part in self.parts
            for name, child in part.children.items()
            if child.kind == "fixed"
            and (type(child.value) is int or isinstance(child.value, np.integer))
            and not is_constant(name[1] if part.kind == "function" else name, int(child.value))
        }

    @property
    def uses_scipy(self) -> bool:
        """Whether it reaches a module, function or object of SciPy's, other than a ufunc."""
        return not self.transparent and any(
            package_of(part.value) == "scipy" for part in self.of_kind("fixed", "foreign")
        )

    @functools.cached_property
    def integrates(self) -> bool:
        """Whether it may call SciPy's `quad`."""
        imported = (part.substitute.family.name for part in self.parts if part.substitute)
        return "scipy.integrate.quad" in imported or (self.uses_scipy and "quad" in self._attributes)

    @property
    def is_heavy(self) -> bool:
        """Whether it has so much data that a loop over that would be slow in Python."""
        return self.data_size > HEAVY_DATA

    @property
    def portable(self) -> bool:
        """Whether `key` describes its code in any process. A foreign value is known only by its address."""
        return all(part.substitute for part in self.of_kind("foreign"))


def _is_plain_object(value: Any) -> bool:
    """Whether all that code can do with it is to read its attributes and call it."""
    if isinstance(value, ModuleType | type):
        return True
    kind = type(value)
    ours = (
        package_of(kind) not in LIBRARIES
        or kind.__name__ in ("SimpleNamespace", "Namespace")
        or hasattr(kind, "__dataclass_fields__")
    )
    return (
        ours and not any(hasattr(kind, name) for name in SPECIAL_METHODS) and not isinstance(value, enum.Enum)
    )


def describe(part: Part) -> Any:
    """A part's structure, without its data."""
    value = part.value
    if part.kind == "fixed":
        named = hasattr(value, "__name__")
        own: Any = (
            (package_of(value), getattr(value, "__module__", ""), value.__name__) if named else repr(value)
        )
    elif part.kind == "foreign":
        own = part.substitute.describe() if part.substitute else id(value)
    elif part.kind == "number":
        own = type(value).__name__
    elif part.kind == "array":
        own = (
            ("list", np.asarray(value).dtype.str, np.ndim(value))
            if type(value) is list
            else (value.dtype.str, value.ndim)
        )
    elif part.kind == "function":
        own = usage_of(value).digest
    else:
        own = (value is list, getattr(value, "_fields", None))
    return part.kind, own, [(name, child.index) for name, child in part.children.items()]

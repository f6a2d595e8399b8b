"""A working copy of a captured function, with other values in place of its data and libraries."""

import builtins
import copy
import functools
from collections.abc import Callable, Mapping
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from fastmh.compiler import jitted
from fastmh.compiler.capture import Capture, Part


class StandIn:
    """An object's attributes, without the object."""

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return vars(self)["__call__"](*args, **keywords)


class ModuleView:
    """A module whose attributes are passed through `convert`."""

    def __init__(self, module: ModuleType, convert: Callable[[Any], Any]) -> None:
        self._module, self._convert = module, convert

    def __getattr__(self, name: str) -> Any:
        found = vars(self)[name] = self._convert(getattr(self._module, name))
        return found


def copy_data(part: Part) -> Any:
    return copy.deepcopy(part.value) if part.kind == "array" else part.value


def bare_function(code: CodeType, extra_builtins: Mapping[str, Any] | None = None) -> FunctionType:
    """A function with this code, whose globals and cells are yet to be filled by `set_variables`."""
    namespace = {"__builtins__": {**vars(builtins), **(extra_builtins or {})}, "__name__": __name__}
    return FunctionType(code, namespace, closure=tuple(CellType() for _ in code.co_freevars))


def _in_python(function: Part) -> FunctionType:
    code = function.value
    if function.jitted:
        return bare_function(jitted.with_wide_integers(code, code.co_filename), jitted.BUILTINS)
    return bare_function(code)


def set_variables(function: FunctionType, variables: Mapping[tuple[str, str], Any]) -> None:
    code = function.__code__
    defaults = {name: value for (where, name), value in variables.items() if where == "default"}
    function.__defaults__ = tuple(
        defaults.pop(name) for name in code.co_varnames[: code.co_argcount] if name in defaults
    )
    function.__kwdefaults__ = defaults
    function.__globals__.update(
        {name: value for (where, name), value in variables.items() if where == "global"}
    )
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if ("cell", name) in variables:
            cell.cell_contents = variables["cell", name]


def bound_arguments(children: Mapping[Any, Any]) -> tuple[Any, list[Any], dict[str, Any]]:
    """A partial's function, positional arguments and keywords."""
    keywords = {name: value for name, value in children.items() if isinstance(name, str)}
    return (
        keywords.pop("<function>"),
        [value for name, value in children.items() if isinstance(name, int)],
        keywords,
    )


class Clone:
    """Call it with the inputs. `leaf` gives the value for each fixed, foreign, number or array part."""

    def __init__(
        self,
        capture: Capture,
        leaf: Callable[[Part], Any] = copy_data,
        make_function: Callable[[Part], FunctionType] = _in_python,
    ) -> None:
        self._leaf, self._make_function = leaf, make_function
        self.values: dict[int, Any] = {}
        self._function, self._args = self._build(capture.function), self._build(capture.args)

    def __call__(self, *inputs: Any) -> Any:
        return self._function(*inputs, *self._args)

    def _build(self, part: Part) -> Any:
        if part.index in self.values:
            return self.values[part.index]
        # What can contain itself is made empty first.
        made: Any = None
        if part.kind == "function":
            made = self.values[part.index] = self._make_function(part)
        elif part.kind == "object":
            made = self.values[part.index] = StandIn()
        elif part.kind == "dict":
            made = self.values[part.index] = {}
        children = {name: self._build(child) for name, child in part.children.items()}
        if part.kind == "function":
            set_variables(made, children)
        elif part.kind in ("object", "dict"):
            (made if part.kind == "dict" else vars(made)).update(children)
        elif part.kind == "partial":
            function, positional, keywords = bound_arguments(children)
            made = functools.partial(function, *positional, **keywords)
        elif part.kind == "sequence":
            made = getattr(part.value, "_make", part.value)(children.values())
        else:
            made = self._leaf(part)
        return self.values.setdefault(part.index, made)


def call_quietly(function: Callable[..., Any], inputs: tuple[Any, ...]) -> Any:
    """Call it on copies, since it may change its arguments."""
    with np.errstate(all="ignore"):
        return function(*map(copy.deepcopy, inputs))

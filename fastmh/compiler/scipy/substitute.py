"""What stands for a function or an object of SciPy's in compiled code."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import register_jitable


@dataclass(frozen=True, eq=False)
class Method:
    """`define` is plain NumPy, and has SciPy's parameters. Those of a method follow its object's numbers.

    Without `compiled` it works element by element, and serves both routes. Otherwise `compiled` gets numba's
    types of the arguments, but the values of strings, flags and None, and returns a function for numba.
    """

    define: Callable[..., Any]
    compiled: Callable[..., Callable[..., Any]] | None = None
    makes: "Family | None" = None  # if given, the result is the numbers of such an object
    is_property: bool = False


@dataclass(frozen=True, eq=False)
class Family:
    """Objects that differ only in their numbers. A function is one that has only `__call__`."""

    name: str
    methods: dict[str, Method] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Substitute:
    family: Family
    numbers: tuple[Any, ...] = ()
    method: str = "__call__"  # what calling it does

    def describe(self) -> Any:
        """All but its data."""
        return self.family.name, self.method, _shapes(self.numbers)


def _shapes(numbers: Any) -> Any:
    return list(map(_shapes, numbers)) if type(numbers) is tuple else np.shape(numbers)


def function(name: str, method: Method) -> Family:
    return Family(name, {"__call__": method})


def with_parameters(define: Callable[..., Any], *names: str, **defaults: Any) -> Callable[..., Any]:
    """`define`, which takes its arguments by position, with these names for them."""

    def named(*arguments: Any) -> Any:
        return define(*arguments)

    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    parameters = [
        inspect.Parameter(name, kind, default=defaults.get(name, empty)) for name in (*names, *defaults)
    ]
    named.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return named


def bind(define: Callable[..., Any], *args: Any, **keywords: Any) -> list[Any]:
    """A call's arguments, all by position. Raises TypeError for an option that `define` lacks."""
    bound = inspect.signature(define).bind(*args, **keywords)
    bound.apply_defaults()
    return list(bound.arguments.values())


def floats(values: Any) -> Any:
    """A copy of an object's data, as a float or a contiguous array."""
    return np.array(values, float, order="C")[()]


def helper(function: Callable[..., Any], **options: Any) -> Any:
    """Let numba's code call it too. Its indices are not checked."""
    function.__annotations__ = {}
    return register_jitable(error_model="numpy", **options)(function)


def ndim_of(kind: Any) -> int:
    """Of what `np.asarray` makes of a value of this type of numba's."""
    if isinstance(kind, types.List | types.BaseTuple):
        return 1 + ndim_of(kind.dtype if isinstance(kind, types.List) else kind[0])
    return getattr(kind, "ndim", 0)


def apply(define: Callable[..., Any], arguments: list[Any]) -> Any:
    """Call it with what `bind` gave. Options that we leave out make those after them keywords."""
    parameters = inspect.signature(define).parameters.values()
    count = sum(each.kind is not each.KEYWORD_ONLY for each in parameters)
    return define(
        *arguments[:count],
        **{each.name: value for each, value in list(zip(parameters, arguments, strict=True))[count:]},
    )

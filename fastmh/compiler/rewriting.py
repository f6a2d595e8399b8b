"""A copy of a user's function with its source changed. It keeps its globals, cells and line numbers."""

import ast
import functools
from collections.abc import Callable
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from fastmh.compiler.source import REWRITTEN, compile_like, located_definition


def rewritten(function: Any, change: Callable[[ast.FunctionDef], bool], **helpers: Any) -> Any:
    """`change` edits the definition, in which it may name `helpers`, and says whether it found that useful.

    If it did not, or there is no source, the answer is None.
    """
    if isinstance(function, MethodType):
        inner = rewritten(function.__func__, change, **helpers)
        return inner and MethodType(inner, function.__self__)
    if type(function) is functools.partial:
        inner = rewritten(function.func, change, **helpers)
        return inner and functools.partial(inner, *function.args, **function.keywords)
    if not isinstance(function, FunctionType):
        return (
            rewritten(function.__call__, change, **helpers) if type(function.__call__) is MethodType else None
        )
    code = function.__code__
    definition = located_definition(code)
    if definition is None:
        return None
    if not change(definition):
        return None
    outer: Any = SimpleNamespace(co_name=code.co_name, co_freevars=(*code.co_freevars, *helpers))
    changed = compile_like(definition, outer, code.co_filename)
    REWRITTEN[changed] = definition
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    cells |= {name: CellType(helper) for name, helper in helpers.items()}
    closure = tuple(cells[name] for name in changed.co_freevars)
    copy = FunctionType(changed, function.__globals__, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy

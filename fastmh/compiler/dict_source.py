"""Spelling out the keys of a dict state in a user's source, since numba has no `**` and no mixed dicts."""

import ast
import copy
import dis
from types import FunctionType
from typing import Any

from fastmh.compiler.rewriting import rewritten
from fastmh.compiler.source import definition_of, lambda_as_definition

_UNPACKING = {"DICT_MERGE", "DICT_UPDATE", "MAP_ADD"}
_READERS = {"copy", "deepcopy", "dict", "len", "get", "items", "keys", "values"}


def _name(node: Any) -> Any:
    return getattr(node, "id", getattr(node, "attr", None))


def _read_by(node: ast.AST) -> list[Any]:
    """The expressions that this one reads, without changing them or passing them on."""
    if isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Load):
        return [node.value] if isinstance(node, ast.Subscript) or node.attr in _READERS else []
    if isinstance(node, ast.Call):
        return [each.value for each in node.keywords if each.arg is None] + node.args * (
            _name(node.func) in _READERS
        )
    if isinstance(node, ast.Dict):
        return [value for key, value in zip(node.keys, node.values, strict=True) if key is None]
    return [node.iter] if isinstance(node, ast.comprehension) else []


def _state_if_only_read(definition: ast.FunctionDef) -> str | None:
    nodes = list(ast.walk(definition))
    state, reads = definition.args.args[:1], [each for node in nodes for each in _read_by(node)]
    uses = [
        each for each in nodes if state and getattr(each, "id", getattr(each, "arg", None)) == state[0].arg
    ]
    return state[0].arg if [each for each in uses if each not in reads] == state != [] else None


def only_reads_state(function: Any) -> bool:
    """Whether it is sure that the function assigns to no key of its first argument."""
    code = function.__code__ if isinstance(function, FunctionType) else None
    definition = code and (definition_of(code) or lambda_as_definition(code))
    return bool(definition and _state_if_only_read(definition))


class _Substitution(ast.NodeTransformer):
    def __init__(self, values: dict[str, ast.expr]) -> None:
        self.values = values

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.values.get(node.id, node)


class _Spelling(ast.NodeTransformer):
    """For `f(**p)`, `{**p, "a": 1}` and `{k: v + 1 for k, v in p.items()}`, where p is the state."""

    def __init__(self, keys: list[str]) -> None:
        self.keys, self.changed = keys, False

    def change(self, definition: ast.FunctionDef) -> bool:
        self.state = _state_if_only_read(definition) or ""
        self.generic_visit(definition)
        return self.changed

    def _entries(self) -> list[tuple[Any, ast.expr]]:
        self.changed, state = True, ast.Name(self.state, ast.Load())
        return [(key, ast.Subscript(state, ast.Constant(key), ast.Load())) for key in self.keys]

    def _spelled(self, key: Any, value: ast.expr) -> list[tuple[Any, ast.expr]]:
        return self._entries() if key is None and ast.unparse(value) == self.state else [(key, value)]

    def visit_Call(self, node: ast.Call) -> ast.AST:
        given = [each for one in node.keywords for each in self._spelled(one.arg, one.value)]
        # A keyword that is given twice must still raise its TypeError when the call is made.
        if len({key for key, _ in given}) == len(given):
            node.keywords = [ast.keyword(*each) for each in given]
        return self.generic_visit(node)

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        items = [each for one in zip(node.keys, node.values, strict=True) for each in self._spelled(*one)]
        node.keys = [ast.Constant(key) if isinstance(key, str) else key for key, _ in items]
        node.values = [value for _, value in items]
        return self.generic_visit(node)

    def visit_DictComp(self, node: ast.DictComp) -> ast.AST:
        loop, *others = node.generators
        names = [getattr(each, "id", None) for each in getattr(loop.target, "elts", [loop.target])]
        sources = {1: [self.state, f"{self.state}.keys()"], 2: [f"{self.state}.items()"]}.get(len(names), [])
        # An inner scope may give the loop's names another meaning.
        nested = any(isinstance(each, ast.comprehension | ast.Lambda) for each in ast.walk(node.value))
        if (
            others
            or loop.ifs
            or nested
            or ast.unparse(loop.iter) not in sources
            or [ast.unparse(node.key)] != names[:1]
        ):
            return self.generic_visit(node)
        keys: list[Any] = [ast.Constant(key) for key in self.keys]
        values = [
            _Substitution(dict(zip(map(str, names), (key, value), strict=False))).visit(
                copy.deepcopy(node.value)
            )
            for key, (_, value) in zip(keys, self._entries(), strict=True)
        ]
        return self.generic_visit(ast.copy_location(ast.Dict(keys, values), node))


def with_keys_spelled_out(function: Any, keys: list[str]) -> Any:
    """In a partial or a method the first parameter may not be the state, so those stay as they are."""
    if not isinstance(function, FunctionType):
        return function
    codes = [function.__code__, *(each for each in function.__code__.co_consts if hasattr(each, "co_code"))]
    unpacks = any(dis.opname[operation] in _UNPACKING for code in codes for operation in code.co_code[::2])
    return (unpacks and rewritten(function, _Spelling(keys).change)) or function

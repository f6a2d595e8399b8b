"""Rewriting a function's simple branches as selects, so that a branch in a loop does not double its paths.

A branch is simple when its arms only assign numbers to local names. The rewrite needs the source. Without
it, or for any other branch, recording runs the function once per path instead.
"""

import ast
import functools
from collections.abc import Callable
from types import CodeType
from typing import Any

from fastmh.compiler.bytecode import usage_of
from fastmh.compiler.capture import Part
from fastmh.compiler.graph import NUMBERS, NotRecordable, Symbol, choose
from fastmh.compiler.source import compile_like, definition_of

PURE_BUILTINS = frozenset({"abs", "min", "max", "float", "len", "sum"})
RESULT = "_fastmh_result"
UNSET = object()


def _is_open(value: Any) -> bool:
    """Whether a condition depends on the state, so that both of its arms must be recorded."""
    return type(value) is Symbol and value.varies


def _merge(condition: Any, yes: Any, no: Any) -> Any:
    if yes is no:
        return yes
    # What only one arm sets stays unset, so recording fails if the function goes on to use it.
    if yes is UNSET or no is UNSET:
        return UNSET
    if not all(isinstance(value, (Symbol, *NUMBERS)) for value in (yes, no)):
        raise NotRecordable("the arms of a branch give more than numbers")
    return choose(condition, yes, no)


def _either(condition: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
    return _merge(condition, yes(), no()) if _is_open(condition) else yes() if condition else no()


def _both(first: Any, second: Callable[[], Any]) -> Any:
    return first.graph.apply("logical_and", first, second()) if _is_open(first) else first and second()


def _one(first: Any, second: Callable[[], Any]) -> Any:
    return first.graph.apply("logical_or", first, second()) if _is_open(first) else first or second()


def _negate(value: Any) -> Any:
    return value.graph.apply("logical_not", value) if _is_open(value) else not value


def _saved(variables: dict[str, Any], names: tuple[str, ...]) -> list[Any]:
    """The present values of the names that a branch assigns to."""
    values = [variables.get(name, UNSET) for name in names]
    if not all(value is UNSET or isinstance(value, (Symbol, *NUMBERS)) for value in values):
        raise NotRecordable("a branch may change an array in place")
    return values


HELPERS = {
    f"_fastmh{helper.__name__}": helper
    for helper in (_is_open, _merge, _either, _both, _one, _negate, _saved)
}


def _call(helper: Callable[..., Any], first: ast.expr, *lazy: ast.expr) -> ast.expr:
    thunks = [ast.Lambda(ast.arguments([], [], None, [], [], None, []), body) for body in lazy]
    return ast.Call(ast.Name(f"_fastmh{helper.__name__}", ast.Load()), [first, *thunks], [])


class _Rewriter(ast.NodeTransformer):
    """`pure` names the functions and modules that have no effects, and so may be called in both arms."""

    def __init__(self, pure: frozenset[str], local_names: frozenset[str]) -> None:
        self.pure, self.local_names, self.count = pure, local_names, 0

    def is_pure(self, tree: ast.AST) -> bool:
        for node in ast.walk(tree):
            if isinstance(node, ast.Call):
                root = node.func
                while isinstance(root, ast.Attribute):
                    root = root.value
                if not (isinstance(root, ast.Name) and root.id in self.pure) or node.keywords:
                    return False
            elif isinstance(node, ast.NamedExpr | ast.Yield | ast.Await):
                return False
        return True

    def assigned(self, statements: list[ast.stmt]) -> set[str] | None:
        """The names that simple statements assign to, or None if they do anything else."""
        names: set[str] = set()
        for node in statements:
            targets = node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
            if isinstance(node, ast.If) and (inner := self.assigned(node.body + node.orelse)) is not None:
                names |= inner
            elif isinstance(node, ast.Assign | ast.AugAssign) and all(
                isinstance(each, ast.Name) for each in targets
            ):
                names |= {each.id for each in targets}  # type: ignore[union-attr]
            elif not isinstance(node, ast.Pass):
                return None
        pure = all(map(self.is_pure, statements))
        return names if pure and names <= self.local_names else None

    def condition(self, node: ast.expr) -> ast.expr:
        """`and`, `or`, `not` and chained comparisons ask for truth values, which would branch."""
        if isinstance(node, ast.Compare) and len(node.ops) > 1 and self.is_pure(node):
            sides = [node.left, *node.comparators]
            node = ast.BoolOp(
                ast.And(), [ast.Compare(sides[i], [op], [sides[i + 1]]) for i, op in enumerate(node.ops)]
            )
        if isinstance(node, ast.BoolOp) and self.is_pure(node):
            helper = _both if isinstance(node.op, ast.And) else _one
            return functools.reduce(lambda x, y: _call(helper, x, y), map(self.condition, node.values))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return _call(_negate, self.condition(node.operand))
        return self.visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        if not self.is_pure(node):
            return node
        return _call(_either, self.condition(node.test), self.visit(node.body), self.visit(node.orelse))

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.FunctionDef:
        return node

    def visit_If(self, node: ast.If) -> Any:
        names = self.assigned(node.body + node.orelse)
        node.test = self.condition(node.test)
        node.body, node.orelse = self.block(node.body), self.block(node.orelse)
        if not names:
            return node
        self.count += 1
        test, before, yes = (f"_fastmh_{word}{self.count}" for word in ("test", "before", "yes"))
        ordered = tuple(sorted(names))
        variables = ", ".join(ordered) + ","
        # A condition that is known takes its one arm. An open one takes both, from the same start.
        text = f"""
{test} = {ast.unparse(ast.fix_missing_locations(node.test))}
if _fastmh_is_open({test}):
    {before} = _fastmh_saved(locals(), {ordered})
if _fastmh_is_open({test}) or {test}: pass
if _fastmh_is_open({test}):
    {yes} = _fastmh_saved(locals(), {ordered})
    {variables} = {before}
if _fastmh_is_open({test}) or not {test}: pass
if _fastmh_is_open({test}):
    {variables} = map(_fastmh_merge, [{test}] * {len(ordered)}, {yes}, _fastmh_saved(locals(), {ordered}))
"""
        statements: Any = ast.parse(text).body
        statements[2].body, statements[4].body = node.body, node.orelse or [ast.Pass()]
        return statements

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        visited = [self.visit(statement) for statement in statements]
        return [each for result in visited for each in (result if isinstance(result, list) else [result])]


def _assigning_result(statements: list[ast.stmt]) -> list[ast.stmt]:
    """The same statements with each `return x` as an assignment, and what follows it in an `else`."""
    for index, node in enumerate(statements):
        if isinstance(node, ast.Return) and node.value is not None:
            return [*statements[:index], ast.Assign([ast.Name(RESULT, ast.Store())], node.value)]
        if isinstance(node, ast.If) and node.body and isinstance(node.body[-1], ast.Return):
            rest = _assigning_result(node.orelse + statements[index + 1 :])
            return [*statements[:index], ast.If(node.test, _assigning_result(node.body), rest)]
    return statements


@functools.lru_cache(maxsize=256)
def _rewritten(code: CodeType, digest: str, pure: frozenset[str]) -> CodeType:
    definition = definition_of(code) if usage_of(code).branches else None
    if definition is None:
        return code
    rewriter = _Rewriter(pure, frozenset({*code.co_varnames, *code.co_cellvars, RESULT}))
    body = [
        node
        for node in definition.body
        if not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))
    ]
    assigning = _assigning_result(body)
    if RESULT in (rewriter.assigned(assigning) or ()):
        body = [*assigning, ast.Return(ast.Name(RESULT, ast.Load()))]
    definition.body = rewriter.block(body)
    return compile_like(definition, code)


def without_branches(function: Part) -> tuple[CodeType, dict[str, Any]]:
    """Code that does what the function's does, and the builtins that it needs."""
    variables = {name: child for (_, name), child in function.children.items()}
    pure = {name for name, child in variables.items() if child.kind == "fixed"} | (
        PURE_BUILTINS - variables.keys()
    )
    code = function.value
    return _rewritten(code, usage_of(code).digest, frozenset(pure - set(code.co_varnames))), HELPERS

"""Rewriting a function so that `arms` can record both arms of a branch, and a loop does not double its paths.

The rewrite needs the source. Without it, recording runs the function once per path instead.
"""

import ast
import copy
import functools
from collections.abc import Iterator
from types import CodeType
from typing import Any

import numpy as np

from fastmh.compiler.arms import NAME, Arms, Retry
from fastmh.compiler.bytecode import MUTATORS, usage_of
from fastmh.compiler.capture import Part
from fastmh.compiler.source import compile_like, located_definition

PURE_BUILTINS = frozenset({"abs", "min", "max", "float", "len", "sum"})
_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ClassDef, ast.comprehension)
_LOOPS = (ast.For, ast.While)
_IN_PLACE = {
    "Mult": "mul",
    "Div": "truediv",
    "MatMult": "matmul",
    "BitAnd": "and",
    "BitOr": "or",
    "BitXor": "xor",
}
# An `if` whose test is known takes its one arm. An open one takes both, from the same start.
_IF = """
{b} = _fastmh.branch({site}, TEST)
if {b}.is_open: {b}.start({values})
if {b}.is_open or {b}.holds:
    with {b}.arm: pass
if {b}.is_open: [{variables}] = {b}.turn({values})
if {b}.is_open or not {b}.holds:
    with {b}.arm: pass
if {b}.is_open: [{variables}] = {b}.join({values})
"""


def _within(nodes: list[Any], stop: tuple[type, ...] = ()) -> Iterator[Any]:
    """The nodes and all below them, but not the insides of inner functions, or of what is in `stop`."""
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES + stop):
            yield from _within(list(ast.iter_child_nodes(node)), stop)


def _holds(nodes: list[Any], kinds: Any, stop: tuple[type, ...] = ()) -> bool:
    return any(isinstance(node, kinds) for node in _within(nodes, stop))


def _assigned(statements: list[ast.stmt]) -> tuple[str, ...]:
    names = (node for node in _within(statements) if isinstance(node, ast.Name))
    return tuple(sorted({node.id for node in names if isinstance(node.ctx, ast.Store)}))


def _values(names: tuple[str, ...]) -> str:
    return f"_fastmh.values(locals(), {names})"


def _parsed(text: str, place: ast.AST) -> list[Any]:
    statements = ast.parse(text).body
    for statement in statements:
        for node in ast.walk(statement):
            ast.copy_location(node, place)
    return statements


def _call(method: str, place: ast.AST, *arguments: Any) -> ast.expr:
    function = ast.Attribute(ast.Name(NAME, ast.Load()), method, ast.Load())
    given: Any = [each if isinstance(each, ast.AST) else ast.Constant(each) for each in arguments]
    return ast.copy_location(ast.Call(function, given, []), place)


def _lazy(body: ast.expr) -> ast.expr:
    return ast.copy_location(ast.Lambda(ast.arguments([], [], None, [], [], None, []), body), body)


def _in_scope(kind: str, statements: list[ast.stmt]) -> list[ast.stmt]:
    (block,) = _parsed(f"with _fastmh.scope({kind!r}): pass", statements[0])
    block.body = statements
    return [block]


def _can_move(node: ast.AST) -> bool:
    """Whether an expression means the same inside a lambda."""
    return not any(isinstance(each, ast.NamedExpr | ast.Yield | ast.YieldFrom) for each in ast.walk(node))


class _Rewriter(ast.NodeTransformer):
    """Rewrites one function. `pure` names the functions and modules that have no effects."""

    def __init__(self, definition: ast.FunctionDef, filename: str, pure: frozenset[str]) -> None:
        self.definition, self.filename = definition, filename
        arguments = [each.arg for each in ast.walk(definition.args) if isinstance(each, ast.arg)]
        self.local_names = {*arguments, *_assigned(definition.body)}
        self.pure, self.count = pure - self.local_names, 0
        # Scopes cannot span a `yield`, and a variable of another function is not put back after a `return`.
        self.jumps = not _holds(definition.body, ast.Yield | ast.YieldFrom | ast.Nonlocal | ast.Global)
        branches = [node for node in _within(definition.body) if isinstance(node, ast.If)]
        self.returns = self.jumps and _holds(branches, ast.Return)
        self.is_simple = self.simple(definition.body, ast.Return)
        # For each loop that the present statement is in: the names that it assigns to, if it may `continue`.
        self.loops: list[tuple[ast.stmt, tuple[str, ...] | None]] = []

    def rewrite(self) -> ast.FunctionDef:
        body = self.definition.body
        if self.returns:
            body = [*body, ast.copy_location(ast.Return(None), body[-1])]
        self.definition.body = _in_scope("call", self.block(body)) if self.returns else self.block(body)
        return self.definition

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        visited = [self.visit(statement) for statement in statements]
        return [each for result in visited for each in (result if isinstance(result, list) else [result])]

    def is_pure(self, tree: ast.AST) -> bool:
        for node in ast.walk(tree):
            if isinstance(node, ast.Call):
                root = node.func
                while isinstance(root, ast.Attribute):
                    root = root.value
                if not (isinstance(root, ast.Name) and root.id in self.pure) or node.keywords:
                    return False
        return _can_move(tree)

    def simple(self, statements: list[ast.stmt], also: Any = ()) -> bool:
        """Whether they only assign to names, and call only libraries."""
        for node in _within(statements):
            if isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
                return False
            plain = (ast.Assign, ast.AugAssign, ast.If, ast.Pass, also)
            is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
            if isinstance(node, ast.stmt) and not isinstance(node, plain) and not is_text:
                return False
        return all(map(self.is_pure, statements))

    def site(self, node: Any, kind: str) -> tuple[str, str]:
        self.count += 1
        return f"{self.filename}:{self.definition.lineno}:{node.lineno}:{self.count}", kind

    def expression_site(self, node: ast.expr) -> tuple[str, str]:
        return self.site(node, "simple" if self.is_pure(node) else "other")

    def condition(self, node: ast.expr) -> ast.expr:
        """`and`, `or`, `not` and chained comparisons ask for truth values, which would branch."""
        if isinstance(node, ast.Compare) and len(node.ops) > 1 and self.is_pure(node):
            lefts = [node.left, *map(copy.deepcopy, node.comparators[:-1])]
            pairs = zip(lefts, node.ops, node.comparators, strict=True)
            tests: Any = [ast.copy_location(ast.Compare(x, [op], [y]), node) for x, op, y in pairs]
            node = ast.copy_location(ast.BoolOp(ast.And(), tests), node)
        if isinstance(node, ast.BoolOp) and _can_move(node):
            method, joined = "both" if isinstance(node.op, ast.And) else "one", self.condition(node.values[0])
            for value in node.values[1:]:
                joined = _call(
                    method, node, self.expression_site(value), joined, _lazy(self.condition(value))
                )
            return joined
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return _call("negate", node, self.condition(node.operand))
        return self.generic_visit(node) if isinstance(node, ast.Compare | ast.BoolOp) else self.visit(node)  # type: ignore[return-value]

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        compares = all(isinstance(value, ast.Compare) for value in node.values)
        return self.condition(node) if compares else self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> Any:
        return self.condition(node)

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if not _can_move(node):
            return self.generic_visit(node)
        site, test = self.expression_site(node), self.condition(node.test)
        return _call("either", node, site, test, _lazy(self.visit(node.body)), _lazy(self.visit(node.orelse)))

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.FunctionDef:
        return _Rewriter(node, self.filename, self.pure).rewrite()

    def can_open(self, node: ast.If) -> bool:
        """A search that stops early, as by `break`, would always run to its end if its test were open."""
        if _holds([node], ast.Break, _LOOPS) or _holds([node], ast.Yield | ast.YieldFrom):
            return False
        if not self.jumps:
            return not _holds([node], ast.Return | ast.Continue)
        returns = [each for each in _within([node]) if isinstance(each, ast.Return)]
        names = {each.id for each in _within(returns) if isinstance(each, ast.Name)}
        endless = any(isinstance(loop, ast.While) for loop, _ in self.loops)
        return not (returns and self.loops and (endless or names & self.local_names))

    def visit_If(self, node: ast.If) -> Any:
        arms, can_open = node.body + node.orelse, self.can_open(node)
        leaves = _holds(arms, ast.Return)
        simple = self.is_simple if leaves else self.simple(arms)
        kind = "simple" if simple else "leaves" if leaves else "other"
        # No path can end in a `raise`, so such a branch is always opened.
        if isinstance(node.body[-1], ast.Raise) and not node.orelse:
            kind = "simple" if self.simple(node.body[:-1]) else "raises"
        site, names = self.site(node, kind), _assigned(arms)
        variable = f"{NAME}{self.count}"
        node.test = self.condition(node.test)
        node.body, node.orelse = self.block(node.body), self.block(node.orelse)
        if not can_open:
            return node
        text = _IF.format(b=variable, site=site, values=_values(names), variables=", ".join(names))
        statements = _parsed(text, node)
        statements[0].value.args[1], statements[2].body[0].body = node.test, node.body
        if node.orelse:
            statements[4].body[0].body = node.orelse
        return statements

    def visit_For(self, node: ast.For | ast.While) -> Any:
        continues = self.jumps and _holds(node.body, ast.Continue, _LOOPS)
        body, node.body = node.body, []
        self.generic_visit(node)
        self.loops.append((node, _assigned(body) if continues else None))
        if continues:
            node.body = _in_scope("pass", self.block([*body, ast.copy_location(ast.Continue(), body[-1])]))
        else:
            node.body = self.block(body)
        self.loops.pop()
        return node

    visit_While = visit_For

    def visit_Continue(self, node: ast.Continue) -> Any:
        if (names := self.loops[-1][1]) is None:
            return node
        text = f"[{', '.join(names)}] = _fastmh.leave('pass', {_values(names)})"
        return [*_parsed(text, node), node]

    def visit_Break(self, node: ast.Break) -> Any:
        return node if self.loops[-1][1] is None else [*_parsed("_fastmh.breaks()", node), node]

    def visit_Return(self, node: ast.Return) -> ast.Return:
        self.generic_visit(node)
        if self.returns:
            node.value = _call("leave", node, "call", node.value)
        return node

    def visit_Raise(self, node: ast.Raise) -> Any:
        return [*_parsed("_fastmh.raises()", node), node]

    def visit_Assert(self, node: ast.Assert) -> Any:
        (branch,) = _parsed("if not 0: raise AssertionError", node)
        branch.test.operand = node.test
        return self.visit(branch)

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        if not isinstance(node.target, ast.Name):
            return node
        kind = type(node.op).__name__
        name = f"i{_IN_PLACE.get(kind, kind.lower())}"
        updated = _call("update", node, name, ast.Name(node.target.id, ast.Load()), node.value)
        return ast.copy_location(ast.Assign([node.target], updated), node)

    def visit_Subscript(self, node: ast.Subscript | ast.Attribute) -> Any:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            stores = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
            node.value = _call("stored_in" if stores else "changing", node, node.value)
        return node

    visit_Attribute = visit_Subscript

    def visit_Expr(self, node: ast.Expr) -> ast.Expr:
        self.generic_visit(node)
        if isinstance(node.value, ast.Call):  # Its result is dropped, so it is called for its effect.
            node.value.func = _call("changing", node, node.value.func)
        return node

    def visit_Call(self, node: Any) -> ast.Call:
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
        terms = node.args[0] if name == "sum" and len(node.args) == 1 else None
        if isinstance(terms, ast.GeneratorExp | ast.ListComp) and self.is_pure(
            ast.Call(node.func, [], node.keywords)
        ):
            # In a sum, a term that is left out may as well be zero.
            while terms.generators[-1].ifs:
                test = terms.generators[-1].ifs.pop()
                terms.elt = ast.copy_location(ast.IfExp(test, terms.elt, ast.Constant(0)), test)
        self.generic_visit(node)
        # A ufunc's `out` may also follow its inputs, without a name.
        has_output = len(node.args) > getattr(vars(np).get(name or ""), "nin", len(node.args))
        if name in MUTATORS or has_output or any(keyword.arg == "out" for keyword in node.keywords):
            node.func = _call("changing", node, node.func)
        return node


@functools.lru_cache(maxsize=256)
def _rewritten(code: CodeType, digest: str, filename: str, pure: frozenset[str]) -> CodeType | None:
    if (definition := located_definition(code)) is None:
        return None
    return compile_like(_Rewriter(definition, filename, pure).rewrite(), code, filename)


def with_arms(function: Part, arms: Arms) -> CodeType:
    """Code that does what the function's does, and needs `arms` as the builtin `NAME`."""
    code, usage = function.value, usage_of(function.value)
    # Only simple branches are open at first, and they call none of the user's functions.
    if arms.opens == "none" or not (usage.branches or (arms.opened and usage.mutates)):
        return code
    variables = {name: child for (_, name), child in function.children.items()}
    pure = {name for name, child in variables.items() if child.kind == "fixed"} | (
        PURE_BUILTINS - variables.keys()
    )
    rewritten = _rewritten(code, usage.digest, code.co_filename, frozenset(pure))
    if arms.opened and (usage.suspends or (rewritten is None and usage.mutates)):
        arms.opens = "simple"  # What this function changes could not be confined to an arm.
        arms.opened.clear()
        raise Retry
    return rewritten or code

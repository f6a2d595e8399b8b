"""Python that numba refuses, written in another way that means the same."""

import ast
import builtins
import contextlib
import itertools
import warnings
from collections.abc import Mapping
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from fastmh.compiler.fallback import idioms
from fastmh.compiler.source import compile_like, located_definition

# The name of an array that holds how often a `while` may go round, in a function that has such a variable.
MOST_LAPS = "_fastmh_laps"
_QUIETING = (np.errstate, warnings.catch_warnings)
_FOLDS = ("sum", "min", "max", "any", "all")


def _is_fixed_step(statement: ast.stmt) -> bool:
    """Whether it adds to a variable, or takes from it, something that does not depend on that variable."""
    match statement:
        case ast.AugAssign(target, ast.Add() | ast.Sub(), step):
            return ast.unparse(target) not in map(ast.unparse, ast.walk(step))
        case ast.Assign([target], ast.BinOp(left, operation, step)) if ast.unparse(target) == ast.unparse(
            left
        ):
            return _is_fixed_step(ast.AugAssign(target, operation, step))  # type: ignore[arg-type]
    return False


class _Plainer(ast.NodeTransformer):
    """`constants` are the modules and functions among the function's variables."""

    def __init__(self, constants: Mapping[str, Any]) -> None:
        self.constants, self.changes = constants, 0
        self.helpers: dict[str, Any] = {}

    def value_of(self, node: Any) -> Any:
        if isinstance(node, ast.Attribute) and isinstance(owner := self.value_of(node.value), ModuleType):
            return getattr(owner, node.attr, None)
        return self.constants.get(node.id) if isinstance(node, ast.Name) else None

    def calls(self, node: Any, *functions: Any) -> bool:
        return isinstance(node, ast.Call) and any(self.value_of(node.func) is each for each in functions)

    def written(self, text: str, place: ast.AST) -> list[Any]:
        """Statements that stand in for a node. A name with @@ in front is made unlike any other."""
        self.changes += 1
        statements = ast.parse(text.replace("@@", f"_fastmh{self.changes}_")).body
        for node in itertools.chain.from_iterable(map(ast.walk, statements)):
            ast.copy_location(node, place)
        return statements

    def visit_Delete(self, node: ast.Delete) -> Any:
        return (
            self.written("pass", node) if all(isinstance(each, ast.Name) for each in node.targets) else node
        )

    def visit_With(self, node: ast.With) -> Any:
        """Compiled arithmetic warns of nothing anyway."""
        self.generic_visit(node)
        loud = any(getattr(each, "value", None) in ("raise", "error", "call") for each in ast.walk(node))
        if loud or not all(self.calls(item.context_expr, *_QUIETING) for item in node.items):
            return node
        filters = (warnings.simplefilter, warnings.filterwarnings)
        kept = [each for each in node.body if not self.calls(getattr(each, "value", None), *filters)]
        return self.written("pass", node) + kept

    def visit_Raise(self, node: ast.Raise) -> Any:
        """The message may go, since Python is called again to raise it."""
        if isinstance(node.exc, ast.Call) and not all(
            isinstance(each, ast.Constant) for each in node.exc.args
        ):
            kind = ast.unparse(node.exc.func)
            return self.written(f"raise {kind if hasattr(builtins, kind) else 'ValueError'}", node)
        return node

    def visit_Assert(self, node: ast.Assert) -> Any:
        if node.msg and not isinstance(node.msg, ast.Constant):
            node.msg, self.changes = None, self.changes + 1
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> Any:
        """`a, b, *rest = p`. The rest is a list, as in Python."""
        self.generic_visit(node)
        *first, last = getattr(node.targets[0], "elts", None) or [None]
        if len(node.targets) > 1 or not isinstance(last, ast.Starred):
            return node
        lines = [f"{ast.unparse(target)} = @@all[{index}]" for index, target in enumerate(first)]
        rest = f"{ast.unparse(last.value)} = list(@@all[{len(first)}:])"
        return self.written("\n".join([f"@@all = {ast.unparse(node.value)}", *lines, rest]), node)

    def visit_For(self, node: ast.For) -> Any:
        """A loop over pairs from itertools, as two loops. Those would not both end at a `break`."""
        self.generic_visit(node)
        call: Any = node.iter
        breaks = node.orelse or any(isinstance(each, ast.Break) for each in ast.walk(node))
        if breaks or not self.calls(call, itertools.combinations, itertools.product):
            return node
        given = [ast.unparse(each) for each in (*call.args, *call.keywords)]
        if self.calls(call, itertools.combinations) and given[1:] == ["2"]:
            second, start = "@@first", "@@i + 1"
        elif (
            self.calls(call, itertools.product)
            and len(given) == 2
            and (given[1] == "repeat=2" or not call.keywords)
        ):
            second, start = "@@first" if call.keywords else f"list({given[1]})", "0"
        else:
            return node
        statements = self.written(
            f"@@first = list({given[0]})\n@@second = {second}\n"
            f"for @@i in range(len(@@first)):\n for @@j in range({start}, len(@@second)):\n"
            f"  {ast.unparse(node.target)} = @@first[@@i], @@second[@@j]",
            node,
        )
        statements[-1].body[0].body += node.body
        return statements

    def visit_While(self, node: ast.While) -> Any:
        self.generic_visit(node)
        # A loop that takes off one period at a time will end, however far out it starts.
        if MOST_LAPS not in self.constants or all(map(_is_fixed_step, node.body)):
            return node
        start, *check = self.written(
            f"@@left = {MOST_LAPS}[0]\n@@left -= 1\nif @@left < 0: raise RuntimeError", node
        )
        node.body = check + node.body
        return [start, node]

    def visit_Call(self, node: Any) -> Any:
        self.generic_visit(node)
        name = getattr(node.func, "id", None)
        if name in _FOLDS and len(node.args) == 1 and isinstance(terms := node.args[0], ast.GeneratorExp):
            node.args[0] = ast.copy_location(ast.ListComp(terms.elt, terms.generators), terms)
            self.changes += 1
        starred = [each for each in node.args if isinstance(each, ast.Starred)]
        lacking = getattr(self.value_of(node.func), "lacking", None)
        keywords = [each.arg for each in node.keywords]
        if len(starred) == 1 and lacking and (count := lacking(len(node.args) - 1, keywords)):
            (call,) = self.written(f"@@spread({ast.unparse(starred[0].value)})", node)
            starred[0].value, self.helpers[call.value.func.id] = call.value, idioms.spread(count)
        return node


def plainer(code: CodeType, constants: Mapping[str, Any]) -> tuple[CodeType, dict[str, Any]]:
    """The code as numba can take it, and the globals that it gains. Without its source it stays as it is."""
    with contextlib.suppress(SyntaxError):
        if definition := located_definition(code):
            rewriter = _Plainer(
                {name: each for name, each in constants.items() if name not in code.co_varnames}
            )
            rewriter.generic_visit(definition)
            if rewriter.changes:
                return compile_like(definition, code, code.co_filename), rewriter.helpers
    return code, {}

"""Where each value of a function in numba's IR ends up, and so how exactly it must be computed.

This is for numba's route what `precision` is for graphs. Variables are followed by name, and a use that is
not understood is taken to need every rounding as it was written.
"""

import math
import operator
from collections import defaultdict
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np
from numba.core import ir
from numba.core.ir_utils import get_definition, guard

from fastmh.compiler.precision import Need

ADDITIONS, SUBTRACTIONS = (operator.add, operator.iadd), (operator.sub, operator.isub)
PRODUCTS, DIVISIONS = (operator.mul, operator.imul), (operator.truediv, operator.itruediv)
POWERS = (operator.pow, operator.ipow)
_SMOOTH_OPERATORS = (*ADDITIONS, *PRODUCTS, operator.matmul, operator.neg, operator.pos)
# The kinds of expression that only pass a value on.
_CARRIERS = {"cast", "getattr", "build_tuple", "static_getitem"}
_CARRIERS |= {"exhaust_iter", "getiter", "iternext", "pair_first"}
_OF_SHAPE = {"size", "shape", "ndim", "dtype"}
# The names of library functions and of methods, by what they do to an error in the last bit of an argument:
# they ignore it, pass it on smoothly, or may turn it into a step.
_IGNORING = {"len", "isfinite", "isnan", "isinf", "zeros_like", "empty_like", "ones_like"}
_SMOOTH = {
    *("float", "float64", "abs", "fabs", "min", "max", "minimum", "maximum", "sum", "mean", "prod", "dot"),
    *("exp", "expm1", "log", "log1p", "log2", "log10", "logaddexp", "sqrt", "square", "hypot", "norm"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "arctan", "atan", "erf", "erfc", "lgamma", "pow", "power"),
    *("array", "asarray", "copy", "ravel", "reshape", "diff", "enumerate", "zip"),
    "first_entry",
}
TO_INTEGERS = (int, round, math.floor, math.ceil, math.trunc)
_STEPS = {"int", "int64", "round", "floor", "ceil", "trunc", "rint", "sign", "astype", "divmod", "fmod"}


def field_of(node: Any, name: str, default: Any = None) -> Any:
    """`getattr`, for numba's expressions too, which raise KeyError."""
    try:
        return getattr(node, name, default)
    except KeyError:
        return default


def constant_of(function: Any, variable: Any) -> Any:
    """What a variable always holds, if that is a constant or a module's attribute; otherwise None."""
    found = guard(get_definition, function, variable)
    if isinstance(found, ir.Global | ir.FreeVar | ir.Const):
        return found.value
    if not isinstance(found, ir.Expr) or found.op not in ("getattr", "unary"):
        return None
    owner = constant_of(function, found.value)
    if found.op == "unary":
        return -owner if found.fn is operator.neg and isinstance(owner, int | float) else None
    return getattr(owner, found.attr, None) if isinstance(owner, ModuleType) else None


def _callee_name(function: Any, call: Any, helpers: set[str]) -> str:
    """The name of the library function or the method that is called; nothing for the user's own."""
    found = guard(get_definition, function, call.func)
    named = getattr(constant_of(function, call.func), "__name__", None)
    return "" if call.func.name in helpers else named or field_of(found, "attr", "")


def _uses(function: Any, node: Any, need: Need, helpers: set[str]) -> Iterator[tuple[Any, Need]]:
    """The variables that an expression reads and what it needs of each, if `need` is needed of it."""
    careful, variables = max(need, Need.UNFUSED), node.list_vars()
    if node.op in ("binop", "inplace_binop", "unary"):
        if node.fn in DIVISIONS:
            yield node.rhs, careful
        elif node.fn in SUBTRACTIONS or (node.fn in POWERS and constant_of(function, node.rhs) != 2):
            need = careful
        elif node.fn not in (*_SMOOTH_OPERATORS, *POWERS):
            constants = [constant_of(function, each) for each in variables]
            with_infinity = any(isinstance(each, float) and np.isinf(each) for each in constants)
            need = Need.SMOOTH if with_infinity else Need.EXACT
    elif node.op == "call":
        name = _callee_name(function, node, helpers)
        if name in _IGNORING:
            return
        need = careful if name in _SMOOTH else Need.EXACT if name in _STEPS else max(need, Need.ORDERED)
    elif node.op == "pair_second" or (node.op == "getattr" and node.attr in _OF_SHAPE):
        return
    elif node.op == "getitem":
        yield node.index, Need.ORDERED
    elif node.op not in _CARRIERS:
        need = max(need, Need.ORDERED)
    yield from ((variable, need) for variable in variables)


def needs_of(function: Any, result: Need, helpers: set[str]) -> dict[str, Need]:
    """The need of each variable, given that of the result. The variables `helpers` hold users' functions."""
    needs: dict[str, Need] = defaultdict(lambda: Need.SMOOTH)
    statements = [statement for block in function.blocks.values() for statement in block.body]

    def uses(statement: Any) -> Iterator[tuple[Any, Need]]:
        if isinstance(statement, ir.Return):
            yield statement.value, result
        elif not isinstance(statement, ir.Assign):
            yield from ((variable, Need.ORDERED) for variable in statement.list_vars())
        elif isinstance(statement.value, ir.Var):
            yield statement.value, needs[statement.target.name]
        elif isinstance(statement.value, ir.Expr):
            yield from _uses(function, statement.value, needs[statement.target.name], helpers)

    changed = True
    while changed:
        changed = False
        for statement in reversed(statements):
            for variable, need in uses(statement):
                if need > needs[variable.name]:
                    needs[variable.name], changed = need, True
    return needs


def updates(block: Any) -> Iterator[tuple[Any, str]]:
    """The block's statements `name = name + ...`, with any operator, and their names."""
    copied_to = {
        statement.value.name: statement.target.name
        for statement in block.find_insts(ir.Assign)
        if isinstance(statement.value, ir.Var)
    }
    for statement in block.find_insts(ir.Assign):
        node, name = statement.value, copied_to.get(statement.target.name, statement.target.name)
        if isinstance(node, ir.Expr) and node.op in ("binop", "inplace_binop") and node.lhs.name == name:
            yield statement, name


def permit_shortcuts(function: Any, needs: dict[str, Need]) -> None:
    """Note on each operation the fast-math flags that its need allows.

    "contract" lets LLVM fuse a product with a sum, "arcp" multiply by a reciprocal, and "reassoc" reorder.
    """
    for block in function.blocks.values():
        for statement in block.find_insts(ir.Assign):
            node = statement.value
            if getattr(node, "op", None) in ("binop", "inplace_binop") and not needs[statement.target.name]:
                node.shortcuts = ("arcp",) if node.fn in DIVISIONS else ("contract",)
                # Two products must be rounded alike, or a*b - a*b is not zero. One alone may be fused.
                sides = [(each, guard(get_definition, function, each)) for each in (node.lhs, node.rhs)]
                products = [pair for pair in sides if field_of(pair[1], "fn") in (*PRODUCTS, *POWERS)]
                if node.fn in SUBTRACTIONS and len(products) == 1 and products[0][0].is_temp:
                    products[0][1].shortcuts = ("contract",)
        # Reordering a running total is what lets its loop be vectorised.
        totals = defaultdict(list)
        for statement, name in updates(block):
            totals[name].append(statement.value)
        for name, nodes in totals.items():
            one_way = any(all(node.fn in way for node in nodes) for way in (ADDITIONS, SUBTRACTIONS))
            for node in nodes if one_way and needs[name] <= Need.UNFUSED else ():
                node.shortcuts = ("reassoc", *field_of(node, "shortcuts", ()))

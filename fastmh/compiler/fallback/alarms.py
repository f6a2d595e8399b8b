"""Watching numba's code for values at which Python's arithmetic would have raised; see `handlers`.

numba does not free its arrays when it raises. So an alarm is only counted, and the function goes on.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import ir, types
from numba.core.ir_utils import build_definitions

from fastmh.compiler.fallback.flows import DIVISIONS, POWERS, constant_of, field_of
from fastmh.compiler.fallback.generic import generic, inlined

# The variable that holds the lane at work, plus one, and then each lane's count of alarms.
ALARMS = "$alarms"
MOST_ALARMS = 1_000_000  # by then a loop is waiting for NaN to become small
_DIVIDING = (*DIVISIONS, operator.floordiv, operator.ifloordiv, operator.mod, operator.imod)


@inlined
def _count(alarms: Any, bad: bool) -> None:
    if bad:
        alarms[alarms[0]] += 1
        if alarms[alarms[0]] > MOST_ALARMS:
            raise ArithmeticError


@generic
def _if_zero(alarms: Any, value: Any) -> Any:
    watched = isinstance(value, types.Number | types.Boolean)
    return (lambda alarms, value: _count(alarms, value == 0)) if watched else lambda alarms, value: None


@generic
def _unless_finite(alarms: Any, value: Any) -> Any:
    watched = isinstance(value, types.Float | types.Complex)
    return (
        (lambda alarms, value: _count(alarms, not np.isfinite(value)))
        if watched
        else lambda alarms, value: None
    )


@generic
def _if_nan(alarms: Any, value: Any) -> Any:
    if isinstance(value, types.UniTuple) and isinstance(value.dtype, types.Float):
        return lambda alarms, value: _count(alarms, np.isnan(value[-1]))  # the error of an integral
    if isinstance(getattr(value, "dtype", value), types.Float):
        return lambda alarms, value: _count(alarms, np.any(np.isnan(value)))
    return lambda alarms, value: None


def watch(function: Any, table: Any, is_scipy: Callable[[Any], bool]) -> None:
    """Add the checks to a function in numba's IR. `table` is the variable that holds its table."""

    def assigned(value: Any) -> Any:
        block.body.append(ir.Assign(value, block.scope.redefine("$watch", place), place))
        return block.body[-1].target

    def check(helper: Any, variable: Any) -> None:
        alarms = assigned(ir.Expr.getattr(table, f"global:{ALARMS}", place))
        assigned(ir.Expr.call(assigned(ir.Global("check", helper, place)), (alarms, variable), (), place))

    for block in function.blocks.values():
        statements, block.body = block.body, []
        for statement in statements:
            node, place = getattr(statement, "value", None), statement.loc
            kind = node.op if isinstance(node, ir.Expr) else None
            callee = constant_of(function, node.func) if kind == "call" else None  # type: ignore[union-attr]
            if kind and field_of(node, "fn") in _DIVIDING:
                check(_if_zero, node.rhs)  # type: ignore[union-attr]
            block.body.append(statement)
            in_math = callee is pow or getattr(callee, "__module__", None) in ("math", "cmath")
            if in_math or (kind and field_of(node, "fn") in POWERS):
                check(_unless_finite, statement.target)
            elif kind == "call" and is_scipy(node.func):  # type: ignore[union-attr]
                check(_if_nan, statement.target)
    function._definitions = build_definitions(function.blocks)

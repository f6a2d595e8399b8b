"""Rewriting a user's function, in numba's IR, so that compiled it means what it means in Python."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite.ir import Instruction
from numba.core import ir, lowering
from numba.core.compiler_machinery import register_pass
from numba.core.ir_utils import build_definitions, get_definition, guard
from numba.core.typed_passes import NativeLowering

from fastmh.compiler.fallback import arithmetic, flows, idioms
from fastmh.compiler.precision import Need
from fastmh.compiler.scipy.table import substitute_for

SHIFTS = {operator.lshift: arithmetic.shifted_left, operator.rshift: arithmetic.shifted_right}


class Rewriter:
    """`helpers` are the variables that hold users' functions, and `needing(need)` passes a need on to one.

    If it `checks`, a value that an array of integers would not hold unchanged is refused.
    """

    def __init__(
        self, function: Any, result: Need, helpers: set[str], needing: Callable[[Need], Any], checks: bool
    ) -> None:
        self.function, self.helpers, self.needing = function, helpers, needing
        self.checks_stores = checks
        self.needs = flows.needs_of(function, result, helpers)

    def run(self) -> None:
        flows.permit_shortcuts(self.function, self.needs)
        for block in self.function.blocks.values():
            self.block = block
            self.updates = {id(statement) for statement, _ in flows.updates(self.block)}
            statements, self.block.body = self.block.body, []
            for statement in statements:
                self.statement = statement
                self._rewrite(statement)
                block.body.append(statement)
        self.function._definitions = build_definitions(self.function.blocks)

    def _assigned(self, value: Any) -> Any:
        variable = self.block.scope.redefine("$rewritten", self.statement.loc)
        self.block.body.append(ir.Assign(value, variable, self.statement.loc))
        return variable

    def _number(self, value: Any) -> Any:
        return self._assigned(ir.Const(value, self.statement.loc))

    def _call(self, helper: Any, *arguments: Any) -> Any:
        named = self._assigned(ir.Global(helper.__name__, helper, self.statement.loc))
        return ir.Expr.call(named, arguments, (), self.statement.loc)

    def _called(self, helper: Any, *arguments: Any) -> Any:
        return self._assigned(self._call(helper, *arguments))

    def _binary(self, operation: Any, first: Any, second: Any) -> Any:
        return ir.Expr.binop(operation, first, second, self.statement.loc)

    def _defined(self, variable: Any, field: str) -> Any:
        return flows.field_of(guard(get_definition, self.function, variable), field)

    def _rewrite(self, statement: Any) -> None:
        node = statement.value if isinstance(statement, ir.Assign) else statement
        kind = node.op if isinstance(node, ir.Expr) else None
        if kind == "getitem" or isinstance(node, ir.SetItem):
            if self._defined(node.index, "op") == "build_list":
                node.index = self._called(np.array, node.index)
            if kind is None and self.checks_stores:
                node.value = self._called(arithmetic.storable, node.target, node.value)
        elif kind in ("binop", "inplace_binop"):
            statement.value = self._operation(node, self.needs[statement.target.name])
        elif kind == "call":
            statement.value = self._function_call(node, self.needs[statement.target.name])
        elif kind == "getattr" and (
            found := substitute_for(flows.constant_of(self.function, statement.target))
        ):
            statement.value = ir.Global(node.attr, found, statement.loc)
        elif kind == "getattr" and node.attr == "roll" and self._defined(node.value, "value") is np:
            statement.value = ir.Global("roll", idioms.roll, statement.loc)

    def _operation(self, node: Any, need: Need) -> Any:
        if node.fn is operator.matmul:
            return self._call(idioms.product, node.lhs, node.rhs)
        if node.fn is operator.pow:
            return self._power(node, need)
        if node.fn is operator.mod and flows.constant_of(self.function, node.rhs) is None:
            return self._call(arithmetic.remainder, node.lhs, node.rhs)
        if node.fn in SHIFTS and flows.constant_of(self.function, node.rhs) is None:
            return self._call(SHIFTS[node.fn], node.lhs, node.rhs)
        if node.fn in flows.PRODUCTS and id(self.statement) in self.updates:
            node.rhs = self._called(arithmetic.factor, node.lhs, node.rhs)
        if node.op == "inplace_binop":
            divides = self._number(node.fn is operator.itruediv)
            self._called(arithmetic.require_same_kind, node.lhs, node.rhs, divides)
            node.rhs = self._called(idioms.apart, node.lhs, node.rhs)
        if node.fn is operator.ipow:
            return self._call(arithmetic.power_in_place, node.lhs, node.rhs)
        return node

    def _power(self, node: Any, need: Need) -> Any:
        base, exponent = node.lhs, flows.constant_of(self.function, node.rhs)
        if isinstance(exponent, float) or (isinstance(exponent, int) and 0 <= exponent <= 2):
            return node
        # In Python 10 ** -k and 10 ** floor(x) may be fractions, but a compiled variable has one type, so
        # their base is made a float. 2 ** int(x) stays an integer unless it only feeds smooth arithmetic.
        maker = flows.constant_of(self.function, self._defined(node.rhs, "func"))
        rounded = need < Need.ORDERED if maker is int else any(maker is each for each in flows.TO_INTEGERS)
        negative = isinstance(exponent, int) and exponent < 0
        if negative or rounded or self._defined(node.rhs, "fn") is operator.neg:
            base = self._assigned(self._binary(operator.mul, self._number(1.0), base))
        if need is Need.EXACT or not isinstance(exponent, int):
            return self._call(
                arithmetic.exact_power if need is Need.EXACT else arithmetic.power, base, node.rhs
            )
        # Operators on arrays are fused into one loop, which a call would split.
        raised = self._binary(operator.pow, base, self._number(abs(exponent)))
        return (
            self._binary(operator.truediv, self._number(1.0), self._assigned(raised)) if negative else raised
        )

    def _function_call(self, node: Any, need: Need) -> Any:
        if node.func.name in self.helpers:
            node.func = self._called(self.needing(need), node.func)
            return node
        callee, arguments = flows.constant_of(self.function, node.func), list(node.args)
        if node.kws or node.vararg:
            return node
        if callee is None and self._defined(node.func, "op") == "getattr":
            # A method is treated as the function of its name, with its owner as the first argument.
            name = self._defined(node.func, "attr")
            arguments.insert(0, self._defined(node.func, "value"))
        else:
            name = next((name for name in arithmetic.REPLACEMENTS if callee is getattr(np, name)), "")
        replacement, count = arithmetic.REPLACEMENTS.get(name, (None, -1))
        if len(arguments) == count:
            return self._call(replacement, *arguments)
        if callee is np.array and len(arguments) == 1 and self._defined(arguments[0], "op") != "build_list":
            return self._call(idioms.array, *arguments)
        if self.checks_stores and ((name == "fill" and len(arguments) == 2) or callee is np.put):
            self._called(arithmetic.storable, arguments[0], arguments[-1])
        elif len(arguments) == 1 and any(callee is each for each in flows.TO_INTEGERS):
            node.args = [self._called(arithmetic.convertible, *arguments)]
        elif len(arguments) == 2 and (callee is pow or callee is operator.pow):
            return self._power(self._binary(operator.pow, *arguments), need)
        return node


class _Lower(lowering.Lower):
    def lower_binop(self, resty: Any, expr: Any, op: Any) -> Any:
        value = super().lower_binop(resty, expr, op)
        if isinstance(value, Instruction) and value.opname in ("fadd", "fsub", "fmul", "fdiv"):
            value.flags += flows.field_of(expr, "shortcuts", ())
        return value


@register_pass(mutates_CFG=True, analysis_only=False)
class LoweringWithShortcuts(NativeLowering):
    """numba's fast-math is all or nothing. This gives each operation the flags that it was permitted."""

    _name = "fastmh_lowering"
    lowering_class = _Lower

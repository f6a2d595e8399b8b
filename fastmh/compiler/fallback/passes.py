"""Rewriting a user's function, in numba's IR, so that compiled it means what it means in Python."""

import inspect
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite.ir import Instruction
from numba.core import ir, lowering
from numba.core.compiler_machinery import register_pass
from numba.core.ir_utils import get_definition, guard
from numba.core.typed_passes import NativeLowering

from fastmh.compiler.fallback import arithmetic, axes, flows, idioms
from fastmh.compiler.fallback.editing import Editor
from fastmh.compiler.precision import Need
from fastmh.compiler.scipy.table import substitute_for

SHIFTS = {operator.lshift: arithmetic.shifted_left, operator.rshift: arithmetic.shifted_right}
DTYPES = {float: np.float64, int: np.int64, bool: np.bool_, complex: np.complex128}
COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
# numba wants a tuple where these are given a list: of arrays to join, or of lengths, shifts or axes.
JOINING = {"concatenate", "stack", "hstack", "vstack", "dstack", "column_stack"}
SIZES_FROM = dict.fromkeys(("zeros", "ones", "empty", "full"), 0) | dict.fromkeys(
    ("reshape", "roll", "transpose"), 1
)


class Rewriter(Editor):
    """`helpers` are the variables that hold users' functions, and `needing(need)` passes a need on to one.

    If it `checks`, a value that an array of integers would not hold unchanged is refused.
    """

    def __init__(
        self, function: Any, result: Need, helpers: set[str], needing: Callable[[Need], Any], checks: bool
    ) -> None:
        super().__init__(function)
        self.helpers, self.needing = helpers, needing
        self.checks_stores = checks
        self.needs = flows.needs_of(function, result, helpers)

    def run(self) -> None:
        flows.permit_shortcuts(self.function, self.needs)
        blocks = self.function.blocks.values()
        self.updates = {id(statement) for block in blocks for statement, _ in flows.updates(block)}
        for statement in self._statements():
            self._rewrite(statement)

    def _number(self, value: Any) -> Any:
        return self._assigned(ir.Const(value, self.statement.loc))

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
            if self._is_mask(node.index):
                side = "value" if kind else "target"
                both = self._called(idioms.flattened, getattr(node, side), node.index)
                array, node.index = (
                    self._assigned(ir.Expr.static_getitem(both, i, None, node.loc)) for i in (0, 1)
                )
                setattr(node, side, array)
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
        elif isinstance(node, ir.Global) and (node.value is any or node.value is all):
            statement.value = ir.Global(node.name, idioms.BUILTINS[node.value], statement.loc)
        elif kind == "getattr" and self._is_replaced(statement.target, node):
            statement.value = ir.Const(None, statement.loc)

    def _is_mask(self, variable: Any) -> bool:
        operation = self._defined(variable, "fn")
        if operation in (operator.and_, operator.or_, operator.invert):
            return self._is_mask(self._defined(variable, "lhs") or self._defined(variable, "value"))
        return operation in COMPARISONS

    def _is_replaced(self, variable: Any, attribute: Any) -> bool:
        """Whether it is a function that numba cannot even name, and that its call will do without."""
        if attribute.attr == "outer":
            return isinstance(flows.constant_of(self.function, attribute.value), np.ufunc)
        found = flows.constant_of(self.function, variable)
        return any(
            found is each for each in (np.inner, np.matmul, np.polyval, np.tile, math.dist, math.factorial)
        )

    def _operation(self, node: Any, need: Need) -> Any:
        if self._defined(node.lhs, "op") == "build_list" and node.op == "binop":
            node.lhs = self._called(idioms.beside, node.lhs, node.rhs)
        if self._defined(node.rhs, "op") == "build_list":
            node.rhs = self._called(idioms.beside, node.rhs, node.lhs)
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
        callee = flows.constant_of(self.function, node.func)
        if not node.vararg and (replaced := self._numpy_call(node, callee)):
            return replaced
        arguments = list(node.args)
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
        if self.checks_stores and ((name == "fill" and len(arguments) == 2) or callee is np.put):
            self._called(arithmetic.storable, arguments[0], arguments[-1])
        elif len(arguments) == 1 and any(callee is each for each in flows.TO_INTEGERS):
            node.args = [self._called(arithmetic.convertible, *arguments)]
        elif len(arguments) == 2 and (callee is pow or callee is operator.pow):
            return self._power(self._binary(operator.pow, *arguments), need)
        return node

    def _as_tuple(self, variable: Any) -> list[Any]:
        """Make a tuple of a list that is written out in a call, and give its items."""
        made = guard(get_definition, self.function, variable)
        if flows.field_of(made, "op") != "build_list" or not variable.is_temp:
            return []
        if made.items and self.function._definitions[variable.name][0] is made:
            made.op = "build_tuple"
            return made.items
        return []

    def _as_array(self, variable: Any) -> Any:
        if self._defined(variable, "op") != "build_list":
            return variable
        if all(self._defined(item, "op") != "build_list" for item in self._defined(variable, "items")):
            self._as_tuple(variable)
        return self._called(idioms.array, variable)

    def _as_dtype(self, variable: Any) -> Any:
        found = flows.constant_of(self.function, variable)
        if not isinstance(found, type) or found not in DTYPES:
            return variable
        return self._assigned(ir.Global("dtype", DTYPES[found], self.statement.loc))

    def _numpy_call(self, node: Any, callee: Any) -> Any:
        """Mend the arguments of a call to a library or a method, and give any call that must replace it."""
        owner, name = self._defined(node.func, "value"), self._defined(node.func, "attr")
        is_method = callee is None and name is not None
        name = name if is_method else getattr(callee, "__name__", "")
        in_numpy = callee is not None and (callee is getattr(np, name, None) or callee is np.linalg.norm)
        if in_numpy or (is_method and name == "astype"):
            node.args = [self._as_dtype(each) for each in node.args]
            node.kws = [(keyword, self._as_dtype(each)) for keyword, each in node.kws]
        if in_numpy and name in JOINING and node.args:
            if items := self._as_tuple(node.args[0]) or self._defined(node.args[0], "items"):
                joined = ir.Expr.build_tuple([self._as_array(each) for each in items], node.loc)
                node.args[0] = self._assigned(joined)
        elif in_numpy:
            if name in SIZES_FROM and len(node.args) > SIZES_FROM[name]:
                self._as_tuple(node.args[SIZES_FROM[name]])
            first = int(callee is np.array)
            if first and node.args and self._defined(node.args[0], "op") == "build_list":
                node.args[0] = self._as_array(node.args[0])
                if len(node.args) == 1 and not node.kws:
                    return node.args[0]
            node.args[first:] = map(self._as_array, node.args[first:])
        if (
            is_method
            and name == "outer"
            and isinstance(ufunc := flows.constant_of(self.function, owner), np.ufunc)
        ):
            first, second = map(self._as_array, node.args)
            return self._call(ufunc, self._called(idioms.column, first), self._called(idioms.row, second))
        arguments, keywords = [owner] * is_method + list(node.args), dict(node.kws)
        if callee is np.array and "dtype" in keywords:
            arguments.append(keywords.pop("dtype"))
        # A callee, such as a ctypes function, may not be hashable.
        for (function, count), idiom in idioms.FUNCTIONS.items():
            if function is callee and count == len(arguments) and not keywords:
                return self._call(idiom, *arguments)
        if (in_numpy or is_method) and len(arguments) + len(keywords) > 1:
            return self._along_axis(name, arguments, keywords)
        return None

    def _along_axis(self, name: str, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if name not in axes.REDUCTIONS and name not in axes.ROWWISE:
            return None
        function = np.linalg.norm if name == "norm" else getattr(np, name)
        try:
            (_, array), *options = inspect.signature(function).bind(*arguments, **keywords).arguments.items()
        except TypeError:
            return None
        given = dict(options)
        if name in axes.ROWWISE:
            # The method `sort` works in place.
            fits = given.keys() == {"axis"} and (
                name != "sort" or self._defined(self.statement.value.func, "value") is not array
            )
            return self._call(axes.ROWWISE[name], array, given["axis"]) if fits else None
        keeps = flows.constant_of(self.function, given["keepdims"]) if "keepdims" in given else False
        if keeps is None or not given.keys() <= {"axis", "ddof", "keepdims"}:
            return None
        axis, ddof = given.get("axis") or self._number(None), given.get("ddof") or self._number(0)
        return self._call(axes.REDUCTIONS[name], array, axis, ddof, self._number(bool(keeps) or None))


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

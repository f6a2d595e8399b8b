"""Going through a function in numba's IR, and putting new statements before its own."""

from collections.abc import Iterator
from typing import Any

from numba.core import ir
from numba.core.ir_utils import build_definitions


class Editor:
    """What is assigned goes before the statement that `_statements` has reached."""

    def __init__(self, function: Any) -> None:
        self.function = function

    def _statements(self) -> Iterator[Any]:
        for block in self.function.blocks.values():
            statements, block.body = block.body, []
            for statement in statements:
                self.block, self.statement = block, statement
                yield statement
                block.body.append(statement)
        self.function._definitions = build_definitions(self.function.blocks)

    def _assigned(self, value: Any) -> Any:
        variable = self.block.scope.redefine("$rewritten", self.statement.loc)
        self.block.body.append(ir.Assign(value, variable, self.statement.loc))
        return variable

    def _call(self, helper: Any, *arguments: Any) -> Any:
        named = self._assigned(ir.Global(helper.__name__, helper, self.statement.loc))
        return ir.Expr.call(named, arguments, (), self.statement.loc)

    def _called(self, helper: Any, *arguments: Any) -> Any:
        return self._assigned(self._call(helper, *arguments))

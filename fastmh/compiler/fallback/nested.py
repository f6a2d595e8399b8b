"""A lambda or inner function that is passed to a helper or to `quad`, which numba itself refuses.

It becomes one more captured function. Its table is on the stack, and holds the address of the outer
function's table and the local variables that it uses, as they are when it is passed.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from numba.core import cgutils, ir, types
from numba.core.imputils import impl_ret_borrowed, lower_constant
from numba.core.ir_utils import build_definitions, get_definition, guard
from numba.extending import intrinsic, models, register_model

from fastmh.backend.table import WORD, Reader, digest
from fastmh.compiler.bytecode import usage_of
from fastmh.compiler.fallback.flows import field_of


class _OnStack(Reader):
    """One member of the table. The first leads on to the outer table, where `outer` reads."""

    def __init__(self, layout: Any, index: int, outer: Any = None) -> None:
        self.layout, self.index, self.outer = layout, index, outer
        self.key, self.width = f"{layout}[{index}]{outer and outer.key}", 0
        if hasattr(outer, "constant"):
            self.constant = outer.constant

    def numba_type(self, context: Any) -> Any:
        return self.outer.numba_type(context) if self.outer else self.layout[self.index]

    def read(self, context: Any, builder: Any, words: Any) -> Any:
        members = builder.bitcast(words, context.get_value_type(self.layout).as_pointer())
        value = builder.load(cgutils.gep_inbounds(builder, members, 0, self.index))
        if self.outer:
            return self.outer.read(context, builder, value)
        return impl_ret_borrowed(context, builder, self.layout[self.index], value)


class _Recipe(types.Dummy):
    """`local` names the members after the first. `make` gives a function's type, from its variables."""

    def __init__(self, code: Any, outer: Any, local: list[tuple[str, str]], make: Callable[..., Any]) -> None:
        self.code, self.outer, self.local, self.make = code, outer, local, make
        super().__init__(digest(f"{outer.key}{usage_of(code).digest}{local}"))

    def function_type(self, layout: Any) -> Any:
        inherited = {
            (where, name): _OnStack(layout, 0, reader)
            for (where, name), reader in self.outer.children().items()
            if where == "global" or (where == "cell" and name in self.code.co_freevars)
        }
        own = {name: _OnStack(layout, index) for index, name in enumerate(self.local, 1)}
        return self.make(self.code, digest(f"{self}{layout}"), inherited | own)


register_model(_Recipe)(models.OpaqueModel)
lower_constant(_Recipe)(lambda context, builder, kind, value: context.get_dummy_value())


@intrinsic
def _enclose(typer: Any, recipe: Any, members: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once_value(builder, values[1]), WORD.as_pointer())

    layout = types.unliteral(members)
    return recipe.function_type(layout)(recipe, layout), emit


@intrinsic
def _keep(typer: Any, members: Any) -> Any:
    """numba frees an array after its last use, and does not see those through the table."""
    return types.none(members), lambda context, builder, sig, values: context.get_dummy_value()


def lift(
    function: Any, outer: Any, table: Any, takes: Callable[[Any], bool], make: Callable[..., Any]
) -> None:
    """Rewrite the calls in numba's IR whose callee `takes` functions. `table` is the outer one's variable."""
    lifted = []

    def definition(variable: Any) -> Any:
        return guard(get_definition, function, variable)

    def assigned(value: Any) -> Any:
        block.body.append(ir.Assign(value, block.scope.redefine("$nested", place), place))
        return block.body[-1].target

    def called(helper: Any, *arguments: Any) -> Any:
        return assigned(ir.Expr.call(assigned(ir.Global("helper", helper, place)), arguments, (), place))

    def enclosed(variable: Any) -> Any:
        made = definition(variable)
        if field_of(made, "op") != "make_function":
            return variable
        code, local = made.code, {}
        for name, cell in zip(
            code.co_freevars, definition(made.closure).items if made.closure else (), strict=True
        ):
            # A local variable is read at the call, since it may have changed after the function was made.
            source = function._definitions[cell.name][0] if cell.is_temp else cell
            if ("cell", name) not in outer.children() or isinstance(source, ir.Var):
                local["cell", name] = enclosed(source if isinstance(source, ir.Var) else cell)
        if made.defaults is not None:
            defaults = made.defaults if isinstance(made.defaults, tuple) else definition(made.defaults).items
            names = code.co_varnames[: code.co_argcount]
            local |= {
                ("default", name): each for name, each in zip(names[::-1], defaults[::-1], strict=False)
            }
        lifted.append(made)
        held.append(assigned(ir.Expr.build_tuple([table, *local.values()], place)))
        recipe = _Recipe(code, outer, list(local), make)
        return called(
            _enclose, assigned(ir.Global("recipe", SimpleNamespace(_numba_type_=recipe), place)), held[-1]
        )

    for block in function.blocks.values():
        statements, block.body = block.body, []
        for statement in statements:
            call, place = getattr(statement, "value", None), statement.loc
            held: list[Any] = []
            if isinstance(call, ir.Expr) and call.op == "call" and takes(call.func):
                call.args = list(map(enclosed, call.args))
                call.kws = [(name, enclosed(each)) for name, each in call.kws]
            block.body.append(statement)
            for members in held:
                called(_keep, members)
    for block in function.blocks.values():
        for statement in block.find_insts(ir.Assign):
            if any(statement.value is each for each in lifted):
                statement.value = ir.Const(None, statement.loc)
    function._definitions = build_definitions(function.blocks)

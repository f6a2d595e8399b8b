"""A captured function as numba sees it: code that reads all its data from a table.

Functions, partials and objects are all the same pointer to that table at run time. What each one is, is in
its type. So new data needs no new compilation, and every block can have its own scratch arrays.
"""

import contextlib
import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
from numba.core import compiler, ir, types
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.errors import TypingError
from numba.core.ir_utils import build_definitions, get_definition, guard
from numba.core.registry import cpu_target
from numba.core.typed_passes import NativeLowering
from numba.core.typing.templates import Signature
from numba.core.untyped_passes import InlineClosureLikes
from numba.extending import intrinsic, lower_builtin, register_model

from fastmh.backend.table import (
    WORD,
    Blocked,
    Entry,
    Reader,
    Struct,
    TableType,
    WordPointerModel,
    constant_entry,
    digest,
    entry,
)
from fastmh.compiler.capture import Capture, Part, describe
from fastmh.compiler.clone import bare_function, bound_arguments, set_variables
from fastmh.compiler.fallback import alarms, flows, nested
from fastmh.compiler.fallback.dicts import DictsLikeTheState
from fastmh.compiler.fallback.passes import LoweringWithShortcuts, Rewriter
from fastmh.compiler.fallback.substitutes import SubstituteType, substitute_entry
from fastmh.compiler.fallback.syntax import plainer
from fastmh.compiler.handlers import without_handlers
from fastmh.compiler.precision import Need
from fastmh.compiler.scipy.table import substitute_for
from fastmh.simd.options import KERNEL_OPTIONS

TABLE, OPTIONS = "$table", "$options"
PACKAGE = str(Path(__file__).parents[2]) + os.sep
MOST_SPREAD = 64  # elements of an array that `*` turns into arguments
USER_OPTIONS = {
    **KERNEL_OPTIONS,
    "nopython": True,
    "boundscheck": True,
    "forceinline": True,
}


class NotCompilable(Exception):
    """numba refused a user's function. `cause` is numba's own error, and `code` the code at fault."""

    def __init__(self, code: Any, cause: BaseException) -> None:
        super().__init__(code, cause)
        self.code, self.cause = code, cause


class _Leaf(Reader):
    """Data at a fixed place in the table."""

    def __init__(self, reader: Reader, offset: int) -> None:
        self.reader, self.offset, self.key, self.width = reader, offset, reader.key, 0

    def numba_type(self, context: Any) -> Any:
        return self.reader.numba_type(context)

    def read(self, context: Any, builder: Any, words: Any) -> Any:
        return self.reader.read(context, builder, builder.gep(words, [WORD(self.offset)]))


class _Composite(Struct):
    """A part with children, all of which are read from the same pointer."""

    def __init__(self, part: Part, key: str, checks_stores: bool) -> None:
        self.checks_stores = checks_stores
        self.kind, self.value, self.key, self.width = part.kind, part.value, key, 0
        self.index = {name: index for index, name in enumerate(part.children)}
        self.parts, self.offsets = [], [0] * len(part.children)
        self.compiled: dict[tuple[Any, ...], Any] = {}

    def numba_type(self, context: Any) -> Any:
        if self.kind != "sequence":
            return CapturedType(self)
        kinds = [part.numba_type(context) for part in self.parts]
        return types.BaseTuple.from_types(kinds, self.value if hasattr(self.value, "_fields") else None)

    def read(self, context: Any, builder: Any, words: Any) -> Any:
        return super(Struct, self).read(context, builder, words) if self.kind == "sequence" else words

    def children(self) -> dict[Any, Any]:
        return dict(zip(self.index, self.parts, strict=True))

    def bind(self, positional: list[Any], keywords: dict[str, Any]) -> tuple["_Composite", list[Any]]:
        """The plain function behind this callable, and a reader or a given value for each parameter."""
        children = self.children()
        if self.kind == "object" and isinstance(children.get("__call__"), _Composite):
            return children["__call__"].bind(positional, keywords)
        if self.kind == "partial" and isinstance(children["<function>"], _Composite):
            function, leading, named = bound_arguments(children)
            return function.bind(leading + positional, named | keywords)
        if self.kind != "function":
            raise TypingError("this object cannot be called from compiled code")
        shell = bare_function(self.value)
        set_variables(shell, children)
        try:
            bound = inspect.signature(shell).bind(*positional, **keywords)
        except TypeError as error:
            raise TypingError(f"{self.value.co_name}: {error}") from None
        bound.apply_defaults()
        return self, list(bound.arguments.values())

    def lacking(self, given: int, keywords: list[str]) -> int:
        """How many positional arguments a call needs beyond those given, or 0 if it takes any number."""
        fitting = []
        for count in range(MOST_SPREAD + 1):
            with contextlib.suppress(TypingError):
                self.bind([None] * (given + count), dict.fromkeys(keywords))
                fitting.append(count)
        return 0 if not fitting or fitting[-1] == MOST_SPREAD else fitting[0]

    def compile(self, kinds: tuple[Any, ...], need: Need) -> Any:
        key = kinds, need
        if key not in self.compiled:
            self.compiled[key] = TypingError("recursive functions are not compiled")
            try:
                self.compiled[key] = _compile(self, kinds, need)
            except NotCompilable as error:
                self.compiled[key] = error
            except Exception as error:
                self.compiled[key] = NotCompilable(self.value, error)
            except BaseException:
                # numba keeps this object, so after Ctrl-C the next call would take the function as recursive.
                del self.compiled[key]
                raise
        if isinstance(self.compiled[key], Exception):
            raise self.compiled[key]
        return self.compiled[key]


class CapturedType(TableType, types.Callable):
    """`keywords` are those of one call, which its lowering needs. `need` is what is needed of its result."""

    fields: _Composite

    def __init__(self, fields: _Composite, keywords: tuple[str, ...] = (), need: Need = Need.EXACT) -> None:
        self.fields, self.keywords, self.need = fields, keywords, need
        types.Type.__init__(self, f"Captured({fields.key}{keywords or ''}, {need.name})")

    def smooth(self) -> "CapturedType":
        """The same function, for a caller that needs no exact rounding."""
        return CapturedType(self.fields, need=Need.SMOOTH)

    def resolve(self, context: Any, kinds: tuple[Any, ...]) -> tuple[Any, list[Any]]:
        """The compiled function, and its arguments as readers, positions in `kinds`, and tuples of those."""
        count = len(kinds) - len(self.keywords)
        function, arguments = self.fields.bind(
            list(range(count)), {name: count + i for i, name in enumerate(self.keywords)}
        )

        def kind_of(argument: Any) -> Any:
            if isinstance(argument, tuple):
                return types.BaseTuple.from_types([kind_of(each) for each in argument])
            if isinstance(argument, dict):
                raise TypingError("**keywords are not compiled")
            return kinds[argument] if isinstance(argument, int) else argument.numba_type(context)

        return function.compile(tuple(map(kind_of, arguments)), self.need), arguments

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Signature:
        kws = dict(kws)
        site, kinds = (
            CapturedType(self.fields, tuple(kws), self.need),
            tuple(map(types.unliteral, (*args, *kws.values()))),
        )
        names = [f"_{position}" for position in range(len(args))] + list(kws)
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        return Signature(
            site.resolve(context, kinds)[0].signature.return_type, kinds, site, inspect.Signature(parameters)
        )

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, sig: Any) -> Any:
        return CapturedType


register_model(CapturedType)(WordPointerModel)


@lower_builtin(CapturedType, CapturedType, types.VarArg(types.Any))
def _lower_call(context: Any, builder: Any, sig: Any, values: Any) -> Any:
    (site, *kinds), (table, *given) = sig.args, values
    compiled, arguments = site.resolve(context.typing_context, tuple(kinds))

    def value_of(argument: Any, kind: Any) -> Any:
        if isinstance(argument, tuple):
            return context.make_tuple(
                builder, kind, [value_of(*pair) for pair in zip(argument, kind, strict=True)]
            )
        return given[argument] if isinstance(argument, int) else argument.read(context, builder, table)

    context.add_linking_libs([compiled.library])
    passed = [value_of(*pair) for pair in zip(arguments, compiled.signature.args, strict=False)]
    return context.call_internal(builder, compiled.fndesc, compiled.signature, [*passed, table])


def _needing(need: Need) -> Any:
    """In compiled code, this gives the version of a user's function whose result meets that need."""

    @intrinsic
    def needing(typer: Any, function: Any) -> Any:
        kind = CapturedType(function.fields, need=need)
        return kind(function), lambda context, builder, sig, values: values[0]

    return needing


# They are all made now, since numba only knows the intrinsics that exist when a compilation begins.
_NEEDING = {need: _needing(need) for need in Need}


class _InTable:
    """Stands in a function's globals or cells for a variable that is read from the table."""

    def __init__(self, name: tuple[str, str]) -> None:
        self.name = name


@register_pass(mutates_CFG=False, analysis_only=False)
class _ReadFromTable(FunctionPass):
    """Give the function the table as a last argument, and turn its variables into attributes of that."""

    _name = "fastmh_read_from_table"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        function = state.func_ir
        first = function.blocks[min(function.blocks)]
        table = first.scope.define(TABLE, first.loc)
        for block in function.blocks.values():
            for assignment in block.find_insts(ir.Assign):
                value = assignment.value
                if isinstance(value, ir.Global | ir.FreeVar) and isinstance(value.value, _InTable):
                    assignment.value = ir.Expr.getattr(table, ":".join(value.value.name), value.loc)
        first.body.insert(0, ir.Assign(ir.Arg(TABLE, function.arg_count, first.loc), table, first.loc))
        function.arg_names, function.arg_count = (*function.arg_names, TABLE), function.arg_count + 1
        state.args, state.nargs = (*state.args, function.func_id.func.__globals__[TABLE]), function.arg_count
        function._definitions = build_definitions(function.blocks)
        return True


@register_pass(mutates_CFG=False, analysis_only=False)
class _Rewrite(FunctionPass):
    _name = "fastmh_rewrite"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        function = state.func_ir
        namespace = function.func_id.func.__globals__
        need, outer = namespace[OPTIONS]
        checks_stores = outer.checks_stores

        def kind_of(variable: Any) -> Any:
            """Its type, if it is an argument or is read from the table."""
            found = guard(get_definition, function, variable)
            if isinstance(found, ir.Arg):
                return state.args[found.index]
            owner = kind_of(found.value) if getattr(found, "op", None) == "getattr" else None
            return owner.field_type(state.typingctx, found.attr) if isinstance(owner, TableType) else None

        def takes_functions(callee: Any) -> bool:
            is_ours = isinstance(kind_of(callee), CapturedType | SubstituteType)
            return is_ours or substitute_for(flows.constant_of(function, callee)) is not None

        def inner_type(code: Any, key: str, variables: dict[Any, Reader]) -> CapturedType:
            inner = _Composite(Part(0, "function", code, cast(Any, variables)), key, checks_stores)
            inner.parts = list(variables.values())
            return CapturedType(inner)

        table = function.blocks[min(function.blocks)].body[0].target
        nested.lift(function, outer, table, takes_functions, inner_type)
        calls = (call for block in function.blocks.values() for call in block.find_exprs("call"))
        helpers = {call.func.name for call in calls if isinstance(kind_of(call.func), CapturedType)}
        # fastmh's own wrappers pass on the need of their result. All that they compare is an energy with a
        # random threshold, and that needs no exact rounding.
        ours = function.func_id.code.co_filename.startswith(PACKAGE)
        rewriter = Rewriter(
            function, need, helpers, lambda each: _NEEDING[need if ours else each], checks_stores
        )
        if ("global", alarms.ALARMS) in outer.index and not ours:
            alarms.watch(
                function, table, lambda callee: callee.name not in helpers and takes_functions(callee)
            )
        rewriter.run()
        return True


class _Pipeline(compiler.CompilerBase):
    def define_pipelines(self) -> list[Any]:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.add_pass_after(_ReadFromTable, InlineClosureLikes)
        passes.add_pass_after(_Rewrite, _ReadFromTable)
        passes.add_pass_after(DictsLikeTheState, _Rewrite)
        passes.passes = [
            (LoweringWithShortcuts if each is NativeLowering else each, text) for each, text in passes.passes
        ]
        passes.finalize()
        return [passes]


def _compile(function: _Composite, kinds: tuple[Any, ...], need: Need) -> Any:
    children = function.children()
    variables = Struct({":".join(name): reader for name, reader in children.items()})
    variables.key = function.key + ":variables"
    constants = {name: getattr(reader, "constant", reader) for (_, name), reader in children.items()}
    code, helpers = plainer(function.value, constants)
    clone = bare_function(without_handlers(code))
    clone.__globals__.update(helpers)
    set_variables(
        clone, {name: getattr(reader, "constant", _InTable(name)) for name, reader in children.items()}
    )
    clone.__globals__[TABLE] = TableType(variables)
    clone.__globals__[OPTIONS] = need, function
    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(flags, USER_OPTIONS)
    flags.no_compile = flags.nrt = True
    contexts = cpu_target.typing_context, cpu_target.target_context
    return compiler.compile_extra(*contexts, clone, kinds, None, flags, {}, pipeline_class=_Pipeline)


class _Call(Reader):
    """The table as a whole: a pair of the function and its arguments."""

    def __init__(self, function: Reader, args: Reader, key: str, width: int, capture: Capture) -> None:
        self.pair, self.key, self.width, self.portable = (function, args), key, width, capture.portable
        self.need = Need.UNFUSED if capture.gives_state else Need.SMOOTH

    def numba_type(self, context: Any) -> Any:
        function, args = (each.numba_type(context) for each in self.pair)
        if isinstance(function, CapturedType):
            function = CapturedType(function.fields, need=self.need)
        return types.Tuple([function, args])

    def read(self, context: Any, builder: Any, words: Any) -> Any:
        values = [each.read(context, builder, words) for each in self.pair]
        return context.make_tuple(builder, self.numba_type(context.typing_context), values)


def closure_entry(
    capture: Capture, written: frozenset[int], scratch: Callable[..., Blocked], extras: Mapping[str, Blocked]
) -> Entry:
    """A kernel argument `f` that is called as `f[0](*inputs, *f[1])`.

    Arrays are read-only, except that each block gets its own copy of those that are `written`. Every function
    has the `extras` as further globals.
    """
    variable = capture.variable_integers()
    parts = [
        Part(each.index, "number", int(each.value)) if each.index in variable else each
        for each in capture.parts
    ]
    structure = digest(repr(list(map(describe, parts)))) if variable else capture.key
    key = f"{structure}{sorted(written)}{capture.gives_state}{capture.checks_stores}{list(extras)}"
    readers: dict[int, Any] = {}
    words: list[Any] = []
    entries = []
    for part in parts:
        if part.substitute:
            entries.append(substitute_entry(part.substitute))
            readers[part.index] = _Leaf(entries[-1].reader, len(words))
            words += entries[-1].words
        elif part.kind in ("fixed", "foreign"):
            readers[part.index] = _Leaf(constant_entry(part.value).reader, 0)
            readers[part.index].constant = part.value
        elif part.kind in ("number", "array"):
            entries.append(entry(_data(part, part.index in written, scratch)))
            readers[part.index] = _Leaf(entries[-1].reader, len(words))
            words += entries[-1].words
        else:
            readers[part.index] = _Composite(part, f"{key}:{part.index}", capture.checks_stores)
    for part in capture.parts:
        if isinstance(readers[part.index], _Composite):
            readers[part.index].parts = [readers[child.index] for child in part.children.values()]
    for name, array in extras.items():
        entries.append(entry(array))
        for function in (readers[part.index] for part in capture.of_kind("function")):
            function.index["global", name] = len(function.parts)
            function.parts.append(_Leaf(entries[-1].reader, len(words)))
        words += entries[-1].words
    whole = _Call(readers[capture.function.index], readers[capture.args.index], key, len(words), capture)
    return Entry(whole, words, (entries, capture))


def _data(part: Part, written: bool, scratch: Callable[..., Blocked]) -> Any:
    if part.kind == "number":
        return np.complex128(part.value) if isinstance(part.value, complex) else part.value
    array = np.asarray(part.value).view()
    if written:
        private = scratch(array.shape, array.dtype)
        private[...] = array
        return private
    array.flags.writeable = False
    return array

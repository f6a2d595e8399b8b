"""The substitutes for SciPy's functions and objects in numba's code. At run time each is just its numbers."""

import functools
import inspect
import operator
from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.core.errors import TypingError
from numba.core.imputils import impl_ret_borrowed, lower_constant, lower_getattr_generic
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import AttributeTemplate, Signature, infer_getattr
from numba.extending import lower_builtin, models, overload, register_model, typeof_impl

from fastmh.backend.table import Entry, Reader, entry
from fastmh.compiler.fallback import elementwise
from fastmh.compiler.graph import NotRecordable
from fastmh.compiler.scipy.substitute import Family, Method, Substitute, bind
from fastmh.simd.options import KERNEL_OPTIONS


class _Given:
    """An argument's place among an object's numbers and then those of the call."""

    def __init__(self, place: int) -> None:
        self.place = place


class SubstituteType(types.Callable):
    """`keywords` are those of one call, which its lowering needs."""

    def __init__(self, family: Family, numbers: Any, method: str = "__call__", keywords: Any = ()) -> None:
        self.family, self.numbers, self.method, self.keywords = family, tuple(numbers), method, keywords
        super().__init__(
            f"{family.name}{self.numbers or ''}.{method}{keywords or ''}".removesuffix(".__call__")
        )

    def resolve(self, context: Any, given: tuple[Any, ...]) -> "_Call":
        method, kinds = self.family.methods.get(self.method), (*self.numbers, *given)
        places, count = list(map(_Given, range(len(kinds)))), len(kinds) - len(self.keywords)
        if method is None:
            raise TypingError(f"{self.family.name} cannot be called")
        try:
            arguments = bind(
                method.define, *places[:count], **dict(zip(self.keywords, places[count:], strict=True))
            )
        except TypeError as error:
            raise TypingError(
                f"{self.family.name} is not compiled when called in this way: {error}"
            ) from None
        return _Call(context, method, arguments, kinds)

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Signature:
        kws = dict(kws)
        site = SubstituteType(self.family, self.numbers, self.method, tuple(kws))
        options = types.StringLiteral | types.BooleanLiteral
        kinds = tuple(
            each if isinstance(each, options) else types.unliteral(each) for each in (*args, *kws.values())
        )
        names = [f"_{position}" for position in range(len(args))] + list(kws)
        parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
        return Signature(site.resolve(context, kinds).result, kinds, site, inspect.Signature(parameters))

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, sig: Any) -> Any:
        return SubstituteType


@register_model(SubstituteType)
class _Model(models.StructModel):
    def __init__(self, manager: Any, kind: SubstituteType) -> None:
        super().__init__(manager, kind, [(f"number{i}", each) for i, each in enumerate(kind.numbers)])


def _packed(context: Any, builder: Any, kind: SubstituteType, numbers: Any) -> Any:
    packed = context.get_constant_undef(kind)
    for index, number in enumerate(numbers):
        packed = builder.insert_value(packed, number, index)
    return packed


@functools.cache
def _compiled(method: Method, options: tuple[Any, ...], kinds: tuple[Any, ...]) -> Any:
    assert method.compiled
    try:
        function = method.compiled(*options)
    except NotRecordable as reason:
        raise TypingError(str(reason)) from None
    dispatcher = CPUDispatcher(function, targetoptions={**KERNEL_OPTIONS, "nopython": True, "_nrt": True})
    dispatcher.compile(kinds)
    return dispatcher.overloads[kinds]


def _as_array(values: Any) -> Any:
    return np.asarray(values)


class _Call:
    """`arguments` has a `_Given` or a default for each parameter, and `given` has the types of the former."""

    def __init__(self, context: Any, method: Method, arguments: list[Any], given: tuple[Any, ...]) -> None:
        self.method, self.arguments, self.given = method, arguments, given
        options, self.kinds = [], []
        for each in arguments:
            kind = given[each.place] if isinstance(each, _Given) else context.resolve_value_type(each)
            value = getattr(kind, "literal_value", None) if isinstance(each, _Given) else each
            if isinstance(kind, types.List) or (
                method.compiled is None and isinstance(kind, types.BaseTuple)
            ):
                kind = context.resolve_function_type(
                    context.resolve_value_type(np.asarray), (kind,), {}
                ).return_type
            elif hasattr(kind, "smooth"):
                kind = kind.smooth()
            # A string only chooses the code, so it is not passed on.
            self.kinds.append(types.none if isinstance(value, str) else types.unliteral(kind))
            options.append(value if isinstance(value, str | bool) or kind == types.none else kind)
        if method.compiled is not None:
            self.compiled = _compiled(method, tuple(options), tuple(self.kinds))
            self.returned = self.compiled.signature.return_type
        elif method.makes is not None:
            self.returned = types.Tuple(self.kinds)
        else:
            self.returned = elementwise.result_type(self.kinds)
        self.result = SubstituteType(method.makes, self.returned) if method.makes else self.returned

    def emit(self, context: Any, builder: Any, given: list[Any]) -> Any:
        values, temporaries = [], []
        for each, kind in zip(self.arguments, self.kinds, strict=True):
            if kind == types.none:
                values.append(context.get_dummy_value())
            elif not isinstance(each, _Given):
                values.append(context.get_constant_generic(builder, kind, each))
            elif isinstance(kind, types.Array) and kind != self.given[each.place]:
                sig = kind(self.given[each.place])
                values.append(context.compile_internal(builder, _as_array, sig, [given[each.place]]))
                temporaries.append((kind, values[-1]))
            else:
                values.append(given[each.place])
        if self.method.compiled is not None:
            context.add_linking_libs([self.compiled.library])
            result = context.call_internal(builder, self.compiled.fndesc, self.compiled.signature, values)
        elif self.method.makes is not None:
            result = impl_ret_borrowed(
                context, builder, self.returned, context.make_tuple(builder, self.returned, values)
            )
        else:
            result = elementwise.emit(
                self.method.define, context, builder, self.returned(*self.kinds), values
            )
        for kind, value in temporaries:
            context.nrt.decref(builder, kind, value)
        if self.method.makes is None:
            return result
        return _packed(
            context, builder, self.result, cgutils.unpack_tuple(builder, result, len(self.returned))
        )


@lower_builtin(SubstituteType, SubstituteType, types.VarArg(types.Any))
def _lower_call(context: Any, builder: Any, sig: Any, values: Any) -> Any:
    (site, *kinds), (packed, *given) = sig.args, values
    numbers = cgutils.unpack_tuple(builder, packed, len(site.numbers))
    return site.resolve(context.typing_context, tuple(kinds)).emit(context, builder, [*numbers, *given])


@infer_getattr
class _Attribute(AttributeTemplate):
    key = SubstituteType

    def generic_resolve(self, owner: SubstituteType, name: str) -> Any:
        if name == "__call__":
            return None  # numba looks for this before it asks the type itself
        if name not in owner.family.methods:
            raise TypingError(f"{owner.family.name}.{name} is not compiled")
        bound = SubstituteType(owner.family, owner.numbers, name)
        return bound.resolve(self.context, ()).result if owner.family.methods[name].is_property else bound


@lower_getattr_generic(SubstituteType)
def _read_attribute(context: Any, builder: Any, owner: SubstituteType, packed: Any, name: str) -> Any:
    if owner.family.methods[name].is_property:
        return _lower_call(
            context, builder, types.none(SubstituteType(owner.family, owner.numbers, name)), [packed]
        )
    return impl_ret_borrowed(context, builder, owner, packed)


def _has(kind: Any, method: str) -> bool:
    return isinstance(kind, SubstituteType) and method in kind.family.methods


@overload(operator.matmul)
def _matmul(a, b):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    if _has(a, "__matmul__"):
        return lambda a, b: a.__matmul__(b)
    return (lambda a, b: b.__rmatmul__(a)) if _has(b, "__rmatmul__") else None


@overload(operator.mul)
def _mul(a, b):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202
    if _has(a, "__mul__"):
        return lambda a, b: a.__mul__(b)
    return (lambda a, b: b.__rmul__(a)) if _has(b, "__rmul__") else None


# A function that is read from a module has no numbers, and is a constant.
typeof_impl.register(Substitute)(lambda value, _: SubstituteType(value.family, (), value.method))
lower_constant(SubstituteType)(lambda context, builder, kind, value: _packed(context, builder, kind, ()))


class _Numbers(Reader):
    def __init__(self, substitute: Substitute, numbers: Reader) -> None:
        self.family, self.method, self.numbers = substitute.family, substitute.method, numbers
        self.key, self.width = f"{self.family.name}.{self.method}{numbers.key}", numbers.width

    def numba_type(self, context: Any) -> Any:
        return SubstituteType(self.family, self.numbers.numba_type(context), self.method)

    def read(self, context: Any, builder: Any, words: Any) -> Any:
        kind = self.numba_type(context.typing_context)
        numbers = cgutils.unpack_tuple(builder, self.numbers.read(context, builder, words), len(kind.numbers))
        return _packed(context, builder, kind, numbers)


def substitute_entry(substitute: Substitute) -> Entry:
    """Its numbers go in the table, so new ones need no compiling."""
    numbers = entry(substitute.numbers)
    return Entry(_Numbers(substitute, numbers.reader), numbers.words, numbers)

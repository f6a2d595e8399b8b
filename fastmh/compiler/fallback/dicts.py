"""States that are dicts, for numba. The keys are compiled in, and the values are a tuple.

numba's own dicts hold one type of value, and hash a string at each look-up.
"""

import copy
import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

from numba.core import cgutils, ir, types
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.datamodel import models
from numba.core.errors import TypingError
from numba.core.imputils import impl_ret_borrowed
from numba.core.ir_utils import get_definition, guard
from numba.experimental import structref
from numba.extending import intrinsic, make_attribute_wrapper, overload, overload_method, register_model

from fastmh.compiler.capture import primitive
from fastmh.compiler.fallback.editing import Editor
from fastmh.compiler.fallback.flows import constant_of, field_of
from fastmh.compiler.fallback.generic import INLINING
from fastmh.simd.options import by_type

LITERALLY = {"prefer_literal": True, "strict": False, "jit_options": INLINING}


class Frozen(types.Type):
    """What an energy gets. It costs nothing to make."""

    def __init__(self, keys: tuple[str, ...], entries: Any) -> None:
        self.keys, self.entries = keys, entries
        super().__init__(f"Frozen({keys}, {entries})")


@register_model(Frozen)
class _FrozenModel(models.StructModel):
    def __init__(self, manager: Any, kind: Frozen) -> None:
        super().__init__(manager, kind, [("entries", kind.entries)])


make_attribute_wrapper(Frozen, "entries", "entries")


@structref.register
class Editable(types.StructRef):
    """What a move gets, and any copy. It is allocated, so that a change shows under all its names."""

    def __init__(self, keys: tuple[str, ...], entries: Any) -> None:
        super().__init__([("entries", entries)])
        self.keys, self.entries, self.name = keys, entries, f"Editable({keys}, {entries})"


DICTS = (Frozen, Editable)


def _written(parameters: str, *lines: str, **constants: Any) -> Any:
    """A function with these lines, for a body that depends on the keys."""
    namespace = {"named": named, "structref": structref, **constants}
    exec("\n    ".join([f"def body({parameters}):", *lines]), namespace)
    return namespace["body"]


def _tuple(items: Any) -> str:
    return f"({''.join(f'{each}, ' for each in items)})"


def _strings(kind: Any) -> tuple[str, ...] | None:
    literal = all(isinstance(each, types.StringLiteral) for each in kind)
    return tuple(each.literal_value for each in kind) if literal else None


@primitive
def named(keys: tuple[str, ...], values: tuple[Any, ...]) -> dict[str, Any]:
    return dict(zip(keys, values, strict=True))


@intrinsic(prefer_literal=True)
def _frozen(typer: Any, keys: Any, values: Any) -> Any:
    kind = Frozen(_strings(keys) or (), types.Tuple([types.unliteral(each) for each in values]))

    def emit(context: Any, builder: Any, sig: Any, given: Any) -> Any:
        made = cgutils.create_struct_proxy(kind)(context, builder)
        made.entries = context.cast(builder, given[1], values, kind.entries)
        return impl_ret_borrowed(context, builder, kind, made._getvalue())

    return kind(keys, values), emit


@overload(named, **LITERALLY)
def _named(keys: Any, values: Any) -> Any:
    return None if _strings(keys) is None else lambda keys, values: _frozen(keys, values)


@primitive
def values_of(state: Any, keys: tuple[str, ...]) -> tuple[Any, ...]:
    """A dict's values in the order of these keys, which must be all that it has."""
    if not isinstance(state, Mapping) or state.keys() != set(keys):
        found = list(state) if isinstance(state, Mapping) else state
        raise ValueError(f"a move or gradient gave {found!r:.80}; it must give a dict with the keys {keys}")
    return tuple(state[key] for key in keys)


@overload(values_of, **LITERALLY)
def _values_of(state: Any, keys: Any) -> Any:
    found = _strings(keys)
    return found and _written("state, keys", f"return {_tuple(f'state[{key!r}]' for key in found)}")


def _as_dict(state: Any) -> Any:
    """Stands for `dict(state)`, which numba has its own meaning for."""
    return dict(state)


def _serves(*uses: Any) -> Callable[[Any], None]:
    """Decorates what chooses, from the types, the body of these functions and methods for such a dict."""

    def register(choose: Any) -> None:
        @functools.wraps(choose)
        def if_dict(p: Any, *others: Any) -> Any:
            return choose(p, *others) if isinstance(p, DICTS) else None

        choose.__annotations__ = {}
        for use in uses:
            for kind in DICTS if isinstance(use, str) else ():
                overload_method(kind, use, prefer_literal=True, jit_options=INLINING)(if_dict)
            if callable(use):
                overload(use, **LITERALLY)(if_dict)

    return register


@_serves("copy", copy.copy, _as_dict)
def _copy(p: Any) -> Any:
    lines = "made = structref.new(kind)", "made.entries = p.entries", "return made"
    return _written("p", *lines, kind=Editable(p.keys, p.entries))


@_serves(copy.deepcopy)
def _deep_copy(p: Any) -> Any:
    values = (
        f"p.entries[{i}]" + ".copy()" * isinstance(each, types.Array) for i, each in enumerate(p.entries)
    )
    return _written("p", f"return named({p.keys}, {_tuple(values)}).copy()")


def _by_key(p: Any, key: Any, parameters: str, line: Callable[[int], str]) -> Any:
    """A body that runs the `line` of the key's place. A key that varies needs values of one type."""
    if isinstance(key, types.StringLiteral) and key.literal_value in p.keys:
        return _written(parameters, line(p.keys.index(key.literal_value)))
    if isinstance(key, types.UnicodeType) and isinstance(p.entries, types.UniTuple):
        tests = (f"if key == {each!r}: {line(i)}" for i, each in enumerate(p.keys))
        return _written(parameters, *tests, "raise KeyError")
    return None


@_serves(operator.getitem)
def _get_item(p: Any, key: Any) -> Any:
    return _by_key(p, key, "p, key", lambda place: f"return p.entries[{place}]")


@_serves("get")
def _get(p: Any, key: Any, default: Any = None) -> Any:
    if not isinstance(key, types.StringLiteral):
        return None
    found = f"p[{key.literal_value!r}]" if key.literal_value in p.keys else "default"
    return _written("p, key, default=None", f"return {found}")


@_serves(operator.setitem)
def _set_item(p: Any, key: Any, value: Any) -> Any:
    def line(place: int) -> str:
        # An integer would cut off the fraction that Python's dict keeps.
        if isinstance(p.entries[place], types.Integer) and isinstance(value, types.Float):
            raise TypingError("an entry of the dict changes from an integer to a float")
        values = ("value" if i == place else f"p.entries[{i}]" for i in range(len(p.keys)))
        return f"p.entries = {_tuple(values)}; return"

    return _by_key(p, key, "p, key, value", line)


@_serves(operator.or_)
def _merged(p: Any, q: Any) -> Any:
    if not isinstance(q, DICTS):
        return None
    values = {key: f"{name}[{key!r}]" for name, each in (("p", p), ("q", q)) for key in each.keys}
    return _written("p, q", f"return named({tuple(values)}, {_tuple(values.values())}).copy()")


@_serves(operator.contains)
def _contains(p: Any, key: Any) -> Any:
    return _written("p, key", f"return key in {p.keys}")


@_serves(len)
def _length(p: Any) -> Any:
    return _written("p", f"return {len(p.keys)}")


@_serves("keys")
def _keys(p: Any) -> Any:
    return _written("p", f"return {_tuple(f'str({key!r})' for key in p.keys)}")


@_serves("values")
def _values(p: Any) -> Any:
    return _written("p", "return p.entries")


@_serves("items")
def _items(p: Any) -> Any:
    return _written("p", f"return {_tuple(f'(str({key!r}), p[{key!r}])' for key in p.keys)}")


@register_pass(mutates_CFG=False, analysis_only=False)
class DictsLikeTheState(FunctionPass):
    """In a function of such a dict, `{"a": 1, "b": 2}` and `dict(p, a=1)` make one."""

    _name = "fastmh_dicts_like_the_state"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        keys = {key for kind in state.args if isinstance(kind, DICTS) for key in kind.keys}
        if keys:
            _DictMaker(state.func_ir, keys).run()
        return bool(keys)


class _DictMaker(Editor):
    def __init__(self, function: Any, keys: set[str]) -> None:
        super().__init__(function)
        self.keys = keys

    def run(self) -> None:
        for statement in self._statements():
            if isinstance(statement, ir.Assign) and isinstance(statement.value, ir.Expr):
                self._rewrite(statement, statement.value)

    def _literal(self, items: Mapping[str, Any]) -> Any:
        loc = self.statement.loc
        sides = [self._assigned(ir.Const(key, loc)) for key in items], list(items.values())
        frozen = self._call(named, *(self._assigned(ir.Expr.build_tuple(each, loc)) for each in sides))
        return self._call(_as_dict, self._assigned(frozen))

    def _rewrite(self, statement: Any, node: Any) -> None:
        function, loc = self.function, statement.loc
        if node.op == "build_map":
            items = {constant_of(function, key): value for key, value in node.items}
            if items and items.keys() <= self.keys:
                statement.value = self._literal(items)
        elif node.op == "getiter" and field_of(guard(get_definition, function, node.value), "op") != "call":
            statement.value = ir.Expr.getiter(self._called(_iterated, node.value), loc)
        elif node.op == "call" and constant_of(function, node.func) is dict and not node.vararg:
            made = self._literal(dict(node.kws)) if node.args or node.kws else node
            for given in node.args:
                made = ir.Expr.binop(operator.or_, given, self._assigned(made), loc)
            statement.value = made


def _iterated(values: Any) -> Any:
    """What a loop over this runs through: for a dict, its keys."""
    return values


@by_type(_iterated)
def _iterated_over(values: Any) -> Any:
    return (lambda values: values.keys()) if isinstance(values, DICTS) else lambda values: values

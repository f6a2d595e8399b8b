"""The declared arguments of a kernel."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeAlias, TypeVar, dataclass_transform, get_origin

import numpy as np

from fastmh.backend.routine import Routine, addresses_of
from fastmh.backend.table import Entry, Struct, constant_entry, entry

Array: TypeAlias = np.ndarray
# In compiled code: a SIMD vector, and the four vectors that are the state of a random stream in each lane.
Vector: TypeAlias = Any
Streams: TypeAlias = Any

Value = TypeVar("Value")
# A flag, number or function that is compiled into the kernel. Each new value costs a compilation.
Static: TypeAlias = Annotated[Value, "compiled in"]

_NUMBERS: dict[Any, tuple[Any, Callable[[Any], Any]]] = {
    bool: (bool | np.bool_, np.bool_),
    int: (int | np.integer, int),
    float: (int | float | np.integer | np.floating, float),
}


@functools.cache
def _declared(kind: type) -> dict[str, tuple[Any, Callable[[Any], Entry | None]]]:
    """Each field's declared type, and a function from a value to its entry, or to None if it has another."""
    hints = {
        name: hint for base in kind.__mro__[::-1] for name, hint in inspect.get_annotations(base).items()
    }
    return {name: (hint, _entry_maker(hint)) for name, hint in hints.items()}


def _entry_maker(hint: Any) -> Callable[[Any], Entry | None]:
    if get_origin(hint) is Annotated:
        return constant_entry
    if hint == list[Routine]:
        return addresses_of
    if hint == Routine | None:
        # A missing callee is the address 0, so that one compiled kernel serves with it and without.
        return lambda value: entry(value or 0) if isinstance(value, hint) else None
    checked = isinstance(hint, type) and hint is not Any
    accepted, convert = _NUMBERS.get(hint, (hint if checked else object, lambda value: value))
    return lambda value: (
        value if isinstance(value, Entry) else entry(convert(value)) if isinstance(value, accepted) else None
    )


@dataclass_transform(kw_only_default=True)
class Args:
    """Subclass this to list a kernel's arguments, as in a dataclass. The kernel reads them as attributes.

    A field is a number, an `Array`, a tuple, further `Args`, a `Routine` to `call` or a list of them, or
    `Static`. Of an array from `Fields`, a kernel sees only its own block's part. `lanewise` functions can
    also call the methods of the class.
    """

    def __init__(self, **values: Any) -> None:
        kind: Any = type(self)
        declared = _declared(kind)
        vars(self).update({name: getattr(kind, name) for name in declared if hasattr(kind, name)}, **values)
        if wrong := sorted(vars(self).keys() ^ declared.keys()):
            raise TypeError(f"{kind.__name__} has the fields {list(declared)}; check {wrong}")
        parts = {}
        for name, (hint, make_entry) in declared.items():
            if (part := make_entry(vars(self)[name])) is None:
                raise TypeError(f"{kind.__name__}.{name} must be {hint}, not {getattr(self, name)!r:.80}")
            parts[name] = part
        reader = Struct({name: part.reader for name, part in parts.items()}, kind)
        self._entry = Entry(reader, [word for part in parts.values() for word in part.words], parts)

    def table_entry(self) -> Entry:
        return self._entry

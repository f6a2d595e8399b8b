"""Objects that cannot change once they are made: lattices and models."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np


def read_only(array: Any) -> Any:
    """The same array, dense or sparse, locked. Anything else is left as it is."""
    for part in (array.data, array.indices, array.indptr) if hasattr(array, "indptr") else (array,):
        if isinstance(part, np.ndarray):
            part.flags.writeable = False
    return array


class Frozen:
    """Attributes can be set until the outermost `__init__` returns, so a subclass may add its own there.

    Kernels read a model in different ways, and a later change would reach some of them and not others.
    Names that start with an underscore stay free, for caches.
    """

    # What to call it in a message, and the attributes whose arrays are read-only.
    _noun: ClassVar[str]
    _arrays: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__init__ is not object.__init__ and not _freezes(cls.__init__):
            cls.__init__ = _freezing(cls.__init__)  # type: ignore[method-assign]

    def __new__(cls, *args: Any, **keywords: Any) -> Self:
        new = super().__new__(cls)
        vars(new)["_unfinished"] = True
        return new

    def _freeze(self) -> None:
        held = vars(self)
        held.pop("_unfinished", None)
        for name in self._arrays:
            if isinstance(array := held.get(name), np.ndarray) and array.flags.writeable:
                held[name] = read_only(array.copy())

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Arrays come out of a pickle or a deep copy writeable.
        vars(self).update(state)
        for name in self._arrays:
            read_only(state.get(name))
        self._freeze()

    def _require_free(self, name: str, value: Any) -> None:
        if not name.startswith("_") and "_unfinished" not in vars(self):
            raise AttributeError(
                f"{type(self).__name__}.{name} cannot be changed, because a {self._noun} is fixed once it is "
                f"made; make a new {self._noun} instead"
            )

    # A type checker that saw these would take any name for an attribute.
    if not TYPE_CHECKING:

        def __setattr__(self, name: str, value: Any) -> None:
            self._require_free(name, value)
            super().__setattr__(name, value)

        def __delattr__(self, name: str) -> None:
            self._require_free(name, None)
            super().__delattr__(name)


def _freezes(init: Any) -> bool:
    """A decorator copies the attributes of what it wraps, so the mark is the function itself."""
    return getattr(init, "freezes", None) is init


def _freezing(init: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(init)
    def init_then_freeze(self: Frozen, *args: Any, **keywords: Any) -> None:
        init(self, *args, **keywords)
        if type(self).__init__ is init_then_freeze:
            self._freeze()

    vars(init_then_freeze)["freezes"] = init_then_freeze
    return init_then_freeze

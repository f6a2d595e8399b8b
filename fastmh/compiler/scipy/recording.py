"""SciPy's functions and objects as a function sees them while it is recorded."""

import contextlib
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np

from fastmh.compiler.arrays import Symbols, adopt, as_symbols, is_symbolic
from fastmh.compiler.graph import NotRecordable
from fastmh.compiler.scipy.substitute import Substitute, apply, bind
from fastmh.compiler.scipy.table import home_of, substitute_for

MODULES = tuple(
    f"scipy.{name}"
    for name in ("special", "stats", "spatial", "spatial.distance", "sparse", "interpolate", "integrate")
)


def stands_in(value: Any) -> bool:
    """Whether it is one for `Standing`. Ufuncs need nothing, since NumPy hands them to the symbols."""
    return value is np.interp or (type(value) is not np.ufunc and home_of(value).startswith(MODULES))


def _unwrapped(value: Any) -> Any:
    """An argument without symbols, as SciPy takes it."""
    if isinstance(value, Standing):
        return value._own()
    if type(value) is Symbols:
        return value.numbers()
    return type(value)(map(_unwrapped, value)) if type(value) in (list, tuple) else value


def _wrapped(result: Any) -> Any:
    if stands_in(result) and not isinstance(result, tuple):
        return Standing(result)
    # The function may go on to store symbols in it.
    if type(result) is np.ndarray and result.dtype == float and result.ndim:
        return Symbols(result.copy())
    return result


def _operand(value: Any) -> Any:
    """An argument as the definitions take it: an array or a NumPy scalar, unless it is an option."""
    if is_symbolic(value):
        return adopt(as_symbols(value))
    if value is None or isinstance(value, str | bool) or callable(value):
        return value
    if type(value) in (list, tuple) and len({np.shape(each) for each in value}) > 1:
        return _unwrapped(value)
    return np.asarray(_unwrapped(value))[()]


class Standing:
    """On symbols it does what its `substitute` does; on plain numbers, what SciPy's `original` does."""

    __array_ufunc__ = None

    def __init__(self, original: Any, substitute: Substitute | None = None, name: str = "") -> None:
        self._original, self._substitute = original, substitute or substitute_for(original)
        own = getattr(original, "__name__", None) or getattr(
            original, "name", type(original).__name__.removesuffix("_gen")
        )
        self._name = name or f"{'.'.join(home_of(original).split('.')[:2]) or 'numpy'}.{own}"

    def _own(self) -> Any:
        if self._original is None:
            raise NotRecordable(f"it uses {self._name} of something that depends on the state")
        return self._original

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__array"):
            raise AttributeError(name)
        substitute, full_name = self._substitute, f"{self._name}.{name}"
        method = substitute and substitute.family.methods.get(name)
        if substitute and method and not method.is_property:
            bound = Substitute(substitute.family, substitute.numbers, name)
            return Standing(getattr(self._original, name, None), bound, full_name)
        if self._original is None:
            raise NotRecordable(f"it uses {full_name}")
        found = getattr(self._original, name)
        if callable(found):
            return Standing(found, name=full_name)
        return (
            Standing(found) if stands_in(found) else found.copy() if isinstance(found, np.ndarray) else found
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("_original", "_substitute", "_name"):
            raise NotRecordable(f"it changes {self._name}")
        super().__setattr__(name, value)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        original, given = self._original, [*args, *keywords.values()]
        if (
            isinstance(original, FunctionType)
            and args
            and isinstance(args[0], Standing)
            and "." in original.__qualname__
        ):
            # A method that was captured apart from its object.
            return getattr(args[0], original.__name__)(*args[1:], **keywords)
        if original is not None and not is_symbolic(given):
            try:
                return _wrapped(
                    original(*_unwrapped(args), **{k: _unwrapped(v) for k, v in keywords.items()})
                )
            except NotRecordable:
                pass  # It was given a function that holds symbols.
        try:
            return self._on_symbols(args, keywords)
        except NotRecordable:
            # Some of SciPy's functions are plain NumPy themselves.
            if isinstance(original, FunctionType):
                with contextlib.suppress(Exception, NotRecordable):
                    return adopt(original(*args, **keywords))
            raise

    def _on_symbols(self, args: Any, keywords: Any) -> Any:
        substitute = self._substitute
        method = substitute.family.methods.get(substitute.method) if substitute else None
        if substitute is None or method is None:
            raise NotRecordable(f"it calls {self._name}, which has no compiled form")
        try:
            arguments = bind(method.define, *substitute.numbers, *args, **keywords)
        except TypeError as error:
            raise NotRecordable(f"it calls {self._name} in a way that is not supported ({error})") from None
        # One array that is given twice stays one array.
        operands = {id(each): _operand(each) for each in arguments}
        result = apply(method.define, [operands[id(each)] for each in arguments])
        if method.makes:
            return Standing(None, Substitute(method.makes, result), self._name)
        return adopt(result)


def _operator(name: str) -> Callable[..., Any]:
    return lambda self, *others: self.__getattr__(name)(*others)


for _name in ("matmul", "mul", "add", "sub", "truediv", "pow"):
    for _side in ("", "r"):
        setattr(Standing, f"__{_side}{_name}__", _operator(f"__{_side}{_name}__"))
for _name in ("__neg__", "__getitem__"):
    setattr(Standing, _name, _operator(_name))

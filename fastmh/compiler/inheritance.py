"""Methods that call `super()`, which neither a clone nor numba can, since they have no real class."""

from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any


def without_super(method: MethodType) -> Any:
    """A method's function, in which `super()` gives a plain holder of the inherited methods that it names."""
    function: Any = method.__func__
    if not isinstance(function, FunctionType) or "__class__" not in function.__code__.co_freevars:
        return function
    code = function.__code__
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    owner = cells["__class__"].cell_contents
    if "super" not in code.co_names or owner not in type(method.__self__).__mro__:
        return function
    parent = super(owner, method.__self__)
    inherited = SimpleNamespace(
        **{name: getattr(parent, name) for name in code.co_names if hasattr(parent, name)}
    )
    cells["__class__"] = CellType(None)
    variables = {**function.__globals__, "super": lambda: inherited}
    copy = FunctionType(code, variables, function.__name__, function.__defaults__, tuple(cells.values()))
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy

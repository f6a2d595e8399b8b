"""The moves: how a chain proposes its next state.

Each is in a module of its own name, such as `RandomWalk` in `random_walk`, and is imported when it is first
used. So a new move needs no entry here.
"""

import importlib
import pkgutil
from typing import Any

from fastmh.moves.base import Move

_MODULES = {
    module.name.title().replace("_", ""): module.name
    for module in pkgutil.iter_modules(__path__)
    if module.name != "base" and not module.name.startswith("_")
}
__all__ = ["Move", *_MODULES]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"fastmh.moves has no move {name!r}; it has {', '.join(_MODULES)}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

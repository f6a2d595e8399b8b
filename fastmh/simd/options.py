"""The JIT options, in one place."""

import functools
from collections.abc import Callable
from typing import Any

from numba.core.registry import CPUDispatcher
from numba.extending import overload

from fastmh.simd.vector import width

# Python's error model costs a branch per division, and nothing here is called from Python.
KERNEL_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "fastmath": False,
    "boundscheck": False,
}


class _Inlined:
    """numba tells compiled versions apart by their arguments alone, so each width has its own dispatcher."""

    def __init__(self, function: Callable[..., Any]) -> None:
        # Under NUMBA_DISABLE_JIT, `numba.njit` would give back the function as it is.
        options = {"nopython": True, "forceinline": True, "_nrt": False, **KERNEL_OPTIONS}
        self.py_func = function
        self._at = functools.cache(lambda width: CPUDispatcher(function, targetoptions=options))

    @property
    def _numba_type_(self) -> Any:
        return self._at(width())._numba_type_


def inline(function: Callable[..., Any]) -> Any:
    """Compile a kernel's helper into its callers, without reference counts. Python cannot call it."""
    return _Inlined(function)


def by_type(stub: Callable[..., Any]) -> Callable[[Callable[..., Any]], None]:
    """`numba.extending.overload`, inlined, for functions that have annotations: numba wants them to match."""

    def register(choose: Callable[..., Any]) -> None:
        @functools.wraps(choose)
        def without_annotations(*args: Any, **keywords: Any) -> Any:
            chosen = choose(*args, **keywords)
            if chosen is not None:
                chosen.__annotations__ = {}
            return chosen

        choose.__annotations__ = {}
        overload(stub, jit_options={"forceinline": True, "error_model": "numpy"})(without_annotations)

    return register

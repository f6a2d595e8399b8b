"""The JIT options, in one place."""

import functools
from collections.abc import Callable
from typing import Any

import numba
from numba.extending import overload

# Python's error model costs a branch per division, and nothing here is called from Python.
KERNEL_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
    "fastmath": False,
    "boundscheck": False,
}


def inline(function: Callable[..., Any]) -> Any:
    """Compile a kernel's helper into its callers, without reference counts. Python cannot call it."""
    return numba.njit(forceinline=True, _nrt=False, **KERNEL_OPTIONS)(function)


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

"""Writing helpers for users' compiled code, whose arguments may be numbers or arrays of any type."""

from collections.abc import Callable
from typing import Any

from numba.core import types
from numba.extending import register_jitable

from fastmh.simd.options import by_type

SCALARS = types.Number | types.Boolean
INLINING = {"forceinline": True, "error_model": "numpy"}


def generic(choose: Callable[..., Any]) -> Any:
    """A function for compiled code only, with a different body for different types of argument.

    What is decorated runs while compiling. It gets numba's types of the arguments, and returns the plain
    function to compile for them. Its docstring describes that function.
    """
    by_type(choose)(choose)
    return choose


def inlined(function: Any) -> Any:
    """Like `simd.inline`, but it may allocate, and be passed to other compiled functions."""
    function.__annotations__ = {}
    return register_jitable(**INLINING)(function)

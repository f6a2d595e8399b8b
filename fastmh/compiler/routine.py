"""Routines: compiled functions bound to their arguments, which call one another by address.

A routine's table has a row per block. The row begins with the address of the code, so the row's own
address is all that a caller needs. A kernel is therefore compiled once, whatever it is combined with.
"""

import ctypes
import pickle
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic

from fastmh.compiler import machine
from fastmh.compiler.table import WORD, Entry, entry, per_block
from fastmh.compiler.toolchain import SIGNATURE, SUCCESSES, Raised
from fastmh.simd.options import KERNEL_OPTIONS


class Routine:
    """Code and its arguments. As another kernel's argument, it is an address to `call`."""

    def __init__(self, code: int, arguments: Entry) -> None:
        words = [code, *arguments.words]
        rows = max((len(word) for word in words if isinstance(word, np.ndarray)), default=1)
        self.table = np.empty((rows, len(words)), np.int64)
        for column, word in enumerate(words):
            self.table[:, column] = word
        self.arguments = arguments
        first = self.table.__array_interface__["data"][0]
        # An integer when every block shares one row.
        self.addresses: Any = first if rows == 1 else first + np.arange(rows) * self.table.strides[0]

    def table_entry(self) -> Entry:
        addresses = per_block(self.addresses)
        addresses.owner = self
        return addresses

    def __call__(self, n: int = 0, block: int = 0, hold_gil: bool = True) -> int:
        """Run it from Python. The GIL must be held if it may call back into Python."""
        row = block if len(self.table) > 1 else 0
        function = (ctypes.PYFUNCTYPE if hold_gil else ctypes.CFUNCTYPE)(*SIGNATURE)(int(self.table[row, 0]))
        result, raised = ctypes.c_int64(), ctypes.c_int64()
        words = self.table[row, 1:].__array_interface__["data"][0]
        if function(ctypes.byref(result), ctypes.byref(raised), words, n) not in SUCCESSES:
            raise exception_at(raised.value)
        return result.value


def exception_at(address: int) -> BaseException:
    """The exception that compiled code raised, with those arguments that were constants."""
    if address <= 0:
        return RuntimeError("compiled code failed")
    raised = Raised.from_address(address)
    kind, arguments, _ = pickle.loads(ctypes.string_at(raised.pickled, raised.size))
    return kind(*(arguments or ()))


class Kernel:
    """A function `f(a, n)`, compiled on first use. `a` has the arguments that it is bound to as attributes.

    Calling it with keyword arguments binds them, and gives a `Routine`. It returns an integer or nothing.
    """

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        self.function, self.options = function, {**KERNEL_OPTIONS, "_nrt": False, **options}

    def __call__(self, **arguments: Any) -> Routine:
        bound = entry(arguments)
        key = f"{self.function.__module__}.{self.function.__qualname__}:{bound.reader.key}"
        code = machine.address_of(key, lambda: self._compile(bound), bound.reader.portable)
        return Routine(code, bound)

    def _compile(self, bound: Entry) -> machine.ObjectCode:
        kinds = (bound.reader.numba_type(None), types.int64)
        dispatcher = numba.njit(**self.options)(self.function)
        dispatcher.compile(kinds)
        compiled = dispatcher.overloads[kinds]
        return machine.from_library(compiled.library, compiled.fndesc.mangled_name)


def kernel(function: Callable[..., Any]) -> Kernel:
    """A kernel that allocates nothing, and so counts no references."""
    return Kernel(function)


def allocating_kernel(function: Callable[..., Any]) -> Kernel:
    """A kernel that may allocate, as users' functions do."""
    return Kernel(function, _nrt=True)


def _emit_call(context: Any, builder: Any, address: Any, n: Any) -> Any:
    row = builder.inttoptr(address, WORD.as_pointer())
    kinds = (types.CPointer(types.int64), types.int64)
    code = builder.inttoptr(
        builder.load(row), context.call_conv.get_function_type(types.int64, kinds).as_pointer()
    )
    return context.call_conv.call_function(
        builder, code, types.int64, kinds, (builder.gep(row, [WORD(1)]), n)
    )


@intrinsic
def call(typer: Any, address: Any, n: Any) -> Any:
    """Run the routine at this address, and return its integer. Its exceptions pass through."""

    def emit(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        status, result = _emit_call(context, builder, *values)
        with cgutils.if_unlikely(builder, status.is_error):
            context.call_conv.return_status_propagate(builder, status)
        return result

    return types.int64(types.int64, types.int64), emit


@intrinsic
def attempt(typer: Any, address: Any, n: Any) -> Any:
    """Run the routine at this address. Return 0, or what `exception_at` needs if it raised."""

    def emit(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        status, _ = _emit_call(context, builder, *values)
        raised = builder.select(status.is_user_exc, builder.ptrtoint(status.excinfoptr, WORD), WORD(-1))
        return builder.select(status.is_error, raised, WORD(0))

    return types.int64(types.int64, types.int64), emit


@intrinsic
def pointer(typer: Any, address: Any, dtype: Any) -> Any:
    """An address as an indexable pointer to `dtype`."""
    kind = types.CPointer(dtype.instance_type)
    return kind(types.int64, dtype), lambda context, builder, _, values: builder.inttoptr(
        values[0], context.get_value_type(kind)
    )


@intrinsic
def _call_object(typer: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        python = context.get_python_api(builder)
        result = python.call_function_objargs(builder.inttoptr(values[0], python.pyobj), [])
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, result)):
            context.call_conv.return_exc(builder)
        python.decref(result)
        return context.get_dummy_value()

    return types.none(types.int64), emit


@kernel
def _python(a: Any, n: int) -> None:
    _call_object(a.function)


def python_routine(functions: list[Callable[[], Any]]) -> Routine:
    """A routine that calls a Python function, one per block. It must be run with the GIL held."""
    addresses = per_block([id(each) for each in functions])
    addresses.owner = functions
    return _python(function=addresses)

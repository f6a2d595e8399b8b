"""Kernels, and what they call routines with."""

import inspect
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numba
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.callconv import RETCODE_EXC, RETCODE_USEREXC, excinfo_ptr_t
from numba.extending import intrinsic

from fastmh.backend import machine
from fastmh.backend.args import Args
from fastmh.backend.routine import Routine
from fastmh.backend.table import WORD, Reader, identify, per_block
from fastmh.simd.options import KERNEL_OPTIONS
from fastmh.simd.vector import for_gpu

Declared = TypeVar("Declared", bound=Args)
CODE_AT = "code_at"


class Kernel(Generic[Declared]):
    """A function `f(args, n)`, compiled on first use. It returns an integer or nothing.

    Calling it with an instance of the `Args` that it declares binds them, and gives a `Routine`.
    """

    def __init__(self, function: Callable[[Declared, int], Any], **options: Any) -> None:
        self.function, self.options = function, {**KERNEL_OPTIONS, "_nrt": False, **options}
        self._declared = next(iter(inspect.get_annotations(function).values()), Args)
        self._name, self._portable = identify(function)

    def __call__(self, args: Declared) -> Routine:
        if not isinstance(args, self._declared):
            raise TypeError(f"{self._name} takes {self._declared.__name__}, not {type(args).__name__}")
        bound = args.table_entry()
        reader = bound.reader
        key, portable = f"{self._name}:{reader.key}", self._portable and reader.portable
        return Routine(machine.address_of(key, lambda: self._compile(reader), portable), bound)

    def _compile(self, reader: Reader) -> machine.ObjectCode:
        kinds = (reader.numba_type(None), types.int64)
        dispatcher = numba.njit(**self.options)(self.function)
        dispatcher.compile(kinds)
        compiled = dispatcher.overloads[kinds]
        return machine.from_library(compiled.library, compiled.fndesc.mangled_name)


def kernel(function: Callable[[Declared, int], Any]) -> Kernel[Declared]:
    """A kernel that allocates nothing, and so counts no references."""
    return Kernel(function)


def allocating_kernel(function: Callable[[Declared, int], Any]) -> Kernel[Declared]:
    """A kernel that may allocate, as users' functions do."""
    return Kernel(function, _nrt=True)


def _code_at(module: Any) -> Any:
    """A function from a row's address to its code. A GPU's linker replaces it with one that LLVM can fold."""
    function = cgutils.get_or_insert_function(module, ir.FunctionType(WORD, [WORD]), CODE_AT)
    if function.is_declaration:
        function.linkage = "weak"
        function.attributes.add("readnone")
        builder = ir.IRBuilder(function.append_basic_block())
        builder.ret(builder.load(builder.inttoptr(function.args[0], WORD.as_pointer())))
    return function


def _emit_call(context: Any, builder: Any, address: Any, n: Any) -> Any:
    row = builder.inttoptr(address, WORD.as_pointer())
    kinds = (types.CPointer(types.int64), types.int64)
    code = builder.call(_code_at(builder.module), [address]) if for_gpu() else builder.load(row)
    code = builder.inttoptr(code, context.call_conv.get_function_type(types.int64, kinds).as_pointer())
    return context.call_conv.call_function(
        builder, code, types.int64, kinds, (builder.gep(row, [WORD(1)]), n)
    )


def _emit_checked_call(context: Any, builder: Any, address: Any, n: Any) -> Any:
    status, result = _emit_call(context, builder, address, n)
    with cgutils.if_unlikely(builder, status.is_error):
        context.call_conv.return_status_propagate(builder, status)
    return result


@intrinsic
def call(typer: Any, address: Any, n: Any) -> Any:
    """Run a routine, and return its integer. If it fails, so does the caller."""
    return types.int64(types.int64, types.int64), lambda context, builder, _, values: _emit_checked_call(
        context, builder, *values
    )


@intrinsic
def call_each(typer: Any, addresses: Any) -> Any:
    """Run a list of routines in turn, each with n = 0."""

    def emit(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        array = context.make_array(addresses)(context, builder, values[0])
        with cgutils.for_range(builder, array.nitems) as loop:
            _emit_checked_call(context, builder, builder.load(builder.gep(array.data, [loop.index])), WORD(0))
        return context.get_dummy_value()

    return types.none(addresses), emit


@intrinsic
def attempt(typer: Any, address: Any, n: Any) -> Any:
    """Run the routine at this address. Return 0, or what `exception_at` needs if it raised."""

    def emit(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        status, _ = _emit_call(context, builder, *values)
        raised = builder.select(status.is_user_exc, builder.ptrtoint(status.excinfoptr, WORD), WORD(-1))
        return builder.select(status.is_error, raised, WORD(0))

    return types.int64(types.int64, types.int64), emit


@intrinsic
def resume_failure(typer: Any, outcome: Any) -> Any:
    """Fail as the routine did for which `attempt` returned this, unless it is 0."""

    def emit(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        with cgutils.if_unlikely(builder, builder.icmp_signed(">", values[0], WORD(0))):
            builder.store(builder.inttoptr(values[0], excinfo_ptr_t), builder.function.args[1])
            builder.ret(RETCODE_USEREXC)
        with cgutils.if_unlikely(builder, builder.icmp_signed("<", values[0], WORD(0))):
            builder.ret(RETCODE_EXC)
        return context.get_dummy_value()

    return types.none(types.int64), emit


def return_failure(builder: Any) -> None:
    """In a lanewise function: make the kernel return a status of failure, with no exception to say why."""
    # A lanewise function is first tried in an empty function, only to find the type of its result.
    if not isinstance(builder.function.return_value.type, ir.VoidType):
        with builder.if_then(cgutils.true_bit):
            builder.ret(RETCODE_EXC)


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


class PythonArgs(Args):
    function: int  # the address of a Python object


@kernel
def _python(args: PythonArgs, _: int) -> None:
    """Call a Python function that takes no arguments."""
    _call_object(args.function)


def python_routine(functions: list[Callable[[], Any]]) -> Routine:
    """A routine that calls a Python function, one per block. It must be run with the GIL held."""
    addresses = per_block([id(each) for each in functions])
    addresses.owner = functions
    return _python(PythonArgs(function=addresses))

"""A SIMD value for numba, and the bridge that lets kernels call functions written on `Value`.

LLVM splits a 512-bit vector on narrower CPUs, so one source serves AVX-512, AVX2 and NEON.
"""

import contextlib
import contextvars
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.errors import TypingError
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model
from numba.np.numpy_support import as_dtype, from_dtype

from fastmh.simd.value import Value, llvm_type

CACHE_LINE = 64
CPU_WIDTH, GPU_WIDTH = 8, 2
_width = contextvars.ContextVar("width", default=CPU_WIDTH)


def width() -> int:
    """The doubles in a vector: eight on a CPU, and two on a GPU. In a kernel it is a constant."""
    return _width.get()


def vector_bytes() -> int:
    return 8 * width()


def for_gpu() -> bool:
    return width() == GPU_WIDTH


@contextlib.contextmanager
def at_width(lanes: int) -> Iterator[None]:
    """Within this, arrays are laid out and kernels are compiled for vectors of so many doubles."""
    token = _width.set(lanes)
    try:
        yield
    finally:
        _width.reset(token)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, since a vector that straddles two costs double."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    skip = -raw.__array_interface__["data"][0] % CACHE_LINE
    return raw[skip : skip + size].view(dtype).reshape(shape)


class Vec(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = np.dtype(dtype), lanes
        super().__init__(f"Vec({self.dtype}x{lanes})")


@register_model(Vec)
class VecModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vec: Vec) -> None:
        super().__init__(manager, vec, llvm_type(vec.dtype, vec.lanes))


class Memory:
    """A contiguous array as a lanewise function sees it. Indices are flat and unchecked."""

    def __init__(self, builder: Any, data: Any, dtype: Any, size: Any = None) -> None:
        self.builder, self.data, self.dtype, self._size = builder, data, np.dtype(dtype), size
        self.lanes = vector_bytes() // self.dtype.itemsize

    @contextlib.contextmanager
    def each_vector(self) -> Iterator[Value]:
        """Makes its body a loop, over the index of the first element of each vector."""
        word = self._size.type
        with cgutils.for_range_slice(self.builder, word(0), self._size, word(width())) as (index, _):
            yield Value(self.builder, index, np.int64)

    def address(self, index: int | Value, lanes: int) -> Any:
        offset = index.astype(np.int64).ir if isinstance(index, Value) else ir.IntType(64)(index)
        return self.builder.bitcast(
            self.builder.gep(self.data, [offset]), llvm_type(self.dtype, lanes).as_pointer()
        )

    def load(self, index: int | Value, lanes: int) -> Value:
        loaded = self.builder.load(self.address(index, lanes), align=self.dtype.itemsize)
        return Value(self.builder, loaded, self.dtype)

    def store(self, index: int | Value, value: Value) -> None:
        self.builder.store(
            value.astype(self.dtype).ir, self.address(index, value.lanes), align=self.dtype.itemsize
        )


def unwrap(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """One of numba's values as a lanewise function gets it."""
    if isinstance(kind, types.NoneType):
        return None
    if isinstance(kind, types.CPointer):
        return Memory(builder, value, as_dtype(kind.dtype))
    if hasattr(kind, "as_lanewise_argument"):
        return kind.as_lanewise_argument(builder, value)
    if isinstance(kind, types.BaseTuple):
        return tuple(
            unwrap(context, builder, part, builder.extract_value(value, i)) for i, part in enumerate(kind)
        )
    if isinstance(kind, types.NumberClass):
        return as_dtype(kind.instance_type)
    if isinstance(kind, types.Array) and kind.layout == "C":
        array = context.make_array(kind)(context, builder, value)
        return Memory(builder, array.data, as_dtype(kind.dtype), array.nitems)
    if isinstance(kind, Vec):
        return Value(builder, value, kind.dtype)
    if isinstance(kind, types.Number | types.Boolean):
        return Value(builder, value, as_dtype(types.unliteral(kind)))
    raise TypingError(f"a lanewise function cannot take {kind}")


def _type_of(result: Any) -> Any:
    if result is None:
        return types.none
    if isinstance(result, tuple):
        return types.BaseTuple.from_types([_type_of(part) for part in result])
    return from_dtype(result.dtype) if result.lanes == 1 else Vec(result.dtype, result.lanes)


def _wrap(context: Any, builder: Any, result: Any) -> Any:
    if result is None:
        return context.get_dummy_value()
    if isinstance(result, tuple):
        return context.make_tuple(
            builder, _type_of(result), [_wrap(context, builder, part) for part in result]
        )
    return result.ir


def _register(key: Any, function: Callable[..., Any], applies: Callable[[tuple[Any, ...]], bool]) -> Any:
    """Type calls of `key` by a dry run of `function`, and return what lowers them.

    This costs numba far less compile time than an overload, which is a compilation of its own.
    """
    known: dict[tuple[Any, ...], Any] = {}

    def emit(context: Any, builder: Any, kinds: Any, values: Any) -> Any:
        return function(*(unwrap(context, builder, *pair) for pair in zip(kinds, values, strict=True)))

    class Template(AbstractTemplate):
        def generic(self, kinds: tuple[Any, ...], keywords: Any) -> Any:
            if keywords or not applies(kinds):
                return None
            if (width(), kinds) not in known:
                from numba.core.registry import cpu_target

                context = cpu_target.target_context
                shape = ir.FunctionType(ir.VoidType(), [context.get_value_type(kind) for kind in kinds])
                dry_run = ir.Function(ir.Module(), shape, "dry_run")
                builder = ir.IRBuilder(dry_run.append_basic_block())
                known[width(), kinds] = signature(
                    _type_of(emit(context, builder, kinds, dry_run.args)), *kinds
                )
            return known[width(), kinds]

    Template.key = key
    infer_global(key, types.Function(Template))
    return lambda context, builder, sig, values: _wrap(
        context, builder, emit(context, builder, sig.args, values)
    )


def lanewise(function: Callable[..., Any]) -> Any:
    """Let kernels call a function of `Value`s, on vectors or scalars alike.

    It may also take tuples, None, NumPy scalar types, `Args`, and contiguous arrays (as `Memory`). It
    returns a `Value`, a tuple of them, or None. Other lanewise functions call it as plain Python.
    """
    lower_builtin(function, types.VarArg(types.Any))(_register(function, function, lambda kinds: True))
    return function


def _has_vector(kinds: tuple[Any, ...]) -> bool:
    return any(isinstance(kind, Vec) for kind in kinds)


def _define_operators() -> None:
    arithmetic = ["add", "sub", "mul", "truediv", "and_", "or_", "xor", "lshift", "rshift"]
    binary = [getattr(operator, name) for name in [*arithmetic, "lt", "le", "gt", "ge", "eq", "ne"]]
    in_place = [getattr(operator, "i" + name.rstrip("_")) for name in arithmetic]
    for key in binary + in_place:
        lower = _register(key, key, _has_vector)
        for scalar in (Vec, types.Number, types.Boolean):
            lower_builtin(key, Vec, scalar)(lower)
            if scalar is not Vec:
                lower_builtin(key, scalar, Vec)(lower)
    unary: list[Any] = [operator.neg, operator.invert, abs]
    for key in unary:
        lower_builtin(key, Vec)(_register(key, key, _has_vector))


def _define_constant(function: Callable[[], int]) -> None:
    class Template(AbstractTemplate):
        key = function

        def generic(self, kinds: tuple[Any, ...], keywords: Any) -> Any:
            return signature(types.int64)

    infer_global(function, types.Function(Template))
    lower_builtin(function)(lambda context, *_: context.get_constant(types.int64, function()))


_define_operators()
_define_constant(width)
_define_constant(vector_bytes)

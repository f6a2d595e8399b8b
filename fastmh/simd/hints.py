"""Asking for memory before it is needed."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils

from fastmh.simd.value import INDEX
from fastmh.simd.vector import Memory, lanewise


@lanewise
def prefetch(array: Memory, index: Any) -> None:
    """Start bringing an element into the cache. An index out of range does no harm."""
    builder, pointer = array.builder, ir.IntType(8).as_pointer()
    kind = ir.FunctionType(ir.VoidType(), [pointer, INDEX, INDEX, INDEX])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    # To read, into every level of the cache, as data.
    builder.call(function, [builder.bitcast(array.address(index, 1), pointer), INDEX(0), INDEX(3), INDEX(1)])

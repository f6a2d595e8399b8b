"""A formula of NumPy's ufuncs as a ufunc of numba's. It runs on values that write instructions."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba.core import types
from numba.core.errors import TypingError
from numba.np import npyimpl

from fastmh.compiler.operations import EXACT, OPERATIONS
from fastmh.simd.value import Value, constant

_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}
_RENAMED = {"bitwise_and": "logical_and", "bitwise_or": "logical_or", "invert": "logical_not"}


class _Element(np.lib.mixins.NDArrayOperatorsMixin):
    shape = ()

    def __init__(self, value: Value) -> None:
        self.value = value

    def _apply(self, name: str, operands: Sequence[Any]) -> "_Element":
        values = [
            each.value if isinstance(each, _Element) else constant(self.value.builder, each, float)
            for each in operands
        ]
        # One number at a time, C's library is quicker than the series for lanes.
        quicker = name in ("exp", "log", "log1p", "expm1", "power", "sin", "tan", "gammaln")
        return _Element(OPERATIONS[EXACT + name if quicker else name].compute(*values))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> "_Element":
        name = ufunc.__name__
        if name in _MIRRORED:
            return self._apply(_MIRRORED[name], operands[::-1])
        return self._apply(_RENAMED.get(name, name), operands)

    def __array_function__(self, function: Any, kinds: Any, operands: Any, keywords: Any) -> Any:
        return self._apply("select", operands) if function is np.where else NotImplemented


def result_type(kinds: Sequence[Any]) -> Any:
    if not all(
        isinstance(getattr(kind, "dtype", kind), types.Integer | types.Float | types.Boolean)
        for kind in kinds
    ):
        raise TypingError("this function of SciPy's is compiled only for real numbers and arrays of them")
    ndim = max(getattr(kind, "ndim", 0) for kind in kinds)
    return types.Array(types.float64, ndim, "C") if ndim else types.float64


def emit(formula: Callable[..., Any], context: Any, builder: Any, sig: Any, values: Any) -> Any:
    class Kernel(npyimpl._Kernel):
        def generate(self, *numbers: Any) -> Any:
            pairs = zip(numbers, self.outer_sig.args, strict=True)
            doubles = [context.cast(builder, number, kind, types.float64) for number, kind in pairs]
            with np.errstate(all="ignore"):
                return formula(*(_Element(Value(builder, each, float)) for each in doubles)).value.ir

    ufunc = SimpleNamespace(nin=len(values), nout=1, __name__="a function of SciPy's")
    return npyimpl.numpy_ufunc_kernel(context, builder, sig, values, ufunc, Kernel)

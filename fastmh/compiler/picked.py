"""`x[mask]` while a function is recorded, for a mask that depends on the state.

How many elements it picks is not known. So all are kept, and those that it leaves out count for nothing.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.compiler.graph import NotRecordable

UNKNOWN = "it needs to know which elements a condition on the state has picked; np.where keeps them all"


class Picked(np.lib.mixins.NDArrayOperatorsMixin):
    """`values` and `mask` are arrays of symbols, of one shape, that nothing else changes."""

    ndim = 1

    def __init__(self, values: Any, mask: Any) -> None:
        self.values, self.mask = values, mask

    def beside(self, other: Any) -> Any:
        """The whole of another operand, which must be one number or be picked by the same mask."""
        if type(other) is Picked and other.mask.cells.tobytes() == self.mask.cells.tobytes():
            return other.values
        if np.ndim(other):
            raise NotRecordable(UNKNOWN)
        return other

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = (), **others: Any
    ) -> Any:
        if method != "__call__" or ufunc.signature or others or any(each is not self for each in out):
            raise NotRecordable(UNKNOWN)
        values = ufunc(*map(self.beside, inputs))
        if out:
            self.values = values
        return self if out else Picked(values, self.mask)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        if function is np.ndim:
            return 1
        if function.__name__ not in _REDUCTIONS or len(args) > 1 or keywords:
            raise NotRecordable(UNKNOWN)
        return _REDUCTIONS[function.__name__](self)

    def __getattr__(self, name: str) -> Any:
        if name in _REDUCTIONS:
            return lambda: _REDUCTIONS[name](self)
        raise AttributeError(name) if name.startswith("_") or name == "shape" else NotRecordable(UNKNOWN)

    def _refuse(self, *args: Any, **keywords: Any) -> Any:
        raise NotRecordable(UNKNOWN)

    __len__ = __iter__ = __getitem__ = __setitem__ = __bool__ = __array__ = _refuse


_REDUCTIONS: dict[str, Callable[[Picked], Any]] = {
    "sum": lambda picked: np.sum(np.where(picked.mask, picked.values, 0.0)),
    "mean": lambda picked: picked.sum() / np.sum(picked.mask),
    "prod": lambda picked: np.prod(np.where(picked.mask, picked.values, 1.0)),
    "any": lambda picked: np.any(picked.mask & (picked.values != 0)),
    "all": lambda picked: np.all(~picked.mask | (picked.values != 0)),
}

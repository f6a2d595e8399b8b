"""An array of draws that stays on disk until it is indexed."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from fastmh.store.committed import Committed


@dataclass(frozen=True, eq=False, repr=False)
class StoredArray(NDArrayOperatorsMixin):
    """Acts as a read-only NumPy array. Indexing reads what is asked for; anything else reads it all."""

    _draws: Committed
    # The temperatures in view. An integer drops the axis.
    _rows: range | int

    @property
    def shape(self) -> tuple[int, ...]:
        leading = (len(self._rows),) if isinstance(self._rows, range) else ()
        return (*leading, self._draws.chunks.chains, self._draws.count, *self._draws.chunks.shape)

    @property
    def dtype(self) -> np.dtype:
        return self._draws.chunks.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def narrow(self, temperatures: int | slice) -> "StoredArray":
        """Index the temperature axis without reading."""
        assert isinstance(self._rows, range)
        return replace(self, _rows=self._rows[temperatures])

    def __getitem__(self, index: Any) -> Any:
        box, remainder = _split_index(index, self.shape)
        if isinstance(self._rows, range):
            values = self._draws.read([self._rows[box[0].start : box[0].stop : box[0].step], *box[1:]])
        else:
            values = self._draws.read([range(self._rows, self._rows + 1), *box])[0]
        return values[remainder]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("a stored array cannot become a NumPy array without a copy")
        return np.asarray(self[...], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(out, StoredArray) for out in options.get("out", ())):
            raise ValueError("a stored array is read-only. Work on a copy, np.array(...)")
        loaded = (np.asarray(x) if isinstance(x, StoredArray) else x for x in inputs)
        return getattr(ufunc, method)(*loaded, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"a stored array has no attribute {name!r}")
        values = np.asarray(self)
        values.flags.writeable = name not in ("sort", "fill", "put", "partition")  # they would be lost
        return getattr(values, name)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        return bool(np.broadcast_to(self[...] if self.size == 1 else 0, self.shape))

    def __repr__(self) -> str:
        return f"<stored array of shape {self.shape} and dtype {self.dtype} in '{self._draws.chunks.root}'>"


def _split_index(index: Any, shape: tuple[int, ...]) -> tuple[list[range], tuple[Any, ...]]:
    """Turn a NumPy index into an ascending range per axis, and the index to apply to what they select."""
    items: list[Any] = []
    for item in index if isinstance(index, tuple) else (index,):
        if item is None or item is Ellipsis or isinstance(item, slice):
            items.append(item)
        else:
            array = np.asarray(item)
            items.extend(array.nonzero() if array.dtype == bool else [array])
    # NumPy raises its own errors for a bad index. Items of no size make the trial free.
    np.empty(shape, dtype=[])[index]

    box: list[range] = []
    remainder: list[Any] = []
    spare = len(shape) - sum(item is not None and item is not Ellipsis for item in items)
    for item in items:
        if item is None or item is Ellipsis:
            box.extend(map(range, shape[len(box) : len(box) + spare * (item is Ellipsis)]))
            remainder.append(item)
        elif isinstance(item, slice):
            wanted = range(shape[len(box)])[item]
            direction = 1 if wanted.step > 0 else -1
            box.append(wanted[::direction] if wanted else range(0))
            remainder.append(slice(None, None, direction))
        else:
            places = item.astype(np.intp) % max(1, shape[len(box)])
            box.append(range(places.min(), places.max() + 1) if places.size else range(0))
            places = places - box[-1].start
            remainder.append(places if places.ndim else operator.index(places))
    box.extend(map(range, shape[len(box) :]))
    return box, tuple(remainder)

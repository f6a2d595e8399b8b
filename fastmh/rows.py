"""The starts of many chains, which stay in the arrays or the table that they came in."""

from collections.abc import Sequence
from typing import Any

import numpy as np


class Rows(Sequence[Any]):
    """Acts as the list of the rows, which would take a second to make for a million of them.

    A table's rows keep their labels, which are the same for all. `np.asarray` gives the plain numbers.
    """

    def __init__(self, source: Any) -> None:
        self._source, self._numbers = getattr(source, "iloc", source), np.asarray(source)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self._source[row] for row in range(len(self))[index]]
        return self._source[range(len(self))[index]]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self._numbers, dtype, copy=copy)


class NamedRows(Sequence[dict[Any, Any]]):
    """Acts as a list of dicts, for a dict of `arrays` that each have a row for every chain."""

    def __init__(self, arrays: dict[Any, np.ndarray]) -> None:
        self.arrays = arrays

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def __getitem__(self, index: Any) -> Any:
        return {name: array[index] for name, array in self.arrays.items()}

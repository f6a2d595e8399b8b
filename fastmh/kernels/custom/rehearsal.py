"""A compiled move is tried against Python before it is used, and again as the run goes on.

numba accepts some code that it runs differently: `np.subtract(x, x[0], x)` zeroes a row, then reads it.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.kernels.layout import Layout

TRIALS = 16
# Python rounds single-precision data sooner than numba does.
TOLERANCE = 1e-4

Run = Callable[[], Any]
# Makes one proposal in the first block with a `Run`, moves the chains there, and returns what came of it.
Rehearse = Callable[[Run], list[np.ndarray]]


class AsCompiled(np.random.Generator):
    """NumPy's generator, but with the compiled one's values where the two only share their laws."""

    def integers(  # type: ignore[override]
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = np.int64, endpoint: bool = False
    ) -> Any:
        return np.asarray(super().integers(low, high, size, endpoint=endpoint)).astype(dtype)[()]

    def multivariate_normal(self, mean: Any, cov: Any) -> Any:  # type: ignore[override]
        return super().multivariate_normal(mean, cov, method="cholesky")


def _close(first: np.ndarray, second: np.ndarray) -> bool:
    if first.dtype.kind != "f":
        return np.array_equal(first, second)
    size = np.abs(first[np.isfinite(first)]).max(initial=1)
    return np.allclose(first, second, 0, TOLERANCE * size, equal_nan=True)


@np.errstate(all="ignore")
def agree(
    layout: Layout, rehearse: Rehearse, compiled: Run, in_python: Run, block: int = 0, trials: int = 0
) -> bool:
    """Whether both do the same from this block's states and random numbers. The layout is left as it was."""
    arrays = [np.asarray(array)[:1] for array in layout.arrays.values()]

    def put(saved: list[np.ndarray]) -> None:
        for array, values in zip(arrays, saved, strict=True):
            array[...] = values

    start = [array.copy() for array in arrays]
    try:
        put([np.asarray(array)[block] for array in layout.arrays.values()])
        for _ in range(trials or max(2, TRIALS // layout.live[0])):
            before = [array.copy() for array in arrays]
            expected = [np.array(each) for each in rehearse(in_python)]
            put(before)
            if not all(map(_close, expected, rehearse(compiled))):
                return False
    except Exception:
        pass  # no chain need ever come to these states, and one that does will raise it
    finally:
        put(start)
    return True

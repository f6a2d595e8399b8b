"""Integrals of sampled values: `trapezoid`, `cumulative_trapezoid` and `simpson`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.compiler.graph import NotRecordable
from fastmh.compiler.scipy.substitute import Method, helper, ndim_of


@helper
def _widths(y: Any, x: Any, dx: Any) -> Any:
    if x is None:
        return dx * np.ones(len(y) - 1)
    if len(x) != len(y):
        raise ValueError("an integral's points and values differ in number")
    return x[1:] - x[:-1]


def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    return (_widths(y, x, dx) * (y[1:] + y[:-1])).sum() / 2


def _cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1, initial: Any = None) -> Any:
    totals = np.cumsum(_widths(y, x, dx) * (y[1:] + y[:-1]) / 2)
    if initial is None:
        return totals
    return np.concatenate((np.zeros(1), totals))


def _simpson(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    """A parabola through each pair of intervals. One that is left over gets that of the last three points."""
    h = _widths(y, x, dx)
    if len(y) < 3:
        return (h * (y[1:] + y[:-1])).sum() / 2
    end = len(h) // 2 * 2
    a, b = h[0:end:2], h[1:end:2]
    sides = y[0:end:2] * (2 - b / a) + y[2 : end + 1 : 2] * (2 - a / b)
    total = ((a + b) / 6 * (sides + y[1:end:2] * ((a + b) * (a + b) / (a * b)))).sum()
    if end == len(h):
        return total
    p, q = h[-2], h[-1]
    return total + q / 6 * (
        y[-1] * (2 * q + 3 * p) / (p + q) + y[-2] * (q + 3 * p) / p - y[-3] * q * q / (p * (p + q))
    )


def _of_a_vector(define: Callable[..., Any]) -> Method:
    """numba can compile these as they are."""

    def require_vector(ndim: int) -> None:
        if ndim != 1:
            raise NotRecordable(f"it calls `{define.__name__[1:]}` on an array that is not a vector")

    def checked(y: Any, *others: Any) -> Any:
        require_vector(np.ndim(y))
        return define(y, *others)

    def compiled(y: Any, *others: Any) -> Callable[..., Any]:
        require_vector(ndim_of(y))
        return define

    checked.__wrapped__ = define  # type: ignore[attr-defined]
    return Method(checked, compiled)


TRAPEZOID, CUMULATIVE_TRAPEZOID, SIMPSON = map(_of_a_vector, (_trapezoid, _cumulative_trapezoid, _simpson))

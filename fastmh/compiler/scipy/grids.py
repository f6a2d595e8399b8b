"""`RegularGridInterpolator`, if it is linear. Its numbers are its axes end to end, their lengths, its values
in a row, whether a point outside is an error, whether it is extrapolated, and the value to fill in."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import types

from fastmh.compiler.graph import NotRecordable
from fastmh.compiler.scipy.substitute import Family, Method, Substitute, floats, helper, ndim_of


@helper
def _at_points(grid: Any, points: Any) -> Any:
    axes, lengths, values, fails, extrapolates, fill = grid
    count = len(lengths)
    if len(points) % count:
        raise ValueError("a point does not have a coordinate for each axis of its interpolator")
    result, cells, shares = np.zeros(len(points) // count), np.empty(count, np.int64), np.empty(count)
    for i in range(len(result)):
        first, outside = 0, False
        for k in range(count):
            axis, x = axes[first : first + lengths[k]], points[i * count + k]
            if fails and not axis[0] <= x <= axis[-1]:
                raise ValueError("a point is outside the range of an interpolator")
            cell = min(max(np.searchsorted(axis, x, "right") - 1, 0), len(axis) - 2)
            cells[k], shares[k] = cell, (x - axis[cell]) / (axis[cell + 1] - axis[cell])
            first, outside = first + lengths[k], outside or x < axis[0] or x > axis[-1]
        for corner in range(1 << count):
            weight, at = 1.0, 0
            for k in range(count):
                far = corner >> k & 1
                weight, at = weight * (shares[k] if far else 1 - shares[k]), at * lengths[k] + cells[k] + far
            result[i] += weight * values[at]
        if outside and not extrapolates and not np.isnan(shares.sum()):
            result[i] = fill
    return result


def _evaluate(grid: Any, xi: Any) -> Any:
    raise NotRecordable("it interpolates a grid at points that depend on the state")


def _compiled_evaluate(grid: Any, xi: Any) -> Callable[..., Any]:
    if isinstance(xi, types.BaseTuple) and ndim_of(xi) == 1:
        return lambda grid, xi: _at_points(grid, np.asarray(xi).astype(np.float64))[0]
    if ndim_of(xi) not in (1, 2):
        raise NotRecordable("it interpolates a grid at more than a list of points")
    if isinstance(xi, types.BaseTuple):
        return lambda grid, xi: _at_points(grid, np.column_stack(xi).ravel().astype(np.float64))
    return lambda grid, xi: _at_points(grid, xi.ravel().astype(np.float64))


GRID = Family(
    "scipy.interpolate.RegularGridInterpolator(...)", {"__call__": Method(_evaluate, _compiled_evaluate)}
)


def from_grid(grid: Any) -> Substitute | None:
    values, fill = np.asarray(grid.values), grid.fill_value
    if (
        grid.method != "linear"
        or values.ndim != len(grid.grid)
        or min(values.shape) < 2
        or np.iscomplexobj(values)
    ):
        return None
    tables = floats(np.concatenate(grid.grid)), np.array(values.shape, np.int64), floats(values).ravel()
    return Substitute(
        GRID, ((*tables, np.bool_(grid.bounds_error), np.bool_(fill is None), float(fill or 0)),)
    )

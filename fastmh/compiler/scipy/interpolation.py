"""Interpolators of one variable. Each becomes a piecewise polynomial.

Its numbers are the edges of the pieces, their coefficients (piece, power) about the left edge with the
highest power first, what happens beyond the edges, and the values to fill in below and above.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import types

from fastmh.compiler.graph import NotRecordable
from fastmh.compiler.scipy.substitute import Family, Method, Substitute, floats, helper, ndim_of
from fastmh.compiler.symbolic import is_symbolic

EXTRAPOLATE, FILL, FAIL, REPEAT = range(4)
# Lanes cannot look a piece up, so they compute every one. Up to this many, that is as quick as numba's
# search; and up to this many for all points together, it is worth its cost for the gradient.
FEW_PIECES, FEW_TERMS = 32, 2048


def _evaluate(edges: Any, coefficients: Any, beyond: int, below: Any, above: Any, x: Any) -> Any:
    """Where SciPy raises an error, it is NaN."""
    if is_symbolic(edges):
        raise NotRecordable("the points of its interpolator depend on the state")
    if beyond == REPEAT:
        x = edges[0] + (x - edges[0]) % (edges[-1] - edges[0])
    if is_symbolic(x):
        if len(coefficients) > FEW_PIECES and len(coefficients) * np.size(x) > FEW_TERMS:
            raise NotRecordable("it interpolates a long table at points that depend on the state")
        column = (x * np.ones(1))[..., None]
        starts, ends = np.r_[-math.inf, edges[1:-1]], np.r_[edges[1:-1], math.nan]
        pieces = np.where(column >= ends, 0.0, _horner(coefficients.T, column - edges[:-1]))
        result = np.where(column < starts, 0.0, pieces).sum(axis=-1)
        result = result if np.ndim(x) else result[0]
    else:
        piece = np.clip(np.searchsorted(edges, x, "right") - 1, 0, len(coefficients) - 1)
        result = _horner([powers[piece] for powers in coefficients.T], x - edges[piece])
    if beyond in (FILL, FAIL):
        return np.where(x < edges[0], below, np.where(x > edges[-1], above, result))
    return result


def _horner(powers: Any, offset: Any) -> Any:
    total = powers[0]
    for coefficient in powers[1:]:
        total = total * offset + coefficient
    return total


@functools.partial(helper, forceinline=True)
def _piece(edges: Any, x: float, latest: int) -> int:
    """Points often come in order, and edges are often evenly spaced. Both are tried before bisection."""
    low, high = 0, len(edges) - 1
    if edges[latest] <= x < edges[latest + 1]:
        return latest
    even = (x - edges[0]) / (edges[high] - edges[0]) * high
    if 0 <= even < high and edges[int(even)] <= x < edges[int(even) + 1]:
        return int(even)
    if latest + 2 <= high and edges[latest + 1] <= x < edges[latest + 2]:
        return latest + 1
    while high > 1:
        half = high >> 1
        low, high = low + half * (edges[low + half] <= x), high - half
    return low


@helper
def _at_points(edges: Any, coefficients: Any, beyond: int, below: float, above: float, x: Any) -> Any:
    result, piece, first, last = np.empty(len(x)), 0, edges[0], edges[-1]
    for i in range(len(x)):
        at = first + (x[i] - first) % (last - first) if beyond == REPEAT else float(x[i])
        if beyond in (FILL, FAIL) and (at < first or at > last):
            if beyond == FAIL:
                raise ValueError("a point is outside the range of an interpolator")
            result[i] = below if at < first else above
            continue
        piece = _piece(edges, at, piece)
        total = coefficients[piece, 0]
        for power in range(1, coefficients.shape[1]):
            total = total * (at - edges[piece]) + coefficients[piece, power]
        result[i] = total
    return result


def _compiled_evaluate(*kinds: Any) -> Callable[..., Any]:
    def at_point(edges: Any, coefficients: Any, beyond: int, below: float, above: float, x: Any) -> Any:
        return _at_points(edges, coefficients, beyond, below, above, (float(x),))[0]

    def at_points(edges: Any, coefficients: Any, beyond: int, below: float, above: float, x: Any) -> Any:
        points = np.asarray(x)
        return _at_points(edges, coefficients, beyond, below, above, points.ravel()).reshape(points.shape)

    return at_point if isinstance(kinds[-1], types.Number) else at_points


PIECEWISE = Family("scipy.interpolate.PPoly(...)", {"__call__": Method(_evaluate, _compiled_evaluate)})


def _lines(x: Any, y: Any) -> Any:
    return np.stack([(y[1:] - y[:-1]) / (x[1:] - x[:-1]), y[:-1]], axis=-1)


@helper
def _compiled_lines(x: Any, y: Any) -> Any:
    if len(x) != len(y) or len(x) < 2:
        raise ValueError("an interpolator needs a value for each of two or more points")
    coefficients = np.empty((len(x) - 1, 2))
    for i in range(len(x) - 1):
        coefficients[i, 0], coefficients[i, 1] = (y[i + 1] - y[i]) / (x[i + 1] - x[i]), y[i]
    return coefficients


def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    if (not is_symbolic(xp) and not (np.diff(xp) > 0).all()) or not (
        is_symbolic(fp) or np.isfinite(fp).all()
    ):
        raise NotRecordable("the table that it gives np.interp has a repeated point or an infinite value")
    below, above = fp[0] if left is None else left, fp[-1] if right is None else right
    return _evaluate(xp, _lines(xp, fp), FILL, below, above, x)


@helper
def _between(x: Any, xp: Any, fp: Any, left: Any, right: Any) -> Any:
    if len(xp) != len(fp) or len(xp) == 0:
        raise ValueError("np.interp needs a value for each of its points")
    below, above = fp[0] if left is None else left, fp[-1] if right is None else right
    result, piece, first, last = np.empty(len(x)), 0, xp[0], xp[-1]
    for i in range(len(x)):
        at = float(x[i])
        if not first <= at < last:
            result[i] = below if at < first else above if at > last else fp[-1] if at == last else at
            continue
        piece = _piece(xp, at, piece)
        start, end = fp[piece], fp[piece + 1]
        slope = (float(end) - float(start)) / (xp[piece + 1] - xp[piece])
        value = slope * (at - xp[piece]) + start
        if value != value:  # as NumPy does beside an infinite value
            value = start if at == xp[piece] or start == end else slope * (at - xp[piece + 1]) + end
        result[i] = value
    return result


def _compiled_interp(x: Any, *others: Any) -> Callable[..., Any]:
    """numba's own has no `left` or `right`, and is slower than NumPy's."""

    def at_point(x: Any, xp: Any, fp: Any, left: Any, right: Any) -> Any:
        return _between((float(x),), np.asarray(xp), np.asarray(fp), left, right)[0]

    def at_points(x: Any, xp: Any, fp: Any, left: Any, right: Any) -> Any:
        points = np.asarray(x)
        return _between(points.ravel(), np.asarray(xp), np.asarray(fp), left, right).reshape(points.shape)

    if isinstance(getattr(others[1], "dtype", None), types.Complex):
        return lambda x, xp, fp, left, right: np.interp(x, xp, fp)
    return at_point if isinstance(x, types.Number) else at_points


INTERP = Method(_interp, _compiled_interp)


def _pieces(interpolator: Any) -> tuple[Any, ...] | None:
    """The numbers of one of SciPy's. For several sets of values, the coefficients have further axes."""
    from scipy import interpolate as si

    kind, below, above = type(interpolator), math.nan, math.nan
    if kind is si.interp1d:
        beyond = EXTRAPOLATE if interpolator._extrapolate else FAIL if interpolator.bounds_error else FILL
        if beyond == FILL:
            below, above = (
                np.ravel(getattr(interpolator, f"_fill_value_{end}"))[0] for end in ("below", "above")
            )
        if interpolator._kind == "linear":
            x, y = interpolator.x, np.moveaxis(interpolator.y, interpolator.axis, 0)
            spline = si.PPoly(np.stack([(np.diff(y, axis=0).T / np.diff(x)).T, y[:-1]]), x)
        elif getattr(getattr(interpolator, "_spline", None), "k", 0) and np.isfinite(interpolator.x).all():
            t, c, k = interpolator._spline.tck
            spline = si.BSpline(t, c[:, 0] if interpolator.y.ndim == 1 else c, k)
        else:
            return None
    elif kind in (si.UnivariateSpline, si.InterpolatedUnivariateSpline, si.LSQUnivariateSpline):
        spline = si.BSpline(*interpolator._eval_args)
        beyond = (EXTRAPOLATE, FILL, FAIL, FILL)[interpolator.ext]
        if beyond == FILL:
            below, above = interpolator(np.array([-math.inf, math.inf]))
    elif kind in (
        si.BSpline,
        si.PPoly,
        si.CubicSpline,
        si.CubicHermiteSpline,
        si.PchipInterpolator,
        si.Akima1DInterpolator,
    ):
        spline, outside = interpolator, interpolator.extrapolate
        beyond = REPEAT if outside == "periodic" else EXTRAPOLATE if outside else FILL
    else:
        return None
    if isinstance(spline, si.BSpline):
        edges = np.unique(spline.t[spline.k : len(spline.t) - spline.k])
        powers = np.stack([spline(edges[:-1], n) / math.factorial(n) for n in range(spline.k, -1, -1)])
    else:
        edges, powers = spline.x, spline.c
    if np.iscomplexobj(powers) or not (np.diff(edges) > 0).all():
        return None
    return floats(edges), floats(np.swapaxes(powers, 0, 1)), beyond, float(below), float(above)


def from_interpolator(interpolator: Any) -> Substitute | None:
    numbers = _pieces(interpolator)
    return Substitute(PIECEWISE, numbers) if numbers and numbers[1].ndim == 2 else None


def _through(make: Callable[[Any], Any], x: Any, y: Any) -> tuple[Any, ...]:
    """A spline through values that depend on the state. It is linear in them; SciPy finds the matrix."""
    numbers = None if is_symbolic(x) or np.ndim(y) != 1 else _pieces(make(np.eye(len(y))))
    if numbers is None:
        raise NotRecordable("the points of its interpolator depend on the state, or it is of an unusual kind")
    edges, matrix, *rest = numbers
    return edges, (matrix.reshape(-1, len(y)) @ y).reshape(matrix.shape[:2]), *rest


def _interp1d(
    x: Any,
    y: Any,
    kind: Any = "linear",
    *,
    bounds_error: Any = None,
    fill_value: Any = math.nan,
    assume_sorted: Any = False,
) -> Any:
    from scipy.interpolate import interp1d

    if is_symbolic([x, fill_value]):
        raise NotRecordable("the points or the `fill_value` of its interpolator depend on the state")
    fill = tuple(fill_value) if np.shape(fill_value) == (2,) else fill_value

    def make(values: Any) -> Any:
        return interp1d(x, values, kind, 0, True, bounds_error, fill, assume_sorted)

    if kind != "linear" or np.ndim(y) != 1 or (numbers := _pieces(make(np.zeros(len(y))))) is None:
        return _through(make, x, y)
    return numbers[0], _lines(numbers[0], y[np.argsort(x, kind="stable")]), *numbers[2:]


def _compiled_interp1d(
    x: Any, y: Any, kind: Any, bounds_error: Any, fill_value: Any, _: Any
) -> Callable[..., Any]:
    if kind != "linear" or ndim_of(y) != 1:
        raise NotRecordable("an `interp1d` that it makes is not linear, or is not of one vector")
    beyond = EXTRAPOLATE if fill_value == "extrapolate" else FILL if bounds_error is False else FAIL
    if beyond != FILL:
        ends = helper(lambda fill: (math.nan, math.nan))
    elif isinstance(fill_value, types.BaseTuple):
        ends = helper(lambda fill: (float(fill[0]), float(fill[1])))
    else:
        ends = helper(lambda fill: (float(fill), float(fill)))

    def interp1d(x: Any, y: Any, kind: None, bounds_error: Any, fill_value: Any, _: bool) -> Any:
        edges, values = np.asarray(x).astype(np.float64), np.asarray(y).astype(np.float64)
        if len(edges) == len(values) and (edges[1:] < edges[:-1]).any():
            order = np.argsort(edges, kind="mergesort")
            edges, values = edges[order], values[order]
        below, above = ends(fill_value)
        return edges, _compiled_lines(edges, values), beyond, below, above

    return interp1d


def _cubic_spline(x: Any, y: Any, *, bc_type: Any = "not-a-knot", extrapolate: Any = None) -> Any:
    from scipy.interpolate import CubicSpline

    if not isinstance(bc_type, str) or bc_type == "periodic":
        raise NotRecordable("a `CubicSpline` that it makes has unusual ends")
    return _through(lambda values: CubicSpline(x, values, 0, bc_type, extrapolate), x, y)


def _splev(x: Any, tck: Any, *, ext: Any = 0) -> Any:
    from scipy.interpolate import UnivariateSpline

    numbers = None if is_symbolic(tck) else _pieces(UnivariateSpline._from_tck(tck, int(ext)))
    if numbers is None or numbers[1].ndim != 2:
        raise NotRecordable("the spline that it gives `splev` depends on the state, or is a curve")
    edges, coefficients, beyond, below, above = numbers
    return _evaluate(edges, coefficients, beyond, below, above, x)


@helper
def _de_boor(x: Any, knots: Any, coefficients: Any, degree: int, ext: int) -> Any:
    count, result, work = len(knots) - degree - 1, np.zeros(len(x)), np.empty(degree + 1)
    if not 0 <= degree < count <= len(coefficients):
        raise ValueError("a spline has too few knots or coefficients")
    for i in range(len(x)):
        at = float(x[i])
        if ext and (at < knots[degree] or at > knots[count]):
            if ext == 2:
                raise ValueError("a point is outside the range of an interpolator")
            if ext == 1:
                continue
            at = min(max(at, knots[degree]), knots[count])
        first = min(max(int(np.searchsorted(knots, at, "right")) - 1, degree), count - 1) - degree
        for j in range(degree + 1):
            work[j] = coefficients[first + j]
        for level in range(1, degree + 1):
            for j in range(degree, level - 1, -1):
                left, right = knots[first + j], knots[first + j + degree + 1 - level]
                work[j] = work[j - 1] + (at - left) / (right - left) * (work[j] - work[j - 1])
        result[i] = work[degree]
    return result


def _compiled_splev(x: Any, tck: Any, ext: Any) -> Callable[..., Any]:
    if isinstance(x, types.Number):
        return lambda x, tck, ext: _de_boor((float(x),), tck[0], tck[1], tck[2], ext)[0]
    return lambda x, tck, ext: _de_boor(x.ravel(), tck[0], tck[1], tck[2], ext).reshape(x.shape)


def _only_recorded(*kinds: Any) -> Any:
    raise NotRecordable("it makes a `CubicSpline`; make that outside the function if you can")


SPLEV = Method(_splev, _compiled_splev)
INTERP1D = Method(_interp1d, _compiled_interp1d, PIECEWISE)
CUBIC_SPLINE = Method(_cubic_spline, _only_recorded, PIECEWISE)

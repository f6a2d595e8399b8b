"""`pdist`, `cdist` and `squareform`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.compiler.graph import NotRecordable
from fastmh.compiler.scipy.substitute import Method, helper, ndim_of

# What each coordinate's difference contributes, whether the largest counts or the sum, and what follows.
METRICS: dict[str, tuple[Any, bool, Any]] = {
    "euclidean": (np.square, False, np.sqrt),
    "sqeuclidean": (np.square, False, np.positive),
    "cityblock": (np.abs, False, np.positive),
    "chebyshev": (np.abs, True, np.positive),
}


def _metric(name: Any) -> tuple[Any, bool, Any]:
    if not isinstance(name, str) or name not in METRICS:
        raise NotRecordable(f"its metric is none of {', '.join(METRICS)}")
    return METRICS[name]


def _lengths(differences: Any, metric: str) -> Any:
    term, largest, finish = _metric(metric)
    return finish((np.max if largest else np.sum)(term(differences), axis=-1))


def _compiled_distance(metric: Any) -> Callable[..., Any]:
    term, largest, finish = _metric(metric)

    @helper
    def distance(first: Any, i: int, second: Any, j: int) -> float:
        total = 0.0
        for k in range(first.shape[1]):
            each = term(np.float64(first[i, k] - second[j, k]))
            total = max(total, each) if largest else total + each
        return finish(total)

    return distance


def _pdist(X: Any, metric: Any = "euclidean") -> Any:
    first, second = np.triu_indices(len(X), 1)
    return _lengths(X[first] - X[second], metric)


def _compiled_pdist(X: Any, metric: Any) -> Callable[..., Any]:
    distance = _compiled_distance(metric)

    def pdist(X: Any, metric: None) -> Any:
        points, at = np.asarray(X), 0
        result = np.empty(len(points) * (len(points) - 1) // 2)
        for i in range(len(points)):
            for j in range(i + 1, len(points)):
                result[at] = distance(points, i, points, j)
                at += 1
        return result

    return pdist


def _cdist(XA: Any, XB: Any, metric: Any = "euclidean") -> Any:
    # The root of a point's distance from itself would have no derivative, so such pairs are left out.
    if XA is XB:
        return _squareform(_pdist(XA, metric))
    return _lengths(XA[:, None, :] - XB[None, :, :], metric)


def _compiled_cdist(XA: Any, XB: Any, metric: Any) -> Callable[..., Any]:
    distance = _compiled_distance(metric)

    def cdist(XA: Any, XB: Any, metric: None) -> Any:
        first, second = np.asarray(XA), np.asarray(XB)
        if first.shape[1] != second.shape[1]:
            raise ValueError("the points given to cdist differ in dimension")
        result = np.empty((len(first), len(second)))
        for i in range(len(first)):
            for j in range(len(second)):
                result[i, j] = distance(first, i, second, j)
        return result

    return cdist


@helper
def _side(pairs: int) -> int:
    side = round((1 + math.sqrt(1 + 8 * pairs)) / 2)
    if side * (side - 1) != 2 * pairs:
        raise ValueError("squareform needs a distance for each pair")
    return side


def _squareform(X: Any, force: Any = "no", checks: Any = True) -> Any:
    """A matrix is not checked for symmetry."""
    if X.ndim == 2:
        return X[np.triu_indices(len(X), 1)]
    places = np.zeros((_side(len(X)),) * 2, int)
    places[np.triu_indices(len(places), 1)] = np.arange(1, len(X) + 1)
    return np.concatenate([np.zeros(1), X])[places + places.T]


def _compiled_squareform(X: Any, force: Any, checks: Any) -> Callable[..., Any]:
    def to_matrix(X: Any, force: None, checks: bool) -> Any:
        side, at = _side(len(X)), 0
        result = np.zeros((side, side))
        for i in range(side):
            for j in range(i + 1, side):
                result[i, j] = result[j, i] = X[at]
                at += 1
        return result

    def to_vector(X: Any, force: None, checks: bool) -> Any:
        if X.shape[0] != X.shape[1]:
            raise ValueError("squareform needs a square matrix")
        return np.array([X[i, j] for i in range(len(X)) for j in range(i + 1, len(X))])

    return to_vector if ndim_of(X) == 2 else to_matrix


def _euclidean(u: Any, v: Any) -> Any:
    return np.sqrt(np.sum(np.square(u - v)))


EUCLIDEAN = Method(_euclidean, lambda *kinds: _euclidean)
PDIST = Method(_pdist, _compiled_pdist)
CDIST = Method(_cdist, _compiled_cdist)
SQUAREFORM = Method(_squareform, _compiled_squareform)

"""The multivariate normal and Dirichlet distributions."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import threadpoolctl
from scipy import special

from fastmh.compiler.graph import NotRecordable
from fastmh.compiler.linalg import SCIPY_FUNCTIONS
from fastmh.compiler.scipy.substitute import Family, Method, helper, ndim_of
from fastmh.compiler.symbolic import is_symbolic
from fastmh.compiler.watched import is_watched

LOG_TWO_PI = math.log(2 * math.pi)
# SciPy raises an error if the eigenvalues of a covariance span more than this.
WORST_CONDITION = 1e-6 / np.finfo(float).eps
SINGULAR = "the covariance of its multivariate normal may be singular"


def _steady(matrix: Any) -> Any:
    """BLAS shares a large matrix among its threads, and its rounding then depends on their number."""
    return threadpoolctl.threadpool_limits(1, "blas") if np.size(matrix) > 32**2 else contextlib.nullcontext()


def cholesky(cov: Any) -> Any:
    with _steady(cov):
        return np.linalg.cholesky(cov)


def _freeze_normal(mean: Any = None, cov: Any = 1.0, allow_singular: Any = False) -> tuple[Any, Any]:
    """The mean, and a square root of the covariance: its Cholesky factor, or a vector if it is diagonal."""
    from scipy.stats import multivariate_normal

    # For a covariance that is known, SciPy decides whether it is regular.
    known = None if is_symbolic(cov) else multivariate_normal(cov=cov, allow_singular=allow_singular)
    if allow_singular and (known is None or known.cov_object.rank < known.dim):
        raise NotRecordable(SINGULAR)
    mean = np.zeros(np.shape(cov)[:1] or 1) if mean is None else mean * np.ones(1)
    root = cholesky(cov) if np.ndim(cov) == 2 else np.sqrt(cov) * np.ones(len(mean))
    if known is None and is_watched():
        # The traces of the covariance and of its inverse bound its condition. NaN leaves it to SciPy.
        inverse = _whitened(root, np.eye(len(root))) if root.ndim == 2 else 1 / root
        mean = mean + np.where(np.sum(root**2) * np.sum(inverse**2) < WORST_CONDITION, 0.0, np.nan)
    return mean, root


def _frozen_normal(mean: Any, root: Any, x: Any) -> Any:
    size = len(mean)
    x = x * np.ones(1)
    offsets = (x[:, None] if size == 1 and x.ndim == 1 else x) - mean
    if root.ndim == 1:
        white, widths = offsets / root, root
    else:
        white, widths = _whitened(root, offsets), root[np.arange(size), np.arange(size)]
    result = (white * white).sum(axis=-1) * -0.5 - (np.log(widths).sum() + size * LOG_TWO_PI / 2)
    shape = tuple(length for length in np.shape(result) if length != 1)
    return result if shape == np.shape(result) else result.reshape(shape) if shape else result.sum()


def _whitened(root: Any, offsets: Any) -> Any:
    from scipy.linalg import solve_triangular

    if not is_symbolic(root):
        with _steady(root):
            return offsets @ solve_triangular(root, np.eye(len(root)), lower=True).T
    columns = offsets.reshape(-1, len(root)).T
    return SCIPY_FUNCTIONS["solve_triangular"](root, columns, lower=True).T.reshape(offsets.shape)


def _compiled_freeze_normal(mean: Any, cov: Any, allow_singular: Any) -> Callable[..., Any]:
    if allow_singular is not False:
        raise NotRecordable(SINGULAR)
    is_matrix = ndim_of(cov) == 2

    def freeze(mean: Any, cov: Any, allow_singular: bool) -> Any:
        variances = np.atleast_1d(np.asarray(cov)).astype(np.float64)
        centre = np.zeros(len(variances)) if mean is None else np.asarray(mean).ravel().astype(np.float64)
        if is_matrix:
            return centre, np.linalg.cholesky(variances)
        if not (variances > 0).all():
            raise ValueError("a variance is not positive")
        return centre, np.sqrt(variances) * np.ones(len(centre))

    return freeze


@helper
def _normal_rows(mean: Any, root: Any, points: Any) -> Any:
    size, entries = len(mean), root.ravel()
    if len(root) != size or len(points) % size:
        raise ValueError("the shapes of a multivariate normal's arguments do not match")
    result, white, constant = np.empty(len(points) // size), np.empty(size), size * LOG_TWO_PI / 2
    stride = size + 1 if root.ndim == 2 else 1
    for i in range(size):
        constant += math.log(entries[i * stride])
    for row in range(len(result)):
        total = 0.0
        for i in range(size):
            left = points[row * size + i] - mean[i]
            for j in range(i if root.ndim == 2 else 0):
                left -= entries[i * size + j] * white[j]
            white[i] = left / entries[i * stride]
            total += white[i] * white[i]
        result[row] = -total / 2 - constant
    return result


def _compiled_frozen_normal(mean: Any, root: Any, x: Any) -> Callable[..., Any]:
    def of_point(mean: Any, root: Any, x: Any) -> Any:
        result = _normal_rows(mean, root, np.asarray(x).ravel())
        if len(result) != 1:
            raise ValueError("a multivariate normal of one dimension was given several points")
        return result[0]

    if ndim_of(x) > 2:
        raise NotRecordable("its multivariate normal is given an array of more than two axes")
    return (
        of_point if ndim_of(x) < 2 else lambda mean, root, x: _normal_rows(mean, root, np.asarray(x).ravel())
    )


def _normal(x: Any, mean: Any = None, cov: Any = 1.0, allow_singular: Any = False) -> Any:
    return _frozen_normal(*_freeze_normal(mean, cov, allow_singular), x)


def _compiled_normal(x: Any, mean: Any, cov: Any, allow_singular: Any) -> Callable[..., Any]:
    freeze = helper(_compiled_freeze_normal(mean, cov, allow_singular))
    frozen = helper(_compiled_frozen_normal(mean, cov, x))

    def logpdf(x: Any, mean: Any, cov: Any, allow_singular: bool) -> Any:
        centre, root = freeze(mean, cov, allow_singular)
        return frozen(centre, root, x)

    return logpdf


def _dirichlet(x: Any, alpha: Any) -> Any:
    """Where SciPy raises an error, it is NaN. The last coordinate may be left out."""
    if len(x) + 1 == len(alpha):
        x = np.concatenate([x, (1 - x.sum(axis=0)) * np.ones((1, *x.shape[1:]))])
    if len(x) != len(alpha):
        raise NotRecordable("the shapes of a Dirichlet distribution's arguments do not match")
    x = x.T
    wrong = (x < 0) | (x > 1) | (alpha <= 0) | ((x == 0) & (alpha < 1))
    terms = np.where(wrong, np.nan, special.xlogy(alpha - 1, x)).sum(axis=-1)
    constant = special.gammaln(alpha.sum()) - special.gammaln(alpha).sum()
    return np.where(abs(x.sum(axis=-1) - 1) > 1e-9, np.nan, terms + constant)


@helper
def _dirichlet_point(x: Any, alpha: Any) -> float:
    x, alpha = np.asarray(x), np.asarray(alpha)
    total, weight = 0.0, math.lgamma(alpha.sum())
    if not 0 <= len(alpha) - len(x) <= 1:
        raise ValueError("the shapes of a Dirichlet distribution's arguments do not match")
    for i in range(len(alpha)):
        share = x[i] if i < len(x) else 1 - total
        if share < 0 or share > 1 or alpha[i] <= 0 or (share == 0 and alpha[i] < 1):
            raise ValueError("a Dirichlet distribution's arguments are out of range")
        total += share
        weight += (0.0 if alpha[i] == 1 else (alpha[i] - 1) * math.log(share)) - math.lgamma(alpha[i])
    if abs(total - 1) > 1e-9:
        raise ValueError("the argument of a Dirichlet distribution does not add up to 1")
    return weight


def _densities(logpdf: Method) -> dict[str, Method]:
    def pdf(*arguments: Any) -> Any:
        return np.exp(logpdf.define(*arguments))

    def compiled(*kinds: Any) -> Callable[..., Any]:
        assert logpdf.compiled
        logarithm = helper(logpdf.compiled(*kinds))
        if len(kinds) == 2:
            return lambda a, b: np.exp(logarithm(a, b))
        if len(kinds) == 3:
            return lambda a, b, c: np.exp(logarithm(a, b, c))
        return lambda a, b, c, d: np.exp(logarithm(a, b, c, d))

    pdf.__wrapped__ = logpdf.define  # type: ignore[attr-defined]
    return {"logpdf": logpdf, "pdf": Method(pdf, compiled)}


FROZEN_NORMAL = Family(
    "scipy.stats.multivariate_normal(...)", _densities(Method(_frozen_normal, _compiled_frozen_normal))
)
NORMAL = Family(
    "scipy.stats.multivariate_normal",
    _densities(Method(_normal, _compiled_normal))
    | {"__call__": Method(_freeze_normal, _compiled_freeze_normal, FROZEN_NORMAL)},
)
FROZEN_DIRICHLET = Family(
    "scipy.stats.dirichlet(...)",
    _densities(
        Method(
            lambda alpha, x: _dirichlet(x, alpha), lambda *kinds: lambda alpha, x: _dirichlet_point(x, alpha)
        )
    ),
)
DIRICHLET = Family(
    "scipy.stats.dirichlet",
    _densities(Method(_dirichlet, lambda *kinds: lambda x, alpha: _dirichlet_point(x, alpha)))
    | {"__call__": Method(lambda alpha: (alpha,), makes=FROZEN_DIRICHLET)},
)

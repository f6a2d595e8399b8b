"""The table of what is supported, and the search for a value's substitute in it."""

import functools
import sys
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from fastmh.compiler.scipy.substitute import (
    Family,
    Method,
    Substitute,
    bind,
    floats,
    function,
    with_parameters,
)
from fastmh.compiler.special_functions import SPECIAL_FUNCTIONS


@functools.cache
def supported() -> dict[str, Family]:
    """By the name that users import. An object that they made beforehand is found by `_of_object`."""
    from scipy import special

    from fastmh.compiler.scipy import (
        distances,
        distributions,
        interpolation,
        multivariate,
        quadrature,
        sampled_integrals,
        softmax,
    )

    ufuncs = {
        name: getattr(special, name)
        for name in ("erf", "erfc", "gammaln", "log1p", "expm1", *SPECIAL_FUNCTIONS)
    }
    functions = {
        **{
            f"scipy.special.{name}": Method(with_parameters(ufunc, *"abcd"[: ufunc.nin]))
            for name, ufunc in ufuncs.items()
        },
        "scipy.special.factorial": Method(lambda n: np.where(n < 0, 0.0, special.gamma(n + 1))),
        "scipy.special.comb": Method(lambda N, k: np.where((k <= N) & (k >= 0), special.binom(N, k), 0.0)),
        "scipy.special.logsumexp": softmax.LOGSUMEXP,
        "scipy.special.softmax": softmax.SOFTMAX,
        "scipy.special.log_softmax": softmax.LOG_SOFTMAX,
        "scipy.spatial.distance.pdist": distances.PDIST,
        "scipy.spatial.distance.cdist": distances.CDIST,
        "scipy.spatial.distance.euclidean": distances.EUCLIDEAN,
        "scipy.spatial.distance.squareform": distances.SQUAREFORM,
        "scipy.interpolate.interp1d": interpolation.INTERP1D,
        "scipy.interpolate.CubicSpline": interpolation.CUBIC_SPLINE,
        "scipy.interpolate.splev": interpolation.SPLEV,
        "scipy.integrate.quad": quadrature.QUAD,
        "scipy.integrate.trapezoid": sampled_integrals.TRAPEZOID,
        "scipy.integrate.cumulative_trapezoid": sampled_integrals.CUMULATIVE_TRAPEZOID,
        "scipy.integrate.simpson": sampled_integrals.SIMPSON,
        "numpy.interp": interpolation.INTERP,
    }
    families = [*distributions.DISTRIBUTIONS.values(), multivariate.NORMAL, multivariate.DIRICHLET]
    return {family.name: family for family in families} | {
        name: function(name, method) for name, method in functions.items()
    }


def home_of(value: Any) -> str:
    """The module that defines it, if that is one of SciPy's; otherwise nothing."""
    if type(value) is np.ufunc:
        return "scipy.special" if _named(f"scipy.special.{value.__name__}") is value else ""
    owner = value.__self__ if type(value) is MethodType else value
    home = (owner if isinstance(owner, type | FunctionType) else type(owner)).__module__
    return home if isinstance(home, str) and home.startswith("scipy.") else ""


def _named(path: str) -> Any:
    """Nothing is imported: the user cannot hold a function of a module that is not loaded."""
    module, _, name = path.rpartition(".")
    return getattr(sys.modules.get(module), name, None)


def substitute_for(value: Any) -> Substitute | None:
    """With a copy of the value's numbers as they are now."""
    if value is not np.interp and not home_of(value):
        return None
    if type(value) is MethodType:
        owner, name = substitute_for(value.__self__), value.__name__
        return (
            Substitute(owner.family, owner.numbers, name) if owner and name in owner.family.methods else None
        )
    family = next((family for path, family in supported().items() if _named(path) is value), None)
    if family is not None:
        return Substitute(family)
    try:
        return _of_object(value)
    except (AttributeError, TypeError, ValueError):
        return None  # Its numbers are not real, or this version of SciPy keeps them elsewhere.


def _of_object(value: Any) -> Substitute | None:
    from fastmh.compiler.scipy import grids, interpolation, multivariate, sparse

    home, kind = home_of(value), type(value).__name__
    if home.startswith("scipy.sparse") and hasattr(value, "tocsr") and not isinstance(value, type):
        return sparse.from_sparse(value)
    if kind == "RegularGridInterpolator":
        return grids.from_grid(value)
    if home.startswith("scipy.interpolate"):
        return interpolation.from_interpolator(value)
    if kind in ("rv_continuous_frozen", "rv_discrete_frozen"):
        path = f"scipy.stats.{value.dist.name}"
        if path in supported() and type(_named(path)) is type(value.dist):
            freeze = supported()[path].methods["__call__"]
            assert freeze.makes
            return Substitute(
                freeze.makes, tuple(map(floats, bind(freeze.define, *value.args, **value.kwds)))
            )
    if kind == "multivariate_normal_frozen" and value.cov_object.rank == value.dim:
        cov = value.cov_object.covariance
        variances = np.diagonal(cov)
        root = np.sqrt(variances) if np.array_equal(cov, np.diag(variances)) else multivariate.cholesky(cov)
        return Substitute(multivariate.FROZEN_NORMAL, (floats(value.mean), floats(root)))
    if kind == "dirichlet_frozen":
        return Substitute(multivariate.FROZEN_DIRICHLET, (floats(value.alpha),))
    return None

"""Every row of the table of distributions against SciPy, inside its support and at its edges."""

import itertools

import numpy as np
import pytest
from scipy import stats

from fastmh.compiler.scipy.distributions import LAWS
from tests.compiler.routes import compile_by
from tests.compiler.scipy.compare import assert_right_gradient, assert_same, in_batches, quietly

INF, NAN = np.inf, np.nan
USUAL = {"n": 7.0, "p": 0.3, "a": 0.6, "b": 2.5}
POINTS = [-INF, -800, -35, -1, 0, 1e-5, 0.4, 0.7, 1, 1.5, 2.5, 3, 7, 8, 25, 1e4, INF, NAN]


def shapes_of(law):
    return [USUAL.get(name, 1.7) for name in law.shapes.split()]


def edges(law):
    """Each point with each parameter in turn at an edge, or wrong."""
    usual = shapes_of(law) + ([0.0] if law.discrete else [0.0, 1.0])
    rows = [usual, shapes_of(law) + ([2.0] if law.discrete else [-1.0, 2.0])]
    for at, value in itertools.product(range(len(usual)), [-1, 0, 1, 40, NAN]):
        rows.append([*usual[:at], value, *usual[at + 1 :]])
    return np.array([[x, *row] for row in rows for x in POINTS])


def every_method(name):
    """Written out, since numba needs each name in the code."""
    law = LAWS[name]
    arguments = ", ".join(f"x[{i}]" for i in range(edges(law).shape[1]))
    calls = ", ".join(f"stats.{name}.{method}({arguments})" for method in law.methods())
    return eval(f"lambda x: np.array([{calls}])")


def check_values(name, route):
    law, function, states = LAWS[name], every_method(name), edges(LAWS[name])
    found = in_batches(compile_by(route, function, states[POINTS.index(1)]), states)
    expected = quietly(function, states.T).T
    if law.discrete and law.cdf:
        # With wrong parameters SciPy's `logcdf` may be 0, where all its other methods give NaN.
        expected[np.isnan(expected[:, 2]), 4] = NAN
    # At an infinite point the density is zero, but a formula may give NaN.
    for each in (found, expected):
        far = each[np.isinf(states[:, 0]), :2]
        each[np.isinf(states[:, 0]), :2] = np.where(np.isnan(far), [-INF, 0], far)
    assert_same(found, expected, states, 1e-9, 1e-12)


@pytest.mark.parametrize("name", LAWS)
def test_values(name):
    check_values(name, "recorded")


@pytest.mark.parametrize("name", ["t", "binom"])
def test_values_in_numba(name):
    check_values(name, "numba")


@pytest.mark.parametrize("name", LAWS)
def test_gradient_of_the_log_density(name):
    law, distribution = LAWS[name], getattr(stats, name)
    if law.discrete:
        counts = np.array([0, 1] if name == "bernoulli" else [1, 4])
        fixed = [7] if name in ("binom", "betabinom") else []
        state = shapes_of(law)[len(fixed) :]
        assert_right_gradient(lambda x: distribution.logpmf(counts, *fixed, *x).sum(), [state])
    else:
        state = [1.4, *shapes_of(law), 0.1, 2.0 if law.high == 1 else 0.9]
        assert_right_gradient(lambda x: distribution.logpdf(*x), [state])

"""`quad` gives SciPy's value, and takes functions as scripts write them."""

import math
from unittest import mock

import numpy as np
import pytest
from scipy import integrate
from scipy.integrate import quad

from fastmh.compiler import deferring
from tests.compiler.scipy.compare import assert_like_python

INF, REDSHIFTS = np.inf, np.array([0.1, 0.5, 1.7])


def integrand(x, kind, p):
    if kind == 0:
        return math.exp(-p * x * x)
    if kind == 1:
        return abs(x) ** p
    if kind == 2:
        return math.cos(p * x) / (1 + x * x)
    if kind == 3:
        return math.log(abs(x - p))
    return 1e-12 / (p * p + (x - 0.3) ** 2) if kind == 4 else 1.0 * (x < p)


def integral(x):
    return quad(integrand, x[2], x[3], args=(x[0], x[1]))[0]


def test_it_makes_the_same_choices_as_scipy():
    smooth = [(0, 1, 0, 1), (0, 1, 3, -1), (0, 1, 2, 2), (0, 900, -4, 5), (2, 30, 0, 10), (5, 0.3, 0, 1)]
    infinite = [(0, 0.1, -INF, INF), (0, 1, 1, INF), (0, 2, -INF, 0.5), (0, 1, INF, 0), (1, -1.5, 1, INF)]
    singular = [(1, -0.5, 0, 1), (1, -0.9, 0, 2), (1, 0.3, -1, 2), (3, 0, 0, 1), (3, 1 / 3, 0, 1)]
    # Python must not be asked for any of these.
    with mock.patch.object(deferring, "as_given", side_effect=AssertionError):
        assert_like_python(
            "numba", integral, [*smooth, *infinite, *singular, (4, 1e-4, 0, 1)], rtol=1e-9, atol=0
        )


def test_python_decides_where_it_does_not_converge():
    states = [
        (0, 1, 0, 1),
        (2, 500, 0, 30),
        (2, 1, 0, INF),
        (1, -1, 1, INF),
        (1, -1.5, 0, 1),
        (0, np.nan, 0, 1),
    ]
    with pytest.warns(integrate.IntegrationWarning):
        assert_like_python("numba", integral, states, rtol=1e-14)


def test_inner_functions_see_local_variables():
    offset = 0.5

    def distances(x):
        squares, total = x * x, 0.0

        def rate(z):
            return np.sqrt(squares[0] * (1 + z) ** 3 + offset + total)

        for z in REDSHIFTS:
            total += integrate.quad(lambda u, z=z: x[1] * z / rate(u), 0, z, epsrel=1e-6, limit=20)[0]
        return total + quad(lambda u, k: u**k, 0, 1, args=squares[1])[0]

    assert_like_python("numba", distances, np.random.default_rng(0).normal(size=(8, 2)))

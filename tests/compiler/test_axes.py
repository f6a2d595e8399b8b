"""On numba's route, work along an axis gives what NumPy does."""

import numpy as np
import pytest

from tests.compiler.routes import compile_by, values

REALS = np.random.default_rng(0).normal(size=(4, 2, 3, 4))


def reductions(x):
    return x.mean(axis=0) + np.std(x, -2, ddof=1)[0] + x.mean(axis=2, keepdims=True)[1]


def rows(x):
    return np.cumsum(x.T, axis=1)


@pytest.mark.parametrize("function", [reductions, rows])
def test_they_agree_with_numpy(function):
    found = values(compile_by("numba", function, REALS[0]), REALS)
    np.testing.assert_allclose(found, [function(x) for x in REALS], rtol=1e-13, atol=1e-14)


def test_an_axis_that_does_not_exist_is_refused():
    compiled = compile_by("numba", lambda x: x.max(axis=int(x[0, 0])), np.zeros((2, 2)))
    with pytest.raises(IndexError):
        values(compiled, np.full((1, 2, 2), 2.0))

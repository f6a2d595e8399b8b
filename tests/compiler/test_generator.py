"""The compiled `rng` against NumPy's own generator."""

import numba
import numpy as np
import pytest

import fastmh.compiler.fallback.choices  # noqa: F401
from fastmh.compiler.fallback import generator

SCALES, ROWS, WEIGHTS = np.array([0.5, 1.0, 2.0]), np.arange(8).reshape(4, 2), np.array([0.5, 0.0, 0.2, 0.3])


def reals(rng):
    return (
        rng.random(), rng.random(size=(2, 2)), rng.standard_normal(2), rng.normal(), rng.normal(1, 2),
        rng.normal(scale=0.1, size=3), rng.normal(SCALES, 0.5), rng.normal(0, SCALES, (2, 3)),
        rng.uniform(-1, 1), rng.uniform(low=-SCALES, high=SCALES), rng.exponential(2.0, size=2),
        rng.gamma(SCALES), rng.poisson(lam=3), rng.rayleigh(),
    )  # fmt: skip


def integers(rng):
    return (
        rng.integers(7), rng.integers(-3, 4), rng.integers(1), rng.integers(3 * 2**30, size=9),
        rng.integers(3 * 2**61, size=9), rng.integers(low=1, high=2, endpoint=True),
        rng.integers(0, ROWS + 1), rng.integers(5, dtype=np.int32),
    )  # fmt: skip


def choices(rng):
    row, rows = np.arange(6), ROWS.copy()
    rng.shuffle(row[1:])
    rng.shuffle(rows)
    return (
        row, rows, rng.permutation(4), rng.choice(5), rng.choice((-1, 1)), rng.choice([-1.0, 1.0]),
        rng.choice(ROWS), rng.choice(SCALES, size=4), rng.choice(4, p=WEIGHTS), rng.choice(4, 5, p=WEIGHTS),
        rng.choice(4, 3, False, WEIGHTS), rng.choice(9, size=2, replace=False),
        rng.choice(90, size=50, replace=False), rng.choice(20_000, size=500, replace=False),
    )  # fmt: skip


def compiled(function):
    inner = numba.njit(function, no_cpython_wrapper=True)

    @numba.njit
    def run(saved):
        rng = generator.new_generator()
        generator.load_generator(rng, saved, 0)
        result = inner(rng)
        generator.save_generator(rng, saved, 0)
        return result

    return run


def seeded():
    rng, saved = np.random.Generator(np.random.SFC64(1)), np.zeros((1, generator.GENERATOR_WORDS), np.uint64)
    generator.save_numpy(rng, saved[0])
    return rng, saved


@pytest.mark.parametrize("function", [reals, integers, choices])
def test_it_draws_what_numpy_does(function):
    run, (rng, saved) = compiled(function), seeded()
    for _ in range(50):
        for ours, theirs in zip(run(saved), function(rng), strict=True):
            assert np.shape(ours) == np.shape(theirs)
            assert np.asarray(ours).dtype.kind == np.asarray(theirs).dtype.kind
            np.testing.assert_allclose(ours, theirs, rtol=1e-13, atol=1e-15)
    resumed = generator.load_numpy(np.random.Generator(np.random.SFC64()), saved[0])
    np.testing.assert_array_equal(resumed.integers(1000, size=5), rng.integers(1000, size=5))


def test_multivariate_normal_has_the_covariance():
    covariance = np.array([[1.0, 0.5, 1.5], [0.5, 2.0, 2.5], [1.5, 2.5, 4.0]])  # singular
    run, saved = compiled(lambda rng: rng.multivariate_normal(SCALES, covariance)), seeded()[1]
    draws = np.array([run(saved) for _ in range(40_000)]) - SCALES
    errors = np.sqrt((np.outer(covariance.diagonal(), covariance.diagonal()) + covariance**2) / len(draws))
    assert np.all(np.abs(draws.T @ draws / len(draws) - covariance) < 4.5 * errors)

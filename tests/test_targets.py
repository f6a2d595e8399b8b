"""Densities at the ends of the range of floats."""

import numpy as np
import pytest

import fastmh
from tests.harness import assert_agrees


def gaussian(x, offset):
    return np.exp(-offset - x * x / 2)


DENSITY = fastmh.from_density(gaussian)


def checked(start, offset, **settings):
    return fastmh.sample(DENSITY, start, args=(offset,), draws=4000, rng=1, **settings)


def test_annealing_to_a_subnormal_density_is_refused():
    with pytest.raises(ValueError, match="from_log_density"):
        fastmh.anneal(DENSITY, 0.5, args=(740.0,), rng=1)


@pytest.mark.parametrize(("offset", "temperature"), [(740.0, 1.0), (0.0, [1.0, 1000.0])])
def test_chains_that_keep_to_subnormal_densities_are_refused(offset, temperature):
    with pytest.raises(ValueError, match="from_log_density"):
        checked(0.0, offset, temperature=temperature)


@pytest.mark.parametrize("offset", [800.0, -800.0])
def test_a_start_beyond_the_range_of_floats_is_explained(offset):
    with pytest.raises(fastmh.EnergyError, match="from_log_density"):
        checked(0.0, offset)


def test_a_tail_that_underflows_does_no_harm():
    """The start's density is subnormal, and so are those of many proposals."""
    result = checked(38.0, 0.0, move=fastmh.moves.RandomWalk(30.0), warmup=0, thin=20)
    assert_agrees(result.estimate(np.minimum(result.states, 0) ** 2), 0.5)


def likelihood(mean, y):
    return np.prod(np.exp(-((y - mean) ** 2) / 2) / np.sqrt(2 * np.pi))


@pytest.mark.parametrize(
    "target",
    [
        lambda mean, y: mean**2 / 200 - np.log(likelihood(mean, y)),
        fastmh.from_log_density(lambda mean, y: np.log(likelihood(mean, y))),
        fastmh.from_density(lambda mean, y: 1e300 * likelihood(mean, y)),
    ],
)
def test_a_subnormal_product_inside_the_function_is_refused(target):
    y = np.resize([-1.0, 1.0], 524)
    with pytest.raises(ValueError, match="logarithms throughout"):
        fastmh.sample(target, 0.0, args=(y,), draws=200, rng=1)


def test_a_term_that_underflows_does_no_harm():
    result = fastmh.sample(lambda x: -np.log(gaussian(x, 0) + gaussian(x - 38, 0)), 0.0, draws=4000, rng=1)
    assert_agrees(result.estimate((abs(result.states - 19) - 19) ** 2), 1.0)

"""The default moves on mass that is spread over many scales."""

import numpy as np
import pytest
from scipy.special import digamma

import fastmh
from fastmh import moves
from tests.harness import assert_agrees, assert_same_bits


def sample(target, start, **options):
    return fastmh.sample(target, start, **{"rng": 1, "threads": 1, **options})


def names(result):
    return [move["name"] for move in result.info["moves"]]


def gamma(x, shape, bound=0.0):
    return np.abs(x - bound) + (1 - shape) * np.log(np.abs(x - bound))


def funnel(x):
    return x[0] ** 2 / 18 + 0.5 * np.sum(x[1:] ** 2) * np.exp(-x[0]) + 2 * x[0]


@pytest.mark.parametrize(
    ("shape", "bound", "bounds"), [(0.05, 0.0, (0, None)), (0.3, -2.0, (-2, None)), (0.3, 3.0, (None, 3))]
)
def test_mass_at_a_bound(shape, bound, bounds):
    result = sample(gamma, 1.0, args=(shape, bound), bounds=bounds, min_ess=4000)
    assert result.converged
    assert_agrees(result.estimate("energy"), shape + (1 - shape) * digamma(shape))


def test_the_jacobian_is_not_divided_by_the_temperature():
    temperatures = [1.0, 1.3, 2.0]
    result = sample(gamma, 1.0, args=(0.1, 0.0), bounds=(0, None), temperature=fastmh.Tempering(temperatures))
    assert "Multiscale" in names(result)
    for each in temperatures:
        assert_agrees(result.at(each).estimate("states"), each - 0.9, cap=0.05)


def test_mass_at_both_bounds():
    result = sample(lambda x: 0.9 * np.log(x) + 0.7 * np.log1p(-x), 0.5, bounds=(0, 1), draws=2000, thin=20)
    assert_agrees(result.estimate("states"), 0.25, cap=0.01)


def test_a_heavy_tail():
    result = sample(lambda x: np.log1p((x - 5) ** 2), 0.0, draws=5000, thin=4)
    assert_agrees(fastmh.estimate(np.abs(result.states - 5) > 100), 2 / np.pi * np.arctan(0.01), cap=0.001)


def test_a_funnel_from_its_axis():
    result = sample(funnel, np.zeros(5))
    assert result.converged
    assert_agrees(fastmh.estimate(result.states[..., 0] ** 2), 9.0, cap=0.06)


def test_atoms_that_overlap_at_the_start():
    def pair(x):
        inverse = np.sum((x[0] - x[1]) ** 2) ** -3
        return 4 * inverse * (inverse - 1) + np.sum(x**2) / 2

    r = np.linspace(0.5, 15, 5000)
    energies = 4 * (r**-12 - r**-6) + r**2 / 4
    exact = 1.5 + np.average(energies, weights=r**2 * np.exp(-energies))
    assert_agrees(sample(pair, [[0.0, 0, 0], [0.003, 0, 0]], min_ess=4000).estimate("energy"), exact)


def test_it_rests_on_easy_targets_and_beside_a_given_move():
    assert names(sample(lambda x: x @ x / 2, np.ones(3))) == ["RandomWalk"]
    assert names(sample(np.sum, np.ones(20), bounds=(0, None))) == ["SingleSite", "Hamiltonian"]
    given = sample(gamma, 1.0, args=(0.3, 0.0), bounds=(0, None), move=moves.RandomWalk(), draws=50_000)
    assert names(given) == ["RandomWalk"]


def test_it_is_awake_again_in_a_resumed_store(tmp_path):
    def run(draws, **options):
        return sample(gamma, 1.0, args=(0.2, 0.0), bounds=(0, None), draws=draws, warmup=1000, **options)

    run(2000, store=tmp_path / "run")
    whole = run(4000)
    assert "Multiscale" in names(whole)
    assert_same_bits(run(4000, store=tmp_path / "run"), whole)
    assert_same_bits(run(2000).extend(2000), whole)

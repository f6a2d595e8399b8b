"""The default moves where a gradient helps, and where it misleads."""

import numpy as np
import pytest
import scipy.stats

import fastmh
from fastmh import moves
from tests.cases.functions import wells
from tests.harness import assert_agrees


def names(result):
    return [move["name"] for move in result.info["moves"]]


def test_the_default_follows_the_structure():
    def run(energy, size):
        return names(fastmh.sample(energy, np.ones(size), draws=1, warmup=0))

    assert run(wells, 2) == ["RandomWalk"]
    assert run(wells, 30) == ["SingleSite", "Hamiltonian"]
    assert run(lambda x: np.sqrt(x @ x), 30) == ["RandomWalk", "Hamiltonian"]


def test_a_funnel():
    def funnel(x):
        return x[0] ** 2 / 18 + 0.5 * np.sum(x[1:] ** 2) * np.exp(-x[0]) + 2.5 * x[0]

    result = fastmh.sample(funnel, np.ones(6), draws=5000, thin=40, rng=1)
    depth = result.states[..., 0] / 3
    assert_agrees(fastmh.estimate(np.stack([depth, depth**2], -1)), np.array([0, 1]), cap=0.04)
    assert_agrees(fastmh.estimate(depth < -2), scipy.stats.norm.cdf(-2), cap=0.003)


def test_steps_that_a_gradient_cannot_see():
    result = fastmh.sample(lambda x: np.sum(x**2 / 2 + 2 * (x > 0)), np.zeros(10), rng=1)
    assert_agrees(fastmh.estimate(result.states > 0), 1 / (1 + np.exp(2)), cap=0.01)
    assert result.info["moves"][1]["leapfrog_steps"][0] < 20


@pytest.mark.parametrize(
    "move", [None, moves.Hamiltonian(), moves.Langevin()], ids=["default", "many", "one"]
)
def test_a_hard_wall(move):
    result = fastmh.sample(lambda x: 0.0 if x @ x < 1 else np.inf, np.zeros(6), move=move, rng=1)
    assert_agrees(fastmh.estimate((result.states**2).sum(2)), 6 / 8, cap=0.01)


def test_correlated_trajectories_keep_within_bounds():
    result = fastmh.sample(
        lambda x: 50 * (x[0] - x[1]) ** 2,
        [0.5, 0.5],
        bounds=([0, -9], [2, 9]),
        move=moves.Hamiltonian(),
        min_ess=20_000,
        rng=1,
    )
    assert result.info["moves"][0]["correlated"] == [True]
    assert_agrees(fastmh.estimate(result.states**2), np.array([4 / 3, 4 / 3 + 0.01]))


def test_divergences_are_rejected_and_counted():
    result = fastmh.sample(wells, np.zeros(3), move=moves.Hamiltonian(step_size=5.0), draws=200, rng=1)
    (move,) = result.info["moves"]
    assert move["step_size"] == [[5.0] * 3]
    assert move["divergences"][0] > 1000
    assert np.isfinite(result.states).all()


def opaque(x):
    return -0.5 * np.sum(x * x) + 0 * int(x[0])


def test_a_users_gradient_is_that_of_their_function():
    target = fastmh.from_log_density(opaque)
    with pytest.raises(ValueError, match="gradient="):
        fastmh.sample(target, np.ones(3), move=moves.Hamiltonian())
    result = fastmh.sample(
        target, np.ones(3), move=moves.Hamiltonian(gradient=lambda x: -x), min_ess=4000, rng=1
    )
    assert result.acceptance_rate.min() > 0.6
    assert_agrees(result.estimate("energy"), 1.5)


def test_single_coordinates_of_an_energy_that_cannot_be_recorded():
    result = fastmh.sample(
        fastmh.from_log_density(opaque), np.ones(3), move=moves.SingleSite(), min_ess=4000, rng=1
    )
    assert not result.info["moves"][0]["local"]
    assert_agrees(result.estimate("energy"), 1.5)


@pytest.mark.parametrize("acceptance", ["metropolis", "barker"])
def test_few_chains_in_a_box_do_not_trade_bouncing_for_chance_correlations(acceptance):
    settings = {"bounds": (0.2, 1.5), "chains": 3, "draws": 5000, "move": moves.Hamiltonian()}
    for seed in range(6):
        result = fastmh.sample(
            lambda x: x @ x / 2, np.full(5, 0.2), acceptance=acceptance, rng=seed, **settings
        )
        assert result.estimate("states").ess.min() > 300

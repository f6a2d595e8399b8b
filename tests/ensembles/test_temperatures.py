"""Scans, tempering and annealing on functions."""

import numpy as np
import pytest

import fastmh
from fastmh import Tempering
from tests.harness import assert_agrees, assert_same_bits


def unequal_wells(x):
    return 40 * (x**2 - 1) ** 2 + 0.5 * x


def test_tempering_crosses_a_barrier_of_forty_t():
    x = np.linspace(-2, 2, 4000)
    weights = np.exp(-unequal_wells(x))
    result = fastmh.sample(unequal_wells, 1.0, temperature=Tempering.between(1, 30, 6), min_ess=5000, rng=1)
    assert result.converged
    assert np.all(result.round_trips > 10)
    assert_agrees(fastmh.estimate(result.at(1).states < 0), weights[x < 0].sum() / weights.sum(), cap=0.01)


def test_between_equalises_the_swap_rates():
    def energy(x):
        # Its specific heat rises fourfold across the ladder, so a geometric ladder is uneven.
        return np.sum(np.log1p(x**4) * 4 + np.abs(x))

    settings = {"draws": 4000, "thin": 10, "move": fastmh.moves.RandomWalk(), "rng": 1}
    ladder = Tempering.between(0.01, 10, 12)
    tuned, fixed = (
        fastmh.sample(energy, np.ones(4), temperature=each, **settings)
        for each in (ladder, Tempering(ladder.values))
    )
    np.testing.assert_array_equal(fixed.temperature, np.geomspace(0.01, 10, 12))
    np.testing.assert_array_equal(tuned.temperature[[0, -1]], [0.01, 10])
    assert np.ptp(tuned.swap_rate) < 0.1 < np.ptp(fixed.swap_rate) / 2


def test_no_convergence_without_round_trips():
    with pytest.warns(fastmh.ConvergenceWarning, match="round trip"):
        result = fastmh.sample(
            lambda x: x @ x, np.ones(30), temperature=Tempering([1, 1000]), draws=2000, rng=1
        )
    assert not result.converged


@pytest.mark.parametrize(("count", "chains"), [(2, 1), (3, 2), (9, 4), (13, 6)])
def test_pairs_meet_at_equal_temperatures(count, chains):
    result = fastmh.sample(
        lambda x: x * x,
        1.0,
        temperature=Tempering(np.linspace(2, 1, count)),
        draws=100,
        chains=2 * chains,
        rng=1,
        pair_observables={"gap": lambda a, b: a - b},
    )
    np.testing.assert_array_equal(result["gap"], result.states[:, ::2] - result.states[:, 1::2])
    np.testing.assert_allclose(result.energy, result.states**2)


def test_a_tuned_ladder_resumes(tmp_path):
    settings = {"temperature": Tempering.between(1, 30, 5), "warmup": 2000, "rng": 1}
    fastmh.sample(unequal_wells, 1.0, draws=10, store=tmp_path / "run", **settings)
    resumed = fastmh.sample(unequal_wells, 1.0, draws=500, store=tmp_path / "run", **settings)
    whole = fastmh.sample(unequal_wells, 1.0, draws=500, **settings)
    assert_same_bits(resumed, whole)
    np.testing.assert_array_equal(fastmh.load(tmp_path / "run").temperature, whole.temperature)


@pytest.mark.parametrize(
    "make", [lambda: Tempering([1]), lambda: Tempering([1, 1]), lambda: Tempering.between(2, 1, 4)]
)
def test_bad_ladders(make):
    with pytest.raises(ValueError, match="temperature"):
        make()


def cluster(x):
    total = 0.0
    for i in range(len(x)):
        for j in range(i):
            inverse = 1 / np.sum((x[i] - x[j]) ** 2) ** 3
            total += 4 * inverse * (inverse - 1)
    return total


def test_annealing_finds_lj13():
    start = np.random.default_rng(0).uniform(-1.5, 1.5, (13, 3))
    found = fastmh.anneal(cluster, start, bounds=(-2, 2), steps=5000, rng=1)
    assert found.best_energy == pytest.approx(-44.326801, abs=5e-4)
    assert found.best_energy == cluster(found.best_state)
    np.testing.assert_allclose(found.energy, [cluster(state) for state in found.final])


def test_annealing_keeps_the_lowest_state_seen():
    found = fastmh.anneal(lambda x: x * x, 0.0, temperature=np.full(50, 100.0), chains=3, rng=1)
    assert found.best_energy == 0 < found.energy.min()
    assert found.final.shape == (3,)


@pytest.mark.parametrize(
    "arguments", [{"temperature": (1, 2)}, {"temperature": [3, 2, 1], "steps": 5}, {"temperature": (1, 0)}]
)
def test_bad_schedules(arguments):
    with pytest.raises(ValueError, match="temperature"):
        fastmh.anneal(lambda x: x * x, 0.0, **arguments)

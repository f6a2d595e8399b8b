"""The rounds, verdict and errors of many short chains, against exact values."""

import warnings

import numpy as np
import pytest

import fastmh
from fastmh import exact, lattices, models, moves
from fastmh.results.blocks import reduce_series
from fastmh.results.convergence import judge
from tests.results.synthetic import ar1, record


def sample(*args, **options):
    with warnings.catch_warnings(action="ignore", category=fastmh.ConvergenceWarning):
        return fastmh.sample(*args, threads=1, **{"rng": 1} | options)


def doubts_of(series):
    return " ".join(judge(record({"energy": series[None]}, kind="spins"), None).doubts)


def z(estimate, truth):
    return (estimate.value - truth) / estimate.error


def bowl(x):
    return 0.5 * np.sum(x**2)


def two_wells(x):
    return np.sum(40 * (x**2 - 1) ** 2 + 0.5 * x)


def glass():
    return models.Ising(lattices.square(4), np.random.default_rng(2).normal(size=32))


def test_the_moments_are_those_that_few_chains_get():
    series = ar1(0, 3, 1003, 37, 2) + np.array([0, 1e6])
    ours, theirs = reduce_series(series), reduce_series(series, (1, 18))
    for name in ("mean", "variance", "rhat"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-9)
    scatter = series.mean(axis=1).std(axis=0) / np.sqrt(1003)
    np.testing.assert_allclose(fastmh.estimate(series).error, scatter, 0.03)


def test_chains_that_take_turns_among_starts_do_not_cancel():
    series = ar1(0, 1, 8000, 8) + 0.5 * (-1.0) ** np.arange(8000)[:, None]
    assert fastmh.estimate(series).error == pytest.approx(series.mean(axis=1).std() / np.sqrt(8000), 0.05)


@pytest.mark.parametrize("law", [np.asarray, np.exp, np.sign, lambda x: x > 3.5])
def test_chance_seldom_casts_a_doubt(law):
    assert sum(bool(doubts_of(law(ar1(seed, 2, 1000, 16)).astype(float))) for seed in range(100)) <= 2


def test_a_transient_of_a_few_errors_is_seen_though_r_hat_is_blind_to_it():
    series = ar1(0, 2, 20_000, 200)
    error, transient = fastmh.estimate(series).error, np.exp(-np.arange(200) / 20)
    assert not doubts_of(series)
    biased = series + 3 * error * transient / transient.mean()
    assert fastmh.estimate(biased).rhat < 1.01
    assert "drifting: energy" in doubts_of(biased)
    assert "drifting: the spread of energy" in doubts_of(series * (1 - 0.03 * transient))


def test_frozen_wells_are_seen_if_they_are_close_or_hold_few_chains():
    series = ar1(0, 2, 20_000, 16)
    close = series + 0.25 * np.random.default_rng(1).choice([-1, 1], (20_000, 1))
    assert fastmh.estimate(close).rhat < 1.15
    assert "remember" in doubts_of(close)
    series[::7000] += 10
    assert "remember" in doubts_of(series)


def test_the_default_call_is_short_and_its_errors_are_calibrated():
    scores = []
    for seed in range(40):
        result = sample(bowl, np.full(2, 3.0), chains=4000, rng=seed)
        energy = result.estimate("energy")
        assert result.converged and result.energy.shape[1] <= 16
        assert result.info["steps"] < 100 * energy.tau * result.thin
        derived = result.estimate("specific_heat"), result.reweight(0.8).estimate("energy")
        scores.append([z(energy, 1), *z(result.estimate("states"), 0), *map(z, derived, (1, 0.8))])
    assert np.abs(np.mean(scores, axis=0)).max() < 4 / np.sqrt(40)
    assert 0.8 < np.std(scores) < 1.2


def test_a_slow_transient_is_refused_or_waited_for():
    setting = {"chains": 20_000, "move": moves.RandomWalk(0.3), "start": np.full(2, 3.0)}
    early = sample(bowl, warmup=30, draws=40, thin=25, **setting)
    assert z(early.estimate("states"), 0).min() > 3 and early.estimate("states").rhat.max() < 1.1
    assert "drifting" in str(early) and not early.converged
    patient = sample(bowl, **setting)
    assert patient.converged and np.abs(z(patient.estimate("states"), 0)).max() < 4


def test_chains_that_fall_into_two_wells_from_one_start_have_not_converged():
    frozen = sample(
        two_wells, np.zeros(2), chains=2000, move=moves.RandomWalk(0.1), warmup=500, draws=16, thin=20
    )
    assert not frozen.converged
    # By default, scouts join the wells.
    x = np.linspace(-2, 2, 4001)
    weights = np.exp(-(40 * (x**2 - 1) ** 2 + 0.5 * x))
    result = sample(two_wells, np.zeros(2), chains=2000)
    assert result.converged and np.abs(z(result.estimate("states"), x @ weights / weights.sum())).max() < 4


def test_a_cold_glass_converges_only_on_a_ladder():
    setting = {"chains": 2000, "move": moves.SingleSite()}
    assert not sample(glass(), temperature=0.3, draws=32, thin=16, **setting).converged
    ladder = np.geomspace(0.3, 2, 6)
    pairs = {"q": lambda a, b: np.mean(a * b) ** 2}
    result = sample(glass(), temperature=fastmh.Tempering(ladder), pair_observables=pairs, **setting)
    assert result.converged
    assert np.abs(z(result.estimate("energy"), exact.enumerate(glass(), ladder).energy)).max() < 4
    # A pair's groups line up with those of its chains.
    both = result.derive(lambda q, energy: q + 0 * energy, "q", "energy")
    np.testing.assert_allclose(both.error, result.estimate("q").error, 0.1)


@pytest.mark.parametrize(("trips", "enough"), [([0, 3], True), ([0, 1], False)])
def test_round_trips_are_pooled(trips, enough):
    draws, extras = {"energy": ar1(0, 1, 2000, 8).reshape(2, 1000, 8)}, {"round_trips": np.tile(trips, 500)}
    assert judge(record(draws, (1.0, 2.0), extras, mode="tempering", kind="spins"), None).converged == enough


def test_chains_may_rest_by_chance_but_not_all():
    model = models.Finite([0.0, 3.0, 4.0])
    result = sample(model, temperature=[0.5, 1.0], chains=3000)
    assert result.converged and (np.ptp(result.states[0], axis=1) == 0).mean() > 0.5
    assert np.abs(z(result.estimate("energy"), exact.enumerate(model, [0.5, 1.0]).energy)).max() < 4
    stuck = sample(bowl, np.zeros(2), chains=1000, move=moves.RandomWalk(1e9), draws=8, warmup=0)
    assert "1000 of 1000 chains never moved" in str(stuck)


def test_rounds_keep_enough_draws_for_the_samples_and_states_that_are_wanted():
    result = sample(bowl, np.zeros(2), chains=1000, min_ess=20_000, keep_states=20, max_seconds=60)
    assert result.converged and result.estimate("states").ess.min() >= 20_000


def test_the_figure_shows_few_traces_and_many_draws():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    figure = sample(bowl, np.zeros(2), chains=20_000).plot()
    assert max(len(axes.lines) for axes in figure.axes) <= 8
    (cloud,) = (each for axes in figure.axes for each in axes.collections)
    assert 4096 < len(cloud.get_offsets()) <= 8000
    pyplot.close(figure)

"""Errors allow for excitations that a run missed, and a ground state is told from a stuck chain."""

import numpy as np
import pytest
from scipy import special

import fastmh
from fastmh import ConvergenceWarning, Result, Tempering, exact, lattices, models, moves
from fastmh.results.convergence import judge
from tests.results.synthetic import ar1, record

SQUARE = lattices.square(4)
ROWS = models.Ising(SQUARE, J=np.repeat([1.0, 0.01], 16))
LINE = np.array([[1, 1, 0], [1, 0, 1], [0, 1, 1]]) / 2
GLASS = models.Ising(lattices.square((4, 5)), J=np.random.default_rng(3).normal(size=40))


def sample(*args, **options):
    return fastmh.sample(*args, **{"rng": 1, "threads": 1, **options})


def assert_covers(found, truth, widest):
    assert np.all((found.error > 0) & (found.error < widest)), found
    assert np.all(abs(found.value - truth) < 4.5 * found.error), (found, truth)


@pytest.mark.parametrize(
    ("model", "temperature", "widest"),
    [
        (models.Ising(SQUARE), 1e-3, 0.02),
        (models.Ising(SQUARE), 0.6, 0.03),
        (models.Ising(SQUARE), 0.8, 0.03),
        (ROWS, 0.35, 0.02),
        (models.Potts(lattices.square(3), 3), 0.3, 0.05),
        (models.Finite([0.0, 1.0, 1.5, 2.0, 7.0]), 0.03, 0.03),
        (models.Finite([0.0, 1.0, 1.5, 2.0, 7.0]), 0.17, 0.3),
        (models.Finite([0.0, *np.linspace(13, 19, 1000)]), 1.0, 0.5),
        (models.Finite([0.0, 0.1, 0.2, 1000.0]), 1.0, 3e-4),
    ],
)
def test_cold_models_converge_and_cover(model, temperature, widest):
    truth = exact.enumerate(model, temperature)
    for rng in range(12):
        result = sample(model, temperature=temperature, rng=rng)
        assert result.converged and result.info["steps"] < 100_000
        assert_covers(result.estimate("energy"), truth.energy, 0.1)
        assert_covers(result.estimate("specific_heat"), truth.specific_heat, widest)
        assert_covers(result.derive(lambda c: -2 * c, "specific_heat"), -2 * truth.specific_heat, 2 * widest)


def test_a_cold_glass_on_a_ladder():
    result = sample(GLASS, temperature=Tempering([0.03, 0.2, 0.4, 0.6, 0.8, 1.1, 1.5, 2.1, 3]))
    assert result.converged
    assert_covers(result.estimate("energy"), exact.enumerate(GLASS, result.temperature).energy, 0.2)


@pytest.mark.parametrize(("h", "temperature"), [(0.1, 0.3), (0.1, 0.5), (0.45, 1.6), (0.05, 4.0)])
def test_the_susceptibility_in_a_field_is_the_slope_of_the_magnetization(h, temperature):
    logs = [
        exact.enumerate(models.Ising(SQUARE, h=h + d), temperature).log_partition for d in (-1e-3, 0, 1e-3)
    ]
    slope = temperature * (logs[0] - 2 * logs[1] + logs[2]) / 1e-6 / 16
    for rng in range(12):
        result = sample(models.Ising(SQUARE, h=h), temperature=temperature, rng=rng)
        assert_covers(result.estimate("susceptibility"), slope, 0.6)
    assert_covers(result.reweight(temperature).estimate("susceptibility"), slope, 0.6)


def test_the_susceptibility_of_vector_spins_is_along_the_field():
    result = sample(models.XY(SQUARE, J=0.0, h=0.5), temperature=1.0)
    m = special.i1(0.5) / special.i0(0.5)
    assert_covers(result.estimate("magnetization_along_h"), m, 0.01)
    assert_covers(result.estimate("susceptibility"), 1 - m / 0.5 - m**2, 0.03)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (models.Ising(SQUARE), {"start": np.repeat([1, 1, -1, -1], 4).reshape(4, 4)}),
        (models.Ising(SQUARE, h=0.5), {"start": -np.ones((4, 4), int)}),
        (GLASS, {}),
        (GLASS, {"chains": 1}),
        (models.Finite([0.0, 5.0, 1.0], LINE), {"start": 2}),
        (models.Finite([0.0, 5.0, 0.0], LINE), {"start": 0}),
    ],
)
def test_stuck_chains_are_no_ground_state(model, options, monkeypatch):
    monkeypatch.setattr("fastmh.scouting.expedition.search_for", lambda *_: None)
    move = None if isinstance(model, models.Finite) else moves.SingleSite()
    with pytest.warns(ConvergenceWarning, match="never moved"):
        assert not sample(model, temperature=0.002, draws=500, move=move, **options).converged


def test_a_given_ground_state_has_converged():
    assert sample(models.Ising(SQUARE), np.ones((4, 4), int), temperature=0.2).converged


def test_swaps_with_hidden_temperatures_move_a_chain():
    draws, still = {"energy": np.ones((1, 4, 200))}, {"acceptance_rate": np.zeros((1, 4))}
    for trips, converged in ((3, True), (0, False)):
        run = record(draws, extras=still | {"round_trips": np.full(4, trips)}, kind="spins")
        assert judge(run, 100).converged == converged


def test_rounding_is_no_motion():
    energy = -26.3 + 1e-13 * ar1(0, 5000, 4, 500)[None]
    facts = {"kind": "spins", "picture": {"values": "discrete"}, "extras": {"round_trips": np.full(4, 500)}}
    frozen = record({"energy": energy}, **facts)
    assert judge(frozen, 100).converged
    assert 1e-3 < Result(frozen).estimate("specific_heat").error < 0.1


def test_only_what_is_conserved_has_no_error():
    x = ar1(0, 5, 4, 1000)[None]
    draws = {"energy": 0 * x, "states": x, "three": 0 * x + 3}
    free, kept = (Result(record(draws, conserved=names)) for names in ([], ["energy", "three"]))
    for name, value in (("energy", 0), ("specific_heat", 0), ("three", 3)):
        assert_covers(free.estimate(name), value, 0.2)
        assert_covers(free.reweight(2.0).estimate(name), value, 0.2)
        assert kept.estimate(name).error == kept.reweight(2.0).estimate(name).error == 0
    assert_covers(free.derive(np.sqrt, x[0] < 9), 1, 0.01)
    assert_covers(fastmh.estimate(np.ones((4, 1000))), 1, 0.001)
    assert judge(record(draws), 100).converged


@pytest.mark.parametrize(("tau", "level"), [(1, 3.0), (4, 3.0), (4, 3.5), (30, 2.5), (30, 3.0)])
def test_a_rare_region_is_covered(tau, level):
    x = ar1(1, tau, 8, 512, 400)
    result = Result(record({"energy": x[None, ..., 0]}))
    found = result.estimate(x > level)
    scores = (found.value - special.ndtr(-level)) / found.error
    assert abs(scores).max() < 5 and 0.1 < scores.std() < 1.2


def test_an_excitation_in_the_first_draws_counts():
    x = np.zeros((4, 1003))
    x[0, 0] = 1000
    found = fastmh.estimate(x)
    assert found.error > found.value


def test_a_long_tail_is_sampled_until_its_mean_can_be_trusted():
    x = ar1(0, 10, 16, 1024)[None]
    draws = {"energy": x**2 / 2, "states": x}
    assert judge(record(draws | {"rare": x > 3.5}), 1000).converged
    assert "far out in its tail" in judge(record(draws | {"long": np.exp(2 * x)}), 1000).doubts[0]


def test_a_store_keeps_the_excitations(tmp_path):
    result = sample(ROWS, temperature=0.3, store=tmp_path)
    assert fastmh.load(tmp_path).estimate("specific_heat").error == result.estimate("specific_heat").error

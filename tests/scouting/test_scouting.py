"""Default calls on targets with wells that no chain starts in."""

import math

import numpy as np
import pytest
from scipy import integrate

import fastmh
from fastmh import exact, lattices, models, moves
from tests.harness import assert_agrees, assert_same_bits


def tilted(x):
    return (x**2 - 1) ** 2 + 0.1 * x


def level(x):
    """Its wells are so alike in depth that nothing but R-hat tells of them."""
    return (x**2 - 1) ** 2 + 0.01 * x


def mean_of(energy, temperature, low=-3.0, high=3.0, of=lambda x: x):
    x = np.linspace(low, high, 200_001)
    weights = np.exp(-(energy(x) - energy(x).min()) / temperature)
    return integrate.trapezoid(weights * of(x)) / integrate.trapezoid(weights)


def assert_right(result, what, value, cap=0.1):
    assert result.converged, result
    assert_agrees(result.estimate(what), value, cap)


def test_a_deeper_well_is_found_and_the_result_keeps_its_shape():
    result = fastmh.sample(tilted, 1.0, temperature=0.05, observables={"square": lambda x: x * x}, rng=1)
    assert_right(result, "states", mean_of(tilted, 0.05))
    assert_right(result, "square", mean_of(tilted, 0.05, of=np.square))
    assert result.temperature == 0.05 and result.states.ndim == 2
    assert result.final.shape == result.acceptance_rate.shape == result.round_trips.shape == (16,)
    assert len(result.info["moves"][0]["scale"]) == 1
    assert result.info["ladder"][0] == 0.05 and result.round_trips.all()
    assert "swap states between temperatures" in repr(result)


def test_an_easy_target_runs_as_if_no_scout_had_gone(monkeypatch):
    scouted = fastmh.sample(lambda x: x @ x / 2, np.zeros(3), rng=1)
    assert "no other well" in repr(scouted) and "ladder" not in scouted.info
    monkeypatch.setattr("fastmh.scouting.expedition.search_for", lambda *_: None)
    assert_same_bits(scouted, fastmh.sample(lambda x: x @ x / 2, np.zeros(3), rng=1))


def test_a_long_narrow_valley_is_one_well():
    root = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 8)))[0] * np.geomspace(1, 1000, 8)
    result = fastmh.sample(lambda x: np.sum((x @ root) ** 2) / 2, np.ones(8), rng=1)
    assert_right(result, "energy", 4.0)
    assert "ladder" not in result.info


@pytest.mark.parametrize("unit", [1e-6, 1.0, 1e6])
def test_wells_of_unequal_width_in_any_unit(unit):
    def energy(x):
        y = x / unit
        return -np.logaddexp(-np.sum((y - 3) ** 2) / 2, 3 * np.log(4) - 8 * np.sum((y + 3) ** 2))

    result = fastmh.sample(energy, np.full(3, 3 * unit), rng=1)
    assert_right(result, result.states[..., 0] < 0, 0.5)


def test_a_wide_well_about_a_narrow_one():
    """Nothing but entropy holds a chain in either, and heat does not help it to find the narrow one again."""

    def energy(x):
        return -np.logaddexp(-x @ x / 2, 6 * np.log(30) - 450 * x @ x)

    result = fastmh.sample(energy, np.zeros(6), rng=1)
    assert_right(result, np.sum(result.states**2, axis=2), 3 * (1 + 1 / 900))


def test_islands_that_no_heat_joins():
    result = fastmh.sample(lambda x: 0.0 if 0 < x < 1 or 20 < x < 23 else np.inf, 0.5, rng=1)
    assert_right(result, result.states < 2, 0.25)
    assert "jump between" in repr(result)


def test_a_well_that_outweighs_the_start_needs_no_ladder():
    t = np.linspace(0, 10, 100)
    y = np.sin(3.1 * t)
    result = fastmh.sample(lambda w: 50 * np.sum((y - np.sin(w * t)) ** 2), 0.7, bounds=(0, 8), rng=1)
    assert_right(result, "states", 3.1)
    assert "ladder" not in result.info and "outweighs" in repr(result)


def test_a_hole_in_a_plateau():
    def energy(x):
        return np.sum((x - 0.5) ** 2) / 0.005 if 0 < x[0] < 1 and 0 < x[1] < 1 else 1e15

    assert_right(fastmh.sample(energy, [1.5, 0.4], bounds=(-100, 100), rng=1), "energy", 1.0)


def test_a_ladder_stays_below_where_heavy_tails_are_improper():
    def energy(x):
        return -np.log((1 + (x - 300) ** 2 / 5) ** -3.0 + (1 + (x + 300) ** 2 / 5) ** -3.0 / 3)

    result = fastmh.sample(energy, 300.0, rng=1)
    assert_right(result, result.states < 0, 0.25)
    assert max(result.info.get("ladder", [1])) < 6


def test_a_metastable_well_beside_an_endless_fall_is_still_sampled():
    def energy(x):
        return x * x / 2 - 0.02 * x**3

    result = fastmh.sample(energy, 0.0, rng=1)
    assert_right(result, "states", mean_of(energy, 1.0, -10, 10))
    assert "without end" in repr(result)


@pytest.mark.parametrize("seed", range(3))
def test_a_well_half_a_period_from_the_start(seed):
    def energy(x):
        return 12 * (1 - np.cos(2 * x)) + np.cos(x)

    result = fastmh.sample(energy, 0.0, rng=seed)
    assert_right(result, np.cos(result.states), mean_of(energy, 1.0, -np.pi, np.pi, of=np.cos))


def test_a_scan_shares_one_ladder():
    result = fastmh.sample(tilted, 1.0, temperature=[0.3, 0.04, 0.07], rng=1)
    assert_right(result, "states", [mean_of(tilted, each) for each in (0.3, 0.04, 0.07)])
    assert result.temperature.tolist() == [0.3, 0.04, 0.07]
    assert {0.3, 0.04, 0.07} < set(result.info["ladder"])
    assert_agrees(result.reweight(0.05).estimate("states"), mean_of(tilted, 0.05), 0.1)


@pytest.mark.parametrize("chains", [1, 5])
def test_a_run_of_fixed_length_is_scouted_too(chains):
    settings = {"temperature": 0.05, "thin": 40, "warmup": 3000, "chains": chains, "rng": 1}
    result = fastmh.sample(tilted, 1.0, draws=8000, **settings)
    assert_right(result, "states", mean_of(tilted, 0.05))
    assert_same_bits(result, fastmh.sample(tilted, 1.0, draws=3000, threads=1, **settings).extend(5000))


@pytest.mark.parametrize("settings", [{"warmup": 0}, {"temperature": fastmh.Tempering([0.03, 0.031])}])
def test_what_is_never_scouted(settings):
    result = fastmh.sample(tilted, 1.0, **{"temperature": 0.03, "draws": 1000, "rng": 1, **settings})
    assert "scouting" not in result.info and np.all(result.states > 0)


def test_a_small_glass():
    model = models.Ising(lattices.square((4, 5)), J=np.random.default_rng(5).normal(size=40))
    assert_right(fastmh.sample(model, temperature=0.25, rng=1), "energy", exact.enumerate(model, 0.25).energy)


def test_a_magnet_that_starts_against_its_field():
    model = models.Ising(lattices.square(4), h=0.05)
    result = fastmh.sample(model, -np.ones((4, 4)), temperature=0.7, rng=1)
    assert_right(result, "energy", exact.enumerate(model, 0.7).energy)
    assert result.estimate("magnetization").value > 0.7


def test_a_finite_chain_that_starts_behind_a_barrier():
    energies = np.array([0.5, 10, 20, 30, 20, 10, 0])
    neighbours = (np.eye(7, k=1) + np.eye(7, k=-1) + np.diag([1, 0, 0, 0, 0, 0, 1])) / 2
    result = fastmh.sample(models.Finite(energies=energies, proposal=neighbours), 0, rng=1)
    assert_right(result, "states", np.average(np.arange(7), weights=np.exp(-energies)))


def test_a_stalled_run_begins_again_with_a_ladder(monkeypatch):
    monkeypatch.setattr("fastmh.scouting.expedition.search_for", lambda *_: None)
    result = fastmh.sample(level, starts=[1.0, -1.0] * 4, temperature=0.03, rng=1)
    assert_right(result, "states", mean_of(level, 0.03))
    assert "began again" in repr(result)


def test_steps_are_not_tuned_across_wells():
    """Steps as long as the gap would reach x < 0."""

    def along(x):
        return -np.logaddexp(-2 * (x - 5) ** 2, -2 * (x - 25) ** 2) - np.log(x)

    result = fastmh.sample(lambda x: along(x[0]) + 2 * (x[1] - 6) ** 2 - np.log(x[1]), [5.0, 6], rng=1)
    assert_right(result, result.states[..., 0], mean_of(along, 1.0, 1, 30))


def test_a_narrow_well_on_the_diagonal_and_many_starts():
    def energy(x):
        return -np.logaddexp(-x @ x / 2, 6 * np.log(3) - 4.5 * np.sum((x - 5) ** 2))

    result = fastmh.sample(energy, starts=np.random.default_rng(0).normal(size=(100, 6)), rng=1)
    assert_right(result, "states", 2.5)


class TestUsersMoves:
    def test_one_flipped_spin_is_no_visit_to_the_other_phase(self):
        move = moves.SingleSite(values=[-1, 1])
        result = fastmh.sample(
            lambda s: -(np.sum(s) ** 2) / 20, np.ones(20, int), move=move, temperature=0.5, rng=1
        )
        assert not result.converged and "no chain has visited" in repr(result)

    def test_a_heavy_well_counts_against_the_verdict(self):
        result = fastmh.sample(tilted, 1.0, temperature=0.03, move=moves.RandomWalk(0.05), rng=1)
        assert not result.converged and "no chain has visited" in repr(result)
        assert np.all(result.states > 0) and "ladder" not in result.info

    @pytest.mark.parametrize(("min_ess", "converges"), [(1000, True), (3_000_000, False)])
    def test_a_light_well_counts_only_if_it_could_shift_a_mean_by_its_error(self, min_ess, converges):
        """The other well has 2e-5 of the weight, and would shift the mean by 7e-4 deviations."""
        result = fastmh.sample(
            lambda x: 40 * (x**2 - 1) ** 2 - 5.4 * x, 1.0, move=moves.RandomWalk(0.1), min_ess=min_ess, rng=1
        )
        assert result.converged == converges

    def test_a_well_that_the_run_visits_does_not_count(self):
        result = fastmh.sample(tilted, 1.0, temperature=0.14, move=moves.RandomWalk(0.2), rng=1)
        assert_right(result, "states", mean_of(tilted, 0.14))

    def test_scouts_keep_to_what_the_move_conserves(self):
        seen = []

        def energy(x):
            seen.append(x.sum())
            return float(x @ x)

        def share(x, rng):
            return x + rng.normal() * np.array([1.0, -1.0])

        with pytest.warns(fastmh.SlowPathWarning):
            result = fastmh.sample(energy, [1.0, 2.0], move=moves.Proposal(share), draws=10, rng=1)
        assert "scouting" in result.info
        np.testing.assert_allclose(seen[20:], 3.0)


class TestOnlyTheUsersTemperatureRaises:
    def test_nan(self):
        def energy(x):
            return 2 * (x - 5) ** 2 - np.log(x)

        assert_right(fastmh.sample(energy, 5.0, rng=1), "states", mean_of(energy, 1.0, 0.01, 10))

    @pytest.mark.parametrize("fault", [np.nan, -np.inf])
    def test_in_a_ladder(self, fault):
        def energy(x):
            return tilted(x) if abs(x) < 2.2 else fault

        result = fastmh.sample(energy, 1.0, temperature=0.02, rng=1)
        assert_right(result, "states", mean_of(tilted, 0.02))

    def test_an_exception_in_compiled_code(self):
        table = np.zeros(5)

        def energy(x):
            return (x**2 - 1) ** 2 + 0.02 * x + table[int(x * x)]

        result = fastmh.sample(energy, 1.0, temperature=0.02, rng=1)
        assert result.info["route"] == "numba" and "ladder" in result.info
        assert_right(result, "states", mean_of(lambda x: (x**2 - 1) ** 2 + 0.02 * x, 0.02))

    def test_an_exception_in_python(self):
        calls = []

        def energy(x):
            calls.append(1)
            return (x**2 - 1) ** 2 + 0.02 * x + 0 * math.sqrt(5 - x * x)

        with pytest.warns(fastmh.SlowPathWarning):
            result = fastmh.sample(energy, 1.0, temperature=0.02, min_ess=300, rng=1)
        assert_right(result, "states", mean_of(lambda x: (x**2 - 1) ** 2 + 0.02 * x, 0.02))

    def test_the_users_own_chains_still_do(self):
        with pytest.raises(fastmh.EnergyError):
            fastmh.sample(lambda x: tilted(x) if x > -1.1 else np.nan, 1.0, temperature=0.05, rng=1)

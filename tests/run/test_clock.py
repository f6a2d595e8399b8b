"""`max_seconds` always leaves time for draws. The clock here moves only when a test's function moves it."""

import contextlib
import types

import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock

import fastmh
from fastmh.backend import clock
from fastmh.run import pacer
from tests.harness import assert_same_bits

pytestmark = pytest.mark.filterwarnings("ignore::fastmh.SlowPathWarning")
SETTINGS = {"start": 0.0, "chains": 1, "move": fastmh.moves.RandomWalk(1), "rng": 1}


@pytest.fixture
def now(monkeypatch):
    now = [0.0]
    for module in (clock, pacer):
        monkeypatch.setattr(module, "time", types.SimpleNamespace(perf_counter=lambda: now[0]))
    return now


def taking(now, seconds):
    def energy(x):
        now[0] += seconds
        return x * x

    return energy


@pytest.mark.parametrize("step_seconds", [0.01, 0.3, 2.5, 7, 50])
@pytest.mark.parametrize(
    "length",
    [
        {"draws": 10},
        {"draws": 10**5},
        {"min_ess": 10**6},
        {"draws": 10, "warmup": 10**6},
        {"min_ess": 100, "warmup": 10**9},
    ],
    ids=str,
)
def test_warm_up_leaves_time_for_draws(length, step_seconds, now):
    result = fastmh.sample(taking(now, step_seconds), max_seconds=9, **length, **SETTINGS)
    assert result.energy.shape[1] > 0
    assert not result.finished
    assert result.info["steps"] * step_seconds < 9 + 2.01 * step_seconds


@pytest.mark.parametrize("seconds", [1, 3, 6, 10, 15, 40, 60])
@pytest.mark.parametrize(
    ("energy", "start"),
    [
        (lambda x: x @ x, {"starts": 0.01 * np.random.default_rng(0).normal(size=(32, 3))}),
        (lambda x: np.cos(x).sum(), {"start": np.zeros(6)}),
        (lambda x: x[0] ** 2, {"start": np.zeros(3)}),
    ],
    ids=["many chains", "periodic", "flat"],
)
def test_scouts_probes_and_later_rounds_leave_time_for_draws(energy, start, seconds, now):
    def slow(x):
        now[0] += 0.004
        return energy(x)

    result = fastmh.sample(slow, max_seconds=seconds, min_ess=10**4, rng=1, **start)
    assert result.energy.size * result.thin * 0.004 > seconds / 10
    assert now[0] < 1.35 * seconds + 1


def test_a_thinned_run_keeps_time_for_a_whole_draw(now):
    result = fastmh.sample(taking(now, 0.1), max_seconds=100, draws=5, thin=400, warmup=10**4, **SETTINGS)
    assert result.energy.shape[1] > 0


def test_a_run_that_fits_is_left_alone(now):
    result = fastmh.sample(taking(now, 0.01), max_seconds=11, draws=10, **SETTINGS)
    assert (result.finished, result.warmup) == (True, 1000)


def test_scouts_that_cannot_end_in_time_do_not_set_out(now):
    result = fastmh.sample(taking(now, 0.01), max_seconds=11, draws=10, **SETTINGS)
    assert "too little time to scout" in repr(result)
    assert "no other well" in repr(fastmh.sample(taking(now, 0.01), max_seconds=100, draws=10, **SETTINGS))


def test_cutting_a_given_warm_up_is_said(now, monkeypatch):
    monkeypatch.setattr("fastmh.scouting.expedition.search_for", lambda *_: None)
    with pytest.warns(fastmh.ConvergenceWarning, match="cut the warm-up"):
        result = fastmh.sample(taking(now, 0.001), max_seconds=20, draws=4000, warmup=10**6, **SETTINGS)
    assert not result.converged
    assert 14_000 < result.warmup < 16_000


@pytest.mark.parametrize("compiles", [True, False])
def test_compiling_in_mid_run_takes_none_of_the_time(compiles, now):
    calls = []

    def energy(x):
        calls.append(x)
        with global_compiler_lock if compiles else contextlib.nullcontext():
            now[0] += 1000 * (len(calls) % 500 == 0)
        return x * x

    assert fastmh.sample(energy, max_seconds=5, draws=100, **SETTINGS).finished == compiles


@pytest.mark.parametrize("length", [{"draws": 20}, {"min_ess": 5}], ids=str)
def test_a_given_warm_up_goes_on_over_several_calls_of_a_stored_run(length, now, tmp_path):
    energy, settings = taking(now, 1), {**SETTINGS, **length, "warmup": 50}
    with pytest.warns(fastmh.ConvergenceWarning, match="steps of warm-up; repeat the call"):
        result = fastmh.sample(energy, max_seconds=0.5, store=tmp_path, **settings)
    assert (result.info["steps"], result.energy.size) == (1, 0)
    for _ in range(30):
        result = fastmh.sample(energy, max_seconds=100, store=tmp_path, **settings)
        if result.finished:
            break
    assert_same_bits(result, fastmh.sample(energy, **settings))


@pytest.mark.parametrize("step_seconds", [0.05, 2.5])
@pytest.mark.parametrize("length", [{"draws": 700}, {"min_ess": 400}], ids=str)
def test_a_store_keeps_the_default_warm_up_that_was_cut(length, step_seconds, now, tmp_path):
    energy, settings = taking(now, step_seconds), {**length, "start": 0.0, "chains": 1, "rng": 1}
    first = fastmh.sample(energy, max_seconds=9, store=tmp_path, **settings)
    assert first.energy.size > 0 and 0 < first.warmup < 1000 and not first.finished
    with pytest.raises(ValueError, match=f"warmup was {first.warmup} and is now 1000"):
        fastmh.sample(energy, store=tmp_path, warmup=1000, **settings)
    whole = fastmh.sample(energy, warmup=first.warmup, **settings)
    assert_same_bits(fastmh.sample(energy, store=tmp_path, **settings), whole)
    assert_same_bits(fastmh.sample(energy, store=tmp_path, warmup=first.warmup, **settings), whole)


def test_an_annealing_stops_in_time_and_its_store_goes_on(now, tmp_path):
    energy, settings = taking(now, 0.1), {"start": 3.0, "chains": 1, "steps": 400, "rng": 1}
    first = fastmh.anneal(energy, max_seconds=9, store=tmp_path, **settings)
    assert not first.finished and 45 < len(first.temperature) <= 90
    assert first.best_energy == first.best_state**2 <= first.energy.min()
    resumed = fastmh.anneal(energy, store=tmp_path, **settings)
    assert resumed.finished
    np.testing.assert_equal(vars(resumed), vars(fastmh.anneal(energy, **settings)))

"""Every row of the table of cases, through every mode of the driver."""

import contextlib

import numba
import numpy as np
import pytest

import fastmh
from fastmh.backend.threads import ENTRY, Team
from tests.cases import CASES
from tests.exact_draws import exact_draws
from tests.harness import assert_case_agrees, assert_invariant, assert_same_bits

pytestmark = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@pytest.mark.parametrize("acceptance", ["metropolis", "barker"])
def test_agrees_with_exact_values(case, acceptance):
    assert_case_agrees(case, case.sample(acceptance=acceptance), case.temperature)


@pytest.mark.parametrize("kind", [list, fastmh.Tempering], ids=["scan", "tempering"])
def test_agrees_at_several_temperatures(case, kind):
    temperatures = [case.temperature * factor for factor in (1.5, 1.0, 1.2)]
    chains = case.call().get("chains", 8)
    result = case.sample(temperature=kind(temperatures), chains=chains)
    for temperature in temperatures:
        assert_case_agrees(case, result.at(temperature), temperature)


def test_one_step_keeps_the_distribution(case):
    call, temperature = case.call(), case.temperature
    if getattr(call["target"], "pressure", None):
        pytest.skip("starts cannot give each chain a box of its own")
    starts = exact_draws(call, temperature, 8000, np.random.default_rng(0))
    assert len(starts) > 3000
    assert_invariant(call, starts, temperature)


def test_threads_do_not_change_the_bits(case, monkeypatch):
    # Chunks this short would otherwise stay on one thread.
    monkeypatch.setattr("fastmh.run.pacer.BRIEF_SECONDS", 0.0)
    at_work, in_parallel = Team.at_work, []

    @contextlib.contextmanager
    def watched(team):
        with at_work(team):
            in_parallel.append(team._job[ENTRY] != 0)
            yield

    monkeypatch.setattr(Team, "at_work", watched)
    first = case.sample(draws=500, warmup=300, chains=67, threads=1)
    assert not any(in_parallel)
    second = case.sample(draws=500, warmup=300, chains=67, threads=2)
    assert any(in_parallel) or numba.config.NUMBA_NUM_THREADS == 1
    assert_same_bits(first, second)
    assert len({chain.tobytes() for chain in first.energy}) == 67


def test_a_split_run_equals_a_whole_one(case):
    settings = {"warmup": 70, "temperature": fastmh.Tempering([case.temperature, 1.5 * case.temperature])}
    assert_same_bits(case.sample(draws=41, **settings).extend(59), case.sample(draws=100, **settings))


def test_a_thinned_run_is_a_slice(case):
    whole = case.sample(draws=60, warmup=50, keep_states=True)
    thinned = case.sample(draws=20, thin=3, warmup=50, keep_states=False)
    np.testing.assert_array_equal(thinned.energy, whole.energy[:, 2::3])
    np.testing.assert_array_equal(thinned.final, whole.states[:, -1])


def test_a_stored_run_resumes(case, tmp_path):
    case.sample(draws=13, warmup=70, store=tmp_path / "run")
    resumed = case.sample(draws=40, store=tmp_path / "run", rng=None)
    assert_same_bits(resumed, case.sample(draws=40, warmup=70))

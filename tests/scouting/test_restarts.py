"""A run that scouts have given a ladder can be stored, stopped and handed over like any other."""

import itertools
import signal

import numpy as np
import pytest

import fastmh
from fastmh import store
from fastmh.run import checkpoints
from fastmh.scouting.party import Party
from tests.harness import assert_agrees, assert_same_bits
from tests.run.test_continuing import another_build
from tests.scouting.test_scouting import assert_right, level, mean_of


def run(**settings):
    return fastmh.sample(level, **{"start": 1.0, "temperature": 0.04, "rng": 1, **settings})


@pytest.mark.parametrize("length", [{}, {"draws": 300, "warmup": 500}], ids=["rounds", "draws"])
@pytest.mark.parametrize("stalls", [False, True])
def test_a_failure_at_any_checkpoint_changes_no_bit(length, stalls, tmp_path, monkeypatch):
    if stalls:
        monkeypatch.setattr("fastmh.scouting.expedition.search_for", lambda *_: None)
        length = {**length, "start": None, "starts": [1.0, -1.0] * 4}
    whole = run(**length)
    assert ("ladder" in whole.info) != (stalls and "draws" in length)
    for name in ("SHORTEST_GAP", "USUAL_GAP", "COST_FACTOR"):
        monkeypatch.setattr(checkpoints, name, 0)
    real, calls = store.Writer.commit, itertools.count(1)

    def commit(*arguments, **named):
        if next(calls) % 7 == 0:
            raise OSError("full")
        real(*arguments, **named)

    monkeypatch.setattr(store.Writer, "commit", commit)
    for _ in range(200):
        try:
            resumed = run(store=tmp_path, **length)
            break
        except OSError:
            fastmh.load(tmp_path)
    assert_same_bits(resumed, whole)
    loaded = fastmh.load(tmp_path)
    assert_same_bits(loaded, whole)
    assert loaded.info.get("scouting") == whole.info.get("scouting") and loaded.converged == whole.converged


def test_a_fresh_seed_survives_the_restart():
    first = run(rng=np.random.default_rng(3), start=None, starts=iter([1.0] * 4))
    assert_same_bits(first, run(rng=first.seed, start=None, starts=[1.0] * 4))


def test_another_build_keeps_the_ladder(tmp_path):
    settings = {"store": tmp_path, "thin": 20, "observables": {"square": lambda x: x * x}}
    with another_build():
        first = run(draws=100, **settings)
        had = np.array(first.states)
    longer = run(draws=3000, **settings)
    np.testing.assert_array_equal(longer.states[:, :100], had)
    assert len(longer.info["ladder"]) == len(first.info["ladder"])
    assert_right(longer, "states", mean_of(level, 0.04))


def test_ctrl_c_among_the_scouts(tmp_path, monkeypatch):
    walk = Party.walk

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        walk(*arguments)

    with monkeypatch.context() as patch, pytest.raises(fastmh.Interrupted) as caught:
        patch.setattr(Party, "walk", interrupted)
        run(draws=200, store=tmp_path)
    assert caught.value.result.energy.shape == (16, 0)
    assert_same_bits(run(draws=200, store=tmp_path), run(draws=200))


@pytest.mark.parametrize("seed", [5, 7])
def test_chains_need_not_hit_the_very_spot_where_a_scout_was_stuck(seed):
    result = fastmh.sample(lambda x: np.log(x), 1.0, bounds=(1e-6, 1e3), rng=seed)
    assert result.converged
    assert_agrees(result.estimate("energy"), np.log(1e-3) / 2, cap=0.1)

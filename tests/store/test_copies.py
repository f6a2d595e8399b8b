"""A store that is moved, deleted, replaced or copied gives its true draws, or a refusal."""

import shutil
import warnings

import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmh
from fastmh.results import loading
from fastmh.run import sampling, stored_draws
from fastmh.store import checkpoint, chunks
from tests.run.test_continuing import out_of_time_at
from tests.store.helpers import assert_same, everything, rounds, run


def move(path):
    path.rename(path.with_name("elsewhere"))


def replace_by_another_run(path):
    shutil.rmtree(path)
    run(path, rng=2)


def replace_by_a_copy(path):
    move(path)
    shutil.copytree(path.with_name("elsewhere"), path)


@pytest.mark.parametrize("harm", [move, shutil.rmtree, replace_by_another_run])
def test_a_result_whose_store_is_gone(harm, tmp_path):
    path = tmp_path / "run"
    result, loaded = run(path), fastmh.load(path)
    harm(path)
    before = sorted(tmp_path.rglob("*"))
    for use in (lambda: result.extend(10), lambda: result.states[0], lambda: loaded.energy[0, 0]):
        with pytest.raises(ValueError, match=r"moved|replaced"):
            use()
    assert sorted(tmp_path.rglob("*")) == before
    np.testing.assert_array_equal(loaded.final, run(None).final)


@pytest.mark.parametrize("harm", [move, shutil.rmtree, replace_by_a_copy])
@pytest.mark.parametrize("method", ["write", "commit"])
def test_a_store_that_goes_while_the_run_goes_on(harm, method, tmp_path, monkeypatch):
    path, real = tmp_path / "run", getattr(stored_draws.StoredDraws, method)
    run(path)

    def harmed(*arguments):
        monkeypatch.undo()
        harm(path)
        real(*arguments)

    monkeypatch.setattr(stored_draws.StoredDraws, method, harmed)
    with pytest.raises(ValueError, match="moved, deleted or taken over"):
        run(path, 200)
    assert path.exists() == (harm is replace_by_a_copy)
    if harm is not shutil.rmtree:
        assert_same(fastmh.load(tmp_path / "elsewhere"), run(None))
        assert_same(run(tmp_path / "elsewhere", 200), run(None, 200))


def test_a_copy_whose_files_are_of_any_ages(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_BYTES", 4096)
    ages, lengths = [], [10, 40, 70, 100, 140]
    for draws in lengths:
        run(tmp_path / "run", draws)
        found = (each for each in (tmp_path / "run").rglob("*") if each.is_file())
        ages.append({each.relative_to(tmp_path / "run"): each.read_bytes() for each in found})
    names, copy, opened = sorted(ages[-1]), tmp_path / "copy", set()
    expected = {draws: run(None, draws) for draws in lengths}

    @settings(derandomize=True, deadline=None, database=None, max_examples=25)
    @given(st.integers(0, 4), st.lists(st.integers(0, 4), min_size=len(names), max_size=len(names)))
    def check(start, times):
        shutil.rmtree(copy, ignore_errors=True)
        for name, time in zip(names, times, strict=True):
            if name in ages[max(start, time)]:
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                (copy / name).write_bytes(ages[max(start, time)][name])
        with warnings.catch_warnings(action="ignore"):
            loaded = fastmh.load(copy)
            opened.add(draws := loaded.energy.shape[1])
            assert_same(loaded, expected[draws])
            assert_same(run(copy, 140), expected[140])

    check()
    assert len(opened) > 3


def test_a_copy_that_is_behind_says_so(tmp_path):
    run(tmp_path / "run", 1000)
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    run(tmp_path / "run", 3000)
    shutil.copy(tmp_path / "run/fastmh.checkpoint", tmp_path / "copy")
    with pytest.warns(UserWarning, match="of the 3000 draws .* which has 1000"):
        assert_same(fastmh.load(tmp_path / "copy"), run(None, 1000))
    with pytest.warns(UserWarning, match="last whole state"):
        assert_same(run(tmp_path / "copy", 2000), run(None, 2000))


@pytest.mark.parametrize("newer", ["posterior", "fastmh.checkpoint"])
@pytest.mark.filterwarnings("ignore:store .* lacks")
def test_a_copy_that_mixes_two_rounds(newer, tmp_path):
    with out_of_time_at(2600):
        early = everything(rounds(tmp_path / "run"))
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    whole = rounds(tmp_path / "run")
    if newer == "posterior":
        shutil.copytree(tmp_path / "run" / newer, tmp_path / "copy" / newer, dirs_exist_ok=True)
    else:
        shutil.copy(tmp_path / "run" / newer, tmp_path / "copy")
    np.testing.assert_equal(everything(fastmh.load(tmp_path / "copy")), early)
    assert_same(rounds(tmp_path / "copy"), whole)


def test_extending_a_round_that_only_the_checkpoint_holds(tmp_path):
    with out_of_time_at(2600):
        stored, plain = rounds(tmp_path / "run"), rounds(None)
    (tmp_path / "run/posterior/energy/c.0.0").unlink()
    assert_same(stored.extend(20), plain.extend(20))


def test_resuming_from_warm_up_with_more_draws_than_the_buffer_holds(tmp_path, monkeypatch):
    with out_of_time_at(20):
        run(tmp_path / "run")
    monkeypatch.setattr(sampling, "BUFFER_BYTES", 10_000)
    assert_same(run(tmp_path / "run"), run(None))


def test_large_final_states_are_read_late_and_no_file_is_held(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SMALL", 0)
    monkeypatch.setattr(loading, "_EAGER_BYTES", 0)
    path = tmp_path / "run"
    result, first, second = run(path), fastmh.load(path), fastmh.load(path)
    assert first.states[0].shape == result.states[0].shape
    process = psutil.Process()
    held = process.open_files() + (process.memory_maps() if hasattr(process, "memory_maps") else [])
    assert not [each for each in held if str(tmp_path) in each.path]

    result.extend(1)
    np.testing.assert_array_equal(first.final, result.final)
    result.extend(2), result.extend(3)
    with pytest.raises(ValueError, match="Open it again"):
        _ = second.final
    np.testing.assert_array_equal(second.states, result.states)

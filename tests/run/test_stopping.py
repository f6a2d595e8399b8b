"""Runs that are interrupted, killed, or run out of time or disk lose nothing."""

import errno
import itertools
import multiprocessing
import os
import shutil
import signal
import threading
import time

import numpy as np
import pytest

import fastmh
from fastmh import moves, store
from fastmh.run import checkpoints, pacer, sampling
from fastmh.run.progress import Progress
from tests.cases import CASES
from tests.cases.functions import wells
from tests.harness import assert_same_bits
from tests.store import old_calls
from tests.store.test_format_1 import unpack

KILLS = int(os.environ.get("FASTMH_TEST_KILLS", 2))
WIDTH = np.ones(1)


@pytest.fixture
def eager(monkeypatch):
    """Short chunks, a small buffer, and a checkpoint at every chance."""
    monkeypatch.setattr(pacer, "CHUNK_SECONDS", 0.001)
    monkeypatch.setattr(sampling, "BUFFER_BYTES", 20_000)
    for name in ("SHORTEST_GAP", "USUAL_GAP", "COST_FACTOR"):
        monkeypatch.setattr(checkpoints, name, 0)


def assert_true_draws(path, whole):
    energy = np.asarray(fastmh.load(path).energy)
    np.testing.assert_array_equal(energy, whole.energy[:, : energy.shape[1]])


def kill_soon(run, commits, delay):
    """Kill a run this long after it has made so many checkpoints, and before it can make its last."""
    context = multiprocessing.get_context("fork")
    reached, real, calls = context.Semaphore(0), checkpoints.Checkpointer.commit, itertools.count(1)

    def commit(self, header, *arguments, **draws):
        if header.get("about", {}).get("finished"):
            reached.release()
            time.sleep(600)
        real(self, header, *arguments, **draws)
        if next(calls) == commits:
            reached.release()

    def child():
        checkpoints.Checkpointer.commit = commit
        run()

    process = context.Process(target=child)
    process.start()
    while process.is_alive() and not reached.acquire(timeout=0.1):
        pass
    time.sleep(delay)
    process.kill()
    process.join()
    assert process.exitcode == -signal.SIGKILL


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_killed_run_resumes_to_the_same_bits(case, tmp_path, eager, monkeypatch):
    path, settings = tmp_path / "run", {"draws": 300, "warmup": 200, "keep_states": 7}
    whole = case.sample(**settings)
    case.sample(draws=1, warmup=0, store=tmp_path / "imports")
    rng, steps = np.random.default_rng(1), []
    with monkeypatch.context() as patch:
        # Chunks of at most 30 steps make sure of many checkpoints, on a machine of any speed.
        advance = pacer.Pacer.advance
        patch.setattr(
            pacer.Pacer,
            "advance",
            lambda self, at, limit, owed: advance(self, at, min(limit, at + 30), owed),
        )
        for commits in rng.integers(6, 13, KILLS):
            kill_soon(lambda: case.sample(store=path, **settings), commits, rng.uniform(0, 0.005))
            steps.append(fastmh.load(path).info["steps"])
            assert_true_draws(path, whole)
    # Every kill left a run that had begun and had not ended, and none lost what an earlier one had saved.
    assert steps == sorted(steps)
    assert 0 < steps[0] <= steps[-1] < 500
    resumed = case.sample(store=path, threads=2, **settings)
    assert_same_bits(resumed, whole)
    np.testing.assert_array_equal(np.asarray(resumed.states), whole.states)


def fail_commits(monkeypatch, gap):
    """The gaps between failures grow, so that every run ends."""
    real, calls, failing = store.Writer.commit, itertools.count(1), set(np.cumsum(np.arange(gap, 1000)))

    def commit(*arguments, **named):
        if next(calls) in failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(*arguments, **named)

    monkeypatch.setattr(store.Writer, "commit", commit)


@pytest.mark.parametrize("length", [{"draws": 3000}, {"min_ess": 3000}], ids=["draws", "rounds"])
@pytest.mark.parametrize("number", [1, 4, 7])
def test_a_full_disk_at_any_checkpoint(length, number, tmp_path, eager, monkeypatch):
    settings = {
        "start": np.zeros(4),
        "temperature": fastmh.Tempering.between(1, 3, 3),
        "chains": 4,
        "rng": 1,
        **length,
    }
    whole, failures = fastmh.sample(wells, **settings), 0
    fail_commits(monkeypatch, number)
    while True:
        try:
            resumed = fastmh.sample(wells, store=tmp_path / "run", **settings)
            break
        except OSError:
            failures += 1
            assert failures < 200
    assert failures > 1
    assert resumed.converged == whole.converged
    assert_same_bits(resumed, whole)
    assert_same_bits(fastmh.load(tmp_path / "run"), whole)
    monkeypatch.undo()
    assert_same_bits(fastmh.sample(wells, store=tmp_path / "run", **settings), whole)
    assert_same_bits(resumed.extend(5), whole.extend(5))


def test_max_seconds_leaves_a_store_that_resumes(tmp_path):
    settings = {"start": np.zeros(3), "draws": 300, "thin": 20_000, "chains": 4, "rng": 1}
    first = fastmh.sample(wells, store=tmp_path / "run", max_seconds=0.05, **settings)
    assert not first.finished
    assert_same_bits(
        fastmh.sample(wells, store=tmp_path / "run", **settings),
        fastmh.sample(wells, warmup=first.warmup, **settings),
    )


def scaled(x, k):
    return k * np.sum((x / WIDTH) ** 2)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"target": lambda x, k: k * np.sum((x / WIDTH) ** 4)}, "target"),
        ({"args": (3.0,)}, "args"),
        ({"start": [2.0]}, "start"),
        ({"temperature": 2}, "temperature"),
        ({"thin": 2}, "thin"),
        ({"warmup": 11}, "warmup"),
        ({"chains": 6}, "chains"),
        ({"move": moves.RandomWalk(2)}, "move"),
        ({"acceptance": "barker"}, "acceptance"),
        ({"bounds": (-9, 9)}, "bounds"),
        ({"observables": {"a": lambda x: x[0] * 2}}, "observables"),
        ({"keep_states": False}, "keep_states"),
        ({"rng": 2}, "rng"),
        ({"draws": 5}, "draws"),
        ({}, "target"),
    ],
)
def test_a_changed_call_is_refused_by_name(change, name, tmp_path, monkeypatch):
    settings = {
        "target": scaled,
        "start": [1],
        "args": (2.0,),
        "draws": 10,
        "warmup": 10,
        "rng": 1,
        "store": tmp_path / "run",
        "move": moves.RandomWalk(1),
        "observables": {"a": lambda x: x[0]},
    }
    energy = np.asarray(fastmh.sample(**settings).energy)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match=name):
        patch.setitem(globals(), "WIDTH", np.ones(1) if change else np.full(1, 2.0))
        fastmh.sample(**{**settings, **change})
    np.testing.assert_array_equal(
        np.asarray(fastmh.sample(**{**settings, "start": np.ones(1)}).energy), energy
    )


def interrupted(run):
    """The exception from a Ctrl-C that comes soon after the chains have set off."""

    set_off = threading.Event()

    def press():
        set_off.wait()
        time.sleep(0.3)
        signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=press, daemon=True).start()
    try:
        with pytest.MonkeyPatch.context() as patch, pytest.raises(fastmh.Interrupted) as caught:
            patch.setattr(Progress, "show", lambda *_: set_off.set())
            run()
    finally:
        assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
    return caught.value.result


def sleeps(x):
    """A function with `except: raise` is never compiled."""
    try:
        time.sleep(1e-4)
    except:
        raise
    return x @ x


@pytest.mark.parametrize(("energy", "thin"), [(wells, 1000), (sleeps, 1)], ids=["compiled", "python"])
@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.filterwarnings("ignore::fastmh.SlowPathWarning")
def test_ctrl_c_keeps_the_draws(energy, thin, stored, tmp_path):
    settings = {"start": np.zeros(2), "thin": thin, "warmup": 20, "rng": 1}
    result = interrupted(
        lambda: fastmh.sample(energy, draws=10**6, store=tmp_path / "run" if stored else None, **settings)
    )
    draws = result.energy.shape[1]
    whole = fastmh.sample(energy, draws=draws + 3, **settings)
    assert draws > 0
    assert (result.info["route"] == "python") == (energy is sleeps)
    assert not result.finished
    if stored:
        assert fastmh.load(tmp_path / "run").energy.shape[1] == draws
    assert_same_bits(result.extend(3), whole)


def slow_far_out(x):
    total = 0.0
    for i in range(3 * 10**8 if abs(x) > 3 else int(abs(x))):
        total = (total + i) % 7.0
    return x * x / 2 + 0 * total


def test_ctrl_c_does_not_wait_for_a_slow_step():
    result = interrupted(
        lambda: fastmh.sample(
            slow_far_out, 0.0, draws=10**6, warmup=0, chains=1, move=moves.RandomWalk(0.02), rng=1
        )
    )
    assert 0 < np.abs(result.states).max() < 3
    assert result.final == result.states[:, -1]


def test_ctrl_c_keeps_an_annealings_best_state():
    found = interrupted(lambda: fastmh.anneal(wells, np.zeros(200), steps=10**6, rng=1))
    assert 0 < len(found.temperature) < 10**6
    assert found.best_energy == wells(found.best_state) <= found.energy.min()


def test_progress_is_silent_in_pipes_unless_asked_for(capsys, monkeypatch):
    monkeypatch.setattr("fastmh.run.progress.DELAY_SECONDS", 0)
    fastmh.sample(wells, np.zeros(2), rng=1)
    assert capsys.readouterr().err == ""
    fastmh.sample(wells, np.zeros(2), min_ess=50_000, progress=True, rng=1)
    shown = capsys.readouterr().err
    assert all(word in shown for word in ("warm-up", "sampling", "steps/s", "of 50000"))


def test_a_store_that_is_killed_as_it_is_made_opens_and_resumes(tmp_path):
    settings = {"start": np.zeros(2), "draws": 10, "warmup": 10, "rng": 1}
    whole, seen = fastmh.sample(wells, store=tmp_path / "whole", **settings), set()

    def child(path, syncs):
        calls = itertools.count()
        os.fsync = lambda _: next(calls) == syncs and os.kill(os.getpid(), signal.SIGKILL)
        fastmh.sample(wells, store=path, **settings)

    # Each run gets one sync further, until one has made its first checkpoint.
    for syncs in itertools.count():
        path = tmp_path / str(syncs)
        process = multiprocessing.get_context("fork").Process(target=child, args=(path, syncs))
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        assert fastmh.load(path).energy.size == 0
        committed = store.read(path).checkpoint is not None
        seen.add(((path / "fastmh.json").exists(), committed))
        assert_same_bits(fastmh.sample(wells, store=path, **settings), whole)
        if committed:
            break
    assert seen == {(False, False), (True, False), (True, True)}


def test_a_kill_while_retuning_another_builds_store(tmp_path, eager, monkeypatch):
    path, had = unpack("tuned_ladder", tmp_path)
    whole = old_calls.sample("tuned_ladder", store=shutil.copytree(path, tmp_path / "whole"), draws=50)
    advance = pacer.Pacer.advance
    monkeypatch.setattr(
        pacer.Pacer, "advance", lambda self, at, limit, owed: advance(self, at, min(limit, at + 1), owed)
    )
    kill_soon(lambda: old_calls.sample("tuned_ladder", store=path, draws=50), 20, 0)
    monkeypatch.undo()
    assert 0 < fastmh.load(path).info["retuning_steps"] < whole.info["retuning_steps"]
    np.testing.assert_array_equal(fastmh.load(path).energy, had["energy"])
    assert_same_bits(old_calls.sample("tuned_ladder", store=path, draws=50), whole)

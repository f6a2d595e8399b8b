"""SIGTERM saves a stored run, and then does what it would have done."""

import multiprocessing
import os
import signal
import sys
import time

import numpy as np
import pytest

import fastmh
from fastmh.run import checkpoints
from fastmh.run.progress import Progress
from tests.cases.functions import wells
from tests.harness import assert_same_bits

pytestmark = [
    pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot catch SIGTERM"),
    pytest.mark.filterwarnings("ignore::fastmh.SlowPathWarning"),
]
SETTINGS = {"start": np.zeros(2), "warmup": 20, "rng": 1}
LENGTHS = pytest.mark.parametrize("length", [{"draws": 400}, {"min_ess": 300}], ids=str)


def in_python(x):
    """A function with `except: raise` is never compiled."""
    try:
        return x @ x
    except:
        raise


@pytest.fixture(autouse=True)
def sigterm(monkeypatch):
    """No checkpoint falls due, and the handler is put back."""
    monkeypatch.setattr(checkpoints, "SHORTEST_GAP", 1e9)
    before = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGTERM, before)


def terminate_after(monkeypatch, step):
    """Send one SIGTERM once a chunk has passed this step. The list gets the step that it reached."""
    sent = []

    def show(self, phase, reached, *rest):
        if reached > step and not sent:
            sent.append(reached)
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(Progress, "show", show)
    return sent


def exit_code(run):
    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join(120)
    process.kill()
    return process.exitcode


@LENGTHS
@pytest.mark.parametrize("energy", [wells, in_python])
def test_it_saves_and_then_ends_the_process(energy, length, tmp_path, monkeypatch):
    whole = fastmh.sample(energy, **length, **SETTINGS)
    fastmh.sample(energy, draws=1, **SETTINGS, store=tmp_path / "imports")
    with monkeypatch.context() as patch:
        terminate_after(patch, 20)
        code = exit_code(lambda: fastmh.sample(energy, store=tmp_path / "run", **length, **SETTINGS))
    assert code == -signal.SIGTERM
    assert (whole.info["route"] == "python") == (energy is in_python)
    assert fastmh.load(tmp_path / "run").info["steps"] > 20
    assert_same_bits(fastmh.sample(energy, store=tmp_path / "run", **length, **SETTINGS), whole)


@LENGTHS
@pytest.mark.parametrize("energy", [wells, in_python])
def test_the_run_goes_on_if_the_users_handler_returns(energy, length, tmp_path, monkeypatch):
    whole, saved = fastmh.sample(energy, **length, **SETTINGS), []

    def handler(number, frame):
        saved.append(fastmh.load(tmp_path).info["steps"])

    signal.signal(signal.SIGTERM, handler)
    sent = terminate_after(monkeypatch, 10)
    assert_same_bits(fastmh.sample(energy, store=tmp_path, **length, **SETTINGS), whole)
    assert len(saved) == 1
    assert saved[0] >= sent[0]
    assert signal.getsignal(signal.SIGTERM) is handler


def test_a_function_that_catches_everything_does_not_spoil_the_chain(tmp_path):
    calls = []

    def energy(x):
        calls.append(x)
        try:
            if len(calls) == 1000:
                os.kill(os.getpid(), signal.SIGTERM)
                time.sleep(600)
        except BaseException:
            return -100.0
        return x @ x

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    with pytest.raises(SystemExit, match="7"):
        fastmh.sample(energy, draws=400, store=tmp_path, **SETTINGS)
    resumed = fastmh.sample(energy, draws=400, store=tmp_path, **SETTINGS)
    assert_same_bits(resumed, fastmh.sample(energy, draws=400, **SETTINGS))


def test_it_is_not_lost_when_the_checkpoint_fails(tmp_path, monkeypatch):
    sent, commit = terminate_after(monkeypatch, 10), checkpoints.Checkpointer.commit
    monkeypatch.setattr(
        checkpoints.Checkpointer, "commit", lambda *given, **draws: 1 / 0 if sent else commit(*given, **draws)
    )
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    with pytest.raises(SystemExit, match="7"):
        fastmh.sample(wells, draws=400, store=tmp_path, **SETTINGS)


def test_it_is_left_alone_when_ignored_or_without_a_store(tmp_path, monkeypatch):
    seen = set()
    monkeypatch.setattr(Progress, "show", lambda *_: seen.add(signal.getsignal(signal.SIGTERM)))
    fastmh.sample(wells, draws=10, **SETTINGS)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    fastmh.sample(wells, draws=10, store=tmp_path, **SETTINGS)
    assert seen == {signal.SIG_DFL, signal.SIG_IGN}

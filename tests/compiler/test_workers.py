"""Slow Python functions run in worker processes, and nothing but the time shows it."""

import collections
import functools
import itertools
import logging
import os
import signal
import sys
import textwrap
import threading
import time
import warnings

import numba
import numpy as np
import psutil
import pytest

import fastmh
from fastmh import moves
from fastmh.compiler.python_route import crew, function, pace, processes
from tests.harness import assert_same_bits
from tests.processes import output_of, start

pytestmark = [
    pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS == 1, reason="there is one core"),
    pytest.mark.filterwarnings("ignore::fastmh.SlowPathWarning"),
]
SETTINGS = {"start": np.zeros(2), "draws": 150, "warmup": 20, "rng": 1, "move": moves.RandomWalk(1.5)}
CENTRE = 0.0
# Chains propose states beyond this a few times in a run, and only once the workers have started.
FAR = 4.0


def bowl(x):
    """No compiler knows `fromhex`."""
    return float.fromhex(float(x @ x / 2).hex())


def shifted_bowl(x):
    return bowl(x - CENTRE)


@pytest.fixture(autouse=True)
def eager(monkeypatch):
    """Every call counts as slow, and a run waits for its workers, which start after its first step."""
    begin = processes.Launch.__init__

    def waiting(launch, *arguments):
        begin(launch, *arguments)
        while not launch.done:
            time.sleep(0.01)

    monkeypatch.setattr(processes.Launch, "__init__", waiting)
    monkeypatch.setattr(processes, "PROOF_SECONDS", 1.0)
    monkeypatch.setattr(function, "SLOW_SECONDS", 0.0)
    monkeypatch.setattr(crew, "PATIENCE_SECONDS", -1.0)
    monkeypatch.setattr(pace, "RESTS", 0)
    yield
    assert not workers_of(psutil.Process())


def workers_of(process):
    return [child for child in process.children() if "--process-name" in child.cmdline()]


def sample(energy, threads=2, **options):
    return fastmh.sample(energy, threads=threads, **(SETTINGS | options))


def in_workers(energy, **options):
    result = sample(energy, **options)
    assert result.info["workers"]["target"] == {"processes": 2}
    assert_same_bits(result, sample(energy, threads=1, **options))
    return result


def test_workers_make_the_calls_of_scouts_ladders_and_observables(monkeypatch):
    fetch, fetched = crew.Courier.fetch, collections.Counter()

    def counted(courier, called, *rest):
        fetched[called.user.name, found := fetch(courier, called, *rest)] += 1
        return found

    monkeypatch.setattr(crew.Courier, "fetch", counted)
    in_workers(bowl, move=None, warmup=300, draws=50)
    result = in_workers(
        bowl, temperature=fastmh.Tempering([1, 2]), warmup=0, observables={"e": lambda x: [bowl(x), x[0]]}
    )
    np.testing.assert_array_equal(result["e"][..., 0], result.energy)
    assert fetched["target", True] > 2000 and fetched["observables['e']", True] > 1000
    assert not fetched["target", False]


def test_views_scratch_arrays_and_blas_give_the_same_bits():
    data, scratch = np.random.default_rng(0).normal(size=(20_000, 6)), np.zeros(20_000)
    columns = data[::-1, 1:5:2]

    def energy(x):
        scratch[:] = columns @ x
        return bowl(scratch) / len(scratch)

    in_workers(energy, draws=30)


def test_changed_data_is_never_stale(monkeypatch):
    in_workers(shifted_bowl, draws=10)
    monkeypatch.setattr(sys.modules[__name__], "CENTRE", 3.0)
    assert in_workers(shifted_bowl).states.mean() > 2


def test_functions_that_stay_run_on_the_calling_thread():
    threads = []

    def step(x, rng):
        threads.append(threading.get_ident())
        return x + rng.normal(size=2), 0.0

    def noted(x):
        threads.append(threading.get_ident())
        return x[0]

    result = in_workers(bowl, move=moves.Proposal(step), observables={"noted": noted})
    assert set(threads) == {threading.get_ident()}
    assert "changes" in result.info["workers"]["observables['noted']"]["why"]


@pytest.mark.parametrize("kind", ["list", "deque", "iterator", "print", "file", "log"])
def test_rare_effects_are_not_lost(kind, tmp_path, capsys, caplog):
    """None of these shows near the start."""
    items, counter, path = collections.deque() if kind == "deque" else [], itertools.count(), tmp_path / "out"
    path.touch()
    caplog.set_level(logging.INFO)

    def write():
        with open(path, "a") as file:
            file.write("x")

    effect, count, why = {
        "list": (lambda: items.append(1), lambda: len(items), "changes"),
        "deque": (lambda: items.append(1), lambda: len(items), "changes"),
        "iterator": (lambda: next(counter), lambda: next(counter), "changes"),
        "print": (lambda: print(end="x"), lambda: len(capsys.readouterr().out), "prints"),
        "file": (write, lambda: len(path.read_text()), "files"),
        "log": (lambda: logging.getLogger("model").info("x"), lambda: len(caplog.records), "log"),
    }[kind]
    if kind == "iterator" and sys.version_info >= (3, 12):
        pytest.skip("these cannot be pickled for much longer")

    def energy(x):
        value = bowl(x)
        if abs(x[0]) > FAR:
            effect()
        return value

    alone, first = sample(energy, threads=1, warmup=0), count()
    result, second = sample(energy, warmup=0), count()
    assert_same_bits(result, alone)
    assert second == {"print": first, "iterator": 2 * first + 1}.get(kind, 2 * first) > 0
    assert why in result.info["workers"]["target"]["why"]


def test_info_says_why_a_function_stays():
    lock, rng, home = threading.Lock(), np.random.default_rng(0), os.getpid()
    cached = functools.cache(lambda value: value)
    for energy, why in [
        (lambda x: bowl(x) + lock.locked(), "cannot be sent"),
        (lambda x: bowl(x) + 0 * rng.random(), "random numbers"),
        (lambda x: cached(bowl(x)), "cache"),
        (lambda x: bowl(x) + (os.getpid() != home), "other values"),
    ]:
        said = sample(energy, draws=20).info["workers"]["target"]
        assert said["processes"] == 0 and why in said["why"]


def test_short_runs_and_quick_functions_start_no_workers(monkeypatch):
    monkeypatch.setattr(crew, "PATIENCE_SECONDS", 1e9)
    assert "too short" in sample(bowl).info["workers"]["target"]["why"]
    monkeypatch.setattr(crew, "PATIENCE_SECONDS", 0.0)
    monkeypatch.setattr(function, "SLOW_SECONDS", 1e9)
    assert "too quick" in sample(bowl).info["workers"]["target"]["why"]


@pytest.mark.parametrize(("shared_seconds", "share"), [(0.06, (1, 1)), (0.2, (0.05, 0.2))])
def test_workers_rest_while_they_are_slower(shared_seconds, share, monkeypatch):
    monkeypatch.setattr(pace, "RESTS", 8)
    judge, choices = pace.Pace(), []
    judge.note(False, 0.1, 100)
    for _ in range(1000):
        choices.append(shared := judge.wants_workers)
        judge.note(shared, shared_seconds if shared else 0.1, 100)
    assert share[0] <= np.mean(choices) <= share[1]


def test_exceptions_and_warnings_reach_the_user():
    class Refused(Exception):
        def __init__(self, state, lock):
            self.state, self.lock = state, lock

    def raises(x):
        value = bowl(x)
        if abs(x[0]) > FAR:
            raise Refused(x, threading.Lock())
        return value

    def warns(x):
        value = bowl(x)
        if abs(x[0]) > FAR:
            warnings.warn(f"far out at {x}", stacklevel=1)
        return value

    with pytest.raises(Refused) as caught:
        sample(raises)
    assert abs(caught.value.state[0]) > FAR and caught.traceback[-1].name == "raises"
    with pytest.raises(fastmh.EnergyError, match="NaN at the state") as caught:
        sample(lambda x: np.nan if abs(x[0]) > FAR else bowl(x))
    assert abs(caught.value.state[0]) > FAR
    said = []
    for threads in (1, 2):
        with pytest.warns(UserWarning, match="far out") as heard:
            result = sample(warns, threads, warmup=0)
        said.append(sorted(str(each.message) for each in heard if each.category is UserWarning))
    assert said[0] == said[1] and result.info["workers"]["target"] == {"processes": 2}


def test_a_worker_that_dies_loses_no_draw(tmp_path):
    home = os.getpid()

    def energy(x):
        value = bowl(x)
        if abs(x[0]) > FAR and os.getpid() != home:
            os._exit(3)
        return value

    with pytest.raises(fastmh.WorkerError, match="status 3 while it called target") as caught:
        sample(energy, warmup=0, store=tmp_path / "run")
    assert abs(caught.value.state[0]) > FAR
    assert 0 < fastmh.load(tmp_path / "run").energy.shape[1] < SETTINGS["draws"]
    assert_same_bits(sample(energy, 1, warmup=0, store=tmp_path / "run"), sample(energy, 1, warmup=0))


@pytest.mark.skipif(sys.platform == "win32", reason="it sends signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_script_without_a_guard_leaves_no_process_behind(number, tmp_path):
    script = """
        import os, signal, time, warnings
        import fastmh

        warnings.simplefilter("ignore")
        signal.signal(signal.SIGINT, signal.default_int_handler)
        home = os.getpid()
        print("started", flush=True)

        def energy(x):
            value = float.fromhex(float(x * x / 2).hex())
            time.sleep(0.001)
            if x > 4 and os.getpid() != home:
                os.kill(home, signal.SIGUSR1)
                time.sleep(600)
            return value

        signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"busy\\n"))
        try:
            fastmh.sample(energy, 0.0, draws=10**6, warmup=0, threads=2, rng=1)
        except fastmh.Interrupted as stop:
            print("kept", stop.result.energy.shape[1] > 0)
    """
    (tmp_path / "job.py").write_text(textwrap.dedent(script))
    process = start(tmp_path / "job.py")
    assert [process.stdout.readline(), process.stdout.readline()] == ["started\n", "busy\n"]
    workers = workers_of(psutil.Process(process.pid))
    assert len(workers) == 2
    # A terminal sends Ctrl-C to them all.
    for each in [*workers[: 2 * (number == signal.SIGINT)], process]:
        each.send_signal(number)
    if number == signal.SIGINT:
        assert output_of(process).endswith("kept True")
    else:
        process.communicate(timeout=60)
    for worker in psutil.wait_procs(workers, timeout=2)[1]:
        assert worker.status() == psutil.STATUS_ZOMBIE

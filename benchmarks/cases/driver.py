"""What stores, ladders, ranks, observables and summaries add to a run."""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time

import numpy as np
import pytest

import fastmh
from benchmarks.cases.functions import by_hand, ours, wells
from benchmarks.harness import Race


def walk(**settings):
    defaults = {"move": fastmh.moves.RandomWalk(0.25), "warmup": 0, "threads": 1, "rng": 1}
    return fastmh.sample(wells, np.zeros(10), **defaults | settings)


def stored(keep):
    def run():
        with tempfile.TemporaryDirectory() as folder:
            # About 20 MB of draws a second.
            return walk(draws=40_000, thin=1400, store=folder if keep else None).info["proposals"]

    return lambda: run


def ladder(kind):
    return lambda: (
        lambda: walk(temperature=kind(np.geomspace(1, 4, 8)), draws=1000, thin=1000).info["proposals"]
    )


def one_by_one():
    temperatures = np.geomspace(1, 4, 8)
    return lambda: len([walk(temperature=each, draws=1000, thin=100, chains=4) for each in temperatures])


def scan():
    return lambda: len(walk(temperature=np.geomspace(1, 4, 8), draws=1000, thin=100, chains=4).temperature)


def summary():
    result = walk(draws=50_000, thin=10)
    started = time.perf_counter()
    assert str(result)
    return 1, time.perf_counter() - started


def crowd_summary():
    result = fastmh.sample(wells, np.zeros(2), chains=10**6, threads=1, rng=1)
    started = time.perf_counter()
    assert str(result)
    return 1, time.perf_counter() - started


def crowd(**settings):
    return lambda: lambda: bool(fastmh.sample(wells, np.zeros(2), chains=10**6, threads=1, rng=1, **settings))


def mpi_command(count):
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
    return [mpiexec, "-n", str(count), sys.executable, "-m", "benchmarks.on_ranks"]


def on_ranks(count):
    def set_up():
        pytest.importorskip("mpi4py")
        return lambda: tuple(map(float, subprocess.check_output(mpi_command(count), text=True).split()[:2]))

    return set_up


def variant(name, steps=1_000_000, size=10, **settings):
    return Race(name, "numba loop", ours(wells, size, steps, **settings), by_hand(wells, size, 1_000_000), 1)


RACES = [
    Race("a store, at 20 MB/s", "no store", stored(True), stored(False), 0.9, rounds=2),
    Race("tempering, 8 temperatures", "a scan", ladder(fastmh.Tempering), ladder(list), 0.7),
    Race("a scan of 8 temperatures", "runs one by one", scan, one_by_one, 1, "runs"),
    Race(
        "summary of a thin=10 run",
        "the run",
        lambda: summary,
        lambda: lambda: bool(walk(draws=50_000, thin=10)),
        1,
        "times",
    ),
    Race("summary of a million chains", "their run", lambda: crowd_summary, crowd(), 4, "times", rounds=1),
    Race("two ranks", "one rank", on_ranks(2), on_ranks(1), 1.8, rounds=1),
    variant("3 chains, d = 7", size=7, chains=3),
    variant("100 chains, d = 33", 100_000, size=33, chains=100),
    variant("Barker's rule", acceptance="barker"),
    variant("bounds", bounds=(-1.5, 1.5)),
    variant("an observable at thin=1", 200_000, thin=1, keep_states=False, observables={"top": np.max}),
    variant("one chain at thin=1", 2_000_000, size=3, thin=1, chains=1),
]

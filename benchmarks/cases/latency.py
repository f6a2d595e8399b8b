"""Waiting: first calls, new processes, repeat calls, and plain Python."""

import os
import subprocess
import sys
import tempfile
import warnings

import numpy as np
import pytest

import fastmh
from benchmarks.harness import Race

NUMBA = "import numba; numba.njit(lambda x: x + 1)(1)"
SCRIPT = """
import numpy as np, fastmh
fastmh.sample(lambda x: np.sum((x**2 - 1) ** 2) + 0.5 * np.sum(np.diff(x) ** 2), np.zeros(10), rng=1)
"""


def process(script, cold=False):
    def run():
        with tempfile.TemporaryDirectory() as folder:
            variables = {"FASTMH_CACHE_DIR": folder} if cold else {}
            subprocess.run([sys.executable, "-c", script], env={**os.environ, **variables}, check=True)
        return 1

    return lambda: run


def repeat(**settings):
    rng, t = np.random.default_rng(0), np.linspace(0, 1, 200)

    def run():
        for _ in range(10):
            args = (t, t + rng.normal(size=t.size))
            fastmh.sample(line, [0, 0], args=args, temperature=rng.uniform(1, 2), rng=1, **settings)
        return 10

    return lambda: run


def line(p, t, y):
    return np.sum((y - p[0] - p[1] * t) ** 2) / 2


class Counted:
    """Counting its calls keeps it in Python."""

    calls = 0

    def __call__(self, x):
        self.calls += 1
        return x[0] * x[0] + x[1] * x[1]


def in_python():
    energy = Counted()
    with warnings.catch_warnings(action="ignore"):
        fastmh.sample(energy, [0, 0], draws=20_000, rng=1)
    return energy.calls


def in_emcee():
    emcee = pytest.importorskip("emcee")

    def run():
        energy = Counted()
        start = np.random.default_rng(0).normal(size=(64, 2))
        emcee.EnsembleSampler(64, 2, lambda x: -energy(x)).run_mcmc(start, 500)
        return energy.calls

    return run


def once_in(seconds):
    return lambda: lambda: (1, seconds)


RACES = [
    Race(
        "first call ever",
        "importing numba to compile x + 1",
        process(SCRIPT, True),
        process(NUMBA),
        1 / 10,
        "runs",
        1,
    ),
    Race("new process", "importing numba to compile x + 1", process(SCRIPT), process(NUMBA), 1 / 3.5, "runs"),
    Race("repeat call, no warm-up", "one in 10 ms", repeat(draws=1000, warmup=0), once_in(0.01), 1, "calls"),
    Race("repeat call, 1000 draws", "one in 40 ms", repeat(draws=1000), once_in(0.04), 1, "calls"),
    Race("repeat call, until converged", "one in 40 ms", repeat(), once_in(0.04), 1, "calls"),
    Race("plain Python", "emcee", lambda: in_python, in_emcee, 1, "energies"),
]

"""Effective samples per second from the default call, on functions that run as Python."""

import time

import pytest

from benchmarks.harness import Race
from benchmarks.posteriors import PEERS, POSTERIORS, by_default, least_ess


def ours(energy, start, threads=1):
    def run():
        started = time.perf_counter()
        states = by_default(energy, start, threads=threads)
        seconds = time.perf_counter() - started
        return least_ess(states), seconds

    return lambda: run


def theirs(peer, name):
    def set_up():
        if peer == "emcee":
            pytest.importorskip("emcee")
        advance = PEERS[peer](name)

        def run():
            started = time.perf_counter()
            states = advance(200_000)
            seconds = time.perf_counter() - started
            return least_ess(states), seconds

        return run

    return set_up


def on_two_cores(label, repeats, goal):
    energy, start = POSTERIORS["curved, d = 3"]

    def slow(p):
        return [energy(p) for _ in range(repeats)][-1]

    name = f"a function of {label}, on two cores"
    return Race(name, "one core", ours(slow, start, 2), ours(slow, start), goal, "ESS", 1)


GOALS = {"emcee": 2, "loop, tuned steps": 2, "loop, exact covariance": 1}
RACES = [
    *(
        Race(f"{name}, {peer}", peer, ours(*posterior), theirs(peer, name), goal, "ESS", 1)
        for name, posterior in POSTERIORS.items()
        for peer, goal in GOALS.items()
    ),
    on_two_cores("about 0.3 ms", 40, 1.3),
    on_two_cores("about 1.5 ms", 200, 1.7),
]

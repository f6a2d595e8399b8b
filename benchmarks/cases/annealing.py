"""Annealing beside dwave-samplers and OpenJij: the same schedule, one thread, and set-up included."""

import functools
import math
import os
import time
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import fastmh
from benchmarks.harness import Race
from fastmh.models import Ising

GSET = Path(os.environ.get("FASTMH_GSET", "gset"))
BEST_CUTS = {"G1": 11624, "G11": 564}
SWEEPS = 1000


@functools.cache
def couplings(name):
    """An upper triangular matrix of J."""
    rng = np.random.default_rng(0)
    if name.startswith("G") and name[1:].isdigit():
        if not GSET.exists():
            pytest.skip("needs the Gset graphs")
        size = int(np.loadtxt(GSET / f"{name}.txt", max_rows=1)[0])
        edges = np.loadtxt(GSET / f"{name}.txt", skiprows=1, dtype=int)
        bonds, J = edges[:, :2] - 1, -edges[:, 2].astype(float)
    else:
        size = 500 if "dense" in name else 16**3
        bonds = np.transpose(np.triu_indices(size, 1)) if "dense" in name else fastmh.lattices.cubic(16).bonds
        J = rng.standard_normal(len(bonds))
        J = J if "Gaussian" in name else np.sign(J)
    return scipy.sparse.coo_array((J, np.sort(bonds).T), shape=(size, size))


@functools.cache
def schedule(name):
    """(hot, cold), as fastmh chooses them."""
    return tuple(fastmh.anneal(Ising.from_couplings(couplings(name)), steps=2, chains=1).temperature)


def with_fastmh(name):
    J, ends = couplings(name), schedule(name)
    return lambda reads, sweeps: (
        fastmh.anneal(Ising.from_couplings(J), temperature=ends, steps=sweeps, chains=reads, threads=1).energy
    )


def as_bqm(name):
    J = couplings(name)
    model = pytest.importorskip("dimod").BinaryQuadraticModel
    return model.from_numpy_vectors(np.zeros(J.shape[0]), (J.row, J.col, -J.data), 0.0, "SPIN")


def through_dimod(sampler, name, **arguments):
    bqm = as_bqm(name)
    return lambda reads, sweeps: (
        sampler.sample(bqm, num_reads=reads, num_sweeps=sweeps, **arguments).record.energy
    )


def with_ocean(name):
    sampler = pytest.importorskip("fastmh.ocean").Sampler()
    return through_dimod(sampler, name, beta_range=[1 / each for each in schedule(name)], threads=1)


def with_dwave(name):
    sampler = pytest.importorskip("dwave.samplers").SimulatedAnnealingSampler()
    return through_dimod(sampler, name, beta_range=[1 / each for each in schedule(name)])


def with_openjij(name):
    hot, cold = schedule(name)
    sampler = pytest.importorskip("openjij").SASampler()
    return through_dimod(sampler, name, beta_min=1 / hot, beta_max=1 / cold, sparse="dense" not in name)


PEERS = {"dwave-samplers": with_dwave, "OpenJij": with_openjij}


def flips(annealer, name, reads):
    def set_up():
        run = annealer(name)
        return lambda: len(run(reads, SWEEPS)) * SWEEPS * couplings(name).shape[0]

    return set_up


def solutions(annealer, name, reads, sweeps):
    """Work is the number of times that the run would find the best known cut with 99% probability."""

    def set_up():
        run, hits, seconds = annealer(name), [], []
        lowest = -couplings(name).sum() - 2 * BEST_CUTS[name]

        def pooled():
            started = time.perf_counter()
            hits.extend(run(reads, sweeps) <= lowest)
            seconds.append(time.perf_counter() - started)
            return reads * math.log1p(-np.mean(hits)) / math.log(0.01), min(seconds)

        return pooled

    return set_up


GOALS = {"G55": 10, "+-J cubic": 10, "G1": 6, "Gaussian cubic": 5, "Gaussian dense": 5, "+-J dense": None}
RACES = [
    *(
        Race(
            f"{name} beside {peer}",
            peer,
            flips(with_fastmh, name, 64),
            flips(theirs, name, 16),
            goal,
            "flips",
            1,
        )
        for name, goal in GOALS.items()
        for peer, theirs in PEERS.items()
    ),
    Race(
        "G55 through Ocean",
        "dwave-samplers",
        flips(with_ocean, "G55", 64),
        flips(with_dwave, "G55", 16),
        10,
        "flips",
        1,
    ),
    *(
        Race(
            f"best cut of {name} beside {peer}",
            peer,
            solutions(with_fastmh, name, 512, sweeps),
            solutions(theirs, name, 128, sweeps),
            5,
            "solutions",
            1,
        )
        for name, sweeps in (("G1", 1000), ("G11", 2000))
        for peer, theirs in PEERS.items()
    ),
]

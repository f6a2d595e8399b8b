"""A step at the cutoff counts in the pressure, and a barrier before a bottomless well is a core."""

import math

import numpy as np
import pytest

import fastmh
from fastmh.models import LennardJones, Particles
from tests.cases.particles import pair_values
from tests.harness import assert_agrees
from tests.systems.particles.test_particles import distances, short


def buckingham(r, steepness=14.0):
    return (6 * np.exp(steepness * (1 - r)) - steepness * r**-6.0) / (steepness - 6)


def low_barrier(r):
    return buckingham(r, 7.5)


def low_barrier_by_numba(r):
    total, term = 0.0, 1.0
    while term > 1e-18:
        total, term = total + term, term / (2 + r * r)
    return (6 * math.exp(7.5 * (1 - r)) - 7.5 * r**-6.0) / 1.5 + 1e-9 * total


@pytest.mark.parametrize(
    "model",
    [
        Particles(2, lambda r: np.inf if r < 1 else -1.0, 1.5, box=4.0),
        Particles(2, lambda r: np.inf if r < 1 else -1.0 * (r < 1.5), 1.5, box=3.0, tail=True),
        Particles(2, lambda r: np.inf if r < 1 else 0.8, 1.5, box=3.5, dim=2),
        Particles(2, lambda r: np.inf if r < 1 else 0.8, 1.5, box=3.0),
        Particles(2, lambda r: 2.0, 1.0, box=2.5),
        Particles(
            2, lambda r, a, b: 1.0 if r < 1 else -0.5 * (a + b), [[1, 1.4], [1.4, 1.6]], box=3.5, types=[0, 1]
        ),
    ],
    ids=["well", "well with no tail", "shoulder", "shoulder at half the box", "penetrable", "mixture"],
)
def test_a_step_at_the_cutoff_counts(model):
    cut = Particles(
        2, lambda r: model.potential(r, 0, -1) * 1.0, model.cutoffs[0, -1], box=model.box, dim=model.dim
    )
    result = fastmh.sample(model, draws=40_000, rng=1)
    assert_agrees(result.estimate("pressure"), pair_values(cut, 1.0)["pressure"], cap=0.015)
    assert result._about.definitions == {"pressure": 2}


@pytest.mark.parametrize(
    "model",
    [
        LennardJones(2, box=4.0, cutoff=1.5, tail=False),
        Particles(2, lambda r: np.inf if r < 1 else -1.0 * (r < 1.3), 1.5, box=4.0),
    ],
    ids=["smooth", "a well that ends sooner"],
)
def test_other_pressures_keep_their_definition(model):
    assert short(model)._about.definitions == {}


@pytest.mark.parametrize(
    ("pair", "radius"),
    [
        (buckingham, 0.203),
        (lambda r: 1000 * math.exp(-r / 0.3) - 1 / r, 0.0178),
        (lambda r: np.inf if r < 0.1 else buckingham(r), 0.203),
        (lambda r: -1 / r, 0),
        (lambda r: 5 * np.exp(-9 * (r - 1) ** 2) - np.exp(-9 * r * r), 0),
        (lambda r: (1 - math.exp(2 - 2 * r)) ** 2 - 1, 0),
        (lambda r: math.exp(1 / r) - 3, 0),
    ],
)
def test_which_barriers_are_cores(pair, radius):
    assert Particles(2, pair, 2.2, box=9.0).barriers().item() == pytest.approx(radius, rel=0.03)


@pytest.mark.parametrize("pair", [low_barrier, low_barrier_by_numba])
def test_a_barrier_is_the_same_core_at_every_temperature(pair):
    model = Particles(2, pair, 1.6, box=3.2, shift=True)
    core = model.barriers().item()
    walled = Particles(2, lambda r: np.where(r < core, np.inf, low_barrier(r)), 1.6, box=3.2, shift=True)
    result = fastmh.sample(model, temperature=fastmh.Tempering([0.7, 3.0, 50.0]), draws=30_000, rng=1)
    for temperature in result.temperature:
        for name, exact in pair_values(walled, temperature).items():
            assert_agrees(result.at(temperature).estimate(name), exact, cap=0.02)
    assert model.energy([[0, 0, 0], [0.99 * core, 0, 0]]) == math.inf
    with pytest.raises(fastmh.EnergyError, match="overlap"):
        short(model, start=[[0, 0, 0], [0.99 * core, 0, 0]])


def test_neither_volume_moves_nor_annealing_cross_a_barrier():
    model = Particles(40, low_barrier, 1.2, density=0.3, pressure=100.0)
    result, core = short(model, temperature=50.0, warmup=500), model.barriers().item()
    for x, box in zip(result.final, result["box"][:, -1], strict=True):
        assert distances(x, box)[2].min() >= core
    assert fastmh.anneal(
        Particles(2, low_barrier, 1.6, box=3.2), steps=2000, rng=1
    ).best_energy == pytest.approx(-1, abs=0.01)

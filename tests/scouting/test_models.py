"""Scouts and ladders for models: spins, numbered states and fluids."""

import itertools

import numpy as np
import pytest
from scipy import sparse

import fastmh
from fastmh import ConvergenceWarning, exact, lattices, models, moves
from fastmh.observables import RadialDistribution
from fastmh.results.wells import Findings
from fastmh.run.pool import pool
from fastmh.run.states import take_states
from fastmh.scouting.guide import Attempt, Restart, Scouting
from tests.cases.particles import pair_values
from tests.harness import assert_agrees, assert_same_bits

SQUARE = lattices.square(4)


def sample(*args, **options):
    return fastmh.sample(*args, **{"rng": 1, "threads": 1, "max_seconds": 60, **options})


def assert_energy_is_exact(model, temperature, **options):
    result = sample(model, temperature=temperature, **options)
    assert result.converged
    assert_agrees(result.estimate("energy"), exact.enumerate(model, temperature).energy)


def test_a_well_that_spans_the_ends_of_the_numbering():
    x = np.arange(40)
    ring = (np.roll(np.eye(40), 1, 0) + np.roll(np.eye(40), -1, 0)) / 2
    model = models.Finite(12 * np.sin(np.pi * x / 20) ** 2 + 0.3 * (abs(x - 20) < 10), ring)
    assert_energy_is_exact(model, 0.5, start=20)
    assert_energy_is_exact(model, 0.5)


def test_a_well_too_many_steps_away_for_a_hot_walk():
    x = np.linspace(-1.6, 1.6, 400)
    line = sparse.diags([0.5, np.r_[0.5, np.zeros(398), 0.5], 0.5], [-1, 0, 1], shape=(400, 400))
    assert_energy_is_exact(models.Finite(20 * (x**2 - 1) ** 2 + x, line.tocsr()), 0.5, start=324)


def test_a_random_field_is_scouted():
    model = models.Ising(SQUARE, h=np.random.default_rng(0).normal(0, 1.5, (4, 4)))
    assert_energy_is_exact(model, 0.15, draws=5000)
    assert "Scouts" in str(sample(model, temperature=0.15))


@pytest.mark.parametrize(("h", "temperature"), [(0.0, 0.1), (0.3, 0.6)])
def test_small_glasses_visit_their_light_wells(h, temperature):
    states = np.array(list(itertools.product([-1, 1], repeat=16)))
    products, totals = states[:, SQUARE.bonds].prod(2), states.sum(1)
    for rng in range(30):
        J = np.random.default_rng(rng).choice([-1.0, 1.0], 32)
        energies = -products @ J - h * totals
        weights = np.exp((energies.min() - energies) / temperature)
        result = sample(models.Ising(SQUARE, J=J, h=h), temperature=temperature, rng=rng)
        assert result.converged and result.info["steps"] < 10**6
        assert_agrees(result.estimate("energy"), np.average(energies, weights=weights))
        if h:
            assert_agrees(result.estimate("magnetization"), np.average(totals, weights=weights) / 16)


def test_weakly_joined_parts_that_sweeps_cannot_turn():
    cliques = [(i + first, j + first) for first in (0, 6) for i, j in itertools.combinations(range(6), 2)]
    model = models.Ising(lattices.graph([*cliques, (0, 6)]), J=np.r_[np.ones(30), 0.05])
    with pytest.warns(ConvergenceWarning, match="no chain has visited"):
        sample(model, np.ones(12), temperature=0.4, move=moves.SingleSite())


@pytest.mark.parametrize("side", [80, 130])
def test_a_large_magnet_that_starts_against_its_field(side):
    model = models.Ising(lattices.square(side), h=0.05)
    result = sample(model, -np.ones((side, side)), temperature=1.5, min_ess=100)
    assert result["magnetization"].min() > 0.95


@pytest.mark.parametrize(
    ("model", "temperature"),
    [
        (models.Ising(lattices.triangular(4), J=-1.0), 0.1),
        (models.Potts(lattices.square((3, 4)), 3, J=-1.0), 0.05),
        (models.Spins(lattices.square(3), [-1, 0, 1], lambda a, b: -a * b, lambda s: 2.2 * s * s), 0.1),
    ],
    ids=repr,
)
def test_frozen_ground_states_converge(model, temperature):
    assert_energy_is_exact(model, temperature)


@pytest.mark.parametrize("pressure", [None, 1e-5])
def test_a_fluid_with_added_temperatures(pressure, monkeypatch, tmp_path):
    """Only a long stall would ask for this ladder, so it is handed to the run."""

    def before_run(self, run, may_change):
        if self.findings is None:
            simulation = run.engine.simulation
            states = pool(
                simulation.slots, run.ranks, take_states(simulation.system), everywhere=True, chains=4
            )
            starts = {name: each[0] for name, each in states.items()}
            raise Restart(Attempt(Findings(1, [0.3, 0.5]), starts, simulation.problem.seed, 0.0))

    monkeypatch.setattr(Scouting, "before_run", before_run)
    model = models.LennardJones(2, box=10.0, tail=False, shift=True, pressure=pressure)
    options = {"temperature": 0.2, "draws": 20_000, "observables": {"g": RadialDistribution(4, 2.5)}}
    result = sample(model, **options)
    assert len(result.info["ladder"]) == 3
    if pressure is None:
        assert_agrees(result.estimate("energy"), pair_values(model, 0.2)["energy"])
    else:
        assert_agrees(result.estimate(result["box"].prod(-1) * pressure / 0.2), 3, exact_error=0.005)
    sample(model, **options | {"draws": 100}, warmup=500, store=tmp_path)
    resumed = sample(model, **options | {"draws": 200}, warmup=500, store=tmp_path)
    assert_same_bits(resumed, sample(model, **options | {"draws": 200}, warmup=500))

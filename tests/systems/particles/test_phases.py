"""Where the chains of a fluid start, and the moves that are added where its density is uneven."""

import math

import numpy as np
import pytest

import fastmh
from fastmh.core.problem import Problem
from fastmh.models import HardSpheres, LennardJones, Particles
from fastmh.observables import RadialDistribution
from fastmh.plan.choose import simulation_for
from fastmh.plan.particle_phases import Phases
from fastmh.plan.particle_theory import Fluid, PairTable
from tests.cases.particles import pair_values
from tests.harness import assert_agrees, assert_same_bits
from tests.systems.particles.test_particles import assert_last_draw_is_true, distances, mixture, short


def problem(model, *temperatures, **others):
    return Problem(model, np.array(temperatures), seed=1, **others)


def well(r):
    return math.inf if r < 1 else -1.0


def vapour_in_inert_gas(r, a, b):
    return 4 * (r**-12 - (r**-6 if a == b == 1 else 0.0))


INERT = Particles(400, vapour_in_inert_gas, 2.5, density=0.1, types=np.arange(400) % 4 == 0)


@pytest.mark.parametrize(
    ("temperature", "pressure", "density"),
    [(0.7, 0.0013693, 0.84341), (0.85, 0.0076357, 0.77681), (1.0, 0.02495, 0.70094)],
)
def test_the_theory_finds_nists_saturation(temperature, pressure, density):
    fluid = Fluid(PairTable(LennardJones(500, density=0.1, pressure=pressure), ()), temperature)
    liquid, gas = fluid.liquid_at(pressure), fluid.gas_at(pressure)
    assert abs(liquid.free - gas.free) < liquid.doubt / 3
    assert liquid.density == pytest.approx(density, rel=0.025)


@pytest.mark.parametrize(
    ("model", "temperature", "names"),
    [
        (LennardJones(500, density=0.8, pressure=0.003), 0.85, {"gas"}),
        (LennardJones(500, density=0.8, pressure=0.0076), 0.85, {"gas", "liquid"}),
        (LennardJones(500, density=0.01, pressure=0.012), 0.85, {"liquid"}),
        (LennardJones(500, density=0.8, pressure=2.0), 0.85, {"liquid", "crystal"}),
        (LennardJones(500, density=0.8, pressure=0.1), 0.66, {"liquid", "crystal"}),
        (LennardJones(500, density=0.1, pressure=0.1), 0.4, {"crystal"}),
        (LennardJones(500, density=1.2, pressure=1.0), 2.0, {"fluid"}),
        (LennardJones(500, density=0.009), 0.85, {"fluid"}),
        (LennardJones(500, density=0.04), 0.85, {"fluid", "drop"}),
        (LennardJones(500, density=0.4), 0.85, {"fluid", "slab"}),
        (LennardJones(500, density=0.65), 0.85, {"fluid", "bubble"}),
        (LennardJones(500, density=0.776), 0.85, {"fluid"}),
        (LennardJones(500, density=0.3), 1.5, {"fluid"}),
        (LennardJones(400, density=0.7, dim=2), 0.7, {"fluid"}),
        (Particles(300, well, 1.5, density=0.1, pressure=1.0), 1.0, {"liquid"}),
        (HardSpheres(256, density=1.2, pressure=5.0), 1.0, {"fluid"}),
        (HardSpheres(256, density=0.4, pressure=11.57), 1.0, {"fluid", "crystal"}),
        (HardSpheres(256, density=0.4, pressure=20.0), 1.0, {"crystal"}),
        (HardSpheres(256, density=0.99), 1.0, {"fluid", "crystal"}),
    ],
    ids=lambda value: repr(sorted(value) if isinstance(value, set) else value),
)
def test_chains_start_in_the_phases_that_may_be_stable(model, temperature, names):
    assert {start.name for start in Phases(problem(model, temperature)).starts[0]} == names


@pytest.mark.parametrize(
    ("hint", "pressure", "density", "error"), [(0.01, 0.047924, 0.780, 0.002), (0.8, 0.0024965, 0.003, 0.0)]
)
def test_the_hint_does_not_decide_the_phase(hint, pressure, density, error):
    """NIST's isotherm, where the phase of the hint is metastable or slow to go."""
    model = LennardJones(256, density=hint, pressure=pressure)
    result = fastmh.sample(model, temperature=0.85, draws=1000, thin=2, rng=1)
    assert_agrees(result.estimate("density"), density, 0.01, error)


def test_two_phases_that_linger_are_not_converged():
    model = LennardJones(108, density=0.01, pressure=0.007, cutoff=2.4)
    result = fastmh.sample(model, temperature=0.85, draws=500, rng=1)
    assert not result.converged
    assert sorted(result["density"].mean(1) > 0.7) == [False, False, True, True]
    assert "gas, liquid" in simulation_for(problem(model, 0.85)).system.facts.notes[0]


def test_a_box_too_small_for_the_liquid_is_no_error():
    model, g = LennardJones(60, density=0.01, pressure=0.012), RadialDistribution(4, 6.0)
    result = fastmh.sample(model, temperature=0.85, draws=500, observables={"g": g}, rng=1)
    assert not result.converged and 6.0 <= result["box"].min() < 6.05
    assert np.isfinite(result["g"][0]).all() and np.isnan(result["g"][1, :, -1]).all()


def test_a_box_too_small_for_the_crystal_is_no_error():
    model = LennardJones(108, density=0.85, pressure=0.1, cutoff=2.39)
    result = fastmh.sample(model, temperature=0.5, draws=300, rng=1)
    assert not result.converged and result["density"].max() > 0.97


def test_too_small_a_box_is_rejected_at_an_added_temperature():
    model = Particles(8, lambda r: 0.0, 1.0, density=0.01, pressure=1.0)
    simulation = simulation_for(problem(model, 100.0, 0.01, added=1, chains=1, tempering=True))
    simulation.system.run([simulation.movers[-1].routine], 2000)
    assert 2.0 <= simulation.system.box.min() < 2.01
    strict = simulation_for(problem(model, 100.0, 0.01, chains=1, tempering=True))
    with pytest.raises(ValueError, match="shrunk"):
        strict.system.run([strict.movers[-1].routine], 2000)


@pytest.mark.parametrize(
    ("model", "temperature"),
    [
        (LennardJones(400, box=[10, 30, 12], tail=False), 0.7),
        (LennardJones(500, density=0.62, tail=False), 0.7),
        (LennardJones(300, density=0.2, dim=2, tail=False), 0.3),
        (Particles(150, mixture, 2.5, density=0.05, types=np.arange(150) % 3), 0.6),
        (LennardJones(700, density=0.01, pressure=0.0135, cutoff=2.5, tail=False), 0.85),
        (INERT, 0.5),
    ],
    ids=repr,
)
def test_uneven_fluids_keep_their_sums(model, temperature):
    result = short(model, temperature=temperature, chains=3, warmup=0, thin=10)
    assert result.info["moves"][-1]["name"] == "Jump"
    assert result.energy.min() < -0.5 * model.size and result.energy.max() < model.size
    assert_last_draw_is_true(model, result)


def test_one_kind_condenses_alone():
    final = short(INERT, temperature=0.5, chains=4, warmup=0, draws=1).final
    bonds = [np.sum(distances(x[INERT.types == 1], INERT.box)[2] < 1.5) for x in final]
    assert max(bonds) > 300 and min(bonds) < 50


@pytest.mark.parametrize("temperature", [0.05, 0.075, fastmh.Tempering.between(0.05, 2, 12)], ids=str)
def test_two_cold_atoms_meet_and_part(temperature):
    model = LennardJones(2, box=100.0, tail=False, shift=True)
    result = fastmh.sample(model, temperature=temperature, draws=20_000, rng=1)
    exact = np.array([pair_values(model, each)["energy"] for each in np.atleast_1d(result.temperature)])
    # Hot atoms meet too seldom for an error bar.
    seen, found = np.abs(exact) > 0.01, result.estimate("energy")
    value, error = np.atleast_1d(found.value)[seen], np.atleast_1d(found.error)[seen]
    assert seen[0] and np.all(np.abs(value - exact[seen]) < 4 * error) and error.max() < 0.01


def test_a_thin_gas_allows_for_the_encounters_that_it_missed():
    model = LennardJones(2, box=100.0, tail=False, shift=True)
    for rng in range(20):
        found = fastmh.sample(model, temperature=0.3, rng=rng).estimate("energy")
        assert_agrees(found, pair_values(model, 0.3)["energy"], cap=0.01)


def test_jumps_among_three_particles():
    """The exact mean comes from weighting uniform states."""
    model = Particles(3, lambda r: -(np.cos(np.pi * r / 2) ** 2), 1.0, box=[6.0, 7.0], dim=2)
    rng, temperature = np.random.default_rng(1), 0.24
    first, second = rng.uniform(-0.5, 0.5, (2, 2_000_000, 2)) * model.box
    r = np.linalg.norm(
        (np.stack([first, second, first - second]) + model.box / 2) % model.box - model.box / 2, axis=2
    )
    energy = np.where(r < 1, model.pair(r), 0.0).sum(0)
    weights = np.exp(-energy / temperature)
    mean = np.average(energy, weights=weights)
    error = np.sqrt(np.sum((weights * (energy - mean)) ** 2)) / weights.sum()
    result = fastmh.sample(model, temperature=temperature, draws=20_000, rng=1)
    assert result.info["moves"][-1]["name"] == "Jump"
    assert_agrees(result.estimate("energy"), mean, 0.02, error)


def test_phases_are_the_same_when_split_stored_and_threaded(tmp_path):
    model = LennardJones(60, density=0.01, pressure=0.012)
    whole = short(model, temperature=[0.85, 2.0], draws=20, threads=1)
    short(model, temperature=[0.85, 2.0], draws=7, store=tmp_path)
    assert_same_bits(whole, short(model, temperature=[0.85, 2.0], draws=20, store=tmp_path, threads=2))


def test_a_users_move_runs_alone():
    result = short(LennardJones(2, box=100.0), temperature=0.05, move=fastmh.moves.SingleSite())
    assert [move["name"] for move in result.info["moves"]] == ["SingleSite"]

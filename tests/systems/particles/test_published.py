"""Fluids against published values: NIST's Standard Reference Simulation Website, and Allen and Tildesley."""

from pathlib import Path

import numpy as np
import pytest

import fastmh
from fastmh.arguments.problem import make_problem
from fastmh.models import HardSpheres, LennardJones, Particles
from fastmh.plan.choose import simulation_for
from tests.harness import assert_agrees

CONFIGURATIONS = Path(__file__).parents[4] / "shared" / "reference" / "nist_lj"


@pytest.mark.parametrize(
    ("number", "cutoff", "pairs", "virial", "tail"),
    [
        (1, 3.0, -4351.54019454, -568.665465318, -198.488883744),
        (1, 4.0, -4467.49572495, -1263.88337187, -83.7689864033),
        (2, 3.0, -690.004045173, -568.457340738, -24.2296000664),
        (2, 4.0, -704.603319727, -655.987560707, -10.2257063481),
        (3, 3.0, -1146.66742083, -1164.94965071, -49.622220936),
        (3, 4.0, -1175.38056723, -1337.1026173, -20.9422466008),
        (4, 3.0, -16.7903213046, -46.2491967463, -0.545166001495),
        (4, 4.0, -17.0604532203, -47.8688281911, -0.230078392831),
    ],
)
def test_nist_configurations(number, cutoff, pairs, virial, tail):
    path = CONFIGURATIONS / f"lj_sample_config_periodic{number}.txt"
    if not path.exists():
        pytest.skip("NIST's configurations are not here")
    box, positions = np.loadtxt(path, max_rows=1), np.loadtxt(path, skiprows=2)[:, 1:]
    n, density = len(positions), len(positions) / box.prod()
    pressure = 2 * density + virial / 3 / box.prod()
    pressure += 16 / 3 * np.pi * density**2 * (2 / 3 * cutoff**-9 - cutoff**-3)
    users = Particles(n, lambda r: 4 * (r**-12 - r**-6), cutoff, box=box, tail=True)
    for model in (LennardJones(n, box=box, cutoff=cutoff), users):
        system = simulation_for(
            make_problem(model, positions, chains=1, temperatures=np.array([2.0]), seed=1)
        ).system
        system.run(system.measure)
        assert model.energy(positions) == pytest.approx(pairs + tail, rel=1e-10)
        assert system.energy.item() == pytest.approx(pairs + tail, rel=1e-10)
        assert system.outputs["pressure"].item() == pytest.approx(pressure, rel=1e-9)


@pytest.mark.parametrize(
    ("density", "energy", "energy_error", "pressure", "pressure_error"),
    [
        (0.001, -1.0317e-2, 2.34e-5, 8.4402e-4, 4.66e-8),
        (0.003, -3.1019e-2, 5.91e-5, 2.4965e-3, 4.99e-7),
        (0.005, -5.1901e-2, 7.53e-5, 4.1003e-3, 5.05e-7),
        (0.007, -7.2834e-2, 1.34e-4, 5.6565e-3, 7.96e-7),
        (0.009, -9.3973e-2, 1.29e-4, 7.1641e-3, 2.24e-6),
        (0.776, -5.5121, 4.55e-4, 6.7714e-3, 1.77e-3),
        (0.780, -5.5386, 7.26e-4, 4.7924e-2, 3.18e-3),
        (0.820, -5.7947, 6.03e-4, 5.5355e-1, 4.13e-3),
        (0.860, -6.0305, 2.38e-3, 1.2660, 1.36e-2),
        (0.900, -6.2391, 5.27e-3, 2.2314, 2.72e-2),
    ],
)
def test_nist_isotherm(density, energy, energy_error, pressure, pressure_error):
    """At the last two densities, a crystal that had not melted would be lower in energy by 0.3 or more."""
    model = LennardJones(500, density=density)
    result = fastmh.sample(
        model, temperature=0.85, draws=400, thin=10 if density < 0.1 else 4, warmup=500, rng=1
    )
    assert_agrees(
        result.estimate("energy"), 500 * energy, 0.02 if density < 0.1 else 0.002, 500 * energy_error
    )
    assert_agrees(
        result.estimate("pressure"), pressure, 0.002 * density if density < 0.1 else 0.04, pressure_error
    )


@pytest.mark.parametrize(
    ("density", "pressure", "error"),
    [(0.5, 1.632, 0.001), (0.6, 2.573, 0.001), (0.7, 4.005, 0.003), (0.75, 4.985, 0.004)],
)
def test_hard_spheres_against_molecular_dynamics(density, pressure, error):
    result = fastmh.sample(HardSpheres(256, density=density), temperature=2.0, draws=4000, warmup=300, rng=1)
    assert_agrees(result.estimate("pressure"), 2 * pressure, 0.005, 2 * error)


def test_hard_spheres_at_constant_pressure():
    result = fastmh.sample(HardSpheres(256, density=0.45, pressure=1.6347), draws=750, thin=60, rng=1)
    assert_agrees(result.estimate("density"), 0.502, 0.003, 0.002)
    assert_agrees(result.estimate("pressure"), 1.6347, 0.02)


def test_lennard_jones_at_constant_pressure():
    model = LennardJones(256, density=0.65, cutoff=2.5, tail=False, pressure=0.69)
    result = fastmh.sample(model, draws=1000, thin=3, rng=1)
    assert_agrees(result.estimate("density"), 0.7501, 0.003, 0.0002)
    assert_agrees(result.estimate("energy"), 256 * (-3.331 - 1.5), 0.004, 0.256)


def test_shifted_lennard_jones():
    model = LennardJones(256, density=0.75, cutoff=2.5, shift=True, tail=False)
    result = fastmh.sample(model, draws=1000, thin=3, warmup=300, rng=1)
    assert_agrees(result.estimate("energy"), 256 * (-2.93 - 1.5), 0.001, 0.128)
    assert_agrees(result.estimate("pressure"), 0.971, 0.02, 0.002)
    assert_agrees(result.estimate("specific_heat"), 2.263 - 1.5, 0.05, 0.005)


def test_a_crystal_near_close_packing_has_the_free_volume_pressure():
    """Salsburg and Wood's limit, P V / T = 3 (N - 1) / (1 - rho / rho_cp), up to terms of order N."""
    result = fastmh.sample(HardSpheres(108, density=0.9995 * 2**0.5), draws=5000, rng=1)
    assert_agrees(result.estimate("pressure"), 3 * 107 / 0.0005 * 0.9995 * 2**0.5 / 108, 0.008)


@pytest.mark.parametrize(
    ("packing", "pressure", "error"), [(0.65, 6.901074, 0.000071), (0.73, 10.08124, 0.00093)]
)
def test_hard_disks(packing, pressure, error):
    """Li, Nishikawa, Höllmer, Carillo, Maggs and Krauth (2022), for 72 disks in a square."""
    model = HardSpheres(72, density=packing * 4 / np.pi, dim=2)
    assert_agrees(
        fastmh.sample(model, draws=10_000, thin=8, rng=1).estimate("pressure"), pressure, 0.005, error
    )

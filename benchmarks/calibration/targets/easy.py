"""One well, of one size. Any sampler should get these right."""

import numpy as np
from scipy import special

import fastmh
from benchmarks.calibration.answers import average, heat_capacity, ising_log_z, nodes, thermal
from benchmarks.calibration.target import Target
from fastmh import lattices, models

WIDTHS = np.geomspace(0.5, 3, 8)
COVARIANCE = 0.85 ** np.abs(np.subtract.outer(np.arange(8), np.arange(8))) * np.outer(WIDTHS, WIDTHS)
PRECISION = np.linalg.inv(COVARIANCE)
DESIGN = np.vander(np.linspace(0, 3, 25), 3)
MEASURED = DESIGN @ [0.4, -1.0, 2.0] + 0.3 * np.random.default_rng(1).normal(size=25)
FITTED = np.linalg.lstsq(DESIGN, MEASURED)[0]
LEVELS = np.array([0.0, 0.4, 0.5, 1.1, 1.7, 3.0])


def potts_ring_log_z(temperature):
    return np.log((np.exp(1 / temperature) + 2) ** 20 + 2 * (np.exp(1 / temperature) - 1) ** 20)


def two_atoms_energy(side, cutoff, temperature):
    r, weights = nodes(0.5, cutoff)
    pair = 4 * (r**-12 - r**-6)
    near = 4 * np.pi * r**2 * weights * np.exp(-pair / temperature)
    return near @ pair / (near.sum() + side**3 - 4 * np.pi / 3 * cutoff**3)


TARGETS = [
    Target(
        "Gaussian",
        lambda x: (x - 3) ** 2 / 8,
        {"states": 3.0, "energy": 0.75, "specific_heat": 0.5},
        start=0.0,
        temperature=1.5,
    ),
    Target(
        "correlated Gaussian, d = 8",
        lambda x: 0.5 * x @ (PRECISION @ x),
        {7: 0.0, "energy": 4.0, "ends": COVARIANCE[0, 7]},
        start=np.ones(8),
        observables={"ends": lambda x: x[0] * x[7]},
    ),
    Target(
        "quartic, d = 3",
        lambda x: np.sum(x**4),
        {"energy": 1.5, "r2": 3 * np.sqrt(2) * special.gamma(0.75) / special.gamma(0.25)},
        start=np.zeros(3),
        temperature=2.0,
        observables={"r2": lambda x: x @ x},
    ),
    Target(
        "linear regression",
        fastmh.from_log_density(lambda p: -0.5 * np.sum(((MEASURED - DESIGN @ p) / 0.3) ** 2)),
        {0: FITTED[0], 2: FITTED[2], "energy": 1.5 + np.sum((MEASURED - DESIGN @ FITTED) ** 2) / 0.18},
        start=np.zeros(3),
    ),
    Target(
        "Beta(4, 7)",
        fastmh.from_density(lambda p: p**3 * (1 - p) ** 6),
        {
            "states": 4 / 11,
            "energy": 9 * special.digamma(11) - 3 * special.digamma(4) - 6 * special.digamma(7),
        },
        start=0.5,
        bounds=(0, 1),
    ),
    Target(
        "gas in a column, d = 3",
        lambda z: np.sum(z),
        {0: 1 - 2 / np.expm1(2), "energy": 3 - 6 / np.expm1(2)},
        start=np.ones(3),
        bounds=(0, 2),
    ),
    Target(
        "oscillator's path, d = 24",
        lambda x: np.sum((np.roll(x, 1) - x) ** 2 + 0.25 * x**2),
        {"energy": 12.0, "x2": np.mean(1 / (0.5 + 8 * np.sin(np.pi * np.arange(24) / 24) ** 2))},
        start=np.zeros(24),
        observables={"x2": lambda x: np.mean(x**2)},
    ),
    Target(
        "Ising 6 × 6",
        models.Ising(lattices.square(6)),
        thermal(lambda t: ising_log_z(6, t), 2.4, 36),
        temperature=2.4,
    ),
    Target(
        "Potts ring", models.Potts(lattices.chain(20), 3), thermal(potts_ring_log_z, 0.7, 20), temperature=0.7
    ),
    Target(
        "XY chain",
        models.XY(lattices.chain(16, periodic=False)),
        thermal(lambda t: 15 * np.log(special.i0(1 / t)), 0.6, 16),
        temperature=0.6,
    ),
    Target(
        "six levels",
        models.Finite(LEVELS),
        {"energy": average(LEVELS, LEVELS, 0.8), "specific_heat": heat_capacity(LEVELS, 0.8)},
        temperature=0.8,
    ),
    Target(
        "two atoms",
        models.LennardJones(2, box=5.0, cutoff=2.5, tail=False),
        {"energy": two_atoms_energy(5.0, 2.5, 0.6)},
        temperature=0.6,
    ),
]

"""Wells and phases in which no chain starts."""

import numpy as np

import fastmh
from benchmarks.calibration.answers import (
    all_states,
    average,
    ising_log_z,
    on_line,
    on_square,
    slope,
    torus_log_z,
)
from benchmarks.calibration.target import Target
from fastmh import lattices, models

CORNERS, SHARES = (
    np.array([[0.0, 0.0], [9.0, 1.0], [-1.0, 8.0], [10.0, 10.0]]),
    np.array([0.1, 0.2, 0.3, 0.4]),
)
OTHER_CENTRE = 4.0 * np.array([1, -1, 1, 1, -1, 1, -1, -1])
TIMES = np.sort(np.random.default_rng(2).uniform(0, 12, 30))
SIGNAL = np.sin(2.6 * TIMES) + 0.5 * np.random.default_rng(3).normal(size=30)
GLASS_LATTICE, COUPLINGS = lattices.triangular(4), np.random.default_rng(5).normal(size=48)
PLACES = np.arange(41)
PROFILE = 25 * ((PLACES - 20) ** 2 / 144 - 1) ** 2 - 0.05 * PLACES
HOPS = (np.eye(41, k=1) + np.eye(41, k=-1) + np.diag(np.isin(PLACES, [0, 40]))) / 2


def tilted(x):
    return 3 * (x**2 - 2) ** 2 - 0.25 * x


def four_peaks(x):
    return np.sum(SHARES * np.exp(-np.sum((x - CORNERS) ** 2, axis=1) / 0.72))


def misfit(frequency):
    return 2 * np.sum((SIGNAL - np.sin(frequency * TIMES)) ** 2)


def product_fit(a, b):
    return 2 * (a * b - 4) ** 2 + (a**2 + b**2) / 8


def two_students(x):
    return 0.35 * (1 + (x / 0.5) ** 2 / 6) ** -3.5 + 0.65 * (1 + ((x - 30) / 0.5) ** 2 / 6) ** -3.5


def glass_answers(temperature):
    spins, (i, j) = all_states([-1, 1], 16), GLASS_LATTICE.bonds.T
    energies = -(spins[:, i] * spins[:, j]) @ COUPLINGS
    return {
        "energy": average(energies, energies, temperature),
        "far": average(spins[:, 0] * spins[:, 10], energies, temperature),
    }


def blume_capel_log_z(temperature, crystal_field):
    return torus_log_z([-1, 0, 1], 5, 6, temperature, lambda a, b: -a * b, lambda s: crystal_field * s**2)


TARGETS = [
    Target(
        "tilted double well",
        tilted,
        {"states": on_line(lambda x: x, tilted, -3, 3, 0.4), "energy": on_line(tilted, tilted, -3, 3, 0.4)},
        start=-1.4,
        temperature=0.4,
    ),
    Target(
        "25 widths apart",
        lambda x: -np.logaddexp(np.log(0.4) - x**2 / 2, np.log(0.6) - (x - 25) ** 2 / 2),
        {"states": 15.0},
        start=0.0,
    ),
    Target(
        "unequal widths, d = 2",
        lambda x: -np.logaddexp(-x @ x / 0.18 - np.log(0.09), -np.sum((x - 9) ** 2) / 4.5 - np.log(2.25)),
        {0: 4.5, "r2": 0.09 + 2.25 + 81},
        start=np.zeros(2),
        observables={"r2": lambda x: x @ x},
    ),
    Target(
        "four peaks, d = 2",
        fastmh.from_density(four_peaks),
        dict(enumerate(SHARES @ CORNERS)),
        start=np.zeros(2),
    ),
    Target(
        "mixture, d = 8",
        lambda x: -np.logaddexp(np.log(0.25) - x @ x / 2, np.log(0.75) - np.sum((x - OTHER_CENTRE) ** 2) / 2),
        {1: -3.0, "r2": 8 + 0.75 * 128},
        start=np.zeros(8),
        observables={"r2": lambda x: x @ x},
    ),
    Target(
        "frequency fit",
        misfit,
        {
            "states": on_line(lambda w: w, np.vectorize(misfit), 0.1, 5),
            "energy": on_line(np.vectorize(misfit), np.vectorize(misfit), 0.1, 5),
        },
        start=1.0,
        bounds=(0.1, 5),
    ),
    Target(
        "sign symmetry, d = 2",
        lambda p: 2 * (p[0] * p[1] - 4) ** 2 + p @ p / 8,
        {0: 0.0, "energy": on_square(product_fit, product_fit, -12, 12)},
        start=np.array([2.0, 2.0]),
    ),
    Target(
        "cut by the bounds, d = 3",
        lambda angles: np.sum(np.cos(angles - 0.1)),
        {
            0: on_line(lambda x: x, lambda x: np.cos(x - 0.1), -np.pi, np.pi, 0.06),
            "sine": on_line(np.sin, lambda x: np.cos(x - 0.1), -np.pi, np.pi, 0.06),
        },
        start=np.full(3, 3.0),
        temperature=0.06,
        bounds=(-np.pi, np.pi),
        observables={"sine": lambda angles: np.mean(np.sin(angles))},
    ),
    Target("two Student's t", fastmh.from_density(two_students), {"states": 19.5}, start=0.0),
    Target(
        "start on a plateau, d = 2",
        lambda x: np.minimum(np.sum((x - 2) ** 2) / 0.02, 60.0),
        {0: 2.0, "energy": 1.0},
        start=np.array([-3.0, 5.0]),
        bounds=(-20, 20),
    ),
    Target(
        "far well of no weight, d = 2",
        lambda x: np.minimum(x @ x / 2, 28 + np.sum((x - 10) ** 2) / 2),
        {0: 0.0, "energy": 1.0},
        start=np.zeros(2),
    ),
    Target(
        "glass of 16 spins",
        models.Ising(GLASS_LATTICE, J=COUPLINGS),
        glass_answers(0.3),
        temperature=0.3,
        observables={"far": lambda s: s[0, 0] * s[2, 2]},
    ),
    Target(
        "first-order Blume–Capel",
        models.Spins(
            lattices.square((5, 6)), [-1, 0, 1], bond=lambda a, b: -a * b, site=lambda s: 2.005 * s**2
        ),
        {
            "energy": -slope(lambda beta: blume_capel_log_z(1 / beta, 2.005), 1 / 0.35),
            "filled": -0.35 / 30 * slope(lambda field: blume_capel_log_z(0.35, field), 2.005),
        },
        temperature=0.35,
        observables={"filled": lambda s: np.mean(s * s)},
    ),
    Target(
        "magnet against its field",
        models.Ising(lattices.square(8), h=0.015),
        {
            "magnetization": 1.3 / 64 * slope(lambda h: ising_log_z(8, 1.3, h), 0.015),
            "energy": -slope(lambda beta: ising_log_z(8, 1 / beta, 0.015), 1 / 1.3),
        },
        start=-np.ones((8, 8), int),
        temperature=1.3,
    ),
    Target(
        "hops over a barrier",
        models.Finite(PROFILE, HOPS),
        {"states": average(PLACES, PROFILE), "energy": average(PROFILE, PROFILE)},
        start=8,
    ),
]

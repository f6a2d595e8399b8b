"""Averages that rest on a few excitations, or on none that a run will see."""

import numpy as np
from scipy import stats

from benchmarks.calibration.answers import all_states, average, heat_capacity
from benchmarks.calibration.target import Target
from fastmh import lattices, models

LEVELS = np.array([0.0, 9.0, 9.0, 10.0])
# The weak bonds keep the energy moving, though the strong ones hold much of the specific heat.
BONDS = np.tile([1.0, 1.0, 0.005], 4)


def answers(energies, temperature, sites):
    return {
        "energy": average(energies, energies, temperature),
        "specific_heat": heat_capacity(energies, temperature) / sites,
    }


def torus_energies(values, side, bond):
    spins = all_states(values, side**2).reshape(-1, side, side)
    return sum(bond(spins, np.roll(spins, 1, axis)).sum(axis=(1, 2), dtype=float) for axis in (1, 2))


TARGETS = [
    Target(
        "cold Ising 4 × 4",
        models.Ising(lattices.square(4)),
        answers(torus_energies([-1, 1], 4, lambda a, b: -a * b), 0.7, 16),
        temperature=0.7,
    ),
    Target(
        "frozen Potts 3 × 3",
        models.Potts(lattices.square(3), 3),
        answers(torus_energies([0, 1, 2], 3, lambda a, b: -1.0 * (a == b)), 0.22, 9),
        temperature=0.22,
    ),
    Target(
        "strong and weak bonds",
        models.Ising(lattices.chain(13, periodic=False), J=BONDS),
        {
            "energy": -BONDS @ np.tanh(BONDS / 0.17),
            "specific_heat": np.sum((BONDS / 0.17 / np.cosh(BONDS / 0.17)) ** 2) / 13,
        },
        temperature=0.17,
    ),
    Target("levels above a gap", models.Finite(LEVELS), answers(LEVELS, 1.0, 1)),
    Target(
        "Gaussian tail",
        lambda x: x**2 / 2,
        {"beyond": stats.norm.sf(3.5)},
        start=0.0,
        observables={"beyond": lambda x: x > 3.5},
    ),
]

"""Quantities whose usual formula fails in a special case."""

import numpy as np

from benchmarks.calibration.answers import curvature, ising_log_z
from benchmarks.calibration.target import Target
from fastmh import lattices, models


def square_well_answers(area, reach, temperature):
    """For two disks, Z is the area times the weighted area that is open to the second."""
    bound = np.pi * (reach**2 - 1) * np.exp(1 / temperature)
    weighted = area - np.pi * reach**2 + bound
    return {"pressure": temperature * (1 / area + 1 / weighted), "energy": -bound / weighted}


TARGETS = [
    Target(
        "susceptibility in a field",
        models.Ising(lattices.square(6), h=0.08),
        {"susceptibility": 3.2 / 36 * curvature(lambda h: ising_log_z(6, 3.2, h), 0.08)},
        temperature=3.2,
    ),
    Target(
        "square well to the cutoff",
        models.Particles(2, lambda r: np.inf if r < 1 else -1.0, 1.4, box=3.5, dim=2),
        square_well_answers(3.5**2, 1.4, 0.8),
        temperature=0.8,
    ),
]

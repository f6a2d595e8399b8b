"""Functions whose coordinates take a few values."""

import numpy as np

from benchmarks.calibration.answers import all_states, average, thermal
from benchmarks.calibration.target import Target
from fastmh import moves

TOTALS = all_states([-1, 0, 1], 8).sum(axis=1)
ENERGIES = -(TOTALS**2) / 16 - 0.2 * TOTALS

TARGETS = [
    Target(
        "chain of ±1",
        lambda s: -np.sum(s[1:] * s[:-1]),
        thermal(lambda t: 11 * np.log(np.cosh(1 / t)), 1.5, 1),
        start=np.ones(12, int),
        temperature=1.5,
        move=lambda: moves.SingleSite(values=[-1, 1]),
    ),
    Target(
        "mean field of −1, 0, 1",
        lambda s: -(np.sum(s) ** 2) / 16 - 0.2 * np.sum(s),
        {0: average(TOTALS / 8, ENERGIES), "energy": average(ENERGIES, ENERGIES)},
        start=np.zeros(8, int),
        move=lambda: moves.SingleSite(values=[-1, 0, 1]),
    ),
]

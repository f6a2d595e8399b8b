"""Estimates at a temperature that was not sampled."""

import numpy as np

from benchmarks.calibration.answers import ising_log_z, thermal
from benchmarks.calibration.target import Target
from fastmh import lattices, models

TARGETS = [
    Target(
        "Ising, within a scan",
        models.Ising(lattices.square(6)),
        thermal(lambda t: ising_log_z(6, t), 2.3, 36),
        temperature=[1.8, 2.1, 2.5, 3.0],
        reweight=2.3,
    ),
    Target(
        "oscillators, 30% hotter",
        lambda x: x @ x / 2,
        {"energy": 1.95, "specific_heat": 1.5},
        start=np.zeros(3),
        reweight=1.3,
    ),
]

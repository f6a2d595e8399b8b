"""Mass that is spread over many scales, and starts that are far from it."""

import numpy as np
from scipy import special, stats

import fastmh
from benchmarks.calibration.answers import on_line
from benchmarks.calibration.target import Target

WIDTHS = np.geomspace(1e-4, 1e4, 6)


def trapped_atoms(x):
    r2 = np.sum((x[0] - x[1]) ** 2)
    return 4 * (r2**-6 - r2**-3) + 0.5 * np.sum(x**2)


def relative_motion(r):
    return 4 * (r**-12 - r**-6) + r**2 / 4


TARGETS = [
    Target(
        "Gamma(0.3)",
        lambda x: 2 * x + 0.7 * np.log(x),
        {"states": 0.15, "energy": 0.3 + 0.7 * (special.digamma(0.3) - np.log(2))},
        start=1.0,
        bounds=(0, np.inf),
    ),
    Target(
        "Beta(0.3, 0.4)",
        fastmh.from_log_density(lambda p: -0.7 * np.log(p) - 0.6 * np.log(1 - p)),
        {"states": 3 / 7, "energy": special.digamma([0.3, 0.4, 0.7]) @ [0.7, 0.6, -1.3]},
        start=0.5,
        bounds=(0, 1),
    ),
    Target(
        "lognormal",
        lambda x: np.log(x) + (np.log(x) - 1) ** 2 / 4.5,
        {"states": np.exp(1 + 1.125), "energy": 1.5},
        start=1.0,
        bounds=(0, np.inf),
    ),
    Target(
        "1/x over nine decades",
        lambda x: np.log(x),
        {"states": (1e3 - 1e-6) / np.log(1e9), "energy": np.log(1e-3) / 2},
        start=1.0,
        bounds=(1e-6, 1e3),
    ),
    Target(
        "Student's t, d = 3",
        lambda x: 3.5 * np.log(1 + x @ x / 4),
        {0: 0.0, "energy": 3.5 * (special.digamma(3.5) - special.digamma(2)), "outer": 2 * stats.t.sf(3, 4)},
        start=np.zeros(3),
        observables={"outer": lambda x: np.abs(x[0]) > 3},
    ),
    Target(
        "funnel from its axis, d = 6",
        lambda x: x[0] ** 2 / 12.5 + 0.5 * np.sum(x[1:] ** 2) * np.exp(-x[0]) + 2.5 * x[0],
        {0: 0.0, "square": 6.25},
        start=np.zeros(6),
        observables={"square": lambda x: x[0] ** 2},
    ),
    Target(
        "widths over eight decades, d = 6",
        lambda x: 0.5 * np.sum((x / WIDTHS - 2) ** 2),
        {0: 2e-4, 5: 2e4, "energy": 3.0},
        start=np.ones(6),
    ),
    Target(
        "atoms that start overlapping",
        trapped_atoms,
        # The centre of mass is an oscillator in three dimensions.
        {"energy": 0.75 + on_line(relative_motion, relative_motion, 0.5, 10, 0.5, power=2)},
        start=np.array([[0.0, 0.0, 0.0], [0.01, 0.0, 0.0]]),
        temperature=0.5,
    ),
]

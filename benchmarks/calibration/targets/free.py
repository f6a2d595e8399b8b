"""Directions in which the energy does not change. Only what does not drift is estimated."""

import numpy as np
from scipy import special

from benchmarks.calibration.answers import on_line, on_square
from benchmarks.calibration.target import Target

DOSES = np.linspace(-1, 2, 12)
RESPONSES = 1.5 + 0.7 * DOSES + 0.2 * np.random.default_rng(4).normal(size=12)
LINE = np.polyfit(DOSES, RESPONSES, 1)


def spring(r):
    return 10 * (r - 1) ** 2


def nearest_images(x):
    d = x[0] - x[1]
    d = d - 6 * np.round(d / 6)
    return -2 * np.exp(-np.sum(d**2))


def attraction(x, y):
    return -2 * np.exp(-(x**2) - y**2)


TARGETS = [
    Target(
        "dimer in space",
        lambda x: 10 * (np.sqrt(np.sum((x[0] - x[1]) ** 2)) - 1) ** 2,
        {
            "energy": on_line(spring, spring, 0, 4, power=2),
            "length": on_line(lambda r: r, spring, 0, 4, power=2),
        },
        start=np.array([[0.0, 0.0, 0.0], [1.0, 0.0, 0.0]]),
        observables={"length": lambda x: np.sqrt(np.sum((x[0] - x[1]) ** 2))},
    ),
    Target(
        "ring polymer",
        lambda x: 0.5 * np.sum((x - np.roll(x, 1, axis=0)) ** 2),
        {"energy": 5.0, "across": 3.0},
        start=np.zeros((6, 2)),
        observables={"across": lambda x: np.sum((x[0] - x[3]) ** 2)},
    ),
    Target(
        "rotors without bounds",
        lambda angles: -np.sum(np.cos(np.diff(angles))),
        {"energy": -3 * special.i1(2) / special.i0(2), "ends": (special.i1(2) / special.i0(2)) ** 3},
        start=np.zeros(4),
        temperature=0.5,
        observables={"ends": lambda angles: np.cos(angles[0] - angles[3])},
    ),
    Target(
        "periodic box, unwrapped",
        nearest_images,
        {"energy": on_square(attraction, attraction, -3, 3)},
        start=np.array([[1.0, 1.0], [3.0, 2.0]]),
    ),
    Target(
        "fit with a redundant offset",
        lambda p: np.sum((RESPONSES - p[0] - p[1] - p[2] * DOSES) ** 2) / 0.08,
        {2: LINE[0], "offset": LINE[1]},
        start=np.zeros(3),
        observables={"offset": lambda p: p[0] + p[1]},
    ),
]

"""What an energy does far along a line: it rises, levels off, or comes round again."""

import enum
import math
from dataclasses import dataclass

import numpy as np

from fastmh.systems.vectors.probe import EPSILON, Probe

STRIDE = 16.0
# Several distances at each stride, since any one of them may land on another atom.
SAMPLES = np.array([1.0, 1.27, 1.61, 1.93])
# No chain climbs this many T, even when it is heated.
WALL = 1e4
# The widths at which an energy is asked to come round again. A loop may take off one period at a time.
RECURS_AT = {"recorded": 1e8, "numba": 3e4, "python": 2e3}
MOST_NUMBERS = 2**13  # in the states of one batch, for each distance, so that they stay in the cache
GRID = 1024  # the shifts that one search for a period tries


class Course(enum.Enum):
    CONFINED = enum.auto()  # or falling, which no limit on steps may hinder
    RISING = enum.auto()  # so slowly that a hotter chain may never come back
    LEVEL = enum.auto()


@dataclass
class Line:
    course: Course
    span: float = 0.0  # if it is level: the distance within which the energy does all that it does
    recurs: bool = False


def walled(probe: Probe, axes: np.ndarray) -> np.ndarray:
    """Which axes rise steadily to a wall on both sides. Most do, and `follow` would take long over them."""
    distances, found = STRIDE**2 * np.stack([SAMPLES, -SAMPLES])[..., None], [np.zeros(0, bool)]
    for first in range(0, len(axes), count := 1 + MOST_NUMBERS // probe.size):
        some = axes[first : first + count]
        states = np.tile(probe.known[0], (*distances.shape[:2], len(some), 1))
        states[:, :, np.arange(len(some)), some] += distances * probe.widths[some]
        rises = probe(states) - probe.values[-len(probe.known)]
        found.append(np.all(rises >= WALL, axis=(0, 1)) & np.all(rises[:, 1:] > rises[:, :-1], axis=(0, 1)))
    return np.concatenate(found)


def follow(probe: Probe, vector: np.ndarray) -> Line:
    """Go out both ways from a known state, and no further than it takes to tell."""
    origin, width = probe.known[0], probe.width(vector)
    centre = probe.values[-len(probe.known)]
    strides = width * STRIDE ** np.arange(1, math.log(probe.reach(vector) / width, STRIDE))
    distances = strides[:, None, None] * np.stack([SAMPLES, -SAMPLES])
    rises = np.empty((0, *distances.shape[1:]))
    for part in (distances[:2], *distances[2:, None]):
        rises = np.concatenate([rises, probe(origin + part[..., None] * vector) - centre])
        if np.any(rises[-1] < -WALL - abs(centre)):
            return Line(Course.CONFINED)
        if not np.any(rises[-1] < WALL):
            # In a dense fluid that may be bad luck, unlike on the steadily rising side of a well.
            steady = np.all(rises[-1, :, 1:] > rises[-1, :, :-1])
            shifts = part[-1, 0, 0] * probe.rng.uniform(1, 2, (0 if steady else 64, 1))
            if steady or not np.any(probe(origin + shifts * vector) - centre < WALL):
                return Line(Course.CONFINED)
    if _recurs(probe, vector):
        return Line(Course.LEVEL, STRIDE * width, recurs=True)
    rises = np.where(rises < WALL, rises, WALL)
    low, high, rounding = rises.min(2), rises.max(2), 64 * EPSILON * (1 + abs(centre))
    gaps = np.maximum(low[1:] - high[:-1], low[:-1] - high[1:])
    level = (gaps[-1] <= np.maximum(rounding, gaps[-2] / 2)) & (low[-1] < WALL)
    if not level.any():
        return Line(Course.RISING if np.all(low[-1] > low[-2]) else Course.CONFINED)
    # The energies themselves, since beside a steep start every rise is the same to rounding.
    energies = probe(origin + distances[:, level, :1, None] * vector)
    changing = np.flatnonzero(np.any(np.abs(np.diff(energies, axis=0)) > 0.01, axis=(1, 2)))
    return Line(Course.LEVEL, float(strides[changing.max(initial=-1) + 1]))


def _recurs(probe: Probe, vector: np.ndarray) -> bool:
    """Whether the energy goes up and down far out, at the same height as it does nearer in."""
    width, count = probe.width(vector), GRID // 4 if probe.route == "python" else GRID
    far = min(probe.reach(vector), RECURS_AT[probe.route] * width)
    fractions = (np.arange(count) + probe.rng.random(count)) / count
    # A line through most states of a dilute gas meets nothing. The unusual energies are those of encounters.
    rough = _clipped(probe(probe.points[:, None] + far * (1 + fractions[::16, None]) / 2 * vector))
    chosen = {np.ptp(rough, axis=1).argmax(), probe.values.argmin(), probe.values.argmax()}
    for point in probe.points[sorted(chosen)]:
        values = _clipped(probe(point + (far / 2 * (1 + fractions))[:, None] * vector))
        changes = np.diff(values) / (1 + abs(values.min()))
        if changes.max() > 1e-6 and changes.min() < -1e-6:
            nearer = _clipped(probe(point + (far / 30 * fractions)[:, None] * vector))
            (low, high), there = np.quantile(nearer, [0.02, 0.1]), np.quantile(values, 0.02)
            return bool(abs(there - low) <= 1 + 2 * (high - low))
    return False


def _clipped(energies: np.ndarray) -> np.ndarray:
    return np.where(energies < 1e300, energies, 1e300)


def has_period(probe: Probe, vector: np.ndarray, period: float) -> bool:
    # A period is found to 12 digits or so. A weak trap around a lattice shows only after many of them.
    far = max(1, round(min(probe.reach(vector) / period, 1e10)))
    scale = 1e-12 * period / probe.width(vector)
    return all(probe.unchanged(count * period * vector, count * scale) is not None for count in (1, far))


def nearly_repeats(probe: Probe, vector: np.ndarray, period: float) -> bool:
    return probe.unchanged(period * vector, 1e-5) is not None


def find_period(probe: Probe, vector: np.ndarray) -> float | None:
    """The shortest shift that gives several states nearly their own energies again."""
    if not np.ptp(probe.values):
        return None  # Among hard bodies, almost any shift would pass.
    chosen = np.argsort(probe.values, kind="stable")[:3]
    points, values = probe.points[chosen], probe.values[chosen]

    def mismatch(shifts: np.ndarray) -> np.ndarray:
        changes = np.abs(probe(points + shifts[..., None, None] * vector) - values)
        return np.where(changes < WALL, changes, WALL).sum(-1)

    def refined(shift: float, spacing: float) -> float:
        while spacing > EPSILON * shift:
            near = shift + spacing * np.linspace(-1, 1, 9)
            misses = mismatch(near)
            shift, spacing = float(np.median(near[misses == misses.min()])), spacing / 4
        return shift

    for spacing in probe.width(vector) * np.array([1 / 16, 1.0, 16.0]):
        shifts = spacing * np.arange(-1, GRID)
        misses = np.concatenate([mismatch(part) for part in np.array_split(shifts, 8)])
        dips = (misses[3:-1] < misses[2:-2]) & (misses[3:-1] <= np.minimum(misses[4:], misses[:3].max()))
        for shift in shifts[3:-1][dips][:6]:
            period = refined(shift, spacing)
            # Users' boxes are often round numbers, which an energy made of steps cannot pin down.
            for guess in (*(float(f"{period:.{digits}g}") for digits in (1, 2, 3)), period):
                if abs(guess - period) <= spacing and has_period(probe, vector, guess):
                    shorter = (guess / parts for parts in range(16, 1, -1))
                    return next((each for each in shorter if has_period(probe, vector, each)), guess)
            if (
                nearly_repeats(probe, vector, period)
                and mismatch(period * (1 + np.array([-1e-7, 1e-7]))).all()
            ):
                return period
    return None

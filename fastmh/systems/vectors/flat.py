"""Finding the straight lines along which an energy never changes."""

import math

import numpy as np

from fastmh.systems.vectors.probe import Probe

# The search for any linear combination costs twice the square of this many energies.
MOST_COMBINED = {"recorded": 128, "numba": 64, "python": 24}
MOST_COMPONENTS = 4  # of a position
# Once rounding reaches this share of the energy, going further shows nothing.
BLURRED = 1e-4


def translations(shape: tuple[int, ...]) -> list[np.ndarray]:
    """Shifts of one Cartesian component, for each way in which a state may hold positions; then of all."""
    size, found = math.prod(shape), []
    index = np.arange(size)
    for count in range(min(MOST_COMPONENTS, size // 2), 1, -1):
        if size % count == 0:
            found += [index % count == each for each in range(count)]
            found += [index // (size // count) == each for each in range(count)]
    return [each.astype(float) for each in [*found, index >= 0][: None if size > 1 else 0]]


def is_flat(probe: Probe, vector: np.ndarray) -> bool:
    """Whether the energy stays the same along a vector, as far out as it can be followed."""
    if np.any(vector[~probe.unbounded]):
        return False
    width, reach = probe.width(vector), probe.reach(vector)
    for distance in np.geomspace(0.73 * width, reach, 8):
        noise = probe.unchanged((distance if probe.real else math.ceil(distance)) * vector)
        if noise is None or noise > BLURRED:
            return noise is not None and distance > 100 * width
    return True


class _Slopes:
    """The gradient along some axes, at more states than there are axes, which lie so many widths apart."""

    def __init__(self, probe: Probe, axes: np.ndarray, spread: float, step: float) -> None:
        points = probe.scatter(np.full(len(axes) + 4, spread))
        self.units = np.eye(probe.size)[axes] * probe.widths
        slopes = probe(points[:, None] + step * self.units) - probe(points[:, None] - step * self.units)
        usable = np.isfinite(slopes).all(1)
        self.points, self._slopes = points[usable], slopes[usable] / (2 * step)
        # Each state counts alike, however steep the energy is there.
        self.weights = 1 / (1 + np.abs(self._slopes).max(1))

    def across(self, tolerance: float, tilted: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Vectors at right angles to every gradient; and the matrix from weighted slopes to a correction."""
        if len(self.points) <= len(self.units):
            return self.units[:0], self.units[:0]
        slopes = (self._slopes - tilted * self._slopes[0]) * self.weights[:, None]
        sizes = np.linalg.norm(self._slopes * self.weights[:, None], axis=0)
        dependent = np.abs(np.diagonal(np.linalg.qr(slopes, "r"))) <= tolerance * sizes
        if not dependent.any() or dependent.all():
            return self.units[:0], self.units[:0]
        correction = np.linalg.pinv(slopes[:, ~dependent]).T @ self.units[~dependent]
        return self.units[dependent] - slopes[:, dependent].T @ correction, correction


def combinations(probe: Probe, tilted: bool = False) -> list[np.ndarray]:
    """Candidates for flat directions. If `tilted`, they may have a slope that is the same everywhere."""
    axes = np.flatnonzero(probe.unbounded)
    if not probe.real or not 1 < len(axes) <= MOST_COMBINED[probe.route]:
        return []
    slopes, found = _Slopes(probe, axes, 1.0, 1e-4), []
    vectors, correction = slopes.across(1e-6, tilted)
    for vector in vectors:
        values = probe(slopes.points)
        # Differences give eight digits. The energy's change over a long shift gives the rest.
        for distance in (1e1, 1e3, 1e3, 1e5):
            changes = probe(slopes.points + distance * vector) - values
            changes = (changes - tilted * changes[0]) * slopes.weights
            if not np.abs(changes).max() < 1:
                break
            vector -= changes @ correction / distance
        else:
            found.append(np.where(np.abs(vector) > 1e-11 * probe.widths, vector, 0.0))
    return found


def coarse_combinations(probe: Probe, axes: np.ndarray) -> list[np.ndarray]:
    """Candidates for periodic directions: from far enough away, their ripples vanish and they look flat."""
    if probe.route == "python" or not 1 < len(axes) <= MOST_COMBINED[probe.route]:
        return []
    # A quadratic energy has no ripples, and that is far cheaper to see.
    values = probe(probe.known[0] + np.linspace(0, 30, 64)[:, None] * (probe.points[4] - probe.known[0]))
    if np.abs(np.diff(values, 3)).max() <= 1e-13 * np.abs(values).max():
        return []
    vectors = _Slopes(probe, axes, 3e4, 30.0).across(1e-3)[0]
    # In twelfths, since only whole ratios can come round again in several coordinates at once.
    return [np.round(12 * each / np.abs(each).max()) / 12 for each in vectors]


def add_if_flat(probe: Probe, basis: dict[int, np.ndarray], vector: np.ndarray) -> bool:
    """Keep a basis, by pivot, in which no vector moves the pivot of an earlier one."""
    rest = vector.copy()
    for pivot, known in basis.items():
        rest -= rest[pivot] * known
    sizes = np.abs(rest) / probe.widths
    if sizes.max() <= 1e-9 / probe.width(vector):
        return True
    if not is_flat(probe, vector):
        return False
    pivot = int(np.argmax(sizes > 0.1 * sizes.max()))
    rest = np.where(sizes > 1e-11 * sizes.max(), rest / rest[pivot], 0.0)
    whole = np.round(rest)
    basis[pivot] = np.where(np.abs(rest - whole) < 1e-11 * np.abs(whole), whole, rest)
    return True

"""First guesses at an energy's scales, so that warm-up need not cross many orders of magnitude."""

import numpy as np

from fastmh.systems.vectors.energy import Energy

# Steps grow or shrink by this factor at a time, which covers 14 decades either way.
STRIDE, MOST_STRIDES = 4.0, 24
# An axis that stays flat is given up after this many, unless the function is recorded: a loop in it may take
# one period off at a time. By then a Gaussian of deviation 1e12 has shown.
MOST_FLAT_STRIDES = 9
# Probing costs a few energies for each coordinate.
MOST_COORDINATES = {"recorded": 1000, "numba": 100, "python": 100}


def _bend(
    energy: Energy, start: np.ndarray, centre: float, axes: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """The second difference along each axis; beside a wall, the first; between two walls, inf."""
    states = np.tile(start, (2, len(axes), 1))
    states[:, np.arange(len(axes)), axes] += np.stack([steps, -steps])
    rises = energy.at(states.reshape(-1, start.size)).reshape(2, -1) - centre
    usable = np.isfinite(rises)
    return np.where(usable.any(0), np.abs(np.where(usable, rises, 0).sum(0)), np.inf)


def probe_widths(energy: Energy, start: np.ndarray, temperature: float) -> np.ndarray:
    """The step along each axis over which the energy bends by about T: for a Gaussian, its deviation."""
    if start.size > MOST_COORDINATES[energy.compiled.route]:
        return np.ones(start.size)
    first = np.where(start == 0, 1.0, np.clip(np.abs(start) / STRIDE, 1e-6, 1))
    widths, axes, centre = first.copy(), np.arange(start.size), energy.at(start[None])[0]
    bends = _bend(energy, start, centre, axes, widths) / temperature
    grows = bends < 1
    rounding = 1e-14 * abs(centre) / temperature
    most_flat = MOST_STRIDES if energy.compiled.route == "recorded" else MOST_FLAT_STRIDES
    silent = np.zeros(start.size, bool)
    for stride in range(1, MOST_STRIDES + 1):
        before = bends[axes]
        widths[axes] *= np.where(grows[axes], STRIDE, 1 / STRIDE)
        bends[axes] = _bend(energy, start, centre, axes, widths[axes]) / temperature
        # An energy that has stopped bending is periodic or has levelled off. Its features are behind us.
        stalled = axes[grows[axes] & (before > rounding) & (bends[axes] < np.minimum(1, 1.5 * before))]
        widths[stalled], bends[stalled] = widths[stalled] / STRIDE, 1.0
        silent[axes] = grows[axes] & (bends[axes] <= rounding) & (stride >= most_flat)
        axes = axes[((bends[axes] < 1) == grows[axes]) & ~silent[axes]]
        if axes.size == 0:
            break
    # A wall is still there further on, unlike an atom's image that a long stride happened to hit.
    if (far := np.flatnonzero((widths > STRIDE**4 * first) & (bends > 1))).size:
        silent[far] = _bend(energy, start, centre, far, 1.618 * widths[far]) / temperature < 0.5
    widths /= np.sqrt(np.clip(bends, STRIDE**-2, STRIDE**2))
    # An axis that is flat for ever, or a cliff at every scale, tells nothing.
    silent[axes] = True
    return np.where(silent, first, widths)


@np.errstate(all="ignore")
def unresolved_share(energy: Energy, states: np.ndarray, temperature: float) -> tuple[float, float]:
    """Roughly, the most weight that lies between a bound and the floats next to it; and that bound.

    Half of the weight lies nearer than the median of the (chain, coordinate) `states` does.
    """
    sides = np.stack([energy.low.ravel(), energy.high.ravel()])
    side, axes = (each[: MOST_COORDINATES[energy.compiled.route]] for each in np.nonzero(np.isfinite(sides)))
    bounds, inward = sides[side, axes], 1 - 2 * side
    usual = np.median(np.abs(states[:, axes] - bounds), axis=0)
    distances = np.stack([np.maximum(np.spacing(np.abs(bounds)), 1e-300), usual])
    tried = np.tile(states[0], (2, len(axes), 1))
    tried[:, np.arange(len(axes)), axes] = bounds + inward * distances
    nearest, median = (
        np.log(distances) - energy.at(tried.reshape(-1, energy.size)).reshape(2, -1) / temperature
    )
    shares = np.where(
        np.isfinite(nearest - median) & (usual > 1e3 * distances[0]), np.exp(nearest - median) / 2, 0
    )
    return (min(0.5, float(shares.max())), float(bounds[shares.argmax()])) if len(axes) else (0.0, 0.0)

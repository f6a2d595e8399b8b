"""A centre and a scale matrix for a target, from states that chains have been in and their energies."""

import numpy as np
import scipy

# The distinct states that it takes for each coordinate of a covariance, and each coefficient of a quadratic.
PER_COORDINATE, PER_COEFFICIENT = 8, 2
# A state is still on its way down if it lies this many T above the median, and three deviations besides.
STRAGGLING = 8.0
# The quadratic counts as much as the spread when its mean squared misfit is this for each coordinate.
EVEN_MISFIT = 0.1


def coefficients(size: int) -> int:
    """Of a quadratic in so many coordinates."""
    return (size + 1) * (size + 2) // 2


def _quadratic(white: np.ndarray, energies: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The quadratic nearest to these energies: its slopes at 0, curvatures and mean squared misfit."""
    size = white.shape[1]
    rows, columns = np.triu_indices(size)
    terms = np.column_stack([np.ones(len(white)), white, white[:, rows] * white[:, columns]])
    found = scipy.linalg.cho_solve(scipy.linalg.cho_factor(terms.T @ terms), terms.T @ energies)
    half = np.zeros((size, size))
    half[rows, columns] = found[size + 1 :]
    return found[1 : size + 1], half + half.T, float(np.mean((terms @ found - energies) ** 2))


def fit_gaussian(
    states: np.ndarray, energies: np.ndarray, chains: int
) -> tuple[np.ndarray, np.ndarray] | None:
    """A mean and a covariance's Cholesky factor, if these (state, coordinate) and E/T are enough for that.

    The rows come from the chains in turn. If the target is nearly Gaussian, a few hundred energies fix it
    far better than the spread of their states does. Otherwise the spread is the safer guide.
    """
    size, energies = states.shape[1], energies - np.median(energies)
    arrived = energies < STRAGGLING + 3 * np.sqrt(size / 2)
    distinct = len(np.unique(states[arrived, 0]))
    if distinct < PER_COORDINATE * (size + 2):
        return None
    centre = states[arrived].mean(0)
    try:
        factor = scipy.linalg.cholesky(np.atleast_2d(np.cov(states[arrived].T)), lower=True)
    except (np.linalg.LinAlgError, ValueError):
        return None
    if distinct < PER_COEFFICIENT * coefficients(size):
        return centre, factor
    white = scipy.linalg.solve_triangular(factor, (states - centre).T, lower=True).T
    try:
        slopes, curvatures, misfit = _quadratic(white[arrived], energies[arrived])
    except (np.linalg.LinAlgError, ValueError):
        return centre, factor
    precisions, axes = np.linalg.eigh(curvatures)
    variances, shifts = 1 / precisions, -(slopes @ axes) / precisions

    # Energies say nothing of a wall, so along each axis they may only correct what chance did to the spread.
    jumps = (white[chains:] - white[:-chains])[arrived[chains:] & arrived[:-chains]]
    independent = arrived.sum() * np.mean(jumps**2) / 4
    widest, furthest = (1 + 1.5 * np.sqrt(size / independent)) ** 2, 4 / np.sqrt(independent)
    plausible = (variances > 0) & (variances < widest) & (np.abs(shifts) < furthest)
    trust = 1 / (1 + (misfit / (1 - coefficients(size) / distinct) / (EVEN_MISFIT * size)) ** 2)
    variances, shifts = np.where(plausible, [1 + trust * (variances - 1), trust * shifts], [[1], [0]])
    return centre + factor @ axes @ shifts, factor @ np.linalg.cholesky(axes * variances @ axes.T)

"""A centre and a scale matrix for a target, from states that chains have been in and their energies."""

import numpy as np
from scipy import linalg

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
    """The Gaussian whose energy is nearest to these: its mean and covariance, and the mean squared misfit."""
    size = white.shape[1]
    rows, columns = np.triu_indices(size)
    terms = np.column_stack([np.ones(len(white)), white, white[:, rows] * white[:, columns]])
    found = linalg.cho_solve(linalg.cho_factor(terms.T @ terms), terms.T @ energies)
    half = np.zeros((size, size))
    half[rows, columns] = found[size + 1 :]
    covariance = linalg.cho_solve(linalg.cho_factor(half + half.T), np.eye(size))
    return -covariance @ found[1 : size + 1], covariance, float(np.mean((terms @ found - energies) ** 2))


def fit_gaussian(states: np.ndarray, energies: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """A mean and a covariance's Cholesky factor, if these (state, coordinate) and E/T are enough for that.

    If the target is nearly Gaussian, a few hundred energies fix it better than the spread of 100,000 states
    would. Otherwise the spread is the safer guide.
    """
    size, middle = states.shape[1], np.median(energies)
    arrived = energies < middle + STRAGGLING + 3 * np.sqrt(size / 2)
    states, energies = states[arrived], energies[arrived] - middle
    distinct = len(np.unique(states[:, 0]))
    if distinct < PER_COORDINATE * (size + 2):
        return None
    centre = states.mean(0)
    try:
        factor = np.linalg.cholesky(np.atleast_2d(np.cov(states.T)))
    except np.linalg.LinAlgError:
        return None
    if distinct < PER_COEFFICIENT * coefficients(size):
        return centre, factor
    white = linalg.solve_triangular(factor, (states - centre).T, lower=True).T
    try:
        mean, covariance, misfit = _quadratic(white, energies)
    except np.linalg.LinAlgError:
        return centre, factor
    misfit /= 1 - coefficients(size) / distinct
    trust = 1 / (1 + (misfit / (EVEN_MISFIT * size)) ** 2)
    blend = trust * covariance + (1 - trust) * np.eye(size)
    return centre + trust * factor @ mean, factor @ np.linalg.cholesky(blend)

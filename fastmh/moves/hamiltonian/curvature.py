"""Learning the shape of a target from its gradients as well as its states.

The covariance that best matches both is the geometric mean of that of the states and the inverse of that of
the gradients (Seyboldt, Carlson and Carpenter, "Preconditioning Hamiltonian Monte Carlo by minimizing Fisher
divergence"). For a Gaussian it is exact from any states, even those of chains that are still falling.
"""

from collections.abc import Callable

import numpy as np

# A covariance whose eigenvalues span more than this has directions that nothing is known about.
WIDEST_SPAN = 1e13
# The most that one window may stretch or squeeze a direction by, as the logarithm of a variance.
GREATEST_CHANGE = 9.0


def _applied(function: Callable[[np.ndarray], np.ndarray], matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * function(values)) @ vectors.T


def _log_shape(states: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """The logarithm of the best covariance, less its overall size."""
    root = np.linalg.cholesky(slopes.T @ slopes)
    # These are the square roots of the eigenvalues of the product of the two covariances.
    _, values, vectors = np.linalg.svd(np.linalg.qr(states @ root, "r"))
    if not values[-1] * WIDEST_SPAN > values[0]:
        raise np.linalg.LinAlgError
    half = np.linalg.solve(root.T, vectors.T * np.sqrt(values))
    logarithm = _applied(np.log, half @ half.T)
    return logarithm - np.trace(logarithm) / len(logarithm) * np.eye(len(logarithm))


@np.errstate(all="ignore")
def refitted(factor: np.ndarray, states: np.ndarray, slopes: np.ndarray) -> np.ndarray | None:
    """A better Cholesky factor for steps, if (chain, sample, coordinate) states and gradients show one.

    Only the part of the change that two halves of the chains agree on is believed. The overall size is set so
    that steps of the new shape are accepted about as often as before.
    """
    size = len(factor)
    states, slopes = ((each - each.mean(1, keepdims=True)).reshape(-1, size) for each in (states, slopes))
    white, pulled = states @ np.linalg.inv(factor).T, slopes @ factor
    if not (np.isfinite(white).all() and np.isfinite(pulled).all()):
        return None
    try:
        first, second = map(_log_shape, np.array_split(white, 2), np.array_split(pulled, 2))
        change = (first + second) / 2
        trust = np.sum(first * second) / (np.sum(change**2) + 1e-300)
        if not np.isfinite(trust):
            return None
        shape = _applied(
            lambda logs: np.exp(np.clip(max(0, trust) * logs, -GREATEST_CHANGE, GREATEST_CHANGE)), change
        )
        root = np.linalg.cholesky(shape)
    except np.linalg.LinAlgError:
        return None
    return factor @ root * np.sqrt((np.linalg.inv(root) ** 2).sum() / size)

"""The variance of a mean of correlated blocks, and the effective sample size that it implies."""

from collections.abc import Callable

import numpy as np

from fastmh.results.blocks import Blocks
from fastmh.results.series import TILE_VALUES

_COARSE_BLOCKS = 256
_STRETCHES = 32  # long enough to count as independent
_SHORT_STRETCHES = 256  # enough for their skewness and kurtosis to stand out from chance
_HANDFUL = 30  # excitations


def autocovariance(deviations: np.ndarray) -> np.ndarray:
    """(component, lag) from (component, chain, draw), averaged over chains."""
    _, chains, length = deviations.shape
    padded = 1 << (2 * length - 1).bit_length()
    spectrum = np.fft.rfft(np.ascontiguousarray(deviations), padded).view(float)
    power = np.einsum("kcf,kcf->kf", spectrum, spectrum)
    return np.fft.irfft(power[:, ::2] + power[:, 1::2], padded)[:, :length] / (chains * length)


def _initial_sequence(deviations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Geyer's (1992) initial monotone sequence estimate of the variance of the mean, and its window.

    Deviations are from the mean of all chains, so a chain that stays apart counts as one long correlation.
    """
    _, chains, length = deviations.shape
    covariance = autocovariance(deviations)
    pairs = np.minimum.accumulate(np.add.reduceat(covariance, np.arange(0, length, 2), axis=1), axis=1)
    total = 2 * np.maximum(pairs, 0).sum(axis=1) - covariance[:, 0]
    # Strong anticorrelation leaves a small difference of noisy terms, which must not pass for precision.
    total = np.maximum(total, covariance[:, 0] / 3)
    lags = np.clip(2 * (pairs > 0).sum(axis=1), 1, length)
    # Subtracting the sample mean lowers the covariance at each lag by the very variance that we seek.
    window = 2 * lags - 1 - lags * (lags - 1) / length
    return total / np.maximum(chains * length - window, 1), window


def variance_of_mean(deviations: np.ndarray) -> np.ndarray:
    """The variance of the mean of each component, from block deviations (component, chain, block)."""
    components, chains, length = deviations.shape
    step = max(1, TILE_VALUES // (chains * length))
    if components > step:
        groups = (deviations[start : start + step] for start in range(0, components, step))
        return np.concatenate([variance_of_mean(group) for group in groups])
    deviations = np.ascontiguousarray(deviations)
    return _at_two_scales(deviations) * _skew_allowance(deviations)


def _skew_allowance(deviations: np.ndarray) -> np.ndarray:
    """A run that misses a long tail finds too small a mean and too small an error together.

    To first order that adds 7/4 of the mean's squared skewness to the variance of (mean - truth) / error.
    """
    sums = _stretches(deviations, _STRETCHES)
    return 1 + 1.75 * np.einsum("ks,ks,ks->k", sums, sums, sums) ** 2


def _stretches(deviations: np.ndarray, most: int) -> np.ndarray:
    """Sums over stretches of the run, (component, stretch), scaled so that their squares add up to 1."""
    blocks = deviations.reshape(len(deviations), -1)
    count = min(most, blocks.shape[1])
    sums = np.add.reduceat(blocks, np.arange(count) * blocks.shape[1] // count, axis=1)
    size = np.sqrt(np.einsum("ks,ks->k", sums, sums))[:, None]
    return sums / np.where(size > 0, size, 1)


def skewness_of_mean(deviations: np.ndarray) -> np.ndarray:
    sums = _stretches(deviations, _SHORT_STRETCHES)
    return np.einsum("ks,ks,ks->k", sums, sums, sums)


def handful_allowance(deviations: np.ndarray, longer: Callable[[], np.ndarray | float]) -> np.ndarray:
    """The factor on an error that rests on a few excitations, which may be fewer and briefer than usual.

    `longer` gives the factor by which a usual one may outlast those that were seen.
    """
    if not deviations.size:
        return np.ones(1)
    squares = _stretches(deviations, _SHORT_STRETCHES) ** 2
    # The excess kurtosis of a sum of k like excitations is 1/k.
    scarcity = np.maximum(np.einsum("ks,ks->k", squares, squares) - 3 / squares.shape[1], 0)
    brevity = np.fmax(longer(), 1) if np.any(scarcity > 1 / _HANDFUL) else 1.0
    # Set on Poisson bursts of geometric lengths: under 1 mean in 1000 is then five errors off.
    return np.sqrt(1 + 2.5 * scarcity + (1.5 * brevity * scarcity) ** 2)


def _at_two_scales(deviations: np.ndarray) -> np.ndarray:
    _, chains, length = deviations.shape
    fine, _ = _initial_sequence(deviations)
    merged = min(length, chains * length // _COARSE_BLOCKS)
    if merged < 2:
        return fine
    # A weak, slow mode drowns in the noise of short blocks. Longer ones show it, but are noisier
    # themselves, so they count only for what exceeds two of their own standard errors.
    count = length // merged
    longer = np.add.reduceat(deviations, np.arange(count) * length // count, axis=2) * (count / length)
    coarse, window = _initial_sequence(longer)
    return np.maximum(fine, coarse / (1 + 2 * np.sqrt(2 * np.minimum(window, 3) / (chains * count))))


def error_and_ess(blocks: Blocks) -> tuple[np.ndarray, np.ndarray]:
    """The standard error of each component's mean, and its effective sample size."""
    if not blocks.deviations.size:
        return np.full_like(blocks.mean, np.inf), np.zeros_like(blocks.mean)
    with np.errstate(all="ignore"):
        variance = variance_of_mean(blocks.deviations) * blocks.coverage**2
        ess = np.where(blocks.variance == 0, blocks.draws, blocks.variance / variance)
    return np.sqrt(variance), np.minimum(ess, blocks.draws * max(1.0, np.log10(blocks.draws)))

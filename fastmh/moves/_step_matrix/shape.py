"""Learning the shape of a target from windows of warm-up."""

import numpy as np

# Beyond this, a covariance costs more to learn and to apply than it is likely to save.
MOST_CORRELATED = 256
REPLICATES = 8


def sample_count(size: int, chains: int) -> int:
    """How many states of each chain a window should hold."""
    fewest = 16 * max(1, 16 // chains)
    return 16 if size > MOST_CORRELATED else int(np.clip(48 * size // chains, fewest, 512))


def whiten(factor: np.ndarray, states: np.ndarray, correlated: bool) -> np.ndarray:
    """(chain, sample, coordinate) in units of `factor`.

    Each chain is taken about its own mean, so that chains in different wells do not stretch the estimate.
    """
    states = states.reshape(*states.shape[:2], -1)
    diagonal = factor if factor.ndim == 1 else np.diagonal(factor)
    scaled = (states - states.mean(1, keepdims=True)) / diagonal
    return scaled @ np.linalg.inv(factor / diagonal[:, None]).T if correlated else scaled


def _replicate_variances(white: np.ndarray) -> np.ndarray:
    """(replicate, coordinate) mean squares, from separate chains or, if they are few, stretches of them."""
    chains, count, size = white.shape
    pieces = min(-(-REPLICATES // chains), count)
    cut = white[:, : count // pieces * pieces].reshape(chains * pieces, -1, size)
    return np.einsum("rni,rni->ri", cut, cut) / cut.shape[1]


def _correlation(white: np.ndarray, chance: float) -> np.ndarray:
    """Its entries are shrunk by somewhat more than `chance`, the variance of each, would explain.

    A short stretch of a random walk looks like a needle, and a direction that is wrongly squeezed takes long
    to recover. So the chance is at least Bartlett's for the states' memory, and few moves count for little.
    """
    flat, jumps = white.reshape(-1, white.shape[2]), np.diff(white, axis=1)
    memory = max(0.0, 1 - np.mean(jumps**2) / np.mean(flat**2) / 2)
    chance = max(chance, (1 + memory**2) / (1 - memory**2 + 1e-12) / len(flat))
    most = 1 - max(1e-3, (2 * flat.shape[1] / max(1, int(np.count_nonzero(jumps[..., 0])))) ** 2)
    products = flat.T @ flat
    scale, identity = np.diagonal(products) ** -0.5, np.eye(len(products))
    between = products * scale * scale[:, None] - identity
    squares = between**2
    expected = chance * (((1 - squares) ** 2).sum() - len(products))
    return identity + between * max(0.0, min(most, 1 - 1.5 * expected / (squares.sum() + 1e-300)))


def _is_elongated(correlation: np.ndarray, ratio: float) -> bool:
    """Whether its longest axis is `ratio` times its shortest."""
    # Gershgorin's discs settle most cases without the eigenvalues.
    radius = np.abs(correlation).sum(1).max() - 1
    if 1 + radius < ratio**2 * (1 - radius):
        return False
    values = np.linalg.eigvalsh(correlation)
    return bool(values[-1] > ratio**2 * values[0])


def reshape(
    factor: np.ndarray, white: np.ndarray, correlated: bool, worthwhile: float
) -> tuple[np.ndarray, bool]:
    """A better square root of the covariance, and whether it has correlations.

    Only the part of the change that stands out from the scatter between chains is believed. Correlations
    are taken up once the target is `worthwhile` times longer than it is wide. The overall size is set so
    that steps of the new shape are accepted about as often as before.
    """
    size, replicates = white.shape[2], _replicate_variances(white)
    variances = replicates.mean(0)
    moving = replicates[replicates.min(1) > 1e-20]
    if size == 1 or len(moving) < 2 or not variances.max() < 1e100:
        return factor, correlated
    # How fast a chain happened to move says nothing of the shape.
    relative = moving / variances
    noise = (
        (relative / relative.mean(1, keepdims=True)).var(0, ddof=1).mean() / len(moving) * size / (size - 1)
    )
    logs = np.log(variances)
    logs -= logs.mean()
    spread = np.exp(logs * max(0.0, 1 - noise * (size - 1) / (logs @ logs + 1e-300)) / 2)

    if factor.ndim == 2:
        # A correlation's variance is half that of a log variance.
        correlation = _correlation(
            white, ((replicates / variances - 1) ** 2).mean() / (len(replicates) - 1) / 2
        )
        if correlated or _is_elongated(correlation, worthwhile):
            root = spread[:, None] * np.linalg.cholesky(correlation)
            better = factor @ root * np.sqrt((np.linalg.inv(root) ** 2).sum() / size)
            deviations = np.sqrt(np.einsum("ij,ij->i", better, better))
            unit = better / deviations[:, None]
            # Correlations may have come from the chains' first descent, and be gone now.
            if _is_elongated(unit @ unit.T, 0.8 * worthwhile):
                return better, True
            return np.diag(deviations * np.sqrt(size / (np.linalg.inv(unit) ** 2).sum())), False
    return factor * (spread * np.sqrt(np.mean(spread**-2.0))), False


def shortened(factor: np.ndarray, directions: np.ndarray, longest: float) -> np.ndarray:
    """A Cholesky factor whose steps along these columns are at most `longest`, and otherwise the same."""
    axes = np.linalg.qr(directions)[0]
    left, lengths, right = np.linalg.svd(axes.T @ factor, full_matrices=False)
    if lengths[0] <= longest:
        return factor
    excess = axes @ (left * np.maximum(lengths - longest, 0)) @ right
    lower = np.transpose(np.linalg.qr((factor - excess).T, "r"))
    return lower * np.sign(np.diagonal(lower))


def longest_axis(white: np.ndarray) -> float:
    """The deviation along the widest direction.

    Half of the states find the direction and the other half measure it, so that noise cannot pass for width.
    """
    flat = white.reshape(-1, white.shape[2])
    finding, measuring = flat[: len(flat) // 2], flat[len(flat) // 2 :]
    direction = np.abs(flat).mean(0)
    widest_coordinate = float(np.sqrt(np.mean(flat[:, direction.argmax()] ** 2)))
    for _ in range(4):
        direction = (finding @ direction) @ finding
        direction /= np.sqrt(direction @ direction) + 1e-300
    return max(widest_coordinate, float(np.sqrt(np.mean((measuring @ direction) ** 2))))

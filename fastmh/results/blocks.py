"""One pass over a series reduces it to block means and a few moments, from which all errors follow.

Sums go through `einsum`, never BLAS, whose bits depend on its number of threads.
"""

import math
from dataclasses import dataclass

import numpy as np

from fastmh.many_chains import MANY_CHAINS
from fastmh.results.across_chains import add_by_group, chain_sums
from fastmh.results.series import Series, rough_mean, tile_extent, tiles

LEAST_DRAWS = 4  # two in each half of a chain
_MOST_VALUES = 1 << 23  # block means kept for one series
_WIDE = 24  # from this many components on, NumPy's loops run better across them than along the draws


@dataclass
class Blocks:
    """The reduced series. Its state axes are flattened into a first axis of components."""

    shape: tuple[int, ...]
    draws: int  # of all chains together
    coverage: float  # the share of them that the blocks would hold if the first were no longer than the rest
    mean: np.ndarray
    variance: np.ndarray  # exactly 0 for a constant
    rhat: np.ndarray
    deviations: np.ndarray  # of block means from their average: (component, chain, block)


def blocking(chains: int, draws: int, components: int) -> tuple[int, int]:
    """The number of blocks in half a chain, and their length."""
    total = min(max(1024, chains * draws // 32), 8192)
    total = min(max(total, 8 * chains), _MOST_VALUES // max(1, components))
    length = -(-draws // (2 * max(2, total // (2 * max(1, chains)))))
    return (draws // (2 * length), length) if draws >= LEAST_DRAWS else (0, 1)


def reduce_series(series: Series, layout: tuple[int, int] | None = None) -> Blocks:
    """Reduce a series. The first draws, which do not fill a block, join the first one."""
    chains, draws, *state = series.shape
    if layout is None and is_crowd(chains, draws):
        return reduce_crowd(series)
    components = math.prod(state)
    count, length = layout or blocking(chains, draws, components)
    spare = draws - 2 * count * length
    origin = rough_mean(series).reshape(components)
    with np.errstate(all="ignore"):
        head, head_squares = np.zeros((components, chains)), np.zeros(components)
        for rows, part in tiles(np.broadcast_to(0, (chains, spare, components))):
            tile = _centred(series[rows, part.start : min(part.stop, spare)], origin)
            head[:, rows] += np.einsum("kcn->kc", tile)
            head_squares += np.einsum("kcn,kcn->k", tile, tile)
        sums, squares, moduli = _block_sums(series, origin, spare, count, length)
        offset = (head.sum(axis=1) + sums.sum(axis=(1, 2, 3))) / (chains * draws)
        mean = origin + offset
        if not count * chains:
            unknown = np.full(components, np.nan)
            return Blocks(tuple(state), chains * draws, 1.0, mean, unknown, unknown, np.empty((0, 0, 0)))

        half = count * length
        variance = (head_squares + squares.sum(axis=(1, 2))) / (chains * draws) - offset**2
        squares = squares.reshape(components, 2 * chains) / half
        constant = variance <= (4 * np.finfo(float).eps * mean) ** 2
        # The distance from the centre tells apart chains that differ in scale alone.
        means = np.stack([np.einsum("kchb->kch", sums), moduli]).reshape(2, components, 2 * chains) / half
        rhat = _split_rhat(means, squares, half, floor=1e-12 * variance).max(axis=0)
        sums[:, :, 0, 0] += head - spare * offset[:, None]
        sums /= length
        sums -= offset[:, None, None, None]
    sums[constant], variance[constant], rhat[constant] = 0.0, 0.0, 1.0
    deviations = sums.reshape(components, chains, 2 * count)
    return Blocks(tuple(state), chains * draws, 2 * half / draws, mean, variance, rhat, deviations)


def is_crowd(chains: int, draws: int) -> bool:
    return chains >= MANY_CHAINS and draws >= LEAST_DRAWS


def reduce_crowd(series: Series, together: int = 1) -> Blocks:
    """Reduce many chains. A block is all the draws of a group of them, so the blocks are independent.

    So many neighbouring chains stay `together`, to match the groups of a pair observable.
    """
    chains, draws, *state = series.shape
    components, half = math.prod(state), draws // 2
    origin, edges = np.ravel(rough_mean(series)), [0, draws % 2, draws - half, draws]
    group = np.arange(chains) // together * MANY_CHAINS // -(-chains // together)
    sums, squares = np.zeros((components, MANY_CHAINS)), np.zeros((components, 3))
    # Over the half-chains' means of x and of |x|: their sum, and the sum of their squares.
    (first, second), apart = np.zeros((2, 2, components)), np.zeros(components)
    with np.errstate(all="ignore"):
        for rows, terms in chain_sums(series, origin, edges, [np.abs, np.square]):
            add_by_group(sums, totals := terms[0].sum(axis=1), group[rows])
            apart += np.einsum("kc,kc->k", totals, totals)
            squares += terms[2].sum(axis=2)
            first += np.einsum("tkhc->tk", terms[:2, :, 1:]) / half
            second += np.einsum("tkhc,tkhc->tk", terms[:2, :, 1:], terms[:2, :, 1:]) / half**2
        offset = sums.sum(axis=1) / (chains * draws)
        mean, variance = origin + offset, squares.sum(axis=1) / (chains * draws) - offset**2
        within = np.maximum((squares[:, 1:].sum(axis=1) / half - second) / (2 * chains), 1e-12 * variance)
        between = (second - first**2 / (2 * chains)) / (2 * chains - 1)
        rhat = np.sqrt((half - 1) / half * (1 + between / within)).max(axis=0)
        deviations = (sums / draws - offset[:, None] * np.bincount(group)) * (MANY_CHAINS / chains)
        # Chains that take turns among starts, and stay there, make every group alike. The scatter of single
        # chains is then far larger than the groups show. By chance it differs by 5%.
        excess = (apart / (chains * draws**2) - offset**2) / chains * MANY_CHAINS / deviations.var(axis=1)
        deviations *= np.sqrt(np.where((excess > 1.5) & (excess < np.inf), excess, 1.0))[:, None]
        constant = variance <= (4 * np.finfo(float).eps * mean) ** 2
    deviations[constant], variance[constant], rhat[constant] = 0.0, 0.0, 1.0
    return Blocks(tuple(state), chains * draws, 1.0, mean, variance, rhat, deviations[..., None])


def _centred(tile: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """A copy as (component, chain, draw), whose order in memory does not depend on that of the input."""
    tile = np.asarray(tile).reshape(*tile.shape[:2], len(origin))
    if len(origin) >= _WIDE:
        return np.subtract(tile, origin, order="C").transpose(2, 0, 1)
    centred = np.array(tile.transpose(2, 0, 1), dtype=float, order="C")
    centred -= origin[:, None, None]
    return centred


def _block_sums(
    series: Series, origin: np.ndarray, first: int, count: int, length: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sums of x by (component, chain, half, block), and of x**2 and |x| by (component, chain, half)."""
    components, chains = len(origin), series.shape[0]
    if components >= _WIDE:
        sums = np.zeros((chains, 2, count, components)).transpose(3, 0, 1, 2)
    else:
        sums = np.zeros((components, chains, 2, count))
    squares, moduli = np.zeros((2, components, chains, 2))
    height, room = tile_extent(series)
    # A tile is both halves, or whole blocks of one half, or a part of one block.
    halves = 2 if room >= 2 * count * length else 1
    group, piece = max(1, room // length), min(room, length)
    for half in range(0, 2, halves):
        for block in range(0, count, group):
            blocks = min(group, count - block)
            for done in range(0, length, piece):
                start = first + (half * count + block) * length + done
                taken = min(piece, length - done)
                for chain in range(0, chains, height):
                    rows = slice(chain, chain + height)
                    tile = _centred(series[rows, start : start + halves * blocks * taken], origin)
                    tile = tile.reshape(*tile.shape[:2], halves, blocks * taken)
                    where = (slice(None), rows, slice(half, half + halves))
                    by_block = tile.reshape(*tile.shape[:3], blocks, taken)
                    sums[(*where, slice(block, block + blocks))] += np.einsum("kchbn->kchb", by_block)
                    squares[where] += np.einsum("kchn,kchn->kch", tile, tile)
                    moduli[where] += np.einsum("kchn->kch", np.abs(tile, out=tile))
    return sums, squares, moduli


def _split_rhat(means: np.ndarray, squares: np.ndarray, draws: int, floor: np.ndarray) -> np.ndarray:
    """Gelman and Rubin's statistic from the moments of half-chains, which lie along the last axis."""
    halves = means.shape[-1]
    within = np.maximum((squares - means**2).sum(axis=-1) / halves, floor) * draws / (draws - 1)
    spread = means - means.sum(axis=-1, keepdims=True) / halves
    return np.sqrt((draws - 1) / draws + (spread**2).sum(axis=-1) / (halves - 1) / within)

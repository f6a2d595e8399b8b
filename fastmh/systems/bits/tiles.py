"""How a periodic hypercubic lattice is cut into tiles, one for each bit of a word.

A word holds the same site of every tile. Along an axis, tiles differ in length by at most one site, so any
side will do. In a *wide* block each of a vector's eight words belongs to another chain. In a narrow one they
are all one chain's, and cut the first axis eight times finer.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np

from fastmh.core.partition import part_count
from fastmh.simd import width
from fastmh.systems.bits.neighbours import Axis, PackedLattice
from fastmh.systems.bits.patches import Patches

WORD_BITS = 64
# The sites of a word flip together, so they must not be neighbours.
SHORTEST_TILE = 2
# On a CPU a patch is a strip of whole layers. Smaller or fewer ones would not repay the threads' meetings.
STRIP_VECTORS, FEWEST_STRIPS, MOST_STRIPS = 512, 4, 128
# On a GPU, in vectors: a patch that outweighs its random streams, and a lattice that one thread sweeps alone.
PATCH_VECTORS, MOST_IN_ONE_THREAD = 32, 128


def _cuts(most: tuple[int, ...], bits: int) -> Iterator[tuple[int, ...]]:
    """Every way to share out at most `bits` tiles among the axes."""
    if not most:
        yield ()
        return
    for count in range(1, min(most[0], bits) + 1):
        yield from ((count, *rest) for rest in _cuts(most[1:], bits // count))


class Tiling:
    """`lengths` is the shape of the longest tile, and so of the array of vectors."""

    def __init__(self, shape: tuple[int, ...], wide: bool) -> None:
        self.shape, self.wide, self.lanes = shape, wide, width() if wide else 1
        self._folds = (1 if wide else width(), *[1] * (len(shape) - 1))
        most = tuple(side // (SHORTEST_TILE * fold) for side, fold in zip(shape, self._folds, strict=True))
        self._bits = min(_cuts(most, WORD_BITS), key=self._cost)
        self.lengths = self._lengths(self._bits)
        self.vectors = math.prod(self.lengths)
        self.patches = functools.cache(lambda on_card: Patches(self.lengths, self._segments(on_card)))

    def _lengths(self, bits: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(
            -(-side // (n * fold)) for side, n, fold in zip(self.shape, bits, self._folds, strict=True)
        )

    def _cost(self, bits: tuple[int, ...]) -> float:
        """The time of a sweep, in vectors. Those at a tile's edge, and the start of a row, cost extra."""
        lengths = self._lengths(bits)
        edges = 0.2 * sum(1 / length for length in lengths) + 0.3 / lengths[-1]
        # Threads pass the outer layers of their strips to each other, so those should be small.
        in_strips = math.prod(self.shape) * self.lanes >= FEWEST_STRIPS * STRIP_VECTORS * width() * WORD_BITS
        return math.prod(lengths) * (1 + edges + in_strips * min(2 / lengths[0], 0.07))

    def _stride(self, axis: int) -> int:
        return width() * math.prod(self.lengths[axis + 1 :])

    def _step(self, axis: int) -> int:
        """The bits from a tile to the next one along the axis."""
        return math.prod(self._bits[axis + 1 :]) if self._bits[axis] > 1 else 0

    def _tiles(self, axis: int) -> np.ndarray:
        """(tile, 4): the first site, length, word in the vector, and bit of each tile along the axis."""
        fold = self._folds[axis]
        tile = np.arange(self._bits[axis] * fold)
        lengths = self.shape[axis] // len(tile) + (tile < self.shape[axis] % len(tile))
        bit, word = np.divmod(tile, fold)
        return np.stack([lengths.cumsum() - lengths, lengths, word, bit * self._step(axis)], 1)

    def _axis(self, axis: int) -> Axis:
        count, fold, step, longest = self._bits[axis], self._folds[axis], self._step(axis), self.lengths[axis]
        bit, lengths = np.arange(math.prod(self._bits), dtype=np.uint64), self._tiles(axis)[:, 1]
        place = np.indices(self._bits)[axis].ravel()  # of each bit's tile, along the axis
        is_long = lengths[place * fold + np.arange(width())[:, None] % fold] == longest
        chosen = np.array(np.broadcast_arrays(place == 0, place == count - 1, is_long), np.uint64)
        return Axis(
            longest=longest,
            shortest=lengths[-1],
            stride=self._stride(axis),
            step=step,
            wrap=(count - 1) * step,
            folded=fold > 1,
            masks=(chosen << bit).sum(-1),
        )

    @functools.cached_property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(map(self._axis, range(len(self.shape))))

    def lattice(self, spins: np.ndarray, signs: np.uint64 | np.ndarray, patches: Patches) -> PackedLattice:
        return PackedLattice(
            spins=spins,
            signs=signs,
            axes=self.axes,
            rows=patches.rows,
            patches=patches.table,
            used=np.uint64(2 ** math.prod(self._bits) - 1),
            wide=self.wide,
        )

    def _segments(self, on_card: bool) -> list[int]:
        """How many patches lie along each axis: one, or an even number, so that they can take turns."""
        lengths = self.lengths
        if not on_card:
            layers = lengths[0] if len(lengths) > 1 else 1
            count = part_count(self.vectors // STRIP_VECTORS, min(layers // SHORTEST_TILE, MOST_STRIPS))
            return [count if count >= FEWEST_STRIPS else 1, *[1] * (len(lengths) - 1)]
        if self.vectors <= MOST_IN_ONE_THREAD:
            return [1] * len(lengths)
        # Narrow patches let neighbouring threads read neighbouring memory.
        others = len(lengths) - 1
        side = max(SHORTEST_TILE, round((PATCH_VECTORS / SHORTEST_TILE) ** (1 / max(others, 1))))
        sides = [*[side] * others, SHORTEST_TILE if others else PATCH_VECTORS]
        return [
            2 * max(1, length // (2 * side)) if length >= 2 * SHORTEST_TILE else 1
            for length, side in zip(lengths, sides, strict=True)
        ]

    @functools.cached_property
    def lines(self) -> np.ndarray:
        """(line, 2): the word and bit at which each line of the lattice, along its last axis, starts."""
        starts = np.zeros((1, 2), np.int64)
        for axis in range(len(self.shape) - 1):
            first, _, word, bit = np.repeat(self._tiles(axis), self._tiles(axis)[:, 1], axis=0).T
            along = np.stack([(np.arange(len(first)) - first) * self._stride(axis) + word, bit], 1)
            starts = (starts[:, None] + along).reshape(-1, 2)
        return starts

    @property
    def line_tiles(self) -> np.ndarray:
        """The tiles that a line passes through."""
        return self._tiles(len(self.shape) - 1)


@functools.lru_cache(maxsize=32)
def tilings(shape: tuple[int, ...], words: int) -> tuple[Tiling, ...]:
    """For vectors of so many words: the wide tiling, and the narrow one if the first axis is long enough."""
    return tuple(Tiling(shape, wide) for wide in (True, False) if wide or shape[0] >= words * SHORTEST_TILE)

"""Multiplying each chain's state by a triangular matrix."""

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked, per_block
from fastmh.core.chains import load_chains
from fastmh.core.fields import Fields, lanes_last
from fastmh.simd import fma, load, store, width
from fastmh.systems.vectors.system import Vectors


class ProductArgs(Args):
    matrix: Array  # (kind of block, pair of output vectors, column, 2, lane or 1)
    kind: int
    extents: Array  # for each pair, its first column that is not zero, and the one after its last
    vector: Array
    base: Array
    output: Array
    wide: Static[bool]
    in_lanes: Static[bool]  # whether the matrix has an entry for each lane


@kernel
def _multiply(args: ProductArgs, _: int) -> None:
    """output = base + matrix @ vector, two vectors of the output at a time."""
    pairs, columns = args.matrix.shape[1], args.matrix.shape[2]
    for pair in range(args.extents.shape[0]):
        at, row = 2 * width() * pair, (args.kind * pairs + pair) * columns
        first, second = load(args.base, at), load(args.base, at + width())
        for column in range(args.extents[pair, 0], args.extents[pair, 1]):
            element, entry = load_chains(args.vector, column, args.wide), 2 * (row + column)
            first = fma(load_chains(args.matrix, entry, args.in_lanes), element, first)
            second = fma(load_chains(args.matrix, entry + 1, args.in_lanes), element, second)
        store(args.output, at, first)
        store(args.output, at + width(), second)


def _kinds_of(temperatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each block's kind, and each kind's row of these (block, lane) temperatures."""
    kinds, examples = np.zeros(len(temperatures), np.int64), np.zeros(1, np.int64)
    for lane in temperatures.T if (count := temperatures.max() + 1) > 1 else ():
        _, examples, kinds = np.unique(kinds * count + lane, return_index=True, return_inverse=True)
    return kinds, temperatures[examples]


class Triangle:
    """A lower or upper triangular matrix for each temperature.

    Blocks whose lanes have the same temperatures are of one *kind*, and share their copy of it.
    """

    def __init__(self, system: Vectors, fields: Fields, lower: bool) -> None:
        self.wide, self.lower, slots, size = system.wide, lower, system.slots, system.size
        pairs = system.x.shape[1] // (2 * width())
        self._rows = 2 * width() // system.lanes  # of the matrix, in each pair of vectors
        # Chains that share a temperature share each entry too, which saves seven eighths of the memory.
        mixed = slots.temperatures > 1 and (system.problem.tempering or slots.tile[1] % width() != 0)
        self._in_lanes = bool(mixed) or not system.wide
        self._kinds, self._temperatures = _kinds_of(slots.temperature)
        shape = (len(self._temperatures), pairs, size, 2, width() if self._in_lanes else 1)
        self._matrix = fields.add_apart("matrix", shape, float)
        first = np.arange(pairs) * self._rows
        ends = (0 * first, np.minimum(first + self._rows, size)) if lower else (first, 0 * first + size)
        self._extents = np.stack(ends, axis=1)

    def set(self, matrices: np.ndarray) -> None:
        pairs, size = self._matrix.shape[1:3]
        padded = np.zeros((len(matrices), pairs * self._rows, size))
        padded[:, :size] = matrices
        by_pair = padded.reshape(-1, pairs, self._rows, size).swapaxes(2, 3)
        chosen = self._temperatures if self._in_lanes else self._temperatures[:, :1]
        self._matrix[...] = lanes_last(by_pair[chosen]).reshape(self._matrix.shape)

    def routine(self, vector: Blocked, base: Blocked, output: Blocked) -> Routine:
        args = ProductArgs(
            matrix=self._matrix,
            kind=per_block(self._kinds),
            extents=self._extents,
            vector=vector,
            base=base,
            output=output,
            wide=self.wide,
            in_lanes=self._in_lanes,
        )
        return _multiply(args)

"""Multiplying each chain's state by a triangular matrix."""

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.core.chains import load_chains
from fastmh.core.fields import Fields
from fastmh.simd import fma, load, store, width
from fastmh.systems.vectors.system import Vectors


class ProductArgs(Args):
    matrix: Array  # (pair of output vectors, column, 2, lane or 1)
    extents: Array  # for each pair, its first column that is not zero, and the one after its last
    vector: Array
    base: Array
    output: Array
    wide: Static[bool]
    in_lanes: Static[bool]  # whether the matrix has an entry for each lane


@kernel
def _multiply(args: ProductArgs, _: int) -> None:
    """output = base + matrix @ vector, two vectors of the output at a time."""
    columns = args.matrix.shape[1]
    for pair in range(args.extents.shape[0]):
        at = 2 * width() * pair
        first, second = load(args.base, at), load(args.base, at + width())
        for column in range(args.extents[pair, 0], args.extents[pair, 1]):
            element, entry = load_chains(args.vector, column, args.wide), 2 * (pair * columns + column)
            first = fma(load_chains(args.matrix, entry, args.in_lanes), element, first)
            second = fma(load_chains(args.matrix, entry + 1, args.in_lanes), element, second)
        store(args.output, at, first)
        store(args.output, at + width(), second)


class Triangle:
    """A lower or upper triangular matrix for each temperature."""

    def __init__(self, system: Vectors, fields: Fields, lower: bool) -> None:
        self.fields, self.wide, self.lower, slots, size = (
            fields,
            system.wide,
            lower,
            system.slots,
            system.size,
        )
        pairs = system.x.shape[1] // (2 * width())
        self._rows = 2 * width() // system.lanes  # of the matrix, in each pair of vectors
        # Chains that share a temperature share each entry too, which saves seven eighths of the memory.
        mixed = slots.temperatures > 1 and (system.problem.tempering or slots.tile[1] % width() != 0)
        self._in_lanes = bool(mixed) or not system.wide
        self._matrix = fields.add("matrix", (pairs, size, 2, width() if self._in_lanes else 1))
        first = np.arange(pairs) * self._rows
        ends = (0 * first, np.minimum(first + self._rows, size)) if lower else (first, 0 * first + size)
        self._extents = np.stack(ends, axis=1)

    def set(self, matrices: np.ndarray) -> None:
        pairs, size = self._matrix.shape[1:3]
        padded = np.zeros((len(matrices), pairs * self._rows, size))
        padded[:, :size] = matrices
        by_pair = padded.reshape(-1, pairs, self._rows, size).swapaxes(2, 3)
        if self.wide and self._in_lanes:
            self.fields.set_by_temperature(self._matrix, by_pair)
        else:
            self._matrix[...] = by_pair[self.fields.slots.temperature[:, 0]].reshape(self._matrix.shape)

    def routine(self, vector: Blocked, base: Blocked, output: Blocked) -> Routine:
        args = ProductArgs(
            matrix=self._matrix,
            extents=self._extents,
            vector=vector,
            base=base,
            output=output,
            wide=self.wide,
            in_lanes=self._in_lanes,
        )
        return _multiply(args)

"""Walker's alias tables, which draw from any row of a proposal matrix in constant time.

A row of k entries is k equally likely cells, each split between its own entry and one other.
"""

from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import kernel
from fastmh.memory import require_memory

# A cell is half a cache line. The own entry is taken when 64 random bits are below `cut`.
CELL = np.dtype([("cut", np.uint64), ("log_ratio", float, 2), ("state", np.uint32, 2)])
CUT, LOG_RATIO, STATE = 0, 1, 6  # where the fields start, in elements of their own types


class PairingArgs(Args):
    offsets: Array  # where each row's cells start
    share: Array  # each entry's probability, in cells
    alias: Array


@kernel
def _pair_up(args: PairingArgs, rows: int) -> None:
    """Top up each cell whose share is below 1 from a cell above 1, which may then need that itself."""
    share = args.share
    for row in range(rows):
        rich, end = args.offsets[row], args.offsets[row + 1]
        for cell in range(rich, end):
            poor = cell
            while poor <= cell and share[poor] < 1 and args.alias[poor] == poor:
                while rich < end and share[rich] < 1:
                    rich += 1
                if rich == end:
                    break
                args.alias[poor] = rich
                share[rich] -= 1 - share[poor]
                poor = rich


def alias_cells(model: Any) -> tuple[np.ndarray, np.ndarray]:
    """Where each row's cells start, and the cells."""
    matrix: Any = model.proposal
    require_memory(2 * CELL.itemsize * matrix.nnz, "the tables of this proposal", "use a sparser one")
    offsets = matrix.indptr.astype(np.int64)
    lengths = np.diff(offsets)
    share, alias = matrix.data * np.repeat(lengths, lengths), np.arange(matrix.nnz)
    _pair_up(PairingArgs(offsets=offsets, share=share, alias=alias))(model.size)
    cells = np.empty(matrix.nnz, CELL)
    cells["cut"] = np.clip(share, 0, 1 - 2.0**-53) * 2.0**64
    for name, values in (("log_ratio", model.log_ratios), ("state", matrix.indices)):
        cells[name][:, 0], cells[name][:, 1] = values, values[alias]
    return offsets, cells

"""Running a routine from Python on every block, of which there may be a million."""

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine

# Up to this many calls from Python take less time than finding a kernel in the cache.
FEW_BLOCKS = 128


class RowsArgs(Args):
    addresses: Array
    reached: Array


@kernel
def _each_row(args: RowsArgs, n: int) -> None:
    """Call each address in turn."""
    for block in range(args.addresses.size):
        args.reached[0] = block
        call(args.addresses[block], n)


def on_every_block(routine: Routine, blocks: int, n: int = 0, reached: np.ndarray | None = None) -> None:
    """If it raises, `reached[0]` is the block in which it did."""
    reached = np.zeros(1, np.int64) if reached is None else reached
    if blocks > FEW_BLOCKS:
        addresses = np.array(np.broadcast_to(routine.addresses, blocks), np.int64)
        _each_row(RowsArgs(addresses=addresses, reached=reached))(n)
        return
    for block in range(blocks):
        reached[0] = block
        routine(n, block)

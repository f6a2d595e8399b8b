"""Sparing a slow function of the state the calls whose answer it has just given."""

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.core.fields import Fields


class MovedArgs(Args):
    routine: Routine
    x: Array
    seen: Array  # `x` as it was when the routine last ran to its end
    has_run: Array


@kernel
def _if_moved(args: MovedArgs, n: int) -> None:
    same = args.has_run[0] != 0
    for i in range(args.x.size):
        same &= args.x[i] == args.seen[i]
    if not same:
        args.has_run[0] = 0
        call(args.routine, n)
        for i in range(args.x.size):
            args.seen[i] = args.x[i]
        args.has_run[0] = 1


def if_moved(routine: Routine, x: Blocked, fields: Fields) -> Routine:
    """The routine, run only if the block's states `x` have changed since it last ran."""
    seen, has_run = fields.scratch(x.shape[1:], x.dtype), fields.scratch((1,), np.int64)
    return _if_moved(MovedArgs(routine=routine, x=x, seen=seen, has_run=has_run))

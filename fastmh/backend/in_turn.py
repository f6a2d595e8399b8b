"""Several routines as one."""

from collections.abc import Sequence

from fastmh.backend.args import Args
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine


class TurnArgs(Args):
    first: Routine
    second: Routine | None
    third: Routine | None
    times: int


@kernel
def _in_turn(args: TurnArgs, n: int) -> None:
    """Call each routine that there is."""
    call(args.first, n * args.times)
    if args.second:
        call(args.second, n * args.times)
    if args.third:
        call(args.third, n * args.times)


def in_turn(routines: Sequence[Routine], times: int = 1) -> Routine:
    """A routine that calls each of these with n * times."""
    if len(routines) == 1 == times:
        return routines[0]
    second = routines[1] if len(routines) > 1 else None
    third = in_turn(routines[2:]) if len(routines) > 2 else None
    whole = _in_turn(TurnArgs(first=routines[0], second=second, third=third, times=times))
    if any(each.spread for each in routines):
        whole.spread = lambda n: (launch for each in routines for launch in each.launches(n * times))
    return whole

"""Several sweeps as one step."""

from dataclasses import dataclass

from fastmh.backend.args import Args
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine
from fastmh.core.mover import Mover
from fastmh.core.system import System
from fastmh.moves.single_site import SingleSite


class RepeatArgs(Args):
    routine: Routine
    count: int


@kernel
def _repeat(args: RepeatArgs, steps: int) -> None:
    """Make `count` of the routine's steps for each of these."""
    call(args.routine, steps * args.count)


@dataclass(eq=False)
class Sweeps(SingleSite):
    name = "SingleSite"
    count: int = 1

    def bind(self, system: System, mover: Mover) -> Routine:
        routine = _repeat(RepeatArgs(routine=super().bind(system, mover), count=self.count))
        mover.info["sweeps"] = [self.count] * system.slots.temperatures
        return routine

"""Several sweeps as one step."""

from dataclasses import dataclass

from fastmh.backend.in_turn import in_turn
from fastmh.backend.routine import Routine
from fastmh.core.mover import Mover
from fastmh.core.system import System
from fastmh.moves.single_site import SingleSite


@dataclass(eq=False)
class Sweeps(SingleSite):
    name = "SingleSite"
    count: int = 1

    def bind(self, system: System, mover: Mover) -> Routine:
        routine = in_turn([super().bind(system, mover)], self.count)
        mover.info["sweeps"] = [self.count] * system.slots.temperatures
        return routine

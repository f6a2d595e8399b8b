"""Placing the inner temperatures of a ladder."""

import numpy as np

from fastmh.core.system import System
from fastmh.core.tuning import Tuner, Window

# A window with this many tries per pair moves the temperatures half-way to where it would put them.
HALFWAY_TRIES = 100


class LadderTuner(Tuner):
    """Equalises the swap rates, by spacing rungs evenly in their summed rejection rate.

    The ends of the ladder stay where they are, and so do its first `fixed` temperatures.
    """

    def __init__(self, system: System, fixed: int = 0) -> None:
        super().__init__()
        self.system, self._order = system, np.argsort(system.problem.temperatures)
        self._stays = self._order < fixed
        self._stays[[0, -1]] = True
        self.memory["temperatures"] = system.problem.temperatures.copy()

    def tune(self, window: Window) -> None:
        order, stays, rungs = self._order, self._stays, np.arange(len(self._order))
        tries, swaps = (window.tallies[f"swap/{name}"].sum(1)[order[:-1]] for name in ("tries", "swaps"))
        barrier = np.concatenate([[0], np.cumsum((tries - swaps + 0.5) / (tries + 1))])
        old = np.log(self.memory["temperatures"][order])
        even = np.interp(np.interp(rungs, rungs[stays], barrier[stays]), barrier, old)
        trust = tries.min() / (tries.min() + HALFWAY_TRIES)
        self.memory["temperatures"][order[~stays]] = np.exp(old + trust * (even - old))[~stays]
        self.system.fields.set_by_temperature(self.system.beta, 1 / self.memory["temperatures"])

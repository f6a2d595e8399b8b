"""Placing the inner temperatures of a ladder."""

import numpy as np

from fastmh.core.system import System
from fastmh.core.tuning import Tuner, Window

# A window with this many tries per pair moves the temperatures half-way to where it would put them.
HALFWAY_TRIES = 100


class LadderTuner(Tuner):
    """Equalises the swap rates, by spacing the rungs evenly in their summed rejection rate."""

    def __init__(self, system: System) -> None:
        super().__init__()
        self.system = system
        self.memory["temperatures"] = system.problem.temperatures.copy()

    def tune(self, window: Window) -> None:
        tries, swaps = (window.tallies[f"swap/{name}"].sum(1)[:-1] for name in ("tries", "swaps"))
        barrier = np.concatenate([[0], np.cumsum((tries - swaps + 0.5) / (tries + 1))])
        old = np.log(self.memory["temperatures"])
        even = np.interp(np.linspace(0, barrier[-1], len(old)), barrier, old)
        trust = tries.min() / (tries.min() + HALFWAY_TRIES)
        self.memory["temperatures"][1:-1] = np.exp(old + trust * (even - old))[1:-1]
        self.system.fields.set_by_temperature(self.system.beta, 1 / self.memory["temperatures"])

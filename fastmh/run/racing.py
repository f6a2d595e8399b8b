"""Racing a move against its inlined form. Both give the same bits, so the clock may choose between them."""

import contextlib
import time

import numpy as np

from fastmh.backend.inlining import inlined, inlining_seconds
from fastmh.backend.routine import Routine
from fastmh.core.system import System
from fastmh.run.simulation import Simulation

# A move is inlined once that would add no more than this share to the time that the run has taken.
SHARE, LEAST_SECONDS = 0.05, 0.5
# A block that is larger than this spends its time waiting for memory, and would be slow to copy.
LARGEST_BYTES = 2**21
LAP_SECONDS, LAPS = 1e-3, 4


class Racer:
    def __init__(self, simulation: Simulation) -> None:
        self._system = simulation.system
        size = sum(array[0].nbytes for array in simulation.fields.arrays.values())
        # A user's own loop may never end at the next state, and only a chunk can be given up.
        suits = (
            self._system.functions.routes <= {"recorded"}
            and self._system.parts == 1
            and size <= LARGEST_BYTES
        )
        self._waiting = list(simulation.movers) if suits else []

    def after(self, seconds: float) -> bool:
        """Race the next move if so many seconds of steps make that worthwhile, and say if it changed."""
        if seconds < LEAST_SECONDS:
            return False
        for mover in self._waiting:
            if inlining_seconds(mover.routine) < SHARE * seconds:
                self._waiting.remove(mover)
                before, mover.routine = mover.routine, _quickest(self._system, mover.routine)
                return mover.routine is not before
        return False


def _quickest(system: System, routine: Routine) -> Routine:
    """The routine or its inlined form, from a few laps on the first block, which is then put back."""
    arrays = [np.asarray(array)[:1] for array in system.fields.arrays.values()]
    rival, saved = inlined(routine), [array.copy() for array in arrays]

    def lap(runner: Routine, steps: int) -> tuple[float, bytes]:
        try:
            started = time.perf_counter()
            runner(steps)
            return time.perf_counter() - started, b"".join(array.tobytes() for array in arrays)
        finally:
            for array, values in zip(arrays, saved, strict=True):
                array[...] = values

    # A step that fails here will fail again in the run, if the run goes that far.
    with contextlib.suppress(Exception):
        steps = 1
        while lap(routine, steps)[0] < LAP_SECONDS:
            steps *= 4
        laps = [(lap(routine, steps), lap(rival, steps)) for _ in range(LAPS)]
        (seconds, bits), (rival_seconds, rival_bits) = map(min, zip(*laps, strict=True))
        if rival_bits == bits and rival_seconds < seconds:
            return rival
    return routine

"""What a run stops for at fixed step numbers: recording, swapping, cooling."""

import numpy as np

from fastmh.backend.routine import Routine
from fastmh.core.slots import Slots

NEVER = 2**62


class Event:
    """A routine, with a row per group, that is called with the step number every `period` after `origin`.

    First each of `prepare` is run on all of the group's blocks, before the next.
    """

    def __init__(
        self, prepare: list[Routine], routine: Routine, period: int = NEVER, origin: int = 0
    ) -> None:
        self.prepare, self.routine, self.period, self.origin = prepare, routine, period, origin

    def next_after(self, step: int) -> int:
        return min(NEVER, self.origin + (max(step - self.origin, 0) // self.period + 1) * self.period)


def by_group(slots: Slots, routines: list[Routine]) -> np.ndarray:
    """(group, routine, block in the group): addresses to call."""
    addresses = np.empty((len(routines), slots.blocks), np.int64)
    for row, routine in zip(addresses, routines, strict=True):
        row[:] = routine.addresses
    return addresses.reshape(len(routines), slots.groups, slots.group_size).transpose(1, 0, 2).copy()

"""What a run stops for at fixed step numbers: recording, swapping, cooling."""

import numpy as np

from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.core.slots import Slots

NEVER = 2**62


class Event:
    """A routine, with a row per group, that is called with the step number every `period` after `origin`."""

    def __init__(self, routine: Routine, period: int = NEVER, origin: int = 0) -> None:
        self.routine, self.period, self.origin = routine, period, origin

    def next_after(self, step: int) -> int:
        return min(NEVER, self.origin + (max(step - self.origin, 0) // self.period + 1) * self.period)


def by_group(slots: Slots, routines: list[Routine]) -> np.ndarray:
    """(group, routine, block in the group): addresses to call."""
    addresses = np.empty((len(routines), slots.blocks), np.int64)
    for row, routine in zip(addresses, routines, strict=True):
        row[:] = routine.addresses
    return addresses.reshape(len(routines), slots.groups, slots.group_size).transpose(1, 0, 2).copy()


def on_each_block(slots: Slots, routines: list[Routine]) -> Blocked:
    """For `call_each` in an event: each routine on all of the group's blocks, before the next."""
    return by_group(slots, routines).reshape(slots.groups, -1).view(Blocked)

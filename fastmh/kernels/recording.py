"""The event that measures the slots and copies the values out of their lanes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmh.compiler.routine import Routine, call, kernel
from fastmh.compiler.table import Blocked
from fastmh.kernels.columns import column_addresses, column_sizes, transfer
from fastmh.kernels.layout import Layout
from fastmh.kernels.loop import NEVER, Event, by_group


@kernel
def _record(a: Any, step: int) -> None:
    for index in range(a.prepare.size):
        call(a.prepare[index], 0)
    draw = (step - a.clock[0]) // a.clock[1] - 1
    for column in range(a.sizes.shape[0]):
        count, itemsize = a.sizes[column, 0], a.sizes[column, 1]
        for slot in range(a.sources.shape[1]):
            start = a.destinations[column, slot]
            if start != 0:
                transfer(
                    start + draw * count * itemsize,
                    1,
                    a.sources[column, slot],
                    a.lanes,
                    count,
                    itemsize,
                    False,
                )


class Recorder(Event):
    """Runs `prepare`, each routine on all of a group's blocks before the next, then copies `sources`."""

    def __init__(self, layout: Layout, prepare: list[Routine], sources: dict[str, Blocked]) -> None:
        self.sources = sources
        self.prepare = prepare
        groups, lanes = layout.slots.groups, layout.lanes
        shape = (groups, len(sources), layout.slots.group_size * lanes)
        starts, self._destinations = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
        for column, source in enumerate(sources.values()):
            starts[:, column] = column_addresses(source, lanes).reshape(groups, -1)
        self._clock = np.ones(2, np.int64)
        routine = _record(
            prepare=by_group(layout, prepare).reshape(groups, -1).view(Blocked),
            sources=starts.view(Blocked),
            destinations=self._destinations.view(Blocked),
            sizes=column_sizes(list(sources.values()), lanes),
            clock=self._clock,
            lanes=lanes,
        )
        super().__init__(routine)

    def aim(
        self, buffers: Mapping[str, np.ndarray], offsets: Mapping[str, np.ndarray], origin: int, period: int
    ) -> None:
        """Record every `period` steps after `origin`.

        Each slot's draws go to its (block, lane) offset, in bytes, in a buffer; a negative one leaves it out.
        """
        self._buffers = buffers  # a step that Ctrl-C gave up on may yet write to them
        for column, name in enumerate(self.sources):
            addresses = np.where(
                offsets[name] < 0, 0, buffers[name].__array_interface__["data"][0] + offsets[name]
            )
            self._destinations[:, column] = addresses.reshape(len(self._destinations), -1)
        self.origin, self.period = self._clock[:] = origin, period

    def rest(self) -> None:
        self.origin, self.period = 0, NEVER

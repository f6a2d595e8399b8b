"""The event that measures the slots and copies the values out of their lanes."""

from collections.abc import Collection, Mapping

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.cuda.memory import allocation_of
from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Launch, Routine
from fastmh.backend.table import Blocked, start_of
from fastmh.core.events import NEVER, Event
from fastmh.core.lane_copy import column_addresses, column_sizes, transfer
from fastmh.core.partition import copying_parts
from fastmh.core.slots import Slots


class RecordArgs(Args):
    sources: Array  # (quantity, slot): the address of its value
    destinations: Array  # (quantity, slot): the address of its first draw, or 0 to leave it out
    sizes: Array  # (quantity, 2): the elements in a value, and the bytes in an element
    clock: Array  # the step before the first draw's, and the steps between draws
    lanes: int
    parts: Static[int]  # that share each copy


@kernel
def _record(args: RecordArgs, n: int) -> None:
    """Copy each of the group's values to its place in the draws. n is step * parts + part."""
    step, part = divmod(n, args.parts)
    draw = (step - args.clock[0]) // args.clock[1] - 1
    for quantity in range(args.sizes.shape[0]):
        count, itemsize = args.sizes[quantity, 0], args.sizes[quantity, 1]
        for slot in range(args.sources.shape[1]):
            start = args.destinations[quantity, slot]
            if start != 0:
                to, source = start + draw * count * itemsize, args.sources[quantity, slot]
                transfer(to, 1, source, args.lanes, range(part, count, args.parts), itemsize, False)


class Recorder(Event):
    """Runs `prepare`, each routine on all of a group's blocks before the next, then copies `sources`.

    It takes part in `every` k-th draw. Its `paired` sources are kept for even chains only.
    """

    def __init__(
        self,
        slots: Slots,
        prepare: list[Routine],
        sources: dict[str, Blocked],
        every: int = 1,
        paired: Collection[str] = (),
    ) -> None:
        self.sources, self.every, self.paired, self._card = sources, every, paired, slots.card
        self._buffers: Mapping[str, np.ndarray] = {}
        groups, lanes = slots.groups, slots.lanes
        shape = (groups, len(sources), slots.group_size * lanes)
        starts, self._destinations = np.zeros(shape, np.int64), (slots.card or np).zeros(shape, np.int64)
        for column, source in enumerate(sources.values()):
            starts[:, column] = column_addresses(source, lanes).reshape(groups, -1)
        self._clock, sizes = (
            (slots.card or np).zeros((2,), np.int64),
            column_sizes(list(sources.values()), lanes),
        )
        parts = copying_parts(slots, sizes[:, 0].max())
        args = RecordArgs(
            sources=starts.view(Blocked),
            destinations=self._destinations.view(Blocked),
            sizes=sizes,
            clock=self._clock,
            lanes=lanes,
            parts=parts,
        )
        super().__init__(prepare, _record(args))
        if parts > 1:
            part = _record(args)
            self.routine.spread = lambda step: [Launch(part, parts, step * parts)]

    def aim(
        self,
        buffers: Mapping[str, np.ndarray],
        offsets: Mapping[str, np.ndarray],
        origin: int,
        period: int,
        filled: int = 0,
    ) -> None:
        """Record every `period` steps after `origin`, behind the draws that have `filled` the buffers so far.

        Each slot's draws go to its (block, lane) offset, in bytes, in a buffer; a negative one leaves it out.
        """
        self._buffers = buffers  # a step that Ctrl-C gave up on may yet write to them
        for column, name in enumerate(self.sources):
            assert allocation_of(buffers[name]) or not self._card
            addresses = np.where(offsets[name] < 0, 0, start_of(buffers[name]) + offsets[name])
            self._destinations[:, column] = addresses.reshape(len(self._destinations), -1)
        self.origin, self.period = origin, period
        self._clock[:] = origin - filled * period, period

    def rest(self) -> None:
        self.origin, self.period = 0, NEVER


def item_shape(source: np.ndarray) -> tuple[int, ...]:
    """The shape of one slot's value in a (block, ..., lane) array."""
    return source.shape[1:-1]

"""The recorded quantities, and the memory that receives their draws."""

import math
from dataclasses import dataclass

import numpy as np

from fastmh.backend.cuda.card import Card, require_room_with
from fastmh.backend.cuda.memory import ordinary
from fastmh.run.pool import assemble
from fastmh.run.ranks import Ranks
from fastmh.run.recorder import Recorder, item_shape
from fastmh.run.schedule import Schedule
from fastmh.run.simulation import Simulation
from fastmh.store import Column

FEWER_DRAWS = "use fewer draws with a larger thin, fewer chains, keep_states=False, or a store"


@dataclass(frozen=True)
class Quantity:
    column: Column  # its shape and type, and how often it is recorded
    rows: np.ndarray  # this rank's rows of the flattened (temperature, chain) array, sorted
    places: np.ndarray  # (block, lane): each slot's index in `rows`, or -1

    @property
    def item_bytes(self) -> int:
        return math.prod(self.column.shape) * self.column.dtype.itemsize

    def gather(self, values: np.ndarray, ranks: Ranks) -> np.ndarray | None:
        """On the leader, every rank's (row, ...) values as (temperature, chain, ...)."""
        parts = ranks.gather((self.rows, values))
        return assemble(parts, self.column.temperatures) if parts else None


def list_quantities(simulation: Simulation, recorders: list[Recorder]) -> dict[str, Quantity]:
    slots, shown, found = simulation.slots, simulation.problem.shown, {}
    for recorder in recorders:
        for name, source in recorder.sources.items():
            share = 2 if name in recorder.paired else 1
            kept = slots.shown & (slots.chain % share == 0)
            rows = np.sort(slots.row[kept] // share)
            column = Column(
                shown,
                slots.chains // share,
                item_shape(source),
                source.dtype,
                tile=(min(slots.tile[0], shown), max(1, slots.tile[1] // share)),
                every=recorder.every,
                counter=source is simulation.fields.tallies.get(name),
            )
            found[name] = Quantity(
                column, rows, np.where(kept, np.searchsorted(rows, slots.row // share), -1)
            )
    return found


def draw_bytes(quantities: dict[str, Quantity]) -> int:
    """The bytes of one draw of every slot, on all ranks, leaving out counters."""
    counted = [(each.item_bytes, each.column) for each in quantities.values() if not each.column.counter]
    return math.ceil(
        sum(size * column.temperatures * column.chains / column.every for size, column in counted)
    )


class DrawBuffer:
    """Holds up to `capacity` of a schedule's draws, from number `first` on, as (row, draw, ...) arrays."""

    def __init__(
        self,
        quantities: dict[str, Quantity],
        schedule: Schedule,
        capacity: int,
        first: int = 0,
        card: Card | None = None,
    ) -> None:
        self._quantities, self.schedule, self._capacity, self._first = quantities, schedule, capacity, first
        sizes = {
            name: (len(each.rows), -(-capacity // each.column.every)) for name, each in quantities.items()
        }
        size = sum(math.prod(sizes[name]) * each.item_bytes for name, each in quantities.items())
        require_room_with(card, size, f"draws={capacity}", FEWER_DRAWS)
        self._arrays = {
            name: (card or np).empty((*sizes[name], *each.column.shape), each.column.dtype)
            for name, each in quantities.items()
        }

    @property
    def full_at(self) -> int:
        """The step after which nothing more fits."""
        return self.schedule.step_of(min(self.schedule.draws, self._first + self._capacity))

    def receive(self, recorders: list[Recorder]) -> None:
        # Strides of an empty array may be 0, which would hide the slots that are left out.
        offsets = {
            name: each.places * max(1, self._arrays[name].strides[0])
            for name, each in self._quantities.items()
        }
        schedule = self.schedule
        for recorder in recorders:
            k = recorder.every
            held, made = self._first // k, max(self._first, schedule.inherited) // k
            recorder.aim(self._arrays, offsets, schedule.step_of(made * k), schedule.thin * k, made - held)

    def move_on(self, first: int, recorders: list[Recorder]) -> None:
        """Drop the draws before this one, which must be the next to be made."""
        self._first = first
        self.receive(recorders)

    def between(self, start: int, end: int) -> dict[str, np.ndarray]:
        """The draws from `start` to `end`: views, unless they are on a card."""
        every = {name: each.column.every for name, each in self._quantities.items()}
        return {
            name: ordinary(self._arrays[name][:, start // k - self._first // k : end // k - self._first // k])
            for name, k in every.items()
        }

    def fill(self, draws: dict[str, np.ndarray]) -> None:
        """Take over the first draws."""
        for name, values in draws.items():
            self._arrays[name][:, : values.shape[1]] = values

"""The draws of one stretch, in memory: all of them, or those that the store has not had yet."""

import math
from dataclasses import dataclass

import numpy as np

from fastmh.memory import require_memory
from fastmh.run.pooling import assemble
from fastmh.run.ranks import Ranks
from fastmh.run.rounds import Stretch
from fastmh.run.simulation import Simulation
from fastmh.run.tracks import Track, item_shape


@dataclass
class Series:
    """One recorded quantity."""

    shape: tuple[int, ...]
    dtype: np.dtype
    every: int
    chains: int
    tile: tuple[int, int]
    rows: np.ndarray  # this rank's rows of the flattened (temperature, chain) array, sorted
    places: np.ndarray  # (block, lane): each slot's index in `rows`, or -1
    counter: bool = (
        False  # a move's running total, such as of divergences, which is not one of the user's names
    )

    @property
    def item_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def list_series(simulation: Simulation, tracks: list[Track]) -> dict[str, Series]:
    slots, found = simulation.slots, {}
    for track in tracks:
        for name, source in track.recorder.sources.items():
            share = 2 if name in track.paired else 1
            kept = slots.live & (slots.chain % share == 0)
            rows = np.sort(slots.row[kept] // share)
            places = np.where(kept, np.searchsorted(rows, slots.row // share), -1)
            tile = (slots.tile[0], max(1, slots.tile[1] // share))
            found[name] = Series(
                item_shape(source), source.dtype, track.every, slots.chains // share, tile, rows, places,
                counter=source is simulation.fields.tallies.get(name),
            )  # fmt: skip
    # A checkpoint knows the series by their order, and older stores have no counters, so these come last.
    return dict(sorted(found.items(), key=lambda item: item[1].counter))


def draw_bytes(series: dict[str, Series], temperatures: int) -> int:
    """The bytes of one draw of every slot, on all ranks, leaving out counters."""
    quantities = (each for each in series.values() if not each.counter)
    return math.ceil(sum(each.item_bytes * each.chains * temperatures / each.every for each in quantities))


class Tape:
    """Holds up to `capacity` draws, from number `first` on."""

    def __init__(self, series: dict[str, Series], stretch: Stretch, capacity: int, first: int = 0) -> None:
        self.series, self.stretch, self.capacity, self.first = series, stretch, capacity, first
        shapes = {
            name: (len(each.rows), -(-capacity // each.every), *each.shape) for name, each in series.items()
        }
        size = sum(math.prod(shapes[name]) * each.dtype.itemsize for name, each in series.items())
        require_memory(
            size, f"draws={capacity}", "use fewer draws with a larger thin, keep_states=False, or a store"
        )
        self.buffers = {name: np.empty(shapes[name], each.dtype) for name, each in series.items()}

    @property
    def full_at(self) -> int:
        """The step after which nothing more fits."""
        stretch = self.stretch
        return min(stretch.end, stretch.warmup + (self.first + self.capacity) * stretch.thin)

    def receive(self, tracks: list[Track]) -> None:
        """Aim the recorders at this tape."""
        # Strides of an empty buffer may be 0, which would hide the slots that are left out.
        offsets = {
            name: each.places * max(1, self.buffers[name].strides[0]) for name, each in self.series.items()
        }
        for track in tracks:
            period = self.stretch.thin * track.every
            track.recorder.aim(
                self.buffers, offsets, self.stretch.warmup + self.first // track.every * period, period
            )

    def between(self, start: int, end: int) -> dict[str, np.ndarray]:
        """This rank's (row, draw, ...) values for draws `start` to `end`."""
        return {
            name: self.buffers[name][:, start // k - self.first // k : end // k - self.first // k]
            for name, k in ((name, each.every) for name, each in self.series.items())
        }

    def collect(self, draws: int, ranks: Ranks, temperatures: int) -> dict[str, np.ndarray]:
        """The first `draws` draws as (temperature, chain, draw, ...), on the leader."""
        parts = ranks.gather(
            {name: (self.series[name].rows, values) for name, values in self.between(0, draws).items()}
        )
        return {name: assemble([part[name] for part in parts], temperatures) for name in self.series if parts}

    def fill(self, collected: dict[str, np.ndarray]) -> None:
        """Take this rank's rows of what `collect` gave."""
        for name, values in collected.items():
            temperatures, chains = np.divmod(self.series[name].rows, self.series[name].chains)
            self.buffers[name][:, : values.shape[2]] = values[temperatures, chains]

"""The chunk files of one array of draws.

They are Zarr chunks, uncompressed and with the draw axis first, so that appending is one write at the end
of the true data. Zarr's own writer would rewrite committed draws without syncing them, and its reader
would answer a missing file with zeros.
"""

import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from fastmh.many_chains import MANY_CHAINS
from fastmh.store.files import GROUP, inside

_CHUNK_BYTES = 1 << 20
_LEAST_DRAWS = 16  # a chunk gives up chains before it becomes shorter than this
# Each block of a chunk's bytes has its own checksum, so that reading a few draws stays cheap.
BLOCK = 1 << 16
SUMS = "fastmh.sums"
COUNTERS = "fastmh.counters"
_CHUNK_NAME = re.compile(r"c(\.\d+)+")


@dataclass(frozen=True)
class Column:
    """One recorded quantity. No chunk straddles a ``tile`` of (temperatures, chains), unless they are many.

    Ranks hold whole tiles, and so can write their own chunks. For many chains that would make too many files.
    """

    temperatures: int
    chains: int
    shape: tuple[int, ...]
    dtype: Any
    tile: tuple[int, int]
    every: int = 1  # it is kept at every k-th draw
    counter: bool = False  # a running total for fastmh's own use, which other programs are not shown

    def chunk(self) -> list[int]:
        """The (temperature, chain, draw) extent of a chunk."""
        state_bytes = max(1, math.prod(self.shape)) * np.dtype(self.dtype).itemsize
        room = max(1, _CHUNK_BYTES // (_LEAST_DRAWS * state_bytes))
        if self.chains >= MANY_CHAINS:
            chains = -(-self.chains // -(-self.chains // room))
            return [1, chains, max(1, _CHUNK_BYTES // (chains * state_bytes))]
        chains = _largest_divisor(min(self.tile[1], self.chains), room)
        temperatures = _largest_divisor(min(self.tile[0], self.temperatures), room // chains)
        return [temperatures, chains, max(1, _CHUNK_BYTES // (temperatures * chains * state_bytes))]


def _largest_divisor(number: int, limit: int) -> int:
    return next(d for d in range(min(number, limit), 0, -1) if number % d == 0)


def pieces(wanted: range, extent: int) -> Iterator[tuple[int, slice, slice]]:
    """For each chunk that an ascending range touches: its number, the part of it, the part of the range."""
    done = 0
    while done < len(wanted):
        number, offset = divmod(wanted[done], extent)
        count = min(len(wanted) - done, len(range(offset, extent, wanted.step)))
        yield number, slice(offset, offset + count * wanted.step, wanted.step), slice(done, done + count)
        done += count


class Chunks:
    """Where the bytes are, in the array that an entry of the manifest describes.

    A chunk is known by its *tile* of temperatures and chains, and by its *number* along the draws.
    """

    def __init__(self, root: Path, name: str, entry: dict[str, Any]) -> None:
        self.root, self.name, self.entry = root, name, entry
        self.counter = bool(entry.get("counter"))
        self.directory = f"{COUNTERS if self.counter else GROUP}/{entry['key']}"
        self.sums = f"{self.directory}/{SUMS}"
        self.temperatures: int = entry["temperatures"]
        self.chains: int = entry["chains"]
        self.shape = tuple(entry["shape"])
        self.dtype = np.dtype(entry["dtype"])
        self.extent: tuple[int, int, int] = tuple(entry["chunk"])
        self.across = -(-self.chains // self.extent[1])  # tiles in a row of temperatures
        self.tiles = -(-self.temperatures // self.extent[0]) * self.across
        self.draw_shape = (*self.extent[:2], *self.shape)
        self.draw_bytes = math.prod(self.draw_shape) * self.dtype.itemsize
        self.bytes = self.extent[2] * self.draw_bytes
        self.blocks = -(-self.bytes // BLOCK)  # in a chunk; the last may be short

    def without_lone_temperature(self, per_axis: Sequence[Any]) -> list[Any]:
        """The Zarr array has a temperature axis only if there are several."""
        return list(per_axis[self.temperatures == 1 :])

    def file(self, tile: int, number: int) -> str:
        numbers = self.without_lone_temperature([*divmod(tile, self.across), number])
        return ".".join(map(str, [f"{self.directory}/c", *numbers, *[0] * len(self.shape)]))

    def numbers(self, count: int) -> range:
        """The chunks of a tile that hold its first `count` draws."""
        return range(-(-count // self.extent[2]) if self.bytes else 0)

    def filled(self, number: int, count: int) -> int:
        """The bytes of a chunk that belong to the first `count` draws."""
        return min(self.extent[2], count - number * self.extent[2]) * self.draw_bytes

    def full_blocks(self, count: int) -> int:
        """The blocks of a tile that its first `count` draws complete."""
        chunks, rest = divmod(count, self.extent[2])
        return chunks * self.blocks + rest * self.draw_bytes // BLOCK

    def salt(self, epoch: str) -> int:
        """Stored checksums are XORed with this, so they hold only for this round, name, type and shape."""
        return google_crc32c.value(json.dumps([epoch, self.name, self.entry], sort_keys=True).encode())

    def trim(self, count: int) -> None:
        """Delete the chunks that hold none of the first `count` draws, and no file of anyone else's."""
        directory = Path(inside(self.root, self.directory))
        place = 2 + (self.temperatures > 1)  # of the chunk's number in its file's name
        for name in os.listdir(directory) if directory.is_dir() else ():
            parts = name.split(".")
            ours = _CHUNK_NAME.fullmatch(name) and len(parts) == place + 1 + len(self.shape)
            if (ours and int(parts[place]) not in self.numbers(count)) or (name == SUMS and not count):
                (directory / name).unlink()

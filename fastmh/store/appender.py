"""Writing draws beyond the committed ones, and working out their checksums on the way."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np

from fastmh.store import files
from fastmh.store.chunks import BLOCK, Chunks, pieces
from fastmh.store.lock import require_writer


@dataclass
class Sums:
    """The checksums of one tile's draws since the last commit."""

    count: int  # the draws of the tile so far, committed or not
    tail: int = 0  # of the block that is not yet full
    full: list[int] = field(default_factory=list)

    def add(self, chunks: Chunks, data: np.ndarray) -> None:
        """Take in the bytes of the next draws, which lie in one chunk."""
        start = self.count % chunks.extent[2] * chunks.draw_bytes
        for block, _, part in pieces(range(start, start + data.size), BLOCK):
            self.tail = google_crc32c.extend(self.tail, data[part])
            if start + part.stop == min((block + 1) * BLOCK, chunks.bytes):
                self.full.append(self.tail)
                self.tail = 0


@dataclass
class Appender:
    """Made by `Writer.prepare`. Any process may be sent a copy, to write tiles of its own."""

    root: Path
    writer: str  # the token of the writer that it serves
    entries: dict[str, dict[str, Any]]
    sums: dict[str, list[Sums]]  # by array and tile

    def write(self, name: str, slots: np.ndarray, first: int, values: np.ndarray) -> None:
        """Put (slot, draw, ...) values on the disk. A slot is temperature * chains + chain."""
        chunks = Chunks(self.root, name, self.entries[name])
        require_writer(self.root, self.writer)
        try:
            # Syncing only after the last write lets the file system journal them together.
            for written in list(self._write(chunks, np.asarray(slots), int(first), values)):
                with files.open_file(self.root, written, "r+b") as file:
                    files.sync(file)
            files.sync_directory(self.root / chunks.directory)
        finally:
            require_writer(self.root, self.writer)

    def _write(self, chunks: Chunks, slots: np.ndarray, first: int, values: np.ndarray) -> Iterator[str]:
        """Yields each file that needs a sync."""
        rows, columns, length = chunks.extent
        row, column = np.divmod(slots, chunks.chains)
        tiles = row // rows * chunks.across + column // columns
        order = np.argsort(tiles, kind="stable")
        found, starts = np.unique(tiles[order], return_index=True)
        for tile, inside in zip(found.tolist(), np.split(order, starts[1:]), strict=False):
            sums = self.sums[chunks.name][tile]
            i, j = divmod(tile, chunks.across)
            height = min(rows, chunks.temperatures - i * rows)
            width = min(columns, chunks.chains - j * columns)
            if len(inside) != height * width:
                raise ValueError(f"slots must cover whole tiles of {chunks.extent[:2]}, and {slots} do not")
            if first != sums.count:
                raise ValueError(f"store '{self.root}' holds {sums.count} draws, and cannot go on at {first}")
            for number, part, draws in pieces(range(first, first + values.shape[1]), length):
                piece = values[inside, draws].reshape(height, width, draws.stop - draws.start, *chunks.shape)
                slab = np.zeros((piece.shape[2], *chunks.draw_shape), chunks.dtype)
                slab[:, :height, :width] = np.moveaxis(piece, 2, 0)
                name, data = chunks.file(tile, number), slab.reshape(-1).view(np.uint8)
                if data.size:
                    # A chunk with earlier draws must still be there: a new one would have zeros for them.
                    with (
                        files.open_file(self.root, name, "r+b")
                        if part.start
                        else files.open_to_write(self.root, name)
                    ) as file:
                        file.truncate(chunks.bytes)
                        file.seek(part.start * chunks.draw_bytes)
                        file.write(data.data)
                    yield name
                sums.add(chunks, data)
                sums.count += len(slab)

    def hand_over(self) -> dict[str, list[Sums]]:
        """The checksums since the last call, for `Writer.commit`."""
        sums = self.sums
        self.sums = {name: [Sums(each.count, each.tail) for each in tiles] for name, tiles in sums.items()}
        return sums

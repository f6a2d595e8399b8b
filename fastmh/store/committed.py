"""The committed draws of one array, checked against their checksums whenever they are read."""

import itertools
import math
import os
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import google_crc32c
import numpy as np

from fastmh.memory import require_memory
from fastmh.store import files
from fastmh.store.checkpoint import Checkpoint, current_epoch
from fastmh.store.chunks import BLOCK, Chunks, pieces
from fastmh.store.files import CHECKPOINT, damaged

SUM = np.dtype("<u4")


class Flaw(NamedTuple):
    cause: str
    # Whether the file looks as it did before these draws were written, as it may in a copy of a live store.
    unwritten: bool


class _FlawError(Exception):
    def __init__(self, cause: str, unwritten: bool) -> None:
        self.flaw = Flaw(cause, unwritten)


class Committed:
    def __init__(self, chunks: Chunks, checkpoint: Checkpoint) -> None:
        self.chunks, self.count, self._epoch = chunks, checkpoint.counts.get(chunks.name, 0), checkpoint.epoch
        self._salt = chunks.salt(checkpoint.epoch)
        self._tails = None if checkpoint.tails is None else checkpoint.tails.get(chunks.name, [])
        if not files.is_count(self.count * chunks.tiles * max(1, chunks.draw_bytes)):
            raise damaged(chunks.root, f"{CHECKPOINT} counts more draws of {chunks.name!r} than can exist")
        if self.count and self._tails is not None and len(self._tails) != chunks.tiles:
            raise damaged(chunks.root, f"the checksums of {chunks.name!r} do not fit its chains")
        # An array of empty values has no chunks to check, and its checksums are those of no bytes.
        if self.count and not chunks.bytes and set(self._tails or ()) - {self._salt}:
            raise damaged(chunks.root, f"the checksums of {chunks.name!r} do not fit its shape")

    def read(self, box: Sequence[range]) -> np.ndarray:
        """The values at an ascending range of each axis: (temperature, chain, draw, ...)."""
        try:
            values = self._read(box)
        except (_FlawError, ValueError, FileNotFoundError) as error:
            self._require_same_epoch()
            if isinstance(error, _FlawError):
                raise damaged(self.chunks.root, error.flaw.cause) from None
            raise
        # Without checksums the epoch is the only evidence. A writer changes it before it touches any draw.
        if values.size and self._tails is None:
            self._require_same_epoch()
        return values

    def _require_same_epoch(self) -> None:
        root = self.chunks.root
        if not (root / CHECKPOINT).exists():
            raise ValueError(
                f"store '{root}', which holds this result's draws, has been moved or deleted. "
                "Open it where it is now with fastmh.load"
            ) from None
        if current_epoch(root) != self._epoch:
            raise ValueError(
                f"the draws in store '{root}' have been replaced by a later round or run "
                "since this result was made. Open it again with fastmh.load"
            ) from None

    def _read(self, box: Sequence[range]) -> np.ndarray:
        chunks, shape = self.chunks, [len(axis) for axis in box]
        size = math.prod(shape) * chunks.dtype.itemsize
        if not size:
            return np.empty(shape, chunks.dtype)
        require_memory(size + chunks.bytes, f"reading {chunks.name!r}", "index it to read a part at a time")
        values = np.empty(shape, chunks.dtype)
        within_state = tuple(slice(axis.start, axis.stop, axis.step) for axis in box[3:])
        tiles = list(itertools.product(*map(pieces, box[:2], chunks.extent)))
        for number, part, target in pieces(box[2], chunks.extent[2]):
            sums, wanted = self._sums(number), range(chunks.extent[2])[part]
            # Draws that lie far apart are read one by one, and the blocks between them are left alone.
            apart = (wanted.step - 1) * chunks.draw_bytes > 2 * BLOCK
            for (i, rows, to_rows), (j, chains, to_chains) in tiles:
                tile, into = i * chunks.across + j, values[to_rows, to_chains, target]
                with self._open(tile, number) as file:
                    for done in range(len(wanted) if apart else 1):
                        some = wanted[done : done + 1] if apart else wanted
                        span = (some[0] * chunks.draw_bytes, (some[-1] + 1) * chunks.draw_bytes)
                        data = self._bytes(file, tile, number, sums, *span)
                        draws = data.view(chunks.dtype).reshape(-1, *chunks.draw_shape)[:: some.step]
                        chosen = draws[(slice(None), rows, chains, *within_state)]
                        into[:, :, done : done + len(some)] = np.moveaxis(chosen, 0, 2)
        return values

    def _open(self, tile: int, number: int) -> BinaryIO:
        self._require_size(tile, number)
        return files.open_file(self.chunks.root, self.chunks.file(tile, number))

    def _require_size(self, tile: int, number: int) -> None:
        name = self.chunks.file(tile, number)
        size = self._size(name)
        if size != self.chunks.bytes:
            raise _FlawError(f"{name} {'has the wrong size' if size else 'is missing or empty'}", not size)

    def _size(self, name: str) -> int:
        path = files.inside(self.chunks.root, name)
        if os.path.isfile(path):
            return os.path.getsize(path)
        if os.path.lexists(path):
            raise _FlawError(f"{name} is not an ordinary file", False)
        if not os.path.isdir(os.path.dirname(path)):
            raise _FlawError(f"{self.chunks.directory} is missing", False)
        return 0

    def _sums(self, number: int) -> np.ndarray | None:
        """(block, tile): the checksums of the chunks of this number."""
        if self._tails is None:
            return None
        chunks, first = self.chunks, number * self.chunks.blocks
        full = min(chunks.blocks, chunks.full_blocks(self.count) - first)
        row_bytes, data = chunks.tiles * SUM.itemsize, b""
        if full:
            if self._size(chunks.sums) < (first + full) * row_bytes:
                raise _FlawError(f"{chunks.sums} is missing or cut short", True)
            with files.open_file(chunks.root, chunks.sums) as file:
                file.seek(first * row_bytes)
                data = file.read(full * row_bytes)
        return np.append(np.frombuffer(data, SUM), self._tails).reshape(-1, chunks.tiles) ^ self._salt

    def _bytes(
        self, file: BinaryIO, tile: int, number: int, sums: np.ndarray | None, start: int, stop: int
    ) -> np.ndarray:
        """Part of a chunk, once every block that it touches has passed its checksum."""
        first = start // BLOCK * BLOCK
        last = min(-(-stop // BLOCK) * BLOCK, self.chunks.filled(number, self.count))
        data = np.empty(last - first, np.uint8)
        file.seek(first)
        if file.readinto(data) != data.size:  # type: ignore[attr-defined]
            raise _FlawError(f"{self.chunks.file(tile, number)} is cut short", False)
        for offset in range(0, data.size, BLOCK) if sums is not None else ():
            block = data[offset : offset + BLOCK]
            if google_crc32c.value(block) != sums[(first + offset) // BLOCK, tile]:  # type: ignore[index]
                cause = f"{self.chunks.file(tile, number)} fails its checksum"
                raise _FlawError(cause, unwritten=not block[-self.chunks.draw_bytes :].any())
        return data[start - first : stop - first]

    def flaws(self, thorough: bool) -> Iterator[Flaw]:
        """What is wrong with the newest chunks, at a cost that does not grow with the run.

        It looks at the end of each, which is written last; or, if `thorough`, at all of a few hundred MB.
        """
        chunks = self.chunks
        depth = max(1, min(256 if thorough else 32, 2**28 // max(1, chunks.bytes)) // chunks.tiles)
        for number in chunks.numbers(self.count)[::-1][:depth]:
            try:
                sums, filled = self._sums(number), chunks.filled(number, self.count)
            except _FlawError as error:
                yield error.flaw
                continue
            for tile in range(chunks.tiles):
                try:
                    with self._open(tile, number) as file:
                        for start in range(0, filled, 16 * BLOCK) if thorough else ():
                            self._bytes(file, tile, number, sums, start, min(filled, start + 16 * BLOCK))
                        end = self._bytes(file, tile, number, sums, max(0, filled - 8), filled)
                    if sums is None and not end.any() and self.shown_count() < self.count:
                        yield Flaw(f"{chunks.file(tile, number)} is older than {CHECKPOINT}", True)
                except _FlawError as error:
                    yield error.flaw

    def shown_count(self) -> float:
        """The draws that the array's Zarr metadata shows, which tells how old a copy of its folder is."""
        try:
            shape = files.read_json(self.chunks.root, f"{self.chunks.directory}/zarr.json")["shape"]
            return float(shape[1 + (self.chunks.temperatures > 1)])
        except (ValueError, LookupError, TypeError, OverflowError):
            return math.inf

    def require_every_chunk(self) -> None:
        try:
            for number in self.chunks.numbers(self.count):
                for tile in range(self.chunks.tiles):
                    self._require_size(tile, number)
        except _FlawError as error:
            raise damaged(self.chunks.root, error.flaw.cause) from None

"""Writing a store: draws first, then their checksums and shapes, then the checkpoint that makes them true."""

import dataclasses
import json
import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from fastmh.store import checkpoint as checkpoints
from fastmh.store import files
from fastmh.store.appender import Appender, Sums
from fastmh.store.checkpoint import Checkpoint, clear_checkpoints, write_checkpoint
from fastmh.store.chunks import Chunks, Column
from fastmh.store.committed import SUM
from fastmh.store.lock import Lock
from fastmh.store.manifest import FORMAT, new_entry, new_manifest, read_manifest
from fastmh.store.metadata import ZarrView, plain_keys, require_our_array
from fastmh.store.reader import Stored, last_whole_state

_DIGEST = re.compile(r"[0-9a-f]{16,}")


class Writer:
    """The one process that may commit to a store. A refusal leaves the store as it was.

    ``identity`` holds whatever decides the draws. Once something is committed, it must be the store's;
    but of a store that another build wrote, only the ``portable`` entries are compared.
    If ``run`` is given, the store must be the very one that had that `Writer.run`.
    """

    def __init__(
        self,
        path: files.StorePath,
        identity: dict[str, Any],
        run: str | None = None,
        portable: Collection[str] | None = None,
    ) -> None:
        self._root = root = files.absolute(path)
        # Not even a lock file goes into a directory that is not ours.
        manifest = read_manifest(root) if root.exists() else None
        if run is not None and (manifest is None or manifest.get("run", run) != run):
            raise self._gone()
        root.mkdir(parents=True, exist_ok=True)
        self._lock = Lock(root)
        self.token = self._lock.token
        try:
            self._open(json.loads(files.to_json(identity)), run, portable)
            self._lock.sign()
        except BaseException:
            self.close()
            raise

    def _gone(self) -> ValueError:
        return ValueError(
            f"store '{self._root}' has been moved, deleted or replaced since this result was made. To extend "
            "the run, repeat the call of fastmh.sample with more draws, and store= set to where it is now"
        )

    def _open(self, identity: dict[str, Any], run: str | None, portable: Collection[str] | None) -> None:
        root = self._root
        self.opened = found = last_whole_state(root, thorough=True)
        if run is not None and (found.checkpoint and found.checkpoint.run) != run:
            raise self._gone()
        if found.checkpoint is not None:
            self._refuse_changes(found.identity, identity, None if found.checkpoint.is_ours else portable)
            for committed in found.committed.values():
                require_our_array(committed.chunks)
                committed.require_every_chunk()
            self._manifest, self._last = found.manifest, found.checkpoint
            return
        # Nothing is committed, so there is nothing to lose, whatever call made the directory.
        self._manifest = new_manifest(identity) | {"arrays": found.manifest.get("arrays", {})}
        token = self._manifest["run"]
        self._last = Checkpoint({}, {}, {}, epoch=token, run=token, serial=0, tails={})
        clear_checkpoints(root, token)
        self._write_manifest()
        files.sync_directory(root.parent)

    @property
    def run(self) -> str:
        """A token that tells this store, and copies of it, from all others."""
        return self._last.run

    def _refuse_changes(
        self, stored: dict[str, Any], given: dict[str, Any], keys: Collection[str] | None = None
    ) -> None:
        changes = []
        for key in keys or {**stored, **given}:
            old, new = stored.get(key), given.get(key)
            # As text, so that NaN equals itself.
            if old != new and json.dumps(old, sort_keys=True) != json.dumps(new, sort_keys=True):
                opaque = any(isinstance(value, str) and _DIGEST.fullmatch(value) for value in (old, new))
                changes.append(f"{key} has changed" if opaque else f"{key} was {old!r} and is now {new!r}")
        if changes:
            raise ValueError(
                f"store '{self._root}' holds a different run: {'; '.join(changes)}. "
                "Repeat the original call to resume it, or use another directory"
            )

    def _write_manifest(self) -> None:
        files.write_json(self._root / files.MANIFEST, self._manifest)
        files.sync_directory(self._root)

    def _arrays(self) -> list[Chunks]:
        return [Chunks(self._root, name, entry) for name, entry in self._manifest["arrays"].items()]

    def prepare(self, columns: dict[str, Column], retired: Collection[str] = ()) -> Appender:
        """Create the arrays, or trim them to the committed counts. The appender goes on from there.

        The arrays that are `retired` have no column, and stay as they are.
        """
        self._lock.require_held()
        if self._last.header:
            stored = {name: each for name, each in self._manifest["arrays"].items() if name not in retired}
            self._refuse_changes(
                _contents(stored), _contents({name: new_entry("", each) for name, each in columns.items()})
            )
        else:
            self._lay_out(columns)
        if self._last.tails is None:
            self._add_checksums()
        elif self.opened.passed_over and self._last is self.opened.checkpoint:
            # The checkpoint that was passed over must go before the draws that it counts are touched.
            serial = max(self._last.serial, self.opened.passed_over.serial) + 1
            self._save(dataclasses.replace(self._last, serial=serial))

        arrays, last, sums = self._arrays(), self._last, {}
        Path(files.inside(self._root, files.GROUP)).mkdir(exist_ok=True)
        for chunks in arrays:
            count = last.counts.get(chunks.name, 0)
            Path(files.inside(self._root, chunks.directory)).mkdir(parents=True, exist_ok=True)
            tails = [tail ^ chunks.salt(last.epoch) for tail in (last.tails or {}).get(chunks.name, ())]
            sums[chunks.name] = [Sums(count, tails[tile] if count else 0) for tile in range(chunks.tiles)]
        every = {name: each.every for name, each in columns.items()}
        self._view = ZarrView(
            self._root, [(each, every.get(each.name)) for each in arrays if not each.counter]
        )
        if last.header:
            self._view.show(last.counts, {})
        for chunks in arrays:
            chunks.trim(last.counts.get(chunks.name, 0))
        for directory in {(self._root / chunks.directory).parent for chunks in arrays}:
            files.sync_directory(directory)
        return Appender(self._root, self.token, self._manifest["arrays"], sums)

    def _lay_out(self, columns: dict[str, Column]) -> None:
        """Give each column a directory, in place of any that a call which committed nothing has left."""
        for chunks in self._arrays():
            chunks.trim(0)
            directory = Path(files.inside(self._root, chunks.directory))
            with suppress(OSError):
                if set(os.listdir(directory)) <= {"zarr.json"}:
                    (directory / "zarr.json").unlink(missing_ok=True)
                    directory.rmdir()
        group = Path(files.inside(self._root, files.GROUP))
        keys = plain_keys(columns, taken=os.listdir(group) if group.is_dir() else ())
        self._manifest["arrays"] = {name: new_entry(keys[name], each) for name, each in columns.items()}
        self._write_manifest()

    def _add_checksums(self) -> None:
        """Bring a store of format 1 to the present format. It opens after a crash at any point of this."""
        found: dict[str, list[Sums]] = {}
        for chunks in self._arrays():
            count = self._last.counts.get(chunks.name, 0)
            found[chunks.name] = [Sums(0) for _ in range(chunks.tiles)]
            for tile, sums in enumerate(found[chunks.name]):
                for number in chunks.numbers(count):
                    with files.open_file(self._root, chunks.file(tile, number)) as file:
                        sums.add(chunks, np.frombuffer(file.read(chunks.filled(number, count)), np.uint8))
                sums.count = count
        tails = self._write_sums([found], {}, self._last.counts, self._last.epoch)
        self._manifest |= {"format": FORMAT, "run": self._last.run}
        self._write_manifest()
        self._save(dataclasses.replace(self._last, tails=tails))

    def commit(
        self,
        header: dict[str, Any],
        counts: dict[str, int],
        arrays: Mapping[str, np.ndarray],
        sums: Iterable[dict[str, list[Sums]]],
        labels: Mapping[str, np.ndarray] | None = None,
        identity: dict[str, Any] | None = None,
    ) -> None:
        """Make the first ``counts[name]`` draws true, together with the state that follows them.

        ``sums`` are what the appenders handed over, and ``labels`` are for `ZarrView.show`. Counts may fall
        only to 0, after which `prepare` gives an appender that starts again. A new ``identity`` replaces the
        store's.
        """
        last, counts = self._last, {name: int(count) for name, count in counts.items()}
        fallen = any(counts.get(name, 0) < count for name, count in last.counts.items())
        epoch = files.new_token() if fallen else last.epoch
        changed = any(count != last.counts.get(name, 0) for name, count in counts.items())
        self._lock.require_held()
        try:
            tails = self._write_sums(list(sums), {} if fallen else last.counts, counts, epoch)
            self._view.show(counts, labels or {})
            serial, amended = (
                last.serial + changed,
                None if identity == self._manifest["identity"] else identity,
            )
            self._save(
                Checkpoint(
                    header, counts, arrays, epoch, last.run, serial, tails, checkpoints.this_build(), amended
                )
            )
        finally:
            self._lock.require_held()

    def _write_sums(
        self, parts: list[dict[str, list[Sums]]], before: dict[str, int], after: dict[str, int], epoch: str
    ) -> dict[str, list[int]]:
        """Append the checksums of the blocks that have filled up, and return those of the unfilled ones."""
        tails = {}
        for chunks in self._arrays():
            name, salt = chunks.name, chunks.salt(epoch)
            if not after.get(name):
                continue
            start, count = before.get(name, 0), after[name]
            if count == start:
                tails[name] = (self._last.tails or {})[name]
                continue
            # Each appender has written only its own tiles, and has the others as they were long ago.
            tiles = [
                max(each, key=lambda sums: sums.count) for each in zip(*(p[name] for p in parts), strict=True)
            ]
            first, rows = chunks.full_blocks(start), chunks.full_blocks(count) - chunks.full_blocks(start)
            if any((each.count, len(each.full)) != (count, rows) for each in tiles):
                raise ValueError(f"store '{self._root}' was not given all {count} draws of {name!r}")
            tails[name] = [each.tail ^ salt for each in tiles]
            if rows:
                with files.open_to_write(self._root, chunks.sums) as file:
                    file.seek(first * chunks.tiles * SUM.itemsize)
                    file.write((np.array([each.full for each in tiles]).T ^ salt).astype(SUM).tobytes())
                    files.sync(file)
                files.sync_directory(self._root / chunks.directory)
        return tails

    def _save(self, checkpoint: Checkpoint) -> None:
        write_checkpoint(self._root, checkpoint)
        # The arrays may fill most of memory.
        self._last = dataclasses.replace(checkpoint, arrays={})

    def committed(self) -> Stored:
        """The draws of the last commit, which must still be on the disk."""
        stored = Stored(self._root, self._manifest, self._last)
        for committed in stored.committed.values():
            for flaw in committed.flaws(thorough=False):
                raise files.damaged(self._root, flaw.cause)
            committed.require_every_chunk()
        return stored

    def close(self) -> None:
        self._lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _contents(entries: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """What the arrays hold, leaving out where and in which chunks."""
    facts = ("temperatures", "chains", "shape", "dtype")
    return {f"{fact} of {name!r}": entry[fact] for name, entry in entries.items() for fact in facts}

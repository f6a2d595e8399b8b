"""Opening a store at its last whole state, whether or not a run is writing to it."""

import dataclasses
import itertools
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from fastmh.errors import caller_level
from fastmh.store.checkpoint import EARLIER, Checkpoint, read_checkpoint
from fastmh.store.chunks import Chunks
from fastmh.store.committed import Committed, Flaw
from fastmh.store.files import CHECKPOINT, MANIFEST, StorePath, absolute, damaged, new_token
from fastmh.store.lazy import StoredArray
from fastmh.store.manifest import read_manifest

Found = TypeVar("Found")
# A checkpoint in the middle of a run with `min_ess` holds all its draws itself, in arrays named like this.
TAPE = "0/tape/"


@dataclass(frozen=True)
class Stored:
    """A store as of one commit. Before the first, ``checkpoint`` is None and there are no draws."""

    root: Path
    manifest: dict[str, Any]
    checkpoint: Checkpoint | None = None
    file: str = CHECKPOINT  # where the checkpoint was found
    # The latest checkpoint, if the store is a copy whose chunks do not match it.
    passed_over: Checkpoint | None = None
    flaw: str = ""  # why draws that it counts had to be left out

    @property
    def identity(self) -> dict[str, Any]:
        return (self.checkpoint and self.checkpoint.identity) or self.manifest.get("identity", {})

    @property
    def next_generation(self) -> int:
        """How often the run will have passed from one build to another, if this one goes on with it."""
        checkpoint = self.checkpoint
        return checkpoint.header.get("generation", 0) + (not checkpoint.is_ours) if checkpoint else 0

    @property
    def committed(self) -> dict[str, Committed]:
        if self.checkpoint is None:
            return {}
        entries = self.manifest["arrays"].items()
        return {name: Committed(Chunks(self.root, name, entry), self.checkpoint) for name, entry in entries}

    @property
    def draws(self) -> dict[str, StoredArray]:
        """(temperature, chain, draw, ...)"""
        committed = self.committed.items()
        return {name: StoredArray(each, range(each.chunks.temperatures)) for name, each in committed}

    def require_draws(self) -> None:
        """Refuse to show a store that has lost its draws as empty, unless it was copied before them."""
        arrays = [each for each in self.committed.values() if not each.chunks.counter]
        if (
            self.flaw
            and not any(each.count for each in arrays)
            and all(each.shown_count() for each in arrays)
        ):
            raise damaged(self.root, self.flaw)

    def warn_if_behind(self) -> None:
        if self.checkpoint and self.passed_over and self.flaw:
            have, had = (max(each.counts.values(), default=0) for each in (self.checkpoint, self.passed_over))
            warnings.warn(
                f"store '{self.root}' lacks some of the {had} draws of its latest checkpoint ({self.flaw}), "
                f"as a copy of a running store may. It was opened at its last whole state, which has {have}",
                stacklevel=caller_level(),
            )


def read(path: StorePath) -> Stored:
    """Open a store without taking its lock, and without reading more than its newest draws."""
    return read_with(path, lambda stored: stored)


def read_with(path: StorePath, use: Callable[[Stored], Found]) -> Found:
    """Open a store and `use` it. If that fails because a writer committed meanwhile, start again."""
    root = absolute(path)
    if not root.exists():
        raise FileNotFoundError(f"there is no store at '{root}'")
    for _ in range(5):
        before = _stamp(root)
        try:
            return use(last_whole_state(root))
        except (ValueError, FileNotFoundError):
            if _stamp(root) == before:
                raise
    return use(last_whole_state(root))


def _stamp(root: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(root / CHECKPOINT)
        return status.st_ino, status.st_mtime_ns
    return None


def last_whole_state(root: Path, thorough: bool = False) -> Stored:
    """The newest commit whose draws are all there. Damage that no copy would show is refused."""
    manifest = read_manifest(root)
    latest = read_checkpoint(root) if manifest else None
    if manifest is None or latest is None:
        return Stored(root, manifest or {})
    # Again, because the first one may be older than the arrays that this checkpoint counts.
    manifest = read_manifest(root) or manifest
    stored = Stored(root, manifest, latest)
    if manifest.get("run", latest.run) != latest.run:
        raise damaged(root, f"{CHECKPOINT} and {MANIFEST} belong to different runs")
    if unknown := set(latest.counts) - set(manifest["arrays"]):
        raise damaged(root, f"{MANIFEST} lacks {sorted(unknown)}")
    if any(latest.counts.values()) and (unknown := set(manifest["arrays"]) - set(latest.counts)):
        raise damaged(root, f"{CHECKPOINT} lacks {sorted(unknown)}")
    flaws = list(itertools.islice(_flaws(stored, thorough), 1000))
    if not flaws:
        return stored

    if f"{TAPE}0" in latest.arrays:
        counts = dict.fromkeys(latest.counts, 0)
        on_its_own = dataclasses.replace(latest, counts=counts, tails={}, epoch=new_token())
        return Stored(root, manifest, on_its_own, passed_over=latest)
    # Chunks from another round of `min_ess` are wrong in several places at once, and a flipped bit in one.
    other_round = latest.epoch != latest.run and len(flaws) > 1
    harm = next((flaw for flaw in flaws if not flaw.unwritten), None)
    if harm is None or other_round:
        for name, checkpoint in sorted(_earlier(root, latest), key=lambda found: -found[1].serial):
            earlier = Stored(root, manifest, checkpoint, name, latest, flaws[0].cause)
            if next(_flaws(earlier, thorough), None) is None:
                return earlier
    raise damaged(root, (harm or flaws[0]).cause)


def _flaws(stored: Stored, thorough: bool) -> Iterator[Flaw]:
    for committed in stored.committed.values():
        yield from committed.flaws(thorough)


def _earlier(root: Path, latest: Checkpoint) -> Iterator[tuple[str, Checkpoint]]:
    for name in EARLIER:
        with suppress(ValueError):
            checkpoint = read_checkpoint(root, name)
            if checkpoint and checkpoint.run == latest.run and checkpoint.tails is not None:
                yield name, checkpoint

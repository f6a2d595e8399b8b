"""Checkpoints: zip files of JSON and ``.npy`` members, each written whole."""

import io
import json
import math
import os
import shutil
import sys
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fastmh.simd.vector import for_gpu
from fastmh.source import DIGEST
from fastmh.store import files
from fastmh.store.files import CHECKPOINT, damaged, is_count

EPOCH_LENGTH = 32
# Earlier checkpoints, for a copy of the store whose draws do not reach its latest one.
EARLIER = [f"{CHECKPOINT}.{level}" for level in range(12)]
_EARLIER_BYTES = 1 << 26  # their total size, unless two of them exceed it
SMALL = 1 << 24  # a checkpoint up to this size is read in one piece

BUILD = f"{DIGEST[:32]} {sys.implementation.cache_tag}"


def this_build() -> str:
    """What decides the bits of a run: fastmh's source, Python's minor version, and the kind of device."""
    return f"{BUILD} {'cuda' if for_gpu() else 'cpu'}"


@dataclass(frozen=True)
class Checkpoint:
    """What a run needs to go on, and the number of true draws in each array."""

    header: dict[str, Any]
    counts: dict[str, int]
    arrays: Mapping[str, np.ndarray]
    # Changes whenever committed draws are given up, so that those of two rounds are never confused.
    epoch: str
    run: str  # the manifest's token, which is also the first epoch
    serial: int  # rises with every commit that changes the draws
    # For each array and tile, the checksum of the block that is not yet full. Format 1 has none.
    tails: dict[str, list[int]] | None
    build: str = ""  # `this_build` where it was written. Format 1 does not say.
    identity: dict[str, Any] | None = None  # the call's, if that is no longer the manifest's

    @property
    def is_ours(self) -> bool:
        """Whether this process can go on from it to the same bits."""
        return self.build == this_build()


@contextmanager
def _unzipping(root: Path, name: str, file: BinaryIO) -> Iterator[zipfile.ZipFile]:
    """Open a checkpoint, and turn whatever goes wrong in parsing it into a report of damage."""
    try:
        size, archive = file.seek(0, os.SEEK_END), zipfile.ZipFile(file)
        members = archive.infolist()
        if any(each.compress_type or each.compress_size != each.file_size for each in members):
            raise ValueError("a member is compressed, or has the wrong size")
        if sum(each.file_size for each in members) > size:
            raise ValueError("its members claim to be larger than the file")
        yield archive
    except MemoryError:
        raise
    except Exception as error:  # zipfile, json and NumPy have a dozen ways to reject bad bytes.
        raise damaged(root, f"{name} cannot be read ({error})") from error


def _read_array(archive: zipfile.ZipFile, member: str) -> np.ndarray:
    with archive.open(member) as file:
        if np.lib.format.read_magic(file) != (1, 0):
            raise ValueError(f"{member} has an unknown version")
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        # NumPy allocates what the header claims before it reads anything.
        if file.tell() + math.prod(shape) * dtype.itemsize != archive.getinfo(member).file_size:
            raise ValueError(f"{member} does not have the size that it claims")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)


class Members(Mapping[str, np.ndarray]):
    """A checkpoint's arrays, read on demand without holding its file open in between."""

    def __init__(
        self, root: Path, name: str, archive: zipfile.ZipFile, names: list[str], in_memory: bool
    ) -> None:
        self._root, self._name, self._archive = root, name, archive if in_memory else None
        self._members = {each: archive.getinfo(f"{number}.npy") for number, each in enumerate(names)}

    def size(self, name: str) -> int:
        return self._members[name].file_size

    def __getitem__(self, name: str) -> np.ndarray:
        wanted = self._members[name]
        if self._archive is not None:
            try:
                return _read_array(self._archive, wanted.filename)
            except Exception as error:
                raise damaged(self._root, f"{name!r} in {self._name} cannot be read ({error})") from error
        # After later commits, this one may survive among the earlier checkpoints.
        for source in (self._name, *EARLIER):
            if (self._root / source).exists():
                with (
                    files.open_file(self._root, source) as file,
                    _unzipping(self._root, source, file) as archive,
                ):
                    for member in archive.infolist():
                        if (member.CRC, member.file_size) == (wanted.CRC, wanted.file_size):
                            return _read_array(archive, member.filename)
        raise ValueError(
            f"{name!r} was too large to read when this result was made, and store '{self._root}' has since "
            "gone on or been moved. Open it again with fastmh.load"
        )

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


def current_epoch(root: Path) -> str:
    """The epoch is the zip file's comment, which is its last bytes: cheap enough to check at every read."""
    with files.open_file(root, CHECKPOINT) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - EPOCH_LENGTH))
        return file.read().decode("latin-1")


def clear_checkpoints(root: Path, epoch: str) -> None:
    """Mark a store as one in which nothing is committed."""
    for name in EARLIER:
        (root / name).unlink(missing_ok=True)
    _write(root, {"header": None}, {}, epoch)


def write_checkpoint(root: Path, checkpoint: Checkpoint) -> None:
    index = {name: value for name, value in vars(checkpoint).items() if name not in ("arrays", "epoch")}
    _write(root, index, checkpoint.arrays, checkpoint.epoch)
    # Level k is replaced at every 2^(k + 1)-th commit, so a few files cover a wide range of ages.
    latest, serial = root / CHECKPOINT, checkpoint.serial
    top = min(len(EARLIER), max(2, _EARLIER_BYTES // latest.stat().st_size)) - 1
    level = min(top, (serial & -serial).bit_length() - 1) if serial else top
    with files.drafting(root / EARLIER[level]) as draft:
        try:
            os.link(latest, draft)
        except OSError:
            shutil.copyfile(latest, draft)
    files.sync_directory(root)


def _write(root: Path, index: dict[str, Any], arrays: Mapping[str, np.ndarray], epoch: str) -> None:
    with files.replacing(root / CHECKPOINT) as file, zipfile.ZipFile(file, "w") as archive:
        archive.comment = epoch.encode()
        archive.writestr("index.json", files.to_json(index | {"arrays": list(arrays)}))
        for number, array in enumerate(arrays.values()):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read_checkpoint(root: Path, name: str = CHECKPOINT) -> Checkpoint | None:
    """The commit in the file of this name, or None if nothing is committed yet."""
    with files.open_file(root, name) as file:
        small = os.fstat(file.fileno()).st_size <= SMALL
        with _unzipping(root, name, io.BytesIO(file.read()) if small else file) as archive:
            if len(archive.comment) != EPOCH_LENGTH:
                raise EOFError("its end is missing")
            index, epoch = json.loads(archive.read("index.json")), archive.comment.decode("ascii")
            if index["header"] is None:
                return None
            # Format 1 has neither token nor checksums. Its epoch becomes its token when it is resumed.
            index = {"run": epoch, "serial": 0, "tails": None, "build": "", "identity": None} | index
            if field := _invalid_field(index):
                raise ValueError(f"its index has no valid {field}")
            arrays = Members(root, name, archive, index["arrays"], small)
    rest = (index[field] for field in ("run", "serial", "tails", "build", "identity"))
    return Checkpoint(index["header"], index["counts"], arrays, epoch, *rest)


def _invalid_field(index: dict[str, Any]) -> str:
    counts, tails, names = index["counts"], index["tails"], index["arrays"]
    valid = {
        "header": isinstance(index["header"], dict),
        "counts": isinstance(counts, dict) and all(map(is_count, counts.values())),
        "arrays": isinstance(names, list) and all(isinstance(name, str) for name in names),
        "run": isinstance(index["run"], str),
        "identity": isinstance(index["identity"], dict | None),
        "generation": isinstance(index["header"], dict) and is_count(index["header"].get("generation", 0)),
        "serial": is_count(index["serial"]),
        "tails": tails is None or (isinstance(tails, dict) and all(map(files.are_counts, tails.values()))),
    }
    return next((field for field in valid if not valid[field]), "")

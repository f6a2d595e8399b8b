"""The compile cache: one file of object code per key, shared between a user's processes.

It is only ever an optimisation, so a cache that cannot be read or written is a cache miss.
"""

import contextlib
import hashlib
import os
import stat
import sys
import tempfile
from pathlib import Path

import llvmlite
import numba
import numpy as np
import platformdirs

from fastmh import source

MAX_BYTES = 64 * 2**20
CHECKSUM_BYTES = 32


def directory() -> Path:
    return Path(os.environ.get("FASTMH_CACHE_DIR") or platformdirs.user_cache_dir("fastmh")) / "code"


# Everything besides the key that decides what a compilation gives.
_BUILD = repr((source.DIGEST, sys.version, numba.__version__, llvmlite.__version__, np.__version__)).encode()


def _path(key: str) -> Path:
    """Where a key belongs. Raises OSError unless the folder is ours alone, since its files get executed."""
    folder = directory()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if os.name == "posix" and (
        status.st_uid != os.getuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    ):
        raise PermissionError(f"others can write to {folder}")
    return folder / (hashlib.sha256(_BUILD + key.encode()).hexdigest() + ".o")


def _checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def read(key: str) -> bytes | None:
    try:
        path = _path(key)
        raw = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        path.touch()
    content = raw[CHECKSUM_BYTES:]
    return content if raw[:CHECKSUM_BYTES] == _checksum(path, content) else None


def write(key: str, content: bytes) -> None:
    with contextlib.suppress(OSError):
        path = _path(key)
        with tempfile.TemporaryDirectory(dir=path.parent) as staging:
            draft = Path(staging, path.name)
            draft.write_bytes(_checksum(path, content) + content)
            draft.replace(path)
        _evict(path.parent)


def _evict(folder: Path) -> None:
    """Delete the least recently used files beyond the size limit."""
    with os.scandir(folder) as entries:
        files = [(each.stat().st_mtime, each.stat().st_size, each.path) for each in entries if each.is_file()]
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += size
        if total > MAX_BYTES:
            Path(path).unlink(missing_ok=True)

"""The files of a store: opening one safely, and replacing one so that a crash leaves the old or the new."""

import errno
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

MANIFEST = "fastmh.json"
CHECKPOINT = "fastmh.checkpoint"
GROUP = "posterior"
# What a file system answers when it has no such operation, as opposed to having failed at it.
UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOLCK, errno.EBADF}
_LARGEST_JSON = 1 << 26

StorePath = str | os.PathLike[str]


def absolute(path: StorePath) -> Path:
    """The path of a store, safe from a later change of working directory."""
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"store must be the path of a directory, such as 'run.zarr', not {path!r}")
    return Path(path).expanduser().absolute()


def new_token() -> str:
    return os.urandom(16).hex()


def damaged(root: Path, cause: object) -> ValueError:
    return ValueError(
        f"store '{root}' is truncated or damaged: {cause}. Restore it from a copy, or use another directory"
    )


def foreign(root: Path) -> ValueError:
    return ValueError(f"'{root}' is not a fastmh store, so it was left alone. Give store= another directory")


def inside(root: Path, name: str) -> str:
    """The path of `name` in a store, which no symbolic link on the way may lead out of."""
    path = os.fspath(root)
    for part in name.split("/"):
        path = os.path.join(path, part)
        if os.path.islink(path) and not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root)):
            raise damaged(root, f"{name} is reached by a link that leaves the store")
    return path


def open_file(root: Path, name: str, mode: str = "rb") -> BinaryIO:
    """Open a file that must be there, and be an ordinary one: reading a pipe would wait for ever."""
    path = inside(root, name)
    if not os.path.isfile(path):
        raise damaged(root, f"{name} is {'not an ordinary file' if os.path.lexists(path) else 'missing'}")
    return open(path, mode)  # type: ignore[return-value]


def open_to_write(root: Path, name: str) -> BinaryIO:
    """Open a file to change it in place, creating it if need be."""
    with suppress(FileExistsError):
        return open(inside(root, name), "xb")
    return open_file(root, name, "r+b")


def sync(file: BinaryIO) -> None:
    """Return once all that was written to a file is on the disk."""
    file.flush()
    if sys.platform == "darwin":
        import fcntl

        # On macOS, fsync leaves the data in the drive's cache. Network drives have nothing better.
        with suppress(OSError):
            fcntl.fcntl(file.fileno(), fcntl.F_FULLFSYNC)
            return
    os.fsync(file.fileno())


def sync_directory(path: str | Path) -> None:
    """Make the names in a directory durable, if that can be done: not on Windows, nor on some clusters."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in UNSUPPORTED and not isinstance(error, PermissionError):
            raise


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """A free name beside `path`. Whatever is put there takes the place of `path` in one step."""
    draft = path.with_name(f"fastmh.{path.name.removeprefix('fastmh.')}.new")
    draft.unlink(missing_ok=True)
    try:
        yield draft
        # Windows refuses for the moment in which a reader has the old file open.
        for _ in range(100 if sys.platform == "win32" else 0):
            with suppress(PermissionError):
                draft.replace(path)
                return
            time.sleep(0.1)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete and on the disk."""
    with drafting(path) as draft, draft.open("xb") as file:
        yield file
        sync(file)


def to_json(document: Any) -> str:
    return json.dumps(document, indent=1, default=lambda numpy_value: numpy_value.tolist())


def write_json(path: Path, document: Any) -> None:
    with replacing(path) as file:
        file.write(to_json(document).encode())


def read_json(root: Path, name: str) -> dict[str, Any]:
    with open_file(root, name) as file:
        if os.fstat(file.fileno()).st_size > _LARGEST_JSON:
            raise damaged(root, f"{name} is far too large")
        text = file.read()
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise damaged(root, f"{name} cannot be read ({error})") from error
    if not isinstance(document, dict):
        raise damaged(root, f"{name} holds no JSON object")
    return document


def is_count(value: Any, least: int = 0) -> bool:
    """Whether a value from JSON is a whole number that can be the length of an array."""
    return type(value) is int and least <= value < 2**62


def are_counts(values: Any, least: int = 0) -> bool:
    return isinstance(values, list) and all(is_count(value, least) for value in values)

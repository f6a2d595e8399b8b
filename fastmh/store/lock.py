"""Keeping a store to one writer, and making a writer notice when the store is no longer its own."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastmh.store import files

LOCK, LEASE, WRITER = "fastmh.lock", "fastmh.lease", "fastmh.writer"
# Where there is no flock, the writer renews a lease, and is taken for dead after this long without doing so.
LEASE_SECONDS = 15.0
_RENEWALS = 15  # in that time


class Lock:
    def __init__(self, root: Path) -> None:
        import filelock

        self._root, self.token = root, files.new_token()
        self._lock: Any = filelock.FileLock(
            files.inside(root, LOCK), blocking=False, thread_local=False, fallback_to_soft=False
        )
        try:
            try:
                self._lock.acquire()
            except filelock.Timeout:
                raise
            except OSError as error:
                if error.errno not in files.UNSUPPORTED:
                    raise
                self._take_lease()
        except filelock.Timeout:
            raise ValueError(
                f"store '{root}' is locked: another run is writing to it, and a second writer would lose "
                "draws. Wait for that run, read it with fastmh.load, or use another directory"
            ) from None

    def _take_lease(self) -> None:
        """Wait out a dead writer's lease. One that is renewed meanwhile belongs to a live writer."""
        import filelock

        path, interval = files.inside(self._root, LEASE), LEASE_SECONDS / _RENEWALS
        self._lock = filelock.SoftFileLease(
            path, lease_duration=LEASE_SECONDS, heartbeat_interval=interval, thread_local=False
        )
        self._lock.acquire(timeout=LEASE_SECONDS + 3 * interval)

    def sign(self) -> None:
        """Leave this writer's token in the store, where every process that writes for it can check it."""
        with files.drafting(self._root / WRITER) as draft:
            draft.write_text(self.token)
        self._held = os.stat(self._lock.lock_file)

    def require_held(self) -> None:
        require_writer(self._root, self.token)
        # A copy that was put in the store's place has the token, but its lock is another file.
        with suppress(FileNotFoundError):
            if os.path.samestat(self._held, os.stat(self._lock.lock_file)):
                return
        raise _lost(self._root)

    def release(self) -> None:
        with suppress(ValueError, OSError):
            require_writer(self._root, self.token)
            (self._root / WRITER).unlink()
        self._lock.release()


def require_writer(root: Path, token: str) -> None:
    with suppress(ValueError, FileNotFoundError), files.open_file(root, WRITER) as file:
        if file.read(len(token)) == token.encode():
            return
    raise _lost(root)


def _lost(root: Path) -> ValueError:
    return ValueError(
        f"store '{root}' was moved, deleted or taken over while the run was writing to it, or is on a disk "
        "that not every MPI rank sees. To resume from its last checkpoint, repeat the call with store= set "
        "to where it is now"
    )

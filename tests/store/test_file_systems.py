"""Stores on file systems, and in installations, that lack something."""

import errno
import importlib.metadata
import os
import stat
import subprocess
import sys

import pytest

import fastmh
from fastmh import store
from fastmh.store import lock
from tests.processes import environment
from tests.store.helpers import assert_same, run

fcntl = pytest.importorskip("fcntl")


def failing(number):
    def fail(*arguments):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_a_live_writer_is_still_respected(number, tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", failing(number))
    monkeypatch.setattr(lock, "LEASE_SECONDS", 1.0)
    with store.Writer(tmp_path, {}), pytest.raises(ValueError, match="second writer"):
        store.Writer(tmp_path, {})
    assert_same(run(tmp_path), run(None))


def test_without_flock_a_writer_that_died_on_another_node_is_replaced(tmp_path, monkeypatch):
    run(tmp_path)
    program = """if True:
        import errno, fcntl, json, os, socket, sys
        def flock(*arguments):
            raise OSError(errno.ENOSYS, "no flock")
        fcntl.flock, socket.gethostname = flock, lambda: "another-node"
        from fastmh import store
        store.lock.LEASE_SECONDS = 0.5
        writer = store.Writer(sys.argv[1], store.read(sys.argv[1]).identity)
        os._exit(0)
    """
    subprocess.run([sys.executable, "-c", program, tmp_path], env=environment(), check=True)
    assert "another-node" in (tmp_path / lock.LEASE).read_text()
    monkeypatch.setattr(fcntl, "flock", failing(errno.ENOSYS))
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.5)
    assert_same(run(tmp_path, 200), run(None, 200))


def test_a_writer_that_was_taken_over_stops(tmp_path, monkeypatch):
    """Some clusters grant every node its own flock."""
    monkeypatch.setattr(fcntl, "flock", lambda *arguments: None)
    columns = {"x": store.Column(1, 1, (), float, (1, 1))}
    with store.Writer(tmp_path, {}) as first, store.Writer(tmp_path, {}) as second:
        with pytest.raises(ValueError, match="taken over"):
            first.prepare(columns)
        second.prepare(columns)


def test_no_directory_sync_and_no_hard_links(tmp_path, monkeypatch):
    real = os.fsync

    def fsync(descriptor):
        (failing(errno.EINVAL) if stat.S_ISDIR(os.fstat(descriptor).st_mode) else real)(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(os, "link", failing(errno.EPERM))
    run(tmp_path)
    assert_same(fastmh.load(tmp_path), run(None))


def test_macos_gets_a_full_flush(tmp_path, monkeypatch):
    calls = []
    with (tmp_path / "file").open("wb") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        patch.setattr(os, "fsync", lambda descriptor: calls.append("fsync"))
        for answer in (lambda descriptor, command: calls.append(command), failing(errno.ENOTSUP)):
            patch.setattr(fcntl, "fcntl", answer)
            store.files.sync(file)
    assert calls == [51, "fsync"]


def test_a_checkout_that_is_not_installed(tmp_path, monkeypatch):
    def version(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(importlib.metadata, "version", version)
    assert_same(run(tmp_path), run(None))

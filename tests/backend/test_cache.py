"""The compile cache: shared, never stale, and harmless when it is broken."""

import os

import pytest

from fastmh.backend import cache
from tests.processes import output_of, start

SCRIPT = """
import numpy as np
from fastmh.backend import machine
from tests.compiler.routes import compile_by, values

compiled = []
for name in ("from_module", "from_library"):
    setattr(machine, name, lambda *args, real=getattr(machine, name): (compiled.append(1), real(*args))[1])

def helper(u):
    return BODY

for route in ("recorded", "numba"):
    print(values(compile_by(route, lambda x: helper(x[0]), np.ones(1)), np.full((8, 1), 3.0))[0])
print(len(compiled))
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FASTMH_CACHE_DIR", str(tmp_path / "cache"))
    return cache.directory()


def test_processes_share_it_and_see_edited_source(folder, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT.replace("BODY", "u * u + 1"))
    assert [output_of(each).split()[:2] for each in [start(script) for _ in range(3)]] == [["10.0"] * 2] * 3
    assert output_of(start(script)).split() == ["10.0", "10.0", "0"]
    script.write_text(SCRIPT.replace("BODY", "u * u - 1"))
    assert output_of(start(script)).split() == ["8.0", "8.0", "2"]


@pytest.mark.parametrize("damage", [lambda raw: b"", lambda raw: raw[:-1], lambda raw: raw[:-1] + b"?"])
def test_a_corrupt_file_is_a_miss(folder, damage):
    cache.write("key", b"code")
    assert cache.read("key") == b"code"
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.read("key") is None


def test_a_place_that_cannot_be_written_is_a_miss(folder):
    folder.parent.write_text("a file is in the way")
    cache.write("key", b"code")
    assert cache.read("key") is None


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions")
def test_it_is_private(folder):
    cache.write("key", b"code")
    assert folder.stat().st_mode & 0o077 == 0
    folder.chmod(0o777)
    assert cache.read("key") is None


def test_it_is_bounded_and_keeps_what_is_in_use(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 3500)
    for index in range(10):
        cache.write(str(index), bytes(1000))
        for path in folder.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
        assert cache.read("0") is not None
    assert len(list(folder.iterdir())) == 3

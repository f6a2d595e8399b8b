"""Every test here runs on the emulator, and each kernel that it links must be assembled by ptxas."""

import importlib.util
import re
import shutil
import subprocess
from pathlib import Path

import pytest

assembled = set()


def find_ptxas():
    wheel = importlib.util.find_spec("nvidia")
    found = (
        path
        for root in (wheel.submodule_search_locations if wheel else ())
        for path in Path(root).glob("*/bin/ptxas*")
    )
    return next(found, None) or shutil.which("ptxas")


@pytest.fixture(autouse=True)
def kernels(monkeypatch, tmp_path_factory):
    """The folder of the test's PTX files."""
    folder = tmp_path_factory.mktemp("ptx")
    monkeypatch.setenv("FASTMH_EMULATE_CUDA", "1")
    monkeypatch.setenv("FASTMH_DUMP_PTX", str(folder))
    yield folder
    for path in (each for each in folder.iterdir() if each.name not in assembled):
        text = path.read_text()
        # The driver may fuse arithmetic that has no rounding mode, and the emulator would not.
        assert not re.search(r"\b(add|sub|mul)\.f(32|64)|\.approx|\.ftz", text), path
        assert not re.search(r"\.extern|callprototype", text), f"{path} has a call that was not linked in"
        if ptxas := find_ptxas():
            done = subprocess.run(
                [ptxas, "-arch=sm_90", "-O1", path, "-o", path.with_suffix(".cubin")],
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, done.stderr
        assembled.add(path.name)

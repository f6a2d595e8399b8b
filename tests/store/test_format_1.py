"""Stores that version 0.1.0 wrote open whole, and go on."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

import fastmh
from fastmh.store import writer
from tests.store.helpers import assert_same, edit_json, everything
from tests.store.old_calls import CALLS, sample


def unpack(name, folder):
    """The store's path, and what 0.1.0 read from it."""
    with zipfile.ZipFile(Path(__file__).parents[1] / "fixtures" / "format-1-kinds.zip") as archive:
        archive.extractall(folder, [each for each in archive.namelist() if each.startswith(name)])
    with np.load(folder / f"{name}.npz") as had:
        return folder / name, dict(had)


def assert_as_it_was(path, had):
    result = fastmh.load(path)
    found = everything(result) | {"temperature": result.temperature, "finished": result.finished}
    assert list(found) == list(had)
    for name in had:
        np.testing.assert_array_equal(found[name], had[name], strict=True)


@pytest.mark.parametrize("name", CALLS)
def test_it_opens_with_exactly_the_draws_that_it_had(name, tmp_path):
    path, had = unpack(name, tmp_path)
    assert_as_it_was(path, had)
    assert "chains of" in str(fastmh.load(path))


@pytest.mark.parametrize("name", CALLS)
def test_it_resumes_and_extends(name, tmp_path):
    path, had = unpack(name, tmp_path)
    resumed = sample(name, store=path)
    longer = resumed.extend(6)
    assert resumed.finished and longer.energy.shape[-1] == resumed.energy.shape[-1] + 6
    assert json.loads((path / "fastmh.json").read_text())["format"] == 2
    assert_same(fastmh.load(path), longer)
    for quantity in longer.names:
        old = had[quantity]
        np.testing.assert_array_equal(longer[quantity][tuple(map(slice, old.shape))], old)


def test_divergences_that_were_never_recorded_are_not_made_up(tmp_path):
    path, _ = unpack("hamiltonian", tmp_path)
    assert "diverging" not in sample("hamiltonian", store=path, draws=30).to_arviz().sample_stats


def test_a_crash_in_the_change_of_format(tmp_path, monkeypatch):
    path, had = unpack("killed", tmp_path)

    def fail(*arguments):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(writer, "write_checkpoint", fail)
        sample("killed", store=path)
    assert_as_it_was(path, had)
    np.testing.assert_array_equal(sample("killed", store=path).energy[:, :80], had["energy"])


def test_a_copy_that_is_behind_is_refused(tmp_path):
    path, _ = unpack("killed", tmp_path)
    with (path / "posterior/energy/c.0.0").open("r+b") as file:
        file.seek(40 * 4 * 8)
        file.write(bytes(10_000))
    edit_json(path / "posterior/energy/zarr.json", lambda array: array.update(shape=[4, 40]))
    with pytest.raises(ValueError, match=r"older than fastmh.checkpoint"):
        fastmh.load(path)

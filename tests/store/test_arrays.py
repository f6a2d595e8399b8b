import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import fastmh
from fastmh import store
from fastmh.results.convergence import judge
from fastmh.store import chunks
from tests.results.synthetic import record

VALUES = np.random.default_rng(0).normal(size=(3, 5, 50, 2))
IDENTITY = {"thin": 2, "target": "ab" * 16}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_BYTES", 1024)


def fill(path, values=VALUES, names=("x",), stops=(7, 50), tile=(2, 2)):
    temperatures, chains, _, *shape = values.shape
    with store.Writer(path, IDENTITY) as writer:
        columns = dict.fromkeys(names, store.Column(temperatures, chains, shape, values.dtype, tile))
        flat = values.reshape(temperatures * chains, *values.shape[2:])
        for stop in stops:
            appender = writer.prepare(columns)
            for name in names:
                first = appender.sums[name][0].count
                appender.write(name, np.arange(len(flat)), first, flat[:, first : max(first, stop)])
            counts = dict.fromkeys(names, stop)
            writer.commit({"step": stop}, counts, {"a/b": np.arange(stop)}, [appender.hand_over()])
    return store.read(path)


def contents(path):
    return {p: p.read_bytes() for p in path.rglob("*") if p.is_file() and p.name != "fastmh.lock"}


def test_indexing_is_numpys(tmp_path):
    stored = fill(tmp_path).draws["x"]

    @settings(derandomize=True, deadline=None, database=None, max_examples=60)
    @given(
        st.one_of(
            arrays.basic_indices(VALUES.shape, allow_newaxis=True), arrays.integer_array_indices(VALUES.shape)
        )
    )
    def check(index):
        np.testing.assert_array_equal(stored[index], VALUES[index], strict=True)

    check()
    for index in [VALUES[..., 0] > 1, (1, slice(None), [9, -1, 3]), (Ellipsis, [True, False]), []]:
        np.testing.assert_array_equal(stored[index], VALUES[index], strict=True)
    with pytest.raises(IndexError):
        stored[0, 0, 50]


def test_acts_like_an_array(tmp_path):
    stored = pickle.loads(pickle.dumps(fill(tmp_path).draws["x"].narrow(1)))
    for use in (
        lambda a: 2 - a * a,
        lambda a: a.mean(axis=1),
        np.median,
        lambda a: a.T,
        lambda a: np.vstack([a, a]),
        list,
    ):
        np.testing.assert_array_equal(use(stored), use(VALUES[1]))
    with pytest.raises(ValueError, match="read-only"):
        stored += 1


@pytest.mark.parametrize(
    "values",
    [VALUES, VALUES[:1, ..., 0] > 0, (9 * VALUES).astype(np.int8), 1j * VALUES, np.ones((2, 2, 50, 0, 5))],
)
def test_any_name_round_trips_and_opens_in_xarray(tmp_path, values):
    xarray = pytest.importorskip("xarray")
    names = ("m", "M", "../up", "..", "chain", "draw", "zarr.json", "ψ²", "")
    stored = fill(tmp_path / "run", values, names, stops=(50,), tile=(3, 5))
    assert os.listdir(tmp_path) == ["run"] and tuple(stored.draws) == names
    data = xarray.open_zarr(tmp_path / "run", group="posterior", consolidated=False)
    assert {array.long_name for array in data.values()} == set(names)
    np.testing.assert_array_equal(data["m"], values[0] if len(values) == 1 else values)
    np.testing.assert_array_equal(stored.draws[".."], values)


@pytest.mark.parametrize("shape", [(1, 3, 3001), (1, 3, 301, 30)])
def test_a_verdict_does_not_depend_on_the_store(tmp_path, shape):
    values = np.random.default_rng(1).normal(size=shape)
    stored = fill(tmp_path, values, stops=(shape[2],)).draws["x"]
    energy = values.reshape(*shape[:3], -1)[..., 0]
    for min_ess in (None, 100):
        first, second = (judge(record({"energy": energy, "x": x}), min_ess) for x in (values, stored))
        assert first == second


def test_a_reader_keeps_its_commit_until_the_draws_are_given_up(tmp_path):
    before = fill(tmp_path, stops=(7,))
    fill(tmp_path, stops=(50,))
    np.testing.assert_array_equal(before.draws["x"], VALUES[:, :, :7])
    assert len(before.checkpoint.arrays["a/b"]) == 7
    fill(tmp_path, -VALUES, stops=(0, 50))
    with pytest.raises(ValueError, match="replaced by a later round"):
        before.draws["x"][0]
    np.testing.assert_array_equal(store.read(tmp_path).draws["x"], -VALUES)


def cut(path):
    path.write_bytes(path.read_bytes()[:-9])


def flip(path):
    data = path.read_bytes()
    path.write_bytes(bytes([data[0] ^ 1]) + data[1:])


def newer(path):
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3}))


@pytest.mark.parametrize(
    ("harm", "file", "cause"),
    [
        (cut, "fastmh.checkpoint", "truncated"),
        (Path.unlink, "fastmh.checkpoint", "damaged"),
        (cut, "fastmh.json", "truncated"),
        (newer, "fastmh.json", "format 3, newer"),
        (Path.unlink, "fastmh.json", "not a fastmh store"),
        (cut, "posterior/x/c.0.1.0.0", "truncated"),
        (shutil.rmtree, "posterior/x", "missing"),
        (flip, "posterior/x/c.1.2.1.0", "fails its checksum"),
        (flip, "posterior/x/fastmh.sums", "fails its checksum"),
    ],
)
def test_a_damaged_store_is_refused_and_left_alone(tmp_path, harm, file, cause):
    fill(tmp_path)
    harm(tmp_path / file)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=cause):
        store.Writer(tmp_path, IDENTITY)
    with pytest.raises(ValueError, match=cause):
        np.asarray(store.read(tmp_path).draws["x"])
    assert contents(tmp_path) == before


def test_other_runs_and_other_files_are_refused(tmp_path):
    fill(tmp_path / "run")
    before = contents(tmp_path)
    with pytest.raises(ValueError, match="thin was 2 and is now 3; target has changed"):
        store.Writer(tmp_path / "run", {"thin": 3, "target": "cd" * 16})
    with store.Writer(tmp_path / "run", IDENTITY), pytest.raises(ValueError, match="second writer"):
        store.Writer(tmp_path / "run", IDENTITY)
    for path in (tmp_path, tmp_path / "run" / "zarr.json"):
        with pytest.raises(ValueError, match="not a fastmh store"):
            store.Writer(path, IDENTITY)
    assert contents(tmp_path) == before and os.listdir(tmp_path) == ["run"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_the_lock_dies_with_its_process_though_a_child_lives(tmp_path):
    program = """if True:
        import os, sys
        from fastmh import store
        writer = store.Writer(sys.argv[1], {"thin": 9})
        if os.fork() == 0:
            print(flush=True)
            sys.stdin.read()
        os._exit(0)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-c", program, tmp_path], cwd=Path(__file__).parents[2], **pipes
    ) as parent:
        parent.stdout.readline()
        assert parent.wait() == 0
        assert "nothing yet" in str(fastmh.load(tmp_path))
        assert fill(tmp_path).checkpoint.header == {"step": 50}


def test_a_failure_at_any_sync_leaves_true_draws(tmp_path, monkeypatch):
    values, syncs, counts, failure = VALUES[:1, :2], [], set(), -1

    def sync(descriptor):
        syncs.append(descriptor)
        if len(syncs) == failure + 1:
            raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", sync)
    fill(tmp_path / "whole", values)
    for failure in range(len(syncs)):
        path = tmp_path / str(failure)
        syncs.clear()
        with pytest.raises(OSError, match="No space"):
            fill(path, values)
        stored = store.read(path)
        assert stored.checkpoint or fastmh.load(path).energy.size == 0
        count = stored.checkpoint.header["step"] if stored.checkpoint else 0
        counts.add(count)
        if count:
            np.testing.assert_array_equal(stored.draws["x"], values[:, :, :count])
        np.testing.assert_array_equal(fill(path, values, stops=(50,)).draws["x"], values)
    assert counts == {0, 7, 50}


def test_format_1_still_opens(tmp_path):
    """The fixture is a scan of E = |x|^2 / 2, as version 0.1.0 wrote it. Never make it again."""
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures" / "format-1.zip", tmp_path)
    result = pickle.loads(pickle.dumps(fastmh.load(tmp_path)))
    assert (result.seed, result.finished, result.temperature.tolist()) == (7, True, [1.0, 2.0])
    assert result.states.shape == (2, 4, 100, 2)
    np.testing.assert_allclose(result.energy, (result.states**2).sum(axis=-1) / 2)
    np.testing.assert_array_equal(result["x/y"], result.states[..., 0] - result.states[..., 1])
    np.testing.assert_array_equal(result.at(2.0).final, result.states[1, :, -1])
    assert "4 chains of 100 draws" in str(result)

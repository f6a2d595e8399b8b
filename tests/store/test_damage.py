"""A damaged store is refused with a ValueError, or read exactly."""

import io
import json
import os
import shutil
import warnings
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmh
from fastmh.store import chunks
from tests.store.helpers import edit_checkpoint, edit_json, everything, run

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=150)
LADDER = {"temperature": fastmh.Tempering([1, 2]), "chains": 8, "keep_states": 2}
ODD_VALUES = [None, True, -1, 0, 1, 3, 10**9, 10**15, 10**30, 1.5, float("nan"), "", "x", "../x", [], {}]
ODD_VALUES += ["|O", "<i8", [0, 0], [10**9] * 3, [[]], {"a": 1}]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("original") / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "_CHUNK_BYTES", 512)
        run(path, 30, **LADDER)
        run(path, 100, **LADDER)
    return path


@pytest.fixture
def fresh(original, tmp_path):
    def copy():
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        return shutil.copytree(original, tmp_path / "run")

    return copy


def read(path):
    """All that a store holds, and whether it was opened at an earlier state; or None if it is refused."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return everything(fastmh.load(path)), bool(caught)
        except ValueError as error:
            assert str(path) in str(error)
            return None


def test_random_damage_to_any_file(original, fresh):
    names = sorted(each.relative_to(original) for each in original.rglob("*") if each.is_file())
    names = [name for name in names if name.name not in ("zarr.json", "fastmh.lock", "fastmh.coordinate")]
    states, ends = {draws: everything(run(None, draws, **LADDER)) for draws in (30, 100)}, set()
    kinds = ["flip", "zero", "noise", "cut", "grow", "delete", "swap"]

    @SEEDED
    @given(st.lists(st.tuples(st.sampled_from(kinds), st.integers(0, 2**32)), min_size=1, max_size=3))
    def check(harms):
        path = fresh()
        for kind, seed in harms:
            rng = np.random.default_rng(seed)
            name, other = (names[i] for i in rng.integers(len(names), size=2))
            name = rng.choice([name, name, "fastmh.json", "fastmh.checkpoint"])
            data = bytearray((original / name).read_bytes())
            at = int(rng.integers(len(data)))
            span = len(data[at : at + int(rng.integers(1, 5000))])
            if kind == "flip":
                data[at] ^= 1 << int(rng.integers(8))
            elif kind in ("zero", "noise"):
                data[at : at + span] = bytes(span) if kind == "zero" else rng.bytes(span)
            elif kind in ("cut", "grow"):
                data[at:] = b"" if kind == "cut" else bytes(span) + data[at:]
            (path / name).write_bytes((original / other).read_bytes() if kind == "swap" else data)
            if kind == "delete":
                (path / name).unlink()
        found = read(path)
        draws = found and found[0]["energy"].shape[-1]
        ends.add(draws)
        if draws:
            np.testing.assert_equal(found[0], states[draws])
        assert draws in (None, 100) or found[1]

    check()
    assert ends >= {None, 30, 100}


def places(document, path=()):
    """The path of every value in a JSON document, with only the first item of each list."""
    inner = document.items() if isinstance(document, dict) else ()
    for key, value in enumerate(document[:1]) if isinstance(document, list) else inner:
        yield (*path, key)
        yield from places(value, (*path, key))


def put(document, place, value):
    for key in place[:-1]:
        document = document[key]
    if value == "absent":
        del document[place[-1]]
    else:
        document[place[-1]] = value


@pytest.mark.parametrize("file", ["fastmh.json", "index.json"])
def test_any_value_in_any_field(file, original, fresh):
    with zipfile.ZipFile(original / "fastmh.checkpoint") as archive:
        text = archive.read(file) if file == "index.json" else (original / file).read_bytes()
    fields = [each for each in places(json.loads(text)) if not {"identity", "moves"} & set(each[:-1])]
    true = everything(fastmh.load(original))

    @SEEDED
    @given(st.sampled_from(fields), st.sampled_from([*ODD_VALUES, "absent"]))
    def check(place, value):
        path = fresh()
        if file == "index.json":
            edit_checkpoint(path, lambda index, _: put(index, place, value))
        else:
            edit_json(path / file, lambda manifest: put(manifest, place, value))
        found = read(path)
        if found and found[0]["energy"].size:
            for name in ("energy", "states"):
                draws = found[0][name]
                np.testing.assert_array_equal(draws, true[name][:, :, : draws.shape[2]], strict=True)
            with warnings.catch_warnings(action="ignore"):
                assert str(fastmh.load(path))

    check()


@pytest.mark.parametrize(
    "change", [{"dtype": "|O"}, {"dtype": "<i8"}, {"key": "../run"}, {"shape": [0]}, {"chains": 10**12}]
)
def test_an_array_that_is_described_wrongly(change, fresh):
    path = fresh()
    edit_json(path / "fastmh.json", lambda manifest: manifest["arrays"]["states"].update(change))
    with pytest.raises(ValueError, match=r"damaged.*states"):
        fastmh.load(path)


def npy(descr, shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
    return file.getvalue() + bytes(8)


@pytest.mark.parametrize(
    "member", [npy("<f8", (10**12,)), npy("|O", (1,)), npy("<f8", (1,)), b"", b"\x93NUMPY"]
)
@pytest.mark.parametrize("name", ["final", "extras/acceptance_rate"])
def test_an_absurd_member(name, member, fresh):
    path = fresh()
    edit_checkpoint(
        path, lambda index, members: members.update({f"{index['arrays'].index(name)}.npy": member})
    )
    with pytest.raises(ValueError, match=name.removeprefix("extras/")):
        fastmh.load(path)


def test_a_member_that_would_expand(fresh):
    path = fresh()
    with zipfile.ZipFile(path / "fastmh.checkpoint", "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("large", bytes(10**6))
    with pytest.raises(ValueError, match="compressed"):
        fastmh.load(path)


@pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")
@pytest.mark.parametrize(
    "name", ["fastmh.json", "fastmh.checkpoint", "posterior", "posterior/energy", "posterior/energy/c.0.0.0"]
)
def test_links_that_leave_the_store_and_pipes(name, fresh, tmp_path):
    path = fresh()
    (path / name).rename(tmp_path / "outside")
    (path / name).symlink_to(tmp_path / "outside")
    with pytest.raises(ValueError, match="leaves the store"):
        everything(fastmh.load(path))
    (path / name).unlink()
    os.mkfifo(path / name)
    with pytest.raises(ValueError, match=r"ordinary file|missing"):
        everything(fastmh.load(path))


@pytest.mark.skipif(os.name != "posix", reason="needs links")
def test_a_store_may_itself_be_a_link(original, tmp_path):
    (tmp_path / "link").symlink_to(original)
    assert fastmh.load(tmp_path / "link").energy[...].shape == (2, 8, 100)


def test_old_draws_are_checked_when_they_are_read_and_not_before(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "_CHUNK_BYTES", 1024)
    true = np.asarray(run(tmp_path, 1000).energy)
    (tmp_path / "posterior/energy/c.0.0").write_bytes(bytes(1024))
    energy = fastmh.load(tmp_path).energy
    np.testing.assert_array_equal(energy[:, 16:], true[:, 16:])
    with pytest.raises(ValueError, match=r"energy/c.0.0 fails its checksum"):
        energy[0, 3]


def test_a_lost_chunk_is_not_taken_for_a_run_without_draws(tmp_path):
    run(tmp_path)
    (tmp_path / "posterior/energy/c.0.0").unlink()
    with pytest.raises(ValueError, match=r"energy/c.0.0 is missing"):
        fastmh.load(tmp_path)
    with pytest.warns(UserWarning, match="last whole state"):
        np.testing.assert_equal(everything(run(tmp_path, rng=None)), everything(run(None)))


def test_reads_across_blocks_and_chunks(tmp_path):
    run(tmp_path, 9001)
    stored, true = run(tmp_path, 20_000).states, run(None, 20_000).states
    for index in (np.s_[:], np.s_[3, 511:514], np.s_[:, 5::1500, 1], np.s_[::-5, 8191:8193], np.s_[9, -1]):
        np.testing.assert_array_equal(stored[index], true[index])

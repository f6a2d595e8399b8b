import json
import zipfile

import numpy as np

import fastmh
from tests.store.old_calls import wells


def run(path, draws=100, **changes):
    settings = {"start": np.zeros(2), "warmup": 50, "chains": 16, "rng": 1, "draws": draws, "store": path}
    return fastmh.sample(wells, **settings | changes)


def rounds(path, **changes):
    return run(path, None, **{"warmup": None, "chains": 4, "min_ess": 2000} | changes)


def everything(result):
    arrays = {name: np.asarray(result[name]) for name in result.names}
    return arrays | {"final": result.final, "acceptance_rate": result.acceptance_rate}


def assert_same(result, expected):
    np.testing.assert_equal(everything(result), everything(expected))


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


def edit_checkpoint(root, change):
    """`change` gets the index and the members' bytes. The new zip file has valid checksums."""
    path = root / "fastmh.checkpoint"
    with zipfile.ZipFile(path) as archive:
        members, comment = {name: archive.read(name) for name in archive.namelist()}, archive.comment
    index = json.loads(members.pop("index.json"))
    change(index, members)
    path.unlink()
    with zipfile.ZipFile(path, "w") as archive:
        archive.comment = comment
        for name, data in {"index.json": json.dumps(index), **members}.items():
            archive.writestr(name, data)

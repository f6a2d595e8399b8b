"""The Zarr metadata and coordinates through which xarray sees a store. No result rests on them."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fastmh.store import files
from fastmh.store.chunks import Chunks
from fastmh.store.files import GROUP

_AXIS = re.compile(r"temperature|chain|pair|draw|.*_draw|.*_dim_\d+")
_SEPARATOR = {"name": "default", "configuration": {"separator": "."}}
# Marks a coordinate's directory as fastmh's. Without it, the directory is the user's, and is left alone.
_OURS = "fastmh.coordinate"
_COORDINATE_CHUNK = 1 << 15


def plain_keys(names: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """For each name, one that is safe as a directory, even where case is ignored, and is no axis's name."""
    keys, used = {}, {key.lower() for key in taken}
    for number, name in enumerate(names):
        stem = re.sub(r"\W", "_", name, flags=re.ASCII).strip("_")[:64].strip("_") or "quantity"
        key = stem if stem == name and not _AXIS.fullmatch(stem) else f"{stem}-{number}"
        while key.lower() in used:
            key, number = f"{stem}-{number}", number + 1
        keys[name] = key
        used.add(key.lower())
    return keys


def require_our_array(chunks: Chunks) -> None:
    """Refuse to write where the user has put an array of their own in the place of fastmh's."""
    if _document(chunks.root, chunks.directory).get("chunk_key_encoding", _SEPARATOR) != _SEPARATOR:
        raise files.damaged(chunks.root, f"{chunks.directory} was overwritten by another program")


class ZarrView:
    """Shows other programs the committed draws. Attributes that a user has added stay as they are."""

    def __init__(self, root: Path, arrays: list[tuple[Chunks, int | None]]) -> None:
        """Each array comes with its k, if it is kept at every k-th draw, or with None if it is retired."""
        self._root, self._arrays = root, arrays

    def show(self, counts: Mapping[str, int], labels: Mapping[str, np.ndarray]) -> None:
        """`labels` may hold the "temperature"s, and "<name>.r" for the last axis of a quantity."""
        most_chains = max((chunks.chains for chunks, _ in self._arrays), default=0)
        coordinates: dict[str, Any] = {}
        for chunks, every in self._arrays:
            key, count = chunks.entry["key"], counts.get(chunks.name, 0)
            # In xarray, axes of different lengths cannot share a name.
            axes = ["temperature", "pair" if chunks.chains < most_chains else "chain"]
            axes += ["draw" if every == 1 else f"{key}_draw"]
            every = every or 1
            axes += [f"{key}_dim_{axis}" for axis in range(len(chunks.shape))]
            coordinates |= {axes[1]: range(chunks.chains), axes[2]: range(every - 1, count * every, every)}
            if f"{chunks.name}.r" in labels:
                coordinates[axes[-1]] = labels[f"{chunks.name}.r"]
            shape = [chunks.temperatures, chunks.chains, count, *chunks.shape]
            extent = [*chunks.extent, *(max(1, length) for length in chunks.shape)]
            shown = chunks.without_lone_temperature
            document = _array(chunks.dtype, shown(shape), shown(extent), shown(axes))
            order = list(range(len(document["shape"])))
            order.insert(0, order.pop(-1 - len(chunks.shape)))
            document["codecs"].insert(0, {"name": "transpose", "configuration": {"order": order}})
            # A lone temperature is no axis, so xarray has to be told that it is a coordinate.
            lone = {"coordinates": "temperature"} if chunks.temperatures == 1 and labels else {}
            self._update(chunks.directory, document, {"long_name": chunks.name, **lone})
        if "temperature" in labels:
            coordinates["temperature"] = np.asarray(labels["temperature"], float)
        for name, values in coordinates.items():
            self._coordinate(name, values, scalar=name == "temperature" and len(values) == 1)
        for group in (GROUP, "."):
            self._update(group, {"zarr_format": 3, "node_type": "group"}, {})

    def _update(self, directory: str, document: dict[str, Any], attributes: dict[str, Any]) -> None:
        old = _document(self._root, directory)
        theirs = old["attributes"] if isinstance(old.get("attributes"), dict) else {}
        new = old | document | {"attributes": attributes | theirs}
        # Zarr's cache of the arrays' shapes would go on showing draws that a later round has given up.
        new.pop("consolidated_metadata", None)
        if new != old:
            files.write_json(Path(files.inside(self._root, directory), "zarr.json"), new)

    def _coordinate(self, name: str, values: Any, scalar: bool) -> None:
        directory = f"{GROUP}/{name}"
        path = Path(files.inside(self._root, directory))
        if not os.path.lexists(path / _OURS):
            if os.path.lexists(path) and not (path.is_dir() and not os.listdir(path)):
                return
            path.mkdir(exist_ok=True)
            (path / _OURS).touch()
        dtype = np.dtype("<i8" if isinstance(values, range) else "<f8")
        length = _COORDINATE_CHUNK if name.endswith("draw") else max(1, len(values))
        # From the end backwards, as far as the first chunk that is right already.
        for number in reversed(range(-(-len(values) // length))):
            part = values[number * length : (number + 1) * length]
            part = np.arange(part.start, part.stop, part.step) if isinstance(part, range) else part
            data, chunk = part.astype(dtype).tobytes(), f"{directory}/c" + ("" if scalar else f".{number}")
            with files.open_to_write(self._root, chunk) as file:
                size = file.seek(0, os.SEEK_END)
                file.seek(0)
                if size == length * dtype.itemsize and file.read(len(data)) == data:
                    break
                file.truncate(length * dtype.itemsize)
                file.seek(0)
                file.write(data)
                files.sync(file)
        axes = ([], [], []) if scalar else ([len(values)], [length], [name])
        self._update(directory, _array(dtype, *axes), {})


def _document(root: Path, directory: str) -> dict[str, Any]:
    with suppress(ValueError):
        return files.read_json(root, f"{directory}/zarr.json")
    return {}


def _array(
    dtype: np.dtype, shape: Sequence[int], extent: Sequence[int], axes: Sequence[str]
) -> dict[str, Any]:
    """Zarr 3's description of uncompressed chunks."""
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": list(shape),
        "dimension_names": list(axes),
        "data_type": dtype.name,
        "fill_value": [0.0, 0.0] if dtype.kind == "c" else dtype.type(0).item(),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(extent)}},
        "chunk_key_encoding": _SEPARATOR,
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
    }

"""The manifest: which call made a store, and how its arrays are laid out."""

import importlib.metadata
import math
import os
import platform
import re
from pathlib import Path
from typing import Any

import numpy as np

from fastmh.store.chunks import Column
from fastmh.store.files import MANIFEST, are_counts, damaged, foreign, is_count, new_token, read_json

FORMAT = 2
# All that a store can hold before its manifest exists.
_BEGINNING = re.compile(r"\.?fastmh\.(lock|lease|writer|checkpoint|json\.new).*")
_KEY = re.compile(r"[A-Za-z0-9]\w{0,63}(-\d{1,9})?", re.ASCII)
_DTYPE = re.compile(r"\|[biu]1|<[iu][248]|<f[248]|<c(8|16)")
_LARGEST_CHUNK = 1 << 20  # in bytes, unless it holds a single state


def new_manifest(identity: dict[str, Any]) -> dict[str, Any]:
    versions = {name: _version(name) for name in ("fastmh", "numpy", "numba", "llvmlite")}
    versions["python"] = platform.python_version()
    return {"format": FORMAT, "run": new_token(), "versions": versions, "identity": identity, "arrays": {}}


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def new_entry(key: str, column: Column) -> dict[str, Any]:
    """What the manifest says of one array."""
    return {
        "key": key,
        "temperatures": int(column.temperatures),
        "chains": int(column.chains),
        "shape": [int(length) for length in column.shape],
        "dtype": np.dtype(column.dtype).newbyteorder("<").str,
        "chunk": [int(length) for length in column.chunk()],
        **({"counter": True} if column.counter else {}),
    }


def read_manifest(root: Path) -> dict[str, Any] | None:
    """The manifest, or None in a directory that is empty or was abandoned while becoming a store."""
    if not root.is_dir():
        raise foreign(root)
    names = os.listdir(root)
    if all(map(_BEGINNING.fullmatch, names)):
        return None
    if MANIFEST not in names:
        raise foreign(root)
    manifest = read_json(root, MANIFEST)
    if not is_count(manifest.get("format"), 1):
        raise damaged(root, f"{MANIFEST} has no valid format")
    if manifest["format"] > FORMAT:
        raise ValueError(
            f"store '{root}' has format {manifest['format']}, newer than the format {FORMAT} that this "
            "version of fastmh reads. Upgrade fastmh"
        )
    kinds = {"identity": dict, "versions": dict, "arrays": dict, "run": str}
    for field, kind in kinds.items():
        if not isinstance(manifest.get(field), kind) and (field, manifest["format"]) != ("run", 1):
            raise damaged(root, f"{MANIFEST} has no valid {field}")
    for name, entry in manifest["arrays"].items():
        if field := _invalid_field(entry if isinstance(entry, dict) else {}):
            raise damaged(root, f"{MANIFEST} has no valid {field} for {name!r}")
    if len({entry["key"].lower() for entry in manifest["arrays"].values()}) < len(manifest["arrays"]):
        raise damaged(root, f"{MANIFEST} gives two arrays the same key")
    return manifest


def _invalid_field(entry: dict[str, Any]) -> str:
    for field, pattern in (("key", _KEY), ("dtype", _DTYPE)):
        if not isinstance(entry.get(field), str) or not pattern.fullmatch(entry[field]):
            return field
    for field in ("temperatures", "chains"):
        if not is_count(entry.get(field), 1):
            return field
    if not are_counts(entry.get("shape")) or len(entry["shape"]) > 60:
        return "shape"
    itemsize = np.dtype(entry["dtype"]).itemsize
    state_bytes = max(1, math.prod(entry["shape"])) * itemsize
    if not is_count(
        math.prod(filter(None, [entry["temperatures"], entry["chains"], *entry["shape"], itemsize]))
    ):
        return "size"
    chunk = entry.get("chunk", [])
    if not are_counts(chunk, 1) or len(chunk) != 3:
        return "chunk"
    fits = chunk[0] <= entry["temperatures"] and chunk[1] <= entry["chains"]
    return "" if fits and math.prod(chunk) * state_bytes <= max(_LARGEST_CHUNK, state_bytes) else "chunk"

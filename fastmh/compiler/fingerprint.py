"""Digests of content that are the same in every process."""

import functools
import hashlib
import inspect
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from fastmh.compiler.bytecode import usage_of
from fastmh.compiler.capture import GENERATORS, Part, describe
from fastmh.inputs import pieces
from fastmh.rows import Rows

DEEPEST = 8


def fingerprint(value: Any) -> str:
    """Of data, models and moves. Functions within count for nothing: they have `fingerprint_captured`."""
    hasher = hashlib.sha256()
    _feed(hasher.update, value, DEEPEST, foreign=False)
    return hasher.hexdigest()


def _feed(update: Callable[[Any], None], value: Any, depth: int, foreign: bool) -> None:
    def feed_all(items: Any) -> None:
        update(b"(")
        for item in items:
            _feed(update, item, depth - 1, foreign)
        update(b")")

    if value is None or isinstance(value, str | bytes):
        update(repr(value).encode())
    elif depth < 0 or isinstance(value, (*GENERATORS, ModuleType, type)):
        update(b"?")
    elif isinstance(value, Rows):
        _feed_rows(update, value, depth, foreign)
    elif isinstance(value, int | float | complex) or hasattr(value, "__array__"):
        array = np.asarray(value)
        if array.dtype.kind == "O":
            feed_all(map(repr, array.flat))
        else:
            # Small inputs count by value, so that 1 and 1.0 are the same start.
            array = array.astype(float) if array.dtype.kind in "biuf" and array.size < 2**20 else array
            update(repr(array.shape).encode())
            update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    elif isinstance(value, Mapping):
        feed_all(item for pair in value.items() for item in pair)
    elif isinstance(value, list | tuple) and all(isinstance(item, int | float) for item in value):
        _feed(update, np.array(value), depth, foreign)
    elif isinstance(value, list | tuple):
        feed_all(value)
    elif isinstance(value, set | frozenset):
        feed_all(sorted(map(repr, value)))
    elif callable(value) and not foreign:
        update(b"function")
    elif hasattr(function := inspect.unwrap(getattr(value, "py_func", value)), "__code__"):
        feed_all([usage_of(function.__code__).digest, getattr(value, "__self__", None)])
    else:
        kind = type(value)
        own = getattr(value, "__dict__", {})
        # SciPy's splines keep their numbers in slots.
        slots = (name for name in getattr(kind, "__slots__", ()) if foreign and not own)
        attributes = {
            name: item
            for name, item in sorted((own | {name: getattr(value, name, None) for name in slots}).items())
            if (foreign or not name.startswith("_"))
            and not isinstance(getattr(kind, name, None), functools.cached_property)
        }
        feed_all([kind.__qualname__, attributes])


def _feed_rows(update: Callable[[Any], None], rows: Rows, depth: int, foreign: bool) -> None:
    """The same bytes as for the list of the rows, which is how stores know them."""
    array = np.asarray(rows)
    if isinstance(rows[0], float):
        _feed(update, array, depth, foreign)
    elif array[0].size >= 2**20:
        _feed(update, list(rows), depth, foreign)
    else:
        update(b"(")
        shape = np.frombuffer(repr(array.shape[1:]).encode(), np.uint8)
        for piece in pieces(len(array), max(1, array[0].size)):
            numbers = np.array(array[piece], float, order="C").reshape(len(array[piece]), -1)
            update(np.hstack([np.tile(shape, (len(numbers), 1)), numbers.view(np.uint8)]).tobytes())
        update(b")")


def fingerprint_captured(root: Part, ignored: frozenset[int]) -> str:
    """Of the code and data that `root` reaches, apart from what is `ignored` or reassigned."""
    hasher = hashlib.sha256()
    reached, numbers = [root], {root.index: 0}
    for part in reached:
        if part.index in ignored:
            continue
        if part.kind in ("number", "array", "foreign"):
            _feed(hasher.update, part.value, DEEPEST // 2, foreign=True)
            continue
        rebinds = usage_of(part.value).rebinds if part.kind == "function" else set()
        children = {
            name: child for name, child in part.children.items() if not rebinds or name[1] not in rebinds
        }
        for child in children.values():
            if child.index not in numbers:
                numbers[child.index] = len(reached)
                reached.append(child)
        hasher.update(
            repr(
                (describe(part)[:2], [(name, numbers[child.index]) for name, child in children.items()])
            ).encode()
        )
    return hasher.hexdigest()

"""What a function does to its own data, found by running a clone of it."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.compiler.capture import Capture, Part
from fastmh.compiler.clone import Clone, call_quietly


@dataclass(frozen=True)
class Effects:
    # The parts that calls overwrite. Each thread needs its own, and their content says nothing of the target.
    written: frozenset[int] = frozenset()
    # Whether a call leaves something behind that the next one does not overwrite, such as a count.
    remembers: bool = False


def _content(part: Part, value: Any) -> Any:
    if part.kind == "array":
        return value.tobytes() if isinstance(value, np.ndarray) else repr(value)
    items = vars(value) if part.kind == "object" else value if part.kind == "dict" else dict(enumerate(value))
    return [(name, _identify(item)) for name, item in items.items()]


def _identify(item: Any) -> Any:
    if isinstance(item, np.ndarray):
        return item.tobytes() if item.size < 2**16 else id(item)
    return repr(item) if isinstance(item, int | float | np.generic) else id(item)


def observe_effects(capture: Capture, examples: Sequence[tuple[Any, ...]]) -> Effects:
    """Call a clone on the first example, the last, and the first again, and see what changes in its data.

    If the two calls on the first example leave different data behind, the function remembers.
    """
    mutable = [
        part for part in capture.parts if part.kind in ("array", "dict", "object") or part.value is list
    ]
    stores = any(usage.stores for usage in capture.usages)
    # Calls on much data are slow, so they are left out if the code shows no store. Missing a write is safe:
    # compiled code gets every other array read-only, so numba would refuse it.
    if not mutable or (capture.is_heavy and not stores):
        return Effects(remembers=capture.rebinds)
    clone = Clone(capture)
    seen = [[_content(part, clone.values[part.index]) for part in mutable]]
    for inputs in (examples[0], examples[-1], examples[0]):
        # The real function gets to raise it, if a chain ever comes here.
        with contextlib.suppress(Exception):
            call_quietly(clone, inputs)
        seen.append([_content(part, clone.values[part.index]) for part in mutable])
    written = {
        part.index
        for part, *contents in zip(mutable, *seen, strict=True)
        if any(each != contents[0] for each in contents)
    }
    return Effects(frozenset(written), capture.rebinds or seen[1] != seen[3])

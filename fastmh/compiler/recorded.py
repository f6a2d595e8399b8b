"""Recordings and their programs, kept so that a repeat call need not record again."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.compiler import loops
from fastmh.compiler.capture import Capture
from fastmh.compiler.fingerprint import fingerprint
from fastmh.compiler.graph import SIZED, TooLarge
from fastmh.compiler.reasons import Reason
from fastmh.compiler.trace import Recording, Shape, record
from fastmh.compiler.user import forget, remembered

HEAVIEST = 1_000_000  # a recording's weight, which the cache must be able to hold


def _unless_too_large(make: Callable[[], Any]) -> Any:
    try:
        return make()
    except (TooLarge, RecursionError):
        return None


class Recorded:
    """A recording and the programs made from it. They serve every function with the same structure."""

    def __init__(self, recording: Recording) -> None:
        # In memory, a node weighs as much as some tens of an array's elements, with the programs' tables.
        elements = sum(node[-1] for node in recording.nodes if node[0] in SIZED)
        self.recording, self.nodes = recording, min(len(recording.nodes) + elements // 20, HEAVIEST)
        self.values = loops.value_program(recording.nodes, recording.outputs)
        self.local: Callable[[int], loops.Program | None] = functools.cache(self._local)

    @functools.cached_property
    def gradient(self) -> loops.Program | None:
        nodes, (root,) = self.recording.nodes, self.recording.outputs
        return _unless_too_large(lambda: loops.gradient_program(nodes, root))

    def _local(self, size: int) -> loops.Program | None:
        nodes, (root,) = self.recording.nodes, self.recording.outputs
        if self.recording.defers:  # Python can only give the whole.
            return None
        return _unless_too_large(lambda: loops.local_program(nodes, root, size))


def find_recorded(
    capture: Capture, shapes: tuple[Shape, ...], most_nodes: int, agrees: Callable[[Recorded], bool]
) -> Recorded | Reason:
    """The function's recording, if it has one that `agrees` with Python, or else why not."""
    data = capture.of_kind("number", "array")
    structure = (capture.key, shapes, most_nodes, tuple(np.shape(part.value) for part in data))
    made: list[Recorded | Reason] = []

    def make() -> Recorded | Reason:
        if not made:
            recording = record(capture, shapes, most_nodes)
            found = (
                recording if isinstance(recording, Reason) else _unless_too_large(lambda: Recorded(recording))
            )
            made.append(found or Reason("it has too many different operations"))
        return made[0]

    def symbolic_parts() -> list[int] | Reason:
        return recorded if isinstance(recorded := make(), Reason) else recorded.recording.data_parts

    # A graph serves again only if the data that was built into it is the same. The first recording of this
    # code shows which data that is, and its digest then becomes part of the key.
    symbolic = remembered(structure, symbolic_parts)
    if isinstance(symbolic, Reason):
        return symbolic
    key = (structure, fingerprint([part.value for part in data if part.index not in symbolic]))
    recorded = remembered(key, make) if capture.transparent else make()
    if isinstance(recorded, Recorded) and not agrees(recorded):
        recorded = Reason("its recording gave another result than Python")
    if isinstance(recorded, Reason) or recorded.recording.data_parts != symbolic:
        forget(key)
    return recorded

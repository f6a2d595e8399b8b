"""Running a function on symbols, down every branch, to get its graph."""

import contextlib
import functools
import math
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.compiler.arms import NAME, Arms, Opens, Retry
from fastmh.compiler.arrays import (
    Symbols,
    adopt,
    array_of,
    as_symbols,
    by_element,
    node_of,
    recording_in,
    where,
)
from fastmh.compiler.branches import with_arms
from fastmh.compiler.capture import Capture, Part
from fastmh.compiler.clone import Clone, bare_function, copy_data
from fastmh.compiler.graph import MOST_DECISIONS, Graph, Node, NotRecordable, TooLarge
from fastmh.compiler.handlers import without_handlers
from fastmh.compiler.libraries import BUILTINS, symbolic_version
from fastmh.compiler.precision import settle
from fastmh.compiler.reasons import Reason, why_not_recorded
from fastmh.compiler.watched import WatchedGraph, alarm

Shape = tuple[int, ...]
MOST_PATHS = 600
# Every branch is computed, so a graph that is much larger than one path through it is not worth having.
MOST_GROWTH = 4


class TooManyPaths(TooLarge):
    def __str__(self) -> str:
        return "it has a loop whose length depends on the state, or too many branches that do"


@dataclass
class Recording:
    """A function's graph. `outputs` are the nodes of its result, end to end, flattened from `shape`."""

    nodes: list[Node]
    outputs: list[int]
    shape: Shape
    # The captured parts that stayed symbols. Laid end to end, they are what a "data" leaf indexes. The values
    # of all other parts are built into the graph.
    data_parts: list[int]
    defers: bool = False  # whether its result is NaN wherever Python might raise, for Python to decide

    def data(self, capture: Capture) -> np.ndarray:
        return np.concatenate([[], *(np.ravel(capture.parts[index].value) for index in self.data_parts)])


def _leaves(graph: Graph, leaf: Node, shape: Shape, first: int = 0) -> Symbols:
    """Symbols for elements of the inputs or the data."""
    return array_of(graph.add(leaf), shape, first) if math.prod(shape) else Symbols(np.zeros(shape))


def _explore(graph: Graph, run: Callable[[], Symbols]) -> Symbols:
    """Run every path, and join their results with selects."""
    paths, longest = 0, 0

    def explore(outcomes: list[bool]) -> Symbols:
        nonlocal paths, longest
        before = len(graph.nodes)
        graph.begin(outcomes)
        try:
            result = run()
        except TooLarge as error:
            if len(graph.decisions) < MOST_DECISIONS:
                raise
            raise TooManyPaths().with_traceback(error.__traceback__) from None
        paths, longest = paths + 1, max(longest, len(graph.nodes) - before)
        if paths > MOST_PATHS or len(graph.nodes) > MOST_GROWTH * longest + 8 * min(paths, 16) + first:
            raise TooManyPaths
        taken = list(graph.decisions.items())
        for depth in reversed(range(len(outcomes), len(taken))):
            other = explore([outcome for _, outcome in taken[:depth]] + [False])
            if other.shape != result.shape:
                raise NotRecordable("its result changes shape")
            result = as_symbols(where(graph.symbol(taken[depth][0]), result, other))
        return result

    first = len(graph.nodes)
    return explore([])


def _record(
    capture: Capture, shapes: Sequence[Shape], most_nodes: int, data: list[Part], arms: Arms
) -> Recording:
    """One attempt. The parts in `data` become symbols."""
    catches = capture.watch != "nothing"
    graph = WatchedGraph(most_nodes, capture.watch, arms) if catches else Graph(most_nodes, verbatim=True)
    defers = False
    ends = np.cumsum([0, *(np.size(part.value) for part in data)]).tolist()
    firsts = {part.index: first for part, first in zip(data, ends, strict=False)}

    def leaf(part: Part) -> Any:
        """What the function sees in place of a value. Its arrays of floats must be able to hold symbols."""
        is_list = type(part.value) is list
        is_real = part.kind == "array" and np.asarray(part.value).dtype == float
        if part.index in firsts:
            symbols = _leaves(graph, ("dataset", ends[-1]), np.shape(part.value), firsts[part.index])
            return symbols.tolist() if is_list else adopt(symbols)
        if is_real and not is_list:
            return adopt(Symbols(part.value.copy()))
        return symbolic_version(part.value) if part.kind in ("fixed", "foreign") else copy_data(part)

    def make_function(part: Part) -> Any:
        return bare_function(without_handlers(with_arms(part, arms)), BUILTINS | {NAME: arms})

    def run() -> Symbols:
        nonlocal defers
        arms.begin()
        inputs = (
            _leaves(graph, ("inputs", array, math.prod(shape)), shape) for array, shape in enumerate(shapes)
        )
        result = as_symbols(Clone(capture, leaf, make_function)(*map(adopt, inputs)))
        arms.end()
        defers |= bool(arms.doubts)
        return as_symbols(result + alarm(graph, arms)) if arms.doubts else result

    with recording_in(graph):
        result = _explore(graph, run)
        single = by_element(result.size, result)
        outputs = list(map(graph.number_of, result.elements())) if single else [node_of(result.cells)]
    if defers and not graph.has_arrays:
        raise NotRecordable("it may raise or catch an exception, and Python cannot be called from there")
    nodes, outputs = settle(graph.nodes, outputs, most_nodes)
    return Recording(nodes, outputs, result.shape, [part.index for part in data], defers)


def _settled(attempt: Callable[[], Recording]) -> Recording:
    """Try until the treatment of every branch has been found."""
    while True:
        with contextlib.suppress(Retry):
            return attempt()


@np.errstate(all="ignore")
def record(capture: Capture, shapes: Sequence[Shape], most_nodes: int) -> Recording | Reason:
    """The function's graph for inputs of these shapes, or why there is doubt of it.

    Data stays symbolic if it can, so that the graph also serves for other data.
    """
    data = [part for part in capture.of_kind("number", "array") if np.asarray(part.value).dtype == float]
    # A function that uses SciPy is recorded anew at each call anyway, and with numbers SciPy does the work
    # that is the same for all states.
    small = sum(np.size(part.value) for part in data) < most_nodes // 4 and not capture.uses_scipy
    failures: list[BaseException] = []
    for opens in typing.get_args(Opens):
        for symbolic in [data, []] if data and small else [[]]:
            arms = Arms(opens)
            attempt = functools.partial(_record, capture, shapes, most_nodes, symbolic, arms)
            try:
                first = _settled(attempt)
                # Foreign code may be random, or keep state. Then a second graph would differ.
                if capture.transparent or _same(first, attempt()):
                    return first
                return Reason("a library that it calls gives another result each time")
            except TooLarge as error:
                # Paths multiply because something else failed first.
                causes = [*failures, *arms.refused.values()] if isinstance(error, TooManyPaths) else []
                return why_not_recorded([*causes, error][0], capture)
            except (NotRecordable, Exception) as error:
                failure = error
        failures.append(failure)
        if not arms.has_opened:
            break
    return why_not_recorded(failures[-1], capture)


def _same(first: Recording, second: Recording) -> bool:
    return repr(first.nodes) == repr(second.nodes) and first.outputs == second.outputs

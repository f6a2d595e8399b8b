"""A graph that notes each value at which Python might have raised an exception; see `handlers`."""

import functools
import math
from typing import Any

import numpy as np

from fastmh.compiler.arms import Arms
from fastmh.compiler.arrays import array_of, current_graph
from fastmh.compiler.graph import CONDITIONS, LAID_OUT, LEAVES, MATRICES, Graph, Node, choose
from fastmh.compiler.handlers import Watch

# Python's floats overflow in these without a word, and NumPy's only if they are told to raise.
_OVERFLOWING = frozenset({"add", "subtract", "multiply", "product", "sum", "sums", "fold"})
_SILENT = (
    (LEAVES | CONDITIONS | LAID_OUT | {"negative", "absolute", "copysign", "minimum", "maximum"})
    - MATRICES
    - _OVERFLOWING
)


class WatchedGraph(Graph):
    def __init__(self, most_nodes: int, watch: Watch, arms: Arms) -> None:
        super().__init__(most_nodes, verbatim=True)
        self._watch, self._arms = watch, arms

    def add(self, node: Node) -> int:
        number, name = super().add(node), node[0]
        if name == "select":
            # Where SciPy would raise, its substitutes choose NaN.
            watched = any(
                self.nodes[each][0] == "literal" and math.isnan(self.nodes[each][1]) for each in node[2:]
            )
        elif self._watch == "numpy":
            watched = name not in _SILENT
        else:
            watched = (
                name not in _SILENT
                and name not in _OVERFLOWING
                and (name in MATRICES or not self.counts[number])
            )
        if watched:
            self._arms.doubt(number)
        return number


def is_watched() -> bool:
    """Whether the function that is being recorded has a `try`."""
    return isinstance(current_graph(), WatchedGraph)


def alarm(graph: Graph, arms: Arms) -> Any:
    """NaN if anything in the present run might have raised, and otherwise zero."""
    total: Any = 0.0
    for number, conditions in list(arms.doubts):
        term: Any = math.nan
        if number is not None:
            count, only_nan = graph.counts[number], graph.nodes[number][0] == "select"
            value: Any = array_of(number, (count,)) if count else graph.symbol(number)
            term = np.sum(np.where(value == value if only_nan else np.isfinite(value), 0.0, math.nan))
        total = total + functools.reduce(lambda inner, each: choose(each, inner, 0.0), conditions, term)
    return total

"""Which values of a graph must be rounded just as Python rounds them, and which may be computed faster.

An error in the last bit is harmless in a smooth energy. But a comparison or a rounding to a whole number
can turn it into a step, and a cancellation can leave nothing else.
"""

import enum
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.compiler.graph import (
    CONDITIONS,
    INDEX_BITS,
    LAID_OUT,
    LEAVES,
    MATRICES,
    Graph,
    Node,
    Symbol,
    Table,
)
from fastmh.compiler.operations import EXACT, OPERATIONS
from fastmh.compiler.reductions import FEWEST_PAIRWISE, Fold


class Need(enum.IntEnum):
    """How closely a value must follow Python's. Each level asks for all that the earlier ones do."""

    SMOOTH = 0  # Anything within rounding will do.
    UNFUSED = 1  # A zero must stay zero, since a root or a logarithm may follow. Long sums may be reordered.
    ORDERED = 2  # Its use is unknown, so every operation is rounded as it was written.
    EXACT = 3  # It decides a step, so powers and elementary functions come from C's library too.


SUMS, PRODUCTS = ("add", "subtract"), ("multiply", "square")
ARITHMETIC = frozenset({*SUMS, *PRODUCTS, "sum", "divide", "negative", "absolute", "select", "output"}) | (
    LAID_OUT - MATRICES | {"product"}
)
STEPS = CONDITIONS | {"floor", "rint", "remainder", "nearest_remainder"}
# These have a pole or an edge to their domain, which the last bit of an operand can cross.
EDGES = frozenset(
    {"sqrt", "log", "log2", "log10", "log1p", "power", "arcsin", "arccos", "arccosh", "arctanh", "arctan2"}
)
# In lanes, these forms are quicker than C's library.
QUICKER: dict[str, Callable[..., Any]] = {
    "log2": lambda x: np.log(x) / math.log(2),
    "log10": lambda x: np.log(x) / math.log(10),
    "exp2": lambda x: np.exp(x * math.log(2)),
    "cbrt": lambda x: np.copysign(abs(x) ** (1 / 3), x),
    "nearest_remainder": lambda x, y: x - y * np.rint(x / y),
}
# NumPy sums up to this many numbers in eight running totals, and halves any longer array.
PAIRWISE_BLOCK = 128


def _signed(nodes: list[Node], number: int, sign: float = 1) -> tuple[Any, float]:
    """A key for `sign` times a node. Constants are compared by value, as each is a node of its own."""
    node = nodes[number]
    return ((abs(node[1]),), math.copysign(1, node[1]) * sign) if node[0] == "literal" else (number, sign)


def _cancels(nodes: list[Node], name: str, first: int, second: int) -> bool:
    """Whether a sum takes away what was just added, as in (x + big) - big and in Kahan's sum."""
    sign = -1 if name == "subtract" else 1
    for inner, other in ((nodes[first], second), (nodes[second], first)):
        if inner[0] in SUMS and _signed(nodes, other, -sign) in (
            _signed(nodes, inner[1]),
            _signed(nodes, inner[2], -1 if inner[0] == "subtract" else 1),
        ):
            return True
    return False


def _is_extreme(nodes: list[Node], condition: int, *arms: int) -> bool:
    """Whether a select is `min` or `max`, which has no step."""
    name, *sides = nodes[condition]
    return name in ("less", "less_equal") and {_signed(nodes, side) for side in sides} == {
        _signed(nodes, arm) for arm in arms
    }


def _tests_finiteness(nodes: list[Node], operands: tuple[int, ...]) -> bool:
    """Whether a comparison is with infinity, or of a value with itself. No rounding can change those."""
    sides = [_signed(nodes, operand)[0] for operand in operands]
    return (math.inf,) in sides or (len(sides) == 2 and sides[0] == sides[1])


def _needs(nodes: list[Node], outputs: list[int]) -> dict[int, Need]:
    """What is needed of each node that the outputs depend on."""
    needs = dict.fromkeys(outputs, Need.SMOOTH)
    # A comparison that only serves a `min` or `max` makes no step. These are the nodes with any other use.
    deciding = set(outputs)
    for number in range(max(outputs, default=-1), -1, -1):
        name, operands = nodes[number][0], nodes[number][1:]
        if number not in needs or name in LEAVES:
            continue
        if name in SUMS and _cancels(nodes, name, *operands):
            needs[number] = Need.EXACT
        need = needs[number]
        if name in STEPS:
            steps = number in deciding and not (name in CONDITIONS and _tests_finiteness(nodes, operands))
            need = Need.EXACT if steps else Need.SMOOTH
        elif name not in ARITHMETIC and (need < Need.EXACT or name in MATRICES):
            need = Need.UNFUSED if name in EDGES else Need.SMOOTH
        wanted = [need] * len(operands)
        if name == "divide":
            wanted[1] = max(need, Need.UNFUSED)
        elif name == "copysign":
            wanted[1] = Need.EXACT
        elif name == "select":
            wanted[0] = Need.SMOOTH if nodes[operands[0]][0] in CONDITIONS else Need.EXACT
        is_extreme = name == "select" and _is_extreme(nodes, *operands)
        deciding.update(operands[1:] if is_extreme else operands)
        for operand, each in zip(operands, wanted, strict=True):
            needs[operand] = max(each, needs.get(operand, each))
    return needs


def _unfused(nodes: list[Node], needs: dict[int, Need]) -> set[int]:
    """The operations that must not become fused multiply-adds, with which a*b - a*b is not zero."""
    found: set[int] = set()
    for number, need in needs.items():
        name, operands = nodes[number][0], nodes[number][1:]
        if name in SUMS:
            kinds = [nodes[operand][0] for operand in operands]
            products = sum(kind in PRODUCTS for kind in kinds)
            if name == "subtract" and products == 2:
                found.update(operands)
            elif need and products and (name == "subtract" or not LEAVES.isdisjoint(kinds)):
                found.add(number)
    return found


def _pairwise(terms: np.ndarray, add: Callable[[Any, Any], Any]) -> Any:
    """The sum of eight or more terms, along the first axis, in NumPy's order."""
    if len(terms) > PAIRWISE_BLOCK:
        half = len(terms) // 16 * 8
        return add(_pairwise(terms[:half], add), _pairwise(terms[half:], add))
    whole = len(terms) // 8 * 8
    totals = functools.reduce(add, terms[:whole].reshape(-1, 8, *terms.shape[1:]))
    while len(totals) > 1:
        totals = add(totals[::2], totals[1::2])
    return functools.reduce(add, terms[whole:], totals[0])


def _sums_in_order(graph: Graph, source: int, edges: np.ndarray, pairwise: bool) -> int:
    """A "sums" node as a fold, which adds as NumPy does. An empty segment takes an added zero."""
    widths, count = np.diff(edges), graph.counts[source]
    if not widths.all():
        zero = graph.add(("literals", Table(np.zeros(1)), 1))
        source = graph.laid_out(
            "gather", Table(np.append(np.arange(count), 1 << INDEX_BITS)), count + 1, source, zero
        )
    fold, results = Fold(graph.counts[source]), np.full(len(widths), count)
    for width in np.unique(widths[widths > 0]):
        terms = edges[:-1][widths == width] + np.arange(width)[:, None]
        in_pairs = pairwise and width >= FEWEST_PAIRWISE
        results[widths == width] = _pairwise(terms, fold) if in_pairs else fold.running(terms)[-1]
    if fold.count > graph.counts[source]:
        source = graph.laid_out("fold", fold.details(EXACT + "add"), fold.count, source)
    return (
        graph.take(source, results)
        if len(results) > 1
        else graph.laid_out("element", int(results[0]), 0, source)
    )


def settle(nodes: list[Node], outputs: list[int], most_nodes: int) -> tuple[list[Node], list[int]]:
    """The graph and its outputs anew, with each operation in the quickest form that its need allows."""
    graph, needs = Graph(most_nodes), _needs(nodes, outputs)
    unfused = _unfused(nodes, needs)
    new: dict[int, int] = {}
    # The terms of sums.
    added = {operand for number in needs if nodes[number][0] in SUMS for operand in nodes[number][1:]}

    def value(number: int) -> Any:
        return nodes[number][1] if nodes[number][0] == "literal" else Symbol(graph, new[number], True)

    for number in sorted(needs):
        name, operands, need = nodes[number][0], nodes[number][1:], needs[number]
        if name in LEAVES:
            new[number] = graph.literal(operands[0]) if name == "literal" else graph.add(nodes[number])
            continue
        made, exact = None, need is Need.EXACT
        if name == "sum":
            exactly = np.frompyfunc(lambda x, y: graph.add((EXACT + "add", x, y)), 2, 1)
            made = (
                graph.symbol(_pairwise(np.array([new[each] for each in operands], object), exactly))
                if exact
                else functools.reduce(operator.add, map(value, operands))
            )
        elif name == "sums" and exact and nodes[operands[1]][0] not in CONDITIONS:
            edges, pairwise = nodes[operands[0]][1]
            made = graph.symbol(_sums_in_order(graph, new[operands[1]], edges.values, pairwise))
        elif name == "fold" and exact:
            _, (operation, pairs), count = nodes[operands[0]]
            operation = EXACT + operation if EXACT + operation in OPERATIONS else operation
            made = graph.symbol(graph.laid_out(name, (operation, pairs), count, new[operands[1]]))
        elif name in QUICKER and need is Need.SMOOTH:
            made = QUICKER[name](Symbol(graph, new[operands[0]], True), *map(value, operands[1:]))
        elif name == "power" and not exact and nodes[operands[1]][0] == "literal":
            made = Symbol(graph, new[operands[0]], True) ** value(operands[1])
        elif name == "add" and not exact and number in added and nodes[operands[1]][:2] == ("literal", 0):
            # The zero that starts a sum changes nothing but the sign of a zero term.
            made = value(operands[0])
        elif name in ("sin", "cos") and need is Need.UNFUSED:
            # The series can exceed 1 by a bit, which sqrt(1 - cos(x)**2) would turn into NaN.
            name = f"bounded {name}"
        elif (exact or number in unfused) and EXACT + name in OPERATIONS:
            name = EXACT + name
        new[number] = (
            graph.add((name, *[new[each] for each in operands])) if made is None else graph.number_of(made)
        )
    return graph.nodes, [new[output] for output in outputs]

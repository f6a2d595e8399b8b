"""An energy as a sum of terms. These functions append nodes to the list that they are given."""

import functools
from collections import defaultdict
from typing import Any

import numpy as np

from fastmh.compiler.graph import LAID_OUT, LEAVES, Graph, Node, Table, count_of, counts_of
from fastmh.compiler.operations import EXACT

# Sums shorter than this are not worth multiplying out.
LONG_SUM = 4
# In multiplications. The tables for the terms of a larger product would take long to make, and to read.
LARGEST_SPLIT_PRODUCT = 2**18


def use_counts(nodes: list[Node], roots: list[int]) -> list[int]:
    """How many times each node is an operand or a root. It is 0 for those that no root needs."""
    uses = [0] * len(nodes)
    for root in roots:
        uses[root] += 1
    for number in range(max(roots, default=-1), -1, -1):
        if uses[number] and nodes[number][0] not in LEAVES:
            for operand in nodes[number][1:]:
                uses[operand] += 1
    return uses


def append(nodes: list[Node], *node: object) -> int:
    nodes.append(node)
    return len(nodes) - 1


def summands(nodes: list[Node], root: int, uses: list[int], counts: list[int]) -> list[tuple[int, bool]]:
    """The (node, is negated) pairs that `root` adds up, looking through sums that nothing else uses.

    A short sum in brackets stays whole, and so does the a - b that begins a - b + c + ...: their parts may
    be large and cancel.
    """

    def is_sum(number: int) -> bool:
        is_inner = uses[number] == 1 and counts[number] == counts[root]
        return nodes[number][0] in ("add", "subtract") and (number == root or is_inner)

    def width(number: int, depth: int = LONG_SUM - 1) -> int:
        return sum(width(each, depth - 1) for each in nodes[number][1:]) if depth and is_sum(number) else 1

    def stays_whole(number: int, bracketed: bool) -> bool:
        if bracketed:
            return width(number) < LONG_SUM
        return number != root and nodes[number][0] == "subtract" and width(number, 2) == 2

    found, pending = [], [(root, False, False)]
    while pending:
        number, negated, bracketed = pending.pop()
        node = nodes[number]
        if is_sum(number) and not stays_whole(number, bracketed):
            pending += [(node[2], negated != (node[0] == "subtract"), True), (node[1], negated, False)]
        else:
            found.append((number, negated))
    return found


def without_walls(nodes: list[Node], root: int) -> int:
    """The energy without the branches that give `inf` for forbidden states, of no use to a gradient."""
    name, *operands = nodes[root]
    if name == "negative":
        return append(nodes, name, without_walls(nodes, operands[0]))
    while nodes[root][0] == "select":
        inside = [
            arm for arm in nodes[root][2:] if nodes[arm][0] != "literal" or abs(nodes[arm][1]) != float("inf")
        ]
        if len(inside) != 1:
            break
        root = inside[0]
    return root


def split_terms(nodes: list[Node], root: int, within_arrays: bool = True) -> list[int]:
    """Nodes whose elements add up to `root`, with factors multiplied into the long sums that they scale."""
    uses, counts = use_counts(nodes, [root]), counts_of(nodes)
    # How many terms each node would split into.
    widths = [1] * len(nodes)
    for number in range(root + 1):
        name, *operands = nodes[number]
        if uses[number] != 1 or (counts[number] and not within_arrays and name != "sums"):
            continue
        if name == "sums":
            widths[number] = LONG_SUM
        elif name in ("add", "subtract"):
            widths[number] = widths[operands[0]] + widths[operands[1]]
        elif name in ("multiply", EXACT + "multiply", "divide", "negative"):
            wide = [each for each in operands if widths[each] >= LONG_SUM and counts[each] == counts[number]]
            if len(wide) == 1 and (name != "divide" or wide[0] == operands[0]):
                widths[number] = widths[wide[0]]

    def made(*node: Any) -> int:
        counts.append(count_of(node, counts))
        return append(nodes, *node)

    def scaled(factor: int | None, name: str, other: int) -> int:
        if factor is None and name != "divide":
            return other
        return made(name, made("literal", 1.0, 0) if factor is None else factor, other)

    terms: list[int] = []
    # The last of each is how many elements its sum has. A single number in a sum of arrays counts for each.
    pending: list[tuple[int, int | None, bool, int]] = [(root, None, False, 0)]
    while pending:
        number, factor, negated, count = pending.pop()
        name, *operands = nodes[number]
        by_array = factor is not None and counts[factor] > 0
        if counts[number] < count and not by_array:
            pending.append((number, scaled(factor, "multiply", made("literal", float(count), 0)), negated, 0))
        elif widths[number] == 1 or (by_array and not counts[number]):
            term = number if factor is None else made("multiply", number, factor)
            terms.append(made("negative", term) if negated else term)
        elif name in ("add", "subtract"):
            pending += [
                (operands[1], factor, negated != (name == "subtract"), count),
                (operands[0], factor, negated, count),
            ]
        elif name == "negative":
            pending.append((operands[0], factor, not negated, count))
        elif name == "sums":
            if factor is not None and by_array:
                segments = np.repeat(np.arange(count), np.diff(nodes[operands[0]][1][0].values))
                factor = made("gather", made("layout", Table(segments), len(segments)), factor)
            pending.append((operands[1], factor, negated, counts[operands[1]]))
        else:
            is_first = widths[operands[0]] >= LONG_SUM and counts[operands[0]] == count
            wide, other = operands if is_first else operands[::-1]
            pending.append((wide, scaled(factor, name, other), negated, count))
    return terms


def with_products_as_sums(nodes: list[Node], root: int) -> tuple[list[Node], int]:
    """The graph anew, with matrix products and single elements of sums in a form that splits into terms."""
    if not any(node[0] in ("product", "element") for node in nodes):
        return list(nodes), root
    graph = Graph(2**62)
    new: list[int] = []
    for name, *operands in nodes[: root + 1]:
        operands = operands if name in LEAVES else [new[each] for each in operands]
        details: Any = graph.nodes[operands[0]][1] if name in LAID_OUT else None
        if name == "product" and graph.counts[operands[0]] * details[1] <= LARGEST_SPLIT_PRODUCT:
            (rows, inner, columns), count = details, graph.counts[operands[0]]
            stack, i, j, k = np.indices((count // (rows * columns), rows, columns, inner))
            left = graph.take(operands[1], (stack * rows + i) * inner + k)
            right = graph.take(operands[2], (stack * inner + k) * columns + j)
            edges = Table(inner * np.arange(count + 1))
            new.append(graph.laid_out("sums", (edges, False), count, graph.add(("multiply", left, right))))
        elif name == "element" and (source := graph.nodes[operands[1]])[0] == "sums":
            first, stop = graph.nodes[source[1]][1][0].values[details : details + 2]
            whole, terms = Table(np.array([0, stop - first])), graph.take(source[2], np.arange(first, stop))
            new.append(graph.laid_out("sums", (whole, False), 0, terms) if stop > first else graph.literal(0))
        else:
            new.append(graph.add((name, *operands)))
    return graph.nodes, new[root]


def joined_by_count(nodes: list[Node], terms: list[int]) -> list[int]:
    """The terms, with a few arrays of one length added up. In one loop, what they share needs no slots."""
    counts, alike = counts_of(nodes), defaultdict(list)
    for term in terms:
        alike[counts[term]].append(term)
    for count, members in alike.items():
        if count and len(members) <= LONG_SUM:
            alike[count] = [functools.reduce(functools.partial(append, nodes, "add"), members)]
    return [term for members in alike.values() for term in members]

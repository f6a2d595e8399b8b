"""An energy as a sum of terms. These functions append nodes to the list that they are given."""

from fastmh.compiler.graph import LEAVES, Node
from fastmh.compiler.operations import EXACT

# Sums shorter than this are not worth multiplying out.
LONG_SUM = 4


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


def _append(nodes: list[Node], *node: object) -> int:
    nodes.append(node)
    return len(nodes) - 1


def summands(nodes: list[Node], root: int, uses: list[int]) -> list[tuple[int, bool]]:
    """The (node, is negated) pairs that `root` adds up, looking through sums that nothing else uses.

    A short sum in brackets stays whole, and so does the a - b that begins a - b + c + ...: their parts may
    be large and cancel.
    """

    def is_sum(number: int) -> bool:
        return nodes[number][0] in ("add", "subtract") and (number == root or uses[number] == 1)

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
        return _append(nodes, name, without_walls(nodes, operands[0]))
    while nodes[root][0] == "select":
        inside = [
            arm for arm in nodes[root][2:] if nodes[arm][0] != "literal" or abs(nodes[arm][1]) != float("inf")
        ]
        if len(inside) != 1:
            break
        root = inside[0]
    return root


def split_terms(nodes: list[Node], root: int) -> list[int]:
    """Nodes whose sum is `root`, with factors multiplied into the long sums that they scale."""
    uses = use_counts(nodes, [root])
    # How many terms each node would split into.
    widths = [1] * len(nodes)
    for number in range(root + 1):
        name, *operands = nodes[number]
        if uses[number] == 1 and name in ("add", "subtract"):
            widths[number] = widths[operands[0]] + widths[operands[1]]
        elif uses[number] == 1 and name in ("multiply", EXACT + "multiply", "divide", "negative"):
            wide = [widths[operand] for operand in operands if widths[operand] >= LONG_SUM]
            if len(wide) == 1 and (name != "divide" or widths[operands[0]] >= LONG_SUM):
                widths[number] = wide[0]

    terms: list[int] = []
    pending: list[tuple[int, int | None, bool]] = [(root, None, False)]
    while pending:
        number, factor, negated = pending.pop()
        name, *operands = nodes[number]
        if widths[number] == 1:
            term = number if factor is None else _append(nodes, "multiply", number, factor)
            terms.append(_append(nodes, "negative", term) if negated else term)
        elif name in ("add", "subtract"):
            pending += [
                (operands[1], factor, negated != (name == "subtract")),
                (operands[0], factor, negated),
            ]
        elif name == "negative":
            pending.append((operands[0], factor, not negated))
        else:
            wide, other = operands if widths[operands[0]] >= LONG_SUM else operands[::-1]
            if factor is not None or name == "divide":
                other = _append(
                    nodes, name, _append(nodes, "literal", 1.0, 0) if factor is None else factor, other
                )
            pending.append((wide, other, negated))
    return terms

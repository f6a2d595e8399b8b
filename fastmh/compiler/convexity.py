"""Proving from its graph that an energy is convex, and so has one well.

The rules are those of disciplined convex programming (Grant, Boyd and Ye, 2006). They never err, but they
miss many convex functions.
"""

from typing import Any

import numpy as np

from fastmh.compiler.graph import LEAVES, Node
from fastmh.compiler.operations import EXACT

# Which ways a function of the state may bend, as bits. One that bends neither way is linear.
LINEAR, CONVEX, CONCAVE, UNKNOWN = range(4)
_NEGATED = (LINEAR, CONCAVE, CONVEX, UNKNOWN)
# These only add elements up, or move them about.
_ADDING = frozenset({"add", "output", "sums", "gather", "element", "stack"})
_CONVEX_AND_RISING = frozenset({"exp", "expm1", "logaddexp", "maximum"})
_CONVEX = frozenset({"square", "absolute", "cosh", "hypot"})
# Constants are worked out through these, for their signs.
_ON_CONSTANTS = {"add", "subtract", "multiply", "divide", "negative", "square", "sqrt", "exp", "log", "power"}


def _scaled(bend: int, factor: Any) -> int:
    """Of a function times constants, which are NaN where they are not known."""
    if np.all(factor >= 0) or bend == LINEAR:
        return bend
    return _NEGATED[bend] if np.all(factor <= 0) else UNKNOWN


def _keeps_convex(nodes: list[Node], name: str, operands: Node, bend: int) -> bool:
    if bend == LINEAR and (name in _CONVEX or (name == "multiply" and operands[0] == operands[1])):
        return True
    # A square rises where its operand is never negative.
    inner = nodes[operands[0]][0]
    rises = (name, inner) in (("log1p", "exp"), ("square", "square"), ("square", "absolute"))
    return bend <= CONVEX and (rises or name in _CONVEX_AND_RISING)


def _constant(nodes: list[Node], node: Node, constants: dict[int, Any], data: np.ndarray) -> Any:
    name, first, *_ = node
    if name in LEAVES:
        return (
            data[first] if name == "data" else data if name == "dataset" else getattr(first, "values", first)
        )
    if name == "gather" and len(node) == 3 and np.ndim(constants[node[2]]):
        return constants[node[2]][nodes[first][1].values]
    name = name.removeprefix(EXACT)
    return getattr(np, name)(*(constants[each] for each in node[1:])) if name in _ON_CONSTANTS else np.nan


@np.errstate(all="ignore")
def is_convex(nodes: list[Node], root: int, data: np.ndarray) -> bool:
    constants: dict[int, Any] = {}
    bends = [LINEAR] * len(nodes)
    for number, node in enumerate(nodes[: root + 1]):
        name, operands = node[0].removeprefix(EXACT), node[1:]
        if name in ("input", "inputs"):
            continue
        if name in LEAVES or all(each in constants for each in operands):
            constants[number] = _constant(nodes, node, constants, data)
            continue
        varying = [each for each in operands if each not in constants]
        either = int(np.bitwise_or.reduce([bends[each] for each in varying]))
        if name in _ADDING:
            bends[number] = either
        elif name in ("subtract", "negative"):
            bends[number] = _NEGATED[bends[operands[-1]]] | (bends[operands[0]] if operands[1:] else LINEAR)
        elif name in ("multiply", "product", "divide") and len(varying) == 1:
            factor = operands[-1] if operands[-1] in constants else operands[-2]
            is_divisor = name == "divide" and factor == operands[0]
            bends[number] = UNKNOWN if is_divisor else _scaled(either, constants[factor])
        elif _keeps_convex(nodes, name, operands, either):
            bends[number] = CONVEX
        else:
            return False
    return bends[root] <= CONVEX

"""Templates: the shape of an expression apart from its leaves, and the code for its value and derivatives."""

from collections.abc import Callable, Sequence
from typing import Any

from fastmh.compiler.graph import LEAVES, Node
from fastmh.compiler.operations import EXACT, OPERATIONS
from fastmh.simd.value import Value, select
from fastmh.simd.vector import for_gpu

# A step is (operation, *earlier steps), or a leaf: (source,), where the source is an input array's number,
# SLOT or CONSTANT. The last step is the result.
Template = tuple[tuple[Any, ...], ...]
SLOT, CONSTANT = -1, -2
# In `cost_of`, these count 1 for each operand, and any other operation counts ELEMENTARY_COST.
CHEAP = frozenset(
    {"output", "add", "subtract", "multiply", "negative", "square", "absolute", "select", "less"}
    | {EXACT + name for name in ("add", "subtract", "multiply", "square")}
)
ELEMENTARY_COST = 30
QUICKER_IN_LIBM = frozenset({"exp", "log"})
SELECTING = frozenset({"select", "minimum", "maximum"})
# These reach infinity at ordinary states, where the slope of 1 / (1 + exp(x)) must be 0 and not NaN.
OVERFLOWING = frozenset({"exp", "expm1", "exp2", "sinh", "cosh", "log"})
# These are finite at an infinity, as a quotient is.
FLATTENING = frozenset({"exp", "expm1", "tanh", "arctan", "power", "logaddexp"})


def template_of(
    nodes: Sequence[Node], root: int, is_slot: Callable[[int], Any]
) -> tuple[Template, list[int]]:
    """The template of `root`'s expression down to leaves and slots, and the nodes that are its leaves."""
    steps: list[tuple[Any, ...]] = []
    leaves: list[int] = []
    step_of: dict[int, int] = {}
    # A walk without recursion, since sums are deep. ~number stands for a node whose operands are done.
    pending = [root]
    while pending:
        number = pending.pop()
        if number < 0:
            node = nodes[~number]
            step_of[~number] = len(steps)
            steps.append((node[0], *[step_of[operand] for operand in node[1:]]))
        elif number not in step_of:
            node = nodes[number]
            if node[0] in LEAVES or (number != root and is_slot(number)):
                step_of[number] = len(steps)
                is_constant = node[0] in ("literal", "data")
                steps.append((node[1] if node[0] == "input" else CONSTANT if is_constant else SLOT,))
                leaves.append(number)
            else:
                pending.append(~number)
                pending.extend(node[:0:-1])
    return tuple(steps), leaves


def sources_of(template: Template) -> list[int]:
    return [step[0] for step in template if len(step) == 1]


def cost_of(template: Template) -> int:
    """Roughly how many vector instructions it takes."""
    return (
        sum(len(step) - 1 if step[0] in CHEAP else ELEMENTARY_COST for step in template if len(step) > 1) // 2
        + 1
    )


def forward(template: Template, leaves: Sequence[Value], lone: bool = False) -> list[Value]:
    """The value of every step. A `lone` scalar, in no loop that could be vectorised, may call libm."""
    values: list[Value] = []
    remaining = iter(leaves)
    for name, *operands in template:
        if not operands:
            values.append(next(remaining))
        elif lone and name in QUICKER_IN_LIBM and not for_gpu():
            values.append(values[operands[0]].libm(name))
        else:
            values.append(OPERATIONS[name].compute(*(values[step] for step in operands)))
    return values


def backward(template: Template, values: list[Value], seed: Value, guarded: bool) -> list[Value | None]:
    """Each leaf's adjoint (the derivative of the energy with respect to it), when the result's is `seed`.

    `guarded` keeps a zero adjoint zero, since a branch that was not selected may well hold NaN.
    """
    varies: list[bool] = []
    for name, *operands in template:
        varies.append(any(varies[step] for step in operands) if operands else name != CONSTANT)
    adjoints: dict[int, Value] = {len(template) - 1: seed}
    flattened: set[int] = set()  # the steps that may be infinite in a finite result
    for index in reversed(range(len(template))):
        name, *operands = template[index]
        rule = OPERATIONS[name].adjoints if operands and index in adjoints else None
        if rule is None:
            continue
        adjoint, first = adjoints[index], template[operands[0]][0]
        plain = name.removeprefix(EXACT)
        overflows = index in flattened and (
            plain in OVERFLOWING or (plain == "square" and first in OVERFLOWING)
        )
        whole = index in flattened or plain in FLATTENING
        flattened.update(operands if whole else operands[1:] if plain == "divide" else ())
        for step, gain in zip(
            operands, rule(adjoint, values[index], *(values[step] for step in operands)), strict=True
        ):
            if gain is not None and varies[step]:
                if overflows or (guarded and name not in SELECTING | {"add", "subtract", "negative"}):
                    gain = select(adjoint == 0.0, 0.0, gain)
                adjoints[step] = adjoints[step] + gain if step in adjoints else gain
    return [adjoints.get(k) if varies[k] else None for k, step in enumerate(template) if len(step) == 1]


def selects(template: Template) -> bool:
    return any(step[0] in SELECTING for step in template)

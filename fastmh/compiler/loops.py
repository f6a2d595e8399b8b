"""Rolling a graph back into loops, so that the code stays small however many terms there are.

The graph is cut into *statements*: at values that are used in several places, and at the terms of long sums.
Each writes or adds to a *slot*, a place in a scratch array. Statements that differ only in their leaves share
a template, and make a *run*: one loop, over tables of those leaves.
"""

import enum
import itertools
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from fastmh.backend.table import digest
from fastmh.compiler.graph import LEAVES, Node, TooLarge
from fastmh.compiler.operations import EXACT
from fastmh.compiler.templates import CONSTANT, SLOT, Template, cost_of, sources_of, template_of
from fastmh.compiler.terms import split_terms, summands, use_counts, without_walls

# A sum with at least this many terms and nodes becomes a loop; anything smaller is written out.
FEWEST_TERMS, FEWEST_NODES = 8, 200
MOST_STEPS = 5000  # in all templates together, which bounds the time to compile


class Effect(enum.Enum):
    SET, ADD, SUBTRACT = "set a slot", "add to a slot", "subtract from a slot"
    OUTPUT, SEED = "set an output", "start the adjoints"


@dataclass(frozen=True)
class Column:
    """For statement k, the number start + stride k; or, if `tabled`, the index table's entry there."""

    start: int
    stride: int
    tabled: bool = False


@dataclass(frozen=True)
class Run:
    """A loop over `count` statements. `leaves` says where each reads, and `targets` where it writes."""

    template: Template
    effect: Effect
    count: int
    leaves: tuple[Column, ...]
    targets: Column
    # Statements that add to one target are a segment, and are summed in a register. `edges` has the first
    # statement of each segment.
    segments: int
    edges: Column
    segment_targets: Column


@dataclass
class Program:
    """Runs in the order of execution, with the tables of indices and constants that their columns read."""

    runs: list[Run] = field(default_factory=list)
    slots: int = 0
    sums: int = 0  # the first slots, which start at zero
    indices: list[int] = field(default_factory=list)
    # Each constant is a literal, or the entry of the data that `from_data` names if that is not -1.
    literals: list[float] = field(default_factory=list)
    from_data: list[int] = field(default_factory=list)

    def finish(self) -> "Program":
        if sum(len(run.template) for run in self.runs) > MOST_STEPS:
            raise TooLarge
        self.cost = sum(run.count * cost_of(run.template) for run in self.runs)
        self.key = digest(repr((self.runs, self.slots, self.sums)))
        self.index_table = np.array(self.indices, np.int32)
        self._literals, self._from_data = np.array(self.literals, float), np.array(self.from_data, int)
        return self

    def constants(self, data: np.ndarray) -> np.ndarray:
        return np.where(self._from_data < 0, self._literals, np.append(data, 0.0)[self._from_data])

    def column(self, values: list[int]) -> Column:
        stride = values[1] - values[0] if len(values) > 1 else 0
        if all(second - first == stride for first, second in itertools.pairwise(values)):
            return Column(values[0], stride)
        self.indices += values
        return Column(len(self.indices) - len(values), 1, tabled=True)

    def constant_column(self, leaves: list[Node]) -> Column:
        uniform = all(leaf[:2] == leaves[0][:2] for leaf in leaves)
        start = len(self.literals)
        for kind, value, *_ in leaves[:1] if uniform else leaves:
            self.literals.append(value if kind == "literal" else 0.0)
            self.from_data.append(value if kind == "data" else -1)
        return Column(start, 0 if uniform else 1)

    def add_run(
        self,
        nodes: list[Node],
        template: Template,
        effect: Effect,
        rows: list[list[int]],
        targets: list[int],
        slot_of: dict[int, int],
        edges: list[int] | None = None,
    ) -> None:
        columns = []
        for source, numbers in zip(sources_of(template), zip(*rows, strict=True), strict=True):
            if source == CONSTANT:
                columns.append(self.constant_column([nodes[number] for number in numbers]))
            else:
                places = [slot_of[number] if source == SLOT else nodes[number][2] for number in numbers]
                columns.append(self.column(places))
        starts = [0]
        if effect in (Effect.ADD, Effect.SUBTRACT) and edges is None:
            starts += [k for k in range(1, len(rows)) if targets[k] != targets[k - 1]]
        edges = edges or [*starts, len(rows)]
        segment_targets = self.column([targets[k] for k in starts])
        self.runs.append(
            Run(
                template,
                effect,
                len(rows),
                tuple(columns),
                self.column(targets),
                len(edges) - 1,
                self.column(edges),
                segment_targets,
            )
        )


@dataclass
class _Statement:
    kind: tuple[Template, Effect]
    leaves: list[int]
    target: int  # a node, or an output's number


def _flatten_sums(nodes: list[Node], roots: list[int]) -> dict[int, list[tuple[int, bool]]]:
    """Find the long sums and their terms. Shorter ones are rewritten in place as single additions."""
    uses, sizes = use_counts(nodes, roots), [1] * len(nodes)
    inner: set[int] = set()
    for number, node in enumerate(nodes):
        if uses[number] and node[0] not in LEAVES:
            sizes[number] += sum([sizes[operand] for operand in node[1:] if uses[operand] == 1])
            if node[0] in ("add", "subtract"):
                inner.update(operand for operand in node[1:] if uses[operand] == 1)
    long_sums = {}
    for number, node in enumerate(nodes):
        if uses[number] and node[0] in ("add", "subtract") and number not in inner:
            terms = summands(nodes, number, uses)
            if len(terms) >= FEWEST_TERMS and sizes[number] >= FEWEST_NODES:
                long_sums[number] = terms
                nodes[number] = ("add", *(term for term, _ in terms))
            elif len(terms) > 3 and not any(negated for _, negated in terms):
                nodes[number] = ("add", *(term for term, _ in terms))
    return long_sums


def _running_totals(nodes: list[Node]) -> set[int]:
    """The partial sums of long sums whose order must be kept. With a slot each, they too make a loop."""
    widths: dict[int, int] = {}
    for number, node in enumerate(nodes):
        if node[0] in (EXACT + "add", EXACT + "subtract"):
            widths[number] = min(FEWEST_TERMS + 1, widths.get(node[1], 1) + widths.get(node[2], 1))
    return {number for number, width in widths.items() if width > FEWEST_TERMS}


def _statements(nodes: list[Node], roots: list[int], effect: Effect) -> tuple[list[_Statement], list[int]]:
    nodes += [("output", root) for root in roots]
    outputs = list(range(len(nodes) - len(roots), len(nodes)))
    long_sums, totals = _flatten_sums(nodes, outputs), _running_totals(nodes)

    # A node belongs to the statement that all its users belong to. If they differ, it gets a slot.
    shared = -1
    owner: dict[int, object] = {number: ("output", number) for number in outputs}
    slots: set[int] = set()
    for number in range(len(nodes) - 1, -1, -1):
        node = nodes[number]
        if number not in owner or node[0] in LEAVES:
            continue
        if owner[number] == shared or number in long_sums or number in totals:
            slots.add(number)
            owner[number] = number
        for position, operand in enumerate(node[1:]):
            mine = (number, position) if number in long_sums else owner[number]
            owner[operand] = mine if owner.setdefault(operand, mine) == mine else shared

    def statement(root: int, effect: Effect, target: int) -> _Statement:
        template, leaves = template_of(nodes, root, slots.__contains__)
        return _Statement((template, effect), leaves, target)

    statements = []
    for number in sorted(slots):
        for term, negated in long_sums.get(number, ()):
            if term in slots:
                nodes.append(("output", term))
            root = len(nodes) - 1 if term in slots else term
            statements.append(statement(root, Effect.SUBTRACT if negated else Effect.ADD, number))
        if number not in long_sums:
            statements.append(statement(number, Effect.SET, number))
    statements += [
        statement(number, effect, index if effect is Effect.OUTPUT else 0)
        for index, number in enumerate(outputs)
    ]
    return statements, sorted(long_sums)


def _schedule(statements: list[_Statement]) -> list[list[_Statement]]:
    """Few long runs, in an order in which every slot is complete before it is read."""
    kinds: dict[tuple[Template, Effect], int] = {}
    kind_of = [kinds.setdefault(statement.kind, len(kinds)) for statement in statements]
    writers: dict[int, int] = defaultdict(int)
    for statement in statements:
        if statement.kind[1] not in (Effect.OUTPUT, Effect.SEED):
            writers[statement.target] += 1
    readers: dict[int, list[int]] = defaultdict(list)
    waiting, ready = [], defaultdict(list)
    for index, statement in enumerate(statements):
        needed = [leaf for leaf in statement.leaves if leaf in writers]
        waiting.append(len(needed))
        for leaf in needed:
            readers[leaf].append(index)
        if not needed:
            ready[kind_of[index]].append(index)
    unready = np.bincount(kind_of, np.array(waiting) > 0).tolist()

    runs = []
    while ready:
        # Best is a kind that can be finished in one go; failing that, the one that came first.
        kind = min(ready, key=lambda each: (unready[each] > 0, ready[each][0]))
        queue = ready[kind]
        queue.sort()
        for index in queue:
            statement = statements[index]
            if statement.kind[1] in (Effect.OUTPUT, Effect.SEED):
                continue
            writers[statement.target] -= 1
            for reader in () if writers[statement.target] else readers[statement.target]:
                waiting[reader] -= 1
                if not waiting[reader]:
                    ready[kind_of[reader]].append(reader)
                    unready[kind_of[reader]] -= 1
        runs.append([statements[index] for index in ready.pop(kind)])
        if len(runs) > MOST_STEPS:
            raise TooLarge
    return runs


def _roll(nodes: list[Node], roots: list[int], effect: Effect) -> Program:
    statements, sums = _statements(nodes, roots, effect)
    program, slot_of = Program(sums=len(sums)), {number: slot for slot, number in enumerate(sums)}
    for run in _schedule(statements):
        template, effect = run[0].kind
        targets = [statement.target for statement in run]
        if effect not in (Effect.OUTPUT, Effect.SEED):
            targets = [slot_of.setdefault(target, len(slot_of)) for target in targets]
        program.add_run(nodes, template, effect, [statement.leaves for statement in run], targets, slot_of)
    program.slots = len(slot_of)
    return program.finish()


def value_program(nodes: list[Node], outputs: list[int]) -> Program:
    return _roll(list(nodes), outputs, Effect.OUTPUT)


def gradient_program(nodes: list[Node], root: int) -> Program:
    """The gradient of a sum is found term by term, so that no term is computed a second time for it."""
    nodes = list(nodes)
    root = without_walls(nodes, root)
    small = sum(map(bool, use_counts(nodes, [root]))) < FEWEST_NODES
    return _roll(nodes, [root] if small else split_terms(nodes, root), Effect.SEED)


def local_program(nodes: list[Node], root: int, size: int) -> Program | None:
    """Runs whose segment i is the terms that coordinate i touches; or None if that would save little."""
    nodes = list(nodes)
    # A sweep over all coordinates may cost this many nodes: half of what recounting would, or 64 energies.
    budget = min(size / 2, 64) * sum(map(bool, use_counts(nodes, [root])))
    touching: dict[Template, list[tuple[int, list[int]]]] = defaultdict(list)
    for term in split_terms(nodes, root):
        template, leaves = template_of(nodes, term, lambda number: False)
        coordinates = [nodes[leaf][2] for leaf in leaves if nodes[leaf][0] == "input"]
        budget -= len(template) * max(1, len(coordinates))
        if budget < 0:
            return None
        touching[template] += [(coordinate, leaves) for coordinate in coordinates]
    program = Program()
    for template, pairs in touching.items():
        if pairs:
            pairs.sort(key=lambda pair: pair[0])
            edges = np.searchsorted([coordinate for coordinate, _ in pairs], np.arange(size + 1)).tolist()
            program.add_run(
                nodes, template, Effect.ADD, [leaves for _, leaves in pairs], [0] * len(pairs), {}, edges
            )
    return program.finish()

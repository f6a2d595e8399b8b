"""A graph as loops, so that the code stays small however many terms there are.

The graph is cut into `statements`. Those that differ only in their leaves share a template, and make a *run*:
one loop, over tables of those leaves.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastmh.backend.table import digest
from fastmh.compiler.graph import LAID_OUT, MOST_TABLED, Node, TooLarge, counts_of
from fastmh.compiler.matrices import MATRIX_OPERATIONS, MatrixOperation
from fastmh.compiler.statements import FEWEST_NODES, Cut, Effect, Expansion, Statement, View
from fastmh.compiler.templates import CONSTANT, Template, cost_of, selects, sources_of, template_of
from fastmh.compiler.terms import (
    joined_by_count,
    split_terms,
    use_counts,
    with_products_as_sums,
    without_walls,
)

MOST_STEPS = 5000  # in all templates together, which bounds the time to compile
MATRIX_STEPS = 50  # what a matrix operation counts for
MOST_SLOTS = 2**23  # half a gigabyte, in eight lanes
# Up to this many statements about arrays get a loop each, in which their indices need no table.
MOST_APART = 4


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
    sizes: tuple[Any, ...] = ()  # of a matrix operation, for which the columns say where the matrices start

    @property
    def matrices(self) -> MatrixOperation | None:
        return MATRIX_OPERATIONS[self.template[-1][0]](*self.sizes) if self.sizes else None

    def work(self, guarded: bool) -> int:
        """The scratch that a matrix operation needs, with room for the adjoints that a guard puts back."""
        if (operation := self.matrices) is None:
            return 0
        pairs = zip(sources_of(self.template), operation.shapes, strict=False)
        return operation.work + guarded * sum(
            math.prod(shape) for source, shape in pairs if source != CONSTANT
        )


def _joined(parts: Sequence[Any], statements: Sequence[Statement], dtype: Any = np.int64) -> np.ndarray:
    """For each row of these statements, its value. A statement's part may be one value for all its rows."""
    if not any(statement.rows for statement in statements):
        return np.array(parts, dtype)
    pairs = zip(parts, statements, strict=True)
    return np.concatenate([np.broadcast_to(part, each.rows or 1) for part, each in pairs], dtype=dtype)


@dataclass
class Program:
    """Runs in the order of execution, with the tables of indices and constants that their columns read."""

    runs: list[Run] = field(default_factory=list)
    slots: int = 0
    sums: int = 0  # the first slots, which start at zero
    indices: list[np.ndarray] = field(default_factory=list)
    literals: list[np.ndarray] = field(default_factory=list)
    # The places among the literals that entries of the data take, and those entries.
    from_data: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    _indices: int = 0  # how many there are so far
    _constants: int = 0

    def finish(self) -> "Program":
        steps = sum(MATRIX_STEPS if run.sizes else len(run.template) for run in self.runs)
        if steps > MOST_STEPS or self.slots > MOST_SLOTS:
            raise TooLarge
        self.cost = sum(
            run.count * (run.matrices.cost if run.matrices else cost_of(run.template)) for run in self.runs
        )
        # A branch that was not selected may hold NaN, which must be kept out of a gradient.
        self.guarded = any(selects(run.template) for run in self.runs)
        self.work = max((run.work(self.guarded) for run in self.runs), default=0)
        self.key = digest(repr((self.runs, self.slots, self.sums)))
        self.index_table = np.concatenate([np.zeros(0, np.int32), *self.indices])
        self._literals = np.concatenate([[], *self.literals])
        self.indices, self.literals = [], []
        return self

    def constants(self, data: np.ndarray) -> np.ndarray:
        constants = self._literals.copy() if self.from_data else self._literals
        for places, entries in self.from_data:
            constants[places] = data[entries]
        return constants

    def column(self, values: Any) -> Column:
        stride = int(values[1] - values[0]) if len(values) > 1 else 0
        if len(values) < 3 or (np.diff(values) == stride).all():
            return Column(int(values[0]), stride)
        self.indices.append(np.asarray(values, np.int32))
        self._indices += len(values)
        return Column(self._indices - len(values), 1, tabled=True)

    def _add_constants(self, literals: np.ndarray, entries: np.ndarray) -> int:
        """Where they start. An entry of -1 stands for the literal."""
        start, places = self._constants, np.flatnonzero(entries >= 0)
        self.literals.append(literals)
        self._constants += len(literals)
        if len(places):
            self.from_data.append((start + places, entries[places]))
        return start

    def constant_column(self, leaves: list[Node], statements: list[Statement], order: Any) -> Column:
        literals = [value if kind == "literal" else 0.0 for kind, value, *_ in leaves]
        entries = [value if kind == "data" else -1 for kind, value, *_ in leaves]
        if statements[0].kind[2]:
            both = [
                np.concatenate(each)
                for each in zip(*map(np.broadcast_arrays, literals, entries), strict=True)
            ]
            return Column(self._add_constants(*both), len(both[0]) // sum(each.rows for each in statements))
        both = [_joined(literals, statements, float)[order], _joined(entries, statements)[order]]
        if len(both[0]) == 1 or all((each.view(np.int64) == each[:1].view(np.int64)).all() for each in both):
            return Column(self._add_constants(both[0][:1], both[1][:1]), 0)
        return Column(self._add_constants(*both), 1)

    def add_run(
        self,
        nodes: list[Node],
        statements: list[Statement],
        targets: np.ndarray,
        slot_of: dict[int, int],
        order: Any = slice(None),
        edges: np.ndarray | None = None,
    ) -> None:
        """`order` picks the run's rows from those of the statements."""

        def place(number: int) -> Any:
            node = nodes[number]
            return (
                node[2]
                if node[0] == "input"
                else slot_of[node[1]] + node[2]
                if node[0] == "slot"
                else slot_of[number]
            )

        (template, effect, sizes), columns = statements[0].kind, []
        leaves = zip(*(statement.leaves for statement in statements), strict=True)
        for source, numbers in zip(sources_of(template), leaves, strict=True):
            if source == CONSTANT:
                columns.append(self.constant_column([nodes[number] for number in numbers], statements, order))
            else:
                columns.append(self.column(_joined(list(map(place, numbers)), statements)[order]))
        starts = np.zeros(1, int)
        if effect in (Effect.ADD, Effect.SUBTRACT):
            starts = np.append(0, np.flatnonzero(np.diff(targets)) + 1)
        edges = np.append(starts, len(targets)) if edges is None else edges
        where = self.column(targets), len(edges) - 1, self.column(edges), self.column(targets[starts])
        self.runs.append(Run(template, effect, len(targets), tuple(columns), *where, sizes))


def _schedule(nodes: list[Node], statements: list[Statement]) -> list[list[Statement]]:
    """Few long runs, in an order in which every slot is complete before it is read."""
    kinds: dict[Any, int] = {}
    kind_of = [kinds.setdefault((statement.kind, statement.rows > 0), len(kinds)) for statement in statements]
    writers: dict[int, int] = defaultdict(int)
    for statement in statements:
        if statement.kind[1] not in (Effect.OUTPUT, Effect.SEED):
            writers[statement.target] += 1
    readers: dict[int, list[int]] = defaultdict(list)
    waiting, ready = [], defaultdict(list)
    for index, statement in enumerate(statements):
        read = [nodes[leaf][1] if nodes[leaf][0] == "slot" else leaf for leaf in statement.leaves]
        needed = [leaf for leaf in read if leaf in writers]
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
        run = [statements[index] for index in ready.pop(kind)]
        runs += [[each] for each in run] if run[0].rows and len(run) <= MOST_APART else [run]
        if len(runs) > MOST_STEPS:
            raise TooLarge
    return runs


def _roll(nodes: list[Node], roots: list[int], effect: Effect) -> Program:
    cut, program = Cut(nodes, roots, effect), Program()
    slot_of: dict[int, int] = {}

    def slot(number: int) -> int:
        if number not in slot_of:
            if number in cut.continues:
                return slot_of.setdefault(number, slot(cut.continues[number]))
            slot_of[number] = program.slots
            program.slots += cut.sizes.get(number, 1)
        return slot_of[number]

    for number in sorted(cut.sums):
        slot(number)
    program.sums = program.slots
    for run in _schedule(nodes, cut.statements):
        is_stored = run[0].kind[1] not in (Effect.OUTPUT, Effect.SEED)
        targets = [each.index + (slot(each.target) if is_stored else 0) for each in run]
        program.add_run(nodes, run, _joined(targets, run), slot_of)
    return program.finish()


def _size(nodes: list[Node], root: int) -> int:
    """How many numbers the graph computes or reads."""
    triples = zip(nodes, use_counts(nodes, [root]), counts_of(nodes), strict=True)
    return sum(count or 1 for node, uses, count in triples if uses and node[0] not in ("gather", "layout"))


def value_program(nodes: list[Node], outputs: list[int]) -> Program:
    return _roll(list(nodes), outputs, Effect.OUTPUT)


def gradient_program(nodes: list[Node], root: int) -> Program:
    """The gradient of a sum is found term by term, so that no term is computed a second time for it."""
    nodes = list(nodes)
    root = without_walls(nodes, root)
    if _size(nodes, root) < FEWEST_NODES and not any(counts_of(nodes)):
        return _roll(nodes, [root], Effect.SEED)
    return _roll(nodes, joined_by_count(nodes, split_terms(nodes, root, False)), Effect.SEED)


def _touching(nodes: list[Node], statements: list[Statement]) -> tuple[np.ndarray, np.ndarray]:
    """Each coordinate that a row of the statements reads, in order, and that row."""
    columns = zip(*(statement.leaves for statement in statements), strict=True)
    read = np.stack(
        [
            _joined([nodes[leaf][2] for leaf in each], statements)
            for each in columns
            if nodes[each[0]][0] == "input"
        ],
        1,
    )
    read.sort(1)
    rows, places = np.nonzero(np.diff(read, axis=1, prepend=-1))
    order = np.argsort(coordinates := read[rows, places], kind="stable")
    return coordinates[order], rows[order]


def local_program(nodes: list[Node], root: int, size: int) -> Program | None:
    """Runs whose segment i is the terms that coordinate i touches; or None if that would save little."""
    # A sweep over all coordinates may cost this many nodes: half of what recounting would, or 64 energies.
    nodes, root = with_products_as_sums(nodes, root)
    budget, tabled = min(size / 2, 64) * _size(nodes, root), 0
    terms = split_terms(nodes, root)
    expansion = Expansion(nodes, 20 * MOST_STEPS)
    # A short sum inside a term is written out, as an array of one row.
    uses = use_counts(nodes, terms)
    sums = [
        each
        for each, node in enumerate(nodes)
        if node[0] == "sums" and uses[each] and not expansion.counts[each]
    ]
    for number in sums:
        nodes[number] = ("output", expansion.write_out(number, View(np.zeros(1, int))))
    alike: dict[Template, list[Statement]] = defaultdict(list)
    for term in terms:
        pieces = expansion.pieces(term, MOST_STEPS) if expansion.counts[term] else [(term, int(bool(sums)))]
        for piece, rows in pieces:
            template, leaves = template_of(nodes, piece, lambda number: nodes[number][0] in LAID_OUT)
            kinds = [nodes[leaf][0] for leaf in (piece, *leaves)]
            inputs = kinds[1:].count("input")
            budget -= len(template) * max(1, inputs) * (rows or 1)
            tabled += len(leaves) * inputs * rows
            if budget < 0 or tabled > MOST_TABLED or not LAID_OUT.isdisjoint(kinds):
                return None
            if inputs:
                alike[template].append(Statement((template, Effect.ADD, ()), leaves, 0, 0, rows))
    program = Program()
    for statements in alike.values():
        coordinates, order = _touching(nodes, statements)
        edges = np.searchsorted(coordinates, np.arange(size + 1))
        program.add_run(nodes, statements, np.zeros(len(order), int), {}, order, edges)
    return program.finish()

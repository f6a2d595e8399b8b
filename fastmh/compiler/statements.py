"""Cutting a graph into statements: at values that are used in several places, and at the terms of long sums.

Each statement writes or adds to a *slot*, a place in a scratch array. A statement about arrays has a row for
each element, and leaves that hold an index, or a constant, for each row. An element that is used only once is
computed where it is used, and one that is never used is never computed.
"""

import enum
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.compiler.graph import (
    ARRAY_LEAVES,
    INDEX_BITS,
    LAID_OUT,
    LEAVES,
    MATRICES,
    MOST_TABLED,
    Node,
    TooLarge,
    counts_of,
)
from fastmh.compiler.matrices import MATRIX_OPERATIONS
from fastmh.compiler.operations import EXACT
from fastmh.compiler.templates import Template, template_of
from fastmh.compiler.terms import append, summands, use_counts

# A sum with at least this many terms and nodes becomes a loop; anything smaller is written out.
FEWEST_TERMS, FEWEST_NODES = 8, 200
# An array is stored, and not written out where it is used, beyond this many uses or this depth in a formula.
MOST_COPIES, MOST_DEPTH = 16, 100
# Where arrays were joined, a statement is split into at most so many, and looks so far for the joins.
MOST_PARTS, MOST_LOOKED_AT = 8, 50
WIDEST_WRITTEN_OUT = 64  # the terms of one of an array's sums, in a local update


class Effect(enum.Enum):
    SET, ADD, SUBTRACT = "set a slot", "add to a slot", "subtract from a slot"
    OUTPUT, SEED = "set an output", "start the adjoints"


@dataclass
class Statement:
    # For a matrix operation, the last is its sizes. A row is then one matrix, known by where it starts.
    kind: tuple[Template, Effect, tuple[Any, ...]]
    leaves: list[int]
    target: int  # a node; unused for an output
    index: Any = 0  # of the element or output that each row writes
    rows: int = 0  # 0 for a statement about single numbers


class View:
    """The elements of an array that the rows of a statement need."""

    def __init__(self, indices: np.ndarray) -> None:
        self.indices = indices
        self.followed: dict[int, tuple[int, View] | None] = {}
        self.made: dict[int, int] = {}

    @functools.cached_property
    def is_distinct(self) -> bool:
        return np.bincount(self.indices).max() == 1


class Mixed(Exception):
    """The rows of a view need different formulas. Those with one label can share one."""

    def __init__(self, labels: np.ndarray) -> None:
        self.labels = labels


def groups(labels: np.ndarray) -> list[np.ndarray]:
    """The places of each label."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)


def _shared(labels: np.ndarray) -> int:
    if (labels != labels[0]).any():
        raise Mixed(labels)
    return int(labels[0])


class Expansion:
    """Writes out the elements of arrays as formulas, whose nodes it appends.

    `stored` has the arrays that are in slots, with the slot of each element. Any other that cannot be written
    out raises `TooLarge`, as does taking more than `most_nodes`.
    """

    def __init__(self, nodes: list[Node], most_nodes: int) -> None:
        self.nodes, self.counts = nodes, counts_of(nodes)
        self.stored: dict[int, np.ndarray] = {}
        self._most_nodes = self._stop = len(nodes) + most_nodes
        self._tabled = 0

    def details(self, number: int) -> Any:
        return self.nodes[self.nodes[number][1]][1]

    def view(self, indices: np.ndarray) -> View:
        self._tabled += indices.size
        if self._tabled > MOST_TABLED:
            raise TooLarge
        return View(indices)

    def follow(self, gather: int, view: View) -> tuple[int, View] | None:
        """The source of these elements of a gather and their places in it, unless they have several."""
        if gather not in view.followed:
            entries = self.details(gather).values[view.indices]
            source = int(entries.min()) >> INDEX_BITS
            view.followed[gather] = None
            if source == entries.max() >> INDEX_BITS:
                view.followed[gather] = (
                    self.nodes[gather][2 + source],
                    self.view(entries - (source << INDEX_BITS)),
                )
        return view.followed[gather]

    def read(self, number: int, view: View) -> int:
        """A node for these elements."""
        if not self.counts[number]:
            return number
        if number not in view.made:
            slots = self.stored.get(number)
            view.made[number] = (
                self.write_out(number, view)
                if slots is None
                else append(self.nodes, "slot", number, slots[view.indices])
            )
        return view.made[number]

    def write_out(self, number: int, view: View) -> int:
        nodes, (name, *operands), indices = self.nodes, self.nodes[number], view.indices
        if len(nodes) > self._stop:
            raise TooLarge
        if name == "inputs":
            return append(nodes, "input", operands[0], indices)
        if name == "dataset":
            return append(nodes, "data", indices)
        if name == "literals":
            return append(nodes, "literal", operands[0].values[indices], 0)
        if name == "gather":
            if (followed := self.follow(number, view)) is None:
                raise Mixed(self.details(number).values[indices] >> INDEX_BITS)
            return self.read(*followed)
        if name == "stack":
            return operands[1 + _shared(indices)]
        if name == "sums":
            edges = self.details(number)[0].values
            if (width := _shared(edges[indices + 1] - edges[indices])) > WIDEST_WRITTEN_OUT:
                raise TooLarge
            terms = [self.read(operands[1], self.view(edges[indices] + k)) for k in range(width)]
            return append(nodes, "add", *terms) if terms else append(nodes, "literal", 0.0, 0)
        if name in LAID_OUT:
            raise TooLarge
        return append(nodes, name, *[self.read(operand, view) for operand in operands])

    def pieces(self, number: int, longest: int) -> Iterator[tuple[int, int]]:
        """Formulas of at most `longest` nodes that cover all elements of a node, and the rows of each."""
        pending = [np.arange(self.counts[number])]
        while pending:
            indices, self._stop = pending.pop(), min(self._most_nodes, len(self.nodes) + longest)
            try:
                yield self.read(number, self.view(indices)), len(indices)
            except Mixed as mixed:
                pending += [indices[places] for places in groups(mixed.labels)]


def _flatten_sums(
    nodes: list[Node], roots: list[int], counts: list[int]
) -> dict[int, list[tuple[int, bool]]]:
    """Find the long sums and their terms. Shorter ones are rewritten in place as single additions."""
    uses, sizes = use_counts(nodes, roots), [1] * len(nodes)
    inner: set[int] = set()
    for number, node in enumerate(nodes):
        if uses[number] and node[0] not in LEAVES:
            sizes[number] += sum([sizes[operand] for operand in node[1:] if uses[operand] == 1])
            if node[0] in ("add", "subtract"):
                inner.update(each for each in node[1:] if uses[each] == 1 and counts[each] == counts[number])
    long_sums = {}
    for number, node in enumerate(nodes):
        if uses[number] and node[0] in ("add", "subtract") and number not in inner:
            terms = summands(nodes, number, uses, counts)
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


SHARED = -1


class Cut(Expansion):
    """The `statements` for the roots. `sizes` has the slots of each array, and `sums` what is added to.

    It goes back from the roots once, to find what is used and what needs slots. What each statement is to be
    is noted on the way, and written when all that is known.
    """

    def __init__(self, nodes: list[Node], roots: list[int], effect: Effect) -> None:
        nodes += [("output", root) for root in roots]
        outputs = range(len(nodes) - len(roots), len(nodes))
        super().__init__(nodes, MOST_PARTS * MOST_COPIES * len(nodes))
        self._long_sums = _flatten_sums(nodes, list(outputs), self.counts)
        self.sums: set[int] = set()
        self.sizes: dict[int, int] = {}
        self.continues: dict[int, int] = {}  # for a fold, the copy of its source, whose slots it shares
        # A single number belongs to the statement that all its users do. If they differ, it gets a slot.
        self._owner: dict[int, object] = {}
        self._slots: set[int] = set()
        self._views: dict[int, dict[View, None]] = defaultdict(dict)
        self._depths: dict[int, int] = defaultdict(int)
        self._picked: dict[int, list[Any]] = defaultdict(list)  # elements that must be in slots
        self._noted: dict[int, list[Callable[[], Statement]]] = defaultdict(list)

        # The arrays whose elements may differ in formula, since they come from a join of several arrays.
        self._joins: set[int] = set()
        for number in itertools.compress(range(len(nodes)), self.counts):
            name, *operands = nodes[number]
            if name == "gather" or name not in LEAVES | LAID_OUT:
                is_join = name == "gather" and len(operands) > 2
                self._joins |= {number} if is_join or not self._joins.isdisjoint(operands) else set()

        place = 0
        for number, root in zip(outputs, roots, strict=True):
            count = self.counts[root]
            index = place + np.arange(count) if count else place
            self._note(number, root, np.arange(count), effect, index if effect is Effect.OUTPUT else 0)
            place += count or 1
        totals = _running_totals(nodes)
        for number in reversed(range(outputs.start)):
            if nodes[number][0] in LEAVES:
                continue
            if number in self._owner:
                self._visit_single(number, number in totals)
            elif number in self._views or number in self._picked:
                self._visit_array(number, number in totals)
        for number, node in enumerate(nodes[: outputs.start]):
            if node[0] == "element" and number in self._owner:
                nodes[number] = ("slot", node[2], int(self.stored[node[2]][self.details(number)]))
        self.statements = [write() for number in sorted(self._noted) for write in self._noted[number]]

    def _use(self, operand: int, user: Any, depth: int = 0) -> None:
        """The user is a view, or a name for a statement about single numbers."""
        if self.counts[operand]:
            self._views[operand][user] = None
            self._depths[operand] = max(self._depths[operand], depth)
        elif type(user) is View or self._owner.setdefault(operand, user) != user:
            self._owner[operand] = SHARED

    def _statement(
        self, root: int, effect: Effect, target: int, index: Any, rows: int, sizes: tuple[Any, ...] = ()
    ) -> Statement:
        template, leaves = template_of(self.nodes, root, self._slots.__contains__)
        return Statement((template, effect, sizes), leaves, target, index, rows)

    def _mixture(self, number: int, indices: np.ndarray) -> np.ndarray | None:
        """Which source each of these elements has, at the first join in their formula where that differs."""
        pending = [(number, indices)]
        for number, indices in itertools.islice(pending, MOST_LOOKED_AT):
            name, *operands = self.nodes[number]
            if name == "gather":
                sources, indices = np.divmod(self.details(number).values[indices], 2**INDEX_BITS)
                if (sources != sources[0]).any():
                    return sources
                operands = [operands[1 + sources[0]]]
            pending += [(operand, indices) for operand in operands if operand in self._joins]
        return None

    def _parts(self, number: int, indices: np.ndarray) -> list[np.ndarray]:
        """The places of elements that share a formula. So `np.pad` and the like need no copy."""
        done: list[np.ndarray] = []
        pending = [np.arange(len(indices))]
        while pending and len(done) + len(pending) <= MOST_PARTS:
            places = pending.pop()
            labels = self._mixture(number, indices[places]) if number in self._joins else None
            done += [places] if labels is None else []
            pending += [] if labels is None else [places[each] for each in groups(labels)]
        return [np.arange(len(indices))] if pending else done

    def _note(self, target: int, source: int, indices: Any, effect: Effect, index: Any) -> None:
        """Statements that take these elements of a source, or a single number if there are none."""

        def write(view: View | None, index: Any) -> Statement:
            root = self.read(source, view) if view else source
            if root in self._slots or effect in (Effect.OUTPUT, Effect.SEED):
                root = append(self.nodes, "output", root)
            return self._statement(root, effect, target, index, len(view.indices) if view else 0)

        for places in self._parts(source, indices) if len(indices) else [None]:
            view = None if places is None else self.view(indices[places])
            self._use(source, view or (target, len(self._noted[target])))
            part = index[places] if isinstance(index, np.ndarray) else index
            self._noted[target].append(functools.partial(write, view, part))

    def _note_sum(self, number: int, elements: np.ndarray) -> None:
        self.sums.add(number)
        index = np.arange(len(elements)) if self.counts[number] else 0
        for term, negated in self._long_sums.get(number, ()):
            self._note(number, term, elements, Effect.SUBTRACT if negated else Effect.ADD, index)
        if self.nodes[number][0] == "sums":
            edges, elements = self.details(number)[0].values, elements if len(elements) else np.zeros(1, int)
            widths = edges[elements + 1] - edges[elements]
            terms = np.repeat(edges[elements + 1] - np.cumsum(widths), widths) + np.arange(widths.sum())
            if len(terms):
                self._note(number, self.nodes[number][2], terms, Effect.ADD, np.repeat(index, widths))

    def _visit_single(self, number: int, is_total: bool) -> None:
        name, *operands = self.nodes[number]
        if name == "element":
            self._picked[operands[1]].append(self.details(number))
        elif name == "sums" or number in self._long_sums:
            self._slots.add(number)
            self._note_sum(number, np.zeros(0, int))
        else:
            if self._owner[number] == SHARED or is_total:
                self._slots.add(number)
                self._owner[number] = number
                self._noted[number].append(lambda: self._statement(number, Effect.SET, number, 0, 0))
            for operand in operands:
                self._use(operand, self._owner[number])

    def _is_written_out(self, number: int, views: list[View]) -> bool:
        name = self.nodes[number][0]
        if number in self._picked or number in self._long_sums or name in LAID_OUT - {"gather"}:
            return False
        if name == "gather":
            return all(self.follow(number, view) for view in views)
        if len(views) > MOST_COPIES or self._depths[number] > MOST_DEPTH:
            return False
        whole = views[0] if len(views) == 1 else View(np.concatenate([view.indices for view in views]))
        return whole.is_distinct

    def _use_operands(self, number: int, view: View, depth: int) -> None:
        name, *operands = self.nodes[number]
        if name == "gather":
            followed: Any = self.follow(number, view)
            operands, view = followed[:1], followed[1]
        for operand in operands:
            self._use(operand, view, depth)

    def _visit_array(self, number: int, is_total: bool) -> None:
        (name, *operands), views = self.nodes[number], list(self._views[number])
        if not is_total and self._is_written_out(number, views):
            for view in views:
                self._use_operands(number, view, self._depths[number] + 1)
            return
        used = np.full(self.counts[number], name in MATRICES or name == "fold")
        for indices in (*self._picked[number], *(view.indices for view in views)):
            used[indices] = True
        elements = np.flatnonzero(used)
        self.stored[number], self.sizes[number] = np.cumsum(used) - 1, len(elements)
        if name == "sums" or number in self._long_sums:
            self._note_sum(number, elements)
        elif name == "stack":
            for slot, element in enumerate(elements.tolist()):
                self._note(number, operands[1 + element], (), Effect.SET, slot)
        elif name == "gather":
            sources, indices = np.divmod(self.details(number).values[elements], 2**INDEX_BITS)
            for places in groups(sources):
                self._note(number, operands[1 + sources[places[0]]], indices[places], Effect.SET, places)
        elif name == "fold":
            self._note_fold(number)
        elif name in MATRICES:
            self._note_matrices(number)
        else:
            for places in self._parts(number, elements):
                view = self.view(elements[places])
                self._use_operands(number, view, 0)
                self._noted[number].append(functools.partial(self._stores, number, view, places))

    def _stores(self, number: int, view: View, slots: np.ndarray) -> Statement:
        return self._statement(self.write_out(number, view), Effect.SET, number, slots, len(slots))

    def _note_fold(self, number: int) -> None:
        (operation, pairs), source = self.details(number), self.nodes[number][2]
        copy = self.continues[number] = append(self.nodes, "output", source)
        self.sizes[copy], first = self.sizes.pop(number), np.arange(self.counts[source])
        self._note(copy, source, first, Effect.SET, first)
        root = append(
            self.nodes, operation, *(append(self.nodes, "slot", copy, each) for each in pairs.values.T)
        )
        index = np.arange(len(first), self.counts[number])
        self._noted[number].append(lambda: self._statement(root, Effect.SET, number, index, len(index)))

    def _note_matrices(self, number: int) -> None:
        (name, _, *operands), sizes = self.nodes[number], self.details(number)
        *lengths, length = (rows * columns for rows, columns in MATRIX_OPERATIONS[name](*sizes).shapes)
        stack, leaves = np.arange(self.counts[number] // length), []
        for operand, each in zip(operands, lengths, strict=True):
            kind, *parts = self.nodes[operand]
            if kind == "gather" and len(parts) == 2 and self.nodes[parts[1]][0] == "dataset":
                leaves.append(append(self.nodes, "data", self.details(operand).values))
            elif kind in ARRAY_LEAVES:
                leaves.append(self.write_out(operand, View(np.arange(self.counts[operand]))))
            else:
                self._picked[operand].append(slice(None))
                leaves.append(append(self.nodes, "slot", operand, stack * each))
        root = append(self.nodes, name, *leaves)
        self._noted[number].append(
            lambda: self._statement(root, Effect.SET, number, stack * length, len(stack), sizes)
        )

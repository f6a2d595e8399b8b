"""Symbols: floats that write what is done to them into a graph."""

import hashlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.compiler.operations import OPERATIONS

# A node is (operation, *operand nodes), or a leaf: ("input", array, index), ("data", index) or
# ("literal", value, occurrence). A node is known by its place in the list, and comes after its operands.
#
# A node may also be a flat array, and then has a count; that of a single number is 0. The leaves of this kind
# are ("inputs", array, count), ("dataset", count) and ("literals", Table, count). An operation acts on each
# element of arrays of one count, and on single numbers. Those in LAID_OUT do more. Their first operand is a
# leaf ("layout", details, count), where the count is their own, and the details are:
#   gather   a Table with, for each element, its source's place among the other operands, and its index there
#   element  the index of one element of the source
#   stack    None: the elements are the other operands
#   sums     a Table of the edges of the source's segments, and whether NumPy adds those up pairwise
#   fold     an operation and a Table of pairs: the source is continued by the result for each pair of earlier
#            elements, which makes running totals and trees
#   MATRICES the sizes, as `matrices.py` reads them
Node = tuple[Any, ...]
ARRAY_LEAVES = frozenset({"inputs", "dataset", "literals"})
SIZED = ARRAY_LEAVES | {"layout"}
# A "slot" leaf, (kind, node, index), reads what an earlier loop has stored.
LEAVES = SIZED | {"input", "data", "literal", "slot"}
MATRICES = frozenset({"product", "cholesky", "substitute", "solve", "slogdet"})
LAID_OUT = MATRICES | {"gather", "element", "stack", "sums", "fold"}
INDEX_BITS = 27  # of an element's index, below its source
# These bound the memory that a recording takes: the elements of one array, and of all tables.
MOST_ELEMENTS, MOST_TABLED = 2**25, 2**27
# A graph this small goes inside a kernel, which has no place for arrays.
INLINED_NODES = 2000
NUMBERS: tuple[Any, ...] = (float, int, np.floating, np.integer, np.bool_)
CONDITIONS = frozenset(name for name, operation in OPERATIONS.items() if operation.truth)
MOST_DECISIONS = 512


class NotRecordable(BaseException):
    """Not an `Exception`, so that a `try` in the user's function cannot hide it."""


class TooLarge(NotRecordable):
    """There are too many nodes or branches."""


class Table:
    """An array in a node. Equal ones make the same node."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = np.ascontiguousarray(values)
        self._bits = self.values.reshape(-1).view(np.int64)
        self._hash = hash(self._bits[:: 1 + self._bits.size // 61].tobytes())

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Table) and np.array_equal(self._bits, other._bits)

    def __repr__(self) -> str:
        return f"Table({hashlib.sha1(self._bits.data).hexdigest()})"


def count_of(node: Node, counts: list[int]) -> int:
    if node[0] in LEAVES:
        return node[-1] if node[0] in SIZED else 0
    return counts[node[1]] if node[0] in LAID_OUT else max([counts[operand] for operand in node[1:]])


def counts_of(nodes: list[Node]) -> list[int]:
    if not any(node[0] in SIZED for node in nodes):
        return [0] * len(nodes)
    counts: list[int] = []
    for node in nodes:
        counts.append(count_of(node, counts))
    return counts


class Graph:
    """Nodes in the order in which they were made; the same node is never made twice.

    A `verbatim` graph takes no shortcut that changes a rounding, such as x*x*x for x**3. A function is
    recorded in one, and `precision.settle` takes the shortcuts afterwards, where they are safe.
    """

    def __init__(self, most_nodes: int, verbatim: bool = False) -> None:
        self.nodes: list[Node] = []
        self.counts: list[int] = []
        self.varying: list[bool] = []
        self.most_nodes, self.verbatim, self._tabled = most_nodes, verbatim, 0
        self.has_arrays = most_nodes > INLINED_NODES
        self._numbers: dict[Node, int] = {}
        self.begin([])

    def begin(self, outcomes: list[bool]) -> None:
        """Start a run of the function, whose first branches go as given, and the rest as if true."""
        self._outcomes = outcomes
        self.decisions: dict[int, bool] = {}
        self._occurrences: dict[float, int] = {}

    def add(self, node: Node) -> int:
        number = self._numbers.get(node)
        if number is None:
            number = self._numbers[node] = len(self.nodes)
            if number >= self.most_nodes:
                raise TooLarge
            counts, varying, count, varies = self.counts, self.varying, 0, False
            if node[0] in LEAVES:
                count, varies = count_of(node, counts), node[0] in ("input", "inputs")
                self._tabled += count
                if count > MOST_ELEMENTS or self._tabled > MOST_TABLED:
                    raise TooLarge
            else:
                # As `count_of`, written out since a long Python loop spends its time here.
                for operand in node[1:]:
                    count, varies = count or counts[operand], varies or varying[operand]
                count = counts[node[1]] if node[0] in LAID_OUT else count
            self.nodes.append(node)
            counts.append(count)
            varying.append(varies)
        return number

    def laid_out(self, operation: str, details: Any, count: int, *operands: int) -> int:
        return self.add((operation, self.add(("layout", details, count)), *operands))

    def take(self, source: int, indices: np.ndarray) -> int:
        return self.laid_out("gather", Table(indices.ravel()), indices.size, source)

    def symbol(self, number: int) -> "Symbol":
        return Symbol(self, number, self.varying[number])

    def literal(self, value: Any) -> int:
        # Equal constants get a node each. Otherwise the graph's shape, and so its code, would depend on
        # whether two of the user's numbers happened to be equal.
        value = float(value)
        occurrence = self._occurrences[value] = self._occurrences.get(value, 0) + 1
        return self.add(("literal", value, occurrence * math.copysign(1, value)))

    def number_of(self, value: Any) -> int:
        if type(value) is Symbol and value.graph is self:
            return value.number
        if isinstance(value, np.ndarray) and value.ndim == 0:
            return self.number_of(value[()])
        if isinstance(value, NUMBERS):
            return self.literal(value)
        raise NotRecordable(f"it computes with a {type(value).__name__}")

    def apply(self, operation: str, *operands: Any) -> "Symbol":
        varies = any(type(operand) is Symbol and operand.varies for operand in operands)
        return Symbol(self, self.add((operation, *map(self.number_of, operands))), varies)

    def decide(self, condition: "Symbol") -> bool:
        """Which way an `if` goes in this run."""
        if not condition.varies:
            raise NotRecordable("it branches on data, which is better recorded as numbers")
        if self.counts[condition.number]:
            raise NotRecordable("it branches on each element of an array")
        depth = len(self.decisions)
        if depth >= MOST_DECISIONS:
            raise TooLarge
        return self.decisions.setdefault(
            condition.number, depth >= len(self._outcomes) or self._outcomes[depth]
        )


def is_boolean(value: Any) -> bool:
    return value.is_condition if type(value) is Symbol else isinstance(value, bool | np.bool_)


def _binary(operation: str, neutral: float | None = None, reflected: bool = False) -> Any:
    def method(self: "Symbol", other: Any) -> Any:
        graph = self.graph
        if self.is_condition and is_boolean(other):
            if operation in ("add", "subtract"):
                raise NotRecordable("NumPy and Python add booleans differently")
            if operation == "multiply":
                return graph.apply("logical_and", self, other)
        if type(other) is Symbol:
            number, varies = graph.number_of(other), self.varies or other.varies
        elif isinstance(other, NUMBERS):
            # x * 1 is x. So is x + 0, except that it turns -0.0 into 0.0.
            if other == neutral and not self.is_condition and not (graph.verbatim and operation == "add"):
                return self
            number, varies = graph.literal(other), self.varies
        elif isinstance(other, complex):
            return getattr(np, operation)(*((other, self) if reflected else (self, other)))
        else:
            return NotImplemented
        node = (operation, number, self.number) if reflected else (operation, self.number, number)
        return Symbol(graph, graph.add(node), varies)

    return method


def _logical(operation: str) -> Any:
    def method(self: "Symbol", *others: Any) -> Any:
        if any(hasattr(other, "__len__") for other in others):
            return NotImplemented
        if not all(map(is_boolean, (self, *others))):
            raise NotRecordable("it does bitwise arithmetic")
        return self.graph.apply(operation, self, *others)

    return method


def _refuse(self: "Symbol", *others: Any) -> Any:
    raise NotRecordable("it needs the value of a symbol")


class Symbol:
    """`varies` says whether it depends on the inputs, and not only on data.

    The user's function sees only symbols of single numbers. One of an array's node acts on every element.
    """

    __slots__ = ("graph", "number", "varies")
    shape, ndim, size, dtype = (), 0, 1, np.dtype(float)
    # Set by the module that teaches NumPy about symbols.
    __array_ufunc__: Callable[..., Any]
    __array_function__: Callable[..., Any]

    def __init__(self, graph: Graph, number: int, varies: bool) -> None:
        self.graph, self.number, self.varies = graph, number, varies

    @property
    def is_condition(self) -> bool:
        return self.graph.nodes[self.number][0] in CONDITIONS

    __add__ = __radd__ = _binary("add", 0)
    __mul__ = __rmul__ = _binary("multiply", 1)
    __sub__, __rsub__ = _binary("subtract", 0), _binary("subtract", reflected=True)
    __truediv__, __rtruediv__ = _binary("divide", 1), _binary("divide", reflected=True)
    __mod__, __rmod__ = _binary("remainder"), _binary("remainder", reflected=True)
    __rpow__ = _binary("power", reflected=True)
    __lt__, __gt__ = _binary("less"), _binary("less", reflected=True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", reflected=True)
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")
    __and__ = __rand__ = _logical("logical_and")
    __or__ = __ror__ = _logical("logical_or")
    __xor__ = __rxor__ = _logical("not_equal")
    __invert__ = _logical("logical_not")
    __float__ = __int__ = __index__ = __complex__ = __hash__ = __format__ = __str__ = _refuse

    def __bool__(self) -> bool:
        return self.graph.decide(self)

    def __neg__(self) -> "Symbol":
        return self.graph.apply("negative", self)

    def __abs__(self) -> "Symbol":
        return self.graph.apply("absolute", self)

    def __round__(self) -> "Symbol":
        # Python gives an integer, whose zero has no sign.
        return self.graph.apply("rint", self) + 0.0

    def __floordiv__(self, other: Any) -> Any:
        if not isinstance(other, (Symbol, *NUMBERS)):
            return NotImplemented
        ratio, left = self / other, self % other
        whole = choose(abs(left) == math.inf, -1.0, np.copysign(np.rint((self - left) / other), ratio))
        return choose(other == 0, ratio, whole)

    def __pow__(self, exponent: Any) -> Any:
        if type(exponent) is Symbol:
            if not exponent.varies and self.graph.nodes[exponent.number][0] != "literals":
                raise NotRecordable("its exponent is data, which is better recorded as a number")
            return self.graph.apply("power", self, exponent)
        if not isinstance(exponent, NUMBERS):
            return (self + 0j) ** exponent if isinstance(exponent, complex) else NotImplemented
        rounds_twice = self.graph.verbatim and exponent not in (-1, 0, 0.5, 1, 2)
        if rounds_twice or not (abs(exponent) <= 64 and float(2 * exponent).is_integer()):
            return self.graph.apply("power", self, exponent)
        if exponent <= 0:
            return 1.0 / self**-exponent if exponent else 1.0
        if exponent <= 1:
            return self if exponent == 1 else self.graph.apply("sqrt", self)
        if exponent % 2 == 0:
            return self.graph.apply("square", self) ** (exponent // 2)
        last = exponent % 1 or 1
        return self ** (exponent - last) * self**last

    def _same(self) -> "Symbol":
        return self

    __pos__ = conjugate = item = copy = sum = _same
    real, imag = property(_same), 0.0


def choose(condition: Any, yes: Any, no: Any) -> Any:
    """`yes if condition else no`, without a branch."""
    if type(condition) is not Symbol:
        return yes if condition else no
    graph = condition.graph
    if type(yes) is Symbol and type(no) is Symbol and yes.number == no.number:
        return yes
    if is_boolean(yes) and is_boolean(no):
        return graph.apply("select", condition, yes, no) != 0
    # A choice between total + a and total + b becomes total + (a choice between a and b), so that a long sum
    # with branches in it can still be split into its terms.
    sides = [_as_sum(side) for side in (yes, no)]
    for base, gain in sides[0]:
        for other_base, other_gain in sides[1]:
            if base.number == other_base.number and base.varies:
                return base + graph.apply("select", condition, gain(), other_gain())
    return graph.apply("select", condition, yes, no)


def _as_sum(value: Any) -> list[tuple[Symbol, Callable[[], Any]]]:
    """The ways of writing a value as its first operand plus something."""
    if type(value) is not Symbol:
        return []
    graph, node = value.graph, value.graph.nodes[value.number]
    ways: list[tuple[Symbol, Callable[[], Any]]] = [(value, lambda: -0.0)]
    if node[0] in ("add", "subtract"):
        base, gain = (Symbol(graph, number, value.varies) for number in node[1:])
        ways.append((base, lambda: gain if node[0] == "add" else -gain))
    return ways

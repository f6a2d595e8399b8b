"""Arrays of symbols, and the way between them and the nodes of a graph.

An array is held as plain floats, in which a NaN with a mark in its spare bits stands for one element of a
node. So NumPy itself does all the slicing, rolling, joining and assigning, with its own rules for views,
and none of that makes a node. Arithmetic then finds where its operands' elements have come from.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, ClassVar

import numpy as np

from fastmh.compiler.complex import Complex
from fastmh.compiler.graph import (
    ARRAY_LEAVES,
    INDEX_BITS,
    LAID_OUT,
    LEAVES,
    MOST_ELEMENTS,
    NUMBERS,
    Graph,
    NotRecordable,
    Symbol,
    Table,
    TooLarge,
    choose,
    is_boolean,
)
from fastmh.compiler.picked import Picked

# A marked NaN has 16 bits of mark, then the node, then the element's index.
MARK, MARK_SHIFT = 0x7FFD, 48
INDEX_MASK, NODE_MASK = 2**INDEX_BITS - 1, 2 ** (MARK_SHIFT - INDEX_BITS) - 1
# A shorter array is taken element by element, so that a small formula stays in registers.
FEWEST_ELEMENTS = 32
# So is one whose elements come from so many nodes that each gives fewer than this, as after a Python loop.
FEWEST_FROM_EACH = 4
MOST_OBJECTS = 250_000  # in an array that is taken element by element
# One element of an array's node is written out as a formula of its own if that takes no more nodes than this.
MOST_WRITTEN_OUT = 200


class _Elements:
    """The single numbers that have been taken out of a graph's arrays."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.symbols: dict[int, Symbol] = {}
        # For a node of a single number, the element that it is.
        self.origins: dict[int, int] = {}
        self._sizes: dict[int, float] = {}

    def _size(self, number: int, depth: int = 0) -> float:
        """How many nodes it takes to write out one element."""
        name, *operands = self.graph.nodes[number]
        if name in LEAVES or not self.graph.counts[number] or name in LAID_OUT - {"gather"}:
            return 1
        if depth > MOST_WRITTEN_OUT:
            return math.inf
        if number not in self._sizes:
            sizes = [self._size(operand, depth + 1) for operand in operands]
            self._sizes[number] = 1 + (max(sizes) if name == "gather" else sum(sizes))
        return self._sizes[number]

    def _node(self, number: int, index: int) -> int:
        graph = self.graph
        name, *operands = graph.nodes[number]
        if name == "literals":
            return graph.literal(operands[0].values[index])
        if name == "stack":
            return operands[1 + index]
        if name == "gather":
            source, index = divmod(int(graph.nodes[operands[0]][1].values[index]), 2**INDEX_BITS)
            return self.at(_reference(operands[1 + source], index)).number
        if name in ARRAY_LEAVES:
            made = graph.add(("input", operands[0], index) if name == "inputs" else ("data", index))
        elif name in LAID_OUT or self._size(number) > MOST_WRITTEN_OUT:
            made = graph.laid_out("element", index, 0, number)
        else:
            made = graph.add((name, *(self.at(_reference(each, index)).number for each in operands)))
        self.origins[made] = _reference(number, index)
        return made

    def at(self, reference: int) -> Symbol:
        symbol = self.symbols.get(reference)
        if symbol is None:
            number = reference >> INDEX_BITS & NODE_MASK
            if self.graph.counts[number]:
                number = self._node(number, reference & INDEX_MASK)
            symbol = self.symbols[reference] = self.graph.symbol(number)
        return symbol


_elements: ContextVar[_Elements] = ContextVar("elements")


@contextlib.contextmanager
def recording_in(graph: Graph) -> Iterator[None]:
    """An array may be made before any symbol is put in it, so it is not tied to a graph of its own."""
    token = _elements.set(_Elements(graph))
    try:
        yield
    finally:
        _elements.reset(token)


def current_graph() -> Graph:
    return _elements.get().graph


def _reference(number: int, index: Any) -> Any:
    return (MARK << MARK_SHIFT | number << INDEX_BITS) + index


def _marked(cells: np.ndarray) -> np.ndarray:
    return cells.view(np.int64) >> MARK_SHIFT == MARK


def as_number(x: Any) -> Any:
    """A condition as a number."""
    return choose(x, 1.0, 0.0) if type(x) is Symbol and x.is_condition else x


class Symbols(np.lib.mixins.NDArrayOperatorsMixin):
    """An array of symbols and plain numbers. `symbolic.py` gives it NumPy's functions and methods."""

    __slots__ = ("boolean", "cells")
    __array_ufunc__: Callable[..., Any]
    __array_function__: Callable[..., Any]
    methods: ClassVar[Callable[["Symbols", str], Any]]

    def __init__(self, cells: np.ndarray, boolean: bool = False) -> None:
        self.cells, self.boolean = cells, boolean

    shape = property(lambda self: self.cells.shape, lambda self, shape: setattr(self.cells, "shape", shape))
    ndim, size = property(lambda self: self.cells.ndim), property(lambda self: self.cells.size)
    dtype = property(lambda self: np.dtype(bool if self.boolean else float))

    @property
    def is_symbolic(self) -> bool:
        bits = self.cells.view(np.int64)
        return bits.size > 0 and (bits.item(0) >> MARK_SHIFT == MARK or bool(_marked(self.cells).any()))

    def _value(self, bits: int, number: float) -> Any:
        if bits >> MARK_SHIFT != MARK:
            return bool(number) if self.boolean else number
        symbol = _elements.get().at(bits)
        return symbol != 0 if self.boolean and not symbol.is_condition else symbol

    def like(self, cells: Any) -> Any:
        """What NumPy has made of its cells, as an array of this kind or as one element."""
        if type(cells) in (list, tuple):
            return type(cells)(map(self.like, cells))
        if cells.ndim:
            return Symbols(cells, self.boolean)
        return self._value(int(cells.view(np.int64)), float(cells))

    def elements(self) -> list[Any]:
        if self.size > MOST_OBJECTS:
            raise TooLarge
        flat = self.cells.ravel()
        return list(map(self._value, flat.view(np.int64).tolist(), flat.tolist()))

    def numbers(self) -> np.ndarray:
        if self.is_symbolic:
            raise NotRecordable("it needs the values in an array of variables")
        return self.cells != 0 if self.boolean else self.cells

    def __getattr__(self, name: str) -> Any:
        return self.methods(name)

    def __len__(self) -> int:
        return len(self.cells)

    def __iter__(self) -> Iterator[Any]:
        return map(self.like, self.cells)

    def _is_mask(self, index: Any) -> bool:
        return type(index) is Symbols and index.boolean and index.shape == self.shape

    def __getitem__(self, index: Any) -> Any:
        if self._is_mask(index) and index.is_symbolic:
            return Picked(self.__copy__(), index.__copy__())
        if type(index) is int and self.cells.ndim == 1:
            return self._value(self.cells.view(np.int64).item(index), self.cells.item(index))
        return self.like(self.cells[_plain_index(index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        if self._is_mask(index) and (type(value) is Picked or np.ndim(value) == 0):
            value = Picked(self, index).beside(value)
            index, value = ..., np.where(index, value, self)  # type: ignore[call-overload]
        self.cells[_plain_index(index)] = self.cells_for(value)

    def cells_for(self, value: Any) -> Any:
        """A value as this array would hold it."""
        if not self.boolean and isinstance(value, NUMBERS):
            return value
        given = as_symbols(value)
        if given.boolean != self.boolean:
            return as_symbols(np.not_equal(value, 0) if self.boolean else given.as_floats()).cells
        return given.cells

    def as_floats(self) -> "Symbols":
        if not self.boolean:
            return self
        return as_symbols(elementwise(as_number, float, self)) if self.is_symbolic else Symbols(+self.cells)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        """For code that we have no version of: numbers if it holds nothing else, and otherwise objects."""
        if (dtype is not None and np.dtype(dtype) == object) or (dtype is None and self.is_symbolic):
            objects = np.empty(self.size, object)
            objects[:] = self.elements()
            return objects.reshape(self.shape).view(Objects)
        return np.array(self.numbers(), dtype, copy=copy)

    def __bool__(self) -> bool:
        return bool(self.like(self.cells.reshape(())))

    def __float__(self) -> float:
        return float(self.like(self.cells.reshape(())))

    def __copy__(self, memo: Any = None) -> "Symbols":
        return self.like(self.cells.copy())

    __deepcopy__ = __copy__


class Objects(np.ndarray):
    """An array of objects whose arithmetic comes back to us."""


def _plain_index(index: Any) -> Any:
    if type(index) is tuple:
        return tuple([_plain_index(each) for each in index])
    if type(index) is Symbols and index.is_symbolic:
        raise NotRecordable("it picks elements by a condition on the state; np.where does the same")
    return index.numbers() if type(index) is Symbols else index


def from_elements(values: Sequence[Any], shape: tuple[int, ...]) -> Symbols:
    """Single numbers and symbols as an array."""
    boolean = bool(values) and all(map(is_boolean, values))
    cells, places, references = [], [], []
    for place, value in enumerate(values):
        if type(value) is Symbol:
            number = (value if boolean else as_number(value)).number
            places.append(place)
            references.append(_elements.get().origins.get(number) or _reference(number, 0))
        elif not isinstance(value, NUMBERS):
            raise NotRecordable(f"it puts a {type(value).__name__} in an array of real numbers")
        cells.append(0.0 if type(value) is Symbol else value)
    made = np.array(cells, float)
    made.view(np.int64)[places] = references
    return Symbols(made.reshape(shape), boolean)


def as_symbols(value: Any) -> Any:
    """Anything that NumPy would take as an array of real numbers. An array of floats is not copied."""
    if type(value) is Symbols:
        return value
    if type(value) is Symbol:
        return from_elements([value], ())
    if type(value) in (list, tuple) and value:
        if all(type(each) is Symbol or isinstance(each, NUMBERS) for each in value):
            return from_elements(value, (len(value),))
        rows = alike(value)
        return Symbols(np.array([row.cells for row in rows]), rows[0].boolean)
    array = np.asarray(value)
    if array.dtype == object:
        return from_elements(list(array.flat), array.shape)
    if array.dtype.kind not in "biuf" or isinstance(value, np.ma.MaskedArray):
        raise NotRecordable(f"it puts a {type(value).__name__} in an array of real numbers")
    return Symbols(np.asarray(array, float), array.dtype == bool)


def alike(values: Sequence[Any]) -> list[Symbols]:
    """Arrays that are all of booleans, or else all of floats."""
    arrays = [as_symbols(value) for value in values]
    return arrays if all(each.boolean for each in arrays) else [each.as_floats() for each in arrays]


def adopt(value: Any) -> Any:
    """An array of objects as `Symbols`, and one with no axes as its element."""
    if type(value) is Symbols:
        return value if value.ndim else value[()]
    if isinstance(value, np.ndarray) and value.dtype == object:
        return as_symbols(value) if value.ndim else value[()]
    return type(value)(map(adopt, value)) if type(value) in (list, tuple) else value


def is_symbolic(value: Any) -> bool:
    if type(value) is Symbols:
        return value.is_symbolic
    if isinstance(value, np.ndarray):
        return value.dtype == object and any(type(each) is Symbol for each in value.view(np.ndarray).flat)
    return type(value) in (Symbol, Complex) or (type(value) in (list, tuple) and any(map(is_symbolic, value)))


def as_objects(value: Any) -> np.ndarray:
    if getattr(value, "size", 0) > MOST_OBJECTS:
        raise TooLarge
    return np.asarray(value, object)


def _sources(cells: np.ndarray) -> np.ndarray:
    """The nodes that elements come from."""
    numbers = cells.view(np.int64)[_marked(cells)] >> INDEX_BITS & NODE_MASK
    return np.flatnonzero(np.bincount(numbers))


def by_element(size: int, *arrays: Symbols) -> bool:
    """Whether an operation of this size on these arrays is better recorded as single numbers."""
    if size < FEWEST_ELEMENTS or not current_graph().has_arrays:
        return True
    if size > MOST_ELEMENTS:
        raise TooLarge
    most = size // FEWEST_FROM_EACH
    return any(most < min(each.size, len(current_graph().nodes)) and most < len(_sources(each.cells))
               for each in arrays)  # fmt: skip


def node_of(cells: np.ndarray) -> int:
    """A node that holds these elements, in this order."""
    graph, flat = current_graph(), np.array(cells, order="C").reshape(-1)
    if not graph.has_arrays:
        raise NotRecordable("it does linear algebra in a function of a few numbers")
    marked = _marked(flat)
    if not marked.any():
        return graph.add(("literals", Table(flat), flat.size))
    numbers, indices = flat.view(np.int64) >> INDEX_BITS & NODE_MASK, flat.view(np.int64) & INDEX_MASK
    found = _sources(flat).tolist()
    sources = [number for number in found if graph.counts[number]]
    singles = [number for number in found if not graph.counts[number]]
    if len(found) == len(sources) == 1 and marked.all():
        is_whole = graph.counts[found[0]] == flat.size and np.array_equal(indices, np.arange(flat.size))
        return found[0] if is_whole else graph.take(found[0], indices)
    # Where each node's first element is found. The single numbers are stacked, to make one more source.
    firsts = np.zeros(len(graph.nodes), np.int64)
    firsts[sources] = np.arange(len(sources)) << INDEX_BITS
    if singles:
        firsts[singles] = (len(sources) << INDEX_BITS) + np.arange(len(singles))
        sources.append(graph.laid_out("stack", None, len(singles), *singles))
    table = firsts[numbers * marked] + indices
    if not marked.all():
        table[~marked] = (len(sources) << INDEX_BITS) + np.arange(flat.size - marked.sum())
        sources.append(node_of(flat[~marked]))
    if len(sources) == 1 and np.array_equal(table, np.arange(graph.counts[sources[0]])):
        return sources[0]
    return graph.laid_out("gather", Table(table), flat.size, *sources)


def array_of(number: int, shape: tuple[int, ...], first: int = 0) -> Symbols:
    """A node's elements, from the `first` on. A single number is repeated."""
    graph, size = current_graph(), math.prod(shape)
    indices = np.arange(first, first + size) if graph.counts[number] else np.zeros(size, np.int64)
    return Symbols(_reference(number, indices).view(float).reshape(shape), graph.symbol(number).is_condition)


def require_varying(*numbers: int) -> None:
    """What follows from the data alone is better worked out once, by NumPy, than at every call."""
    if not any(current_graph().varying[number] for number in numbers):
        raise NotRecordable("it computes an array from data alone, which is better recorded as numbers")


def _operand(array: Symbols, shape: tuple[int, ...], as_condition: bool) -> Any:
    """One symbol, or plain number, for all of an array."""
    bits = array.cells.view(np.int64)
    if bits.flat[0] == bits.flat[-1] and (bits == bits.flat[0]).all():
        return array.like(array.cells.flat[0])
    symbol = current_graph().symbol(node_of(np.broadcast_to(array.cells, shape)))
    return symbol != 0 if as_condition and array.boolean and not symbol.is_condition else symbol


def elementwise(symbolic: Callable[..., Any], plain: Callable[..., Any], *values: Any) -> Any:
    """A function of each element, with broadcasting. It is `plain` wherever no operand is a symbol."""

    def each(*operands: Any) -> Any:
        return (symbolic if Symbol in map(type, operands) else plain)(*operands)

    arrays = [as_symbols(value) for value in values]
    shapes = {array.shape for array in arrays} - {()}
    shape = np.broadcast_shapes(*shapes) if len(shapes) != 1 else shapes.pop()
    size = math.prod(shape)
    if by_element(size, *arrays):
        columns = [
            array.elements() * (size // array.size)
            if array.size and (array.size == 1 or array.shape == shape)
            else array.like(np.broadcast_to(array.cells, shape)).elements()
            for array in arrays
        ]
        results = list(map(each, *columns))
        return from_elements(results, shape) if shape else results[0]
    # Booleans differ from 0 and 1 only among themselves.
    as_conditions = sum(array.boolean for array in arrays) >= min(2, len(arrays))
    operands = [_operand(array, shape, as_conditions) for array in arrays]
    result = each(*operands)
    if type(result) is not Symbol:
        return as_symbols(np.full(shape, result))
    if current_graph().counts[result.number]:
        require_varying(result.number)
    return array_of(result.number, shape)


where = functools.partial(elementwise, choose, choose)

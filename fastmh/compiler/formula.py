"""A user's function of a few numbers, such as a bond or pair energy, to be evaluated inside a kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.core import types
from numba.extending import register_model

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import call
from fastmh.backend.routine import Routine
from fastmh.backend.table import Entry, Reader, WordPointerModel, digest, read_word
from fastmh.compiler.compile import Compiled, Host
from fastmh.compiler.fallback.generic import generic
from fastmh.compiler.graph import Node
from fastmh.compiler.templates import CONSTANT, Template, backward, forward, selects, sources_of, template_of
from fastmh.simd import lanewise, load, width
from fastmh.simd.value import Value, constant, llvm_type

MOST_NODES = 2000


class _Expression(Reader):
    """A template that is compiled into the kernel. Its constants are in the table."""

    def __init__(self, template: Template, positions: list[int]) -> None:
        self.template, self.positions = template, positions
        self.width = sources_of(template).count(CONSTANT)
        self.key = digest(repr((template, positions)))

    def numba_type(self, context: Any) -> Any:
        return _ExpressionType(self)

    def read(self, context: Any, builder: Any, words: Any) -> Any:
        return words


class _ExpressionType(types.Type):
    def __init__(self, expression: _Expression) -> None:
        self.expression = expression
        super().__init__(f"Expression({expression.key})")

    def as_lanewise_argument(self, builder: Any, words: Any) -> Any:
        return self.expression, words


register_model(_ExpressionType)(WordPointerModel)


def expression_entry(nodes: list[Node], root: int, data: np.ndarray, sizes: Sequence[int]) -> Entry:
    """A graph as a kernel argument for `inlined`. `sizes` are those of its input arrays."""
    template, leaves = template_of(nodes, root, lambda number: False)
    starts = np.cumsum([0, *sizes]).tolist()
    found = [nodes[leaf] for leaf in leaves]
    positions = [starts[leaf[1]] + leaf[2] if leaf[0] == "input" else -1 for leaf in found]
    constants = [data[leaf[1]] if leaf[0] == "data" else leaf[1] for leaf in found if leaf[0] != "input"]
    return Entry(_Expression(template, positions), np.array(constants, float).view(np.int64).tolist())


def _steps(expression: Any, inputs: Any) -> list[Value]:
    (reader, words), builder, lanes = expression, inputs[0].builder, max(value.lanes for value in inputs)
    constants = (
        Value(builder, read_word(builder, words, index, llvm_type(float)), float)
        for index in range(reader.width)
    )
    leaves = [
        next(constants) if position < 0 else inputs[position].astype(float) for position in reader.positions
    ]
    return forward(reader.template, [leaf.splat(lanes) for leaf in leaves])


@lanewise
def inlined(expression: Any, inputs: Any) -> Any:
    """An expression's value. `inputs` is a flat tuple of vectors or scalars."""
    return _steps(expression, inputs)[-1]


@lanewise
def inlined_slope(expression: Any, inputs: Any) -> Any:
    """An expression's derivative with respect to its first input."""
    reader, values = expression[0], _steps(expression, inputs)
    zero = constant(values[-1].builder, 0.0, float, values[-1].lanes)
    adjoints = backward(reader.template, values, zero + 1.0, selects(reader.template))
    pairs = zip(adjoints, reader.positions, strict=True)
    return next((adjoint for adjoint, position in pairs if position == 0 and adjoint is not None), zero)


@lanewise
def _in_lanes(expression: Any, inputs: Any) -> Any:
    return inlined(expression, inputs).splat(width())


@lanewise
def _spill(arrays: Any, inputs: Any) -> None:
    for array, value in zip(arrays, inputs, strict=True):
        array.store(0, value.splat(width()))


class _Called(Args):
    """A formula that could not be recorded, and so is called through memory."""

    routine: Routine
    inputs: tuple[Array, ...]
    output: Array


@generic
def evaluate(formula: Any, inputs: Any) -> Any:
    """In a kernel: a `Formula` in every lane. `inputs` is a flat tuple of vectors or scalars, end to end.

    Give every lane inputs that the function accepts, even lanes whose result is not wanted.
    """

    def through_memory(formula: Any, inputs: Any) -> Any:
        _spill(formula.inputs, inputs)
        call(formula.routine, 0)
        return load(formula.output, 0)

    return (
        (lambda formula, inputs: _in_lanes(formula, inputs))
        if isinstance(formula, _ExpressionType)
        else through_memory
    )


class Formula(Compiled):
    """A function whose result is one number. As a kernel's argument, it is what `evaluate` takes.

    A recorded one is compiled into the kernel. Any other is called lane by lane through the block's
    scratch arrays, so one block must not evaluate it on several threads.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        examples: Sequence[tuple[Any, ...]],
        host: Host,
    ) -> None:
        def check(result: np.ndarray) -> None:
            if result.size != 1:
                raise ValueError(f"{name} must return one number, not an array of shape {result.shape}")

        super().__init__(name, function, args, examples, width(), most_nodes=MOST_NODES, check=check)
        if self.recorded is not None:
            recording, sizes = self.recorded.recording, [np.size(each) for each in examples[0]]
            self._entry = expression_entry(
                recording.nodes, recording.outputs[0], recording.data(self.user.capture), sizes
            )
        else:
            self._entry = self._lane_by_lane(host, width())

    def _lane_by_lane(self, host: Host, live: int) -> Entry:
        inputs = [
            host.scratch((*np.shape(each), width()), np.asarray(each).dtype) for each in self._examples[0]
        ]
        routine, output = self.bind(inputs, host, live)
        rows = [array.reshape(len(array), -1, width()) for array in inputs]
        vectors = tuple(array[:, row] for array in rows for row in range(array.shape[1]))
        return _Called(routine=routine, inputs=vectors, output=output).table_entry()

    def first_lane_only(self, host: Host) -> Entry:
        """The same for `evaluate`, for a kernel that reads only lane 0 of the result."""
        return self._entry if self.recorded is not None else self._lane_by_lane(host, 1)

    def table_entry(self) -> Entry:
        return self._entry

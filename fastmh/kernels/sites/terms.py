"""A model's bond and site functions, and their data, as arguments for kernels."""

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numba.core import types

from fastmh.compiler.compile import as_given
from fastmh.compiler.cloning import call_quietly
from fastmh.compiler.formula import MOST_NODES, Formula, evaluate
from fastmh.compiler.recording import record
from fastmh.compiler.user import UserFunction, args_for
from fastmh.compiler.verify import require_same_value
from fastmh.models.spins import BuiltIn
from fastmh.simd import LANES, gather, lanewise, splat
from fastmh.simd.options import by_type

if TYPE_CHECKING:
    from fastmh.kernels.sites.layout import SiteLayout

WIDEST_TABLE = 256
# The bonds or sites of a chain on which a term is compared with Python at a time.
COMPARED = 4


@lanewise
def _look_up(term: Any, spins: Any) -> Any:
    table, lowest, span = term
    index = spins[0] - lowest if len(spins) == 1 else (spins[0] - lowest) * span + (spins[1] - lowest)
    return gather(table, index.astype(np.int32).astype(np.int64)).splat(LANES)


def term_energy(term: Any, inputs: Any) -> Any:
    """In a kernel: a `Term`'s function in eight lanes. `inputs` is a flat tuple of spins and data."""


@by_type(term_energy)
def _term_energy(term: Any, inputs: Any) -> Any:
    if isinstance(term, types.NoneType):
        return lambda term, inputs: splat(0.0)
    if isinstance(term, types.BaseTuple):
        return lambda term, inputs: _look_up(term, inputs)
    return lambda term, inputs: evaluate(term, inputs)


def _data_last(function: Callable[..., Any], ends: int) -> Callable[..., Any]:
    """The compiler puts `args` after every input, and users write them before the data."""
    if ends == 1:
        return lambda spin, data, args: function(spin, *args, data)
    return lambda first, second, data, args: function(first, second, *args, data)


def _as_floats(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(np.asarray(each, float)[()] for each in inputs)


def _columns(data: Any, order: np.ndarray) -> tuple[Any, ...]:
    """Each number of an entry: one for all, or an array in this order."""
    if np.ndim(data) == 0:
        return () if data is None else (float(data),)
    columns = data.reshape(len(data), np.prod(data.shape[1:], dtype=int)).T
    return tuple(
        float(column[:1].sum()) if np.all(column == column[:1]) else column[order.ravel()].astype(float)
        for column in columns
    )


class Term:
    """The bond or the site term: `function` is for `term_energy`, and `data` for `data_at`.

    `spins` are those of the first bond or site of a real state, and `order` arranges the data.
    """

    def __init__(self, layout: "SiteLayout", name: str, spins: np.ndarray, order: np.ndarray) -> None:
        model = layout.model
        function, data = getattr(model, name), getattr(model, f"{name}_data")
        self.function: Any = None
        self._host = layout
        self.data, self.route = _columns(data, order), "recorded"
        if function is None or order.size == 0:
            return
        args = args_for(function, len(spins) + (data is not None), layout.problem.args)
        if args and data is not None:
            function, args = _data_last(function, len(spins)), (args,)
        rows = layout.probe.bond_rows if name == "bond" else layout.probe.site_rows
        entry = () if data is None else (data[0] if np.ndim(data) else data,)
        pairs = itertools.product(layout.probe.spins[:: 1 + len(layout.probe.spins) // 4], repeat=len(spins))
        others = [(*pair, *row) for pair, row in zip(pairs, itertools.cycle(rows))]
        examples = [tuple(as_given(np.asarray(x)) for x in each) for each in [(*spins, *entry), *others]]

        floats = [_as_floats(each) for each in examples]
        whole = any(np.asarray(each).dtype != float for each in examples[0])
        if whole and not isinstance(model, BuiltIn):
            user = UserFunction(name, function, args, examples)
            if not _records_on_floats(user, examples, floats):
                floats = examples
                varies = any(np.ndim(column) for column in self.data)
                if model.dtype.kind == "i" and np.ptp(model.values) < WIDEST_TABLE and not varies:
                    self.function, self.data = _table(user, model.values, len(spins), examples[0]), ()
                    layout.functions.append(user)
                    layout.on_examples[name] = lambda: self.function[0]
                    return
        formula, rng = Formula(name, function, args, floats, layout), np.random.default_rng(0)

        def compare(block: int, lane: int) -> None:
            for index in rng.integers(model.lattice.n_bonds if name == "bond" else model.size, size=COMPARED):
                found = layout.spins_at(
                    block, lane, model.lattice.bonds[index] if name == "bond" else [index]
                )
                row = () if data is None else (data[index] if np.ndim(data) else data,)
                inputs = tuple(as_given(np.asarray(each)) for each in (*found, *row))
                negligible = layout.negligible_energy(block, lane)
                require_same_value(formula.user, inputs, formula.value(inputs), negligible)

        self.function = layout.adopt(formula, None if isinstance(model, BuiltIn) else compare)
        self.route = self.function.route

    @property
    def first_lane_only(self) -> Any:
        """`function`, for kernels that take one spin at a time."""
        return (
            self.function.first_lane_only(self._host) if isinstance(self.function, Formula) else self.function
        )


def _records_on_floats(user: UserFunction, examples: list[Any], floats: list[Any]) -> bool:
    """Whether integers can be passed as floats, which is what makes a function vector code."""
    try:
        with_floats, as_written = (
            [call_quietly(user.python, x) for x in each] for each in (floats, examples)
        )
        alike = np.allclose(with_floats, as_written, rtol=1e-12, atol=0)
    except Exception:
        return False
    shapes = [np.shape(each) for each in examples[0]]
    return alike and user.obstacle is None and record(user.capture, shapes, MOST_NODES) is not None


def _table(user: UserFunction, values: np.ndarray, ends: int, example: tuple[Any, ...]) -> tuple[Any, ...]:
    """A function of a few small integers, such as one that indexes a matrix, worked out in advance."""
    lowest, span = int(values.min()), int(np.ptp(values)) + 1
    table = np.zeros((span,) * ends)
    for spins in itertools.product(values.astype(np.int64), repeat=ends):
        energy = call_quietly(user.python, (*spins, *example[ends:]))
        if np.size(energy) != 1 or np.asarray(energy).dtype.kind not in "biuf":
            raise ValueError(f"{user.name} must return one number, not {energy!r:.80}")
        table[tuple(spin - lowest for spin in spins)] = np.asarray(energy).item()
    return table, float(lowest), float(span)

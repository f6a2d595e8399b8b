"""A model's bond and site functions, and their data, as arguments for kernels."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Static
from fastmh.compiler.clone import call_quietly
from fastmh.compiler.compile import as_given
from fastmh.compiler.formula import MOST_NODES, Formula, evaluate, inlined
from fastmh.compiler.trace import Recording, record
from fastmh.compiler.user import UserFunction, args_for
from fastmh.compiler.verify import require_same_value
from fastmh.core.system import System
from fastmh.models.infer import Probe
from fastmh.simd import gather, inline, lane_of, lanewise
from fastmh.simd.value import Value, constant

WIDEST_TABLE = 256
# The bonds or sites of a chain on which a term is compared with Python at a time.
COMPARED = 4


class Term(Args):
    """`energy(function, inputs)` takes a flat tuple of spins and data, and has as many lanes as the spins."""

    energy: Static[Callable[..., Any]]
    function: Any  # a `Formula`, a table, or None
    data: tuple[Any, ...]  # for each number of an entry: one for all, or an array in the order of the packs


@lanewise
def _zero(function: None, inputs: Any) -> Value:
    return constant(inputs[0].builder, 0.0, float, inputs[0].lanes)


@lanewise
def _look_up(function: Any, spins: Any) -> Value:
    table, lowest, span = function
    index = spins[0] - lowest if len(spins) == 1 else (spins[0] - lowest) * span + (spins[1] - lowest)
    return gather(table, index.astype(np.int32).astype(np.int64))


@inline
def _first_lane(function: Any, inputs: Any) -> float:
    return lane_of(evaluate(function, inputs), 0)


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


def compile_term(
    system: System,
    probe: Probe,
    name: str,
    order: np.ndarray,
    spins_of: Callable[[int, int, int], np.ndarray],
) -> tuple[Term, Term]:
    """The "bond" or the "site" term, for kernels that take a pack at a time and for those that take one spin.

    `order` arranges the data. `spins_of(block, lane, index)` gives a chain's spins at one bond or site.
    """
    model = probe.model
    function, data = getattr(model, name), getattr(model, f"{name}_data")
    if function is None or order.size == 0:
        return (Term(energy=_zero, function=None, data=()),) * 2

    def real_inputs(block: int, lane: int, index: int) -> tuple[Any, ...]:
        entry = () if data is None else (data[index] if np.ndim(data) else data,)
        return tuple(as_given(np.asarray(each)) for each in (*spins_of(block, lane, index), *entry))

    ends, count = (2, model.lattice.n_bonds) if name == "bond" else (1, model.size)
    args, columns = args_for(function, ends + (data is not None), probe.args), _columns(data, order)
    if args and data is not None:
        function, args = _data_last(function, ends), (args,)
    spins = itertools.product(probe.spins[:: 1 + len(probe.spins) // 4], repeat=ends)
    trials = zip(spins, itertools.cycle(probe.bond_rows if name == "bond" else probe.site_rows))
    examples = [real_inputs(0, 0, 0), *(tuple(as_given(np.asarray(x)) for x in a + b) for a, b in trials)]

    # Integer spins are passed as floats if the term allows. If not, it is tabulated, or called bond by bond.
    floats = [_as_floats(each) for each in examples]
    if not probe.declared and any(np.asarray(each).dtype != float for each in examples[0]):
        user = UserFunction(name, function, args, examples)
        if not _records_on_floats(user, examples, floats):
            floats = examples
            varies = any(np.ndim(column) for column in columns)
            if model.dtype.kind == "i" and np.ptp(model.values) < WIDEST_TABLE and not varies:
                table = _table(user, model.values, ends, examples[0])
                system.functions.add(user, "recorded", on_examples=lambda: table[0])
                return (Term(energy=_look_up, function=table, data=()),) * 2
    formula, rng = Formula(name, function, args, floats, system.fields), np.random.default_rng(0)

    def compare(block: int, lane: int) -> None:
        for index in rng.integers(count, size=COMPARED):
            inputs, negligible = real_inputs(block, lane, index), system.negligible_energy(block, lane)
            require_same_value(formula.user, inputs, formula.value(inputs), negligible)
            if name == "bond" and model.bond_symmetry:
                probe.require_bond_symmetry(*inputs)

    system.functions.adopt(formula, None if probe.declared else compare)
    if formula.recorded is not None:
        return (Term(energy=inlined, function=formula, data=columns),) * 2
    single = Term(energy=_first_lane, function=formula.first_lane_only(system.fields), data=columns)
    return Term(energy=evaluate, function=formula, data=columns), single


def _records_on_floats(user: UserFunction, examples: list[Any], floats: list[Any]) -> bool:
    """Whether the term gives the same on floats as on integers. Only on floats can it become vector code."""
    try:
        with_floats, as_written = (
            [call_quietly(user.python, x) for x in each] for each in (floats, examples)
        )
        alike = np.allclose(with_floats, as_written, rtol=1e-12, atol=0)
    except Exception:
        return False
    shapes = [np.shape(each) for each in examples[0]]
    return (
        alike
        and not (user.obstacle or user.catching)
        and isinstance(record(user.capture, shapes, MOST_NODES), Recording)
    )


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

"""The pair potential, summed over the neighbours that a search has found."""

import warnings
from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from fastmh.backend.args import Args, Array, Static, Vector
from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.compiler.formula import Formula, evaluate, inlined, inlined_slope
from fastmh.compiler.verify import require_same_value
from fastmh.core.system import System, column
from fastmh.errors import SlowPathWarning
from fastmh.models.particles import Particles
from fastmh.simd import (
    convert,
    gather,
    inline,
    lane_sum,
    lanewise,
    load,
    minimum,
    select,
    splat,
    sqrt,
    store,
    width,
)
from fastmh.systems.particles.cells import BATCH, Pairs, empty_pairs, live
from fastmh.systems.particles.configuration import as_word
from fastmh.systems.particles.expression import RecordedPair, pair_expression

Term = Literal["energy", "virial"]
# The function is recorded once for each pair of kinds. With more kinds than this, it is called instead.
MOST_RECORDED_KINDS = 6
# The relative step of a numerical derivative.
NUDGE = 1e-6
# Where a function is checked against its compiled form, in cutoffs.
EXAMPLES = np.linspace(0.987, 0.113, 24)
# Each time that a run compares it with Python again, it does so at this many distances between neighbours.
COMPARED = 4


@lanewise
def _recorded_energy(expression: Any, square: Vector, tag: Vector, wanted: Vector) -> Vector:
    return select(wanted, inlined(expression, (square, tag)), 0.0)


@lanewise
def _recorded_virial(expression: Any, square: Vector, tag: Vector, wanted: Vector) -> Vector:
    return select(wanted, square * inlined_slope(expression, (square, tag)) * -2.0, 0.0)


class Called(Args):
    """A potential that could not be recorded for each pair of kinds. The arrays go by a pair's tag."""

    formula: Formula
    typed: Static[bool]  # whether it takes the two types
    first_types: Array
    second_types: Array
    cutoffs: Array
    shifts: Array
    cores: Array  # the radii of barriers that count as hard cores
    example: float  # a distance, in cutoffs, at which the function is known to work


@lanewise
def _inputs(potential: Any, r: Vector, pair: Vector) -> tuple[Vector, ...]:
    types = (potential.first_types, potential.second_types) if potential.typed else ()
    return r, *(gather(each, pair) for each in types)


@inline
def _call(potential: Called, r: Vector, pair: Vector) -> Vector:
    return evaluate(potential.formula, _inputs(potential, r, pair))


@lanewise
def _safe_inputs(potential: Any, square: Vector, tag: Vector, wanted: Vector) -> tuple[Vector, ...]:
    """Lanes that are not wanted, or are beyond their cutoff, get the example's distance."""
    pair = convert(select(wanted, tag, 0.0), np.int64)
    cutoff = gather(potential.cutoffs, pair)
    inside = wanted & (square < cutoff * cutoff)
    return select(inside, sqrt(square), cutoff * potential.example), pair, cutoff, inside


@inline
def _called_energy(potential: Called, square: Vector, tag: Vector, wanted: Vector) -> Vector:
    r, pair, _, inside = _safe_inputs(potential, square, tag, wanted)
    energy = _call(potential, r, pair) - gather(potential.shifts, pair)
    return select(inside, select(r < gather(potential.cores, pair), np.inf, energy), 0.0)


@inline
def _called_virial(potential: Called, square: Vector, tag: Vector, wanted: Vector) -> Vector:
    """By central differences, or one-sided ones next to a jump, whose impulse is counted apart."""
    r, pair, cutoff, inside = _safe_inputs(potential, square, tag, wanted)
    here = _call(potential, r, pair)
    below = _call(potential, r * (1 - NUDGE), pair) - here
    above = here - _call(potential, minimum(r * (1 + NUDGE), cutoff), pair)
    smooth = abs(above - below) < abs(above + below) * 0.01
    fall = select(smooth, (above + below) * 0.5, select(abs(above) < abs(below), above, below))
    return select(inside, fall * (1 / NUDGE), 0.0)


class SumArgs(Args):
    pairs: Pairs
    term: Static[Callable[..., Any]]  # a pair's energy or virial, which is one of the functions above
    potential: Any  # what `term` takes first: a recorded expression, or `Called`


@kernel
def _rise(args: SumArgs, count: int) -> int:
    """What a move adds to the terms of the pairs found."""
    pairs, total = args.pairs, splat(0.0)
    for i in range(0, count, width()):
        tag, wanted = load(pairs.tags, i), live(i, count)
        before = args.term(args.potential, load(pairs.squares, i), tag, wanted)
        after = args.term(args.potential, load(pairs.moved, i), tag, wanted)
        # A pair at contact may overlap by a rounding error, which must not earn an infinite reward.
        total += after - select(before < np.inf, before, 0.0)
    return as_word(lane_sum(total))


@kernel
def _sum(args: SumArgs, count: int) -> int:
    """The sum of the terms of the pairs found. Each term replaces its pair's square."""
    pairs, total = args.pairs, splat(0.0)
    for i in range(0, count, width()):
        terms = args.term(args.potential, load(pairs.squares, i), load(pairs.tags, i), live(i, count))
        store(pairs.squares, i, terms)
        total += terms
    return as_word(lane_sum(total))


def _recorded_pairs(
    system: System, model: Particles, shifts: np.ndarray, cores: np.ndarray
) -> list[RecordedPair] | None:
    """The function recorded for each pair of kinds, with the types as plain integers, if it can be."""
    labels, cutoffs, pairs = model.labels.tolist(), model.cutoffs, []
    if len(labels) > MOST_RECORDED_KINDS:
        return None
    for a, b in zip(*np.triu_indices(len(labels)), strict=True):
        types = () if model.types is None else (labels[a], labels[b])
        args, examples = model.extra_args(system.problem.args), [(r,) for r in EXAMPLES * cutoffs[a, b]]
        with warnings.catch_warnings(action="ignore", category=SlowPathWarning):
            formula = Formula("pair", model.pair, (*types, *args), examples, system.fields)
        if formula.recorded is None:
            return None
        tags = {int(a * len(labels) + b), int(b * len(labels) + a)}
        pairs.append(RecordedPair(formula, tags, *(float(each[a, b]) for each in (cutoffs, shifts, cores))))
    return pairs


def _called(system: System, model: Particles, shifts: np.ndarray, cores: np.ndarray) -> Called:
    cutoffs, typed = model.cutoffs.ravel(), model.types is not None
    first, second = (model.labels[kinds.ravel()] for kinds in np.indices(shifts.shape))
    pairs = np.linspace(0, len(cutoffs) - 1, len(EXAMPLES)).astype(int)
    examples = [
        (r * cutoffs[pair], first[pair], second[pair])[: 3 if typed else 1]
        for r, pair in zip(EXAMPLES, pairs, strict=True)
    ]
    formula = Formula("pair", model.pair, model.extra_args(system.problem.args), examples, system.fields)
    return Called(
        formula=formula,
        typed=typed,
        first_types=first,
        second_types=second,
        cutoffs=cutoffs,
        shifts=shifts.ravel(),
        cores=cores.ravel(),
        example=EXAMPLES[0],
    )


def _require_symmetry(model: Particles, args: tuple[Any, ...]) -> None:
    first, second = np.triu_indices(len(model.labels), 1)
    r = EXAMPLES[:: 1 if len(first) < 1000 else 12, None] * model.cutoffs[first, second]
    forth, back = model.potential(r, first, second, args), model.potential(r, second, first, args)
    for _, pair in np.argwhere(~np.isclose(forth, back, atol=0, equal_nan=True)):
        a, b = model.labels[[first[pair], second[pair]]]
        raise ValueError(
            f"pair(r, {a}, {b}) differs from pair(r, {b}, {a}); it must be symmetric in the types"
        )


class Potential:
    """The model's `pair`, compiled, cut and shifted. A pair's virial is -r u'(r)."""

    def __init__(self, system: System, model: Particles) -> None:
        self._system, self._model, self._kinds = system, model, len(model.labels)
        self._shifts, self._rng = model.shifts(system.problem.args), np.random.default_rng(0)
        self.barriers = model.barriers(system.problem.args)
        self._potential: Any
        if pairs := _recorded_pairs(system, model, self._shifts, self.barriers):
            self._formula, self._potential = pairs[0].formula, pair_expression(pairs)
            self._terms = {"energy": _recorded_energy, "virial": _recorded_virial}
        else:
            self._potential = _called(system, model, self._shifts, self.barriers)
            self._formula = self._potential.formula
            self._terms = {"energy": _called_energy, "virial": _called_virial}
        if self._kinds > 1:
            _require_symmetry(model, system.problem.args)
        self._by_tag = {tag: pair.formula for pair in pairs or () for tag in pair.tags}
        self.route = system.functions.adopt(self._formula, self._compare).route
        self._own_pairs = empty_pairs(np.zeros, 0)
        self._own_sum = self.sum("energy", self._own_pairs)

    def rise(self, term: Term, pairs: Pairs) -> Routine:
        """A routine that is called with the number of pairs, and returns what a move adds to their terms."""
        return _rise(SumArgs(pairs=pairs, term=self._terms[term], potential=self._potential))

    def sum(self, term: Term, pairs: Pairs) -> Routine:
        """A routine that is called with the number of pairs, and returns the sum of their terms."""
        return _sum(SumArgs(pairs=pairs, term=self._terms[term], potential=self._potential))

    def __call__(self, r: np.ndarray, tags: np.ndarray) -> np.ndarray:
        """The energies of pairs at these distances, as the kernels find them."""
        r, tags = np.broadcast_arrays(r, tags)
        values, tags, pairs = (r * r).ravel(), tags.ravel(), self._own_pairs
        for first in range(0, r.size, 2 * BATCH):
            part, count = slice(first, first + 2 * BATCH), min(2 * BATCH, r.size - first)
            pairs.squares[:count], pairs.tags[:count] = values[part], tags[part]
            self._system.run([self._own_sum], count, blocks=[0])
            values[part] = pairs.squares[:count]
        return values.reshape(r.shape)

    def as_written(self, r: np.ndarray, tags: np.ndarray) -> np.ndarray:
        """The same without the cores of barriers. A store knows the user's function by these values."""
        r, tags = np.broadcast_arrays(r, tags)
        values, within = self(r, tags), r < self.barriers.flat[tags]
        if within.any():
            first, second = np.divmod(tags[within], self._kinds)
            found = self._model.probe(r[within], first, second, self._system.problem.args)
            values[within] = found - self._shifts[first, second]
        return values

    def _compare(self, block: int, lane: int) -> None:
        """Compare with Python at the distances from a random particle to some of its neighbours."""
        model, system, kinds = self._model, self._system, self._model.kinds
        positions, box = (column(system.fields.arrays[name], block, lane) for name in ("state", "box"))
        first = self._rng.integers(model.size)
        apart = positions - positions[first]
        r = np.linalg.norm(apart - box * np.rint(apart / box), axis=1)
        near = np.flatnonzero((r > 0) & (r < model.cutoffs[kinds[first], kinds] * (1 - 1e-9)))
        others = self._rng.permutation(near)[:COMPARED]
        tags = kinds[first] * self._kinds + kinds[others]
        values = self(r[others], tags) + self._shifts.flat[tags]
        for other, tag, value in zip(others, tags, values, strict=True):
            # A recorded pair has its types built in.
            types = () if model.types is None or self._by_tag else model.types[[first, other]]
            user = self._by_tag.get(tag, self._formula).user
            require_same_value(user, (r[other], *types), value, system.negligible_energy(block, lane))

"""The pair potential, summed over the neighbours that a search has found."""

import warnings
from typing import Any, Literal

import numpy as np

from fastmh.compiler.formula import Formula, evaluate, inlined, inlined_slope
from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.backend.table import Constant
from fastmh.compiler.verify import require_same_value
from fastmh.errors import SlowPathWarning
from fastmh.kernels.layout import Layout
from fastmh.kernels.particles.expression import RecordedPair, pair_expression
from fastmh.kernels.particles.neighbours import BATCH, Neighbours, live
from fastmh.models.particles import Particles
from fastmh.simd import LANES, convert, gather, inline, lane_sum, load, minimum, select, splat, sqrt, store

Term = Literal["energy", "virial"]
# More kinds than this are not recorded pair by pair: the function is called with the types.
MOST_RECORDED_KINDS = 6
# The relative step of a numerical derivative.
NUDGE = 1e-6
# Where a function is checked against its compiled form, in cutoffs.
EXAMPLES = np.linspace(0.987, 0.113, 24)
# The neighbours of a particle at whose distances it is compared again, each time that a run looks.
COMPARED = 4


@inline
def _recorded_energy(expression: Any, square: Any, tag: Any, wanted: Any) -> Any:
    return select(wanted, inlined(expression, (square, tag)), 0.0)


@inline
def _recorded_virial(expression: Any, square: Any, tag: Any, wanted: Any) -> Any:
    return select(wanted, square * inlined_slope(expression, (square, tag)) * -2.0, 0.0)


@inline
def _call_plain(p: Any, r: Any, pair: Any) -> Any:
    return evaluate(p.formula, (r,))


@inline
def _call_with_types(p: Any, r: Any, pair: Any) -> Any:
    return evaluate(p.formula, (r, gather(p.first_types, pair), gather(p.second_types, pair)))


@inline
def _safe_inputs(p: Any, square: Any, tag: Any, wanted: Any) -> Any:
    """Lanes that are not wanted get a distance at which the function is known to work."""
    pair = convert(select(wanted, tag, 0.0), np.int64)
    cutoff = gather(p.cutoffs, pair)
    inside = wanted & (square < cutoff * cutoff)
    return select(inside, sqrt(square), cutoff * p.example), pair, cutoff, inside


@inline
def _called_energy(p: Any, square: Any, tag: Any, wanted: Any) -> Any:
    r, pair, _, inside = _safe_inputs(p, square, tag, wanted)
    return select(inside, p.call(p, r, pair) - gather(p.shifts, pair), 0.0)


@inline
def _called_virial(p: Any, square: Any, tag: Any, wanted: Any) -> Any:
    """By central differences, or one-sided ones next to a step, whose impulse is counted elsewhere."""
    r, pair, cutoff, inside = _safe_inputs(p, square, tag, wanted)
    here = p.call(p, r, pair)
    below = p.call(p, r * (1 - NUDGE), pair) - here
    above = here - p.call(p, minimum(r * (1 + NUDGE), cutoff), pair)
    smooth = abs(above - below) < abs(above + below) * 0.01
    fall = select(smooth, (above + below) * 0.5, select(abs(above) < abs(below), above, below))
    return select(inside, fall * (1 / NUDGE), 0.0)


@kernel
def _change(a: Any, count: int) -> None:
    total = splat(0.0)
    for i in range(0, count, LANES):
        tag, wanted = load(a.found, i), live(i, count)
        before = a.term(a.potential, load(a.squares, i), tag, wanted)
        # A pair at contact may overlap by a rounding error, which must not earn an infinite reward.
        total += a.term(a.potential, load(a.moved, i), tag, wanted) - select(before < np.inf, before, 0.0)
    a.total[0] = lane_sum(total)


@kernel
def _add(a: Any, count: int) -> None:
    total = splat(0.0)
    for i in range(0, count, LANES):
        terms = a.term(a.potential, load(a.squares, i), load(a.found, i), live(i, count))
        store(a.moved, i, terms)
        total += terms
    a.total[0] += lane_sum(total)


def _recorded_pairs(layout: Layout, model: Particles, shifts: np.ndarray) -> list[RecordedPair] | None:
    """The function recorded for each pair of kinds, with the types as plain integers, if it can be."""
    labels, cutoffs, pairs = model.labels.tolist(), model.cutoffs, []
    if len(labels) > MOST_RECORDED_KINDS:
        return None
    for a, b in zip(*np.triu_indices(len(labels)), strict=True):
        types = () if model.types is None else (labels[a], labels[b])
        args, examples = model.extra_args(layout.problem.args), [(r,) for r in EXAMPLES * cutoffs[a, b]]
        with warnings.catch_warnings(action="ignore", category=SlowPathWarning):
            formula = Formula("pair", model.pair, (*types, *args), examples, layout)
        if formula.recorded is None:
            return None
        tags = {int(a * len(labels) + b), int(b * len(labels) + a)}
        pairs.append(RecordedPair(formula, tags, float(cutoffs[a, b]), float(shifts[a, b])))
    return pairs


def _called(layout: Layout, model: Particles, shifts: np.ndarray) -> tuple[Formula, dict[str, Any]]:
    cutoffs, typed = model.cutoffs.ravel(), model.types is not None
    first, second = (model.labels[kinds.ravel()] for kinds in np.indices(shifts.shape))
    pairs = np.linspace(0, len(cutoffs) - 1, len(EXAMPLES)).astype(int)
    examples = [
        (r * cutoffs[pair], first[pair], second[pair])[: 3 if typed else 1]
        for r, pair in zip(EXAMPLES, pairs, strict=True)
    ]
    formula = Formula("pair", model.pair, model.extra_args(layout.problem.args), examples, layout)
    return formula, {
        "formula": formula,
        "call": Constant(_call_with_types if typed else _call_plain),
        "first_types": first,
        "second_types": second,
        "cutoffs": cutoffs,
        "shifts": shifts.ravel(),
        "example": EXAMPLES[0],
    }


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
    """Routines that are called with the number of pairs found. A pair's virial is -r u'(r)."""

    def __init__(self, layout: Layout, model: Particles, neighbours: Neighbours) -> None:
        self._layout, self._neighbours, self.total = layout, neighbours, layout.scratch((1,))
        shifts = model.shifts(layout.problem.args)
        if pairs := _recorded_pairs(layout, model, shifts):
            formula, potential = pairs[0].formula, pair_expression(pairs)
            energy, virial = _recorded_energy, _recorded_virial
        else:
            formula, potential = _called(layout, model, shifts)  # type: ignore[assignment]
            energy, virial = _called_energy, _called_virial
        if neighbours.kinds > 1:
            _require_symmetry(model, layout.problem.args)
        self._model, self._shifts, self._formula, self._rng = model, shifts, formula, np.random.default_rng(0)
        self._by_kinds = {tag: pair.formula for pair in pairs or () for tag in pair.tags}
        self.route = layout.adopt(formula, self._compare).route
        found = {name: getattr(neighbours, name) for name in ("squares", "moved", "found")}
        shared = {**found, "potential": potential, "total": self.total}
        self._terms, self._shared = {"energy": energy, "virial": virial}, shared
        self._add_energy = self.add("energy")

    def _compare(self, block: int, lane: int) -> None:
        """At the distances from a random particle to some of its neighbours."""
        model, layout, rng = self._model, self._layout, self._rng
        positions, box = (np.asarray(layout.arrays[name])[block, ..., 0] for name in ("state", "box"))
        first, kinds = rng.integers(model.size), model.kinds
        apart = positions - positions[first]
        r = np.linalg.norm(apart - box * np.rint(apart / box), axis=1)
        near = np.flatnonzero((r > 0) & (r < model.cutoffs[kinds[first], kinds] * (1 - 1e-9)))
        others = rng.permutation(near)[:COMPARED]
        tags = kinds[first] * self._neighbours.kinds + kinds[others]
        for other, tag, value in zip(
            others, tags, self(r[others], tags) + self._shifts.flat[tags], strict=True
        ):
            # A recorded pair has its types built in.
            types = () if model.types is None or self._by_kinds else model.types[[first, other]]
            inputs = (r[other], *types)
            user = self._by_kinds.get(tag, self._formula).user
            require_same_value(user, inputs, value, layout.negligible_energy(block, lane))

    def change(self, term: Term) -> Routine:
        """A routine that sets `total` to what a move adds."""
        return _change(term=Constant(self._terms[term]), **self._shared)

    def add(self, term: Term) -> Routine:
        """A routine that adds the pairs' terms to `total`, and leaves each in the neighbours' `moved`."""
        return _add(term=Constant(self._terms[term]), **self._shared)

    def __call__(self, r: np.ndarray, tags: np.ndarray) -> np.ndarray:
        """The cut and shifted potential on arrays, as the kernels see it."""
        r, tags = np.broadcast_arrays(r, tags)
        squares, kinds, values = (r * r).ravel(), tags.ravel(), np.empty(r.size)
        near = self._neighbours
        for first in range(0, r.size, 2 * BATCH):
            part, count = slice(first, first + 2 * BATCH), min(2 * BATCH, r.size - first)
            near.squares[0, :count], near.found[0, :count] = squares[part], kinds[part]
            try:
                self._add_energy(count)
            except Exception as error:
                raise self._layout.explain(error, [0]) from None
            values[part] = near.moved[0, :count]
        return values.reshape(r.shape)

"""Symmetric proposals for each kind of spin, in lanes or one at a time, and the tuning of their size."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmh.core.accept import SKIP_PROBABILITY, Rule
from fastmh.backend.table import Constant
from fastmh.kernels.layout import Mover, Role, Tuner, Window
from fastmh.core.tuning import step_factor, walk_acceptance
from fastmh.simd import centred_pair, fma, gather, lanewise, next_bits, rint, select, uniform

if TYPE_CHECKING:
    from fastmh.kernels.sites.layout import SiteLayout

TURN = 2 * math.pi
LARGEST_SCALE = {"angle": TURN, "sphere": 3.0, "real": 1e60}


@lanewise
def pick(bits: Any, count: Any) -> Any:
    """One of 0, ..., count - 1."""
    return (uniform(bits) * count).astype(np.int32).astype(np.int64)


@lanewise
def passes_over(bits: Any, rule: Any) -> Any:
    """Whether to skip a move that could cycle. It reads bits that `threshold` and `pick` do not."""
    return ((bits & (round(1 / SKIP_PROBABILITY) - 1)) == 0) & (rule == Rule.METROPOLIS)


@lanewise
def load_stream(words: Any, lane: Any) -> Any:
    """One lane's stream from a (lane, 4, 1) array."""
    return tuple(words.load(lane * 4 + word, 1) for word in range(4))


def wrapped(angle: Any) -> Any:
    return fma(rint(angle * (1 / TURN)), -TURN, angle)


def dot(u: Any, v: Any) -> Any:
    return fma(u[0], v[0], fma(u[1], v[1], u[2] * v[2]))


def _cross(u: Any, v: Any) -> Any:
    return tuple(fma(u[k - 2], v[k - 1], -(u[k - 1] * v[k - 2])) for k in range(3))


def renormalised(spin: Any) -> Any:
    """One of Newton's steps keeps rounding from adding up."""
    factor = fma(dot(spin, spin), -0.5, 1.5)
    return tuple(component * factor for component in spin)


@lanewise
def _shift(spin: Any, scale: Any, values: Any, streams: Any) -> Any:
    bits, streams = next_bits(streams)
    return (fma(centred_pair(bits)[1], scale, spin[0]),), streams


@lanewise
def _turn(spin: Any, scale: Any, values: Any, streams: Any) -> Any:
    (angle,), streams = _shift(spin, scale, values, streams)
    return (wrapped(angle),), streams


@lanewise
def _rotate(spin: Any, scale: Any, values: Any, streams: Any) -> Any:
    """Cayley's rotation about a vector v needs no trigonometry, and -v, which is as likely, undoes it."""
    first, streams = next_bits(streams)
    second, streams = next_bits(streams)
    v = [each * scale for each in (*centred_pair(first), centred_pair(second)[1])]
    once, factor = _cross(v, spin), 2.0 / (dot(v, v) + 1.0)
    terms = zip(once, _cross(v, once), spin, strict=True)
    return renormalised([fma(a + b, factor, component) for a, b, component in terms]), streams


@lanewise
def _flip(spin: Any, scale: Any, values: Any, streams: Any) -> Any:
    return (select(spin[0] == values[0], values[1], values[0]),), streams


@lanewise
def _other_in_range(spin: Any, scale: Any, values: Any, streams: Any) -> Any:
    first, step, others = values
    bits, streams = next_bits(streams)
    value = fma((uniform(bits) * others).llvm("floor"), step, first)
    return (select(value == spin[0], fma(others, step, first), value),), streams


@lanewise
def _other_in_list(spin: Any, scale: Any, values: Any, streams: Any) -> Any:
    listed, others = values
    bits, streams = next_bits(streams)
    value = gather(listed, pick(bits, others))
    return (select(value == spin[0], listed.load(others, 1), value),), streams


def _law(model: Any) -> tuple[Any, Any]:
    """The proposal, and what it must know of the values."""
    if not model.discrete:
        return {"real": _shift, "angle": _turn, "sphere": _rotate}[model.kind], 0.0
    values = np.sort(model.values)
    if len(values) == 2:
        return _flip, tuple(values)
    if np.all(values % 0.25 == 0) and np.ptp(np.diff(values)) == 0:  # so that the arithmetic is exact
        return _other_in_range, (values[0], values[1] - values[0], len(values) - 1.0)
    return _other_in_list, (values, len(values) - 1)


class _Scale(Tuner):
    def __init__(self, layout: "SiteLayout", mover: Mover, scale: np.ndarray) -> None:
        super().__init__()
        self.layout, self.mover, self.scale = layout, mover, scale
        self._set(3 * np.sqrt(layout.problem.temperatures))

    def _set(self, scales: np.ndarray) -> None:
        self.memory["scale"] = np.clip(scales, 1e-60, LARGEST_SCALE[self.layout.model.kind])
        self.layout.set_by_temperature(self.scale, self.memory["scale"])

    def tune(self, window: Window) -> None:
        rule = self.layout.problem.rule
        wanted = walk_acceptance(2 if self.layout.model.kind == "sphere" else 1, rule)
        self._set(self.memory["scale"] * step_factor(window, self.mover, wanted, rule))


def proposal_arguments(layout: "SiteLayout", mover: Mover) -> dict[str, Any]:
    """For a kernel that calls `a.law(spin, scale, a.values, streams)`. The mover gets its tuner."""
    law, values = _law(layout.model)
    scale = layout.allocate(f"{mover.key}/scale", (layout.lanes,), float, Role.OWN)
    if not layout.model.discrete:
        mover.tuner = tuner = _Scale(layout, mover, scale)
        mover.describe = lambda: {"scale": tuner.memory["scale"].tolist()}
    return {"law": Constant(law), "values": values, "scale": scale}

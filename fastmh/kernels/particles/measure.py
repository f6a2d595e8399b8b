"""Sums over all pairs: the energy, the pressure and g(r)."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmh.compiler.fingerprint import fingerprint
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.kernels.particles.neighbours import live
from fastmh.kernels.particles.pairs import each_pair
from fastmh.kernels.particles.potential import Term
from fastmh.kernels.particles.survey import HEIGHT, MOST_JUMPS, RADIUS, SIDE, WIDTH
from fastmh.observables import RadialDistribution
from fastmh.simd import (
    LANES,
    any_set,
    convert,
    exp,
    gather,
    inline,
    lane_sum,
    load,
    minimum,
    select,
    splat,
    sqrt,
)

if TYPE_CHECKING:
    from fastmh.kernels.particles.layout import ParticleLayout

# Contacts are counted over at most this fraction of the tuned step, which follows the gaps between particles.
CONTACT_STEPS = 0.75


@inline
def volume_of(box: np.ndarray) -> float:
    return box[0] * box[1] * (box[2] if box.size == 3 else 1.0)


@inline
def _half_box(box: np.ndarray) -> float:
    return 0.5 * min(box[0], box[1], box[box.size - 1])


@kernel
def _recount(a: Any, n: int) -> None:
    a.total[0] = 0.0
    call(a.each_pair, 0)
    a.result[0] = a.total[0] + a.tail / volume_of(a.box)


def recount(layout: "ParticleLayout", term: Term, result: Blocked, tail: float) -> Routine:
    """A routine that sets the energy or the virial from scratch. The tail adds `tail` over the volume."""
    pairs = each_pair(layout.neighbours, layout.model.cutoffs.max(), layout.potential.add(term))
    return _recount(each_pair=pairs, total=layout.potential.total, result=result, box=layout.box, tail=tail)


@inline
def _column(a: Any, jump: int, at: Any, column: int) -> Any:
    return gather(a.jumps, at + column) if a.mixed else splat(a.jumps[0, jump, column])


@kernel
def _add_impulses(a: Any, count: int) -> None:
    """The virial of a jump at r is T r (1 - exp(-height/T)) times the pairs per unit distance at its foot.

    That density is extrapolated from the pairs nearby, with the weights that are exact for any cubic.
    """
    widest, beta, total = CONTACT_STEPS * a.step[0] * a.spacing * a.box[0], a.beta[0], splat(0.0)
    for jump in range(a.jumps.shape[1]):
        for i in range(0, count, LANES):
            wanted = live(i, count)
            at = (convert(select(wanted, load(a.found, i), 0.0), np.int64) * a.jumps.shape[1] + jump) * 4
            radius, side = _column(a, jump, at, RADIUS), _column(a, jump, at, SIDE)
            room = select(side > 0.0, _half_box(a.box) - radius, radius)
            per_width = side / minimum(minimum(_column(a, jump, at, WIDTH), room), widest)
            t = (sqrt(load(a.squares, i)) - radius) * per_width
            weight = (16.0 + t * (-120.0 + t * (240.0 - 140.0 * t))) * per_width * radius
            if any_set(_column(a, jump, at, HEIGHT) < np.inf):
                weight *= 1.0 - exp(_column(a, jump, at, HEIGHT) * -beta)
            total += select(wanted & (t >= 0.0) & (t < 1.0), weight, 0.0)
    a.total[0] += lane_sum(total) / beta


@kernel
def _pressure(a: Any, n: int) -> None:
    if a.recount_virial:
        call(a.recount_virial, 0)
    a.total[0] = a.virial[0]
    if a.impulses:
        call(a.impulses, 0)
    volume = volume_of(a.box)
    a.density[0] = a.n / volume
    a.pressure[0] = (a.n / a.beta[0] + a.total[0] / a.box.size) / volume


def add_pressure(layout: "ParticleLayout") -> None:
    """Record the pressure, the density and the box."""
    near, survey, model, total = layout.neighbours, layout.survey, layout.model, layout.potential.total
    passes = {"recount_virial": 0 if layout.keeps_virial else layout.recount_virial, "impulses": 0}
    shared = {"box": layout.box, "beta": layout.beta, "total": total}
    if survey.cores.max() > model.box.min() / 2 * (1 - 1e-9):
        raise ValueError(
            f"box has a side of {model.box.min():g}, which leaves no room to count contacts for the "
            f"pressure; it must be more than twice the hard core, {survey.cores.max():g}"
        )
    if survey.jumps.shape[1] > MOST_JUMPS:
        raise ValueError(
            f"pair(r) has over {MOST_JUMPS} steps, too many to count their contacts for the pressure; "
            "if it looks r up in a table, interpolate between the entries, as np.interp does"
        )
    if survey.jump_reach:
        impulses = _add_impulses(
            squares=near.squares,
            found=near.found,
            jumps=survey.jumps,
            mixed=near.kinds > 1,
            step=layout.step,
            spacing=layout.spacing / model.box[0],
            **shared,
        )
        passes["impulses"] = each_pair(near, survey.jump_reach, impulses)
    outputs = {"pressure": layout.scratch((1,)), "density": layout.scratch((1,))}
    layout.measure.append(_pressure(n=model.size, virial=layout.virial, **passes, **outputs, **shared))
    layout.outputs |= {**outputs, "box": layout.arrays["box"]}


@kernel
def _add_to_shells(a: Any, count: int) -> None:
    for k in range(count):
        shell = min(int(math.sqrt(a.squares[k]) * a.per_length), a.shells.size - 1)
        a.shells[np.uint64(shell)] += a.counted[np.uint64(a.found[k])]


@kernel
def _radial(a: Any, n: int) -> None:
    if a.r_max > _half_box(a.box) * (1 + 1e-14):
        raise ValueError("the box has shrunk below twice RadialDistribution's r_max; use a smaller r_max")
    for shell in range(a.shells.size):
        a.shells[shell] = 0.0
    call(a.each_pair, 0)
    for shell in range(a.shells.size):
        a.shells[shell] *= volume_of(a.box) / a.ideal[shell]


@dataclass
class Settings:
    """What a store knows a built-in observable by."""

    name: str
    observable: RadialDistribution

    def fingerprints(self) -> dict[str, str]:
        return {f"observables[{self.name!r}]": fingerprint(vars(self.observable))}


def radial_distribution(layout: "ParticleLayout", g: RadialDistribution) -> tuple[Routine, Blocked]:
    near, model, output = layout.neighbours, layout.model, layout.scratch((g.bins, 1))
    ideal, shells = g.ideal_counts(model.labels[model.kinds], model.box), output[..., 0]
    add = _add_to_shells(
        squares=near.squares,
        found=near.found,
        shells=shells,
        per_length=g.bins / g.r_max,
        counted=g.counts_pair(model.labels[:, None], model.labels).ravel().astype(float),
    )
    pairs = each_pair(near, g.r_max, add)
    return _radial(each_pair=pairs, shells=shells, ideal=ideal, box=layout.box, r_max=g.r_max), output

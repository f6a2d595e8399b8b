"""Whether a fluid in a fixed box may hold a drop, a slab or a bubble, and of what size.

A drop gains free energy in its bulk, pays for its surface, and thins its vapour. So in a finite box it is
stable only well above saturation (Binder and Kalos, 1980).
"""

import math
from dataclasses import dataclass

import numpy as np

from fastmh.models.particles import BALL
from fastmh.plan.particle_theory import NEGLIGIBLE, Fluid, Phase

# A drop of n has a surface of about n^(1 - 1/dim) T times ln(liquid's density / vapour's), less an offset.
# For Lennard-Jones from T = 0.7 to 1.2, the factor is 1.6 and the offset 1.2. These lie on either side.
SURFACES = (1.1, 1.5), (2.2, 0.7)
FULLEST = 0.95  # of a liquid's density: no bubble starts in a fuller box, since the theory is no better
CLOSE_AREA = 1.1  # a shape with at most this many times the least surface may be the stable one


@dataclass(frozen=True)
class Drop:
    """`count` particles at this density, bounded along `axes` of the box's longest: 1 makes a slab."""

    count: int
    density: float
    axes: int
    hollow: bool  # whether it is the vapour that has that shape
    radius: float
    kind: int | None = None  # of its particles, if it is not a mixture

    def name(self, dim: int) -> str:
        if self.hollow:
            return "bubble"
        return "drop" if self.axes == dim else "cylinder" if self.axes == 2 else "slab"


def _shape(box: np.ndarray, filled: np.ndarray, axes: int, hollow: bool) -> tuple[np.ndarray, np.ndarray]:
    """The radius and the area of a `Drop` that fills each volume. The area is inf if it does not fit."""
    edges = np.sort(box)[::-1]
    enclosed = edges.prod() - filled if hollow else filled
    radius = (enclosed / edges[axes:].prod() / BALL.get(axes, 2.0)) ** (1 / axes)
    return radius, np.where(2 * radius < edges[axes - 1], axes * enclosed / radius, np.inf)


def find_drops(fluid: Fluid, dense: Phase, size: int, box: np.ndarray) -> tuple[list[Drop], float, float]:
    """The drops that may be stable, and their free energy above a uniform fluid's: as expected, and at most.

    `dense` is the phase that coexists with the vapour.
    """
    dim, volume, density = len(box), box.prod(), size / box.prod()
    if density > FULLEST * dense.density or size < 2:
        return [], math.inf, math.inf
    counts = np.unique(np.r_[np.geomspace(2, size, 100), np.linspace(2, size, 200)].round())
    filled = counts / dense.density
    vapour = np.maximum(size - counts, 1e-9) / (volume - filled)
    contrast = max(0.0, math.log(dense.density) - dense.free)
    inside = dense.free - math.exp(-contrast)  # less PV/T, for an ideal vapour
    bulk = counts * inside + (size - counts) * fluid.helmholtz(vapour) - size * fluid.helmholtz(density)
    # The theory errs alike in a drop and in a uniform liquid.
    doubt = dense.doubt * counts * (1 - density / dense.density)

    shapes = [(1, False), *((axes, hollow) for axes in range(2, dim + 1) for hollow in (False, True))]
    radii, areas = np.stack([_shape(box, filled, *shape) for shape in shapes], axis=1)
    # The least area, as the n^(1 - 1/dim) of a round drop.
    surface = areas.min(0) / (dim * BALL[dim] ** (1 / dim)) * dense.density ** (1 - 1 / dim)
    least, most = (factor * max(0.0, contrast - offset) * surface for factor, offset in SURFACES)
    hopeful = bulk - doubt + least
    # A drop that is neither behind a barrier nor a gain forms and dissolves by itself.
    held = (hopeful < NEGLIGIBLE) & (hopeful < np.maximum.accumulate(hopeful.clip(min=0)) - 1)
    if not held.any():
        return [], math.inf, math.inf
    at = int(np.where(held, hopeful, np.inf).argmin())
    drops = [
        Drop(int(counts[at]), dense.density, shapes[shape][0], shapes[shape][1], float(radii[shape, at]))
        for shape in np.argsort(areas[:, at], kind="stable")[:2]
        if areas[shape, at] <= CLOSE_AREA * areas[:, at].min()
    ]
    return drops, float(np.min(bulk + (least + most) / 2)), float(np.min(bulk + doubt + most))

"""Over-relaxation: reflect each spin about its local field.

The field is read from the energies of a few fixed test spins, so it does not depend on the spin itself, and
the reflection is its own inverse. Where the energy is not linear in a spin, accepting by the usual rule
keeps the move exact.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmh.backend.table import Constant
from fastmh.kernels.sites.neighbours import local_energies, spins_at
from fastmh.kernels.sites.proposals import dot, renormalised, wrapped
from fastmh.kernels.sites.sweep import set_sweep
from fastmh.models import XY, Heisenberg
from fastmh.simd import LANES, elementary, fma, inline, lanewise, select, store

if TYPE_CHECKING:
    from fastmh.kernels.sites.layout import SiteLayout

# The opposite of each axis follows the axes, and is not needed when it only negates the energy.
TEST_SPINS = {
    "real": np.array([[1.0], [-1.0], [0.0]]),
    "angle": np.arange(4)[:, None] * (math.pi / 2),
    "sphere": np.vstack([np.eye(3), -np.eye(3)]),
}
MOST_TESTS = 6


def _field(energies: Any, axes: int, linear: Any) -> list[Any]:
    along = [energies.load(axis * LANES, LANES) for axis in range(2 * axes)]
    return [along[axis] - select(linear, 0.0, along[axes + axis]) for axis in range(axes)]


def _if_finite(new: Any, old: Any) -> Any:
    finite = abs(sum(new[1:], new[0])) < math.inf
    return tuple(select(finite, yes, no) for yes, no in zip(new, old, strict=True))


@lanewise
def _about_direction(spin: Any, energies: Any, linear: Any) -> Any:
    x, y = _field(energies, 2, linear)
    return _if_finite([wrapped(fma(elementary.arctan2(y, x), 2.0, -spin[0]))], spin)


@lanewise
def _about_axis(spin: Any, energies: Any, linear: Any) -> Any:
    field = _field(energies, 3, linear)
    factor = dot(spin, field) * 2.0 / dot(field, field)
    return _if_finite(renormalised([fma(h, factor, -s) for h, s in zip(field, spin, strict=True)]), spin)


@lanewise
def _about_vertex(spin: Any, energies: Any, linear: Any) -> Any:
    """About the vertex of the parabola through the three energies."""
    up, down, middle = (energies.load(row * LANES, LANES) for row in range(3))
    return _if_finite([(down - up) / (up + down - middle * 2.0) - spin[0]], spin)


@inline
def _reflected(a: Any, part: int, group: int, spins: Any, streams: Any) -> Any:
    energies = a.energies[part]
    for row in range(0, a.tests[0].size, 2 * LANES):
        first, second = local_energies(a.model, group, spins_at(a.tests, row), spins_at(a.tests, row + LANES))
        store(energies, row, first)
        store(energies, row + LANES, second)
    return a.reflect(spins, energies, a.keeps_energy), streams


def add_overrelax(layout: "SiteLayout") -> None:
    model = layout.model
    if model.discrete:
        raise ValueError(f"move=Overrelax() needs continuous spins, and those of {model!r} are discrete")
    linear, tests = type(model) in (XY, Heisenberg), TEST_SPINS[model.kind]
    needed = len(tests) // 2 if linear else len(tests)
    tests = np.resize(tests, (needed + needed % 2, tests.shape[1]))
    set_sweep(
        layout,
        layout.add_mover("Overrelax"),
        _reflected,
        keeps_energy=linear,
        reflect=Constant(
            {"real": _about_vertex, "angle": _about_direction, "sphere": _about_axis}[model.kind]
        ),
        tests=tuple(np.repeat(component, LANES) for component in tests.T),
        energies=layout.scratch((layout.parts, MOST_TESTS * LANES)),
    )

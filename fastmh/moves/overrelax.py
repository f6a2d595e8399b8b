"""Over-relaxation: reflect each spin about its local field.

The field is read from the energies of a few fixed test spins, so it does not depend on the spin itself, and
the reflection is its own inverse. Where the energy is not linear in a spin, accepting by the usual rule
keeps the move exact.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static, Streams
from fastmh.backend.routine import Routine
from fastmh.core.mover import Mover
from fastmh.models.spaces.base import Spin
from fastmh.models.spaces.continuous import Continuous
from fastmh.moves.base import Move
from fastmh.simd import inline, lanewise, select, width
from fastmh.simd.value import Value
from fastmh.systems.sites.neighbours import Tables, local_energies, spins_at
from fastmh.systems.sites.system import Sites


@dataclass
class Overrelax(Move):
    """Reflects each continuous spin about its local field. It keeps the energy, so list it with others."""

    conserves, runs_on_gpu = frozenset({"energy"}), True

    def on_sites(self, system: Sites, mover: Mover) -> Routine:
        space, declared = system.space, system.probe.declared
        if not isinstance(space, Continuous):
            raise ValueError(
                f"move=Overrelax() needs continuous spins, and those of {system.model!r} are discrete"
            )
        linear = bool(declared and declared.bilinear)
        # An energy that is linear in a spin needs no tests against the axes. Tests are made in pairs.
        needed = len(space.test_spins) // (2 if linear else 1)
        tests = np.resize(space.test_spins, (needed + needed % 2, space.test_spins.shape[1]))
        args = OverrelaxArgs(
            tables=system.tables,
            tests=tuple(np.repeat(component, width()) for component in tests.T),
            count=len(tests),
            about_field=space.about_field,
            linear=linear,
        )
        return system.sweep(mover, _propose, args, keeps_energy=linear)


class OverrelaxArgs(Args):
    tables: Tables
    tests: tuple[Array, ...]  # a pack of each test spin
    count: Static[int]  # of the test spins; it is even, since their energies are found in pairs
    about_field: Static[Callable[..., Spin]]
    linear: Static[bool]


@lanewise
def _placeholders(move: Any, spins: Spin) -> tuple[Value, ...]:
    """A tuple cannot grow in a compiled loop, so it starts at full length, and `_pushed` shifts along it."""
    return (spins[0],) * move.count


@lanewise
def _pushed(energies: tuple[Value, ...], pair: tuple[Value, Value]) -> tuple[Value, ...]:
    return energies[2:] + pair


@lanewise
def _reflected(move: Any, spins: Spin, energies: tuple[Value, ...]) -> Spin:
    """A spin that has no field, or an infinite one, stays as it is."""
    new = move.about_field(spins, energies, move.linear)
    finite = abs(sum(new[1:], new[0])) < math.inf
    return tuple(select(finite, yes, no) for yes, no in zip(new, spins, strict=True))


@inline
def _propose(move: OverrelaxArgs, spins: Spin, pack: int, streams: Streams) -> tuple[Spin, None, Streams]:
    energies = _placeholders(move, spins)
    for row in range(0, move.tests[0].size, 2 * width()):
        first, second = spins_at(move.tests, row), spins_at(move.tests, row + width())
        energies = _pushed(energies, local_energies(move.tables, pack, first, second))
    return _reflected(move, spins, energies), None, streams

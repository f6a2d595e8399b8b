"""The plan for `models.Finite`."""

import functools
import math

import numpy as np

from fastmh.core.problem import Problem
from fastmh.core.system import Facts
from fastmh.moves._matrix.step import FromMatrix
from fastmh.plan import excitations
from fastmh.run.simulation import Plan
from fastmh.simd import width
from fastmh.systems.finite import FiniteStates


def plan_finite(problem: Problem) -> Plan:
    temperatures = len(problem.temperatures)
    chains = problem.chains or max(4, 2 * math.ceil(width() / temperatures))
    # The chains of a block do not wait for one another's loads, so the processor overlaps them.
    lanes = width() if chains * temperatures >= width() // 2 else 1
    moves = problem.moves or [FromMatrix()]
    energies = problem.target.energies
    facts = Facts(
        "finite",
        conserved=["energy"] if np.ptp(energies[np.isfinite(energies)]) == 0 else [],
        excitations={} if problem.annealing else excitations.of_levels(energies),
        ground_energy=float(energies.min()),
    )
    return Plan(
        functools.partial(FiniteStates, facts=facts),
        chains,
        lanes,
        moves,
        _temperature_range,
        first_round=1024,
        swap_interval=16,
        keeps_states=True,
        may_hide_wells=problem.starts is not None,  # The default starts are exact draws.
    )


def _temperature_range(system: FiniteStates) -> tuple[float, float]:
    """From the whole range of energies, to well below the lowest gap."""
    levels = np.unique(system.energies[np.isfinite(system.energies)])
    return (
        (float(levels[-1] - levels[0]), float(levels[1] - levels[0]) / 10) if len(levels) > 1 else (1.0, 1.0)
    )

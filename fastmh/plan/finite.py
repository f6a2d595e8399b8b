"""The plan for `models.Finite`."""

import math

import numpy as np

from fastmh.core.problem import Problem
from fastmh.moves._matrix.step import FromMatrix
from fastmh.run.simulation import Plan
from fastmh.simd import LANES
from fastmh.systems.finite import FiniteStates


def plan_finite(problem: Problem) -> Plan:
    temperatures = len(problem.temperatures)
    chains = problem.chains or max(4, 2 * math.ceil(LANES / temperatures))
    # The chains of a block do not wait for one another's loads, so the processor overlaps them.
    lanes = LANES if chains * temperatures >= LANES // 2 else 1
    moves = problem.moves or [FromMatrix()]
    return Plan(
        FiniteStates,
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

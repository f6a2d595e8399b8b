"""How a run is scouted: with which moves, how many scouts, how long and how hot."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastmh import moves
from fastmh.moves.base import Move
from fastmh.moves.single_site.coordinates import sweep_cost
from fastmh.run.simulation import Simulation
from fastmh.systems.vectors.landscape import Landscape
from fastmh.systems.vectors.system import Vectors

# In each window, a scout's temperature is T times this power of its peak. Some windows at T follow.
HEIGHTS = (0, 0.4, 0.8, 1, 1, 0.88, 0.76, 0.64, 0.52, 0.4, 0.29, 0.19, 0.1, 0.03, 0, 0)
TRACKED_WINDOWS = 4
# The highest peak for a function, in T. It melts the barrier between two Gaussians 300 deviations apart.
HIGHEST_PEAK = 1e4
# The scouts, and the steps in a window, from the most thorough search to the least.
EFFORTS = ((64, 32), (64, 16), (32, 16), (32, 8), (16, 8), (8, 8), (8, 4))
# Any search may take this many vector operations, which is about 5 ms.
FREE_WORK = 4e7
# Beyond that it may take this share of the work of a short run. The least one may take several warm-ups.
SHARE, MOST_WARMUPS = 0.5, 4
# In energies: the usual step of `Hamiltonian`, and the most for which scouts move one coordinate at a time.
TRAJECTORY, LONGEST_SWEEP = 12, 40
SPIN_COST = 10  # an update, in vector operations


@dataclass(frozen=True)
class Search:
    """Rows of scouts, each heated to its own peak and cooled again. The first `homes` stay as they start."""

    moves: Sequence[Move]
    peaks: np.ndarray  # in T
    chains: int  # in a row
    window: int
    homes: int
    jittered: np.ndarray  # for each scout, whether it starts at a random distance


def landscape_of(simulation: Simulation) -> Landscape | None:
    """The energy as a function of real coordinates, unless the states may lie on some smaller set."""
    system, own = simulation.system, simulation.problem.moves or ()
    free = moves.RandomWalk | moves.Hamiltonian | moves.SingleSite
    anywhere = all(isinstance(move, free) and getattr(move, "values", None) is None for move in own)
    return Landscape(system) if isinstance(system, Vectors) and anywhere else None


def search_for(simulation: Simulation, warmup: int | None, temperature: float) -> Search | None:
    """None if the target needs no search, is too large for one, or has too short a `warmup`."""
    plan, problem, system = simulation.plan, simulation.problem, simulation.system
    size = system.size if isinstance(system, Vectors) else system.facts.size
    if not plan.may_hide_wells:
        return None
    # The costs of a step are in units of `unit` operations.
    unit, sweep, step = SPIN_COST * size / plan.lanes, math.inf, 1.0
    if isinstance(system, Vectors):
        function, compiled = system.function, system.function.compiled
        unit = (
            function.cost / plan.lanes
            if compiled.recorded
            else function.cost + compiled.user.capture.data_size
        )
        unit = math.inf if compiled.route == "python" else unit
        sweep = sweep_cost(function)
        costs = {moves.Hamiltonian: TRAJECTORY, moves.SingleSite: sweep, moves.Local: size}
        step = sum(next((c for kind, c in costs.items() if isinstance(move, kind)), 1) for move in plan.moves)
    by_coordinate = not problem.moves and sweep <= max(LONGEST_SWEEP, step)

    # A random walk needs about 8000 energies for each coordinate to give 1000 effective samples.
    short_run = max(plan.chains * 2 * plan.first_round * step, 8000 * size * isinstance(system, Vectors))
    warming = math.inf if warmup is None else plan.chains * warmup * step
    allowed = max(FREE_WORK / unit, SHARE * min(short_run, warming))
    work = functools.partial(_work, sweep if by_coordinate else step, size)
    count, window = next((each for each in EFFORTS if work(*each) <= allowed), EFFORTS[-1])
    if work(count, window) > max(allowed, MOST_WARMUPS * warming):
        return None

    if not by_coordinate:
        chains = min(count, 32) // 4
        peaks = np.geomspace(1, HIGHEST_PEAK / 3, 4)
        if not isinstance(system, Vectors):
            peaks = np.array([1.0, *[max(3, plan.temperature_range(system)[0] / temperature)] * 3])
        jitters = not problem.moves and isinstance(system, Vectors)
        scouts = np.arange(4 * chains)
        return Search(
            plan.moves,
            peaks,
            chains,
            window * count // (4 * chains),
            chains,
            jitters & (scouts >= chains) & (scouts % 2 == 1),
        )
    # Each scout tunes its own steps, since wells differ in width. Half of the jittered ones are never heated.
    homes = min(len(problem.starts or [None]), count)
    scouts = np.arange(count - 1)
    peaks = np.where(scouts % 3 == 0, 1.0, np.geomspace(4, HIGHEST_PEAK, count - 1))
    jittered = np.append(np.zeros(homes, bool), scouts % 3 != 1)
    return Search([moves.SingleSite()], np.append(np.ones(homes), peaks), 1, window, homes, jittered)


def _work(step: float, size: int, count: int, window: int) -> float:
    """The cost of a search; or inf, if its tracks would hold more than some millions of numbers."""
    return count * window * (len(HEIGHTS) + TRACKED_WINDOWS) * step if count * size <= 2**17 else math.inf

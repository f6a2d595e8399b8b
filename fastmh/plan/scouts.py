"""How a run is scouted: with which moves, how many scouts, how long and how hot."""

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
# A search by coordinate with fewer scouts than this spreads its work over more, who are quicker. On Gaussian
# mixtures, 8 scouts missed one of four wells in a third of all searches, and 24 quick ones in one of 60.
FEW_SCOUTS, QUICK_WINDOW, QUICK_HEIGHTS = 32, 4, (0, 0.6, 1, 0.8, 0.55, 0.3, 0.1, 0)
# The highest peak for a function, in T. It melts the barrier between two Gaussians 3000 deviations apart.
HIGHEST_PEAK = 1e6
# The scouts, and the steps in a window, from the most thorough search to the least.
EFFORTS = ((64, 32), (64, 16), (32, 16), (32, 8), (16, 8), (8, 8), (8, 4))
# Any search may take this many vector operations, which is about 5 ms.
FREE_WORK = 4e7
# Beyond that it may take this share of the work of a short run. The least one may take several warm-ups.
SHARE, MOST_WARMUPS = 0.3, 4
# In energies: the usual step of `Hamiltonian`, and the most for which scouts move one coordinate at a time.
TRAJECTORY, LONGEST_SWEEP = 8, 40
MOST_NUMBERS = 2**17  # in the states of all scouts, so that their tracks take some tens of megabytes
MOST_HOMES = 1024  # of the user's starts, that get a scout each
SPIN_COST = 10  # an update, in vector operations, besides one for each neighbour


@dataclass(frozen=True)
class Search:
    """Rows of scouts, each heated to its own peak and cooled again. The first `homes` stay as they start."""

    moves: Sequence[Move]
    peaks: np.ndarray  # in T
    chains: int  # in a row
    window: int
    homes: int
    jittered: np.ndarray  # for each scout, whether it starts at a random distance
    work: float  # in total energies
    heights: tuple[float, ...] = HEIGHTS


def landscape_of(simulation: Simulation, temperature: float) -> Landscape | None:
    """The energy as a function of real coordinates, unless the states may lie on some smaller set."""
    system, own = simulation.system, simulation.problem.moves or ()
    free = moves.RandomWalk | moves.Hamiltonian | moves.SingleSite
    anywhere = all(isinstance(move, free) and getattr(move, "values", None) is None for move in own)
    return Landscape(system, temperature) if isinstance(system, Vectors) and anywhere else None


def search_for(simulation: Simulation, warmup: int | None, temperature: float) -> Search | None:
    """None if the target needs no search, is too large for one, or has too short a `warmup`."""
    plan, problem, system = simulation.plan, simulation.problem, simulation.system
    is_function = isinstance(system, Vectors)
    size = system.size if isinstance(system, Vectors) else system.facts.size
    efforts = [(count, window) for count, window in EFFORTS if count * size <= MOST_NUMBERS]
    if not (plan.may_hide_wells and efforts):
        return None
    operations, sweep, step = _costs(simulation, size)
    by_coordinate = not problem.moves and sweep <= max(LONGEST_SWEEP, step)
    track = (len(HEIGHTS) + TRACKED_WINDOWS) * (sweep if by_coordinate else step)

    # A random walk needs about 8000 energies for each coordinate to give 1000 effective samples.
    short_run = max(plan.chains * 2 * plan.first_round * step, 8000 * size * is_function)
    warming = math.inf if warmup is None else plan.chains * warmup * step
    allowed = max(FREE_WORK / operations, SHARE * min(short_run, warming))
    count, window = next((each for each in efforts if math.prod(each) * track <= allowed), efforts[-1])
    if (work := count * window * track) > max(allowed, MOST_WARMUPS * warming):
        return None

    if by_coordinate:
        heights: tuple[float, ...] = HEIGHTS
        if count < FEW_SCOUTS:
            quick = (len(QUICK_HEIGHTS) + TRACKED_WINDOWS) * QUICK_WINDOW * sweep
            count, window, heights = min(int(work / quick), MOST_NUMBERS // size), QUICK_WINDOW, QUICK_HEIGHTS
        # Each scout tunes its own steps, since wells differ in width. They take turns to be jittered, heated,
        # and both.
        homes, turn = (
            min(len(problem.starts or [None]), MOST_HOMES, MOST_NUMBERS // size),
            np.arange(count - 1) % 3,
        )
        heated = 4 * (HIGHEST_PEAK / 4) ** (np.linspace(0, 1, count - 1) ** 1.5)  # Most barriers are low.
        peaks = np.append(np.ones(homes), np.where(turn == 0, 1.0, heated))
        jittered = np.append([False] * homes, turn != 1)
        return Search([moves.SingleSite()], peaks, 1, window, homes, jittered, work, heights)
    # A tuned move takes long for each row, so then there are few.
    few = not is_function or any(mover.tuner for mover in simulation.movers)
    scouts = np.arange(min(count, 32) if few else count)
    peaks = (
        np.array([1, 10, 300, 1e4]) if few else np.append(1, np.geomspace(3, 1e4, min(count // 2, 16) - 1))
    )
    if not is_function:
        peaks[1:] = max(3, plan.temperature_range(system)[0] / temperature)
    chains = len(scouts) // len(peaks)
    jittered = (is_function and not problem.moves) & (scouts >= chains) & (scouts % 2 == 1)
    return Search(plan.moves, peaks, chains, window * count // len(scouts), chains, jittered, work)


def _costs(simulation: Simulation, size: int) -> tuple[float, float, float]:
    """The vector operations in one chain's energy; and the energies in a sweep, and in a step of the run."""
    plan, system = simulation.plan, simulation.system
    in_python = math.inf if system.functions.calls_python else 0
    if not isinstance(system, Vectors):
        bonds = simulation.problem.target.lattice.n_bonds if system.facts.kind == "spins" else 0
        return in_python + (SPIN_COST * size + 2 * bonds) / plan.lanes, math.inf, 1
    function, compiled = system.function, system.function.compiled
    data, lanes = (0, plan.lanes) if compiled.recorded else (compiled.user.capture.data_size, 1)
    costs = {moves.Hamiltonian: TRAJECTORY, moves.SingleSite: sweep_cost(function), moves.Local: size}
    step = sum(next((costs[kind] for kind in costs if isinstance(move, kind)), 1) for move in plan.moves)
    return in_python + (function.cost + data) / lanes, costs[moves.SingleSite], step

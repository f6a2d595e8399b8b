"""The plan for a user's function."""

import functools

import numpy as np

from fastmh import moves
from fastmh.core.problem import Problem
from fastmh.moves.base import Move
from fastmh.run.simulation import Plan
from fastmh.simd import LANES
from fastmh.systems.vectors.energy import Energy, start_states
from fastmh.systems.vectors.system import Vectors

# A function that numba calls chain by chain gains nothing from lanes once it reads this many numbers.
HEAVY_DATA = 2000
# Up to here a random walk that has learnt the covariance is as good as anything, and hardest to fool.
FEW_COORDINATES = 4
SCATTERED_STATES = 128
# An annealing ends this far below the differences between good states, so that it also polishes the best.
COLDEST = 1e-7


def plan_function(problem: Problem) -> Plan:
    starts = start_states(problem).astype(float)
    few = problem.chains and problem.chains * len(problem.temperatures) < 3
    # In random order, chains in one vector would have to visit the same coordinates.
    apart = any(getattr(move, "order", None) == "random" for move in problem.moves or ())
    energy = Energy(problem, starts, 1 if few or apart else LANES)
    chosen = problem.moves or _default_moves(energy)
    # A trajectory goes much further than a step of a walk.
    far = any(hasattr(move, "gradient") for move in chosen)
    return Plan(
        functools.partial(Vectors, function=energy, starts=starts),
        *_chains_and_lanes(problem, energy),
        moves=chosen,
        temperature_range=lambda system: _temperature_range(energy, starts[0]),
        first_round=256 if energy.compiled.route == "python" else 512 if far else 1024,
        swap_interval=2 if far else 16,
        keeps_states=True,
        polishes=True,
    )


def _chains_and_lanes(problem: Problem, energy: Energy) -> tuple[int, int]:
    compiled, temperatures = energy.compiled, len(problem.temperatures)
    arrays = (part.value for part in compiled.user.capture.parts if part.kind == "array")
    data = energy.size + sum(map(np.size, arrays))
    slow = compiled.route == "python" or (compiled.route == "numba" and data > HEAVY_DATA)
    chains = problem.chains or (
        4 if slow or temperatures >= LANES else LANES if temperatures > 1 else 2 * LANES
    )
    # numba's route is per chain anyway, so few chains do better as a block, and a thread, each.
    few = compiled.route == "numba" and chains * temperatures < 2 * LANES
    return chains, 1 if slow or few else compiled.lanes


def _default_moves(energy: Energy) -> list[Move]:
    """Trajectories, where there is a gradient; and always a move that needs none, for where it misleads."""
    recorded = energy.compiled.recorded
    if recorded is None or energy.size <= FEW_COORDINATES:
        return [moves.RandomWalk()]
    from fastmh.moves.hamiltonian import PartneredHamiltonian

    partner = moves.RandomWalk() if recorded.local(energy.size) is None else moves.SingleSite()
    return [partner] if recorded.gradient is None else [partner, PartneredHamiltonian()]


def _temperature_range(energy: Energy, start: np.ndarray) -> tuple[float, float]:
    """The ends of an annealing, from the energies of states scattered in the bounds or about the start."""
    boxed, reach = np.isfinite(energy.high - energy.low), 2 * (np.abs(start) + 1)
    low = np.where(boxed, energy.low, np.maximum(energy.low, start - reach))
    high = np.where(boxed, energy.high, np.minimum(energy.high, start + reach))
    scattered = np.random.default_rng(0).uniform(low, high, (SCATTERED_STATES, *start.shape))
    # Most of the box may be forbidden; if so, draw the states in towards the start.
    for shrink in np.geomspace(1, 1e-6, 13):
        energies = energy.at((start + shrink * (scattered - start)).reshape(SCATTERED_STATES, -1))
        energies = energies[np.isfinite(energies)]
        if len(energies) >= SCATTERED_STATES // 4 and np.ptp(energies) > 0:
            break
    else:
        return 1.0, COLDEST
    lowest, lower, middle = np.quantile(energies, [0.0, 0.25, 0.5])
    hot = (middle - lowest or np.ptp(energies)) / np.sqrt(start.size)
    return float(hot), float(min(hot, (lower - lowest or hot) / start.size) * COLDEST)

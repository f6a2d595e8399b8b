"""The plan for a user's function."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh import moves
from fastmh.compiler.capture import Capture
from fastmh.compiler.convexity import is_convex
from fastmh.core.problem import Problem
from fastmh.moves._fitted import Fitted
from fastmh.moves._multiscale import Multiscale
from fastmh.moves._one_particle import OneParticle
from fastmh.moves._own import OwnMove
from fastmh.moves.base import Move
from fastmh.moves.hamiltonian.tuner import learns_from_gradients
from fastmh.plan import listed_values
from fastmh.plan.gpu import SWAP_SPACING, chains_on_gpu
from fastmh.plan.own_states import OwnStates
from fastmh.run.simulation import Plan
from fastmh.simd import width
from fastmh.systems.vectors.energy import Energy, start_states
from fastmh.systems.vectors.listed import ListedEnergy
from fastmh.systems.vectors.system import Vectors

# A function that numba calls chain by chain gains nothing from lanes once it reads this many numbers.
HEAVY_DATA = 2000
# Up to here a random walk that has learnt the covariance is as good as anything, and hardest to fool.
FEW_COORDINATES = 4
# A `Proposal` copies states out of the lanes and back, which for larger ones costs more than lanes gain.
MOST_PROPOSED_IN_LANES = 16
# A fit takes the sixth power of the coordinates in time: for this many, as long as 50 calls of a millisecond.
MOST_FITTED = 30
MOST_DIMENSIONS = 4  # of a particle
# On an H200, two chains a thread were quicker than one at 10 coordinates, and three times slower at 100.
MOST_IN_PAIRS = 16
# A convex energy's first warm-up is this many times shorter. Regressions are tuned in under 50 steps.
EASY_WARMUP = 4
SCATTERED_STATES = 128
# An annealing ends this far below the differences between good states, so that it also polishes the best.
COLDEST = 1e-7


def plan_function(problem: Problem) -> Plan:
    given, values = problem.moves or [], listed_values.listed_values(problem)
    if values is not None:
        problem = listed_values.with_listed_starts(problem, values)
    # In random order, chains in one vector would have to visit the same coordinates.
    apart = any(getattr(move, "order", None) == "random" for move in given)
    few = problem.chains and problem.chains * len(problem.temperatures) < 3
    if problem.card and problem.starts is not None:
        few = few or np.size(problem.starts[0]) > MOST_IN_PAIRS
    if any(isinstance(move, OwnMove) for move in given):
        states = OwnStates(problem)
        in_lanes = not apart and _own_moves_suit_lanes(problem, states.starts)
        energy, system = states.energy_and_system(width() if in_lanes else 1)
        in_lanes &= energy.compiled.route == "recorded"
        chains, lanes = _chains_and_lanes(problem, energy) if in_lanes else (problem.chains or 4, 1)
        temperature_range = functools.partial(states.temperature_range, energy)
    elif values is not None:
        starts = start_states(problem)
        energy = ListedEnergy(problem, starts, 1 if few or apart else width(), values)
        system = functools.partial(Vectors, function=energy, starts=starts)
        chains, lanes = _chains_and_lanes(problem, energy)
        # Local fields run in lanes, however the total energy was compiled.
        lanes = energy.compiled.lanes if energy.quadratic else lanes
        temperature_range = functools.partial(listed_values.temperature_range, energy, starts[0])
    else:
        starts = start_states(problem).astype(float)
        energy = Energy(problem, starts, 1 if few or apart else width())
        system = functools.partial(Vectors, function=energy, starts=starts)
        chains, lanes = _chains_and_lanes(problem, energy)
        temperature_range = functools.partial(_temperature_range, energy, starts[0])
    chosen = given or _default_moves(energy)
    if not given and _has_particles(energy):
        chosen.append(OneParticle())
    # It judges by the spread of states at a fixed temperature, which an annealing does not have.
    if not given and not problem.annealing:
        fits = energy.compiled.route == "python" and energy.size <= MOST_FITTED
        chosen += [Fitted(), Multiscale()] if fits else [Multiscale()]
    if not given and (note := _lost_gradient(energy)):
        system = functools.partial(_with_note, system, note)
    first_round, swap_interval = _pace(chosen, energy)
    easy = not given and _is_costly_and_convex(energy)
    return Plan(
        system,
        chains,
        lanes,
        moves=chosen,
        temperature_range=lambda system: temperature_range(),
        first_round=first_round // EASY_WARMUP if easy else first_round,
        fewest_steps=first_round * 3 // 4 * easy,
        swap_interval=swap_interval * (SWAP_SPACING if problem.card else 1),
        keeps_states=True,
        polishes=values is None,
        may_hide_wells=not easy,
    )


def _is_costly_and_convex(energy: Energy) -> bool:
    """Such an energy, as of most regressions, needs no scouts, and its moves are soon tuned."""
    compiled = energy.compiled
    if compiled.recorded is None or energy.size <= FEW_COORDINATES or not learns_from_gradients(energy):
        return False
    recording = compiled.recorded.recording
    return is_convex(recording.nodes, recording.outputs[0], recording.data(compiled.user.capture))


def _pace(chosen: list[Move], energy: Energy) -> tuple[int, int]:
    """The steps in the first round, and between swaps. The further a step goes, the fewer."""
    if any(isinstance(move, moves.Local) and move.attempts is None for move in chosen):
        return 64, 4
    trajectories = any(hasattr(move, "gradient") for move in chosen)
    first_round = 256 if energy.compiled.route == "python" else 512 if trajectories else 1024
    return first_round, 2 if trajectories else 16


def _own_moves_suit_lanes(problem: Problem, starts: np.ndarray) -> bool:
    """A small real state gains from having its energy in lanes, unless the move is slow."""
    slots = (problem.chains or width()) * len(problem.temperatures)
    if starts.dtype != float or starts[0].size > MOST_PROPOSED_IN_LANES or slots < width() // 2:
        return False
    own = (move for move in problem.moves or () if isinstance(move, OwnMove))
    return all(isinstance(move, moves.Proposal) and Capture(move.f).transparent for move in own)


def _chains_and_lanes(problem: Problem, energy: Energy) -> tuple[int, int]:
    compiled, temperatures = energy.compiled, len(problem.temperatures)
    if problem.card:
        return chains_on_gpu(problem, compiled.lanes, 1, energy.cost), compiled.lanes
    data = energy.size + compiled.user.capture.data_size
    slow = compiled.route == "python" or (compiled.route == "numba" and data > HEAVY_DATA)
    chains = problem.chains or (
        4 if slow or temperatures >= width() else width() if temperatures > 1 else 2 * width()
    )
    # numba's route is per chain anyway, so few chains do better as a block, and a thread, each.
    few = compiled.route == "numba" and chains * temperatures < 2 * width()
    return chains, 1 if slow or few else compiled.lanes


def _default_moves(energy: Energy) -> list[Move]:
    """Trajectories, where there is a gradient; and always a move that needs none, for where it misleads."""
    recorded = energy.compiled.recorded
    if recorded is None or energy.size <= FEW_COORDINATES:
        return [moves.RandomWalk()]
    from fastmh.moves.hamiltonian import PartneredHamiltonian

    partner = moves.RandomWalk() if recorded.local(energy.size) is None else moves.SingleSite()
    return [partner] if recorded.gradient is None else [partner, PartneredHamiltonian()]


def _lost_gradient(energy: Energy) -> str | None:
    """For the summary: why a target that would have had trajectories has a random walk."""
    recorded = energy.compiled.recorded
    if energy.size <= FEW_COORDINATES or (recorded and recorded.gradient):
        return None
    why = energy.compiled.user.not_recorded or "it has too many different operations"
    return f"The target has no gradient, so it gets a slower random walk, because {why}."


def _with_note(make_system: Callable[..., Any], note: str, *args: Any, **keywords: Any) -> Any:
    system = make_system(*args, **keywords)
    system.facts.notes.append(note)
    return system


def _has_particles(energy: Energy) -> bool:
    """Whether the state looks like positions, and no default move changes a few coordinates alone."""
    if len(energy.shape) != 2 or energy.shape[0] < 2 or energy.shape[1] > MOST_DIMENSIONS:
        return False
    recorded = energy.compiled.recorded
    return energy.size > FEW_COORDINATES and not (recorded and recorded.local(energy.size))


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

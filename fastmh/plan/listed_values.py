"""The starts and the annealing range of a function under `SingleSite(values=)`."""

import dataclasses

import numpy as np

from fastmh import moves
from fastmh.core.problem import Problem
from fastmh.models.spaces.listed import Listed
from fastmh.rows import Rows
from fastmh.systems.vectors.energy import start_states
from fastmh.systems.vectors.listed import ListedEnergy

TRIALS_FOR_RANGE = 64


def listed_values(problem: Problem) -> np.ndarray | None:
    """The values that the moves give the coordinates, if they list any."""
    given = problem.moves or []
    lists = [move.values for move in given if isinstance(move, moves.SingleSite) and move.values is not None]
    if not lists:
        return None
    for move in given:
        built_in = isinstance(move, moves.RandomWalk | moves.Hamiltonian | moves.SingleSite)
        if built_in and not np.array_equal(vars(move).get("values", ()), lists[0]):
            raise ValueError(
                f"{move.name} would take the state off the values of SingleSite(values={lists[0]}); "
                "combine that only with moves of your own"
            )
    return lists[0]


def with_listed_starts(problem: Problem, values: np.ndarray) -> Problem:
    """The starts must hold the values. They stay integers or booleans if the values allow that."""
    starts, space = start_states(problem), Listed(values)
    try:
        exact = space.checked(starts.astype(float), problem.start_name)
    except ValueError:
        raise ValueError(
            f"{problem.start_name} holds {starts[~np.isin(starts, values)][0]}, "
            f"which is not one of SingleSite's values={values}"
        ) from None
    fits = np.array_equal(values.astype(starts.dtype), values)
    dtype = starts.dtype if fits else float if space.dtype == float else np.int64
    return dataclasses.replace(problem, starts=Rows(exact.astype(dtype)))


def temperature_range(energy: ListedEnergy, start: np.ndarray) -> tuple[float, float]:
    """The ends of an annealing, from the changes in energy along a walk through the allowed states."""
    rng, state, rises = np.random.default_rng(0), np.array(start, energy.dtype), []
    # A uniform start is no guide to the usual change, but a scattered one may be forbidden.
    for first in (np.array(energy.near(state)[0]), state):
        if np.isfinite(before := energy.of(first[()])):
            break
    for _ in range(TRIALS_FOR_RANGE):
        state, i = first.copy(), rng.integers(first.size)
        state.flat[i] = rng.choice(energy.values[energy.values != state.flat[i]])
        if np.isfinite(after := energy.of(state[()])):
            rises.append(abs(after - before))
            first, before = state, after
    sizes = np.array([rise for rise in rises if rise > 1e-9 * max(rises)])
    return (float(np.quantile(sizes, 0.75)), float(sizes.min() / 10)) if sizes.size else (1.0, 1e-3)

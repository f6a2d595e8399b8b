"""The gradient of the energy: derived from its graph, or the user's own once it has been checked."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.compiler.clone import call_quietly
from fastmh.compiler.compile import Compiled, as_given
from fastmh.compiler.user import args_for
from fastmh.systems.vectors.system import Vectors

TOLERANCE = 1e-3
MOST_DIRECTIONS = 8


def _mismatch(system: Vectors, state: np.ndarray, gradient: np.ndarray) -> float:
    """The relative gap to central differences, at the step that agrees best; NaN if none can tell."""
    size = system.size
    axes = (
        np.eye(size)
        if size <= MOST_DIRECTIONS
        else np.random.default_rng(0).normal(size=(MOST_DIRECTIONS, size))
    )
    directions, errors = axes * system.widths.min(0), []
    slopes = directions @ gradient
    for step in (1e-2, 1e-4, 1e-6):
        ahead, behind = (system.function.at(state + sign * step * directions) for sign in (1, -1))
        with np.errstate(all="ignore"):
            differences = (ahead - behind) / (2 * step)
            errors.append(np.abs(differences - slopes).max() / np.abs([differences, slopes]).max())
    return float(np.fmin.reduce(errors))


def gradient_routine(system: Vectors, given: Callable[..., Any] | None, output: Blocked) -> Routine:
    """A routine that puts the gradient at `system.y` in `output`."""
    inputs, energy = [system.shaped(system.y)], system.function.compiled
    if given is None:
        if energy.recorded is None or energy.recorded.gradient is None:
            why = energy.user.not_recorded or "it is too large"
            raise ValueError(
                f"the target's gradient cannot be derived, since {why}; "
                "pass gradient= to the move, or use RandomWalk or SingleSite"
            )
        return energy.program_routine(
            energy.recorded.gradient, "gradient", inputs, system.shaped(output), system.fields
        )

    def require_shape(result: np.ndarray) -> None:
        if result.size != system.size:
            raise ValueError(
                f"gradient returned shape {result.shape}, but the state has shape {system.shape}"
            )

    states = [as_given(system.starts[0]), *system.function.near(system.starts[0])]
    examples = [(state,) for state in states]
    args = system.problem.args
    of_energy = system.function.target.energy_gradient(given, args_for(given, 1, args), args)
    compiled = Compiled("gradient", of_energy, (), examples, system.lanes, check=require_shape)
    allowed = np.isfinite(system.function.at(np.reshape(states, (len(states), -1))))
    errors = np.array([
        _mismatch(system, np.ravel(state), np.ravel(call_quietly(compiled.user.python, (state,))))
        for state, usable in zip(states, allowed, strict=True) if usable
    ])  # fmt: skip
    # One state may sit on a kink, or where the gradient vanishes.
    if np.sum(errors > TOLERANCE) > np.any(errors <= TOLERANCE):
        raise ValueError(
            f"gradient does not match differences of the target's {system.function.form}: "
            f"they differ by {np.nanmax(errors):.1%} near the start"
        )
    return system.functions.adopt(compiled).bind(inputs, system.fields, system.live, system.shaped(output))[0]

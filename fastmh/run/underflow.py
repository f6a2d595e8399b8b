"""Noticing an energy that rests on numbers too small for floats, such as the logarithm of a long product."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.compiler.verify import rounding_of
from fastmh.run.simulation import Simulation

# An error in the energy that matters, in units of T.
HARMFUL = 0.01
# A function that is slower than this in Python is not asked again.
MOST_SECONDS = 0.01


def _lost(energy: Callable[[Any], Any], state: np.ndarray, rounding: float) -> float:
    """By how much the energy changes with long doubles, which on most machines reach 1e-4932."""
    underflows = []
    try:
        with np.errstate(all="ignore", under="call", call=lambda *_: underflows.append(True)):
            value = np.sum(energy(state.copy()[()]))
            wide = np.sum(energy(state.astype(np.longdouble)[()])) if underflows else value
            return float(abs(wide - value) - rounding * abs(value))
    except Exception:
        return 0.0  # Much of NumPy and SciPy refuses long doubles.


def require_enough_digits(simulation: Simulation, final: Callable[[], np.ndarray]) -> None:
    """Refuse a run whose chains mostly end where underflow has spoilt the energy."""
    problem = simulation.problem
    if not callable(problem.target) or final().dtype != float:
        return
    user = next((each for each in simulation.system.functions.all if each.name == "target"), None)
    if user is None or user.obstacle or user.seconds > MOST_SECONDS:
        return
    states = np.reshape(final(), (-1, *np.shape(user._examples[0][0])))

    def lost(count: int) -> list[float]:
        places = np.linspace(0, len(states) - 1, count).astype(int)
        return [_lost(user.python, states[place, ...], rounding_of(user)) for place in places]

    # Nearly every run is cleared by two states.
    if max(lost(2)) > 0 and np.median(lost(9)) > HARMFUL * np.max(problem.temperatures):
        raise ValueError(
            "the target computes numbers below 1e-308 where the chains keep to, and there floats lose their "
            "digits and then become zero; work with logarithms throughout, as in np.sum(np.log(p)) for "
            "np.log(np.prod(p))"
        )

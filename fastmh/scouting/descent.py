"""The way down from a state, along valleys that bend and narrow."""

from collections.abc import Callable

import numpy as np

# The multiples of a step that are tried, from the nearest outwards.
MULTIPLES = 2.0 ** np.arange(-4, 4)
# A descent has ended once so many turns, in which the widths are mended, have each gained less than this T.
IDLE_TURNS, LEAST_GAIN, MOST_TURNS = 3, 1e-4, 60
PROBE = 1 / 32  # of a width, for differences
REMEMBERED = 8  # turns


def _solved(slopes: np.ndarray, variances: np.ndarray, turns: list[np.ndarray]) -> np.ndarray:
    """The slopes over the curvature that these changes in (state, slopes) show (Nocedal, 1980)."""
    if not turns:
        return variances * slopes
    step, change = turns[-1]
    share = step @ slopes / (step @ change)
    rest = _solved(slopes - share * change, variances, turns[:-1])
    return rest + (share - change @ rest / (step @ change)) * step


def descend(
    energies: Callable[[np.ndarray], np.ndarray], state: np.ndarray, widths: np.ndarray, floor: float
) -> list[np.ndarray]:
    """The corners of a way down, until `energies`, in units of T, stop falling or pass below the `floor`."""

    def along(state: np.ndarray, energy: float, step: np.ndarray) -> tuple[np.ndarray, float]:
        """It stops at the first rise, lest it leap a ridge."""
        for further in state + MULTIPLES[:, None] * step:
            if energy < floor or not (lower := energies(further[None])[0]) < energy:
                break
            state, energy = further, lower
        return state, energy

    energy, before, idle = energies(state[None])[0], None, 0
    turns: list[np.ndarray] = []
    path = [state]
    for _ in range(MOST_TURNS):
        ahead, behind = energies(state + PROBE * np.stack([np.diag(widths), -np.diag(widths)])) - energy
        # An axis that meets a wall rests, and is probed more finely next time.
        free = np.isfinite(ahead - behind) & (widths > 0)
        slopes = np.where(free, (ahead - behind) / (2 * PROBE * widths), 0)
        widths = widths / np.sqrt(np.where(free, np.clip((ahead + behind) / PROBE**2, 1 / 16, 256), 16))
        now = np.stack([state, slopes])
        if before is not None and np.dot(*(now - before)) > 0:
            turns = [*turns[1 - REMEMBERED :], now - before]
        # What the last turns taught helps in a valley, and misleads in a funnel.
        ends = [
            along(state, energy, -free.astype(float) * _solved(slopes, widths**2, each))
            for each in (turns, [])
        ]
        before, higher, (state, energy) = now, energy, min(ends, key=lambda end: end[1])
        path += [state] * bool(energy < higher)
        idle = 0 if higher - energy > LEAST_GAIN else idle + 1
        if energy < floor or idle == IDLE_TURNS:
            break
    return path

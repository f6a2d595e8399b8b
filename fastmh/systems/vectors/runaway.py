"""Telling a chain that is running off for ever from one that has a long way to go."""

import math

import numpy as np

from fastmh.systems.vectors.probe import Probe

STRIDE = 4.0
# An energy that is still changing is followed this far, which is beyond most quantities in SI units.
FARTHEST = 1e40
# The weight of a stretch of a line, from x to 2x, must fall to this share of the chain's own somewhere.
DECAY = 0.8
# An energy this many T below zero is known to no better than T / 10.
BOTTOMLESS = 1e15
MOST_AXES = 3

FALLS = "falls without limit"
ADVICE = (
    "so exp(-E/T) cannot be normalized. Check the energy's sign, or confine the state with bounds or a "
    "term that grows."
)
# By what the target was said to return.
WRONG_SIGN = {
    "energy": " If the function is a log density, as emcee's are, pass fastmh.from_log_density(function).",
    "log density": " If the function is an energy, or a negative log density, pass it as it is.",
    "density": "",
}
WHOLE_NUMBERS = (
    " The start is whole numbers, but the moves take real steps; if each coordinate has only a few values, "
    "give them, as in move=fastmh.moves.SingleSite(values=[-1, 1])."
)


def headings(travel: np.ndarray, widths: np.ndarray) -> list[np.ndarray]:
    """A chain's way so far; the same, cleared of jitter in two ways; and its main axes."""
    farthest = np.argsort(-np.abs(travel) / widths)[:MOST_AXES]
    scale = abs(travel[farthest[0]])
    alone = [np.where(np.arange(len(travel)) == axis, travel, 0.0) for axis in farthest if travel[axis]]
    main = np.abs(travel) / widths > 0.01 * scale / widths[farthest[0]]
    return [travel, travel * main, np.round(travel / scale, 1) * scale, *alone]


def escapes(probe: Probe, state: np.ndarray, heading: np.ndarray, dimensions: int = 1) -> str | None:
    """How the energy behaves, if the weight beyond a state is infinite along this heading.

    A cone of so many `dimensions` widens as it goes, which makes up for a faster fall in the density.
    """
    # A bound stops a chain, however far away it is.
    ahead = np.where(heading > 0, probe.energy.high.ravel(), probe.energy.low.ravel())
    if not heading.any() or np.isfinite(ahead[heading != 0]).any():
        return None
    first = last = float(probe(state))
    factor, reach, farthest = 1.0, max(STRIDE**2, probe.reach(heading)), FARTHEST / np.abs(heading).max()
    changes = []
    while factor < max(farthest, STRIDE**2):
        factor *= STRIDE
        value = float(probe(state + (factor - 1) * heading))
        if value < -BOTTOMLESS - 1e3 * abs(probe.values[-1]):
            return FALLS
        if not value - first <= dimensions * math.log(factor) - math.log(DECAY):
            return None
        changes.append(0.0 if abs(value - last) <= 1e-9 * (1 + abs(value)) else value - last)
        last = value
        if factor >= reach > factor / STRIDE:
            if sum(np.diff(np.sign([each for each in changes if each])) != 0) > 2:
                return None  # It goes up and down for ever, as in a periodic box.
            if probe.route != "recorded" and _has_ripples(probe, state, heading):
                break
        if factor >= reach and not changes[-1]:
            break
    return FALLS if last < first - 1e3 else "stops rising" if last < first + 1 else "rises too slowly"


def _has_ripples(probe: Probe, state: np.ndarray, heading: np.ndarray) -> bool:
    """Ripples on a slope may come from a loop that takes off a period at a time, and would never end."""
    values = probe(state + 0.73 * probe.width(heading) * np.arange(256)[:, None] * heading)
    bends = np.diff(values, 2) / (1 + np.abs(values).max())
    return bool(np.count_nonzero(np.diff(np.sign(bends[np.abs(bends) > 1e-12]))) > 3)

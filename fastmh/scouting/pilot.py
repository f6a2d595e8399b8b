"""Choosing a ladder: heat the scouts until their wells merge, and space the rungs by what that showed."""

import itertools
import math

import numpy as np

from fastmh.scouting.basins import groups
from fastmh.scouting.party import Party, Tracks
from fastmh.systems.vectors.landscape import Landscape

# The temperature doubles at most this often, which melts barriers of about a million T.
MOST_DOUBLINGS = 18
# Neighbours differ in 1/T by this over the energy's deviation. About half of the swaps then succeed, which
# gives the most round trips (Syed, Bouchard-Côté, Deligiannidis and Doucet, 2022).
SPACING = 1.0
MOST_RUNGS = 64
# A hot scout has run away if it is this many times further out than an exponential tail would hold it.
RUNAWAY = 30
# A target that can be heated only by a factor between these gets a ladder that far, even if no well merged.
LEAST_HEATING, WORTH_TRYING = 1.2, 32

# By temperature: the energy's mean and its deviation.
Curve = dict[float, tuple[float, float]]


def _visit(party: Party, temperature: float, curve: Curve) -> Tracks:
    party.walk(temperature)
    tracks = party.track(temperature, 2)
    curve[temperature] = _moments(tracks)
    return tracks


def _moments(tracks: Tracks) -> tuple[float, float]:
    return float(tracks.energy.mean()), float(np.sqrt(np.median(tracks.energy.var(1))))


def _run_away(landscape: Landscape, cold: np.ndarray, tracks: Tracks, heating: float) -> bool:
    """Whether any scout has left the (state, coordinate) of the `cold` ones for good."""
    centre = np.median(cold, axis=0)
    held = RUNAWAY * (np.ptp(cold, axis=0) * heating + landscape.reach(centre))
    outside = (landscape.high - landscape.low == math.inf) & (np.abs(tracks.states - centre) > held)
    return bool(outside.any() or landscape.are_adrift(cold[0], tracks.states[:, -1]).any())


def pilot_ladder(
    party: Party,
    cold: Tracks,
    temperature: float,
    users: np.ndarray,
    least: float,
    landscape: Landscape | None,
) -> list[float] | None:
    """The temperatures to add to the `users`, or None if heat does not help.

    The scouts are in separate wells, where they left the `cold` tracks at `temperature`. The hottest rung
    reaches `least`, unless a function's `landscape` cannot hold chains there.
    """
    curve: Curve = {temperature: _moments(cold)}
    by_states, melted = party.system.facts.kind in ("spins", "finite"), 0
    states = cold.states.reshape(-1, cold.states.shape[2])
    most = landscape.hottest(states, cold.free) if landscape else math.inf
    if most < LEAST_HEATING * temperature:
        return None
    for hot in (min(temperature * 2.0**power, most) for power in range(1, MOST_DOUBLINGS + 1)):
        tracks = _visit(party, hot, curve)
        if landscape and _run_away(landscape, states, tracks, hot / temperature):
            del curve[hot]
            break
        values = np.concatenate([tracks.marks, *[tracks.states] * by_states], axis=2)
        melted = melted + 1 if len(groups(values, np.arange(party.count), 2)) == 1 else 0
        # One more doubling makes the crossings frequent.
        if hot == most or (melted > 1 and hot >= least):
            break
    if len(curve) == 1 or not (melted or max(curve) == most < WORTH_TRYING * temperature):
        return None
    while max(curve) < users.max():
        _visit(party, min(2 * max(curve), users.max()), curve)
    while min(curve) > users.min():
        _visit(party, max(min(curve) / 2, users.min()), curve)
    return _rungs(curve, users)


def _rungs(curve: Curve, users: np.ndarray) -> list[float] | None:
    known = np.array(sorted(curve))
    mean, deviation = np.array([curve[each] for each in known]).T
    steps = -np.diff(1 / known)
    # The change in the mean shows a latent heat, which the deviation on either side of it misses.
    lengths = np.maximum(
        np.sqrt(np.abs(steps * np.diff(mean))), steps * np.sqrt(deviation[1:] * deviation[:-1])
    )
    # Where the energy is frozen, the rungs are still no more than a factor of four apart.
    lengths = np.maximum(lengths / SPACING, np.diff(np.log(known)) / math.log(4))
    along, logs = np.append(0, np.cumsum(lengths)), np.log(known)
    if not along[-1] < MOST_RUNGS:
        return None
    added = [] if known[-1] == users.max() else [float(known[-1])]
    for low, high in itertools.pairwise(np.interp(np.log(np.unique([*users, *added])), logs, along)):
        inner = np.linspace(low, high, math.ceil(high - low) + 1)[1:-1]
        added += np.exp(np.interp(inner, along, logs)).tolist()
    return sorted(added)

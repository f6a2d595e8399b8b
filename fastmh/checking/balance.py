"""Tests of the Hastings ratio that need no formula for the proposal.

With the right ratio, the move obeys detailed balance for *any* target. So we start it from exact draws of a
law that we choose, accept by that law, and count the transitions each way: they must split like coin tosses.
"""

import collections
import itertools
import math
from typing import Any

import numpy as np
from scipy import special

from fastmh.checking.reference import FEWEST_CHANGES, Reference, Untestable, are_continuous
from fastmh.checking.walk import MOST_ELEMENTS, Log, Walk, copied, patiently
from fastmh.moves._own.function import first_array, shown

FALSE_ALARMS = 1e-4
DISCRETE_DRAWS, CONTINUOUS_DRAWS = 200_000, 40_000
DRAWS_PER_ROUND, PILOT_DRAWS, WANTED_HITS, FEWEST_HITS = 100, 3000, 1000, 100
MOST_STATES = 40
LEVELS = (-1.2, -0.6, 0.0, 0.6, 1.2)
ADVICE = "The log_ratio must be log q(x|y) - log q(y|x), with any Jacobian; leaving it out means 0."

# True for balanced, False for not, and None for untested; then the words that follow the move's name.
Verdict = tuple[bool | None, str]


def _verdict(
    counts: dict[str, tuple[int, int]], transitions: int, alarms: float, caveat: str = ""
) -> Verdict:
    """`counts` says, for each kind of transition, how many went that way and how many back."""
    if transitions < FEWEST_HITS:
        return None, "made too few transitions to test its Hastings ratio; try a smaller system."
    there, back = np.array(list(counts.values())).T
    chances = 2 * special.bdtr(np.minimum(there, back), there + back, 0.5)
    if chances.min() * len(counts) > alarms:
        return True, f"kept detailed balance over {transitions:,} transitions."
    worst = int(np.argmax(np.abs(there - back) / np.sqrt(there + back + 1)))
    return False, (
        f"has a missing or wrong Hastings ratio: in a test where the two must be equal, it made "
        f"{there[worst]:,} transitions {list(counts)[worst]}, and {back[worst]:,} the other way. "
        f"{ADVICE}{caveat}"
    )


def _key(state: Any) -> bytes:
    return (np.asarray(first_array(state), float).round(9) + 0.0).tobytes()


def _chosen_states(walk: Walk, log: Log, draws: int) -> dict[bytes, tuple[Any, float]]:
    """Pairs of neighbours: as many as leave enough draws from each state to hit its partner often."""
    by_pair = {(_key(step.before), _key(step.after)): step for step in log.steps}
    first = log.steps[0].before
    pilot = collections.Counter(
        _key(log.function.advance(copied(first), walk.rng)[0]) for _ in patiently(min(PILOT_DRAWS, draws))
    )
    neighbours = len(pilot)
    most = np.clip(draws // (WANTED_HITS * neighbours), 6, MOST_STATES)
    steps = list(by_pair.values())
    states: dict[bytes, tuple[Any, float]] = {}
    for index in walk.rng.permutation(len(steps)):
        for state in (steps[index].before, steps[index].after):
            states.setdefault(_key(state), (state, walk.energy_of(state)))
        if len(states) >= most:
            break
    return states


def _between_states(walk: Walk, log: Log, alarms: float) -> Verdict:
    """The law is uniform on a few states."""
    draws = min(DISCRETE_DRAWS, 20 * MOST_ELEMENTS // walk.elements)
    states, rng = _chosen_states(walk, log, draws), walk.rng
    hits: collections.Counter[tuple[bytes, bytes]] = collections.Counter()
    for _ in patiently(max(1, draws // (DRAWS_PER_ROUND * max(8, len(states))))):
        for origin, (state, _) in states.items():
            for limit in rng.exponential(size=DRAWS_PER_ROUND):
                after, _, log_ratio = log.function.advance(copied(state), rng)
                if -log_ratio < limit and (key := _key(after)) != origin and key in states:
                    hits[origin, key] += 1
    counts = {
        f"from {shown(states[x][0])} to {shown(states[y][0])}": (hits[x, y], hits[y, x])
        for x, y in itertools.combinations(states, 2)
        if hits[x, y] + hits[y, x]
    }
    # Pooling finds an error that is too small for any one pair to show.
    for direction, height in (
        ("up in energy", lambda key: states[key][1]),
        ("up in the sum of the state", lambda key: np.sum(first_array(states[key][0]))),
    ):
        signs = {pair: np.sign(height(pair[1]) - height(pair[0])) for pair in hits}
        there, back = (sum(count for pair, count in hits.items() if signs[pair] == way) for way in (1, -1))
        counts[direction] = there, back
    return _verdict(counts, hits.total(), alarms)


def _is_allowed(walk: Walk, state: Any) -> bool:
    """No chain has been at these states, so the target may fail there."""
    try:
        return math.isfinite(walk.energy_of(state))
    except Exception:
        return False


def _directions(reference: Reference, old: np.ndarray, new: np.ndarray) -> dict[str, np.ndarray]:
    """Quantities of a transition that change sign when it is reversed."""
    before, after = reference.scaled(old), reference.scaled(new)
    outward = after**2 - before**2
    found = {
        "upward": np.sum(after - before, axis=1),
        "outward": np.sum(outward, axis=1),
        "away from zero": np.sum(np.log(np.abs(new / old))[:, reference.real], axis=1),
    }
    for level in LEVELS:
        crossings = np.sum(after > level, axis=1) - np.sum(before > level, axis=1)
        found[f"up past the mean {level:+} deviations"] = crossings
    for index in range(reference.size):
        found[f"up in element {index}"] = (new - old)[:, index]
    return found | {
        f"outward in element {index}": each for index, each in zip(reference.real, outward.T, strict=True)
    }


def _clipped_to(log: Log, reference: Reference) -> float | None:
    """An end of a coordinate's range that a move, said to be symmetric, lands on again and again."""
    steps = [step for step in log.steps if step.log_ratio == 0]
    origins = np.reshape([step.before for step in steps], (-1, reference.size))
    landings = np.reshape([step.after for step in steps], (-1, reference.size))
    for index, low, high in zip(reference.real, reference.low, reference.high, strict=True):
        for end in (low, high):
            if len(np.unique(origins[landings[:, index] == end, index])) > FEWEST_CHANGES:
                return float(end)
    return None


def _within_region(walk: Walk, log: Log, alarms: float) -> Verdict:
    """The law is a `Reference`, less what the target forbids."""
    if isinstance(walk.state, tuple):
        raise Untestable("its bookkeeping cannot be made for other real states")
    shape, rng = np.shape(walk.state), walk.rng
    reference = Reference(walk.visited, shape[-1] if shape else 1)
    if (end := _clipped_to(log, reference)) is not None:
        return False, (
            f"lands on exactly {end:.10g} from many states, so it is not symmetric. "
            "Do not clip a proposal: let it be rejected, by `bounds` or an energy of np.inf."
        )
    old = reference.draw(CONTINUOUS_DRAWS, rng)
    new, log_ratios = old.copy(), np.full(len(old), -np.inf)
    for index in patiently(len(old)):
        state = old[index].reshape(shape)[()]
        if _is_allowed(walk, state):
            after, _, log_ratios[index] = log.function.advance(state.copy(), rng)
            new[index] = np.ravel(after) if log_ratios[index] > -math.inf else new[index]
    costs = reference.log_density(old) - reference.log_density(new) - log_ratios
    moved = np.flatnonzero((costs < rng.exponential(size=len(old))) & (old != new).any(axis=1))
    kept = [index for index in moved if _is_allowed(walk, new[index].reshape(shape)[()])]
    directions = _directions(reference, old[kept], new[kept]) | {
        "with a positive log_ratio": log_ratios[kept]
    }
    counts = {
        name: (int(np.sum(values > 1e-9)), int(np.sum(values < -1e-9))) for name, values in directions.items()
    }
    caveat = (
        " If only the move keeps states in some region, make the target np.inf outside it and check again."
    )
    return _verdict(counts, len(kept), alarms, caveat)


def judge_balance(walk: Walk, log: Log) -> Verdict:
    alarms = FALSE_ALARMS / len(walk.logs)
    old, new = (
        np.array([np.ravel(first_array(getattr(step, end))) for step in log.steps])
        for end in ("before", "after")
    )
    reached = walk.visited[1:][walk.visited[1:] != walk.visited[:-1]]
    if not (are_continuous(new[new != old]) or are_continuous(reached)):
        return _between_states(walk, log, alarms)
    try:
        return _within_region(walk, log, alarms)
    except Untestable as reason:
        return None, f"may have any Hastings ratio, for all that can be told: {reason}."

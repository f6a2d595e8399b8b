"""The one accept step: the rule, the decision, the counts, and what happens when an energy is unusable.

A move is accepted when its cost, which is dE/T for the usual weight, is below its log_ratio plus a random
threshold. Nothing is exponentiated, so nothing overflows, and the threshold does not wait for the energy.
"""

import enum
import math
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static, Streams
from fastmh.backend.kernel import return_failure
from fastmh.simd import elementary, filled, first_set, lanewise, next_bits, uniform
from fastmh.simd.rough import FINE_RIPPLE, rough_minus_log2
from fastmh.simd.value import Value, fma, rarely
from fastmh.simd.vector import for_gpu


class Rule(enum.IntEnum):
    METROPOLIS = 0
    BARKER = 1


NAMES = {
    "metropolis": Rule.METROPOLIS,
    "barker": Rule.BARKER,
    "boltzmann": Rule.BARKER,
    "glauber": Rule.BARKER,
}

# An ordered sweep that accepts with certainty can cycle for ever, so under Metropolis's rule it
# passes over a discrete site with this probability.
SKIP_PROBABILITY = 1 / 16
# As a logarithm to base 2, the threshold of `_accepts_bits` is good to MARGIN while within FARTHEST of 0.
MARGIN, FARTHEST = 1e-4, 15.0


def rule_named(name: object) -> Rule:
    if not isinstance(name, str) or name.lower() not in NAMES:
        raise ValueError(f"acceptance={name!r} is not a rule; use one of {', '.join(map(repr, NAMES))}")
    return NAMES[name.lower()]


def probability(cost: Any, rule: Rule) -> np.ndarray:
    """The chance that a move of this cost is accepted."""
    cost = np.asarray(cost, float)
    return np.exp(-(np.logaddexp(0, cost) if rule == Rule.BARKER else np.maximum(cost, 0)))


class Weight(Args):
    """The weight of a state in an ensemble. `fastmh.ensembles.weights` has them."""

    def cost(self, beta: Value, rise: Value, growth: Value | None) -> Value:
        """The fall in the log weight when the energy rises by `rise`, and the volume by `growth`."""
        raise NotImplementedError


class Acceptance(Args):
    """What one move needs to decide, count and fail in one block. The arrays have an entry for each lane."""

    weight: Weight
    rule: int
    beta: Array
    accepted: Array
    proposed: Array
    fault: Array  # the lane that failed, plus one, and its energy
    strict: Array  # 1 at the user's temperatures. In other lanes an energy of NaN or -inf is just rejected.
    live: int  # the lanes that hold a chain; the rest are padding
    wide: Static[bool]


@lanewise
def threshold(bits: Value, rule: Value) -> Value:
    """Accept when the cost is below this: -log u for Metropolis, log((1 - u)/u) for Barker.

    It reads only the highest 52 of the 64 random bits.
    """
    u = uniform(bits)
    return -elementary.log_of_normal(rarely(rule == Rule.BARKER, u, lambda: u / (1.0 - u)))


@lanewise
def skips(bits: Value, rule: Value) -> Value:
    """Whether to pass over a move that could cycle. It reads the lowest bits, which `threshold` does not."""
    return ((bits & (round(1 / SKIP_PROBABILITY) - 1)) == 0) & (rule == Rule.METROPOLIS)


@lanewise
def limit_from(bits: Value, rule: Value) -> Value:
    """What `accepts` takes: the threshold, or on a GPU the bits themselves, whose logarithm is slow there."""
    return bits if for_gpu() else threshold(bits, rule)


def _is_below(cost: Value, limit: Value, log_ratio: Value | None) -> Value:
    return cost < (limit if log_ratio is None else limit + log_ratio)


def _accepts_bits(bits: Value, rule: Value, cost: Value, log_ratio: Value | None) -> Value:
    """The same decision as by `threshold`, but in single precision wherever that settles it."""
    leading = (bits >> 33).astype(np.uint32)
    rough = rough_minus_log2(leading, 31, FINE_RIPPLE)
    rough = rarely(
        rule == Rule.BARKER, rough, lambda: rough - rough_minus_log2(leading ^ (2**31 - 1), 31, FINE_RIPPLE)
    )
    room = fma((cost if log_ratio is None else cost - log_ratio).astype(np.float32), -1 / math.log(2), rough)

    doubtful = (abs(room) < MARGIN) | (abs(rough) > FARTHEST)
    return rarely(doubtful, room > 0.0, lambda: _is_below(cost, threshold(bits, rule), log_ratio))


@lanewise
def next_threshold(acceptance: Any, streams: Streams) -> tuple[Value, Streams]:
    """A limit for each chain, and the advanced streams."""
    bits, streams = next_bits(streams)
    limit = limit_from(bits, acceptance.rule)
    return limit if acceptance.wide else limit.lane(0).splat(limit.lanes), streams


@lanewise
def accepts(
    acceptance: Any,
    beta: Value,
    limit: Value,
    rise: Value,
    log_ratio: Value | None = None,
    growth: Value | None = None,
) -> Value:
    """The decision, for vectors or numbers. `limit` is a threshold or `limit_from`; NaN is rejected."""
    cost = acceptance.weight.cost(beta, rise, growth)
    if isinstance(limit, Value) and limit.dtype == np.uint64:
        return _accepts_bits(limit, acceptance.rule, cost, log_ratio)
    return _is_below(cost, limit, log_ratio)


@lanewise
def sweep_chance(acceptance: Any, beta: Value, rise: Value) -> Value:
    """The chance that `accepts` and not `skips`, for a kernel that works with chances."""
    cost = acceptance.weight.cost(beta, rise, None)
    metropolis = elementary.exp(-elementary.maximum(cost, 0.0)) * (1 - SKIP_PROBABILITY)
    return rarely(acceptance.rule == Rule.BARKER, metropolis, lambda: 1.0 / (1.0 + elementary.exp(cost)))


@lanewise
def count(acceptance: Any, accepted: Value, proposed: Value, lane: Value | None = None) -> None:
    """Add to the counts of one lane, or else of every chain. A narrow block's vectors repeat one number."""
    lanes = accepted.lanes if acceptance.wide else 1
    for tally, amount in ((acceptance.accepted, accepted), (acceptance.proposed, proposed)):
        amount = (amount.splat(lanes) if lanes > 1 else amount.lane(0)).astype(np.int64)
        at = 0 if lane is None else lane
        tally.store(at, tally.load(at, lanes) + amount)


@lanewise
def unusable(acceptance: Any, energy: Value, lane: Value | None = None) -> Value:
    """Where an energy, or a rise in it, is NaN or -inf, and that is an error. A number belongs to `lane`."""
    wrong, lanes = ~(energy > -math.inf), energy.lanes if acceptance.wide else 1
    return rarely(
        wrong, wrong, lambda: wrong & (acceptance.strict.load(0 if lane is None else lane, lanes) != 0)
    )


@lanewise
def screened(energy: Value) -> Value:
    """Call this on what `accepts` gets. It puts inf for NaN and -inf, which not every lane makes an error."""
    return rarely(~(energy > -math.inf), energy, lambda: filled(energy, math.inf, float, energy.lanes))


@lanewise
def fail(acceptance: Any, energy: Value, lane: Value | None = None) -> None:
    """End the run, since `energy` is `unusable` in this lane or in some lane of the vector.

    First make the state at fault the chain's own, so that the error can show it.
    """
    if lane is None:
        first = first_set(unusable(acceptance, energy))
        energy, lane = energy.lane(first), first if acceptance.wide else filled(first, 0, np.int64)
    acceptance.fault.store(0, lane + 1)
    acceptance.fault.store(1, energy)
    return_failure(energy.builder)

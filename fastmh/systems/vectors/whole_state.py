"""The loop of every move that proposes a whole new state."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.kernel import kernel
from fastmh.core.accept import Acceptance, accepts, count, next_threshold, unusable
from fastmh.core.chains import copy_where, load_chains, store_chains
from fastmh.simd import any_set, convert, load_streams, next_bits, select, splat, store_streams
from fastmh.systems.vectors.trial import Trial, energy_unless, outside_bounds, require_usable


class WholeState(Args):
    acceptance: Acceptance
    trial: Trial
    energy: Array  # of the chains' states
    streams: Array
    move: Args  # the move's own arguments
    # propose(move, x, y, streams) fills y, and returns each chain's log_ratio and the advanced streams.
    propose: Static[Callable[..., Any]]


@kernel
def whole_state(args: WholeState, steps: int) -> None:
    """Propose a state for every chain of the block, find its energy, and accept or reject it."""
    acceptance, trial = args.acceptance, args.trial
    streams, accepted = load_streams(args.streams), splat(0)
    energy, beta = load_chains(args.energy, 0, trial.wide), load_chains(acceptance.beta, 0, trial.wide)
    for _ in range(steps):
        first, streams = streams, next_bits(streams)[1]
        log_ratio, streams = args.propose(args.move, trial.x, trial.y, streams)
        # Worked out here, the threshold fills the CPU's wait for a proposal that was stored lane by lane.
        limit = next_threshold(acceptance, first)[0]
        if any_set(unusable(acceptance, abs(log_ratio))):
            raise ValueError("the move's log_ratio is NaN; -np.inf rules a proposal out")
        proposed = energy_unless(trial, outside_bounds(trial) | (log_ratio == -math.inf))
        proposed = require_usable(trial, acceptance, proposed)
        accept = accepts(acceptance, beta, limit, proposed - energy, log_ratio)
        copy_where(accept, trial.y, trial.x)
        energy = select(accept, proposed, energy)
        accepted += convert(accept, np.int64)
    store_streams(args.streams, streams)
    store_chains(args.energy, 0, energy, trial.wide)
    count(acceptance, accepted, steps)

"""`moves.Proposal`: the user proposes a whole state, and the target's energy decides."""

import math
from typing import Any

import numpy as np

from fastmh import moves
from fastmh.backend.kernel import call, kernel, pointer
from fastmh.backend.table import Blocked, Constant, per_block
from fastmh.core.random import add_batch, next_limit
from fastmh.kernels.custom.binding import (
    Access,
    Binding,
    by_lane,
    column,
    energy_of_trial,
    run,
    within_bounds,
)
from fastmh.kernels.custom.proposing import proposer
from fastmh.kernels.layout import Layout, Mover
from fastmh.core.chains import copy_where, count, next_threshold
from fastmh.systems.vectors.trial import energy_unless, outside_bounds, require_usable, unusable
from fastmh.simd import convert, inline, load, load_streams, select, splat, store, store_streams, view
from fastmh.simd.words import blend

SMALL = 32


@kernel
def _on_function(a: Any, steps: int) -> None:
    trial, energy, beta = a.trial, a.energy[0], a.beta[0]
    x_address, y_address = np.int64(a.x.ctypes.data), np.int64(trial.y.ctypes.data)
    for _ in range(steps):
        limit = next_limit(a.batch)
        call(a.propose, 0)
        if a.log_ratio[0] > -math.inf and within_bounds(trial, trial.y, a.size):
            proposed = energy_of_trial(trial)
            accept = (proposed - energy) * beta < limit + a.log_ratio[0]
            # Copying a small state onto itself costs less than a mispredicted branch.
            if a.small or accept:
                source = pointer(blend(accept, y_address, x_address), a.dtype)
                for i in range(a.size):
                    a.x[i] = source[i]
            energy = view(blend(accept, view(proposed, np.int64), view(energy, np.int64)), np.float64)
            a.accepted[0] += accept
    a.energy[0] = energy
    a.proposed[0] += steps


@kernel
def _on_function_in_lanes(a: Any, steps: int) -> None:
    trial, streams, accepted = a.trial, load_streams(a.streams), splat(0)
    energy, beta = load(a.energy, 0), load(a.beta, 0)
    for _ in range(steps):
        limit, streams = next_threshold(streams, a.rule, True)
        call(a.propose, 0)
        log_ratio = load(a.log_ratio, 0)
        proposed = energy_unless(trial, a.x, outside_bounds(trial, trial.y) | (log_ratio == -math.inf))
        require_usable(trial, proposed)
        accept = (proposed - energy) * beta < limit + log_ratio
        copy_where(accept, trial.y, a.x)
        energy = select(accept, proposed, energy)
        accepted += convert(accept, np.int64)
    store_streams(a.streams, streams)
    store(a.energy, 0, energy)
    count(a.accepted, accepted, True)
    count(a.proposed, splat(steps), True)


@inline
def _copy_lane(destination: np.ndarray, source: np.ndarray, lane: int) -> None:
    for i in range(source.shape[0]):
        destination[i, lane] = source[i, lane]


@kernel
def _on_model(a: Any, steps: int) -> None:
    for _ in range(steps):
        run(a.fetch)
        for lane in range(a.live):
            _copy_lane(a.old, a.states, lane)
            a.old_energy[lane] = a.energy[lane]
        call(a.propose, 0)
        for lane in range(a.live):
            if a.log_ratio[lane] == -math.inf:
                _copy_lane(a.states, a.old, lane)
        run(a.load)
        restored = False
        for lane in range(a.live):
            if not a.energy[lane] > -math.inf:
                a.fault[0] = lane + 1
                raise ValueError("an energy is NaN or -inf")
            rise = a.energy[lane] - a.old_energy[lane]
            if rise * a.beta[lane] < next_limit(a.batch) + a.log_ratio[lane]:
                a.accepted[lane] += 1
            else:
                _copy_lane(a.states, a.old, lane)
                restored = True
            a.proposed[lane] += 1
        if restored:
            run(a.load)


def _bind(layout: Layout, move: moves.Proposal, old: Blocked, new: Blocked) -> tuple[Mover, dict[str, Any]]:
    """The mover, and the arguments that each of its kernels takes."""
    binding = Binding(layout, move, lambda block, lane: column(old, block, lane))
    mover, log_ratios = binding.mover, layout.scratch((layout.lanes,))
    return mover, {
        "propose": proposer(binding, old, new, log_ratios),
        "log_ratio": log_ratios,
        "energy": layout.energy,
        "beta": layout.beta,
        "accepted": mover.accepted,
        "proposed": mover.proposed,
    }


def _add_to_function(layout: Any, move: moves.Proposal) -> None:
    mover, shared = _bind(layout, move, layout.shaped(layout.x), layout.shaped(layout.y))
    shared |= {"trial": layout.trial, "x": layout.x}
    if layout.wide:
        streams = layout.streams(f"{mover.key}/streams")
        mover.routine = _on_function_in_lanes(streams=streams, rule=layout.problem.rule, **shared)
    else:
        mover.routine = _on_function(
            batch=add_batch(layout, mover.key),
            size=layout.coordinates,
            small=layout.coordinates <= SMALL,
            dtype=Constant(layout.x.dtype.type),
            **shared,
        )


def _add_to_model(layout: Layout, move: moves.Proposal) -> None:
    access, fault = Access(layout), layout.scratch((1,), np.int64)
    states = access.snapshot
    old = layout.scratch(states.shape[1:], states.dtype)
    old[...] = states

    def explain(block: int) -> None:
        if (lane := int(fault[block, 0]) - 1) >= 0:
            raise unusable(
                layout.energy[block, lane], column(states, block, lane), layout.slots.chain[block, lane]
            )

    layout.explainers.append(explain)
    mover, shared = _bind(layout, move, old, states)
    mover.routine = _on_model(
        fetch=access.fetch,
        load=access.load,
        states=by_lane(states),
        old=by_lane(old),
        old_energy=layout.scratch((layout.lanes,)),
        live=per_block(layout.live),
        fault=fault,
        batch=add_batch(layout, mover.key),
        **shared,
    )


def add_proposal(layout: Layout, move: moves.Proposal) -> None:
    (_add_to_function if layout.kind == "function" else _add_to_model)(layout, move)

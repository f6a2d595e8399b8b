"""Proposing a new value for one spin at a time, in order or at random sites."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static, Streams
from fastmh.backend.routine import Routine
from fastmh.core.mover import Mover
from fastmh.core.one_at_a_time import OneAtATime, one_at_a_time
from fastmh.core.tuning import StepSize, walk_acceptance
from fastmh.models.spaces.base import Spin
from fastmh.models.spaces.continuous import Continuous
from fastmh.moves._random_sites import random_sites
from fastmh.simd import inline, lanewise, next_bits, width
from fastmh.simd.value import Value
from fastmh.systems.sites.neighbours import Tables, local_energies_of, put, spin_at
from fastmh.systems.sites.system import Sites


class SpinProposal(Args):
    tables: Tables
    scale: Array  # of each chain's step
    # `Space` describes these.
    propose: Static[Callable[..., Spin]]
    parameters: Any
    words: Static[int]


@lanewise
def _propose_pack(move: Any, spins: Spin, pack: Value, streams: Streams) -> tuple[Spin, None, Streams]:
    words = []
    for _ in range(move.words):
        bits, streams = next_bits(streams)
        words.append(bits)
    scale = move.scale.load(0, width() if move.tables.wide else 1)
    return move.propose(spins, scale, move.parameters, words), None, streams


@lanewise
def _drawn_change(move: Any, lane: Value, columns: Any, at: Value) -> tuple[Value, Spin, Spin]:
    position, *words = (column.load(at, 1) for column in columns)
    position = position.astype(np.int64) + lane
    old = spin_at(move.tables.spins, position)
    return position, old, move.propose(old, move.scale.load(lane, 1), move.parameters, words)


@inline
def _propose_one(move: SpinProposal, lane: int, attempt: int, columns: tuple[Array, ...], at: int) -> Any:
    position, old, new = _drawn_change(move, lane, columns, at)
    before, after = local_energies_of(move.tables, position, old, new, None)
    return after - before, None, None, (position, old, new)


@lanewise
def _settle(move: Any, lane: Value, accept: Value, change: tuple[Value, Spin, Spin]) -> None:
    position, old, new = change
    put(move.tables.spins, position, accept, new, old)


def bind(system: Sites, mover: Mover, at_random: bool, given: float | None) -> Routine:
    space, scale = system.space, mover.fields.add("scale", (system.lanes,))
    if given is not None:
        if not isinstance(space, Continuous):
            raise ValueError(f"SingleSite(scale={given}) is for continuous spins; here use SingleSite()")
        # A space takes the width of a uniform step, and turns a unit vector by twice that angle.
        scale[...] = given * np.sqrt(12) / (2 if space.name == "sphere" else 1)
        mover.info = {"scale": [given] * system.slots.temperatures}
    elif isinstance(space, Continuous):
        first, limits = 3 * np.sqrt(system.problem.temperatures), (1e-60, space.largest_scale)
        wanted = walk_acceptance(space.dimension, mover.rule)
        mover.tuner = StepSize(mover.fields, mover.rule, scale, first, limits, wanted)
    move = SpinProposal(
        tables=system.scalar_tables if at_random else system.tables,
        scale=scale,
        propose=space.propose,
        parameters=space.parameters,
        words=space.words,
    )
    if not at_random:
        return system.sweep(mover, _propose_pack, move)
    # With no energy at all, every step would flip an even number of two-valued spins, or every step an odd.
    may_cycle = system.model.discrete and system.probe.is_flat
    args = OneAtATime(
        acceptance=mover.acceptance,
        random=random_sites(system, mover, None, space.words, may_cycle),
        attempts=system.size,
        move=move,
        propose=_propose_one,
        settle=_settle,
    )
    return one_at_a_time(args)

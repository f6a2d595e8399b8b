"""The loop of every move that visits the sites in order, and updates a pack of them at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.kernel import kernel
from fastmh.core.accept import Acceptance, accepts, fail, limit_from, skips, unusable
from fastmh.core.chains import load_chains
from fastmh.core.partition import share_of
from fastmh.simd import (
    any_set,
    convert,
    load,
    load_streams,
    next_bits,
    select,
    splat,
    store,
    store_streams,
    width,
)
from fastmh.systems.sites.neighbours import Tables, local_energies, put, real_lanes, spins_at


class SweepPart(Args):
    acceptance: Acceptance
    tables: Tables
    move: Args  # the move's own arguments
    # propose(move, spins, pack, streams) returns the new spins, their log_ratio or None, and the advanced
    # streams. The spins of a pack are a tuple with a vector for each component, and share no bond.
    propose: Static[Callable[..., Any]]
    keeps_energy: Static[bool]  # whether a proposal is known to cost nothing
    may_cycle: Static[bool]
    phases: Array  # the packs at which they start and end
    streams: Array  # for each part
    accepted: Array  # for each part


@kernel
def sweep_part(args: SweepPart, index: int) -> None:
    """Propose, and accept or reject, for each pack in one part of one phase."""
    acceptance, tables = args.acceptance, args.tables
    phase, part = divmod(index, args.streams.shape[0])
    streams, accepted = load_streams(args.streams[part]), load(args.accepted, part * width())
    beta = load_chains(acceptance.beta, 0, tables.wide)
    for pack in share_of(args.phases[phase], args.phases[phase + 1], part, args.streams.shape[0]):
        old, real = spins_at(tables.spins, pack * width()), real_lanes(tables, pack)
        new, log_ratio, streams = args.propose(args.move, old, pack, streams)
        before, after = (
            (splat(0.0), splat(0.0)) if args.keeps_energy else local_energies(tables, pack, old, new)
        )
        bits, streams = next_bits(streams)
        accept = real & accepts(
            acceptance, beta, limit_from(bits, acceptance.rule), after - before, log_ratio
        )
        if args.may_cycle:
            accept &= ~skips(bits, acceptance.rule)
        if any_set(real & ~(after > -np.inf)):
            broken = real & unusable(acceptance, after)
            accept &= after > -np.inf
            if any_set(broken):
                put(tables.spins, pack * width(), broken, new, old)
                fail(acceptance, select(broken, after, 0.0))
        put(tables.spins, pack * width(), accept, new, old)
        accepted += convert(accept, np.int64)
    store_streams(args.streams[part], streams)
    store(args.accepted, part * width(), accepted)

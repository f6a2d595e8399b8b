"""Moves at randomly chosen sites and bonds. Each may depend on the last, so they go one at a time."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastmh.core.accept import threshold
from fastmh.backend.kernel import call, kernel
from fastmh.kernels.layout import Mover
from fastmh.kernels.sites.neighbours import (
    local_energies_of,
    neighbour_of,
    prefetch_spin,
    put,
    slots_of,
    spin_at,
)
from fastmh.kernels.sites.proposals import load_stream, passes_over, pick, proposal_arguments
from fastmh.models.spins import BuiltIn
from fastmh.simd import LANES, gather, inline, load_streams, next_bits, select, store, store_streams
from fastmh.simd.prefetching import prefetch

if TYPE_CHECKING:
    from fastmh.kernels.sites.layout import SiteLayout

BATCH = 64
CACHED_GROUPS = 4096


@inline
def fail(m: Any) -> None:
    m.fault[0] = 1
    raise FloatingPointError("an energy is NaN or -inf")


@kernel
def _draw_batch(a: Any, count: int) -> None:
    """Draw attempts in lanes: the positions of a random site or of a bond's two, and a threshold."""
    m, streams, ends = a.model, load_streams(a.streams), a.candidates.shape[1]
    for row in range(0, count, LANES):
        bits, streams = next_bits(streams)
        chosen = pick(bits, a.candidates.shape[0]) * ends
        for end in range(ends):
            store(a.positions, end * BATCH + row, gather(a.candidates, chosen + end))
        bits, streams = next_bits(streams)
        skipped = passes_over(bits, a.rule) & (a.may_cycle != 0)
        store(a.thresholds, row, select(skipped, -np.inf, threshold(bits, a.rule)))
    store_streams(a.streams, streams)
    # Each address depends on the one before, but the attempts of a batch can all wait for memory at once.
    for stage in range(3 if m.filled.size > CACHED_GROUPS else 0):
        for end in range(ends):
            for index in range(count):
                _prefetch(m, np.int64(a.positions[end, index]), stage)


@inline
def _prefetch(m: Any, position: int, stage: int) -> None:
    if stage == 0:
        prefetch(m.slots, 2 * (position // LANES))
        prefetch_spin(m.spins, position)
        return
    start, _, end = slots_of(m, position // LANES)
    for slot in range(start, end):
        if stage == 1:
            prefetch(m.neighbours, slot if m.wide else slot * LANES)
        else:
            prefetch_spin(m.spins, neighbour_of(m, position, slot)[0])


@kernel
def _random_sites(a: Any, steps: int) -> None:
    m = a.model
    for turn in range(steps * m.live):
        lane = turn % m.live
        stream, beta, scale, accepted = load_stream(a.streams, lane), m.beta[lane], a.scale[lane], 0
        for first in range(0, a.size, BATCH):
            count = min(BATCH, a.size - first)
            call(a.draw_batch, count)
            for index in range(count):
                position = np.int64(a.positions[0, index]) + lane
                old = spin_at(m.spins, position)
                new, stream = a.law(old, scale, a.values, stream)
                before, after = local_energies_of(m, position, old, new, a.undirected, None)
                accept = (after - before) * beta < a.thresholds[index]
                put(m.spins, position, accept, new, old)
                accepted += accept
                if not after > -np.inf:
                    put(m.spins, position, True, new, old)
                    fail(m)
        store_streams(a.streams[lane], stream)
        a.accepted[lane] += accepted
        a.proposed[lane] += a.size


@kernel
def _exchanges(a: Any, steps: int) -> None:
    m = a.model
    for turn in range(steps * m.live):
        lane = turn % m.live
        for done in range(0, a.size, BATCH):
            count = min(BATCH, a.size - done)
            call(a.draw_batch, count)
            for index in range(count):
                first, second = np.int64(a.positions[0, index]) + lane, np.int64(a.positions[1, index]) + lane
                one, two = spin_at(m.spins, first), spin_at(m.spins, second)
                if one == two:
                    continue
                # The bonds between the two are counted at the second: as they were, then with both exchanged.
                before, after = local_energies_of(m, first, one, two, a.undirected, second)
                before += local_energies_of(m, second, two, two, a.undirected, None)[0]
                put(m.spins, first, True, two, one)
                after += local_energies_of(m, second, one, one, a.undirected, None)[0]
                unusable = not after > -np.inf
                accept = unusable | ((after - before) * m.beta[lane] < a.thresholds[index])
                put(m.spins, first, accept, two, one)
                put(m.spins, second, accept, one, two)
                a.accepted[lane] += accept
                if unusable:
                    fail(m)
        a.proposed[lane] += a.size


def one_at_a_time(layout: "SiteLayout", mover: Mover) -> dict[str, Any]:
    """The arguments of any kernel that takes the chains of a block in turn."""
    return {
        "model": layout.scalar_tables,
        "undirected": isinstance(layout.model, BuiltIn),
        "size": layout.size,
        "streams": layout.streams(f"{mover.key}/streams", (layout.lanes,), lanes=1),
        "accepted": mover.accepted,
        "proposed": mover.proposed,
    }


def _batches(layout: "SiteLayout", mover: Mover, candidates: np.ndarray, may_cycle: bool) -> dict[str, Any]:
    batch = {"positions": layout.scratch((2, BATCH), np.uint32), "thresholds": layout.scratch((BATCH,))}
    draw_batch = _draw_batch(
        model=layout.scalar_tables,
        candidates=candidates,
        may_cycle=int(may_cycle),
        rule=layout.problem.rule,
        streams=layout.streams(f"{mover.key}/batch streams"),
        **batch,
    )
    return {"draw_batch": draw_batch, **batch, **one_at_a_time(layout, mover)}


def add_random_sites(layout: "SiteLayout") -> None:
    mover, sites = layout.add_mover("SingleSite"), layout.arrangement.positions.reshape(-1, 1)
    # With no energy at all, every step would flip an even number of two-valued spins, or every step an odd.
    flat = layout.model.discrete and layout.probe.is_flat
    mover.routine = _random_sites(**_batches(layout, mover, sites, flat), **proposal_arguments(layout, mover))


def add_exchange(layout: "SiteLayout") -> None:
    bonds = layout.model.lattice.bonds
    if len(bonds) == 0:
        raise ValueError(f"move=Exchange() swaps the spins of a bond, and {layout.model!r} has none")
    # With a single pair to choose from, certain acceptance would swap it back and forth in step.
    mover, one_pair = layout.add_mover("Exchange"), bool(np.isin(bonds, bonds[0]).all())
    mover.routine = _exchanges(**_batches(layout, mover, layout.arrangement.positions[bonds], one_pair))

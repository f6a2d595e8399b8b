"""Wolff's move: grow one cluster from a random site, and reflect it."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastmh.core.accept import Rule, threshold
from fastmh.backend.kernel import call, kernel
from fastmh.kernels.layout import Mover, Role, Tuner, Window
from fastmh.kernels.sites.mirrors import embedded, random_mirror
from fastmh.kernels.sites.neighbours import bond_energy, neighbour_of, put, site_energy, slots_of, spin_at
from fastmh.kernels.sites.proposals import load_stream, passes_over, pick
from fastmh.kernels.sites.random_order import fail, one_at_a_time
from fastmh.simd import LANES, load_streams, next_bits, store, store_streams

if TYPE_CHECKING:
    from fastmh.kernels.sites.layout import SiteLayout

METROPOLIS = int(Rule.METROPOLIS)
# About this many bonds are tested at a time, with thresholds from a pool that serves many such batches.
BATCH, POOLED_BATCHES = 128, 16
# Clusters may grow much larger while a chain warms up, so their number must not leap.
GREATEST_GROWTH = 8


@kernel
def _refill(a: Any, n: int) -> None:
    """Thresholds cost far less in lanes."""
    streams = load_streams(a.streams)
    for index in range(0, a.pool.size, LANES):
        bits, streams = next_bits(streams)
        store(a.pool, index, threshold(bits, METROPOLIS))
    store_streams(a.streams, streams)


@kernel
def _wolff(a: Any, steps: int) -> None:
    m, queue, tied, inside, pool, left = a.model, a.queue, a.tied, a.inside, a.pool, a.left[0]
    for turn in range(steps * m.live):
        lane = turn % m.live
        stream, beta = load_stream(a.streams, lane), m.beta[lane]
        for _ in range(a.clusters[lane]):
            bits, stream = next_bits(stream)
            if passes_over(bits, a.rule):
                continue
            queue[0] = a.positions[pick(bits, a.size)] + lane
            inside[queue[0]] = 1
            bits, stream = next_bits(stream)
            mirror = random_mirror(a.mirrors, bits)

            done, size, field_energy = 0, 1, 0.0
            while done < size:
                if left < tied.size:
                    call(a.refill, 0)
                    left = pool.size
                # Both lists grow without a branch, which would be mispredicted half the time.
                ties, until = 0, min(size, done + a.batch)
                for index in range(done, until):
                    position = np.int64(queue[np.uint64(index)])
                    own = spin_at(m.spins, position)
                    image = a.reflect(own, mirror)
                    if a.has_field:
                        field_energy += site_energy(m, position, image) - site_energy(m, position, own)
                    first, middle, last = slots_of(m, position // LANES)
                    for slot in range(first, last):
                        neighbour, data = neighbour_of(m, position, slot)
                        other, outward = spin_at(m.spins, neighbour), a.undirected or slot < middle
                        cost, field = embedded(a, mirror, outward, own, image, other, data)
                        if not a.certain:
                            field_energy += field
                        left -= 1
                        tied[np.uint64(ties)] = neighbour
                        ties += cost * beta > pool[np.uint64(left)]
                for index in range(ties):
                    queue[np.uint64(size)] = reached = tied[index]
                    size += inside[reached] == 0
                    inside[reached] = 1
                done = until

            bits, stream = next_bits(stream)
            unusable = not field_energy > -np.inf
            accept = unusable | (field_energy * beta < threshold(bits, a.rule))
            for index in range(size):
                own = spin_at(m.spins, queue[index])
                put(m.spins, queue[index], accept, a.reflect(own, mirror), own)
                inside[queue[index]] = 0
            if unusable:
                fail(m)
            a.accepted[lane] += accept * size
            a.proposed[lane] += size
        store_streams(a.streams[lane], stream)
    a.left[0] = left


class _Clusters(Tuner):
    """The number of clusters in a step, at each temperature: as many as visit each site about once."""

    def __init__(self, layout: "SiteLayout", mover: Mover) -> None:
        super().__init__()
        self.layout, self.mover = layout, mover
        self.clusters = layout.allocate(f"{mover.key}/clusters", (layout.lanes,), np.int64, Role.OWN)
        self.clusters[...] = 1
        self.memory["clusters"] = np.ones(layout.slots.temperatures, np.int64)

    def tune(self, window: Window) -> None:
        visited = window.counts[f"{self.mover.key}/proposed"].mean(1) / window.steps
        growth = np.minimum(self.layout.size / np.maximum(visited, 0.5), GREATEST_GROWTH)
        self.memory["clusters"] = np.maximum(1, np.rint(self.memory["clusters"] * growth)).astype(np.int64)
        self.layout.set_by_temperature(self.clusters, self.memory["clusters"])


def add_wolff(layout: "SiteLayout") -> None:
    mover, arrangement = layout.add_mover("Wolff"), layout.arrangement
    mover.tuner = tuner = _Clusters(layout, mover)
    mover.describe = lambda: {"clusters": tuner.memory["clusters"].tolist()}
    bonds = max(BATCH, arrangement.most_slots)
    pool = layout.allocate(f"{mover.key}/pool", (POOLED_BATCHES * bonds,), float, Role.OWN)
    mover.routine = _wolff(
        clusters=tuner.clusters,
        positions=arrangement.positions,
        queue=layout.scratch((layout.size + 1,), np.uint32),
        inside=layout.scratch((arrangement.groups * LANES,), np.uint8),
        tied=layout.scratch((bonds,), np.uint32),
        batch=bonds // max(1, arrangement.most_slots),
        has_field=layout.mirrors.have_field,
        rule=layout.problem.rule,
        pool=pool,
        left=layout.allocate(f"{mover.key}/left", (1,), np.int64, Role.OWN),
        refill=_refill(pool=pool, streams=layout.streams(f"{mover.key}/pool streams")),
        **layout.mirrors.arguments(bond_energy),
        **one_at_a_time(layout, mover),
    )

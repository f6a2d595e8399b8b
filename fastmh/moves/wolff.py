"""Wolff's move: grow one cluster from a random site, and reflect it."""

import math
from dataclasses import dataclass

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.core.accept import Acceptance, Rule, accepts, count, fail, screened, unusable
from fastmh.core.fields import Fields
from fastmh.core.mover import Mover
from fastmh.core.random import RandomBuffer, random_buffer, take
from fastmh.core.tuning import Tuner, Window
from fastmh.moves._embedding import Embedding, embedded, embedding_of, random_mirror, reflected
from fastmh.moves._random_sites import Candidates
from fastmh.moves.base import Move
from fastmh.simd import width
from fastmh.systems.sites.neighbours import (
    Tables,
    is_outgoing,
    links_of,
    neighbour_of,
    put,
    site_inputs,
    spin_at,
)
from fastmh.systems.sites.system import Sites

# About this many bonds are tested at a time, with thresholds from a buffer that serves many such batches.
BATCH, BUFFERED_BATCHES = 128, 16
# Tuning multiplies the clusters in a step by at most this at once, since they may be small only because the
# chain is still disordered, and a step of many large ones would take very long.
GREATEST_GROWTH = 8


@dataclass
class Wolff(Move):
    """Flips clusters of spins one at a time. A step is a fixed number of them, chosen in warm-up."""

    conserves = frozenset({"orbits"})

    def on_sites(self, system: Sites, mover: Mover) -> Routine:
        fields, arrangement = mover.fields, system.arrangement
        mover.tuner = tuner = ClusterCount(fields, system.size)
        bonds = max(BATCH, arrangement.most_links)
        seeds = Candidates(positions=arrangement.positions, count=system.size, ends=1, words=1)
        args = WolffArgs(
            acceptance=mover.acceptance,
            tables=system.scalar_tables,
            embedding=embedding_of(system, self.name),
            clusters=tuner.clusters,
            seeds=random_buffer(fields, mover.rule, seeds, [np.uint32, np.uint64], may_cycle=True),
            bonds=random_buffer(fields.within("bonds"), Rule.METROPOLIS, size=BUFFERED_BATCHES * bonds),
            batch=bonds // max(1, arrangement.most_links),
            members=fields.scratch((system.size + 1,), np.uint32),
            inside=fields.scratch((arrangement.packs * width(),), np.uint8),
            tied=fields.scratch((bonds,), np.uint32),
        )
        return _wolff(args)


class WolffArgs(Args):
    acceptance: Acceptance
    tables: Tables
    embedding: Embedding
    clusters: Array  # in a step, for each chain
    seeds: RandomBuffer  # for each cluster: its threshold, its first position, and the bits of its mirror
    bonds: RandomBuffer  # a bond is broken if Metropolis's rule would accept breaking it
    batch: int  # the members whose bonds are tested at a time
    members: Array  # the cluster's positions, in the order in which they joined
    inside: Array  # whether each position is a member
    tied: Array  # the neighbours that a batch is tied to, some of which are members already


@kernel
def _wolff(args: WolffArgs, steps: int) -> None:
    """Each chain in turn grows its clusters, and reflects each one if the fields allow."""
    acceptance, tables, embedding = args.acceptance, args.tables, args.embedding
    bond, site = tables.bond, tables.site
    members, tied, inside, limits = args.members, args.tied, args.inside, args.bonds.limits
    seed, left = args.seeds.left[0], args.bonds.left[0]
    for turn in range(steps * tables.live):
        lane = turn % tables.live
        beta = acceptance.beta[lane]
        for _ in range(args.clusters[lane]):
            seed = take(args.seeds, seed, 1)
            if args.seeds.limits[seed] == -math.inf:
                continue  # one cluster in 16 is skipped, or free spins would flip in a fixed cycle
            members[0] = args.seeds.columns[0][seed] + lane
            inside[members[0]] = 1
            mirror = random_mirror(embedding, args.seeds.columns[1][seed])

            done, size, rise = 0, 1, 0.0
            while done < size:
                # Make sure of enough thresholds for a whole batch, but use up only those that it needs.
                left = take(args.bonds, left, tied.size) + tied.size
                # Each candidate is written to the end of `tied`, and then of `members`, and kept only if the
                # length grows. An `if` would be mispredicted half the time.
                ties, until = 0, min(size, done + args.batch)
                for index in range(done, until):
                    position = np.int64(members[np.uint64(index)])
                    own = spin_at(tables.spins, position)
                    image = reflected(embedding, own, mirror)
                    if embedding.has_field:
                        rise += site.energy(site.function, site_inputs(tables, position, image))
                        rise -= site.energy(site.function, site_inputs(tables, position, own))
                    first, incoming, last = links_of(tables, position // width())
                    for link in range(first, last):
                        neighbour, data = neighbour_of(tables, position, link)
                        other = spin_at(tables.spins, neighbour)
                        outgoing = is_outgoing(tables, link, incoming)
                        coupling, field = embedded(
                            embedding, bond, beta, mirror, own, image, other, data, outgoing
                        )
                        if not embedding.certain:
                            rise += field
                        left -= 1
                        tied[np.uint64(ties)] = neighbour
                        ties += not accepts(acceptance, beta, limits[np.uint64(left)], coupling)
                for index in range(ties):
                    members[np.uint64(size)] = reached = tied[index]
                    size += inside[reached] == 0
                    inside[reached] = 1
                done = until

            broken = unusable(acceptance, rise, lane)
            accept = broken | accepts(acceptance, beta, args.seeds.limits[seed], screened(rise))
            for index in range(size):
                own = spin_at(tables.spins, members[index])
                put(tables.spins, members[index], accept, reflected(embedding, own, mirror), own)
                inside[members[index]] = 0
            if broken:
                fail(acceptance, rise, lane)
            count(acceptance, accept * size, size, lane)
    args.seeds.left[0], args.bonds.left[0] = seed, left


class ClusterCount(Tuner):
    """The number of clusters in a step, at each temperature: as many as visit each site about once."""

    def __init__(self, fields: Fields, size: int) -> None:
        super().__init__()
        self.fields, self.size = fields, size
        self.clusters = fields.add("clusters", (fields.lanes,), np.int64)
        self.clusters[...] = 1
        self.memory["clusters"] = np.ones(fields.slots.temperatures, np.int64)

    def tune(self, window: Window) -> None:
        visited = window.increase(self.fields, "proposed") / window.chains / window.steps
        growth = np.minimum(self.size / np.maximum(visited, 0.5), GREATEST_GROWTH)
        self.memory["clusters"] = np.maximum(1, np.rint(self.memory["clusters"] * growth)).astype(np.int64)
        self.fields.set_by_temperature(self.clusters, self.memory["clusters"])

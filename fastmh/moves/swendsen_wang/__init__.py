"""The Swendsen-Wang move: tie bonds in lanes, join them into clusters, and reflect each cluster or not.

Each part of a large lattice joins the ties that lie within it, and leaves the rest to one thread.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine
from fastmh.core.accept import Acceptance, Rule, accepts, count, fail, screened, threshold, unusable
from fastmh.core.chains import load_chains, one_per_chain, total
from fastmh.core.mover import Mover
from fastmh.core.partition import in_parts
from fastmh.models.spaces.base import Spin
from fastmh.moves._embedding import Embedding, embedded, embedding_of, random_mirror, reflected
from fastmh.moves.base import Move
from fastmh.moves.swendsen_wang import union_find
from fastmh.simd import (
    any_set,
    convert,
    lane_numbers,
    lanewise,
    load,
    load_streams,
    next_bits,
    select,
    splat,
    store,
    store_streams,
    width,
)
from fastmh.simd.random import pick
from fastmh.simd.value import Value
from fastmh.systems.sites.arrangement import Arrangement
from fastmh.systems.sites.neighbours import (
    Tables,
    data_at,
    is_outgoing,
    links_of,
    neighbours_in,
    put,
    real_lanes,
    site_inputs,
    spins_at,
)
from fastmh.systems.sites.system import Sites

METROPOLIS, BARKER = int(Rule.METROPOLIS), int(Rule.BARKER)
# Ties are listed, and joined in batches: a branch on each bond would be mispredicted half the time.
BATCH = 1024


@dataclass
class SwendsenWang(Move):
    """Divides the whole lattice into clusters, and flips each at random."""

    conserves = frozenset({"orbits"})

    def on_sites(self, system: Sites, mover: Mover) -> Routine:
        fields, arrangement, parts = mover.fields, system.arrangement, system.parts
        declared = system.probe.declared
        # In a Potts ferromagnet only equal spins are tied, so each cluster can take any value.
        recolours = bool(declared and declared.permutations and np.all(declared.J >= 0))
        embedding = embedding_of(system, self.name, _unlike_any if recolours else None)
        positions = arrangement.packs * width()
        clusters = Clusters(
            acceptance=mover.acceptance,
            has_field=embedding.has_field,
            fate_count=len(system.model.values) if recolours else 2,
            cuts=arrangement.packs * np.arange(parts + 1) // parts,
            streams=fields.streams(shape=(parts,)),
            mirror_bits=fields.scratch((width(),), np.uint64),
            parents=fields.scratch((positions,), np.uint32),
            rises=fields.scratch((positions if embedding.has_field else width(),)),
            fates=fields.scratch((positions,), np.int32),
            changed=fields.scratch((parts, width()), np.int64),
            broken=fields.scratch((width(),)),
        )
        # Visiting the sites in the lattice's order, not by colour, keeps the clusters' trees shallow, and
        # makes each part a compact region, which few ties leave.
        order = np.argsort(arrangement.sites[:, 0], kind="stable")
        crosses, most_crossing = _crossings(arrangement, order, clusters.cuts)
        ties = fields.scratch((parts, BATCH + width() * (arrangement.most_links + 1)), np.int64)
        crossing = fields.scratch((parts, width() * (most_crossing + 1)), np.int64)
        args = PartArgs(
            clusters=clusters,
            tables=system.tables,
            embedding=embedding,
            recolours=recolours,
            order=order,
            crosses=crosses,
            ties=ties,
            crossing=crossing,
            join=union_find.join(union_find.JoinArgs(parents=clusters.parents, ties=ties)),
        )
        tie, draw, settle = (
            in_parts(fields, system.problem.team, routine, parts)
            for routine in (_tie(args), _draw_fates(clusters), _settle(args))
        )
        join = union_find.join(union_find.JoinArgs(parents=clusters.parents, ties=crossing))
        step = StepArgs(clusters=clusters, tie=tie, join=join, draw=draw, settle=settle, size=system.size)
        return _swendsen_wang(step)


class Clusters(Args):
    acceptance: Acceptance
    has_field: Static[bool]
    fate_count: int  # a cluster's fate is 0 to stay or 1 to be reflected; if it `recolours`, its new value
    cuts: Array  # the packs between which each part works
    streams: Array  # for each part
    mirror_bits: Array  # these choose each chain's mirror for the step
    parents: Array  # of each position; see `union_find`
    rises: Array  # the energy that reflecting each position costs in the fields, and later each cluster
    fates: Array  # of each position
    changed: Array  # (part, lane): the spins that the step changed
    broken: Array  # a pack of `rises` that holds NaN or -inf, if there is one


class PartArgs(Args):
    clusters: Clusters
    tables: Tables
    embedding: Embedding
    recolours: Static[bool]  # whether each cluster takes a random value, as in a Potts ferromagnet
    order: Array  # in which the packs are tied
    crosses: Array  # whether each link has a neighbour in another part
    ties: Array  # each part's list of ties within it
    crossing: Array  # and of those that leave it
    join: Routine  # joins a part's `ties`


@kernel
def _tie(args: PartArgs, part: int) -> None:
    """Tie each bond that starts in the part, unless Metropolis's rule would accept breaking it."""
    clusters, tables, embedding = args.clusters, args.tables, args.embedding
    bond, site, ties, crossing = tables.bond, tables.site, args.ties[part], args.crossing[part]
    first, last = clusters.cuts[part], clusters.cuts[part + 1]
    streams = load_streams(clusters.streams[part])
    beta = load_chains(clusters.acceptance.beta, 0, tables.wide)
    mirror, lanes = random_mirror(embedding, load(clusters.mirror_bits, 0)), lane_numbers(beta)
    for index in range(first, last):
        store(clusters.parents, args.order[index] * width(), lanes + args.order[index] * width())
    listed = crossed = 0
    for index in range(first, last):
        pack = args.order[index]
        own, real = spins_at(tables.spins, pack * width()), real_lanes(tables, pack)
        image = reflected(embedding, own, mirror)
        rise = site.energy(site.function, site_inputs(tables, pack * width(), image))
        rise -= site.energy(site.function, site_inputs(tables, pack * width(), own))
        start, incoming, end = links_of(tables, pack)
        # A bond that may break the symmetry gives a field to both ends, but is tied only from the first.
        for link in range(start, incoming if embedding.certain else end):
            other, data = neighbours_in(tables, link), data_at(tables, bond, link)
            outgoing = is_outgoing(tables, link, incoming)
            coupling, field = embedded(embedding, bond, beta, mirror, own, image, other, data, outgoing)
            if not embedding.certain:
                rise += field
                if link >= incoming:
                    continue
            bits, streams = next_bits(streams)
            tied = real & ~accepts(clusters.acceptance, beta, threshold(bits, METROPOLIS), coupling)
            ends = (
                lanes + tables.adjacent[link]
                if tables.wide
                else load(tables.neighbours, link * width(), np.int64)
            )
            if args.crosses[link]:
                crossed = union_find.append(crossing, crossed, tied, lanes + pack * width(), ends)
            else:
                listed = union_find.append(ties, listed, tied, lanes + pack * width(), ends)
        if embedding.has_field:
            store(clusters.rises, pack * width(), select(real, rise, 0.0))
        if listed >= BATCH or index + 1 == last:
            ties[-1], listed = listed, 0
            call(args.join, part)
    crossing[-1] = crossed
    store_streams(clusters.streams[part], streams)


@kernel
def _draw_fates(clusters: Clusters, part: int) -> None:
    """Draw a fate for every position; each cluster will take that of its root.

    Barker's rule is needed: under Metropolis's, every cluster that costs nothing would be reflected.
    """
    acceptance, streams = clusters.acceptance, load_streams(clusters.streams[part])
    beta = load_chains(acceptance.beta, 0, acceptance.wide)
    for position in range(clusters.cuts[part] * width(), clusters.cuts[part + 1] * width(), width()):
        bits, streams = next_bits(streams)
        if clusters.has_field:
            rise = load(clusters.rises, position)
            broken = unusable(acceptance, rise)
            store(
                clusters.fates,
                position,
                broken | accepts(acceptance, beta, threshold(bits, BARKER), screened(rise)),
            )
            if any_set(broken):
                store(clusters.broken, 0, rise)
        else:
            store(clusters.fates, position, pick(bits, clusters.fate_count))
    store_streams(clusters.streams[part], streams)


def _unlike_any(spin: Spin, mirror: Any) -> Spin:
    """In place of a reflection: a value that no spin has, so that a bond of equal spins costs J to break."""
    return (spin[0] + 0.5,)


@lanewise
def _outcome(args: Any, own: Spin, mirror: Any, fate: Value) -> tuple[Spin, Value]:
    """What the spins become if they change, and whether they do."""
    if args.recolours:
        return (fate,), fate != own[0]
    return reflected(args.embedding, own, mirror), fate != 0.0


@kernel
def _settle(args: PartArgs, part: int) -> None:
    """Give the part's spins their fates."""
    clusters, tables, changed = args.clusters, args.tables, splat(0)
    mirror = random_mirror(args.embedding, load(clusters.mirror_bits, 0))
    for pack in range(clusters.cuts[part], clusters.cuts[part + 1]):
        own = spins_at(tables.spins, pack * width())
        new, differs = _outcome(args, own, mirror, load(clusters.fates, pack * width(), np.float64))
        differs &= real_lanes(tables, pack)
        put(tables.spins, pack * width(), differs, new, own)
        changed += convert(differs, np.int64)
    store(clusters.changed, part * width(), changed)


class StepArgs(Args):
    clusters: Clusters
    tie: Routine
    join: Routine  # joins the ties that leave a part
    draw: Routine
    settle: Routine
    size: int


@kernel
def _swendsen_wang(args: StepArgs, steps: int) -> None:
    """Choose a mirror, form the clusters, and settle each one's fate."""
    clusters, acceptance, changed = args.clusters, args.clusters.acceptance, splat(0)
    store(clusters.broken, 0, splat(0.0))
    for _ in range(steps):
        bits, streams = next_bits(load_streams(clusters.streams[0]))
        store_streams(clusters.streams[0], streams)
        store(clusters.mirror_bits, 0, one_per_chain(bits, acceptance.wide))
        call(args.tie, 1)
        for part in range(clusters.changed.shape[0]):
            call(args.join, part)
        if clusters.has_field:
            union_find.sum_into_roots(clusters.parents, clusters.rises)
        call(args.draw, 1)
        union_find.copy_from_roots(clusters.parents, clusters.fates)
        call(args.settle, 1)
        if any_set(unusable(acceptance, load(clusters.broken, 0))):
            fail(acceptance, load(clusters.broken, 0))
        for row in range(0, clusters.changed.size, width()):
            changed += load(clusters.changed, row)
    count(acceptance, total(changed, acceptance.wide), steps * args.size)


def _crossings(arrangement: Arrangement, order: np.ndarray, cuts: np.ndarray) -> tuple[np.ndarray, int]:
    """Which links have a neighbour in another part, and the most such links that one part has."""
    owners = np.empty(arrangement.packs, np.uint8)
    owners[order] = np.repeat(np.arange(len(cuts) - 1), np.diff(cuts))
    by_link = np.repeat(owners, np.diff(arrangement.links[::2]))
    crosses = (owners[arrangement.neighbours // width()] != by_link[:, None]).any(1)
    return crosses, int(np.bincount(by_link[crosses], minlength=1).max())

"""The Swendsen-Wang move: tie bonds in lanes, join them into clusters, and reflect each cluster or not.

Each part of a large lattice joins the ties that lie within it, and leaves the rest to one thread.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastmh.core.accept import Rule, threshold
from fastmh.backend.kernel import call, kernel
from fastmh.backend.table import Constant
from fastmh.kernels.sites import union_find
from fastmh.kernels.sites.arrangement import Arrangement
from fastmh.kernels.sites.mirrors import embedded, random_mirror
from fastmh.kernels.sites.neighbours import (
    bond_energies,
    data_at,
    joined,
    neighbours_in,
    put,
    real_lanes,
    slots_of,
    spins_at,
)
from fastmh.kernels.sites.parts import in_parts, job
from fastmh.kernels.sites.proposals import pick
from fastmh.kernels.sites.terms import term_energy
from fastmh.core.chains import count, load_chains, one_per_chain, total
from fastmh.models import Potts
from fastmh.simd import (
    LANES,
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
)

if TYPE_CHECKING:
    from fastmh.kernels.sites.layout import SiteLayout

METROPOLIS, BARKER = int(Rule.METROPOLIS), int(Rule.BARKER)
# Ties are listed, and joined in batches: a branch on each bond would be mispredicted half the time.
BATCH = 1024


@kernel
def _tie(a: Any, part: int) -> None:
    m, ties, crossing = a.model, a.ties[part], a.crossing[part]
    streams, beta = load_streams(a.streams[part]), load_chains(m.beta, 0, m.wide)
    mirror, lanes = random_mirror(a.mirrors, load(a.mirror_bits, 0)), lane_numbers(beta)
    for index in range(a.cuts[part], a.cuts[part + 1]):
        store(a.parents, a.order[index] * LANES, lanes + a.order[index] * LANES)
    listed = crossed = 0
    for index in range(a.cuts[part], a.cuts[part + 1]):
        group = a.order[index]
        own, real = spins_at(m.spins, group * LANES), real_lanes(m, group)
        image, entry = a.reflect(own, mirror), data_at(m.site_data, group, m.wide)
        change = term_energy(m.site, joined(image, (), entry)) - term_energy(m.site, joined(own, (), entry))
        start, middle, end = slots_of(m, group)
        for slot in range(start, middle if a.certain else end):
            other, data = neighbours_in(m, slot), data_at(m.bond_data, slot, m.wide)
            outward = a.certain or slot < middle
            cost, field = embedded(a, mirror, outward, own, image, other, data)
            if not a.certain:
                change += field
            if not outward:
                continue
            bits, streams = next_bits(streams)
            tied = real & (cost * beta > threshold(bits, METROPOLIS))
            ends = lanes + m.adjacent[slot] if m.wide else load(m.neighbours, slot * LANES, np.int64)
            if a.crosses[slot]:
                crossed = union_find.append(crossing, crossed, tied, lanes + group * LANES, ends)
            else:
                listed = union_find.append(ties, listed, tied, lanes + group * LANES, ends)
        if a.has_field:
            store(a.costs, group * LANES, select(real, change * beta, 0.0))
        if listed >= BATCH or index + 1 == a.cuts[part + 1]:
            ties[-1], listed = listed, 0
            call(a.join, part)
    crossing[-1] = crossed
    store_streams(a.streams[part], streams)


@kernel
def _draw_fates(a: Any, part: int) -> None:
    """Every spin draws one, and will take its root's. Always accepting would reflect everything."""
    streams = load_streams(a.streams[part])
    for position in range(a.cuts[part] * LANES, a.cuts[part + 1] * LANES, LANES):
        bits, streams = next_bits(streams)
        if a.has_field:
            cost = load(a.costs, position)
            unusable = ~(cost > -np.inf)
            store(a.fates, position, unusable | (cost < threshold(bits, BARKER)))
            if any_set(unusable):
                a.fault[0] = 1
        else:
            store(a.fates, position, pick(bits, a.choices))
    store_streams(a.streams[part], streams)


@kernel
def _settle(a: Any, part: int) -> None:
    m, changed = a.model, splat(0)
    mirror = random_mirror(a.mirrors, load(a.mirror_bits, 0))
    for group in range(a.cuts[part], a.cuts[part + 1]):
        own, fate = spins_at(m.spins, group * LANES), load(a.fates, group * LANES, np.float64)
        new, differs = a.outcome(own, a.reflect(own, mirror), fate)
        differs &= real_lanes(m, group)
        put(m.spins, group * LANES, differs, new, own)
        changed += convert(differs, np.int64)
    store(a.changed, part * LANES, changed)


@kernel
def _swendsen_wang(a: Any, steps: int) -> None:
    for _ in range(steps):
        bits, streams = next_bits(load_streams(a.streams[0]))
        store_streams(a.streams[0], streams)
        store(a.mirror_bits, 0, one_per_chain(bits, a.wide))
        in_parts(a.tie)
        for part in range(a.changed.shape[0]):
            call(a.join_parts, part)
        if a.has_field:
            union_find.sum_into_roots(a.parents, a.costs)
        in_parts(a.draw_fates)
        union_find.copy_from_roots(a.parents, a.fates)
        in_parts(a.settle)
        if a.fault[0]:
            raise FloatingPointError("an energy is NaN or -inf")
        for row in range(0, a.changed.size, LANES):
            count(a.accepted, total(load(a.changed, row), a.wide), a.wide)
    count(a.proposed, splat(steps * a.size), a.wide)


@lanewise
def _reflected_or_not(own: Any, image: Any, fate: Any) -> Any:
    return image, fate != 0.0


@lanewise
def _unlike_any(spin: Any, mirror: Any) -> Any:
    return (spin[0] + 0.5,)


@lanewise
def _recoloured(own: Any, image: Any, fate: Any) -> Any:
    return (fate,), fate != own[0]


def _crossings(arrangement: Arrangement, order: np.ndarray, cuts: np.ndarray) -> tuple[np.ndarray, int]:
    """Which slots have a neighbour in another part, and the most such slots that one part has."""
    owners = np.empty(arrangement.groups, np.uint8)
    owners[order] = np.repeat(np.arange(len(cuts) - 1), np.diff(cuts))
    by_slot = np.repeat(owners, np.diff(arrangement.slots[::2]))
    crosses = (owners[arrangement.neighbours // LANES] != by_slot[:, None]).any(1)
    return crosses, int(np.bincount(by_slot[crosses], minlength=1).max())


def add_swendsen_wang(layout: "SiteLayout") -> None:
    mover, model, arrangement = layout.add_mover("SwendsenWang"), layout.model, layout.arrangement
    rules = {**layout.mirrors.arguments(bond_energies), "outcome": Constant(_reflected_or_not)}
    recolours = isinstance(model, Potts) and np.all(model.J >= 0)
    if recolours:
        # Only equal spins are tied, so each cluster can take any value.
        rules |= {"reflect": Constant(_unlike_any), "outcome": Constant(_recoloured)}
    parts, positions, has_field = layout.parts, arrangement.groups * LANES, layout.mirrors.have_field
    # In the lattice's own order the trees stay shallow, and few ties join two parts.
    order = np.argsort(arrangement.sites[:, 0], kind="stable")
    cuts = arrangement.groups * np.arange(parts + 1) // parts
    crosses, most_crossing = _crossings(arrangement, order, cuts)

    parents, changed = layout.scratch((positions,), np.uint32), layout.scratch((parts, LANES), np.int64)
    ties = layout.scratch((parts, BATCH + LANES * (arrangement.most_slots + 1)), np.int64)
    crossing = layout.scratch((parts, LANES * (most_crossing + 1)), np.int64)
    mirror_bits = layout.scratch((LANES,), np.uint64)
    shared = {
        "streams": layout.streams(f"{mover.key}/streams", (parts,)),
        "cuts": cuts,
        "fault": layout.fault,
        "fates": layout.scratch((positions,), np.int32),
        "has_field": has_field,
        "costs": layout.scratch((positions if has_field else LANES,)),
    }
    spins = {"model": layout.tables, "mirror_bits": mirror_bits, **rules, **shared}
    join = union_find.join(parents=parents, ties=ties)
    tie = _tie(
        order=order, crosses=crosses, parents=parents, ties=ties, crossing=crossing, join=join, **spins
    )
    mover.routine = _swendsen_wang(
        tie=job(layout, tie),
        join_parts=union_find.join(parents=parents, ties=crossing),
        draw_fates=job(layout, _draw_fates(choices=model.q if recolours else 2, **shared)),
        settle=job(layout, _settle(changed=changed, **spins)),
        mirror_bits=mirror_bits,
        parents=parents,
        changed=changed,
        accepted=mover.accepted,
        proposed=mover.proposed,
        size=layout.size,
        wide=layout.wide,
        **shared,
    )

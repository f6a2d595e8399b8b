"""How kernels read spins and the energy around them: a pack at a time, or one spin at a time.

`arrangement` explains packs, positions and links.
"""

from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static, Vector
from fastmh.models.spaces.base import Spin
from fastmh.simd import gather, inline, lane_numbers, lanewise, select, width
from fastmh.simd.value import Value, constant
from fastmh.simd.vector import Memory
from fastmh.systems.sites.terms import Term


class Tables(Args):
    """One block's spins, and what every kernel knows of the model."""

    spins: tuple[Array, ...]  # for each component, by position
    wide: Static[bool]  # whether the lanes are chains, and not sites
    live: int  # the lanes that hold a chain
    filled: Array  # for each pack, the lanes that hold a site
    links: Array  # where each pack's outgoing links start, and then its incoming ones
    neighbours: Array  # the positions at the far end of each link
    adjacent: Array  # the first of those if they lie side by side, and otherwise -1
    bond: Term
    site: Term
    directed: Static[bool]  # whether the bond may depend on which of its ends comes first


@lanewise
def spins_at(components: Any, position: Value) -> Spin:
    return tuple(component.load(position, width()) for component in components)


@lanewise
def spin_at(components: Any, position: Value) -> Spin:
    return tuple(component.load(position, 1) for component in components)


@lanewise
def put(components: Any, position: Value, chosen: Value, new: Spin, old: Spin) -> None:
    """Store the new spins where they are chosen, and the old ones elsewhere."""
    for component, yes, no in zip(components, new, old, strict=True):
        component.store(position, select(chosen, yes, no))


@lanewise
def real_lanes(tables: Any, pack: Value) -> Value:
    """A mask of the lanes that are not padding."""
    count = tables.live if tables.wide else tables.filled.load(pack, 1).astype(np.int64)
    return lane_numbers(pack.splat(width())) < count


@lanewise
def links_of(tables: Any, pack: Value) -> tuple[Value, ...]:
    """A pack's first link, its first for a bond that ends there, and the next pack's first."""
    return tuple(tables.links.load(pack * 2 + offset, 1).astype(np.int64) for offset in range(3))


def _data(term: Any, index: Value, lanes: int) -> tuple[Value, ...]:
    return tuple(column.load(index, lanes) if isinstance(column, Memory) else column for column in term.data)


@lanewise
def data_at(tables: Any, term: Any, row: Value) -> tuple[Value, ...]:
    """The data of a link's bonds or of a pack's sites."""
    return _data(term, row, 1) if tables.wide else _data(term, row * width(), width())


@lanewise
def _gathered(tables: Any, link: Value) -> Spin:
    return tuple(
        gather(component, tables.neighbours.load(link * width(), width())) for component in tables.spins
    )


@inline
def neighbours_in(tables: Tables, link: int) -> Spin:
    first = tables.adjacent[np.uint64(link)]
    return spins_at(tables.spins, first) if tables.wide or first >= 0 else _gathered(tables, link)


@lanewise
def neighbour_of(tables: Any, position: Value, link: Value) -> tuple[Value, tuple[Value, ...]]:
    """The position of one spin's neighbour along a link, and the data of their bond."""
    lane = position & (width() - 1)
    index = link if tables.wide else link * width() + lane
    neighbour = tables.neighbours.load(index, 1).astype(np.int64)
    return neighbour + lane if tables.wide else neighbour, _data(tables.bond, index, 1)


@lanewise
def bond_inputs(own: Spin, other: Spin, data: Any, outgoing: Value | None = None) -> tuple[Value, ...]:
    """For `tables.bond.energy`. `own` comes first, unless the bond is said not to be `outgoing`."""
    if outgoing is None:
        return (*own, *other, *data)
    return (*(select(outgoing, a, b) for a, b in zip(own + other, other + own, strict=True)), *data)


@lanewise
def site_inputs(tables: Any, position: Value, spin: Spin) -> tuple[Value, ...]:
    """For `tables.site.energy`: one spin or a pack, and the data at that position."""
    index, lanes = (position >> width().bit_length() - 1, 1) if tables.wide else (position, spin[0].lanes)
    return (*spin, *_data(tables.site, index, lanes))


@lanewise
def is_outgoing(tables: Any, link: Value, incoming: Value) -> Value | None:
    """Whether a link's bond starts at this pack, or None if the bond is the same both ways round."""
    return link < incoming if tables.directed else None


@inline
def local_energies(tables: Tables, pack: int, first: Spin, second: Spin) -> tuple[Vector, Vector]:
    """The terms that a pack's sites take part in, with each of two sets of spins there."""
    bond, site = tables.bond, tables.site
    one = site.energy(site.function, site_inputs(tables, pack * width(), first))
    two = site.energy(site.function, site_inputs(tables, pack * width(), second))
    start, incoming, end = links_of(tables, pack)
    for link in range(start, incoming):
        other, data = neighbours_in(tables, link), data_at(tables, bond, link)
        one += bond.energy(bond.function, bond_inputs(first, other, data))
        two += bond.energy(bond.function, bond_inputs(second, other, data))
    for link in range(incoming, end):
        other, data = neighbours_in(tables, link), data_at(tables, bond, link)
        one += bond.energy(bond.function, bond_inputs(other, first, data))
        two += bond.energy(bond.function, bond_inputs(other, second, data))
    return one, two


@lanewise
def _after_swap(partner: Value | None, neighbour: Value, other: Spin, own: Spin) -> tuple[Spin, Value]:
    """A neighbour's spin once `own` has gone to the partner, and this end's share of their bond."""
    if partner is None:
        return other, constant(neighbour.builder, 1.0, float)
    swapped = neighbour == partner
    return tuple(select(swapped, a, b) for a, b in zip(own, other, strict=True)), select(swapped, 0.5, 1.0)


@inline
def local_energies_of(tables: Tables, position: int, old: Spin, new: Spin, partner: int | None) -> Any:
    """`local_energies` for one spin. In a swap with the position `partner`, their own bond counts half."""
    bond, site = tables.bond, tables.site
    before = site.energy(site.function, site_inputs(tables, position, old))
    after = site.energy(site.function, site_inputs(tables, position, new))
    start, incoming, end = links_of(tables, position // width())
    for link in range(start, end):
        neighbour, data = neighbour_of(tables, position, link)
        other, outgoing = spin_at(tables.spins, neighbour), is_outgoing(tables, link, incoming)
        later, share = _after_swap(partner, neighbour, other, old)
        before += share * bond.energy(bond.function, bond_inputs(old, other, data, outgoing))
        after += share * bond.energy(bond.function, bond_inputs(new, later, data, outgoing))
    return before, after

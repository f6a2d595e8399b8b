"""The energy and the magnetisation, counted afresh from the spins whenever they are wanted."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked, Constant
from fastmh.kernels.sites.neighbours import data_at, joined, neighbours_in, real_lanes, slots_of, spins_at
from fastmh.kernels.sites.parts import in_parts, job
from fastmh.kernels.sites.terms import term_energy
from fastmh.core.chains import store_chains, total
from fastmh.models import Potts
from fastmh.simd import LANES, cos, lanewise, load, maximum, select, sin, splat, sqrt, store

if TYPE_CHECKING:
    from fastmh.kernels.sites.layout import SiteLayout


def _accumulate(sums: Any, values: Any, real: Any) -> None:
    for row, value in enumerate(values, 1):
        sums.store(row * LANES, sums.load(row * LANES, LANES) + select(real, value, 0.0))


@lanewise
def _add_components(sums: Any, spins: Any, real: Any) -> None:
    _accumulate(sums, spins, real)


@lanewise
def _add_directions(sums: Any, spins: Any, real: Any) -> None:
    _accumulate(sums, (cos(spins[0]), sin(spins[0])), real)


@lanewise
def _add_counts(sums: Any, spins: Any, real: Any) -> None:
    rows, ones = (spins[0].astype(np.int32) + 1) * LANES, select(real, 1.0, 0.0)
    for lane in range(LANES):
        index = rows.lane(lane) + lane
        sums.store(index, sums.load(index, 1) + ones.lane(lane))


@kernel
def _sum_part(a: Any, part: int) -> None:
    """Row 0 of a part's sums is its energy, and the rest make up the magnetisation."""
    m, sums, energy = a.model, a.sums[part], splat(0.0)
    for row in range(0, sums.size, LANES):
        store(sums, row, energy)
    groups, parts = m.filled.size, a.sums.shape[0]
    for group in range(groups * part // parts, groups * (part + 1) // parts):
        own, real = spins_at(m.spins, group * LANES), real_lanes(m, group)
        here = term_energy(m.site, joined(own, (), data_at(m.site_data, group, m.wide)))
        start, middle, _ = slots_of(m, group)
        for slot in range(start, middle):
            here += term_energy(
                m.bond, joined(own, neighbours_in(m, slot), data_at(m.bond_data, slot, m.wide))
            )
        energy += select(real, here, 0.0)
        a.add(sums, own, real)
    store(sums, 0, energy)


MEAN, MODULUS, MAJORITY = range(3)


@kernel
def _measure(a: Any, n: int) -> None:
    in_parts(a.job)
    parts, rows, _ = a.sums.shape
    squares = largest = value = splat(0.0)
    for row in range(rows):
        value = splat(0.0)
        for part in range(parts):
            value += load(a.sums, (part * rows + row) * LANES)
        value = total(value, a.wide)
        if row == 0:
            store_chains(a.energy, 0, value, a.wide)
        else:
            value /= a.size
            squares, largest = squares + value * value, maximum(largest, value)
    if a.order == MODULUS:
        value = sqrt(squares)
    elif a.order == MAJORITY:
        value = (largest * (rows - 1) - 1.0) / (rows - 2)
    store_chains(a.magnetization, 0, value, a.wide)


def measurement(layout: "SiteLayout") -> tuple[Routine, Blocked]:
    """A routine that sets the layout's energy, and the magnetisation; and where that goes."""
    model = layout.model
    by_kind = {"angle": (_add_directions, 2, MODULUS), "sphere": (_add_components, 3, MODULUS)}
    add, rows, order = by_kind.get(model.kind, (_add_components, 1, MEAN))
    if isinstance(model, Potts):
        add, rows, order = _add_counts, model.q, MAJORITY
    sums, magnetization = layout.scratch((layout.parts, 1 + rows, LANES)), layout.scratch((layout.lanes,))
    routine = _measure(
        job=job(layout, _sum_part(model=layout.tables, sums=sums, add=Constant(add))),
        sums=sums,
        energy=layout.energy,
        magnetization=magnetization,
        order=order,
        size=layout.size,
        wide=layout.wide,
    )
    return routine, magnetization

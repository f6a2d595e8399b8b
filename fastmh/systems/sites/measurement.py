"""The energy and the magnetisation, counted afresh from the spins whenever they are wanted."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.core.chains import store_chains, total
from fastmh.core.partition import in_parts, share_of
from fastmh.core.sums import in_few_rows
from fastmh.core.system import System
from fastmh.models.spaces.base import Order, Spin
from fastmh.models.spins import Spins
from fastmh.simd import lanewise, load, maximum, select, splat, sqrt, store, width
from fastmh.simd.value import Value
from fastmh.simd.vector import Memory
from fastmh.systems.sites.neighbours import (
    Tables,
    bond_inputs,
    data_at,
    links_of,
    neighbours_in,
    real_lanes,
    site_inputs,
    spins_at,
)

MODULUS, MAJORITY = int(Order.MODULUS), int(Order.MAJORITY)


class SumArgs(Args):
    tables: Tables
    # (part, row, lane). Row 0 is the energy. The others sum each Cartesian component, or count each value.
    sums: Array
    cartesian: Static[Callable[..., Any] | None]  # None if the values are counted


@lanewise
def _add_spins(args: Any, sums: Memory, spins: Spin, real: Value) -> None:
    if args.cartesian:
        for row, value in enumerate(args.cartesian(spins), 1):
            sums.store(row * width(), sums.load(row * width(), width()) + select(real, value, 0.0))
        return
    rows, ones = (spins[0].astype(np.int32) + 1) * width(), select(real, 1.0, 0.0)
    for lane in range(width()):
        index = rows.lane(lane) + lane
        sums.store(index, sums.load(index, 1) + ones.lane(lane))


@kernel
def _sum_part(args: SumArgs, part: int) -> None:
    """Fill one part's sums. Each bond is counted at the site where it starts."""
    tables, sums, energy = args.tables, args.sums[part], splat(0.0)
    bond, site, packs, parts = tables.bond, tables.site, tables.filled.size, args.sums.shape[0]
    for row in range(0, sums.size, width()):
        store(sums, row, energy)
    for pack in share_of(0, packs, part, parts):
        own, real = spins_at(tables.spins, pack * width()), real_lanes(tables, pack)
        here = site.energy(site.function, site_inputs(tables, pack * width(), own))
        start, incoming, _ = links_of(tables, pack)
        for link in range(start, incoming):
            other, data = neighbours_in(tables, link), data_at(tables, bond, link)
            here += bond.energy(bond.function, bond_inputs(own, other, data))
        energy += select(real, here, 0.0)
        _add_spins(args, sums, own, real)
    store(sums, 0, energy)


class MeasureArgs(Args):
    sums: Array
    energy: Array
    magnetization: Array
    along_field: Array  # its first component
    order: int
    size: int
    wide: Static[bool]


@kernel
def _measure(args: MeasureArgs, _: int) -> None:
    """Add up the parts' sums, always in the same order."""
    parts, rows, _ = args.sums.shape
    squares = largest = value = splat(0.0)
    for row in range(rows):
        value = splat(0.0)
        for part in range(parts):
            value += load(args.sums, (part * rows + row) * width())
        value = total(value, args.wide)
        if row == 0:
            store_chains(args.energy, 0, value, args.wide)
        else:
            value /= args.size
            if row == 1:
                store_chains(args.along_field, 0, value, args.wide)
            squares, largest = squares + value * value, maximum(largest, value)
    if args.order == MODULUS:
        value = sqrt(squares)
    elif args.order == MAJORITY:
        value = (largest * (rows - 1) - 1.0) / (rows - 2)
    store_chains(args.magnetization, 0, value, args.wide)


def measurement(system: System, model: Spins, tables: Tables, magnetization: Array) -> list[Routine]:
    """Routines that set the system's energy, and the magnetisation."""
    counted = model.order_parameter == Order.MAJORITY
    sums = system.fields.scratch(
        (system.parts, 1 + (len(model.values) if counted else model.space.axes), width())
    )
    part = _sum_part(SumArgs(tables=tables, sums=sums, cartesian=None if counted else model.space.cartesian))
    along_field = system.fields.scratch((system.lanes,))
    if model.order_parameter == Order.MODULUS and model.declared and np.any(model.declared.h):
        system.outputs["magnetization_along_h"] = along_field
    adding, few = in_few_rows(system.fields, sums)
    args = MeasureArgs(
        sums=few,
        energy=system.energy,
        magnetization=magnetization,
        along_field=along_field,
        order=model.order_parameter,
        size=model.size,
        wide=system.wide,
    )
    return [
        in_parts(system.fields, system.problem.team, part, system.parts, once=True),
        *adding,
        _measure(args),
    ]

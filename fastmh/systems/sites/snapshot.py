"""Copying spins between the order that kernels keep them in and the order that users see."""

from collections.abc import Callable
from typing import Any

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.kernel import kernel
from fastmh.models.spaces.base import Spin
from fastmh.simd import lanewise
from fastmh.simd.value import Value, constant
from fastmh.systems.sites.neighbours import put, spin_at


class SnapshotArgs(Args):
    spins: tuple[Array, ...]  # for each component, by position
    seen: Array  # (site, component, lane)
    positions: Array  # of each site
    lanes: Static[int]
    live: int
    values: Array  # that a spin can have; none if it is continuous
    canonical: Static[Callable[..., Any]]  # see `Space`
    parts: Static[int]


@lanewise
def _show(args: Any, site: Value, position: Value) -> None:
    for row, component in enumerate(args.spins):
        args.seen.store((site * len(args.spins) + row) * args.lanes, component.load(position, args.lanes))


@kernel
def take_snapshot(args: SnapshotArgs, part: int) -> None:
    """Fill one part of `seen` from the spins."""
    for site in range(part, args.positions.size, args.parts):
        _show(args, site, args.positions[site])


@lanewise
def _seen_spin(args: Any, site: Value, lane: Value) -> tuple[Spin, Value]:
    rows = (site * len(args.spins) + row for row in range(len(args.spins)))
    spin, distance = args.canonical(
        tuple(args.seen.load(row * args.lanes + lane, 1).astype(float) for row in rows)
    )
    return spin, constant(site.builder, 0.0, float) + distance


@kernel
def load_snapshot(args: SnapshotArgs, _: int) -> None:
    """Set the spins from `seen`, which a user's move may have filled with anything."""
    for site in range(args.positions.size):
        for lane in range(args.live):
            position = args.positions[site] + lane
            spin, distance = _seen_spin(args, site, lane)
            if not distance < 1e-5:
                raise ValueError("your move gave a spin whose length is not 1")
            if args.values.size and spin[0] != spin_at(args.spins, position)[0]:
                listed = False
                for index in range(args.values.size):
                    listed |= spin[0] == args.values[index]
                if not listed:
                    raise ValueError("your move gave a spin a value that the model does not have")
            put(args.spins, position, True, spin, spin)

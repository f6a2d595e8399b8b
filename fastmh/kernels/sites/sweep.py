"""The ordered sweep, which updates a group of spins at a time."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastmh.core.accept import threshold
from fastmh.backend.kernel import kernel
from fastmh.backend.table import Constant
from fastmh.kernels.layout import Mover
from fastmh.kernels.sites.neighbours import local_energies, put, real_lanes, spins_at
from fastmh.kernels.sites.parts import in_parts, job
from fastmh.kernels.sites.proposals import passes_over, proposal_arguments
from fastmh.core.chains import count, load_chains, total
from fastmh.simd import (
    LANES,
    any_set,
    convert,
    inline,
    load,
    load_streams,
    next_bits,
    splat,
    store,
    store_streams,
)

if TYPE_CHECKING:
    from fastmh.kernels.sites.layout import SiteLayout


@kernel
def _sweep_part(a: Any, part: int) -> None:
    m, phase = a.model, a.phase[0]
    streams, accepted = load_streams(a.streams[part]), load(a.accepted, part * LANES)
    beta = load_chains(m.beta, 0, m.wide)
    for group in range(a.cuts[phase, part], a.cuts[phase, part + 1]):
        old, real = spins_at(m.spins, group * LANES), real_lanes(m, group)
        new, streams = a.propose(a, part, group, old, streams)
        before, after = (splat(0.0), splat(0.0)) if a.keeps_energy else local_energies(m, group, old, new)
        bits, streams = next_bits(streams)
        accept = real & ((after - before) * beta < threshold(bits, a.rule))
        if a.may_cycle:
            accept &= ~passes_over(bits, a.rule)
        unusable = real & ~(after > -np.inf)
        put(m.spins, group * LANES, accept | unusable, new, old)
        accepted += convert(accept, np.int64)
        if any_set(unusable):
            m.fault[0] = 1
            break
    store_streams(a.streams[part], streams)
    store(a.accepted, part * LANES, accepted)


@kernel
def _sweeps(a: Any, steps: int) -> None:
    for _ in range(steps):
        for phase in range(a.phases):
            a.phase[0] = phase
            in_parts(a.job)
            if a.fault[0]:
                raise FloatingPointError("an energy is NaN or -inf")
    for row in range(0, a.accepted_by_part.size, LANES):
        count(a.accepted, total(load(a.accepted_by_part, row), a.wide), a.wide)
        store(a.accepted_by_part, row, splat(0))
    count(a.proposed, splat(steps * a.size), a.wide)


def set_sweep(layout: "SiteLayout", mover: Mover, propose: Any, keeps_energy: bool, **extra: Any) -> None:
    """Make the mover sweep with `propose(a, part, group, spins, streams)`, which finds `extra` in `a`."""
    cuts = layout.arrangement.cuts(layout.parts)
    phase, accepted = layout.scratch((1,), np.int64), layout.scratch((layout.parts, LANES), np.int64)
    part = _sweep_part(
        model=layout.tables,
        propose=Constant(propose),
        keeps_energy=keeps_energy,
        may_cycle=layout.model.discrete,
        rule=layout.problem.rule,
        cuts=cuts,
        phase=phase,
        streams=layout.streams(f"{mover.key}/streams", (layout.parts,)),
        accepted=accepted,
        **extra,
    )
    mover.routine = _sweeps(
        job=job(layout, part),
        phases=len(cuts),
        phase=phase,
        fault=layout.fault,
        accepted_by_part=accepted,
        accepted=mover.accepted,
        proposed=mover.proposed,
        size=layout.size,
        wide=layout.wide,
    )


@inline
def _at_random(a: Any, part: int, group: int, spins: Any, streams: Any) -> Any:
    return a.law(spins, load_chains(a.scale, 0, a.model.wide), a.values, streams)


def add_sweep(layout: "SiteLayout") -> None:
    mover = layout.add_mover("SingleSite")
    set_sweep(layout, mover, _at_random, False, **proposal_arguments(layout, mover))

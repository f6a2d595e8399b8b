"""The ordered sweep of two-valued spins on a graph.

Every site's local field is kept up to date, so its neighbours are touched only when it flips.
"""

import numpy as np

from fastmh.backend.routine import Routine
from fastmh.core.mover import Mover
from fastmh.moves.single_site.graph import many_chains, one_chain
from fastmh.moves.single_site.graph.fast_accept import FastAccept
from fastmh.systems.graph.system import Graph

# Sweeps between recounts, which keep rounding errors from building up in fields that are not integers.
RECOUNT_EVERY = 1024


def bind(system: Graph, mover: Mover) -> Routine:
    adjacency, fields = system.adjacency, mover.fields
    accept = FastAccept(
        acceptance=mover.acceptance,
        rule=int(mover.rule),
        exact=adjacency.exact,
        unit=adjacency.unit * system.state.gap,
        spare=fields.streams("spare streams"),
    )
    args = many_chains.SweepArgs(
        state=system.state,
        accept=accept,
        pushes=adjacency.in_field_type(system.state.couplings),
        both=system.high + system.low,
        streams=fields.streams(),
        clock=fields.add("clock", (1,), np.int64),
        recount=system.recount,
        recount_every=0 if adjacency.whole else RECOUNT_EVERY,
    )
    return many_chains.sweep(args) if system.wide else one_chain.sweep(args)

"""The sweep of one chain, with consecutive sites in the lanes.

It tries a window of sites at once, flips the first that accepts, and starts the next window after that one.
What it drew for the later sites is thrown away unseen, so this is exactly the sweep of one site at a time.
It suits few chains, and dense couplings, where a flip adds one row of a matrix to the fields.
"""

from typing import Any

import numpy as np

from fastmh.backend.kernel import kernel
from fastmh.core.accept import count
from fastmh.moves.single_site.graph.fast_accept import decide, flip_rise, rough_rate
from fastmh.moves.single_site.graph.many_chains import SweepArgs, recount_when_due
from fastmh.simd import any_set, first_set, lanewise, load, load_streams, store, store_streams
from fastmh.simd.value import Value
from fastmh.simd.vector import vector_bytes
from fastmh.systems.graph.adjacency import WINDOW
from fastmh.systems.graph.state import set_energy


@lanewise
def _rises(state: Any, first: Value) -> Value:
    """Of flipping each site of the window that starts here."""
    return flip_rise(state.spins.load(first, WINDOW) > 0, state.fields.load(first, WINDOW))


@kernel
def sweep(args: SweepArgs, steps: int) -> None:
    """Try each site in turn, a window at a time."""
    state, accept, streams, flipped = args.state, args.accept, load_streams(args.streams), 0
    spins, fields, rate = state.spins, state.fields, rough_rate(accept, _rises(state, 0))
    for _ in range(steps):
        site, risen = 0, 0.0
        while site < state.size:
            flip, streams = decide(accept, _rises(state, site), rate, streams)
            if not any_set(flip):
                site += WINDOW
                continue
            site += first_set(flip)
            if site >= state.size:
                break
            at = np.uint64(site)
            sign = -1 if spins[at] > 0 else 1
            spins[at] = args.both - spins[at]
            risen -= sign * fields[at]
            flipped += 1
            if state.dense:
                for i in range(0, fields.size, vector_bytes() // fields.itemsize):
                    field, push = load(fields, i), load(args.pushes, site * fields.size + i)
                    store(fields, i, field + push if sign > 0 else field - push)
            else:
                for bond in range(state.first[at], state.first[np.uint64(site + 1)]):
                    fields[state.neighbours[bond]] += sign * args.pushes[bond]
            site += 1
        state.level[0] += risen * state.gap
        recount_when_due(args)
    store_streams(args.streams, streams)
    count(accept.acceptance, flipped, steps * state.size)
    set_energy(state)

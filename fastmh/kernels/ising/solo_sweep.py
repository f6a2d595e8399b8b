"""The sweep over any graph for one chain, with consecutive sites in the lanes.

It tries a window of sites at once, flips the first that accepts, and starts the next window after that one.
What it drew for the later sites is thrown away unseen, so this is exactly the sweep of one site at a time.
It suits few chains, and dense couplings, where a flip adds one row of a matrix to the fields.
"""

from typing import Any

import numpy as np

from fastmh.backend.kernel import kernel
from fastmh.kernels.ising.deciding import decide, real, rough_rate
from fastmh.kernels.ising.graph_sweep import count_sweep
from fastmh.simd import (
    LANES,
    any_set,
    fma,
    lane_sum,
    lanewise,
    load,
    load_streams,
    select,
    splat,
    store,
    store_streams,
)

WINDOW = 32


@lanewise
def _window(array: Any, first: Any) -> Any:
    return array.load(first, WINDOW)


@lanewise
def _first_set(mask: Any) -> Any:
    bits = mask.view(np.uint32)
    return ((bits - 1) & ~bits).llvm("ctpop").astype(np.int64)


@kernel
def sweep(a: Any, steps: int) -> None:
    streams, flipped = load_streams(a.streams), 0
    a.rates[:] = a.beta[0] * (a.unit * a.gap)
    rough = rough_rate(_window(a.rates, 0), real(_window(a.fields, 0)))
    for _ in range(steps):
        site, spent = 0, 0.0
        while site < a.size:
            field = _window(a.fields, site)
            cost = real(select(_window(a.spins, site) > 0, field, -field))
            flip, streams = decide(cost, rough, streams, a.rates, a.spare, a.barker, a.exact)
            if not any_set(flip):
                site += WINDOW
                continue
            site += _first_set(flip)
            if site >= a.size:
                break
            at = np.uint64(site)
            sign = -1 if a.spins[at] > 0 else 1
            a.spins[at] = a.both - a.spins[at]
            spent -= sign * a.fields[at]
            flipped += 1
            if a.dense:
                width = a.fields.size
                for i in range(0, width, 64 // a.fields.itemsize):
                    field_part, push = load(a.fields, i), load(a.pushes, site * width + i)
                    store(a.fields, i, field_part + push if sign > 0 else field_part - push)
            else:
                for bond in range(a.first[at], a.first[np.uint64(site + 1)]):
                    a.fields[a.neighbours[bond]] += sign * a.pushes[bond]
            site += 1
        a.level[0] += spent * a.gap
        count_sweep(a)
    store_streams(a.streams, streams)
    a.accepted[0] += flipped
    a.proposed[0] += steps * a.size
    a.energy[0] = a.level[0] * a.unit + a.offset


@kernel
def recount(a: Any, n: int) -> None:
    """Set the fields and the energy from scratch."""
    level, width = 0.0, a.fields.size
    for site in range(a.size):
        field = a.h[site]
        if a.dense:
            # A row is padded with zeros, which cancel whatever lies beyond the last spin.
            total = splat(0.0)
            for i in range(0, a.size, LANES):
                total = fma(load(a.couplings, site * width + i), load(a.spins, i, np.float64), total)
            field += lane_sum(total)
        else:
            for bond in range(a.first[site], a.first[site + 1]):
                field += a.couplings[bond] * a.spins[a.neighbours[bond]]
        a.fields[site] = field
        level -= a.spins[site] * (field + a.h[site]) * 0.5
    a.level[0], a.energy[0] = level, level * a.unit + a.offset


@kernel
def magnetize(a: Any, n: int) -> None:
    total = 0
    for site in range(a.size):
        total += a.spins[site]
    a.magnetization[0] = total / a.size

"""The sweep over packed spins: 512 exact decisions per vector.

A site's chance of flipping depends only on its *class*: how many of its bonds are broken and, in a field, its
sign. The site picks the k-th binary digit of that chance with probability 2**-k, and flips if the digit is 1.
All sites do this at once for the first few digits. The few that are left draw a whole word each, and compare
it with the remaining digits. So the chances are exact, and no two sites share a random bit.
"""

from typing import Any

import numpy as np

from fastmh.core.accept import sweep_chance
from fastmh.backend.kernel import call, kernel
from fastmh.kernels.ising.neighbours import blend, broken_bonds, real_sites
from fastmh.backend.threads import spread
from fastmh.core.chains import count, load_chains, store_chains, total
from fastmh.simd import (
    LANES,
    any_set,
    convert,
    count_bits,
    elementary,
    lanewise,
    load,
    load_streams,
    next_bits,
    splat,
    store,
    store_streams,
)
from fastmh.simd.value import select

DIGITS = 9


@lanewise
def _tabulate(table: Any, costs: Any, beta: Any, rule: Any) -> None:
    """Fill (class, DIGITS + 1, word) with a mask for each digit, then the other digits.

    Each class is kept as its exclusive or with the one before.
    """
    before = [0] * (DIGITS + 1)
    for index, cost in enumerate(costs):
        chance = sweep_chance(beta * cost, rule)
        scaled = select(chance < 1.0, chance, 1 - 2.0**-53) * 2.0**DIGITS
        leading = elementary.floor(scaled)
        words = [-((leading.astype(np.uint64) >> digit) & 1) for digit in reversed(range(DIGITS))]
        words.append(((scaled - leading) * 2.0**64).astype(np.uint64))
        for digit, word in enumerate(words):
            table.store((index * (DIGITS + 1) + digit) * LANES, word ^ before[digit])
        before = words


@lanewise
def _classes(spins: Any, broken: Any, costs: Any) -> Any:
    """For each class after the first, the sites that are in it or in a later one."""
    at_least: list[Any] = []
    for bond in broken:
        one_more = [bond, *(sites & bond for sites in at_least)]
        at_least = [*(old | new for old, new in zip(at_least, one_more, strict=False)), one_more[-1]]
    if len(costs) <= len(broken) + 1:
        return tuple(at_least[: len(costs) - 1])
    return (*(sites | spins for sites in at_least), spins, *(sites & spins for sites in at_least))


def _entries(table: Any, classes: Any, digit: int) -> list[Any]:
    return [table.load((index * (DIGITS + 1) + digit) * LANES, LANES) for index in range(len(classes) + 1)]


@lanewise
def _pick_digits(table: Any, classes: Any, sites: Any, streams: Any, spare: Any) -> Any:
    """The sites that flip, and those still undecided. Two streams take turns, so neither is waited for."""
    flips = sites
    for digit in range(DIGITS):
        value, *changes = _entries(table, classes, digit)
        for members, change in zip(classes, changes, strict=True):
            value = value ^ (members & change)
        flips = blend(sites, value, flips)
        bits, advanced = next_bits(streams)
        sites, streams, spare = sites & bits, spare, advanced
    return flips & ~sites, sites, streams, spare


@lanewise
def _decide_one(table: Any, classes: Any, flips: Any, undecided: Any, streams: Any) -> Any:
    """Decide the lowest undecided site of each word."""
    site = undecided & -undecided
    chance, *changes = _entries(table, classes, DIGITS)
    for members, change in zip(classes, changes, strict=True):
        chance = select((members & site) != 0, chance ^ change, chance)
    bits, streams = next_bits(streams)
    return select(bits < chance, flips | site, flips), undecided ^ site, streams


@kernel
def sweep_strip(a: Any, n: int) -> None:
    """Sweep strip n once or, if there is only one strip, that one n times."""
    strip, repeats = (0, n) if a.strips.size == 2 else (n, 1)
    streams, spare = load_streams(a.streams[strip, 0]), load_streams(a.streams[strip, 1])
    flipped = splat(np.uint64(0))
    for _ in range(repeats):
        for row in range(a.strips[strip], a.strips[strip + 1]):
            # Even places, then odd ones, so that an update need not wait for the one before.
            for parity in range(2):
                for x in range(parity, a.length, 2):
                    i = (row * a.length + x) * LANES
                    spins, sites = load(a.spins, i), real_sites(a.geometry, a.rows, row, x, a.used)
                    broken = broken_bonds(a.spins, a.signs, a.geometry, a.rows, row, x)
                    classes = _classes(spins, broken, a.costs)
                    flips, undecided, streams, spare = _pick_digits(a.table, classes, sites, streams, spare)
                    while True:
                        flips, undecided, streams = _decide_one(a.table, classes, flips, undecided, streams)
                        if not any_set(undecided):
                            break
                    store(a.spins, i, spins ^ flips)
                    flipped += count_bits(flips)
    store_streams(a.streams[strip, 0], streams)
    store_streams(a.streams[strip, 1], spare)
    store(a.flipped, strip * LANES, load(a.flipped, strip * LANES) + convert(flipped, np.int64))


@kernel
def sweep(a: Any, steps: int) -> None:
    beta = load_chains(a.beta, 0, a.wide)
    if any_set(beta != load(a.tabulated, 0)):
        _tabulate(a.table, a.costs, beta, a.rule)
        store(a.tabulated, 0, beta)
    call(a.sweep_strips, steps)
    for i in range(0, a.flipped.size, LANES):
        count(a.accepted, total(load(a.flipped, i), a.wide), a.wide)
        store(a.flipped, i, splat(0))
    count(a.proposed, splat(steps * a.size), a.wide)


@lanewise
def _count_upward(broken: Any, sites: Any) -> Any:
    return sum(count_bits(bond & sites) for bond in broken[: len(broken) // 2])


@kernel
def count_strip(a: Any, strip: int) -> None:
    broken = ups = splat(np.uint64(0))
    for row in range(a.strips[strip], a.strips[strip + 1]):
        for x in range(a.length):
            sites = real_sites(a.geometry, a.rows, row, x, a.used)
            broken += _count_upward(broken_bonds(a.spins, a.signs, a.geometry, a.rows, row, x), sites)
            ups += count_bits(load(a.spins, (row * a.length + x) * LANES) & sites)
    store(a.counts, 2 * strip * LANES, broken)
    store(a.counts, (2 * strip + 1) * LANES, ups)


@kernel
def measure(a: Any, n: int) -> None:
    spread(a.team, a.count_strip, a.outcomes)
    broken = ups = splat(0.0)
    for i in range(0, a.counts.size, 2 * LANES):
        broken += load(a.counts, i)
        ups += load(a.counts, i + LANES)
    moment = 2.0 * total(ups, a.wide) - a.size
    energy = a.coupling * (2.0 * total(broken, a.wide) - a.bonds) - a.field * moment
    store_chains(a.energy, 0, energy, a.wide)
    store_chains(a.magnetization, 0, moment / a.size, a.wide)

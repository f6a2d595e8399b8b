"""The ordered sweep of packed spins: 512 exact decisions per vector.

A site's chance of flipping depends only on its *class*: how many of its bonds are broken and, in a field, its
sign. The site picks the k-th binary digit of that chance with probability 2**-k, and flips if the digit is 1.
All sites do this at once for the first few digits. The few that are left draw a whole word each, and compare
it with the remaining digits. So the chances are exact, and no two sites share a random bit.
"""

from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Streams
from fastmh.backend.in_turn import in_turn
from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.core.accept import Acceptance, Rule, sweep_chance
from fastmh.core.chains import load_chains
from fastmh.core.mover import Mover
from fastmh.core.partition import in_parts
from fastmh.core.sums import counting
from fastmh.simd import (
    any_set,
    count_bits,
    elementary,
    lanewise,
    load,
    load_streams,
    next_bits,
    store,
    store_streams,
    width,
)
from fastmh.simd.value import Value, select
from fastmh.systems.bits.neighbours import (
    PackedLattice,
    broken_bonds,
    columns_of,
    real_sites,
    rows_of,
    select_bits,
)
from fastmh.systems.bits.system import Bits

# Each digit costs a random vector, and halves the sites that are left: these leave about one in a vector.
DIGITS = 9


class Chances(Args):
    """The chance that a site of each class flips."""

    rises: tuple[float, ...]  # in energy
    # (class, DIGITS + 1, word): a word of zeros or of ones for each leading digit, then the other digits. A
    # class holds its exclusive or with the one before, so a site's entry is built up class by class.
    table: Array
    beta: Array  # the one that the table is for

    def entries(self: Any, digit: int) -> list[Value]:
        firsts = range(digit, len(self.rises) * (DIGITS + 1), DIGITS + 1)
        return [self.table.load(first * width(), width()) for first in firsts]


@lanewise
def _tabulate(chances: Any, acceptance: Any, beta: Value) -> None:
    """Fill the table of chances for this beta."""
    chances.beta.store(0, beta)
    before: list[Any] = [0] * (DIGITS + 1)
    for index, rise in enumerate(chances.rises):
        chance = sweep_chance(acceptance, beta, rise)
        scaled = select(chance < 1.0, chance, 1 - 2.0**-53) * 2.0**DIGITS
        leading = elementary.floor(scaled)
        words = [-((leading.astype(np.uint64) >> digit) & 1) for digit in reversed(range(DIGITS))]
        words.append(((scaled - leading) * 2.0**64).astype(np.uint64))
        for digit, word in enumerate(words):
            chances.table.store((index * (DIGITS + 1) + digit) * width(), word ^ before[digit])
        before = words


@lanewise
def _classes(chances: Any, spins: Value, broken: tuple[Value, ...]) -> tuple[Value, ...]:
    """For each class after the first, the sites that are in it or in a later one."""
    at_least: list[Value] = []  # the sites with at least 1, 2, ... broken bonds
    for bond in broken:
        one_more = [bond, *(sites & bond for sites in at_least)]
        at_least = [*(old | new for old, new in zip(at_least, one_more, strict=False)), one_more[-1]]
    if len(chances.rises) <= len(broken) + 1:
        return tuple(at_least[: len(chances.rises) - 1])
    return (*(sites | spins for sites in at_least), spins, *(sites & spins for sites in at_least))


@lanewise
def _pick_digits(chances: Any, classes: Any, sites: Value, streams: Streams, spare: Streams) -> Any:
    """The sites that flip, and those still undecided. Two streams take turns, so neither is waited for."""
    flips = sites
    for digit in range(DIGITS):
        value, *changes = chances.entries(digit)
        for members, change in zip(classes, changes, strict=True):
            value = value ^ (members & change)
        flips = select_bits(sites, value, flips)
        bits, advanced = next_bits(streams)
        sites, streams, spare = sites & bits, spare, advanced
    return flips & ~sites, sites, streams, spare


@lanewise
def _decide_one(chances: Any, classes: Any, flips: Value, undecided: Value, streams: Streams) -> Any:
    """Decide the lowest undecided site of each word."""
    site = undecided & -undecided
    chance, *changes = chances.entries(DIGITS)
    for members, change in zip(classes, changes, strict=True):
        chance = select((members & site) != 0, chance ^ change, chance)
    bits, streams = next_bits(streams)
    return select(bits < chance, flips | site, flips), undecided ^ site, streams


class PatchArgs(Args):
    lattice: PackedLattice
    chances: Chances
    streams: Array  # two for each part
    flipped: Array  # (part, word)


@kernel
def _sweep_patch(args: PatchArgs, patch: int) -> None:
    """Try every site of one patch."""
    lattice, chances, part = args.lattice, args.chances, patch % args.streams.shape[0]
    streams, spare = load_streams(args.streams[part, 0]), load_streams(args.streams[part, 1])
    flipped, (left, right) = load(args.flipped, part * width()), columns_of(lattice, patch)
    for row in rows_of(lattice, patch):
        first = lattice.rows[row, -1]
        # Even places, then odd ones, so that an update need not wait for the one before.
        for parity in range(2):
            for x in range(left + parity, right, 2):
                i = (first + x) * width()
                spins, sites = load(lattice.spins, i), real_sites(lattice, row, x)
                classes = _classes(chances, spins, broken_bonds(lattice, row, x, first + x))
                flips, undecided, streams, spare = _pick_digits(chances, classes, sites, streams, spare)
                while True:
                    flips, undecided, streams = _decide_one(chances, classes, flips, undecided, streams)
                    if not any_set(undecided):
                        break
                store(lattice.spins, i, spins ^ flips)
                flipped += count_bits(flips)
    store_streams(args.streams[part, 0], streams)
    store_streams(args.streams[part, 1], spare)
    store(args.flipped, part * width(), flipped)


class TableArgs(Args):
    acceptance: Acceptance
    chances: Chances


@kernel
def _update_chances(args: TableArgs, _: int) -> None:
    """Tabulate the chances again, if beta has changed."""
    beta = load_chains(args.acceptance.beta, 0, args.acceptance.wide)
    if any_set(beta != load(args.chances.beta, 0)):
        _tabulate(args.chances, args.acceptance, beta)


def _class_rises(system: Bits, rule: Rule) -> tuple[float, ...]:
    """The rise in energy with 0, 1, ... broken bonds; in a field, for a spin of -1 and then of 1."""
    axes = len(system.tiling.shape)
    rises = 4 * system.coupling * np.arange(axes, -axes - 1, -1)
    if system.field:
        rises = np.concatenate([rises - 2 * system.field, rises + 2 * system.field])
    elif rule == Rule.METROPOLIS:
        rises = rises[: axes + 1]  # the rest go downhill, and are as likely as the last
    return tuple(rises.tolist())


def bind(system: Bits, mover: Mover) -> Routine:
    fields, problem, rises = mover.fields, system.problem, _class_rises(system, mover.rule)
    shapes = {"table": ((len(rises), DIGITS + 1, width()), np.uint64), "beta": ((width(),), float)}
    # At one temperature a GPU has the chances compiled in, which makes it a third quicker.
    fixed = problem.card and len(problem.temperatures) == 1 and not problem.annealing
    arrays = {
        name: np.zeros(*each) if fixed else fields.add(f"chances/{name}", *each)
        for name, each in shapes.items()
    }
    chances = Chances(rises=rises, **arrays)
    update = _update_chances(TableArgs(acceptance=mover.acceptance, chances=chances))
    if fixed:
        update()
    flipped = fields.scratch((system.parts, width()), np.uint64)
    streams = fields.streams(shape=(system.parts, 2))
    patch = _sweep_patch(PatchArgs(lattice=system.lattice, chances=chances, streams=streams, flipped=flipped))
    sweeps = in_parts(fields, problem.team, patch, system.parts, system.patches.phases)
    return in_turn(
        [*([] if fixed else [update]), sweeps, *counting(fields, mover.acceptance, flipped, system.size)]
    )

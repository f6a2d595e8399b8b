"""Attempts at random sites or bonds of a spin model, which are drawn ahead."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static, Streams
from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.core.mover import Mover
from fastmh.core.random import Draws, RandomBuffer, random_buffer
from fastmh.simd import gather, lanewise, next_bits, width
from fastmh.simd.hints import prefetch
from fastmh.simd.random import pick
from fastmh.simd.value import Value
from fastmh.systems.sites.neighbours import Tables, links_of, neighbour_of
from fastmh.systems.sites.system import Sites

# The attempts that are drawn at a time. All that they read should stay in the fastest cache.
BATCH = 64
# A lattice of fewer packs is in the cache anyway.
CACHED_PACKS = 4096


class Candidates(Draws):
    """A random one of the `count` rows of `positions`, and then `words` times 64 random bits."""

    positions: Array
    count: int
    ends: Static[int]  # the positions in a row
    words: Static[int]

    def draw(self, streams: Streams) -> tuple[Sequence[Value], Streams]:
        bits, streams = next_bits(streams)
        row = pick(bits, self.count) * self.ends
        columns = [gather(self.positions, row + end) for end in range(self.ends)]  # type: ignore[arg-type]
        for _ in range(self.words):
            bits, streams = next_bits(streams)
            columns.append(bits)
        return columns, streams


class PrefetchArgs(Args):
    tables: Tables
    positions: tuple[Array, ...]


@lanewise
def _prefetch_spin(components: Any, position: Value) -> None:
    for component in components:
        prefetch(component, position)


@kernel
def _prefetch(args: PrefetchArgs, _: int) -> None:
    """Ask for the spins and their links, then their neighbours' positions, and then those spins.

    Each address depends on the one before, but the attempts of a batch can all wait for memory at once.
    """
    tables = args.tables
    for stage in range(3):
        for end in range(len(args.positions)):
            for index in range(BATCH):
                position = np.int64(args.positions[end][index])
                if stage == 0:
                    prefetch(tables.links, 2 * (position // width()))
                    _prefetch_spin(tables.spins, position)
                    continue
                first, _, last = links_of(tables, position // width())
                for link in range(first, last):
                    if stage == 1:
                        prefetch(tables.neighbours, link if tables.wide else link * width())
                    else:
                        _prefetch_spin(tables.spins, neighbour_of(tables, position, link)[0])


def random_sites(
    system: Sites, mover: Mover, sites: np.ndarray | None, words: int, may_cycle: bool
) -> RandomBuffer:
    """A buffer of `Candidates`, from the rows of `sites` or else from all single sites."""
    positions: np.ndarray = system.arrangement.positions
    positions = positions.reshape(-1, 1) if sites is None else positions[sites]
    count, ends = positions.shape

    def prefetching(columns: tuple[Array, ...]) -> Routine | None:
        large = system.arrangement.packs > CACHED_PACKS and not system.problem.card
        return (
            _prefetch(PrefetchArgs(tables=system.scalar_tables, positions=columns[:ends])) if large else None
        )

    draws = Candidates(positions=positions, count=count, ends=ends, words=words)
    dtypes = [np.uint32] * ends + [np.uint64] * words
    return random_buffer(
        mover.fields, mover.rule, draws, dtypes, size=BATCH, may_cycle=may_cycle, then=prefetching
    )

"""The order in which sites are stored, and their tables of neighbours.

Sites are coloured so that no bond joins two of one colour, and sorted by colour and number of bonds. A *pack*
is one vector of spins: a single site of eight chains, or eight like sites of one chain. A *position* is the
index of a spin in its block, so position // 8 is its pack in both cases. A pack has a *link* for each bond of
its sites: first those that start there, then those that end there.
"""

import functools
import weakref

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import kernel
from fastmh.core.partition import part_count
from fastmh.lattices import Lattice
from fastmh.memory import require_memory
from fastmh.simd import width

# The fewest sites of one colour that pay for giving a thread a part, and the most parts of a lattice.
PART_SITES, MOST_PARTS = 2**13, 64
# A GPU's thread takes this many packs of a colour, which outweighs loading its random streams. With few
# parts, one thread does better to make many sweeps of a whole lattice in a single launch.
GPU_PART_PACKS, FEWEST_GPU_PARTS = 8, 32
BUILDING_BYTES = 40  # for each site and each end of a bond


class ColouringArgs(Args):
    ends: Array  # the two sites of each bond in turn
    first: Array  # where each site's outgoing bonds, and then its incoming ones, start in the next two
    others: Array
    bonds: Array
    free: Array  # the next free place in each of those runs
    colours: Array
    seen_by: Array  # for each colour, the last site that had a neighbour of it


@kernel
def _list_and_colour(args: ColouringArgs, _: int) -> None:
    """List each site's neighbours, and give it the lowest colour that no earlier neighbour has."""
    for end in range(args.ends.size):
        row = 2 * args.ends[end] + end % 2
        args.others[args.free[row]], args.bonds[args.free[row]] = args.ends[end ^ 1], end // 2
        args.free[row] += 1
    for site in range(args.colours.size):
        for entry in range(args.first[2 * site], args.first[2 * site + 2]):
            if args.others[entry] < site:
                args.seen_by[args.colours[args.others[entry]]] = site
        while args.seen_by[args.colours[site]] == site:
            args.colours[site] += 1


class Colouring:
    """Each site's neighbours, and the sites in sorted order, in runs of like ones."""

    def __init__(self, lattice: Lattice) -> None:
        self.size, ends = lattice.size, 2 * lattice.n_bonds
        what = f"the neighbour tables of {lattice!r}"
        require_memory(BUILDING_BYTES * (self.size + ends), what, "use a smaller lattice")
        if max(ends, self.size) * width() >= 2**32:
            raise ValueError(f"{lattice!r} is too large for this model and move, which take 2**28 bonds")
        bonds = lattice.bonds
        counts = np.stack([np.bincount(end, minlength=self.size) for end in bonds.T], axis=1)
        self.counts, self.first = counts.astype(np.int32), np.zeros(2 * self.size + 1, np.int32)
        np.cumsum(counts, out=self.first[1:])
        self.others, self.bonds = np.empty((2, ends), np.int32)
        self.colours = np.zeros(self.size, np.int32)
        args = ColouringArgs(
            ends=np.array(bonds, np.int32).reshape(-1),
            first=self.first,
            free=self.first.copy(),
            others=self.others,
            bonds=self.bonds,
            colours=self.colours,
            seen_by=np.full(self.size + 1, -1, np.int32),
        )
        _list_and_colour(args)()
        keys = np.ravel_multi_index((self.colours, *counts.T), (self.size, *(counts.max(0) + 1)))
        self.order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable").astype(np.int32)
        self.runs = np.unique(keys, return_counts=True)[1]
        self.arrangement = functools.cache(functools.partial(Arrangement, weakref.proxy(self)))

    @property
    def fill(self) -> float:
        """The share of the lanes that one chain's sites would fill."""
        return self.size / int((-(-self.runs // width())).sum() * width())


_colourings: weakref.WeakKeyDictionary[Lattice, Colouring] = weakref.WeakKeyDictionary()


def colouring_of(lattice: Lattice) -> Colouring:
    """The lattice's colouring, which is worked out once and kept for later runs."""
    if lattice not in _colourings:
        _colourings[lattice] = Colouring(lattice)
    return _colourings[lattice]


def _ranks(lengths: np.ndarray) -> np.ndarray:
    """0, 1, ..., length - 1 for each length in turn."""
    return (np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)).astype(np.int32)


class Arrangement:
    """Packs of `per_pack` sites, `spacing` positions apart. One that is not full repeats its last site."""

    def __init__(self, colouring: Colouring, per_pack: int, spacing: int) -> None:
        runs = colouring.runs
        per_run = -(-runs // per_pack)
        rank = _ranks(per_run) * per_pack
        filled = np.minimum(np.repeat(runs, per_run) - rank, per_pack)
        offsets = np.minimum(np.arange(per_pack), filled[:, None] - 1)
        self.sites = colouring.order[(np.cumsum(filled) - filled)[:, None] + offsets]  # (pack, per_pack)
        self.packs, self.filled = len(filled), filled.astype(np.uint8)
        self.positions = np.empty(colouring.size, np.uint32)
        self.positions[colouring.order] = np.flatnonzero(np.arange(per_pack) < filled[:, None]) * spacing

        leaders = self.sites[:, 0]
        counts = colouring.counts[leaders]
        # A pack's links run from links[2p] through links[2p + 1] to links[2p + 2].
        self.links = np.concatenate([[0], np.cumsum(counts)]).astype(np.uint32)
        degrees = counts.sum(1)
        self.most_links = int(degrees.max())
        entries = np.repeat(colouring.first[2 * self.sites], degrees, axis=0) + _ranks(degrees)[:, None]
        self.bonds = colouring.bonds[entries]  # (link, per_pack)
        self.neighbours = self.positions[colouring.others[entries]]
        # Where a link's neighbours lie side by side, one load fetches them.
        adjacent = (self.neighbours - self.neighbours[:, :1] == np.arange(per_pack, dtype=np.uint32)).all(1)
        self.adjacent = np.where(adjacent, self.neighbours[:, 0].astype(np.int32), np.int32(-1))
        self._colour_starts = np.unique(colouring.colours[leaders], return_index=True)[1]

    def parts(self, on_card: bool) -> int:
        """How many threads could share the lattice; it must not depend on how many there are."""
        if on_card:
            parts = part_count(self.packs / (GPU_PART_PACKS * len(self._colour_starts)), 2**22)
            return parts if parts >= FEWEST_GPU_PARTS else 1
        return part_count(self.packs * width() // (PART_SITES * len(self._colour_starts[:4])), MOST_PARTS)

    def phases(self, parts: int) -> np.ndarray:
        """The packs at which phases start and end. Threads meet after each colour."""
        return np.append(self._colour_starts if parts > 1 else [0], self.packs)

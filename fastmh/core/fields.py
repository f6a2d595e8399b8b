"""The one allocator of a run's arrays and random streams."""

import copy
import enum
import hashlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastmh.backend.cuda.card import require_room_with
from fastmh.backend.cuda.memory import allocation_of
from fastmh.backend.table import Blocked
from fastmh.core.slots import Slots
from fastmh.inputs import pieces
from fastmh.many_chains import MANY_CHAINS
from fastmh.simd import width
from fastmh.simd.random import STREAM_WORDS, seed_streams
from fastmh.simd.vector import CACHE_LINE, aligned_zeros, vector_bytes

# A block's small arrays share two pages that no other block, and so no other thread, writes to.
ARENA_BYTES = 8192
# The blocks of many chains are set up about this many numbers at a time.
BATCH = 2**17


class Role(enum.Enum):
    """STATE and DERIVED arrays move between slots in a swap, so their last axis must be the lane."""

    STATE = "defines the state"
    DERIVED = "follows from the state: a cached energy, local fields"
    OWN = "stays with the slot: random streams, tuned scales, counts"
    SCRATCH = "means nothing between steps, and is not saved"


def _mixed(words: np.ndarray) -> np.ndarray:
    """SplitMix64's scrambler (Steele, Lea and Flood, 2014): each bit changes half of the result."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words = (words ^ (words >> np.uint64(shift))) * np.uint64(factor)
    return words ^ (words >> np.uint64(31))


class Fields:
    """Named arrays whose first axis runs over this rank's blocks. A checkpoint is all but the scratch."""

    def __init__(self, slots: Slots, seed: str) -> None:
        self.slots, self.lanes, self.seed, self.prefix = slots, slots.lanes, seed, ""
        self.arrays: dict[str, Blocked] = {}
        self.roles: dict[str, Role] = {}
        self.tallies: dict[str, Blocked] = {}
        # For each array from `add_apart`: its rows on the ranks before this one, and the most on any rank.
        self._apart: dict[str, tuple[int, int]] = {}
        self.flags: list[Blocked] = []
        self.by_temperature: set[Any] = set()  # on a GPU: the allocations that `set_by_temperature` fills
        self._listed: set[Role] = set()
        self._arena = [np.empty((0, 0), np.uint8)]  # what is left of it; in a list, which `within` shares

    def within(self, folder: str) -> "Fields":
        """The same allocator, which puts "folder/" before each name."""
        inner = copy.copy(self)
        inner.prefix = f"{self.prefix}{folder}/"
        return inner

    def add(self, name: str, shape: tuple[int, ...], dtype: Any = float, role: Role = Role.OWN) -> Blocked:
        """Zeros of this shape for every block, each starting on a cache line."""
        name = self._new_name(name, role)
        size = math.prod(shape) * np.dtype(dtype).itemsize
        padded = -(-size // CACHE_LINE) * CACHE_LINE
        if self.slots.card:
            # Each array is by itself, so that reading one on the host does not fetch others from the card.
            memory = self._zeros((self.slots.blocks, size + -size % vector_bytes()), np.uint8)
        elif padded > ARENA_BYTES // 2:
            memory = self._aligned(padded)
        else:
            if self._arena[0].shape[1] < padded + 2 * CACHE_LINE:
                self._arena[0] = self._aligned(ARENA_BYTES)
            memory, self._arena[0] = self._arena[0], self._arena[0][:, padded:]
        array = memory[:, :size].view(dtype).reshape(self.slots.blocks, *shape).view(Blocked)
        self.arrays[name], self.roles[name] = array, role
        return array

    def _new_name(self, name: str, role: Role) -> str:
        name = self.prefix + name
        if name in self.arrays or role in self._listed:
            raise KeyError(f"the array {name!r} exists already, or comes too late to be saved and swapped")
        return name

    def add_apart(self, name: str, shape: tuple[int, ...], dtype: Any, chains: int = 0) -> np.ndarray:
        """Zeros that belong to no block, so that every block's kernels see all of them.

        With `chains`, there is a row of this shape for each slot of so many first chains, in the order of the
        blocks, and they are saved. Without, they are scratch.
        """
        slots, role = self.slots, Role.OWN if chains else Role.SCRATCH
        name = self._new_name(name, role)
        if chains:
            shape = (len(slots.first_chains(chains)[0]), *shape)
            most = min(min(chains, slots.chains) * slots.temperatures, slots.most_blocks * self.lanes)
            self._apart[name] = slots.on_earlier_ranks(chains), most
        array: Any = self._zeros(shape, dtype, "tuning the moves")
        self.arrays[name], self.roles[name] = array, role
        return array

    def of_block(self, block: int) -> dict[str, np.ndarray]:
        """Views of one block's arrays, with a first axis of length 1."""
        blocked = {name: array for name, array in self.arrays.items() if isinstance(array, Blocked)}
        return {name: np.asarray(array)[block : block + 1] for name, array in blocked.items()}

    def share_of(self, name: str, whole: np.ndarray) -> np.ndarray:
        """This rank's part of a saved array, which holds those of all ranks one after another."""
        if name in self._apart:
            return whole[self._apart[name][0] :][: len(self.arrays[name])]
        return whole[self.slots.block_numbers[0] :][: self.slots.blocks]

    def most_bytes(self, name: str) -> int:
        """The size of a saved array on the rank that has most of it, or a little more."""
        array, rows = (
            self.arrays[name],
            self._apart[name][1] if name in self._apart else self.slots.most_blocks,
        )
        return rows * math.prod(array.shape[1:]) * array.itemsize

    def _aligned(self, size: int) -> np.ndarray:
        # Caches fetch lines in pairs, so two spare ones keep the blocks of different threads apart.
        return self._zeros((self.slots.blocks, size + 2 * CACHE_LINE), np.uint8)

    def _zeros(self, shape: tuple[int, ...], dtype: Any, what: str = "") -> np.ndarray:
        card, size = self.slots.card, math.prod(shape) * np.dtype(dtype).itemsize
        what = what or f"the states of {self.slots.chains} chains"
        require_room_with(card, size, what, "use fewer chains or a smaller system")
        return card.zeros(shape, dtype) if card else aligned_zeros(shape, dtype)

    def flag(self, name: str) -> Blocked:
        """An integer that is the same in all blocks, and that tuning seldom changes. A GPU compiles it in."""
        self.flags.append(self.add(name, (1,), np.int64))
        return self.flags[-1]

    def scratch(self, shape: tuple[int, ...], dtype: Any = float) -> Blocked:
        return self.add(f"scratch{len(self.arrays)}", shape, dtype, Role.SCRATCH)

    def strict(self, lanes: int) -> np.ndarray:
        """(block, lane): where a user's function may raise. The lanes of a narrow block are all alike."""
        return np.broadcast_to(self.slots.shown, (self.slots.blocks, lanes))

    def tally(self, name: str, dtype: Any = np.int64, shape: tuple[int, ...] = ()) -> Blocked:
        """A running total for each slot, whose increases tuners and results see."""
        tally = self.tallies[self.prefix + name] = self.add(name, (*shape, self.lanes), dtype)
        return tally

    def with_role(self, *roles: Role) -> dict[str, Blocked]:
        """The arrays of these roles. No more can be added, since the caller would never hear of them."""
        self._listed.update(set(roles) - {Role.SCRATCH})
        return {name: array for name, array in self.arrays.items() if self.roles[name] in roles}

    def _keys(self, name: str) -> np.ndarray:
        text = f"{self.seed} {self.prefix}{name}"
        return np.frombuffer(hashlib.blake2b(text.encode(), digest_size=48).digest(), "<u8").reshape(2, 3, 1)

    def stream_words(self, name: str, shape: tuple[int, ...] = (), lanes: int = 0) -> np.ndarray:
        """(block, *shape, 4, lanes): the states of independent random streams, by default a vector of them.

        Each follows from the seed, the name and the slot that it serves, and not from what was allocated
        before. Unless there is a lane for each slot, they all belong to the block's first.
        """
        lanes = lanes or width()
        own, slots = lanes == self.lanes, self.slots
        # Some kernels share out the numbers of all lanes, so each lane of padding gets a negative row.
        padding = ~(slots.block_numbers[:, None] * self.lanes + np.arange(self.lanes))
        rows = np.where(slots.live, slots.row, padding)[:, None, None, : lanes if own else 1].view(np.uint64)
        count = math.prod(shape)
        places = np.arange(count * (1 if own else lanes), dtype=np.uint64).reshape(count, 1, -1)
        (first, second), odd = self._keys(name), np.uint64(0x9E3779B97F4A7C15)
        salts, streams = (
            _mixed(second + places * odd),
            np.empty((len(rows), count, STREAM_WORDS, lanes), np.uint64),
        )
        for piece in pieces(len(rows), count * lanes):
            # With the word first, NumPy's loops are long however few the lanes are.
            seeds = np.moveaxis(_mixed(first[:, :, None, None] + rows[piece, 0] * odd), 0, 2) ^ salts
            words = _mixed(np.ascontiguousarray(np.moveaxis(seeds, 2, 0)).reshape(3, -1))
            streams[piece] = np.moveaxis(seed_streams(words).reshape(STREAM_WORDS, -1, count, lanes), 0, 2)
        return streams.reshape(-1, *shape, STREAM_WORDS, lanes)

    def streams(self, name: str = "streams", shape: tuple[int, ...] = (), lanes: int = 0) -> Blocked:
        """An array that holds `stream_words`, for `load_streams`."""
        streams = self.add(name, (*shape, STREAM_WORDS, lanes or width()), np.uint64)
        streams[...] = self.stream_words(name, shape, lanes)
        return streams

    def generator(self, name: str, block: int) -> np.random.Generator:
        """Random numbers for setting up a block, such as for its starts."""
        return self._generator(name, self.slots.row[block, 0])

    def _generator(self, name: str, number: int) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64([*self._keys(name).ravel().tolist(), int(number)]))

    def batches(self, name: str, size: int) -> Iterator[tuple[slice, np.random.Generator, int]]:
        """For setting up blocks of `size` numbers each: some of them, a generator, and the blocks to skip.

        The blocks of many chains share generators. A batch may begin on an earlier rank, whose numbers must
        then be drawn and dropped. Only a batch of one block has more than BATCH numbers.
        """
        slots = self.slots
        if slots.chains * slots.temperatures < MANY_CHAINS:
            yield from ((slice(at, at + 1), self.generator(name, at), 0) for at in range(slots.blocks))
            return
        count, first = max(1, BATCH // size), int(slots.block_numbers[0])
        for start in range(-(first % count), slots.blocks, count):
            blocks = slice(max(0, start), min(start + count, slots.blocks))
            yield blocks, self._generator(name, first + start), max(0, -start)

    def set_by_temperature(self, array: np.ndarray, values: np.ndarray) -> None:
        """Give each lane of `array` its temperature's entry of `values`."""
        self.by_temperature.add(allocation_of(array))
        self._set(array, np.asarray(values), self.slots.temperature)

    def set_by_chain(self, array: np.ndarray, values: np.ndarray) -> None:
        """Give each lane of `array` its chain's entry of `values`, or the only entry."""
        self._set(array, np.asarray(values), self.slots.chain % len(values))

    def _set(self, array: np.ndarray, values: np.ndarray, entries: np.ndarray) -> None:
        chosen = values[entries[:1] if len(values) == 1 else entries]
        array[...] = lanes_last(chosen).reshape(len(chosen), *array.shape[1:])


def lanes_last(values: np.ndarray) -> np.ndarray:
    """(block, lane, ...) as (block, ..., lane)."""
    return values.transpose(0, *range(2, values.ndim), 1)


def lanes_first(values: np.ndarray) -> np.ndarray:
    """(block, ..., lane) as (block, lane, ...)."""
    return values.transpose(0, -1, *range(1, values.ndim - 1))

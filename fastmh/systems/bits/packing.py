"""Between tiles of bits, and spins as users see them."""

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.core.every_block import on_every_block
from fastmh.core.fields import lanes_first
from fastmh.simd import convert, load, select, splat, store, width
from fastmh.simd.vector import for_gpu, vector_bytes
from fastmh.systems.bits.tiles import Tiling

# A huge lattice is unpacked this many sites at a time, so that it never takes a byte for every spin.
PIECE_SITES = 2**20
OVERRUN = 64  # unpacking writes whole vectors, so it may pass the end by this many bytes


class PackingArgs(Args):
    """A *line* is the sites along the lattice's last axis, which pass through several tiles."""

    words: Array
    spins: Array  # (site, lane), flat, as int8
    lines: Array  # (line, 2): the word and bit at which each starts
    tiles: Array  # (tile, 4): the first site, length, word and bit of each, counted from the line's start
    side: int  # the sites in a line
    wide: Static[bool]
    spare: Array  # room for a byte from each word of a row
    parts: int


@kernel
def _unpack(args: PackingArgs, part: int) -> None:
    """Set the spins of one part of the lines from their words, a site at a time."""
    lines, tiles = args.lines, args.tiles
    for line in range(part, lines.shape[0], args.parts):
        for tile in range(tiles.shape[0]):
            site, word = line * args.side + tiles[tile, 0], lines[line, 0] + tiles[tile, 2]
            bit = np.uint64(1) << np.uint64(lines[line, 1] + tiles[tile, 3])
            for x in range(tiles[tile, 1]):
                if args.wide:
                    ups = (load(args.words, word + x * width()) & bit) != 0
                    store(args.spins, (site + x) * width(), convert(ups, np.int8) * 2 - 1)
                else:
                    args.spins[site + x] = 1 if args.words[word + x * width()] & bit else -1


@kernel
def _unpack_narrow(args: PackingArgs, _: int) -> None:
    """Set one chain's spins. A line's tiles are consecutive bits, so a byte from each word serves eight."""
    lines, tiles, spare = args.lines, args.tiles, args.spare
    for line in range(lines.shape[0]):
        held = -1
        for tile in range(tiles.shape[0]):
            site, word = line * args.side + tiles[tile, 0], lines[line, 0] + tiles[tile, 2]
            length, bit = tiles[tile, 1], tiles[tile, 3]
            if word != held or bit & 7 == 0:
                held, shift = word, np.uint64(lines[line, 1] + (bit & -8))
                for x in range(length):
                    spare[np.uint64(x)] = args.words[np.uint64(word + x * width())] >> shift
            for x in range(0, length, vector_bytes()):
                ups = (load(spare, x) & (1 << (bit & 7))) != 0
                store(args.spins, site + x, convert(ups, np.int8) * 2 - 1)


@kernel
def _pack(args: PackingArgs, _: int) -> None:
    """Set the words from the spins. A bit is set for a positive spin."""
    lines, tiles, words = args.lines, args.tiles, args.words
    words[:] = 0
    for line in range(lines.shape[0]):
        for tile in range(tiles.shape[0]):
            site, word = line * args.side + tiles[tile, 0], lines[line, 0] + tiles[tile, 2]
            bit = np.uint64(1) << np.uint64(lines[line, 1] + tiles[tile, 3])
            for x in range(tiles[tile, 1]):
                at = word + x * width()
                if args.wide:
                    ups = load(args.spins, (site + x) * width(), np.int64) > 0
                    store(words, at, load(words, at) | select(ups, splat(bit), 0))
                elif args.spins[site + x] > 0:
                    words[at] |= bit


def _arguments(
    tiling: Tiling, words: np.ndarray, spins: np.ndarray, lines: slice, parts: int = 1
) -> PackingArgs:
    return PackingArgs(
        words=words,
        spins=spins,
        lines=tiling.lines[lines],
        tiles=tiling.line_tiles,
        side=tiling.shape[-1],
        wide=tiling.wide,
        parts=parts,
        spare=np.zeros_like(spins, np.uint8, shape=(*spins.shape[:-1], tiling.lengths[-1] + 3 * OVERRUN)),
    )


def unpacking(
    tiling: Tiling, words: np.ndarray, spins: np.ndarray, lines: slice = slice(None), parts: int = 1
) -> Routine:
    """A routine that fills part n of `spins` from these lines of `words`. It may write OVERRUN bytes more."""
    in_vectors = not tiling.wide and parts == 1 and not for_gpu()
    return (_unpack_narrow if in_vectors else _unpack)(_arguments(tiling, words, spins, lines, parts))


def packing(tiling: Tiling, words: np.ndarray, spins: np.ndarray) -> Routine:
    return _pack(_arguments(tiling, words, spins, slice(None)))


def batches_of(blocks: int, sites: int) -> list[slice]:
    """As many blocks at a time as make a piece, if each has so many sites."""
    step = max(1, PIECE_SITES // sites)
    return [slice(first, first + step) for first in range(0, blocks, step)]


def in_site_order(tiling: Tiling, words: Blocked, packed: np.ndarray) -> None:
    """Fill `packed`, (block, lane, byte), with `np.packbits` of the blocks' spins."""
    side, blocks = tiling.shape[-1], len(words)
    step = 8 * max(1, PIECE_SITES // (8 * side))
    for first in range(0, len(tiling.lines), step):
        count = min(step, len(tiling.lines) - first) * side * tiling.lanes
        spins = np.empty((blocks, count + OVERRUN), np.int8)
        on_every_block(unpacking(tiling, words, spins.view(Blocked), slice(first, first + step)), blocks)
        by_lane = np.ascontiguousarray(lanes_first(spins[:, :count].reshape(blocks, -1, tiling.lanes)))
        piece = np.packbits(by_lane > 0, axis=2)
        packed[..., first * side // 8 :][..., : piece.shape[2]] = piece

"""Between tiles of bits, and spins as users see them."""

from typing import Any

import numpy as np

from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.kernels.ising.tiles import Tiling
from fastmh.simd import LANES, convert, load, select, splat, store
from fastmh.simd.vector import VECTOR_BYTES

# A huge lattice is spelled out this many sites at a time.
PIECE_SITES = 2**20
OVERRUN = VECTOR_BYTES


@kernel
def _unpack_wide(a: Any, n: int) -> None:
    for line in range(a.lines.shape[0]):
        for piece in range(a.pieces.shape[0]):
            site, word = line * a.side + a.pieces[piece, 0], a.lines[line, 0]
            bit = np.uint64(1) << np.uint64(a.lines[line, 1] + a.pieces[piece, 3])
            for x in range(a.pieces[piece, 1]):
                ups = (load(a.words, word + x * LANES) & bit) != 0
                store(a.spins, (site + x) * LANES, convert(ups, np.int8) * 2 - 1)


@kernel
def _unpack_narrow(a: Any, n: int) -> None:
    """A line's tiles are consecutive bits, so a byte from each word serves eight of them."""
    for line in range(a.lines.shape[0]):
        held = -1
        for piece in range(a.pieces.shape[0]):
            site, word = line * a.side + a.pieces[piece, 0], a.lines[line, 0] + a.pieces[piece, 2]
            length, bit = a.pieces[piece, 1], a.pieces[piece, 3]
            if word != held or bit & 7 == 0:
                held, shift = word, np.uint64(a.lines[line, 1] + (bit & -8))
                for x in range(length):
                    a.bytes[np.uint64(x)] = a.words[np.uint64(word + x * LANES)] >> shift
            for x in range(0, length, OVERRUN):
                store(a.spins, site + x, convert((load(a.bytes, x) & (1 << (bit & 7))) != 0, np.int8) * 2 - 1)


@kernel
def _pack(a: Any, n: int) -> None:
    a.words[:] = 0
    for line in range(a.lines.shape[0]):
        for piece in range(a.pieces.shape[0]):
            site, word = line * a.side + a.pieces[piece, 0], a.lines[line, 0] + a.pieces[piece, 2]
            bit = np.uint64(1) << np.uint64(a.lines[line, 1] + a.pieces[piece, 3])
            for x in range(a.pieces[piece, 1]):
                at = word + x * LANES
                if a.wide:
                    ups = load(a.spins, (site + x) * LANES, np.int64) > 0
                    store(a.words, at, load(a.words, at) | select(ups, splat(bit), 0))
                elif a.spins[site + x] > 0:
                    a.words[at] |= bit


def _arguments(tiling: Tiling, lines: slice = slice(None)) -> dict[str, Any]:
    return {"lines": tiling.lines[lines], "pieces": tiling.pieces, "side": tiling.shape[-1]}


def unpacking(tiling: Tiling, words: np.ndarray, spins: np.ndarray, lines: slice = slice(None)) -> Routine:
    """A routine that fills flat int8 `spins`, (site, lane), from flat `words`. It may write OVERRUN more."""
    if tiling.wide:
        return _unpack_wide(words=words, spins=spins, **_arguments(tiling, lines))
    spare = np.zeros_like(spins, shape=(*spins.shape[:-1], tiling.lengths[-1] + 3 * OVERRUN), dtype=np.uint8)
    return _unpack_narrow(words=words, spins=spins, bytes=spare, **_arguments(tiling, lines))


def packing(tiling: Tiling, words: np.ndarray, spins: np.ndarray) -> Routine:
    """The reverse of `unpacking`. A bit is set for a positive spin."""
    return _pack(words=words, spins=spins, wide=tiling.wide, **_arguments(tiling))


def in_site_order(tiling: Tiling, words: np.ndarray, packed: np.ndarray) -> None:
    """Fill `packed`, (lane, byte), with `np.packbits` of one block's spins."""
    side = tiling.shape[-1]
    step = 8 * max(1, PIECE_SITES // (8 * side))
    for first in range(0, len(tiling.lines), step):
        count = min(step, len(tiling.lines) - first) * side * tiling.lanes
        spins = np.empty(count + OVERRUN, np.int8)
        unpacking(tiling, words, spins, slice(first, first + step))()
        piece = np.packbits(np.ascontiguousarray(spins[:count].reshape(-1, tiling.lanes).T) > 0, axis=1)
        packed[:, first * side // 8 :][:, : piece.shape[1]] = piece

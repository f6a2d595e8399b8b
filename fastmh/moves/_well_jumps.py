"""Jumps between wells whose places are known. A run gains this move when scouts have found a few."""

import itertools
import math
from dataclasses import dataclass

import numpy as np

from fastmh.backend.args import Args, Array, Static, Streams, Vector
from fastmh.backend.routine import Routine
from fastmh.core.chains import anywhere, one_per_chain
from fastmh.core.mover import Mover
from fastmh.moves.base import Move
from fastmh.simd import inline, load, next_bits, select, splat, store, uniform, width
from fastmh.systems.vectors.system import Vectors

# In widths: only a state this near to a well's centre jumps from it. It lands as near to the other's, so
# detailed balance holds, and the function is not called in between.
NEAR = 6.0


@dataclass(eq=False)
class WellJumps(Move):
    """Carries a state to the like place in another well. Both arrays are (well, coordinate)."""

    centres: np.ndarray
    widths: np.ndarray

    runs_on_gpu = True

    def on_vectors(self, system: Vectors, mover: Mover) -> Routine:
        centres, widths = (np.full((len(self.centres), system.x.shape[1]), each) for each in (0.0, 1.0))
        for packed, values in ((centres, self.centres), (widths, self.widths)):
            system.shaped(packed)[...] = np.reshape(values, (-1, *system.shape, 1))
        system.wells = self.centres, self.widths
        args = JumpArgs(
            centres=centres,
            widths=widths,
            log_volumes=np.log(self.widths).sum(1),
            pairs=np.array(list(itertools.combinations(range(len(centres)), 2))),
            turn=mover.fields.add("turn", (1,), np.int64),
            wide=system.wide,
        )
        return system.whole_state(mover, _propose, args, far=True)


class JumpArgs(Args):
    centres: Array  # a row for each well, packed like the states
    widths: Array
    log_volumes: Array
    pairs: Array  # of wells, which are taken in a cycle
    turn: Array  # the place in that cycle
    wide: Static[bool]


@inline
def _propose(jump: JumpArgs, x: Array, y: Array, streams: Streams) -> tuple[Vector, Streams]:
    jump.turn[0] = (jump.turn[0] + 1) % len(jump.pairs)
    first, second = jump.pairs[jump.turn[0], 0], jump.pairs[jump.turn[0], 1]
    bits, streams = next_bits(streams)
    forward, far = one_per_chain(uniform(bits), jump.wide) < 0.5, splat(0) != 0
    for i in range(0, x.size, width()):
        centre, other = load(jump.centres[first], i), load(jump.centres[second], i)
        scale, other_scale = load(jump.widths[first], i), load(jump.widths[second], i)
        place = (load(x, i) - select(forward, centre, other)) / select(forward, scale, other_scale)
        far |= abs(place) > NEAR
        store(y, i, select(forward, other + place * other_scale, centre + place * scale))
    growth = splat(jump.log_volumes[second] - jump.log_volumes[first])
    return select(anywhere(far, jump.wide), -math.inf, select(forward, growth, -growth)), streams

"""One proposal from the matrix Q."""

from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.routine import Routine
from fastmh.core.mover import Mover
from fastmh.core.one_at_a_time import OneAtATime, one_at_a_time
from fastmh.core.random import Words, random_buffer
from fastmh.moves._matrix.alias import CELL, CUT, LOG_RATIO, STATE, alias_cells
from fastmh.moves.base import Move
from fastmh.simd import inline
from fastmh.simd.words import blend, wide_product
from fastmh.systems.finite import FiniteStates


class MatrixArgs(Args):
    state: Array
    energy: Array
    energies: Array  # of every state
    uniform: Static[bool]  # whether there is no matrix, and every state is proposed alike
    offsets: Array  # where each row's cells start
    # The alias cells, seen as each of their fields' types.
    words: Array
    numbers: Array
    halves: Array


@inline
def _propose(move: MatrixArgs, lane: int, attempt: int, columns: tuple[Array], at: int) -> Any:
    bits, x = columns[0][at], move.state[lane]
    if move.uniform:
        y, log_ratio = wide_product(bits, move.energies.size)[0], 0.0
    else:
        first = move.offsets[np.uint64(x)]
        place, rest = wide_product(bits, move.offsets[np.uint64(x + 1)] - first)
        cell = np.uint64(first) + place
        side = np.int64(rest >= move.words[cell, CUT])
        y, log_ratio = np.uint64(move.halves[cell, STATE + side]), move.numbers[cell, LOG_RATIO + side]
    return move.energies[y] - move.energies[np.uint64(x)], log_ratio, None, (x, np.int64(y))


@inline
def _settle(move: MatrixArgs, lane: int, accept: bool, change: tuple[int, int]) -> None:
    x = blend(accept, change[1], change[0])
    move.state[lane], move.energy[lane] = x, move.energies[np.uint64(x)]


class FromMatrix(Move):
    name = "Finite"

    def on_finite(self, system: FiniteStates, mover: Mover) -> Routine:
        model = system.model
        if pair := model.separated_pair:
            raise ValueError(
                f"the proposal is reducible: no path through allowed states leads from state {pair[0]} to "
                f"state {pair[1]}, so a chain cannot sample the target; add moves that join them"
            )
        uniform = model.proposal is None
        offsets, cells = (np.zeros(1, np.int64), np.zeros(1, CELL)) if uniform else alias_cells(model)
        move = MatrixArgs(
            state=system.state,
            energy=system.energy,
            energies=system.energies,
            uniform=uniform,
            offsets=offsets,
            words=cells[:, None].view(np.uint64),
            numbers=cells[:, None].view(float),
            halves=cells[:, None].view(np.uint32),
        )
        random = random_buffer(mover.fields, mover.rule, Words(), [np.uint64])
        return one_at_a_time(
            OneAtATime(
                acceptance=mover.acceptance, random=random, move=move, propose=_propose, settle=_settle
            )
        )

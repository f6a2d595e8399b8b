"""One proposal from the matrix Q."""

from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.core.accept import Acceptance, accepts, count
from fastmh.core.mover import Mover
from fastmh.core.random import RandomBuffer, Words, random_buffer, take
from fastmh.moves._matrix.alias import CELL, CUT, LOG_RATIO, STATE, alias_cells
from fastmh.moves.base import Move
from fastmh.simd import inline
from fastmh.simd.words import blend, wide_product
from fastmh.systems.finite import FiniteStates


class MatrixArgs(Args):
    acceptance: Acceptance
    random: RandomBuffer
    lanes: Static[int]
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
def _propose(args: MatrixArgs, x: int, bits: int) -> tuple[Any, float]:
    """A state from row x of the matrix, and the log_ratio."""
    if args.uniform:
        return wide_product(bits, args.energies.size)[0], 0.0
    first = args.offsets[np.uint64(x)]
    place, rest = wide_product(bits, args.offsets[np.uint64(x + 1)] - first)
    cell = np.uint64(first) + place
    side = np.int64(rest >= args.words[cell, CUT])
    return np.uint64(args.halves[cell, STATE + side]), args.numbers[cell, LOG_RATIO + side]


@kernel
def _steps(args: MatrixArgs, steps: int) -> None:
    """Move every chain of the block. With a large matrix, `one_at_a_time` would be a quarter slower."""
    acceptance, random, left = args.acceptance, args.random, args.random.left[0]
    for _ in range(steps):
        left = take(random, left, args.lanes)
        # The chains do not wait for one another's loads, so the processor overlaps them.
        for lane in range(args.lanes):
            at, x = np.uint64(left + lane), args.state[lane]
            y, log_ratio = _propose(args, x, random.columns[0][at])
            rise = args.energies[y] - args.energies[np.uint64(x)]
            accept = accepts(acceptance, acceptance.beta[lane], random.limits[at], rise, log_ratio)
            args.state[lane] = blend(accept, np.int64(y), x)
            count(acceptance, accept, 0, lane)
    random.left[0] = left
    for lane in range(args.lanes):
        args.energy[lane] = args.energies[np.uint64(args.state[lane])]
        count(acceptance, 0, steps, lane)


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
        args = MatrixArgs(
            acceptance=mover.acceptance,
            random=random_buffer(mover.fields, mover.rule, Words(), [np.uint64]),
            lanes=system.lanes,
            state=system.state,
            energy=system.energy,
            energies=system.energies,
            uniform=uniform,
            offsets=offsets,
            words=cells[:, None].view(np.uint64),
            numbers=cells[:, None].view(float),
            halves=cells[:, None].view(np.uint32),
        )
        return _steps(args)

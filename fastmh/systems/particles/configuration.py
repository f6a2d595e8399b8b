"""One chain's state as kernels see it, with the sums that follow from it."""

from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine
from fastmh.simd import floor, inline, lanewise, select
from fastmh.simd.value import Value


class Configuration(Args):
    positions: Array
    box: Array
    beta: Array
    # 1 if the state began in a phase that its box may be too small for, which is then no error.
    on_trial: Array
    cutoff: float  # the longest of any pair
    spacing_per_edge: float  # the mean spacing of the particles, over the box's first edge
    # About how far a particle can go before it meets another, in mean spacings: at first a guess, and then
    # the tuned step of the last sweep.
    free_path: Array
    energy: Array
    virial: Array
    # These return the sums from scratch. The second is None unless the moves must keep `virial` true.
    total_energy: Routine
    total_virial: Routine | None


@lanewise
def as_word(number: Value) -> Value:
    """A kernel can return only an integer, so it returns a real number's bits, which `as_number` reads."""
    return number.view(np.int64)


@lanewise
def as_number(word: Value) -> Value:
    return word.view(np.float64)


@lanewise
def wrap(x: Value, edge: Value) -> Value:
    """A coordinate's image in [0, edge)."""
    inside = x - edge * floor(x / edge)
    return select((inside >= 0.0) & (inside < edge), inside, 0.0)


@lanewise
def spacing(state: Any) -> Value:
    """The mean spacing, (V/N)^(1/dim), in the present box."""
    return state.spacing_per_edge * state.box.load(0, 1)


@inline
def volume_of(box: Array) -> float:
    return box[0] * box[1] * (box[2] if box.size == 3 else 1.0)


@inline
def shortest_edge(box: Array) -> float:
    return min(box[0], box[1], box[box.size - 1])


@kernel
def reload(state: Configuration, _: int) -> None:
    """Wrap positions that were set from outside into the box, and recount the sums."""
    for i in range(len(state.positions)):
        for axis in range(state.box.size):
            if not abs(state.positions[i, axis]) < np.inf:
                raise ValueError("the move gave a position that is not finite")
            state.positions[i, axis] = wrap(state.positions[i, axis], state.box[axis])
    state.energy[0] = as_number(call(state.total_energy, 0))
    if state.total_virial:
        state.virial[0] = as_number(call(state.total_virial, 0))

"""What the moves of particles share: a step that is uniform up to a tuned length."""

from collections.abc import Sequence

from fastmh.backend.args import Array, Streams
from fastmh.core.accept import Rule
from fastmh.core.mover import Mover
from fastmh.core.random import Draws, RandomBuffer, random_buffer
from fastmh.core.tuning import StepSize
from fastmh.simd import centred_pair, next_bits
from fastmh.simd.value import Value

# Barker's rule accepts about this fraction of what Metropolis's does at the same step.
BARKER_SHARE = 0.58
SHORTEST_STEP = 1e-12


class FourUniforms(Draws):
    """Each lies in (-1/2, 1/2)."""

    def draw(self, streams: Streams) -> tuple[Sequence[Value], Streams]:
        first, streams = next_bits(streams)
        second, streams = next_bits(streams)
        return (*centred_pair(first), *centred_pair(second)), streams


def uniform_steps(mover: Mover, first: float, longest: float, wanted: float) -> tuple[Array, RandomBuffer]:
    """The step's length, which is tuned to the `wanted` acceptance, and a buffer of `FourUniforms`."""
    step = mover.fields.add("step", (1,))
    wanted *= BARKER_SHARE if mover.rule == Rule.BARKER else 1.0
    mover.tuner = StepSize(mover.fields, mover.rule, step, first, (SHORTEST_STEP, longest), wanted, "step")
    return step, random_buffer(mover.fields, mover.rule, FourUniforms(), [float] * 4, size=64)

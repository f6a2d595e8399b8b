"""A move that is written outside the package, as the manual shows."""

from fastmh import moves
from fastmh.extending import (
    Args,
    Static,
    exp,
    inline,
    load_chains,
    next_bits,
    one_per_chain,
    splat,
    store_chains,
    uniform,
)
from tests.cases.functions import on_slope


class ScalingArgs(Args):
    width: float
    size: int
    wide: Static[bool]  # whether the lanes hold several chains, or one chain's coordinates


@inline
def scale_each(move, x, y, streams):
    log_ratio = splat(0.0)
    for i in range(move.size):
        bits, streams = next_bits(streams)
        step = move.width * (one_per_chain(uniform(bits), move.wide) - 0.5)
        store_chains(y, i, load_chains(x, i, move.wide) * exp(step), move.wide)
        log_ratio += step
    return log_ratio, streams


class Scaling(moves.Move):
    """Multiplies each coordinate by a random factor."""

    runs_on_gpu = True

    def __init__(self, width):
        self.width = width

    def on_vectors(self, system, mover):
        args = ScalingArgs(width=self.width, size=system.size, wide=system.wide)
        return system.whole_state(mover, scale_each, args)


CASES = [
    on_slope("a move from outside", move=Scaling(3.0)),
    on_slope("a move from outside, with one chain", draws=200_000, move=Scaling(3.0), chains=1),
]

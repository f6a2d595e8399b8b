"""The kernel of steps that leave a Student's t distribution as it is.

In the coordinates z that make its scale matrix the identity, the proposal is sqrt(1 - s²) z + s r n, for a
step size s, Gaussian noise n, and a random radius r. It is the preconditioned Crank-Nicolson step (Cotter,
Roberts, Stuart and White, 2013) in the form for heavy tails of Grumitt, Karamanis and Seljak (2024).
"""

from fastmh.backend.args import Args, Array, Static, Streams, Vector
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine
from fastmh.core.accept import Acceptance
from fastmh.core.chains import load_chains, one_per_chain, store_chains
from fastmh.moves._fitted.tuner import Fit
from fastmh.simd import fma, inline, log, normal_pair, splat, sqrt
from fastmh.systems.vectors.system import Vectors
from fastmh.systems.vectors.whole_state import WholeState, whole_state

# Beside a good fit, the walk makes one step in this many. It frees chains where the fit is too thin, and it
# reports the function's failures, which here are mere rejections.
WALK_EVERY = 6


class StepArgs(Args):
    fit: Fit
    white: Array  # (coordinate, lane)
    size: int
    wide: Static[bool]


@inline
def _propose(args: StepArgs, x: Array, y: Array, streams: Streams) -> tuple[Vector, Streams]:
    fit, white, size, wide = args.fit, args.white, args.size, args.wide
    degrees = fit.degrees
    before, after, chi_squared = splat(float(degrees)), splat(float(degrees)), splat(0.0)
    for i in range(size):
        z = splat(0.0)
        for j in range(i + 1):
            offset = load_chains(x, j, wide) - load_chains(fit.centre, j, wide)
            z = fma(load_chains(fit.inverse, i * size + j, wide), offset, z)
        store_chains(white, i, z, wide)
        before = fma(z, z, before)
    for _ in range(degrees + size):
        noise, _, streams = normal_pair(streams)
        chi_squared = fma(noise, noise, chi_squared)
    step = load_chains(fit.step, 0, wide)
    kept, added = sqrt(1.0 - step * step), step * sqrt(before / one_per_chain(chi_squared, wide))
    for i in range(size):
        noise, _, streams = normal_pair(streams)
        z = fma(kept, load_chains(white, i, wide), added * one_per_chain(noise, wide))
        store_chains(white, i, z, wide)
        after = fma(z, z, after)
        new = load_chains(fit.centre, i, wide)
        for j in range(i + 1):
            new = fma(load_chains(fit.factor, i * size + j, wide), load_chains(white, j, wide), new)
        store_chains(y, i, new, wide)
    return 0.5 * (degrees + size) * log(after / before), streams


def bind(system: Vectors, acceptance: Acceptance, fit: Fit, white: Array, streams: Array) -> Routine:
    move = StepArgs(fit=fit, white=white, size=system.size, wide=system.wide)
    return whole_state(
        WholeState(
            acceptance=acceptance,
            trial=system.lenient_trial(),
            energy=system.energy,
            streams=streams,
            move=move,
            propose=_propose,
        )
    )


class SeldomArgs(Args):
    walk: Routine
    clock: Array


@kernel
def _seldom(args: SeldomArgs, steps: int) -> None:
    """Make one in every few of the walk's steps."""
    due, args.clock[0] = divmod(args.clock[0] + steps, WALK_EVERY)
    if due:
        call(args.walk, due)


def now_and_then(walk: Routine, clock: Array) -> Routine:
    return _seldom(SeldomArgs(walk=walk, clock=clock))

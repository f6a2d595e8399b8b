"""The kernel of Hamiltonian and Langevin moves.

The momentum is standard normal. One leapfrog step moves the state by the step matrix times the momentum, so
that matrix holds both the step size and the mass matrix.
"""

import math

import numpy as np

from fastmh.backend.args import Args, Array, Streams, Vector
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine
from fastmh.core.accept import Acceptance, accepts, count, next_threshold
from fastmh.core.chains import add_to_chains, copy_all, copy_where, load_chains, store_chains, total
from fastmh.simd import (
    any_set,
    convert,
    exp,
    fma,
    inline,
    load,
    load_streams,
    normal_pair,
    rint,
    select,
    splat,
    store,
    store_streams,
    width,
)
from fastmh.systems.vectors.trial import Trial, energy_unless, outside_bounds, require_usable

GOLDEN = (math.sqrt(5) - 1) / 2
# An error in the total energy beyond this many T is a divergence, as in Stan.
DIVERGENCE = 1000.0


class TrajectoryArgs(Args):
    acceptance: Acceptance
    trial: Trial  # the trajectory moves `y`
    energy: Array
    momentum: Array
    gradient: Array
    differentiate: Routine  # fills `gradient`, at y
    scale: Array  # the step matrix if it is diagonal, and otherwise ones
    correlated: Array  # one flag: whether it is not diagonal
    work: Array
    push_forward: Routine | None  # y += matrix @ work
    pull_back: Routine | None  # work = matrix.T @ gradient
    leapfrog_steps: Array  # their mean number
    small_every: Array  # one trajectory in this many takes small steps; 0 if the step is never varied
    clock: Array  # counts the trajectories
    runaway: float  # a trajectory stops once twice its kinetic energy passes this
    rejects_nan: bool  # whether NaN at the end of a trajectory is a rejection, and not an error
    streams: Array
    # Tallies. All but the divergences are of the trajectories with the usual step.
    tried: Array
    forbidden: Array
    diverged: Array
    chance: Array  # the sum of the chances that Metropolis's rule would accept


@inline
def _jitter(args: TrajectoryArgs) -> tuple[Vector, float, bool]:
    """This trajectory's number of leapfrog steps and their relative size, and whether that is a usual one.

    They follow a fixed, evenly spread sequence, which keeps lanes in step without sharing random numbers. Now
    and then the step is far smaller, which lets a chain into and out of places too narrow for the usual one.
    """
    args.clock[0] += 1
    tick, every = args.clock[0] % 2**30, args.small_every[0]
    mean = load_chains(args.leapfrog_steps, 0, args.trial.wide)
    steps = rint(mean * (0.5 + tick * GOLDEN % 1.0))
    steps = select((steps < 1.0) | (mean <= 1.0), 1.0, steps)
    if every == 0:
        return steps, 1.0, True
    usual = tick % every != 0
    return steps, 1.0 - 0.2 * (tick * math.pi % 1.0) if usual else 1.0 / (2 << tick // every % 5), usual


@inline
def _kick(args: TrajectoryArgs, amount: Vector) -> Vector:
    """Add `amount` times the gradient to the momentum, and return twice the kinetic energy."""
    call(args.differentiate, 0)
    gradient = args.gradient
    if args.correlated[0]:
        call(args.pull_back, 0)
        gradient = args.work
    squares = splat(0.0)
    for i in range(0, gradient.size, width()):
        p = load(args.momentum, i)
        p = select(amount != 0.0, fma(load(gradient, i) * load(args.scale, i), amount, p), p)
        store(args.momentum, i, p)
        squares = fma(p, p, squares)
    return total(squares, args.trial.wide)


@inline
def _drift(args: TrajectoryArgs, amount: Vector) -> None:
    """Move y along the momentum."""
    y, momentum = args.trial.y, args.momentum
    if args.correlated[0]:
        for i in range(0, y.size, width()):
            store(args.work, i, load(momentum, i) * amount)
        call(args.push_forward, 0)
        return
    for i in range(0, y.size, width()):
        moved = fma(load(momentum, i) * load(args.scale, i), amount, load(y, i))
        if args.trial.bounded:
            # Bouncing off a bound is reversible while each coordinate has a mass of its own.
            low, high = load(args.trial.low, i), load(args.trial.high, i)
            store(momentum, i, select((moved < low) | (moved > high), -load(momentum, i), load(momentum, i)))
            moved = select(moved < low, 2.0 * low - moved, select(moved > high, 2.0 * high - moved, moved))
        store(y, i, moved)


@inline
def _draw_momentum(args: TrajectoryArgs, streams: Streams) -> tuple[Vector, Streams]:
    """Draw a fresh momentum. Return twice its kinetic energy, and the advanced streams."""
    squares = splat(0.0)
    for i in range(0, args.momentum.size, 2 * width()):
        first, second, streams = normal_pair(streams)
        store(args.momentum, i, first)
        store(args.momentum, i + width(), second)
        squares += fma(first, first, second * second)
    return total(squares, args.trial.wide), streams


@kernel
def trajectories(args: TrajectoryArgs, steps: int) -> None:
    """Follow a trajectory from each chain's state with a fresh momentum, and accept or reject its end."""
    acceptance, trial, wide = args.acceptance, args.trial, args.trial.wide
    streams = load_streams(args.streams)
    energy, beta = load_chains(args.energy, 0, wide), load_chains(acceptance.beta, 0, wide)
    for _ in range(steps):
        length, size, usual = _jitter(args)
        before, streams = _draw_momentum(args, streams)
        copy_all(trial.x, trial.y)
        after, stopped, runaway, step = before, before < 0.0, before < 0.0, 0.0
        # A trajectory that runs away or leaves the bounds is stopped, and rejected. That keeps detailed
        # balance, since the reverse trajectory would visit the same points.
        while True:
            # The first and last kicks are halves. A chain that has finished waits for the others.
            share = select(stopped | (length < step), 0.0, select((length == step) | (step == 0.0), 0.5, 1.0))
            after = _kick(args, -size * beta * share)
            runaway |= ~(after < args.runaway)
            moving = ~(stopped | runaway) & (length > step)
            if not any_set(moving):
                break
            _drift(args, select(moving, size, 0.0))
            stopped |= runaway | outside_bounds(trial)
            if any_set(stopped):
                copy_where(stopped, trial.x, trial.y)
            step += 1.0
        proposed, heating = energy_unless(trial, stopped | runaway), 0.5 * (after - before)
        if not args.rejects_nan:
            require_usable(trial, acceptance, select(heating < DIVERGENCE, proposed, 0.0))
        rise = select(proposed > -math.inf, proposed - energy, math.inf)

        limit, streams = next_threshold(acceptance, streams)
        accept = accepts(acceptance, beta, limit, rise, -heating)
        copy_where(accept, trial.y, trial.x)
        energy = select(accept, proposed, energy)
        count(acceptance, convert(accept, np.int64), 1)

        # The rest is for the tuner. `error` is the change in the total energy, over T.
        error = rise * beta + heating
        forbidden = ~runaway & (heating < DIVERGENCE) & ~(error < math.inf)
        add_to_chains(args.diverged, 0, ~forbidden & ~(error < DIVERGENCE), wide)
        if usual:
            add_to_chains(args.tried, 0, splat(1), wide)
            add_to_chains(args.forbidden, 0, forbidden, wide)
            chance = select(error < DIVERGENCE, exp(-select(error > 0.0, error, 0.0)), 0.0)
            add_to_chains(args.chance, 0, chance, wide)
    store_streams(args.streams, streams)
    store_chains(args.energy, 0, energy, wide)

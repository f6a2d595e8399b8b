"""The default's move for a state of shape (particles, dimensions): it displaces one row at a time.

Where particles touch, a step of all at once must be as short as the tightest contact allows. And from a start
with overlaps, such a step is accepted whenever it eases the worst one, however much it strains the rest.
"""

import math
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.core.accept import Acceptance, accepts, count, next_threshold
from fastmh.core.chains import add_to_chains, copy_all, copy_where, load_chains, one_per_chain, store_chains
from fastmh.core.mover import Mover
from fastmh.core.tuning import StepSize, Window, walk_acceptance
from fastmh.moves._step_matrix.tuner import LARGEST_STEP
from fastmh.moves.base import Move
from fastmh.moves.single_site.coordinates import WIDTH
from fastmh.simd import convert, fma, load_streams, next_bits, select, splat, store_streams, uniform
from fastmh.systems.vectors.system import Vectors
from fastmh.systems.vectors.trial import Trial, energy_unless, outside_bounds, require_usable

# The particles that a step moves if that gets further, for each energy, than the move before it does.
MOST_TURNS = 8
SHARED_TURNS = 8  # see `ParticleSteps.counts`


class OneParticle(Move):
    """Gives each row of the state in turn a uniform step, of a size that is tuned for that row."""

    def on_vectors(self, system: Vectors, mover: Mover) -> Routine:
        fields, (particles, dim) = mover.fields, system.shape
        steps = mover.tuner = ParticleSteps(system, mover)
        args = TurnArgs(
            acceptance=mover.acceptance,
            trial=system.trial,
            energy=system.energy,
            particles=particles,
            dim=dim,
            scale=steps.array,
            per_step=steps.per_step,
            turn=fields.add("turn", (1,), np.int64),
            tries=fields.tally("tries", shape=(particles,)),
            hits=fields.tally("hits", shape=(particles,)),
            streams=fields.streams(),
        )
        return _take_turns(args)


class TurnArgs(Args):
    acceptance: Acceptance
    trial: Trial
    energy: Array
    particles: int
    dim: int
    scale: Array  # (particle, lane): the standard deviation of a step along each axis
    per_step: Array  # the turns in a step
    turn: Array  # the particle that moved last
    tries: Array  # (particle, lane), as is the next
    hits: Array
    streams: Array


@kernel
def _take_turns(args: TurnArgs, steps: int) -> None:
    """Displace the next particle, and accept or reject that by the whole energy."""
    acceptance, trial, wide = args.acceptance, args.trial, args.trial.wide
    streams, accepted = load_streams(args.streams), splat(0)
    energy, beta = load_chains(args.energy, 0, wide), load_chains(acceptance.beta, 0, wide)
    for _ in range(steps * args.per_step[0]):
        particle = args.turn[0] = (args.turn[0] + 1) % args.particles
        width = load_chains(args.scale, particle, wide) * WIDTH
        limit, streams = next_threshold(acceptance, streams)
        copy_all(trial.x, trial.y)
        for i in range(particle * args.dim, (particle + 1) * args.dim):
            bits, streams = next_bits(streams)
            step = uniform(one_per_chain(bits, wide)) - 0.5
            store_chains(trial.y, i, fma(step, width, load_chains(trial.x, i, wide)), wide)
        proposed = require_usable(trial, acceptance, energy_unless(trial, outside_bounds(trial)))
        accept = accepts(acceptance, beta, limit, proposed - energy)
        copy_where(accept, trial.y, trial.x)
        energy = select(accept, proposed, energy)
        accepted += convert(accept, np.int64)
        add_to_chains(args.tries, particle, splat(1), wide)
        add_to_chains(args.hits, particle, accept, wide)
    store_streams(args.streams, streams)
    store_chains(args.energy, 0, energy, wide)
    count(acceptance, accepted, steps * args.per_step[0])


class ParticleSteps(StepSize):
    def __init__(self, system: Vectors, mover: Mover) -> None:
        fields, (particles, dim) = mover.fields, system.shape
        self._system, self._rival = system, mover.before[0].tuner if mover.before else None
        first = 2.38 / math.sqrt(dim) * system.widths.reshape(-1, particles, dim).min(2)
        scale, limits = fields.add("scale", (particles, system.lanes)), (1 / LARGEST_STEP, LARGEST_STEP)
        super().__init__(fields, mover.rule, scale, first, limits, walk_acceptance(dim, mover.rule))
        self.per_step = fields.add("per step", (1,), np.int64)
        self.per_step[...] = 1
        self.shorten = self._limited

    def _limited(self, steps: np.ndarray) -> np.ndarray:
        by_axis = np.repeat(steps[..., None], self._system.shape[1], axis=2)
        return self._system.wandering.limit_steps(by_axis).min(2)

    def counts(self, window: Window) -> tuple[np.ndarray, Any]:
        """A particle may have had few turns, so each is given a few more at the rate of them all."""
        hits, tries = (window.increase(self.fields, name) for name in ("hits", "tries"))
        return hits + SHARED_TURNS * window.acceptance(self.fields)[:, None], tries + SHARED_TURNS

    def tune(self, window: Window) -> None:
        super().tune(window)
        if rival := getattr(self._rival, "progress", None):
            scale = self.memory["scale"]
            # The mean squared jump of a coordinate, for one energy.
            own = window.acceptance(self.fields) * np.mean(scale**2, axis=1) / scale.shape[1]
            leads = np.any(own > rival(window, np.ones(1)))
            self.per_step[...] = min(scale.shape[1], MOST_TURNS) if leads else 1

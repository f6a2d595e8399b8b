"""Setting up and tuning Hamiltonian and Langevin moves."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmh import moves
from fastmh.acceptance import Rule
from fastmh.kernels.layout import Mover, Role, Window
from fastmh.kernels.scaling import factor_for
from fastmh.kernels.vectors import shape
from fastmh.kernels.vectors.gradient import gradient_routine
from fastmh.kernels.vectors.leapfrog import trajectories
from fastmh.kernels.vectors.steps import Steps, learnable

if TYPE_CHECKING:
    from fastmh.kernels.vectors.layout import VectorLayout

MOST_LEAPS = 512
# Of the slowest oscillation. A little over a quarter turn, since rejections leave a positive correlation.
PHASE = 0.57 * math.pi
# The chance that Metropolis's rule would accept, which is what the step size is tuned by under either rule.
HAMILTONIAN_CHANCE, LANGEVIN_CHANCE = 0.8, 0.6
# The fraction of trajectories that may end in a forbidden state before they are shortened.
WALLED = 0.3
# One trajectory in so many takes small steps: few, unless this fraction of the others diverge.
SMOOTH_EVERY, ROUGH_EVERY, ROUGH = 10, 2, 0.01
GRADIENT_COST = 2.5  # in energies
BOUNCING_WORTH = 4.0  # in elongation, where trajectories often meet the bounds

Rival = Callable[[Window, np.ndarray], np.ndarray]


class Trajectories(Steps):
    """Tunes the step matrix, and makes a trajectory about a quarter of the slowest oscillation.

    Given a `rival`'s progress per unit of cost, it shortens trajectories that fall well behind that.
    """

    def __init__(self, layout: "VectorLayout", mover: Mover, move: moves.Hamiltonian) -> None:
        self.single, self.given = isinstance(move, moves.Langevin), move.step_size is not None
        count, size = layout.slots.temperatures, layout.coordinates
        guess = (
            np.full((count, size), move.step_size)
            if self.given
            else learnable(layout.widths / 2 / size**0.25)
        )
        super().__init__(layout, mover, guess)
        self.rival: Rival | None = None
        self.memory |= {"leaps": np.full(count, 1.0 if self.single else 4.0), "diverged": np.zeros(count)}
        self.leaps = layout.allocate(f"{mover.key}/leaps", (layout.lanes,), float, Role.OWN)
        self.small_every = layout.allocate(f"{mover.key}/small_every", (1,), np.int64, Role.OWN)
        self.tallies = {name: layout.tally(f"{mover.key}/{name}") for name in ("tried", "walled", "diverged")}
        self.tallies["chance"] = layout.tally(f"{mover.key}/chance", float)
        mover.counts = {"divergences": f"{mover.key}/diverged"}
        # The running total is recorded with each draw, which tells ArviZ where the divergences were.
        layout.outputs[f"{mover.key}/diverged"] = self.tallies["diverged"]

    def publish(self) -> None:
        super().publish()
        self.layout.set_by_temperature(self.leaps, self.memory["leaps"])
        rough = self.memory["diverged"].max() > ROUGH and not self.layout.request.annealing
        self.small_every[...] = 0 if self.given else ROUGH_EVERY if rough else SMOOTH_EVERY

    def tune(self, window: Window) -> None:
        tried, walled, diverged, chance = (
            window.counts[f"{self.mover.key}/{name}"].sum(1) for name in self.tallies
        )
        self.memory["diverged"] = (self.memory["diverged"] + diverged / np.maximum(tried, 1)) / 2
        old, whitened = self.memory["leaps"], self.whitened(window)
        # The error in the energy goes as the square of the step, where a random walk's goes as the step.
        wanted = np.where(old > 1, HAMILTONIAN_CHANCE, LANGEVIN_CHANCE)
        growth = factor_for(chance, tried - walled, wanted, Rule.METROPOLIS)
        growth = np.where(growth > 0.1, np.sqrt(growth), growth)
        room = factor_for(tried - walled, tried, 1 - WALLED, Rule.METROPOLIS)
        growth = np.ones_like(old) if self.given else np.minimum(growth, room * old)

        widths = self.deviations() * np.sqrt([np.mean(white**2, axis=(0, 1)) for white in whitened])
        ideal = np.array([PHASE * shape.longest_axis(white) for white in whitened])
        leaps = np.minimum(np.minimum(ideal, 3 * old), room * old) / growth
        if self.rival is not None:
            with np.errstate(divide="ignore", invalid="ignore"):
                jump = np.minimum(2, old**2 * np.mean((self.deviations() / widths) ** 2, axis=1))
                ours = jump * chance / np.maximum(tried, 1) / (1 + GRADIENT_COST * (old + 1))
                leaps = np.where(ours < self.rival(window, widths) / 8, np.minimum(leaps, old / 2), leaps)
        if not self.single:
            self.memory["leaps"] = np.clip(np.nan_to_num(leaps, nan=1.0), 1, np.minimum(MOST_LEAPS, 4 * old))
        if not self.given:
            # A trajectory's length goes as the target's elongation, and two matrices add to each leap.
            worthwhile = 1.5 * (1 + self.layout.coordinates**2 / (GRADIENT_COST * self.layout.function.cost))
            # With correlations nothing bounces. The chains then crawl, which looks like more correlation.
            if self.layout.function.bounded and np.any(walled > WALLED / 3 * tried):
                worthwhile *= BOUNCING_WORTH
            self.reshape(whitened, growth, worthwhile)
        self.publish()

    def describe(self) -> dict[str, Any]:
        return {
            "step_size": self.deviations().tolist(),
            "leapfrog_steps": self.memory["leaps"].tolist(),
            "correlated": self.memory["correlated"].tolist(),
        }


def add_hamiltonian(layout: "VectorLayout", move: moves.Hamiltonian, strict: bool = True) -> Trajectories:
    """Unless it is `strict`, a trajectory that ends at a NaN energy is rejected, and is not an error."""
    mover = layout.add_mover(move.name)
    steps = mover.tuner = Trajectories(layout, mover, move)
    mover.describe = steps.describe
    p, gradient, work, zeros = (
        layout.packed(f"{mover.key}/{name}", Role.SCRATCH) for name in ("p", "gradient", "work", "zeros")
    )
    mover.routine = trajectories(
        x=layout.x,
        p=p,
        gradient=gradient,
        work=work,
        energy=layout.energy,
        beta=layout.beta,
        trial=layout.trial,
        differentiate=gradient_routine(layout, move.gradient, gradient),
        scale=steps.scale,
        correlated=steps.correlated,
        push_forward=steps.multiplier(work, layout.y, layout.y),
        pull_back=steps.multiplier(gradient, zeros, work, lower=False),
        leaps=steps.leaps,
        small_every=steps.small_every,
        clock=layout.allocate(f"{mover.key}/clock", (1,), np.int64, Role.OWN),
        # A user's own code may raise where a runaway trajectory goes, so those are stopped sooner.
        wildest=1e30 if move.gradient is None else 1e5 * layout.x.shape[1],
        strict=int(strict),
        streams=layout.streams(f"{mover.key}/streams"),
        accepted=mover.accepted,
        proposed=mover.proposed,
        rule=layout.request.rule,
        wide=layout.wide,
        **steps.tallies,
    )
    steps.publish()
    # A trajectory goes much further than a step of a walk.
    layout.swap_interval, layout.first_round = 2, min(layout.first_round, 512)
    return steps

"""Tuning the step size, the mass matrix and the length of trajectories."""

import math
from typing import Any

import numpy as np

from fastmh.core.accept import Rule
from fastmh.core.mover import Mover
from fastmh.core.tuning import Window, step_factor
from fastmh.moves._step_matrix import shape
from fastmh.moves._step_matrix.tuner import StepMatrix, learnable
from fastmh.moves.hamiltonian.curvature import refitted
from fastmh.systems.vectors.energy import Energy
from fastmh.systems.vectors.system import Vectors

# A trajectory's phase in the slowest oscillation. A quarter turn would give an independent state; a little
# more makes up for the positive correlation that rejections leave.
PHASE = 0.57 * math.pi
# The chance that Metropolis's rule would accept, which is what the step size is tuned by under either rule.
# These are a little above the optima for many independent coordinates, 0.65 and 0.57, which is more robust.
HAMILTONIAN_CHANCE, LANGEVIN_CHANCE = 0.8, 0.6
# If over STIFF of the trajectories still diverge in windows this long, some region is much stiffer than the
# rest, as where a Gaussian process is large. Chains would stick there, so a costly energy gets shorter steps.
SETTLED_WINDOW, STIFF, CAUTIOUS_CHANCE = 64, 1e-4, 0.9
# The fraction of trajectories that may end in a forbidden state before they are shortened.
MOST_FORBIDDEN = 0.3
# One trajectory in SMOOTH_EVERY takes small steps, or one in ROUGH_EVERY if over ROUGH of the rest diverge.
SMOOTH_EVERY, ROUGH_EVERY, ROUGH = 10, 2, 0.01
GRADIENT_COST = 2.5  # in energies, for a reverse pass over the recorded graph
# Only a diagonal mass matrix lets a trajectory bounce off a bound. So where bounds are often met, the target
# must be this many times more elongated before a full one is taken.
BOUNCING_WORTH = 4.0
# From this cost on, a run's time goes into its energies, and not into Python's share of the tuning. At
# half of it, learning from gradients made short runs a quarter slower.
COSTLY = 5000
# The gradients that a window's shape is learnt from: so many per coordinate, or this share of its own.
FEWEST_GRADIENTS, GRADIENT_SHARE = 3, 0.04


def learns_from_gradients(energy: Energy) -> bool:
    """Whether it costs more than a full mass matrix does, and has a gradient and no bounds."""
    recorded, size = energy.compiled.recorded, energy.size
    costly = 1 < size <= shape.MOST_CORRELATED and energy.cost >= max(COSTLY, size**2)
    return costly and not energy.bounded and recorded is not None and recorded.gradient is not None


class TrajectoryTuner(StepMatrix):
    """Tunes the step matrix, and makes a trajectory about a quarter of the slowest oscillation.

    It shortens trajectories that fall well behind the `progress` per unit of cost of a `partner`'s tuner.
    """

    def __init__(
        self, system: Vectors, mover: Mover, step_size: float | None, most_steps: int, partner: Any
    ) -> None:
        self.given, self.most_steps, self.partner = step_size is not None, most_steps, partner
        count, size = system.slots.temperatures, system.size
        guess = np.full((count, size), step_size) if self.given else learnable(system.widths / 2 / size**0.25)
        super().__init__(system, mover, guess)
        self.memory |= {
            "leapfrog_steps": np.full(count, min(4.0, most_steps), float),
            "diverged": np.zeros(count),
        }
        self.leapfrog_steps = self.fields.add("leapfrog_steps", (system.lanes,))
        self.small_every = self.fields.flag("small_every")
        self.tallies = {name: self.fields.tally(name) for name in ("tried", "forbidden", "diverged")}
        self.tallies["chance"] = self.fields.tally("chance", float)

    def publish(self) -> None:
        super().publish()
        self.fields.set_by_temperature(self.leapfrog_steps, self.memory["leapfrog_steps"])
        rough = self.memory["diverged"].max() > ROUGH and not self.system.problem.annealing
        self.small_every[...] = 0 if self.given else ROUGH_EVERY if rough else SMOOTH_EVERY

    def tune(self, window: Window) -> None:
        tried, forbidden, diverged, chance = (window.increase(self.fields, name) for name in self.tallies)
        self.memory["diverged"] = (self.memory["diverged"] + diverged / np.maximum(tried, 1)) / 2
        old, whitened, function = self.memory["leapfrog_steps"], self.whitened(window), self.system.function
        # The error in the energy goes as the square of the step, where a random walk's goes as the step.
        wanted = np.where(old > 1, HAMILTONIAN_CHANCE, LANGEVIN_CHANCE)
        if window.steps >= SETTLED_WINDOW and learns_from_gradients(function):
            wanted = np.where(self.memory["diverged"] > STIFF, CAUTIOUS_CHANCE, wanted)
        growth = step_factor(chance, tried - forbidden, wanted, Rule.METROPOLIS)
        growth = np.where(growth > 0.1, np.sqrt(growth), growth)
        # How much longer a trajectory could be before too many ended in forbidden states.
        room = step_factor(tried - forbidden, tried, 1 - MOST_FORBIDDEN, Rule.METROPOLIS)
        growth = np.ones_like(old) if self.given else np.minimum(growth, room * old)

        widths = self.deviations() * np.sqrt([np.mean(white**2, axis=(0, 1)) for white in whitened])
        better = self._from_gradients(window) if not forbidden.any() else None
        if better is not None:
            whitened = [
                shape.whiten(*pair, True) for pair in zip(better, window.samples["states"], strict=True)
            ]
        ideal = np.array([PHASE * shape.longest_axis(white) for white in self.confined(window, whitened)])
        steps = np.minimum(np.minimum(ideal, 3 * old), room * old) / growth
        if self.partner is not None:
            # Compare mean squared jumps, in the target's widths, for the cost of one energy.
            with np.errstate(divide="ignore", invalid="ignore"):
                jump = np.minimum(2, old**2 * np.mean((self.deviations() / widths) ** 2, axis=1))
                ours = jump * chance / np.maximum(tried, 1) / (1 + GRADIENT_COST * (old + 1))
                behind = ours < self.partner.progress(window, widths) / 8
                steps = np.where(behind, np.minimum(steps, old / 2), steps)
        most = np.minimum(self.most_steps, 4 * old)
        self.memory["leapfrog_steps"] = np.clip(np.nan_to_num(steps, nan=1.0), 1, most)
        if better is not None:
            self.memory["correlated"][:] = True
            self.adopt(better, growth)
        elif not self.given:
            # A trajectory's length goes as the target's elongation, and two matrices add to each step.
            worthwhile = 1.5 * (1 + function.size**2 / (GRADIENT_COST * function.cost))
            if function.bounded and np.any(forbidden > MOST_FORBIDDEN / 3 * tried):
                worthwhile *= BOUNCING_WORTH
            self.reshape(whitened, growth, worthwhile)
        self.publish()

    def _from_gradients(self, window: Window) -> list[np.ndarray] | None:
        """A step matrix for each temperature, if the gradients at the window's states give one."""
        system, function, factors = self.system, self.system.function, self.memory["factor"]
        # A gradient knows nothing of other wells or free directions.
        if (
            self.given
            or not learns_from_gradients(function)
            or system.wells is not None
            or self.drifts(window)
        ):
            return None
        size = function.size
        found = []
        for factor, states, steps in zip(
            factors, window.samples["states"], self.memory["leapfrog_steps"], strict=True
        ):
            wanted = max(FEWEST_GRADIENTS * size / len(states) + 1, GRADIENT_SHARE * window.steps * steps)
            states = states[:, :: max(1, int(states.shape[1] / wanted))].reshape(len(states), -1, size)
            if states[:, 1:].size < 2.2 * size**2:
                return None
            slopes = function.gradients_at(states.reshape(-1, size)).reshape(states.shape)
            if (better := refitted(factor, states, slopes)) is None:
                return None
            found.append(better)
        return found

    def describe(self) -> dict[str, Any]:
        tuned = {name: self.memory[name].tolist() for name in ("leapfrog_steps", "correlated")}
        return {"step_size": self.deviations().tolist(), **tuned}

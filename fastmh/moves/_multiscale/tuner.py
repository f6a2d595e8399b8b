"""Seeing in warm-up that no single step size suits a target, and choosing the turns that help.

Each sign is a statistic that has a known limit for log-concave densities, which the other moves handle well.
"""

import functools
import math
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.core.mover import Mover
from fastmh.core.tuning import Tuner, Window
from fastmh.moves._step_matrix.tuner import LARGEST_STEP
from fastmh.systems.vectors.system import Vectors

# The kinds of turn: about each of three anchors, or an added step.
LOW, HIGH, MIDDLE, ADDED = range(4)
# The variance over the squared mean deviation: 1.57 for a Gaussian, 1.85 for an exponential, 2.47 for t(3).
# Beside a bound exponential tails are common, so the limit is higher.
HEAVY, HEAVY_BESIDE_BOUND = 1.9, 2.2
# The log of the mean distance from a bound, less the mean of its log: at most 0.58 if log-concave.
PILED = 0.72
# The variance of E/T per coordinate: at most 1 if log-concave (Fradelizi, Madiman and Wang, 2016).
UNEVEN = 1.4
# A window's sign counts for this share, and for at most so many times its limit, so one outlier fades soon.
NEWEST, STRONGEST = 0.3, 2.0
# A sign that has passed its limit holds until it falls to this share of it.
RELEASE = 0.9
# The signs of a Gaussian are about USUAL. By chance, those of an exponential vary by SCATTER.
USUAL, SCATTER = 0.8, 0.04
# Before this step, chains are still on their way from the start.
SETTLING_STEPS = 300
# In median deviations: the full width of the longest added step.
WIDTH = 16.0
# No step is longer than this many times the range that chains have covered.
REACH = 10.0
# Where each turn costs a whole energy: the turns in a step, beside a walk and beside a trajectory too.
FEW_TURNS = (2, 16)


class Turns(Args):
    """A turn is its kind times the number of coordinates, plus its coordinate."""

    order: Array  # the turns, which are taken in a cycle
    length: Array  # of the cycle
    place: Array  # in it
    per_step: Array
    anchors: Array  # (turn, lane)
    width: Array  # (coordinate, lane), as is the next
    reach: Array


class ScaleTuner(Tuner):
    def __init__(self, system: Vectors, mover: Mover, awake: bool) -> None:
        super().__init__()
        self.system, self.fields, self.always = system, mover.fields, awake
        count, size, lanes, add = system.slots.temperatures, system.size, system.lanes, mover.fields.add
        self._low, self._high = system.function.low.reshape(-1), system.function.high.reshape(-1)
        self._sides = [
            (kind, np.flatnonzero(np.isfinite(side)), side)
            for kind, side in enumerate((self._low, self._high))
        ]
        self._heavy = np.where(np.isfinite(self._low) | np.isfinite(self._high), HEAVY_BESIDE_BOUND, HEAVY)
        self._chance = 1 + SCATTER * math.sqrt(2 * math.log(size * system.problem.shown or 1))
        self._few = FEW_TURNS[any(each.name == "Hamiltonian" for each in mover.before)]
        self.watch = {"states": system.shaped(system.x), "energy": system.energy}
        self.memory = {
            "steps": np.zeros(1),
            "signs": np.full((4, count, size), USUAL),  # by kind, in units of their limits
            "wanted": np.zeros((4, size), bool),
            "span": np.zeros((count, size)),
        }
        # Every array is copied before each chunk of steps, so a move that may never wake has only two.
        self._integers = add("turns", (3 + 4 * size,), np.int64)
        self._lengths = add("lengths", (5 * size, lanes))
        if awake:
            self.memory["wanted"][...] = True
            self._publish(system.starts[0].reshape(-1) + system.widths * [[[0]], [[1]], [[-1]]], axis=0)

    @functools.cached_property
    def turns(self) -> Turns:
        size = self.system.size
        length, place, per_step, order = np.split(self._integers, [1, 2, 3], axis=1)
        width, reach, anchors = np.split(self._lengths, [size, 2 * size], axis=1)
        return Turns(
            order=order,
            length=length,
            place=place,
            per_step=per_step,
            anchors=anchors,
            width=width,
            reach=reach,
        )

    @property
    def is_awake(self) -> bool:
        return bool(self.memory["wanted"].any())

    @np.errstate(all="ignore")
    def tune(self, window: Window) -> None:
        memory, system = self.memory, self.system
        memory["steps"] += window.steps
        # Scouts have none of the user's temperatures, and never settle.
        if memory["steps"][0] < SETTLING_STEPS or not system.problem.shown:
            return
        # (temperature, coordinate, sample)
        states = window.samples["states"].reshape(system.slots.temperatures, -1, system.size)
        states = np.ascontiguousarray(states.swapaxes(1, 2))
        signs = np.fmin(np.fmax(self._signs(states, window.samples["energy"]), 0), STRONGEST)
        signs = memory["signs"] = memory["signs"] + NEWEST * (signs - memory["signs"])
        # Added temperatures may be too hot to have a distribution at all.
        strongest = signs[:, : system.problem.shown].max(1) / self._chance
        memory["wanted"] = (strongest > np.where(memory["wanted"], RELEASE, 1)) | self.always
        if self.is_awake:
            self._publish(states, axis=2)

    def _signs(self, states: np.ndarray, energies: np.ndarray) -> np.ndarray:
        signs, count = np.zeros((4, *states.shape[:2])), states.shape[2]
        deviations = np.abs(states - states.sum(2, keepdims=True) / count)
        signs[MIDDLE] = (
            count * np.einsum("tin,tin->ti", deviations, deviations) / deviations.sum(2) ** 2 / self._heavy
        )
        variances = energies.reshape(len(energies), -1).var(1) / self.system.problem.temperatures**2
        signs[ADDED] = variances[:, None] / (UNEVEN * self.system.size)
        for kind, bounded, side in self._sides:
            if bounded.size:
                distances = np.abs(states[:, bounded] - side[bounded, None])
                signs[kind][:, bounded] = (np.log(distances.mean(2)) - np.log(distances).mean(2)) / PILED
        return signs

    def _publish(self, states: np.ndarray, axis: int) -> None:
        """Fit the turns to states that lie along this axis."""
        system, turns, wanted = self.system, self.turns, self.memory["wanted"]
        middle = np.median(states, axis, keepdims=True)
        spread, middle = np.median(np.abs(states - middle), axis), middle.squeeze(axis)
        width = WIDTH * np.where(spread > 0, spread, system.widths)
        span = self.memory["span"] = np.maximum(np.ptp(states, axis), self.memory["span"] / 2)
        reach = np.where(wanted[:ADDED].any(0), REACH * np.maximum(span, system.widths), width)
        anchors = np.stack(np.broadcast_arrays(self._low, self._high, middle), 1)
        self.fields.set_by_temperature(turns.anchors, anchors)
        for array, lengths in ((turns.width, width), (turns.reach, reach)):
            limited = system.wandering.limit_steps(np.minimum(lengths, LARGEST_STEP))
            self.fields.set_by_temperature(array, limited)

        # Any bounded coordinate may be the scale that varies, or may have the heavy tail.
        chosen = wanted.copy()
        chosen[:MIDDLE] |= wanted[MIDDLE] | wanted[ADDED]
        chosen[:MIDDLE] &= np.isfinite([self._low, self._high])
        order = np.flatnonzero(chosen)
        recorded = system.function.compiled.recorded
        most = math.inf if recorded and recorded.local(system.size) else self._few
        turns.order[:, : len(order)], turns.length[...] = order, len(order)
        turns.per_step[...] = min(len(order), most)

    def describe(self) -> dict[str, Any]:
        return {}

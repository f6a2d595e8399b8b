"""The random walk, which moves every coordinate at once."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static, Streams, Vector
from fastmh.backend.kernel import call
from fastmh.backend.routine import Routine
from fastmh.core.fields import Role
from fastmh.core.mover import Mover
from fastmh.core.tuning import Window, step_factor, walk_acceptance
from fastmh.inputs import finite_array
from fastmh.labels import axis_labels
from fastmh.moves._step_matrix.tuner import StepMatrix, learnable
from fastmh.moves.base import Move, require_choice
from fastmh.simd import centred_pair, fma, inline, load, next_bits, normal_pair, splat, store, width
from fastmh.systems.vectors.system import Vectors


@dataclass(eq=False)
class RandomWalk(Move):
    """Moves every coordinate at once.

    Parameters
    ----------
    scale : float, array, dict or None
        The step's standard deviation, as a number or one per coordinate or named parameter, or its
        covariance matrix. It is never changed. None learns the scale and covariance in warm-up.
    shape : {"uniform", "normal"}
        The distribution of each coordinate's step. Uniform steps cost less and mix as well.

    Examples
    --------
    >>> RandomWalk(0.5, shape="normal").shape
    'normal'
    """

    scale: Any = None
    shape: str = "uniform"

    runs_on_gpu = True

    def __post_init__(self) -> None:
        require_choice("shape", self.shape, ("uniform", "normal"))
        # A run puts a labelled scale in the order of its start.
        self._labelled_scale = copy.deepcopy(self.scale) if axis_labels(self.scale) else None
        if self.scale is not None and not isinstance(self.scale, Mapping):
            self.scale = finite_array("scale", self.scale)
            if self.scale.size == 0 or (self.scale.ndim < 2 and np.any(self.scale <= 0)):
                raise ValueError(f"scale={self.scale} must be positive")

    def on_vectors(self, system: Vectors, mover: Mover) -> Routine:
        if self.scale is None:
            # The best step for a Gaussian (Roberts, Gelman and Gilks, 1997).
            factor = learnable(system.widths * (2.38 / math.sqrt(system.size)))
        else:
            factor = np.stack([_given_factor(self.scale, system.shape)] * system.slots.temperatures)
        steps = WalkSteps(system, mover, factor, noise=1.0 if self.shape == "normal" else math.sqrt(1 / 12))
        mover.tuner, mover.info = (steps, {}) if self.scale is None else (None, steps.describe())
        noise, zeros = (system.packed(mover.fields, name, Role.SCRATCH) for name in ("noise", "zeros"))
        args = WalkArgs(
            normal=self.shape == "normal",
            scale=steps.scale,
            correlated=steps.correlated,
            correlate=steps.multiplier(noise, system.x, system.y),
            noise=noise,
            zeros=zeros,
        )
        steps.publish()
        return system.whole_state(mover, _propose, args)


class WalkArgs(Args):
    normal: Static[bool]
    scale: Array
    correlated: Array  # one flag, which warm-up may change
    correlate: Routine | None  # sets y to x + matrix @ noise
    noise: Array
    zeros: Array


@inline
def _propose(walk: WalkArgs, x: Array, y: Array, streams: Streams) -> tuple[Vector, Streams]:
    correlated = walk.correlated[0] != 0
    origin, target = (walk.zeros, walk.noise) if correlated else (x, y)
    for i in range(0, origin.size, 2 * width()):
        if walk.normal:
            first, second, streams = normal_pair(streams)
        else:
            bits, streams = next_bits(streams)
            first, second = centred_pair(bits)
        store(target, i, fma(first, load(walk.scale, i), load(origin, i)))
        store(target, i + width(), fma(second, load(walk.scale, i + width()), load(origin, i + width())))
    if correlated:
        call(walk.correlate, 0)
    return splat(0.0), streams


def _given_factor(scale: np.ndarray, state: tuple[int, ...]) -> np.ndarray:
    """Standard deviations as a vector, or a covariance's Cholesky factor."""
    size = math.prod(state)
    if scale.shape == (size, size) and scale.shape != state:
        deviations = np.sqrt(np.abs(np.diagonal(scale)))
        try:
            if np.all(np.abs(scale - scale.T) <= 1e-6 * np.outer(deviations, deviations)):
                return np.linalg.cholesky(scale)
        except np.linalg.LinAlgError:
            pass
        raise ValueError("scale is a covariance matrix, and must be symmetric and positive definite")
    if scale.shape not in ((), (1,), state, (size,)):
        raise ValueError(
            f"scale has shape {scale.shape}; give a number, one per coordinate {state}, "
            f"or a covariance {(size, size)}"
        )
    if np.any(scale <= 0):
        raise ValueError(f"scale={scale} must be positive")
    return np.broadcast_to(scale.reshape(-1), size)


class WalkSteps(StepMatrix):
    def tune(self, window: Window) -> None:
        size = self.system.size
        accepted, proposed = (window.increase(self.fields, name) for name in ("accepted", "proposed"))
        growth = step_factor(accepted, proposed, walk_acceptance(size, self.rule), self.rule)
        # A walk takes a time of about the square of the target's elongation, and a matrix adds to each step.
        worthwhile = 1.5 * math.sqrt(1 + size**2 / 2 / self.system.function.cost)
        self.reshape(self.whitened(window), growth, worthwhile)
        self.publish()

    def describe(self) -> dict[str, Any]:
        return {"scale": self.deviations().tolist(), "correlated": self.memory["correlated"].tolist()}

    def progress(self, window: Window, widths: np.ndarray) -> np.ndarray:
        """The mean squared jump, in these widths, for the cost of one energy."""
        return window.acceptance(self.fields) * np.mean((self.deviations() / widths) ** 2, axis=1)

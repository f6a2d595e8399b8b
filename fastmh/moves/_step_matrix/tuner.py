"""The size and shape of a move's steps at each temperature, and the arrays that kernels read them from."""

import numpy as np

from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.core.fields import Role
from fastmh.core.mover import Mover
from fastmh.core.tuning import Tuner, Window
from fastmh.moves._step_matrix import shape
from fastmh.moves._step_matrix.triangle import Triangle
from fastmh.systems.vectors.free import LEVEL_STEP
from fastmh.systems.vectors.system import Vectors
from fastmh.systems.vectors.wandering import STRAYED

# Steps stay between this and its inverse, so that their squares neither overflow nor vanish.
LARGEST_STEP = 1e100


def learnable(deviations: np.ndarray) -> np.ndarray:
    """Deviations as a factor that has room for correlations, unless there are too many coordinates."""
    size = deviations.shape[1]
    return deviations[:, :, None] * np.eye(size) if 1 < size <= shape.MOST_CORRELATED else deviations


def _calmed(white: np.ndarray, confined: np.ndarray) -> np.ndarray:
    """States whose drift is cut to the size of the rest. Swaps make it so large that it would hide that."""
    drift = white - confined
    wanted = np.var(confined) if np.var(confined) > 1e-20 * np.var(white) else np.inf
    return confined + drift * np.sqrt(min(1.0, wanted / (np.var(drift) + 1e-300)))


class StepMatrix(Tuner):
    """A step is `factor` times unit noise. `factor` is deviations, or the Cholesky factor of a covariance.

    A kernel multiplies its noise, whose deviation is `noise`, by `scale`, and then by the matrix if
    `correlated`.
    """

    def __init__(self, system: Vectors, mover: Mover, factor: np.ndarray, noise: float = 1.0) -> None:
        super().__init__()
        self.system, self.fields, self.rule, self._noise = system, mover.fields, mover.rule, noise
        correlated = np.tril(factor, -1).any((1, 2)) if factor.ndim == 3 else np.zeros(len(factor), bool)
        self.memory = {"factor": factor, "correlated": np.asarray(correlated)}
        self.watch = {"states": system.shaped(system.x)}
        self.samples = shape.sample_count(system.size, system.slots.chains)
        self.scale = system.packed(self.fields, "scale", Role.OWN)
        self.correlated = self.fields.flag("correlated")
        self._triangles: list[Triangle] = []

    def multiplier(
        self, vector: Blocked, base: Blocked, output: Blocked, lower: bool = True
    ) -> Routine | None:
        """A routine for output = base + matrix @ vector, or with its transpose, if there is a matrix."""
        if self.memory["factor"].ndim == 2:
            return None
        self._triangles.append(
            Triangle(self.system, self.fields.within(f"factor{len(self._triangles)}"), lower)
        )
        return self._triangles[-1].routine(vector, base, output)

    def deviations(self) -> np.ndarray:
        factor = self.memory["factor"]
        return factor if factor.ndim == 2 else np.sqrt(np.einsum("tij,tij->ti", factor, factor))

    def publish(self) -> None:
        """Bring the kernels' arrays up to date with `memory`."""
        deviations = self.deviations()
        self.correlated[...] = correlated = self.memory["correlated"].any()
        self.restore()
        scale = np.ones_like(deviations) if correlated else deviations
        self.fields.set_by_temperature(self.system.shaped(self.scale), scale / self._noise)

    def restore(self) -> None:
        factor = self.memory["factor"]
        for triangle in self._triangles if self.memory["correlated"].any() else ():
            triangle.set(factor if triangle.lower else factor.swapaxes(1, 2))

    def whitened(self, window: Window) -> list[np.ndarray]:
        """For each temperature, the window's states about each chain's mean, in units of a step."""
        samples = window.samples["states"]
        if self.system.wells is not None:
            # A jump or a swap to another well says nothing of the shape of either.
            centres, widths = self.system.wells
            samples = samples.reshape(*samples.shape[:3], -1)
            distances = [
                np.square((samples - each) / width).sum(-1)
                for each, width in zip(centres, widths, strict=True)
            ]
            samples = samples - centres[np.argmin(distances, axis=0)]
        whitened = self._whiten(samples)
        if not self.drifts(window):
            return whitened
        # A hop to the next period says nothing of the target's shape. But a soft mode may span a period
        # without any hop, and then wrapping would add jumps instead of removing them.
        samples = samples.reshape(*samples.shape[:3], -1)
        unwound = self._whiten(self.system.wandering.freedom.unwound(samples - samples[:, :, :1]))
        choices = [zip(each, self.confined(window, each), strict=True) for each in (whitened, unwound)]
        return [_calmed(*min(pair, key=lambda one: np.var(one[1]))) for pair in zip(*choices, strict=True)]

    def _whiten(self, samples: np.ndarray) -> list[np.ndarray]:
        triples = zip(self.memory["factor"], samples, self.memory["correlated"], strict=True)
        return [shape.whiten(*triple) for triple in triples]

    def drifts(self, window: Window) -> bool:
        """Whether chains have gone far in this window, and there are free directions for them to go in."""
        samples, wandering = window.samples["states"], self.system.wandering
        travels = np.abs(samples[:, :, -1] - samples[:, :, 0]).reshape(*samples.shape[:2], -1)
        far = np.any(travels > STRAYED * wandering.usual[:, None])
        return bool(far and wandering.freedom.directions)

    def confined(self, window: Window, whitened: list[np.ndarray]) -> list[np.ndarray]:
        """Whitened states without their parts along flat directions, which have no width to measure."""
        if not self.drifts(window) or not self.system.wandering.freedom.flat:
            return whitened
        freedom, found = self.system.wandering.freedom, []
        flat = freedom.vectors(freedom.flat)
        for factor, white in zip(self.memory["factor"], whitened, strict=True):
            axes = np.linalg.qr(
                flat / factor[:, None] if factor.ndim == 1 else np.linalg.solve(factor, flat)
            )[0]
            found.append(white - white @ axes @ axes.T)
        return found

    def reshape(self, whitened: list[np.ndarray], growth: np.ndarray, worthwhile: float) -> None:
        """Fit the steps to these states, and multiply them by `growth`. See `shape.reshape` for the rest."""
        factor, correlated = self.memory["factor"], self.memory["correlated"]
        fits = [shape.reshape(*each, worthwhile) for each in zip(factor, whitened, correlated, strict=True)]
        correlated[:] = [each for _, each in fits]
        self.adopt([each for each, _ in fits], growth)

    def adopt(self, factors: list[np.ndarray], growth: np.ndarray) -> None:
        factor = self.memory["factor"]
        for index, better in enumerate(factors):
            if 1 / LARGEST_STEP < np.abs(better).max() * growth[index] < LARGEST_STEP:
                factor[index] = better * growth[index]
        self._limit()

    def _limit(self) -> None:
        """Where nothing resists a step, it would grow until the states had lost their digits."""
        factor, wandering = self.memory["factor"], self.system.wandering
        if np.all(self.deviations() <= LEVEL_STEP / 2 * wandering.usual):
            return
        for index in np.flatnonzero(self.memory["correlated"]) if wandering.freedom.oblique else ():
            widths = wandering.widths[index][:, None]
            free = wandering.freedom.vectors(wandering.freedom.oblique) / widths
            factor[index] = widths * shape.shortened(factor[index] / widths, free, LEVEL_STEP / 2)
        deviations = self.deviations()
        shares = wandering.limit_steps(deviations) / deviations
        factor *= shares if factor.ndim == 2 else shares[:, :, None]

"""Fitting a Student's t distribution in warm-up, and seeing whether steps from it beat the walk's."""

from typing import Any

import numpy as np
import scipy

from fastmh.backend.args import Args, Array
from fastmh.core.accept import Rule
from fastmh.core.mover import Mover
from fastmh.core.tuning import Tuner, Window, step_factor
from fastmh.moves._fitted.fit import coefficients, fit_gaussian
from fastmh.moves._step_matrix.tuner import StepMatrix
from fastmh.systems.vectors.system import Vectors

# A chain sticks wherever the fit is thinner than the target, so the fit is widened by this factor, and has
# few degrees of freedom. These and the acceptance rate were set on curved posteriors of 3 to 15 coordinates.
WIDENING, WANTED = 1.1, 0.4
# The states that a fit is made from: at least so many, and so many for each coefficient of a quadratic.
FEWEST_KEPT, KEPT_PER_COEFFICIENT = 1024, 16


class Fit(Args):
    """The arrays have the lane last. The matrices are lower triangular."""

    centre: Array
    factor: Array  # of the scale matrix
    inverse: Array  # of the factor
    step: Array  # at 1, a proposal does not depend on the state
    degrees: int  # of freedom


class FitTuner(Tuner):
    def __init__(self, system: Vectors, mover: Mover, awake: bool) -> None:
        super().__init__()
        self.system, self.fields, self.rule = system, mover.fields, mover.rule
        self._walk = mover.before[0].tuner if mover.before else None
        count, size, lanes, add = system.slots.temperatures, system.size, system.lanes, mover.fields.add
        self.fit = Fit(
            centre=add("centre", (size, lanes)),
            factor=add("factor", (size * size, lanes)),
            inverse=add("inverse", (size * size, lanes)),
            step=add("step", (lanes,)),
            degrees=max(3, 2 + size // 2),
        )
        self.fit.step[...] = 1
        kept = max(FEWEST_KEPT, KEPT_PER_COEFFICIENT * coefficients(size))
        self.watch = {"states": system.shaped(system.x), "energy": system.energy, "beta": system.beta}
        self.samples = int(np.clip(kept // system.slots.chains, 16, 512))
        self.memory = {
            "kept": np.zeros((count, kept, size + 1)),  # the last states, each followed by its E/T
            "seen": np.zeros(1, np.int64),
            "step": np.ones(count),
            "awake": np.array([awake]),
            "leads": np.zeros(1, bool),
            "drifts": np.zeros(1, bool),
        }
        if awake:
            factors = system.widths[:, :, None] * np.eye(size)
            self._publish(np.tile(system.starts[0].reshape(-1), (count, 1)), factors)

    @property
    def is_awake(self) -> bool:
        return bool(self.memory["awake"][0])

    @property
    def leads(self) -> bool:
        """Whether the walk may mostly rest."""
        return self.is_awake and bool(self.memory["leads"][0])

    @np.errstate(all="ignore")
    def tune(self, window: Window) -> None:
        memory, system = self.memory, self.system
        # Scouts never settle. One fit cannot serve several wells, or a direction that has no width.
        if system.problem.added or system.wells is not None:
            return
        memory["drifts"] |= isinstance(self._walk, StepMatrix) and self._walk.drifts(window)
        if self.is_awake:
            self._judge(window)
        fits = [fit_gaussian(each[:, :-1], each[:, -1], window.chains) for each in self._recent(window)]
        if memory["drifts"][0]:
            memory["awake"][...] = False
        elif all(fits):
            memory["awake"][...] = True
            self._publish(*map(np.array, zip(*filter(None, fits), strict=True)))

    def _recent(self, window: Window) -> np.ndarray:
        """(temperature, state, coordinate and then E/T), without the first third of the warm-up."""
        memory, energies = self.memory, (window.samples["energy"] * window.samples["beta"])[..., None]
        new = np.append(window.samples["states"].reshape(*energies.shape[:3], -1), energies, axis=3)
        new = new.swapaxes(1, 2).reshape(len(new), -1, new.shape[3])
        memory["seen"] += new.shape[1]
        memory["kept"] = np.append(memory["kept"], new, axis=1)[:, new.shape[1] :]
        return memory["kept"][:, -(2 * int(memory["seen"][0]) // 3) :]

    def _judge(self, window: Window) -> None:
        memory, ceiling = self.memory, 0.6 if self.rule == Rule.BARKER else 1.0
        accepted, proposed = (window.increase(self.fields, name) for name in ("accepted", "proposed"))
        # The mean squared jump in deviations, beside the best that a random walk makes on a Gaussian.
        jump = window.acceptance(self.fields) * 2 * (1 - np.sqrt(1 - memory["step"] ** 2))
        memory["leads"][...] = np.all(jump > ceiling * 1.3 / (self.system.size + 0.8))
        growth = step_factor(accepted, proposed, ceiling * WANTED, self.rule)
        memory["step"] = np.clip(memory["step"] * np.clip(growth, 0.5, 2), 1e-3, 1)
        self.fields.set_by_temperature(self.fit.step, memory["step"])

    def _publish(self, centres: np.ndarray, factors: np.ndarray) -> None:
        fit, size = self.fit, self.system.size
        factors = factors * WIDENING
        inverses = [scipy.linalg.solve_triangular(each, np.eye(size), lower=True) for each in factors]
        self.fields.set_by_temperature(fit.centre, centres)
        self.fields.set_by_temperature(fit.factor, factors)
        self.fields.set_by_temperature(fit.inverse, np.array(inverses))

    def describe(self) -> dict[str, Any]:
        return {"step": self.memory["step"].tolist()}

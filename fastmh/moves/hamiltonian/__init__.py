"""Hamiltonian Monte Carlo."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastmh.backend.routine import Routine
from fastmh.core.fields import Role
from fastmh.core.mover import Mover
from fastmh.inputs import positive_number
from fastmh.moves.base import Move, require_function
from fastmh.moves.hamiltonian.leapfrog import TrajectoryArgs, trajectories
from fastmh.moves.hamiltonian.tuner import TrajectoryTuner
from fastmh.systems.vectors.gradient import gradient_routine
from fastmh.systems.vectors.system import Vectors


@dataclass(eq=False)
class Hamiltonian(Move):
    """Follows the gradient for many leapfrog steps, then accepts or rejects the whole trajectory.

    Parameters
    ----------
    step_size : float, optional
        The leapfrog step, for unit masses. By default it is tuned in warm-up, along with the mass matrix.
    gradient : callable, optional
        The gradient of the target function. By default it is derived from the function.

    Examples
    --------
    >>> Hamiltonian(step_size=0.1).step_size
    0.1
    """

    step_size: float | None = None
    gradient: Callable[..., Any] | None = None

    runs_on_gpu = True
    _most_leapfrog_steps: ClassVar[int] = 512
    # Whether the move before it needs no gradient, and covers for it where the gradient misleads.
    _has_partner: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.step_size is not None:
            self.step_size = positive_number("step_size", self.step_size)
        if self.gradient is not None:
            require_function("gradient", self.gradient)

    def on_vectors(self, system: Vectors, mover: Mover) -> Routine:
        fields, partner = mover.fields, mover.before[-1].tuner if self._has_partner else None
        tuner = mover.tuner = TrajectoryTuner(
            system, mover, self.step_size, self._most_leapfrog_steps, partner
        )
        momentum, gradient, work, zeros = (
            system.packed(fields, name, Role.SCRATCH) for name in ("momentum", "gradient", "work", "zeros")
        )
        args = TrajectoryArgs(
            acceptance=mover.acceptance,
            trial=system.trial,
            energy=system.energy,
            momentum=momentum,
            gradient=gradient,
            differentiate=gradient_routine(system, self.gradient, gradient),
            scale=tuner.scale,
            correlated=tuner.correlated,
            work=work,
            push_forward=tuner.multiplier(work, system.y, system.y),
            pull_back=tuner.multiplier(gradient, zeros, work, lower=False),
            leapfrog_steps=tuner.leapfrog_steps,
            small_every=tuner.small_every,
            clock=fields.add("clock", (1,), np.int64),
            # A user's own code may raise where a runaway trajectory goes, so those are stopped sooner.
            runaway=1e30 if self.gradient is None else 1e5 * system.x.shape[1],
            rejects_nan=self._has_partner,
            streams=fields.streams(),
            **tuner.tallies,
        )
        mover.counts = {"divergences": fields.prefix + "diverged"}
        # The running total is recorded with each draw, which tells ArviZ where the divergences were.
        mover.outputs = {fields.prefix + "diverged": tuner.tallies["diverged"]}
        tuner.publish()
        return trajectories(args)


class PartneredHamiltonian(Hamiltonian):
    """The default's second move.

    A trajectory may overshoot to states that no chain would come near, so NaN at its end is a rejection. The
    partner still reports NaN. Trajectories are shortened if they fall far behind the partner's progress.
    """

    name = "Hamiltonian"
    _has_partner = True

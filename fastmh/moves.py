"""The moves: how a chain proposes its next state."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.inputs import finite_array, positive_number, whole_number
from fastmh.labels import axis_labels


class Move:
    """A description of a move. It holds no state, so one can serve many runs."""

    @property
    def name(self) -> str:
        return type(self).__name__


def _require_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name}={value!r} must be {' or '.join(map(repr, choices))}")


def _require_function(name: str, value: Any) -> None:
    if not callable(value):
        raise ValueError(f"{name}={value!r} must be a function")


@dataclass(eq=False)
class RandomWalk(Move):
    """Moves every coordinate at once.

    Parameters
    ----------
    scale : float, array or None
        The step's standard deviation, as a number or one per coordinate, or its covariance matrix. It is
        never changed. None learns the scale and covariance in warm-up.
    shape : {"uniform", "normal"}
        The law of each coordinate's step. Uniform steps cost less and mix as well.

    Examples
    --------
    >>> RandomWalk(0.5, shape="normal").shape
    'normal'
    """

    scale: Any = None
    shape: str = "uniform"

    def __post_init__(self) -> None:
        _require_choice("shape", self.shape, ("uniform", "normal"))
        # A run puts a labelled scale in the order of its start.
        self._labelled_scale = copy.deepcopy(self.scale) if axis_labels(self.scale) else None
        if self.scale is not None:
            self.scale = finite_array("scale", self.scale)
            if self.scale.size == 0 or (self.scale.ndim < 2 and np.any(self.scale <= 0)):
                raise ValueError(f"scale={self.scale} must be positive")


@dataclass(eq=False)
class Proposal(Move):
    """Your own proposal.

    Parameters
    ----------
    f : callable
        ``f(x, rng)`` returns the proposed state ``y`` if the proposal is symmetric, and otherwise
        ``(y, log_ratio)`` with log_ratio = log q(x|y) - log q(y|x). ``rng`` is the chain's own
        `numpy.random.Generator`.

    Examples
    --------
    >>> step = Proposal(lambda k, rng: k + rng.choice((-1, 1)))
    """

    f: Callable[..., Any]

    def __post_init__(self) -> None:
        _require_function("Proposal's f", self.f)


@dataclass(eq=False)
class Local(Move):
    """Your own in-place update of a large state, at a cost that does not grow with its size.

    Parameters
    ----------
    propose : callable
        ``propose(state, rng)`` returns ``(change, delta_energy)`` or ``(change, delta_energy, log_ratio)``,
        and leaves the state as it is. The state may be a tuple of arrays: the first is recorded, and the
        rest are bookkeeping. ``delta_energy`` is checked against the total energy now and again.
    apply : callable
        ``apply(state, change)`` makes an accepted change.
    attempts : int, optional
        Attempts per step; by default, the size of the state.

    Examples
    --------
    >>> def propose(s, rng):
    ...     i = rng.integers(s.size)
    ...     return i, 2.0 * s[i] * (s[i - 1] + s[(i + 1) % s.size])
    >>> def flip(s, i):
    ...     s[i] = -s[i]
    >>> ring_flip = Local(propose, flip)
    """

    propose: Callable[..., Any]
    apply: Callable[..., Any]
    attempts: int | None = None

    def __post_init__(self) -> None:
        _require_function("propose", self.propose)
        _require_function("apply", self.apply)
        if self.attempts is not None:
            self.attempts = whole_number("attempts", self.attempts)


@dataclass(eq=False)
class SingleSite(Move):
    """Moves one site, particle or coordinate at a time. A step is as many attempts as there are of them.

    Parameters
    ----------
    order : {"sweep", "random"}
        "sweep" visits each in turn. "random" picks each at random, which is the textbook dynamics.

    Examples
    --------
    >>> SingleSite(order="random")
    SingleSite(order='random')
    """

    order: str = "sweep"

    def __post_init__(self) -> None:
        _require_choice("order", self.order, ("sweep", "random"))


@dataclass(eq=False)
class Hamiltonian(Move):
    """Follows the gradient for many leapfrog steps, then accepts or rejects the whole trajectory.

    Parameters
    ----------
    step_size : float, optional
        The leapfrog step, for unit masses. By default it is tuned in warm-up, along with the masses.
    gradient : callable, optional
        The gradient of the target function. By default it is derived from the function.

    Examples
    --------
    >>> Hamiltonian(step_size=0.1).step_size
    0.1
    """

    step_size: float | None = None
    gradient: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        if self.step_size is not None:
            self.step_size = positive_number("step_size", self.step_size)
        if self.gradient is not None:
            _require_function("gradient", self.gradient)


class Langevin(Hamiltonian):
    """`Hamiltonian` with a single leapfrog step: the Metropolis-adjusted Langevin algorithm."""


@dataclass
class Wolff(Move):
    """Flips clusters of spins one at a time. A step is a fixed number of them, chosen in warm-up."""


@dataclass
class SwendsenWang(Move):
    """Divides the whole lattice into clusters, and flips each at random."""


@dataclass
class Overrelax(Move):
    """Reflects each continuous spin about its local field. It keeps the energy, so list it with others."""


@dataclass
class Exchange(Move):
    """Swaps the values of neighbouring spins, which conserves the magnetisation."""

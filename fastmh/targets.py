"""Targets given as a density rather than an energy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Form = Literal["energy", "log density", "density"]
# The energy of the smallest float that has all its digits.
UNDERFLOW = -float(np.log(np.finfo(float).tiny))
USE_LOGARITHMS = (
    "write its logarithm, with a sum of logarithms in place of a product, and use fastmh.from_log_density"
)


@dataclass(frozen=True)
class Function:
    """A user's function, and what it returns. Calling it gives the energy."""

    function: Callable[..., Any]
    form: Form

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ValueError(
                f"target={self.function!r:.80} must be a function that gives the {self.form}, or a model"
            )

    def __call__(self, x: Any, *args: Any) -> Any:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.as_energy()(x, *args)

    def as_energy(self) -> Callable[..., Any]:
        """The energy as a plain function, which can be compiled."""
        function = self.function

        def of_log_density(x: Any, *args: Any) -> Any:
            return -function(x, *args)

        def of_density(x: Any, *args: Any) -> Any:
            return -np.log(function(x, *args))

        return {"energy": function, "log density": of_log_density, "density": of_density}[self.form]

    def energy_gradient(
        self, gradient: Callable[..., Any], its_args: tuple[Any, ...], args: tuple[Any, ...]
    ) -> Callable[[Any], Any]:
        """The gradient of the energy, from that of the function."""
        function = self.function

        def of_energy(x: Any) -> Any:
            return gradient(x, *its_args)

        def of_log_density(x: Any) -> Any:
            return -np.asarray(gradient(x, *its_args))

        def of_density(x: Any) -> Any:
            # The gradient gets a copy, since it may change its argument.
            return -np.asarray(gradient(x + 0.0, *its_args)) / function(x, *args)

        return {"energy": of_energy, "log density": of_log_density, "density": of_density}[self.form]


def as_function(target: Any) -> Function:
    return target if isinstance(target, Function) else Function(target, "energy")


def require_no_underflow(target: Any, energies: Any) -> None:
    """Refuse a density whose chains, of these energies (..., draw), have settled where it underflows.

    A start far out in the tail does no harm if the chain has left it, and nor does a rejected proposal.
    """
    if isinstance(target, Function) and target.form == "density":
        highest = np.max(energies[..., energies.shape[-1] // 2 :], initial=0.0)
        if highest > UNDERFLOW:
            raise ValueError(
                f"the target's density is only {np.exp(-highest):.0e} where the chains keep to, and there "
                f"floats lose their digits and then become zero; {USE_LOGARITHMS}"
            )


def from_log_density(function: Callable[..., Any]) -> Function:
    """The target whose energy is minus this log density. A log density of -inf is forbidden.

    Examples
    --------
    >>> from_log_density(lambda x: -0.5 * x**2)(2.0)
    2.0
    """
    return Function(function, "log density")


def from_density(function: Callable[..., Any]) -> Function:
    """The target for a density, which need not be normalised. A density of 0 is forbidden.

    Examples
    --------
    >>> float(from_density(lambda x: np.exp(-x))(3.0))
    3.0
    """
    return Function(function, "density")

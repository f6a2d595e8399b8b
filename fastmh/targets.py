"""A user's function as a target: what it takes, what it returns, and the energy that follows from that."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from fastmh.compiler.returns import blobs_of, first_entry, nan_as_inf, picking
from fastmh.compiler.wrappers import reading
from fastmh.parameters import Parameters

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
    forbids_nan: bool = False
    # A run fills in these two: the parts of a state that is a dict, and the shape of the rest of a tuple.
    parameters: Parameters | None = None
    blob_shape: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ValueError(
                f"target={self.function!r:.80} must be a function that gives the {self.form}, or a model"
            )

    def __call__(self, x: Any, *args: Any) -> Any:
        with np.errstate(divide="ignore", invalid="ignore"):
            return self._energy_from(lambda *given: first_entry(self.function(*given)))(x, *args)

    def of_array(self, pick: Callable[[Any], Any] | None = None) -> Callable[..., Any]:
        """The function, for states as the chains hold them. `pick` takes a part of what it returns."""
        function = picking(self.function, pick) if pick else self.function
        return reading(function, self.parameters) if self.parameters else function

    def _value(self) -> Callable[..., Any]:
        return self.of_array(None if self.blob_shape is None else first_entry)

    def as_energy(self) -> Callable[..., Any]:
        """The energy as a plain function, which can be compiled."""
        return self._energy_from(self._value())

    def _energy_from(self, function: Callable[..., Any]) -> Callable[..., Any]:

        def of_log_density(x: Any, *args: Any) -> Any:
            return -function(x, *args)

        def of_density(x: Any, *args: Any) -> Any:
            return -np.log(function(x, *args))

        energy = {"energy": function, "log density": of_log_density, "density": of_density}[self.form]

        def without_nan(x: Any, *args: Any) -> Any:
            return nan_as_inf(energy(x, *args))

        return without_nan if self.forbids_nan else energy

    def as_blobs(self, args: tuple[Any, ...]) -> Callable[[Any], Any]:
        """The blobs, as an observable."""
        unknown = np.full(self.blob_shape or (), np.nan)
        function = self.of_array(lambda result: blobs_of(result, unknown))
        return lambda x: function(x, *args)

    def energy_gradient(
        self, gradient: Callable[..., Any], its_args: tuple[Any, ...], args: tuple[Any, ...]
    ) -> Callable[[Any], Any]:
        """The gradient of the energy, from that of the function."""
        function = self._value()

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


def _in_form(function: Any, form: Form) -> Function:
    """`from_density(forbid_nan(f))` is `forbid_nan(from_density(f))`."""
    plain = isinstance(function, Function) and function.form == "energy"
    return replace(function, form=form) if plain else Function(function, form)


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
    return _in_form(function, "log density")


def from_density(function: Callable[..., Any]) -> Function:
    """The target for a density, which need not be normalised. A density of 0 is forbidden.

    Examples
    --------
    >>> float(from_density(lambda x: np.exp(-x))(3.0))
    3.0
    """
    return _in_form(function, "density")


def forbid_nan(target: Callable[..., Any]) -> Function:
    """The same target, with a state forbidden where it gives NaN, as in a hand-written loop.

    `target` is an energy function, `from_log_density(f)` or `from_density(f)`.

    Examples
    --------
    >>> forbid_nan(lambda x: x - np.log(x))(-1.0)
    inf
    """
    if not callable(target):
        raise ValueError(f"forbid_nan needs a function, not {target!r:.80}; for a model, wrap its functions")
    return replace(as_function(target), forbids_nan=True)

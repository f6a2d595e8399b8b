"""The quantities of a run by name: what was recorded, and what follows from it."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from fastmh.labels import by_label, dims_first
from fastmh.results.estimates import as_series
from fastmh.results.record import Record
from fastmh.results.series import Mapped, Series, narrow, rough_mean
from fastmh.results.unseen import Powers, steadied

# Vector spins in a field record this beside the modulus of their mean.
ALONG_FIELD = "magnetization_along_h"


@dataclass
class Quantity:
    """A function of the means of some series, or with no ``formula`` the mean of one."""

    # For each temperature, the series.
    sources: list[list[Series]]
    # Takes the temperature and the means, and broadcasts over them.
    formula: Callable[..., Any] | None = None
    # What the series are powers of. By default each is a variable of its own, with no name.
    variables: list[Powers] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.variables = self.variables or [Powers()] * len(self.sources[0])


def derived_names(record: Record) -> list[str]:
    magnetic = ["susceptibility", "binder"] if "magnetization" in record.draws else []
    return [name for name in ("specific_heat", *magnetic) if name not in record.draws]


def recorded(record: Record, name: str) -> Any:
    """The draws of a recorded quantity, with their temperature axis."""
    if name in record.draws:
        return record.draws[name]
    if name in record.parameters:
        return record.parameters[name]
    if name == "states" or name in record.named.names:
        raise ValueError("this run kept no states. Pass keep_states=True to sample, or use result.final")
    if name in derived_names(record):
        raise ValueError(f"{name!r} is derived from means, and has no draws. Use result.estimate({name!r})")
    known = ", ".join(map(repr, [*record.draws, *record.parameters, *derived_names(record)]))
    raise ValueError(f"this result has no quantity {name!r}. It has {known}")


def enthalpy(record: Record, row: int) -> Series:
    """What the temperature divides: E, or E + PV at constant pressure."""
    energy, pressure = steadied(record, "energy", row), record.about.pressure
    if pressure is None:
        return energy
    return Mapped(lambda e, box: e + pressure * box.prod(axis=-1), energy, narrow(record.draws["box"], row))


def resolve(record: Record, what: Any, reweighted: bool = False) -> Quantity:
    """The quantity that a user means by a name, or by an array shaped like the result's own.

    ``reweighted`` makes the series mean the same at every temperature, as mixing them requires.
    """
    rows = range(len(record.about.temperatures))
    if not isinstance(what, str):
        return Quantity([[series] for series in _split_array(record, what)])
    if reweighted and what == "pressure" and record.about.kind == "particles":
        return _pressure(record)
    if what not in derived_names(record):
        draws = recorded(record, what)  # or say why it is not
        found = [steadied(record, what, row) if what == "energy" else narrow(draws, row) for row in rows]
        return Quantity([[series] for series in found], None, [Powers(what)])
    about = record.about
    if what == "specific_heat":
        name = "energy" if about.pressure is None else None
        return _variance([enthalpy(record, row) for row in rows], name, reweighted, 1 / about.size, 2)
    series = [narrow(record.draws["magnetization"], row) for row in rows]
    if what == "binder":
        moduli = [Mapped(_modulus, m) for m in series]
        squares = [Mapped(np.square, m) for m in moduli]
        return Quantity(
            [[m, m2, Mapped(np.square, m2)] for m, m2 in zip(moduli, squares, strict=True)],
            lambda t, m, m2, m4: 1 - m4 / (3 * m2**2),
            [Powers("magnetization", (1, 2, 4))],
        )
    # Where a field picks a direction, the fluctuation along it is dm/dh. Elsewhere only the modulus matters.
    if about.kind == "spins" and ALONG_FIELD in record.draws:
        series = [narrow(record.draws[ALONG_FIELD], row) for row in rows]
    elif about.kind != "spins" or "magnetization" in about.symmetric:
        series = [Mapped(_modulus, m) for m in series]
    return _variance(series, "magnetization", reweighted, about.size, 1)


def _variance(
    series: list[Series], name: str | None, reweighted: bool, factor: float, power: int
) -> Quantity:
    """The variance of a series at each temperature, times a factor, over a power of the temperature."""
    origins = [rough_mean(series[0] if reweighted else one) for one in series]
    sources = [_powers(one, origin) for one, origin in zip(series, origins, strict=True)]
    return Quantity(sources, lambda t, x, x2: factor * (x2 - x**2) / t**power, [Powers(name, (1, 2))])


def _pressure(record: Record) -> Quantity:
    """A recorded pressure holds the temperature at which it was sampled, which must give way to the new."""
    sampled = [
        (t, narrow(record.draws["pressure"], row), narrow(record.draws["density"], row))
        for row, t in enumerate(record.about.temperatures)
    ]
    if "energy" in record.about.conserved:  # hard bodies, whose pressure is all proportional to T
        return Quantity([[Mapped(partial(np.multiply, 1 / t), p)] for t, p, _ in sampled], operator.mul)
    if record.extras.get("jumps", False):
        raise ValueError(
            "'pressure' cannot be reweighted for a potential with a hard core or a step beside finite "
            "energies, because its contact term depends on the temperature. Sample at those temperatures"
        )
    sources = [[Mapped(partial(_virial, t), p, density), density] for t, p, density in sampled]
    return Quantity(sources, lambda t, virial, density: virial + density * t)


def _virial(temperature: float, pressure: np.ndarray, density: np.ndarray) -> np.ndarray:
    return pressure - density * temperature


def _modulus(m: np.ndarray) -> np.ndarray:
    return np.abs(m) if m.ndim == 2 else np.sqrt(np.square(m).sum(axis=tuple(range(2, m.ndim))))


def _powers(series: Series, origin: Any) -> list[Series]:
    return [Mapped(lambda x: x - origin, series), Mapped(lambda x: np.square(x - origin), series)]


def _split_array(record: Record, values: Any) -> list[Series]:
    values = dims_first(values, "temperature", "chain", "draw")
    if "temperature" in getattr(values, "dims", ()):
        values = by_label("the array", values, record.about.temperatures, strict=False)
    array, several = as_series(values), record.about.mode != "single"
    shapes = [draws.shape[1 - several : 3] for draws in record.draws.values()]
    # Fewer draws are fine: users drop the first ones, and thin.
    if array.ndim < 2 + several or array.shape[: 1 + several] not in [shape[:-1] for shape in shapes]:
        axes = "(temperature, chain, draw, ...)" if several else "(chain, draw, ...)"
        raise ValueError(
            f"an array to estimate must be {axes} like this result's energy, "
            f"{record.draws['energy'].shape[1 - several :]}, but its shape is {array.shape}"
        )
    return [narrow(array, row) for row in range(len(array))] if several else [array]

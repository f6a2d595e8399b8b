"""The ways of giving a temperature: one, a scan, or a ladder for replica exchange."""

from typing import Any, Literal

import numpy as np

from fastmh.inputs import numeric_array, positive_number, whole_number
from fastmh.memory import require_memory

Mode = Literal["single", "scan", "tempering"]


def temperature_array(values: Any) -> np.ndarray:
    array = numeric_array("temperature", values)
    if array.ndim > 1 or array.size == 0:
        raise ValueError(f"temperature has shape {array.shape}; give a number or a flat sequence of them")
    # The smallest floats have no finite inverse.
    usable = np.isfinite(array) & (array >= 1e-300) & (array.dtype != bool)
    if not usable.all():
        raise ValueError(f"temperature={array[~usable].flat[0]} must be a positive, finite number")
    return np.atleast_1d(array).astype(float)


class Tempering:
    """Replica exchange between these temperatures, which never move.

    Parameters
    ----------
    values : sequence of float
        Two or more different temperatures. Results keep their order.

    Examples
    --------
    >>> Tempering([1, 2, 4]).values
    array([1., 2., 4.])
    """

    def __init__(self, values: Any) -> None:
        self.values = temperature_array(values)
        self.tuned = False
        if len(set(self.values)) < max(2, len(self.values)):
            raise ValueError(f"Tempering needs two or more temperatures, all different, not {values!r}")

    @classmethod
    def between(cls, cold: float, hot: float, count: int) -> "Tempering":
        """`count` temperatures, whose inner ones move in warm-up until the swap rates are equal.

        Examples
        --------
        >>> Tempering.between(1, 4, 3).values
        array([1., 2., 4.])
        """
        cold, hot = positive_number("cold", cold), positive_number("hot", hot)
        if cold >= hot:
            raise ValueError(f"the temperature cold={cold} must be below hot={hot}")
        count = whole_number("count", count, least=2)
        require_memory(100 * count, f"count={count} temperatures", "use fewer")
        ladder = cls(np.geomspace(cold, hot, count))
        ladder.tuned = True
        return ladder

    def __repr__(self) -> str:
        if self.tuned:
            return f"Tempering.between({self.values[0]}, {self.values[-1]}, {len(self.values)})"
        return f"Tempering({self.values.tolist()})"


def parse(temperature: Any) -> tuple[np.ndarray, Mode]:
    if isinstance(temperature, Tempering):
        return temperature.values, "tempering"
    return temperature_array(temperature), "single" if np.ndim(temperature) == 0 else "scan"

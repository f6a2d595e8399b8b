"""The move of one site, particle or coordinate at a time. Each system has its own file here."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from fastmh.backend.routine import Routine
from fastmh.core.mover import Mover
from fastmh.core.system import System
from fastmh.inputs import finite_array, positive_number
from fastmh.moves.base import Move, require_choice


@dataclass(eq=False, repr=False)
class SingleSite(Move):
    """Moves one site, particle or coordinate at a time. A step is as many attempts as there are of them.

    Parameters
    ----------
    order : {"sweep", "random"}
        "sweep" visits each in turn. "random" picks each at random, which is the textbook dynamics.
    values : list of numbers, optional
        For a function: each coordinate takes one of these values, and a proposal is any other of them.
    scale : float, optional
        The standard deviation of a uniform step in a continuous coordinate, spin or position; for an angle
        or a unit vector it is in radians. It is never changed. By default it is tuned in warm-up.

    Examples
    --------
    >>> SingleSite(order="random")
    SingleSite(order='random')
    >>> SingleSite(values=[-1, 1])
    SingleSite(order='sweep', values=[-1, 1])
    """

    order: str = "sweep"
    _: KW_ONLY
    values: Any = None
    scale: float | None = None

    runs_on_gpu = True

    def __post_init__(self) -> None:
        require_choice("order", self.order, ("sweep", "random"))
        if self.values is not None and self.scale is not None:
            raise ValueError("give SingleSite values (for discrete coordinates) or a scale, not both")
        if self.scale is not None:
            self.scale = positive_number("scale", self.scale)
        if self.values is not None:
            self.values = _distinct(self.values)
        # Stores know a move by its attributes, so those that were not given are left to the class.
        for name in ("values", "scale"):
            if getattr(self, name) is None:
                vars(self).pop(name, None)

    def __repr__(self) -> str:
        shown = {name: each.tolist() if name == "values" else each for name, each in vars(self).items()}
        return f"{type(self).__name__}({', '.join(f'{name}={each!r}' for name, each in shown.items())})"

    def bind(self, system: System, mover: Mover) -> Routine:
        if self.values is not None and system.name != "vectors":
            raise ValueError(
                f"SingleSite(values={self.values}) is for functions; a model has its own values, so use "
                "SingleSite()"
            )
        return super().bind(system, mover)

    # Each system is imported only when a run needs it.

    def on_vectors(self, system: Any, mover: Mover) -> Routine:
        from fastmh.moves.single_site import coordinates

        return coordinates.bind(system, mover, self.order == "random", self.scale, self.values)

    def on_sites(self, system: Any, mover: Mover) -> Routine:
        from fastmh.moves.single_site import spins

        return spins.bind(system, mover, self.order == "random", self.scale)

    def on_particles(self, system: Any, mover: Mover) -> Routine:
        from fastmh.moves.single_site import particles

        return particles.bind(system, mover, self.order == "random", self.scale)

    def on_bits(self, system: Any, mover: Mover) -> Routine:
        from fastmh.moves.single_site import bits

        return bits.bind(system, mover)

    def on_graph(self, system: Any, mover: Mover) -> Routine:
        from fastmh.moves.single_site import graph

        return graph.bind(system, mover)


def _distinct(given: Any) -> np.ndarray:
    """The values in order, as integers if they are whole."""
    values = finite_array("values", list(given) if isinstance(given, set | frozenset) else given)
    if values.ndim != 1 or not 1 < len(np.unique(values)) == len(values):
        raise ValueError(f"values={given!r:.80} must be a list of two or more different numbers")
    if np.any(values % 1):
        return np.sort(values)
    if np.abs(values).max() >= 2**53:
        raise ValueError(f"values={given!r:.80} must be below 2**53 in size")
    return np.sort(values).astype(np.int64)

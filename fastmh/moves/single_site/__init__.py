"""The move of one site, particle or coordinate at a time. Each system has its own file here."""

from dataclasses import dataclass
from typing import Any

from fastmh.backend.routine import Routine
from fastmh.core.mover import Mover
from fastmh.moves.base import Move, require_choice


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
        require_choice("order", self.order, ("sweep", "random"))

    # Each system is imported only when a run needs it.

    def on_vectors(self, system: Any, mover: Mover) -> Routine:
        from fastmh.moves.single_site import coordinates

        return coordinates.bind(system, mover, at_random=self.order == "random")

    def on_sites(self, system: Any, mover: Mover) -> Routine:
        from fastmh.moves.single_site import spins

        return spins.bind(system, mover, at_random=self.order == "random")

    def on_particles(self, system: Any, mover: Mover) -> Routine:
        from fastmh.moves.single_site import particles

        return particles.bind(system, mover, at_random=self.order == "random")

    def on_bits(self, system: Any, mover: Mover) -> Routine:
        from fastmh.moves.single_site import bits

        return bits.bind(system, mover)

    def on_graph(self, system: Any, mover: Mover) -> Routine:
        from fastmh.moves.single_site import graph

        return graph.bind(system, mover)

"""Refusing a run whose parts each fit in memory, but not all together."""

import math

from fastmh import memory
from fastmh.core.fields import Role
from fastmh.run.ranks import Ranks
from fastmh.run.simulation import Simulation

FEWER_DRAWS = "use fewer draws with a larger thin, fewer chains, keep_states=False, or a store"


def require_room_to_run(
    simulation: Simulation, resident_before: int, draws: int = 0, each: int = 0, copies: int = 0
) -> None:
    """Fresh arrays take no memory until they are written, so the check of each one missed the others.

    `resident_before` is the size of the process before the simulation was made, and `each` that of one draw.
    """
    size = (
        _bytes(simulation, *Role)
        + copies * _bytes(simulation, Role.STATE, Role.DERIVED, Role.OWN)
        + draws * each
    )
    written = max(0, memory.resident() - resident_before)
    what = f"the states of {simulation.slots.chains} chains"
    if draws * each > size / 2:
        memory.require_pages(size - written, f"draws={draws}, with {what},", FEWER_DRAWS)
    memory.require_pages(size - written, what, "use fewer chains or a smaller system")


def require_room_for_states(simulation: Simulation, ranks: Ranks, everything: bool) -> None:
    """A checkpoint brings all that the ranks hold to the leader, and a result brings their last states."""
    size = (
        _bytes(simulation, Role.STATE, Role.DERIVED, Role.OWN)
        if everything
        else _bytes(simulation, Role.STATE)
    )
    require_room_to_gather(ranks, size, f"the states of {simulation.slots.chains} chains", "use fewer chains")


def require_room_to_gather(ranks: Ranks, size: int, what: str, remedy: str) -> None:
    """The leader holds `size` from every rank as it comes, and again in order. It may exceed its share."""
    if ranks.leads and ranks.size > 1:
        with memory.growing_by_at_most(math.inf):
            memory.require_memory(2 * ranks.size * size, f"gathering {what} on rank 0", remedy)


def _bytes(simulation: Simulation, *roles: Role) -> int:
    return sum(array.nbytes for array in simulation.fields.with_role(*roles).values())

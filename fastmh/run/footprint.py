"""Refusing a run whose parts each fit in memory, but not all together."""

import math

from fastmh import memory
from fastmh.kernels.layout import Layout, Role
from fastmh.run.ranks import Ranks

FEWER_DRAWS = "use fewer draws with a larger thin, fewer chains, keep_states=False, or a store"


def require_room_to_run(
    layout: Layout, resident_before: int, draws: int = 0, each: int = 0, copies: int = 0
) -> None:
    """Fresh arrays take no memory until they are written, so the check of each one missed the others.

    `resident_before` is the size of the process before the layout was made, and `each` that of one draw.
    """
    size = _bytes(layout, *Role) + copies * _bytes(layout, Role.STATE, Role.DERIVED, Role.OWN) + draws * each
    written = max(0, memory.resident() - resident_before)
    what = f"the states of {layout.slots.chains} chains"
    if draws * each > size / 2:
        memory.require_pages(size - written, f"draws={draws}, with {what},", FEWER_DRAWS)
    memory.require_pages(size - written, what, "use fewer chains or a smaller system")


def require_room_for_states(layout: Layout, ranks: Ranks, everything: bool) -> None:
    """A checkpoint brings all that the ranks hold to the leader, and a result brings their last states."""
    size = _bytes(layout, Role.STATE, Role.DERIVED, Role.OWN) if everything else _bytes(layout, Role.STATE)
    require_room_to_gather(ranks, size, f"the states of {layout.slots.chains} chains", "use fewer chains")


def require_room_to_gather(ranks: Ranks, size: int, what: str, remedy: str) -> None:
    """The leader holds `size` from every rank as it comes, and again in order. It may exceed its share."""
    if ranks.leads and ranks.size > 1:
        with memory.growing_by_at_most(math.inf):
            memory.require_memory(2 * ranks.size * size, f"gathering {what} on rank 0", remedy)


def _bytes(layout: Layout, *roles: Role) -> int:
    return sum(array.nbytes for array in layout.with_role(*roles).values())

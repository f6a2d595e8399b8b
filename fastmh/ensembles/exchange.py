"""The event that exchanges states between neighbouring temperatures.

Even and odd pairs take turns, which carries a replica along the ladder instead of letting it diffuse
(Syed, Bouchard-Côté, Deligiannidis and Doucet, 2022).
"""

from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.in_turn import in_turn
from fastmh.backend.kernel import kernel, pointer
from fastmh.backend.table import Blocked, per_block
from fastmh.backend.threads import Team
from fastmh.core.accept import Weight, accepts, threshold
from fastmh.core.events import Event
from fastmh.core.fields import Role
from fastmh.core.lane_copy import column_addresses, column_sizes, transfer
from fastmh.core.partition import copying_parts, in_parts
from fastmh.core.system import System
from fastmh.ensembles.weights import Canonical
from fastmh.simd import lanewise, next_bits
from fastmh.simd.random import STREAM_WORDS

# A replica's mark: it has been at the coldest temperature, and then at the hottest.
HEATING, COOLING = 1, 2
# The slots of a ladder lie in several blocks, so the kernel is given the address of each of these for each.
ENERGY, BETA, STREAM, PROPOSED, ACCEPTED, MARK, TRIPS, SWAPS, FIRST_EXCHANGED = range(9)


class SwapArgs(Args):
    at: Array  # (ladder, rung, what): addresses, with the coldest rung first
    ladders: int
    sizes: Array  # (exchanged array, 2): the elements of one slot, and the bytes in an element
    # The states of so many rungs are exchanged side by side, each in so many pieces.
    side_by_side: Static[int]
    pieces: Static[int]
    interval: int
    lanes: int
    weight: Weight
    rule: int


@lanewise
def _draw(words: Any, lanes: Any) -> Any:
    """The next bits of one lane's stream."""
    bits, stream = next_bits([words.load(lanes * word, 1) for word in range(STREAM_WORDS)])
    for word, value in enumerate(stream):
        words.store(lanes * word, value)
    return bits


@kernel
def _decide(args: SwapArgs, step: int) -> None:
    """Try every other pair of neighbours on each of the group's ladders, and count the round trips."""
    at, rungs = args.at, args.at.shape[1]
    for ladder in range(args.ladders):
        for rung in range(rungs):
            pointer(at[ladder, rung, SWAPS], np.int64)[0] = 0
        for rung in range(step // args.interval % 2, rungs - 1, 2):
            cold, hot = at[ladder, rung], at[ladder, rung + 1]
            # The cold slot's energy rises by as much as the hot one's falls.
            rise = pointer(hot[ENERGY], np.float64)[0] - pointer(cold[ENERGY], np.float64)[0]
            beta = pointer(cold[BETA], np.float64)[0] - pointer(hot[BETA], np.float64)[0]
            limit = threshold(_draw(pointer(cold[STREAM], np.uint64), args.lanes), args.rule)
            pointer(cold[PROPOSED], np.int64)[0] += 1
            if accepts(args, beta, limit, rise):
                pointer(cold[ACCEPTED], np.int64)[0] += 1
                pointer(cold[SWAPS], np.int64)[0] = 1
                ours, theirs = pointer(cold[MARK], np.int64), pointer(hot[MARK], np.int64)
                ours[0], theirs[0] = theirs[0], ours[0]
        coldest = pointer(at[ladder, 0, MARK], np.int64)
        hottest = pointer(at[ladder, rungs - 1, MARK], np.int64)
        pointer(at[ladder, 0, TRIPS], np.int64)[0] += coldest[0] == COOLING
        coldest[0] = HEATING
        if hottest[0] == HEATING:
            hottest[0] = COOLING


@kernel
def _exchange(args: SwapArgs, part: int) -> None:
    """Exchange one part of the states of the pairs that `_decide` has chosen."""
    (first_rung, piece), at = divmod(part, args.pieces), args.at
    for ladder in range(args.ladders):
        for rung in range(first_rung, at.shape[1] - 1, args.side_by_side):
            if pointer(at[ladder, rung, SWAPS], np.int64)[0]:
                for array in range(args.sizes.shape[0]):
                    cold, hot = (
                        at[ladder, rung, FIRST_EXCHANGED + array],
                        at[ladder, rung + 1, FIRST_EXCHANGED + array],
                    )
                    share = range(piece, args.sizes[array, 0], args.pieces)
                    transfer(cold, args.lanes, hot, args.lanes, share, args.sizes[array, 1], True)


def swap_event(system: System, interval: int) -> Event:
    """A swap is tallied at the colder slot of its pair, and a round trip at the coldest."""
    slots, lanes, fields = system.slots, system.lanes, system.fields.within("swap")
    proposed, accepted, trips = (fields.tally(name) for name in ("tries", "swaps", "trips"))
    marks, streams = fields.add("marks", (lanes,), np.int64), fields.streams(lanes=lanes)
    swaps = fields.scratch((lanes,), np.int64)  # whether a slot swaps with the next hotter one
    exchanged = list(fields.with_role(Role.STATE, Role.DERIVED).values())
    columns = [system.swap_energy, system.beta, streams, proposed, accepted, marks, trips, swaps, *exchanged]
    addresses = np.stack([column_addresses(array, lanes) for array in columns], axis=-1)

    rungs, sizes = slots.temperatures, column_sizes(exchanged, lanes)
    ladders = slots.live.reshape(slots.groups, -1).sum(1) // rungs
    at = addresses.reshape(slots.groups, -1, len(columns))[:, : ladders.max() * rungs]
    at = at.reshape(slots.groups, -1, rungs, len(columns))[:, :, np.argsort(system.problem.temperatures)]
    args = SwapArgs(
        at=np.ascontiguousarray(at).view(Blocked),
        ladders=per_block(ladders),
        sizes=sizes,
        side_by_side=rungs if slots.card else 1,
        pieces=copying_parts(slots, sizes[:, 0].max()),
        interval=interval,
        lanes=lanes,
        weight=Canonical(),
        rule=system.problem.rule,
    )
    exchange = in_parts(fields, Team(), _exchange(args), args.side_by_side * args.pieces, once=True)
    return Event(system.update_energy, in_turn([_decide(args), exchange]), interval)

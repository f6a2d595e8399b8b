"""The event that exchanges states between neighbouring temperatures.

Even and odd pairs take turns, which carries a replica along the ladder instead of letting it diffuse
(Syed, Bouchard-Côté, Deligiannidis and Doucet, 2022).
"""

from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import call_each, kernel, pointer
from fastmh.backend.table import Blocked, per_block
from fastmh.core.accept import Weight, accepts, threshold
from fastmh.core.events import Event, on_each_block
from fastmh.core.fields import Role
from fastmh.core.lane_copy import column_addresses, column_sizes, transfer
from fastmh.core.system import System
from fastmh.ensembles.weights import Canonical
from fastmh.simd import lanewise, next_bits
from fastmh.simd.random import STREAM_WORDS

# A replica's mark: it has been at the coldest temperature, and then at the hottest.
HEATING, COOLING = 1, 2
# The slots of a ladder lie in several blocks, so the kernel is given the address of each of these for each.
ENERGY, BETA, STREAM, PROPOSED, ACCEPTED, MARK, TRIPS, FIRST_EXCHANGED = range(8)


class SwapArgs(Args):
    update_energy: Array
    at: Array  # (ladder, rung, what): addresses, with the coldest rung first
    ladders: int
    sizes: Array  # (exchanged array, 2): the elements of one slot, and the bytes in an element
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
def _swap(args: SwapArgs, step: int) -> None:
    """Try every other pair of neighbours on each of the group's ladders, and count the round trips."""
    call_each(args.update_energy)
    at, rungs = args.at, args.at.shape[1]
    for ladder in range(args.ladders):
        for rung in range(step // args.interval % 2, rungs - 1, 2):
            cold, hot = at[ladder, rung], at[ladder, rung + 1]
            # The cold slot's energy rises by as much as the hot one's falls.
            rise = pointer(hot[ENERGY], np.float64)[0] - pointer(cold[ENERGY], np.float64)[0]
            beta = pointer(cold[BETA], np.float64)[0] - pointer(hot[BETA], np.float64)[0]
            limit = threshold(_draw(pointer(cold[STREAM], np.uint64), args.lanes), args.rule)
            pointer(cold[PROPOSED], np.int64)[0] += 1
            if accepts(args, beta, limit, rise):
                pointer(cold[ACCEPTED], np.int64)[0] += 1
                for array in range(args.sizes.shape[0]):
                    first, second = cold[FIRST_EXCHANGED + array], hot[FIRST_EXCHANGED + array]
                    count, itemsize = args.sizes[array, 0], args.sizes[array, 1]
                    transfer(first, args.lanes, second, args.lanes, count, itemsize, True)
        coldest = pointer(at[ladder, 0, MARK], np.int64)
        hottest = pointer(at[ladder, rungs - 1, MARK], np.int64)
        pointer(at[ladder, 0, TRIPS], np.int64)[0] += coldest[0] == COOLING
        coldest[0] = HEATING
        if hottest[0] == HEATING:
            hottest[0] = COOLING


def swap_event(system: System, interval: int) -> Event:
    """A swap is tallied at the colder slot of its pair, and a round trip at the coldest."""
    slots, lanes, fields = system.slots, system.lanes, system.fields.within("swap")
    proposed, accepted, trips = (fields.tally(name) for name in ("tries", "swaps", "trips"))
    marks, streams = fields.add("marks", (lanes,), np.int64, Role.DERIVED), fields.streams(lanes=lanes)
    exchanged = list(fields.with_role(Role.STATE, Role.DERIVED).values())
    columns = [system.swap_energy, system.beta, streams, proposed, accepted, marks, trips, *exchanged]
    addresses = np.stack([column_addresses(array, lanes) for array in columns], axis=-1)

    rungs = slots.temperatures
    ladders = slots.live.reshape(slots.groups, -1).sum(1) // rungs
    at = addresses.reshape(slots.groups, -1, len(columns))[:, : ladders.max() * rungs]
    at = at.reshape(slots.groups, -1, rungs, len(columns))[:, :, np.argsort(system.problem.temperatures)]
    args = SwapArgs(
        update_energy=on_each_block(slots, system.update_energy),
        at=np.ascontiguousarray(at).view(Blocked),
        ladders=per_block(ladders),
        sizes=column_sizes(exchanged, lanes),
        interval=interval,
        lanes=lanes,
        weight=Canonical(),
        rule=system.problem.rule,
    )
    return Event(_swap(args), interval)

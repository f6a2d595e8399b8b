"""The recorders of a run: the energy, the model's and the user's observables, and the states."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.backend.threads import Team
from fastmh.core.lane_copy import column_addresses, column_sizes, transfer
from fastmh.core.partition import copying_parts, in_parts
from fastmh.core.system import System
from fastmh.run.recorder import Recorder
from fastmh.run.simulation import Simulation


class PartnerArgs(Args):
    sources: Array  # for each lane, the address of its partner's snapshot
    destinations: Array
    size: Array  # the elements in a snapshot, and the bytes in an element
    parts: Static[int]


@kernel
def _fetch(args: PartnerArgs, part: int) -> None:
    """Give each lane one part of its partner's snapshot."""
    lanes, share = args.sources.size, range(part, args.size[0], args.parts)
    for lane in range(lanes):
        transfer(args.destinations[lane], lanes, args.sources[lane], lanes, share, args.size[1], False)


def _partner_states(system: System, states: Blocked) -> tuple[Routine, Blocked]:
    """A routine that gives each slot a copy of its partner's snapshot, and where it puts that."""
    partners, slots, lanes = system.fields.scratch(states.shape[1:], states.dtype), system.slots, system.lanes
    (size,) = column_sizes([states], lanes)
    args = PartnerArgs(
        sources=column_addresses(states, lanes)[slots.find(slots.row ^ 1)].view(Blocked),
        destinations=column_addresses(partners, lanes).view(Blocked),
        size=size,
        parts=copying_parts(slots, size[0]),
    )
    return in_parts(system.fields, Team(), _fetch(args), args.parts, once=True), partners


def make_recorders(
    simulation: Simulation,
    observables: Mapping[str, Any],
    pairs: Mapping[str, Any],
    states_every: int,
    by_name: bool = False,
) -> list[Recorder]:
    """`by_name` records each named parameter in the place of the states, so that a store shows its name."""
    system, parameters = simulation.system, simulation.problem.parameters
    prepare, sources = system.update_energy + system.measure, dict(system.outputs)
    for mover in simulation.movers:
        sources |= mover.outputs
    for name in [*observables, *pairs, *parameters.names]:
        if name in sources:
            what = "parameter" if name in parameters.names else "observable"
            raise ValueError(f"the {what} {name!r} is recorded already for this target; choose another name")
    if not (observables or pairs or states_every):
        return [Recorder(system.slots, prepare, sources)]

    take, states = system.snapshot()
    if observables or pairs or states_every == 1:
        prepare += take
        system.run(prepare)
    arguments = {name: [states] for name in observables}
    if pairs:
        fetch, partners = _partner_states(system, states)
        system.run([fetch])
        prepare.append(fetch)
        arguments |= {name: [states, partners] for name in pairs}
    for name, function in {**observables, **pairs}.items():
        routine, sources[name] = system.observe(name, function, arguments[name])
        prepare.append(routine)

    kept = {"states": states}
    if by_name and parameters:
        parts = parameters.split(np.moveaxis(states, -1, 1))
        kept = {name: np.moveaxis(part, 1, -1) for name, part in parts.items()}
    if states_every == 1:
        sources |= kept
    found = [Recorder(system.slots, prepare, sources, paired=frozenset(pairs))]
    if states_every > 1:
        found.append(Recorder(system.slots, take, kept, states_every))
    return found

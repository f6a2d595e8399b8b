"""Taking whole states out of a system and putting them in, whatever its own packing."""

import re
from collections.abc import Mapping

import numpy as np

from fastmh.core.fields import Role, lanes_first, lanes_last
from fastmh.core.system import System

# The STATE arrays that a snapshot leaves out. They have the same names and shapes in every build.
BESIDES_SNAPSHOT = re.compile(r"box|bookkeeping\d+")

States = dict[str, np.ndarray]  # the "snapshot", and the arrays besides it


def besides_snapshot(system: System) -> States:
    arrays = system.fields.with_role(Role.STATE)
    return {name: array for name, array in arrays.items() if BESIDES_SNAPSHOT.fullmatch(name)}


def take_states(system: System) -> States:
    """Copies of the present states, as (block, lane, ...)."""
    take, snapshot = system.snapshot()
    system.run(take)
    arrays = {"snapshot": snapshot, **besides_snapshot(system)}
    return {name: np.array(lanes_first(np.asarray(array))) for name, array in arrays.items()}


def put_states(system: System, states: Mapping[str, np.ndarray]) -> None:
    """Give the slots these (block, lane, ...) states, and find their energies."""
    for name, array in {"snapshot": system.snapshot()[1], **besides_snapshot(system)}.items():
        array[...] = lanes_last(states[name])
    system.run(system.load_snapshot())


def chosen(states: Mapping[str, np.ndarray], index: np.ndarray) -> States:
    """The states at these places along the first axis, which is repeated if it is too short."""
    return {name: array[index % len(array)] for name, array in states.items()}

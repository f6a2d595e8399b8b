"""The event of an annealing: keep each chain's lowest state, and set the next temperature."""

import math

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.in_turn import in_turn
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.backend.threads import Team
from fastmh.core.events import Event
from fastmh.core.fields import Role
from fastmh.core.partition import copying_parts, in_parts
from fastmh.core.system import System
from fastmh.simd import load, select, store
from fastmh.simd.vector import vector_bytes

LOWEST = "lowest/"


class KeepArgs(Args):
    state: Array  # as bytes, padded to whole vectors
    kept: Array
    improved: Array  # a flag for each lane
    masks: Array  # (part, byte): room for a flag for each byte of a row of lanes
    item_shift: int  # log2 of the bytes in an element


@kernel
def _keep(args: KeepArgs, part: int) -> None:
    """Copy one part of the lanes that have improved. Working on bytes serves every type."""
    mask, parts = args.masks[part], args.masks.shape[0]
    for byte in range(mask.size):
        mask[byte] = args.improved[(byte >> args.item_shift) & (args.improved.size - 1)]
    for i in range(part * vector_bytes(), args.state.size, parts * vector_bytes()):
        improved = load(mask, i & (mask.size - 1)) != 0
        store(args.kept, i, select(improved, load(args.state, i), load(args.kept, i)))


class CoolArgs(Args):
    keep: Routine | None
    energy: Array
    lowest: Array
    improved: Array
    beta: Array
    betas: Array  # of each step


@kernel
def _cool(args: CoolArgs, step: int) -> None:
    """Keep each state that is its chain's lowest yet, and set the temperature of the next step."""
    improvements = 0
    for lane in range(args.energy.size):
        args.improved[lane] = args.energy[lane] < args.lowest[lane]
        improvements += args.improved[lane]
        args.lowest[lane] = min(args.lowest[lane], args.energy[lane])
        args.beta[lane] = args.betas[min(step, args.betas.size - 1)]
    if improvements and args.keep:
        call(args.keep, 0)


def _as_bytes(array: Blocked) -> np.ndarray:
    return array.reshape(len(array), -1).view(np.uint8)


def _keeping(system: System, name: str, state: Blocked, improved: Blocked) -> Routine:
    fields, parts = system.fields, copying_parts(system.slots, state[0].nbytes // vector_bytes())
    args = KeepArgs(
        state=_as_bytes(state),
        kept=_as_bytes(fields.add(LOWEST + name, state.shape[1:], state.dtype)),
        improved=improved,
        masks=fields.scratch((parts, max(vector_bytes(), system.lanes * state.itemsize)), np.uint8),
        item_shift=state.itemsize.bit_length() - 1,
    )
    return in_parts(fields, Team(), _keep(args), parts, once=True)


class Cooling(Event):
    """The lowest states seen are in the arrays named LOWEST + the name of each STATE array.

    Unless `returns_at`, the step for `return_to_lowest`, is 0, the DERIVED arrays are kept too.
    """

    def __init__(self, system: System, temperatures: np.ndarray, returns_at: int) -> None:
        self._fields = fields = system.fields
        self._kept = fields.with_role(Role.STATE, *([Role.DERIVED] if returns_at else []))
        self.returns_at = returns_at
        lowest, improved = (
            fields.add("lowest energy", (system.lanes,)),
            fields.scratch((system.lanes,), np.uint8),
        )
        keep_all = in_turn([_keeping(system, name, state, improved) for name, state in self._kept.items()])
        # A GPU's thread cannot start others, so there a large copy is launched after every step.
        args = CoolArgs(
            keep=None if keep_all.spread else keep_all,
            energy=system.energy,
            lowest=lowest,
            improved=improved,
            beta=system.beta,
            betas=1 / temperatures,
        )
        cool = _cool(args)
        super().__init__(system.update_energy, cool if args.keep else in_turn([cool, keep_all]), period=1)
        self._system, self._lowest = system, lowest
        self.start_at(0)

    def start_at(self, step: int) -> None:
        """Take the present states for the lowest so far, and set this step's temperature."""
        self._lowest[...] = math.inf
        self._system.run(self.prepare)
        self._system.run([self.routine], step)

    def return_to_lowest(self) -> None:
        """Put each chain back in the lowest state that it has seen."""
        for name, array in self._kept.items():
            array[...] = self._fields.arrays[LOWEST + name]

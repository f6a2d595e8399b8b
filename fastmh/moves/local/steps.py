"""The steps of a `Local`: its attempts, and audits of the energy that they have added up to."""

import math
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.kernel import call, call_each, kernel
from fastmh.backend.routine import Routine
from fastmh.core.accept import Acceptance, fail, unusable
from fastmh.core.fields import lanes_first
from fastmh.core.mover import Mover
from fastmh.core.system import System, column
from fastmh.errors import EnergyError
from fastmh.moves._own import OwnMove
from fastmh.moves._own.caller import Snapshots, snapshots_of
from fastmh.moves._own.function import shown
from fastmh.moves.local.attempts import Attempts
from fastmh.simd import inline
from fastmh.systems.vectors.system import Vectors
from fastmh.systems.vectors.trial import Trial
from fastmh.systems.vectors.tuples import TupleVectors

# An audit costs a whole energy. They come after 1, 2, 4, ... attempts, until they are this many sweeps apart;
# a sweep of a tiny state counts as FEWEST_SITES attempts.
SWEEPS_PER_AUDIT, FEWEST_SITES = 128, 64
# Rounding may shift the energy by these fractions: SLACK of the temperature and of the rises, and ROUNDING,
# or SINGLE_ROUNDING if anything is in single precision, of the energy itself.
SLACK, ROUNDING, SINGLE_ROUNDING = 1e-6, 1e-11, 1e-4


class Audit(Args):
    acceptance: Acceptance
    squares: Array  # see `Attempts`
    rounding: float
    report: Array  # of a failed audit: the lane plus one, the claimed energy, and the true one


@inline
def _require_match(audit: Audit, lane: int, claimed: float, found: float) -> None:
    if unusable(audit.acceptance, found, lane):
        fail(audit.acceptance, found, lane)
    scale = 1 / audit.acceptance.beta[lane] + math.sqrt(audit.squares[lane])
    if not abs(found - claimed) <= SLACK * scale + audit.rounding * abs(claimed):
        audit.report[0], audit.report[1], audit.report[2] = lane + 1, claimed, found
        raise EnergyError("delta_energy does not match the target")
    audit.squares[lane] = 0.0


def _audit_of(attempts: Attempts) -> Audit:
    system, report = attempts.system, attempts.mover.fields.scratch((3,))

    def explain(block: int) -> None:
        place, claimed, found = report[block].tolist()
        if place:
            state = attempts.state_of(block, int(place) - 1)
            raise EnergyError(
                f"delta_energy does not match the target: {attempts.function.user.name} has added up to "
                f"an energy of {claimed:.10g}, but the target gives {found:.10g} at the state {shown(state)} "
                f"of chain {system.slots.chain[block, int(place) - 1]}. It must be the energy after "
                "`apply`, which must work in place, minus that before, and not divided by T; "
                "fastmh.check finds the change at fault.",
                state,
            )

    system.functions.explainers.append(explain)
    single = system.functions.has_float32 or any(
        array.dtype == np.float32 for array in system.fields.arrays.values()
    )
    return Audit(
        acceptance=attempts.mover.acceptance,
        squares=attempts.squares,
        rounding=SINGLE_ROUNDING if single else ROUNDING,
        report=report,
    )


class BoundsArgs(Args):
    """A change cannot be undone, so under bounds there is a copy of all that it alters, to go back to."""

    trial: Trial
    size: int
    changing: tuple[Array, ...]  # as bytes
    kept: tuple[Array, ...]


@kernel
def _keep_if_inside(args: BoundsArgs, _: int) -> None:
    """Bring the copy up to date if the state is within the bounds, and otherwise go back to it."""
    trial, inside = args.trial, True
    for i in range(args.size):
        inside &= (trial.x[i] >= trial.low[i]) & (trial.x[i] <= trial.high[i])
    for index in range(len(args.kept)):
        changing, kept = args.changing[index], args.kept[index]
        destination, source = (kept, changing) if inside else (changing, kept)
        for i in range(source.size):
            destination[i] = source[i]


def _bounds_keeper(system: Vectors, attempts: Attempts) -> Routine:
    mover = attempts.mover
    arrays = system.x, *system.bookkeeping, system.energy, attempts.squares, mover.acceptance.accepted
    changing = tuple(array.reshape(len(array), -1).view(np.uint8) for array in arrays)
    kept = tuple(mover.fields.scratch(array.shape[1:], np.uint8) for array in changing)
    return _keep_if_inside(BoundsArgs(trial=system.trial, size=system.size, changing=changing, kept=kept))


class OnFunction(Args):
    attempt: Routine
    number: Array  # of attempts that `attempt` makes
    per_step: int
    audit: Audit
    until_audit: Array  # the attempts that are left before the next audit
    gap: Array  # the attempts between that audit and the one after it
    longest_gap: int
    trial: Trial
    energy: Array
    size: int
    keep_if_inside: Routine | None


@kernel
def _on_function(args: OnFunction, steps: int) -> None:
    """The attempts work on the one chain's own arrays, and run on from one audit to the next."""
    trial, accepted, left = args.trial, args.audit.acceptance.accepted, steps * args.per_step
    if trial.bounded:
        call(args.keep_if_inside, 0)
    while left > 0:
        number, before = 1 if trial.bounded else min(left, args.until_audit[0]), accepted[0]
        args.number[0] = number
        call(args.attempt, 0)
        left -= number
        args.until_audit[0] -= number
        if trial.bounded and accepted[0] != before:
            call(args.keep_if_inside, 0)
        if args.until_audit[0] == 0:
            for i in range(args.size):
                trial.y[i] = trial.x[i]
            call(trial.evaluate, 0)
            _require_match(args.audit, 0, args.energy[0], trial.energy[0])
            args.energy[0] = trial.energy[0]
            args.until_audit[0], args.gap[0] = args.gap[0], min(2 * args.gap[0], args.longest_gap)
            if trial.bounded:
                call(args.keep_if_inside, 0)


def on_function(move: OwnMove, per_step: int | None, system: Vectors, mover: Mover) -> Routine:
    fields, arrays = mover.fields, tuple(map(lanes_first, (system.shaped(system.x), *system.bookkeeping)))
    states = arrays if isinstance(system, TupleVectors) else arrays[0]
    attempts = Attempts(move, system, mover, states, system.energy)
    until_audit, gap = (fields.add(name, (1,), np.int64) for name in ("until_audit", "gap"))
    until_audit[...] = gap[...] = 1
    args = OnFunction(
        attempt=attempts.routine(),
        number=attempts.number,
        per_step=per_step or system.size,
        audit=_audit_of(attempts),
        until_audit=until_audit,
        gap=gap,
        longest_gap=SWEEPS_PER_AUDIT * max(system.size, FEWEST_SITES),
        trial=system.trial,
        energy=system.energy,
        size=system.size,
        keep_if_inside=_bounds_keeper(system, attempts) if system.function.bounded else None,
    )
    return _on_function(args)


class OnModel(Args):
    attempt: Routine
    audit: Audit
    model: Snapshots
    work: Array  # (lane, element): the states that the attempts change
    claimed: Array  # their energies
    integers: Static[bool]  # whether the model keeps integers, whose 8 bits may not hold a wrong value


@kernel
def _on_model(args: OnModel, steps: int) -> None:
    """In each step, copy the states out, make the attempts, load the states again, and audit."""
    model, work, live = args.model, args.work, args.audit.acceptance.live
    for _ in range(steps):
        call_each(model.fetch)
        for lane in range(live):
            args.claimed[lane] = model.energy[lane]
            for i in range(work.shape[1]):
                work[lane, i] = model.states[i, lane]
        call(args.attempt, 0)
        for lane in range(live):
            for i in range(work.shape[1]):
                model.states[i, lane] = work[lane, i]
                if args.integers and model.states[i, lane] != work[lane, i]:
                    raise ValueError("the Local move gave a value that is not a state of this model")
        call_each(model.load)
        for lane in range(live):
            _require_match(args.audit, lane, args.claimed[lane], model.energy[lane])


def on_model(move: OwnMove, per_step: int | None, system: System, mover: Mover) -> Routine:
    (model, states), claimed = snapshots_of(system), mover.fields.scratch((system.lanes,))
    example = column(states, 0, 0)
    work: Any = mover.fields.scratch((system.lanes, *example.shape), example.dtype)
    work[...] = lanes_first(states)
    attempts = Attempts(move, system, mover, work, claimed)
    attempts.number[...] = per_step or example.size
    args = OnModel(
        attempt=attempts.routine(),
        audit=_audit_of(attempts),
        model=model,
        work=work.reshape(len(work), system.lanes, -1),
        claimed=claimed,
        integers=example.dtype.kind != "f",
    )
    return _on_model(args)

"""The steps of a `Proposal`: the user proposes a whole state, and the target's energy decides."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static, Streams, Vector
from fastmh.backend.kernel import allocating_kernel, call, call_each, kernel
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.compiler.compile import as_given
from fastmh.compiler.fallback import per_lane
from fastmh.compiler.fallback.generator import load_generator, new_generator, save_generator
from fastmh.compiler.integers import DOES_NOT_FIT
from fastmh.core.accept import Acceptance, accepts, count, fail, screened, unusable
from fastmh.core.mover import Mover
from fastmh.core.one_at_a_time import OneAtATime, one_at_a_time
from fastmh.core.random import RandomBuffer, random_buffer, take
from fastmh.core.system import System
from fastmh.errors import EnergyError
from fastmh.moves._own import OwnMove
from fastmh.moves._own.caller import CallArgs, Caller, Snapshots, snapshots_of
from fastmh.moves._own.function import trial_rng
from fastmh.simd import inline, lanewise, load
from fastmh.simd.value import Value
from fastmh.systems.vectors.system import Vectors
from fastmh.systems.vectors.trial import Trial

# A real state of up to this many numbers is rewritten even after a rejection, which is quicker than a branch
# that the CPU cannot predict. For a walk on the integers, the branch measured faster.
SMALL = 32


class ProposeArgs(Args):
    calls: CallArgs
    old: tuple[Array]  # the chains' states, lane last
    copy: tuple[Array]  # room for one of them
    new: Array
    log_ratio: Array
    paired: Static[bool]  # whether the function returns (y, log_ratio)


@allocating_kernel
def _propose(args: ProposeArgs, _: int) -> None:
    """Fill `new` and `log_ratio` by calling the user's function for each chain."""
    calls, rng = args.calls, new_generator()
    function, extra = calls.function
    # Read once: the compiler cannot tell that the user's function leaves `args` alone.
    old, copy, new, log_ratios = args.old, args.copy, args.new, args.log_ratio
    busy, generators = calls.busy, calls.generators
    for lane in range(calls.live):
        busy[0] = lane + 1
        load_generator(rng, generators, lane)
        result = function(per_lane.take(old, copy, lane)[0], rng, *extra)
        proposed, log_ratio = per_lane.with_log_ratio(result, args.paired)
        if log_ratio != log_ratio:
            raise EnergyError("the move's log_ratio is NaN")
        # A proposal with a log_ratio of -inf is rejected unseen, so it may hold anything.
        if not per_lane.put_state(new, lane, proposed) and log_ratio > -math.inf:
            raise ValueError(DOES_NOT_FIT)
        log_ratios[lane] = log_ratio
        save_generator(rng, generators, lane)
    busy[0] = 0


class Proposer(Caller):
    def __init__(self, move: OwnMove, system: System, mover: Mover, old: Blocked, new: Blocked) -> None:
        self.old, self.new, self.log_ratio = old, new, mover.fields.scratch((system.lanes,))
        # Plain arrays, which Python indexes faster.
        self._old, self._new, self._log_ratio = map(np.asarray, (old, new, self.log_ratio))
        super().__init__(move, system, mover)
        example = self.state_of(0, 0)
        with np.errstate(all="ignore"):
            self.function.advance(example, trial_rng())
            self.paired = self.function.is_pair(self.function.user.python(example, trial_rng()))

    def state_of(self, block: int, lane: int) -> Any:
        return as_given(self._old[block, ..., lane])

    def compiled(self, calls: CallArgs) -> Routine:
        example = self.state_of(0, 0)
        args = ProposeArgs(
            calls=calls,
            old=(self.old,),
            copy=(self.mover.fields.scratch(example.shape, example.dtype),),
            new=self.new,
            log_ratio=self.log_ratio,
            paired=self.paired,
        )
        return _propose(args)

    def in_python(self, block: int, lane: int, rng: np.random.Generator) -> None:
        state, _, log_ratio = self.function.advance(self.state_of(block, lane), rng)
        self._log_ratio[block, lane] = log_ratio
        if log_ratio > -math.inf:
            self._new[block, ..., lane] = state
            if self._new.dtype.kind != "f" and (self._new[block, ..., lane] != state).any():
                raise ValueError(DOES_NOT_FIT)

    def try_out(self, run: Callable[[], Any], block: int) -> list[np.ndarray]:
        run()
        np.copyto(self.old[block], self.new[block], where=self.log_ratio[block] > -math.inf)
        return [self.old[block], self.log_ratio[block]]


class Proposals(Args):
    propose: Routine
    log_ratio: Array


@inline
def _propose_in_lanes(move: Proposals, x: Array, y: Array, streams: Streams) -> tuple[Vector, Streams]:
    call(move.propose, 0)
    return load(move.log_ratio, 0), streams


class OneChain(Proposals):
    trial: Trial
    energy: Array
    size: int
    masks: Array  # no bit set, for a rejection; and all, for an acceptance


@inline
def _propose_for_one(move: OneChain, lane: int, attempt: int, columns: Any, at: int) -> Any:
    call(move.propose, 0)
    trial, energy, allowed = move.trial, math.inf, move.log_ratio[0] > -math.inf
    if trial.bounded:
        for i in range(move.size):
            allowed &= (trial.y[i] >= trial.low[i]) & (trial.y[i] <= trial.high[i])
    if allowed:
        call(trial.evaluate, 0)
        energy = trial.energy[0]
    return energy - move.energy[0], move.log_ratio[0], None, energy


@inline
def _settle_by_branch(move: OneChain, lane: int, accept: bool, energy: float) -> None:
    if accept:
        move.energy[0] = energy
        for i in range(move.size):
            move.trial.x[i] = move.trial.y[i]


@lanewise
def _masked(mask: Value, new: Value, old: Value) -> Value:
    bits = old.view(np.int64)
    return (bits ^ ((bits ^ new.view(np.int64)) & mask)).view(np.float64)


@inline
def _settle_by_mask(move: OneChain, lane: int, accept: bool, energy: float) -> None:
    """Choose the new or the old floats by masking their bits. Any plainer code is compiled to a branch."""
    x, y, mask = move.trial.x, move.trial.y, move.masks[np.uint64(accept)]
    move.energy[0] = _masked(mask, energy, move.energy[0])
    for i in range(move.size):
        x[i] = _masked(mask, y[i], x[i])


def on_function(move: OwnMove, system: Vectors, mover: Mover) -> Routine:
    proposer = Proposer(move, system, mover, system.shaped(system.x), system.shaped(system.y))
    propose, log_ratio = proposer.routine(), proposer.log_ratio
    if system.wide:
        return system.whole_state(mover, _propose_in_lanes, Proposals(propose=propose, log_ratio=log_ratio))
    chain = OneChain(
        propose=propose,
        log_ratio=log_ratio,
        trial=system.trial,
        energy=system.energy,
        size=system.size,
        masks=np.array([0, -1]),
    )
    steps = OneAtATime(
        acceptance=mover.acceptance,
        random=random_buffer(mover.fields, mover.rule),
        move=chain,
        propose=_propose_for_one,
        settle=_settle_by_mask if system.x.dtype == float and system.size <= SMALL else _settle_by_branch,
    )
    return one_at_a_time(steps)


class OnModel(Proposals):
    acceptance: Acceptance
    random: RandomBuffer
    model: Snapshots
    old: Array  # the states and the energies before the step
    old_energy: Array


@inline
def _copy_lane(destination: Array, source: Array, lane: int) -> None:
    for i in range(source.shape[0]):
        destination[i, lane] = source[i, lane]


@kernel
def _on_model(args: OnModel, steps: int) -> None:
    """Make the proposed states the chains' own, which is how a system finds their energies, and then decide.

    It has a loop of its own because `one_at_a_time` takes 0.2 s longer to compile for it.
    """
    acceptance, random, model, left = args.acceptance, args.random, args.model, args.random.left[0]
    for _ in range(steps):
        call_each(model.fetch)
        for lane in range(acceptance.live):
            _copy_lane(args.old, model.states, lane)
            args.old_energy[lane] = model.energy[lane]
        call(args.propose, 0)
        for lane in range(acceptance.live):
            if args.log_ratio[lane] == -math.inf:
                _copy_lane(model.states, args.old, lane)
        call_each(model.load)
        any_rejected = False
        for lane in range(acceptance.live):
            rise, left = model.energy[lane] - args.old_energy[lane], take(random, left, 1)
            if unusable(acceptance, rise, lane):
                fail(acceptance, rise, lane)
            accept = accepts(
                acceptance, acceptance.beta[lane], random.limits[left], screened(rise), args.log_ratio[lane]
            )
            count(acceptance, accept, 1, lane)
            if not accept:
                _copy_lane(model.states, args.old, lane)
                any_rejected = True
        if any_rejected:
            call_each(model.load)
    random.left[0] = left


def on_model(move: OwnMove, system: System, mover: Mover) -> Routine:
    (model, states), fields = snapshots_of(system), mover.fields
    old: Any = fields.scratch(states.shape[1:], states.dtype)
    old[...] = states
    proposer = Proposer(move, system, mover, old, states)
    args = OnModel(
        propose=proposer.routine(),
        log_ratio=proposer.log_ratio,
        acceptance=mover.acceptance,
        random=random_buffer(fields, mover.rule),
        model=model,
        old=old.reshape(model.states.shape),
        old_energy=fields.scratch((system.lanes,)),
    )
    return _on_model(args)

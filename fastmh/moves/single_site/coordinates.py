"""Moving one coordinate of a function's state at a time, and evaluating only the terms that it touches."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static, Vector
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine
from fastmh.core.accept import Acceptance, accepts, count, next_threshold, skips
from fastmh.core.chains import add_to_chains, copy_all, load_chains, one_per_chain, store_chains
from fastmh.core.fields import Fields, Role
from fastmh.core.mover import Mover
from fastmh.core.tuning import StepSize, Window, walk_acceptance
from fastmh.models.spaces.listed import Listed
from fastmh.moves._step_matrix.tuner import LARGEST_STEP
from fastmh.moves.single_site import quadratic
from fastmh.simd import (
    any_set,
    convert,
    fma,
    inline,
    lane_of,
    lanewise,
    load_streams,
    next_bits,
    select,
    splat,
    store_streams,
    uniform,
)
from fastmh.simd.value import Value
from fastmh.systems.vectors.energy import Energy
from fastmh.systems.vectors.system import Vectors
from fastmh.systems.vectors.trial import Trial, require_usable

# The width of a uniform step whose standard deviation is 1.
WIDTH = math.sqrt(12)
# The cost of one attempt apart from its terms, in vector operations: random numbers, a threshold and calls.
ATTEMPT_COST = 60


class UniformStep(Args):
    scale: Array  # the standard deviation of each coordinate's step


@lanewise
def _step(move: Any, i: Value, old: Value, bits: Value, wide: Value) -> Value:
    return fma(uniform(bits) - 0.5, load_chains(move.scale, i, wide) * WIDTH, old)


class OtherValue(Args):
    # `Space` describes these two.
    propose: Static[Callable[..., Any]]
    parameters: Any
    may_cycle: bool
    rule: int


@lanewise
def _other_value(move: Any, i: Value, old: Value, bits: Value, wide: Value) -> Value:
    (new,) = move.propose((old,), None, move.parameters, (bits,))
    return select(skips(bits, move.rule) & move.may_cycle, math.nan, new)


class SweepArgs(Args):
    acceptance: Acceptance
    trial: Trial
    energy: Array
    size: int
    at_random: Static[bool]
    local: bool  # whether `terms` gives only the terms of one coordinate, and not the whole energy
    terms: Routine  # called with a coordinate, it fills `trial.energy`
    move: Args
    # propose(move, coordinate, old value, random bits, wide) gives a new value, or NaN to pass it over.
    propose: Static[Callable[..., Any]]
    hits: Array  # the accepted steps of each coordinate
    streams: Array


@inline
def try_value(
    args: Any,
    i: int,
    old: Vector,
    new: Vector,
    inside: Vector,
    limit: Vector,
    log_ratio: Vector | None,
    beta: Vector,
    energy: Vector,
) -> tuple[Vector, Vector]:
    """Give coordinate i of `y` a new value where that is `inside` the bounds, and undo it if it is rejected.

    It returns which chains accepted, and the energy.
    """
    trial, before = args.trial, energy
    if args.local:
        call(args.terms, i)
        before = load_chains(trial.energy, 0, trial.wide)
    store_chains(trial.y, i, select(inside, new, old), trial.wide)
    call(args.terms, i)
    after = require_usable(trial, args.acceptance, load_chains(trial.energy, 0, trial.wide))
    accept = inside & accepts(args.acceptance, beta, limit, after - before, log_ratio)
    store_chains(trial.y, i, select(accept, new, old), trial.wide)
    return accept, select(accept, after, energy)


@kernel
def _sweep(args: SweepArgs, steps: int) -> None:
    """Each attempt changes `y` in place, and undoes that if it is rejected."""
    acceptance, trial, y, wide = args.acceptance, args.trial, args.trial.y, args.trial.wide
    streams, accepted = load_streams(args.streams), splat(0)
    energy, beta = load_chains(args.energy, 0, wide), load_chains(acceptance.beta, 0, wide)
    copy_all(trial.x, y)
    for _ in range(steps):
        for attempt in range(args.size):
            i = attempt
            if args.at_random:
                bits, streams = next_bits(streams)
                i = int(lane_of(uniform(bits), 0) * args.size)
            limit, streams = next_threshold(acceptance, streams)
            bits, streams = next_bits(streams)
            old = convert(load_chains(y, i, wide), np.float64)
            new = args.propose(args.move, i, old, one_per_chain(bits, wide), wide)
            inside = (new >= load_chains(trial.low, i, wide)) & (new <= load_chains(trial.high, i, wide))
            if not any_set(inside):
                continue
            accept, energy = try_value(args, i, old, new, inside, limit, None, beta, energy)
            accepted = select(accept, accepted + 1, accepted)
            add_to_chains(args.hits, i, accept, wide)
    if args.local:
        # No decision has used the total, so it is only counted now.
        call(trial.evaluate, 0)
        energy = load_chains(trial.energy, 0, wide)
    copy_all(y, trial.x)
    store_streams(args.streams, streams)
    store_chains(args.energy, 0, energy, wide)
    count(acceptance, accepted, steps * args.size)


class CoordinateSteps(StepSize):
    cost: float  # of a sweep, in total energies

    def counts(self, window: Window) -> tuple[np.ndarray, Any]:
        return window.increase(self.fields, "hits"), np.array(window.steps * window.chains)

    def progress(self, window: Window, widths: np.ndarray) -> np.ndarray:
        """The mean squared jump, in these widths, for the cost of one energy."""
        # The steps that are accepted are the shorter ones.
        jumps = np.minimum(1, (self.memory["scale"] / widths) ** 2 / 3).mean(1)
        return window.acceptance(self.fields) * jumps / self.cost


def sweep_cost(function: Energy) -> float:
    """In total energies."""
    if function.quadratic:
        return 1 + ATTEMPT_COST * function.size / function.cost
    program = function.compiled.recorded and function.compiled.recorded.local(function.size)
    return 1 + (2 * program.cost + ATTEMPT_COST * function.size) / function.cost if program else function.size


def local_terms(system: Vectors, fields: Fields) -> Routine | None:
    """A routine for the terms that coordinate n touches, if the energy splits into such."""
    compiled = system.function.compiled
    if not (program := compiled.recorded and compiled.recorded.local(system.size)):
        return None
    output: Any = system.trial.energy
    return compiled.program_routine(program, "local", [system.shaped(system.y)], output, fields)


def _uniform_step(system: Vectors, mover: Mover, given: float | None) -> UniformStep:
    fields = mover.fields
    scale, limits = system.packed(fields, "scale", Role.OWN), (1 / LARGEST_STEP, LARGEST_STEP)
    if given is not None:
        scale[...] = given
        mover.info["scale"] = [[given] * system.size] * system.slots.temperatures
        return UniformStep(scale=scale)
    steps = mover.tuner = CoordinateSteps(
        fields, mover.rule, system.shaped(scale), 2.38 * system.widths, limits, walk_acceptance(1, mover.rule)
    )
    steps.cost, steps.shorten = sweep_cost(system.function), system.wandering.limit_steps
    return UniformStep(scale=scale)


def _listed_step(system: Vectors, mover: Mover, values: np.ndarray, at_random: bool) -> OtherValue:
    space = Listed(values.astype(float))
    # In random order only a flat energy can cycle: each step's number of flips would have one parity.
    may_cycle = not at_random or len(np.unique(system.function.compiled.on_examples())) == 1
    return OtherValue(
        propose=space.propose, parameters=space.parameters, may_cycle=may_cycle, rule=mover.rule
    )


def bind(
    system: Vectors, mover: Mover, at_random: bool, scale: float | None, values: np.ndarray | None
) -> Routine:
    size, fields, trial = system.size, mover.fields, system.trial
    if values is not None and (form := system.function.quadratic):
        mover.info = {"local": True}
        step = _listed_step(system, mover, values, at_random)
        return quadratic.bind(system, mover, form, at_random, len(values) == 2, step, _other_value)
    local = local_terms(system, fields)
    mover.info = {"local": bool(local)}
    if system.x.dtype == bool:
        # In a vector a boolean is a bit, and in memory a byte.
        trial = Trial(**{name: each.view(np.uint8) if name in ("x", "y") else each
                         for name, each in vars(trial).items() if name != "_entry"})  # fmt: skip
    args = SweepArgs(
        acceptance=mover.acceptance,
        trial=trial,
        energy=system.energy,
        size=size,
        at_random=at_random,
        local=bool(local),
        terms=local or trial.evaluate,
        move=_uniform_step(system, mover, scale)
        if values is None
        else _listed_step(system, mover, values, at_random),
        propose=_step if values is None else _other_value,
        hits=fields.tally("hits", shape=(size,)),
        streams=fields.streams(),
    )
    return _sweep(args)

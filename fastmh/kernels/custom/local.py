"""`moves.Local`: the user changes a state in place and reports the rise in energy, which is audited."""

import copy
import itertools
import math
from typing import Any

import numpy as np
from numba.core import types

from fastmh import moves
from fastmh.compiler.generator import load_generator, new_generator, save_generator
from fastmh.compiler.optional import not_none
from fastmh.backend.kernel import Kernel, allocating_kernel, call, kernel
from fastmh.backend.table import Blocked, per_block
from fastmh.errors import EnergyError
from fastmh.core.random import add_batch, limits_in_python, take
from fastmh.kernels.custom.binding import (
    Access,
    Binding,
    by_lane,
    column,
    energy_of_trial,
    run,
    within_bounds,
)
from fastmh.kernels.custom.functions import first_array, shown
from fastmh.kernels.custom.rehearsal import Run
from fastmh.kernels.layout import Layout, Role, lanes_first
from fastmh.simd import inline
from fastmh.simd.options import by_type

# Audits come after 1, 2, 4, ... attempts, until they are this many sweeps of the state apart.
SWEEPS_PER_AUDIT, FEWEST_SITES = 128, 64
# Rounding may shift the energy by these fractions of the temperature or the rises, and of the energy itself.
SLACK, ROUNDING, SINGLE_ROUNDING = 1e-6, 1e-11, 1e-4
LANE, CLAIMED, FOUND = range(3)
SQUARES = "squared rises since the last audit"


def _lane_of(states: Any, lane: int) -> Any:
    """`states[lane]`, of an array or of each in a tuple."""


@by_type(_lane_of)
def _choose_lane_of(states: Any, lane: Any) -> Any:
    if isinstance(states, types.Array):
        return lambda states, lane: states[lane]
    if len(states) == 1:
        return lambda states, lane: (states[0][lane],)
    return lambda states, lane: (states[0][lane],) + _lane_of(states[1:], lane)  # noqa: RUF005


@allocating_kernel
def _attempts(a: Any, n: int) -> None:
    attempt, rng, batch, left = a.function[0], new_generator(), a.batch, a.batch.left[0]
    for lane in range(a.live):
        a.busy[0] = lane + 1
        load_generator(rng, a.generators, lane)
        state, beta = _lane_of(a.states, lane), a.beta[lane]
        energy, squares, accepted = a.energy[lane], a.squares[lane], 0
        for _ in range(a.count[0]):
            left = take(batch, left, 1)
            accept, rise, log_ratio = attempt(state, rng, beta, batch.limits[np.uint64(left)], not_none)
            if accept:
                energy, squares, accepted = energy + rise, squares + rise * rise, accepted + 1
            elif not rise > -math.inf or log_ratio != log_ratio:
                raise EnergyError("the move's delta_energy is NaN or -inf, or its log_ratio is NaN")
            save_generator(rng, a.generators, lane)
        a.energy[lane], a.squares[lane] = energy, squares
        a.accepted[lane] += accepted
    batch.left[0], a.busy[0] = left, 0


@inline
def _audit(a: Any, lane: int, claimed: float, found: float) -> None:
    allowed = SLACK * (1 / a.beta[lane] + math.sqrt(a.squares[lane])) + a.rounding * abs(claimed)
    if not abs(found - claimed) <= allowed:
        a.report[LANE], a.report[CLAIMED], a.report[FOUND] = lane + 1, claimed, found
        raise EnergyError("delta_energy does not match the target")
    a.squares[lane] = 0.0


@inline
def _copy_all(destinations: Any, sources: Any) -> None:
    for index in range(len(sources)):
        destination, source = destinations[index], sources[index]
        for i in range(source.size):
            destination[i] = source[i]


@kernel
def _on_function(a: Any, steps: int) -> None:
    trial, done = a.trial, a.proposed[0]
    end = done + steps * a.attempts
    # A change cannot be undone, so under bounds a copy of the state is kept to go back to.
    if trial.bounded:
        _copy_all(a.kept, a.changing)
    while done < end:
        a.count[0], accepted = 1 if trial.bounded else min(end, a.due[0]) - done, a.accepted[0]
        call(a.attempt, 0)
        done += a.count[0]
        if trial.bounded and a.accepted[0] != accepted:
            inside = within_bounds(trial, a.x, a.size)
            _copy_all(a.kept if inside else a.changing, a.changing if inside else a.kept)
        if done == a.due[0]:
            for i in range(a.size):
                trial.y[i] = a.x[i]
            found = energy_of_trial(trial)
            _audit(a, 0, a.energy[0], found)
            a.energy[0], a.due[0] = found, done + min(done, a.longest)
            if trial.bounded:
                _copy_all(a.kept, a.changing)
    a.proposed[0] = end


@kernel
def _on_model(a: Any, steps: int) -> None:
    for _ in range(steps):
        run(a.fetch)
        for lane in range(a.live):
            a.claimed[lane] = a.energy[lane]
            for i in range(a.work.shape[1]):
                a.work[lane, i] = a.snapshot[i, lane]
        call(a.attempt, 0)
        for lane in range(a.live):
            for i in range(a.work.shape[1]):
                a.snapshot[i, lane] = a.work[lane, i]
                if a.whole and a.snapshot[i, lane] != a.work[lane, i]:
                    raise ValueError("the Local move gave a value that is not a state of this model")
        run(a.load)
        for lane in range(a.live):
            _audit(a, lane, a.claimed[lane], a.energy[lane])
            a.proposed[lane] += a.count[0]


class _Attempts:
    """The routine that makes `count` attempts on each lane of `states`, and adds the rises to `energy`."""

    def __init__(self, layout: Layout, move: moves.Local, states: Any, energy: Blocked) -> None:
        self.layout, self.states = layout, states
        self.binding = Binding(layout, move, lambda block, lane: copy.deepcopy(self._view(block, lane)))
        self.mover, self.per_step = self.binding.mover, move.attempts or first_array(states)[0, 0].size
        self.energy, self.batch = energy, add_batch(layout, self.mover.key)
        # The moves of a list add to one energy, so each must allow for the others' rounding.
        if SQUARES not in layout.arrays:
            layout.allocate(SQUARES, (layout.lanes,), float, Role.DERIVED)
        self.squares = layout.arrays[SQUARES]
        self.count, self.report = layout.scratch((1,), np.int64), layout.scratch((3,))
        self.count[...] = self.per_step
        layout.explainers.append(self._explain)

    def _view(self, block: int, lane: int) -> Any:
        if isinstance(self.states, tuple):
            return tuple(np.asarray(part)[block, lane] for part in self.states)
        return np.asarray(self.states)[block, lane]

    def _in_python(self, block: int, lane: int, rng: np.random.Generator) -> None:
        state, beta, attempt = (
            self._view(block, lane),
            float(self.layout.beta[block, lane]),
            self.binding.function.attempt,
        )
        energy, squares, accepted = (
            np.asarray(each)[block] for each in (self.energy, self.squares, self.mover.accepted)
        )
        for limit in itertools.islice(limits_in_python(self.batch, block), self.count[block, 0]):
            accept, rise, _ = attempt(state, rng, beta, limit)
            if accept:
                energy[lane] += rise
                squares[lane] += rise * rise
                accepted[lane] += 1

    def _rehearse(self, run: Run) -> list[np.ndarray]:
        self.count[0], self.layout.beta[0], self.energy[0] = 1, 0.0, 0.0
        run()
        parts = self.states if isinstance(self.states, tuple) else (self.states,)
        return [np.asarray(array)[0] for array in (*parts, self.energy)]

    def _explain(self, block: int) -> None:
        place, claimed, found = self.report[block].tolist()
        if place:
            state = self.binding.state_of(block, int(place) - 1)
            raise EnergyError(
                f"delta_energy does not match the target: {self.binding.function.user.name} has added up to "
                f"an energy of {claimed:.10g}, but the target gives {found:.10g} at the state {shown(state)} "
                f"of chain {self.layout.slots.chain[block, int(place) - 1]}. It must be the energy after "
                "`apply`, which must work in place, minus that before, and not divided by T; "
                "fastmh.check finds the change at fault.",
                state,
            )

    def bind(self, step: Kernel, **arguments: Any) -> None:
        layout, mover = self.layout, self.mover
        shared = {
            "count": self.count,
            "squares": self.squares,
            "beta": layout.beta,
            "accepted": mover.accepted,
        }
        attempt = self.binding.routine(
            _attempts,
            self._in_python,
            self._rehearse,
            states=self.states,
            energy=self.energy,
            batch=self.batch,
            **shared,
        )
        single = any(function.capture.has_float32 for function in layout.functions) or (
            layout.problem.annealing and layout.kind != "function"
        )
        mover.routine = step(
            attempt=attempt,
            energy=layout.energy,
            proposed=mover.proposed,
            report=self.report,
            rounding=SINGLE_ROUNDING if single else ROUNDING,
            **shared,
            **arguments,
        )


def _add_to_function(layout: Any, move: moves.Local) -> None:
    parts = [lanes_first(part) for part in (layout.shaped(layout.x), *layout.bookkeeping)]
    attempts = _Attempts(layout, move, tuple(parts) if layout.is_tuple else parts[0], layout.energy)
    due = layout.allocate(f"{attempts.mover.key}/due", (1,), np.int64, Role.OWN)
    due[...] = 1
    changing = [layout.energy, attempts.squares, attempts.mover.accepted]
    changing += [layout.x, *layout.bookkeeping] if layout.function.bounded else []
    as_bytes = tuple(array.reshape(len(array), -1).view(np.uint8) for array in changing)
    attempts.bind(
        _on_function,
        trial=layout.trial,
        x=layout.x,
        size=layout.coordinates,
        attempts=attempts.per_step,
        due=due,
        longest=SWEEPS_PER_AUDIT * max(layout.coordinates, FEWEST_SITES),
        changing=as_bytes,
        kept=tuple(layout.scratch(array.shape[1:], np.uint8) for array in as_bytes),
    )


def _add_to_model(layout: Layout, move: moves.Local) -> None:
    access, claimed = Access(layout), layout.scratch((layout.lanes,))
    example = column(access.snapshot, 0, 0)
    work = layout.scratch((layout.lanes, *example.shape), example.dtype)
    work[...] = lanes_first(access.snapshot)
    _Attempts(layout, move, work, claimed).bind(
        _on_model,
        fetch=access.fetch,
        load=access.load,
        snapshot=by_lane(access.snapshot),
        work=work.reshape(len(work), layout.lanes, -1),
        whole=example.dtype.kind != "f",
        claimed=claimed,
        live=per_block(layout.live),
    )


def add_local(layout: Layout, move: moves.Local) -> None:
    (_add_to_function if layout.kind == "function" else _add_to_model)(layout, move)

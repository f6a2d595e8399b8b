"""The attempts of a `Local`, which change states in place and add up the rises in energy that they claim."""

import copy
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import allocating_kernel
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.compiler.fallback.generator import load_generator, new_generator, save_generator
from fastmh.compiler.fallback.per_lane import not_none, rows_of
from fastmh.core.accept import Acceptance, accepts, count
from fastmh.core.fields import Role
from fastmh.core.mover import Mover
from fastmh.core.random import RandomBuffer, limits_in_python, random_buffer, take
from fastmh.core.system import System
from fastmh.errors import EnergyError
from fastmh.moves._own import OwnMove
from fastmh.moves._own.caller import CallArgs, Caller
from fastmh.moves._own.function import arrays_of
from fastmh.simd import lanewise


@lanewise
def _decide(terms: Any, rise: Any, log_ratio: Any) -> Any:
    """The accept step, for the kernel and for Python. A rise of -inf is a fault, and changes nothing."""
    acceptance, beta, limit = terms
    return accepts(acceptance, beta, limit, rise, log_ratio) & (rise > -math.inf)


class AttemptArgs(Args):
    calls: CallArgs
    acceptance: Acceptance
    random: RandomBuffer
    number: Array  # of attempts to make; a routine that runs in Python is not told its n
    states: Any  # an array (lane, *shape), or a tuple of them
    energy: Array
    squares: Array


@allocating_kernel
def _attempt(args: AttemptArgs, _: int) -> None:
    """Make each chain's attempts in turn. The user's function is inlined, with the decision inside it."""
    calls, acceptance, random, number = args.calls, args.acceptance, args.random, args.number[0]
    attempt, rng, left = calls.function[0], new_generator(), random.left[0]
    for lane in range(calls.live):
        calls.busy[0] = lane + 1
        load_generator(rng, calls.generators, lane)
        state, beta = rows_of(args.states, lane), acceptance.beta[lane]
        energy, squares, accepted = args.energy[lane], args.squares[lane], 0
        for _ in range(number):
            left = take(random, left, 1)
            terms = acceptance, beta, random.limits[np.uint64(left)]
            accept, rise, log_ratio = attempt(state, rng, _decide, terms, not_none)
            if accept:
                energy, squares, accepted = energy + rise, squares + rise * rise, accepted + 1
            elif not rise > -math.inf or log_ratio != log_ratio:
                raise EnergyError("the move's delta_energy is NaN or -inf, or its log_ratio is NaN")
            save_generator(rng, calls.generators, lane)
        args.energy[lane], args.squares[lane] = energy, squares
        count(acceptance, accepted, number, lane)
    random.left[0], calls.busy[0] = left, 0


class Attempts(Caller):
    """`squares` sums the squared rises since the last audit, which set the scale of the rounding errors."""

    def __init__(self, move: OwnMove, system: System, mover: Mover, states: Any, energy: Blocked) -> None:
        self.states, self.energy, fields = states, energy, system.fields
        self.random, self.number = random_buffer(mover.fields, mover.rule), mover.fields.scratch((1,), int)
        # The moves of a list add to one energy, so each must allow for the others' rounding.
        if "squared rises" not in fields.arrays:
            fields.add("squared rises", (system.lanes,), role=Role.DERIVED)
        self.squares = fields.arrays["squared rises"]
        super().__init__(move, system, mover)

    def _view(self, block: int, lane: int) -> Any:
        views = tuple(np.asarray(array)[block, lane] for array in arrays_of(self.states))
        return views if isinstance(self.states, tuple) else views[0]

    def state_of(self, block: int, lane: int) -> Any:
        return copy.deepcopy(self._view(block, lane))

    def compiled(self, calls: CallArgs) -> Routine:
        args = AttemptArgs(
            calls=calls,
            acceptance=self.mover.acceptance,
            random=self.random,
            number=self.number,
            states=self.states,
            energy=self.energy,
            squares=self.squares,
        )
        return _attempt(args)

    def in_python(self, block: int, lane: int, rng: np.random.Generator) -> None:
        acceptance, slot, number = self.mover.acceptance, (block, lane), self.number.item(block, 0)
        state, beta = self._view(*slot), acceptance.beta.item(slot)
        for limit in itertools.islice(limits_in_python(self.random, block), number):
            accept, rise, _ = self.function.attempt(state, rng, _decide, (acceptance, beta, limit))
            if accept:
                self.energy[slot] += rise
                self.squares[slot] += rise * rise
                acceptance.accepted[slot] += 1
        acceptance.proposed[slot] += number

    def try_out(self, run: Callable[[], Any], block: int) -> list[np.ndarray]:
        # At beta = 0 the rise does not stop any change, so that `apply` is compared too.
        self.number[block], self.system.beta[block], self.energy[block] = 1, 0.0, 0.0
        run()
        return [array[block] for array in (*arrays_of(self.states), self.energy)]

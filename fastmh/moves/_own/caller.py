"""Calling a user's move for each chain of a block, with the chain's own generator."""

import contextlib
import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import fastmh.compiler.fallback.choices  # noqa: F401 (it gives the compiled generator its methods)
from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import python_routine
from fastmh.backend.routine import Routine
from fastmh.backend.table import per_block
from fastmh.compiler.fallback.generator import GENERATOR_WORDS, SPARE, AsCompiled, load_numpy, save_numpy
from fastmh.compiler.python_route.function import PythonFunction, on_calling_thread
from fastmh.compiler.verify import choose_route, mismatch, same_effects, sorts_ties
from fastmh.core.mover import Mover
from fastmh.core.system import System
from fastmh.moves._own import OwnMove
from fastmh.moves._own.function import TRIALS, first_array, shown, trial_rng


class CallArgs(Args):
    function: Any  # from `UserFunction.entry`
    generators: Array  # (lane, word)
    busy: Array  # the lane, plus one, while the function runs: that is where it failed, if it does
    live: int


class Caller:
    """A subclass says how one kind of move is called, in a kernel and in Python. `routine` chooses."""

    def __init__(self, move: OwnMove, system: System, mover: Mover) -> None:
        self.system, self.mover = system, mover
        self.function = move.function(len(mover.before), system.problem.args, self.state_of(0, 0))
        self._generators = mover.fields.add("rng", (system.lanes, GENERATOR_WORDS), np.uint64)
        self._generators[..., :SPARE] = mover.fields.stream_words("rng", lanes=system.lanes).swapaxes(1, 2)
        self._busy = mover.fields.scratch((1,), np.int64)

    def state_of(self, block: int, lane: int) -> Any:
        """A fresh copy of the state that the function would be given now."""
        raise NotImplementedError

    def compiled(self, calls: CallArgs) -> Routine:
        """The kernel that calls the function for every chain of a block."""
        raise NotImplementedError

    def in_python(self, block: int, lane: int, rng: np.random.Generator) -> None:
        """What that kernel does for one chain."""
        raise NotImplementedError

    def try_out(self, run: Callable[[], Any], block: int) -> list[np.ndarray]:
        """Make one proposal by `run`, take the block's chains there, and return the arrays to compare."""
        raise NotImplementedError

    def routine(self) -> Routine:
        """The kernel if numba runs the function as Python does, and otherwise Python."""
        user, trials = self.function.user, max(2, TRIALS // self.system.live[0])
        route = self.mover.info["route"] = choose_route(user, lambda: self._agrees(0, trials))
        # A store recognises a move by its trial outcomes, unless the move changes itself as it runs.
        adapts = user.effects.remembers or user.effects.written
        outcomes = None if adapts else functools.partial(self._outcomes, self.state_of(0, 0))
        self.system.functions.add(user, route, self._explain, outcomes, self._compare)
        if route == "python":
            self.system.functions.in_python.append(PythonFunction(user, stays="it is a move"))
            callers = map(self._python_caller, range(self.system.slots.blocks))
            return python_routine([on_calling_thread(each) for each in callers])
        return self._kernel

    @functools.cached_property
    def _kernel(self) -> Routine:
        function, live = self.function.user.entry(self.mover.fields.scratch), per_block(self.system.live)
        return self.compiled(
            CallArgs(function=function, generators=self._generators, busy=self._busy, live=live)
        )

    def _python_caller(self, block: int, generator: type = np.random.Generator) -> Callable[[], None]:
        rows = np.asarray(self._generators)[block, : self.system.live[block]]
        chains = [(generator(np.random.SFC64(0)), words) for words in rows]
        saved = [b""] * len(chains)

        def run() -> None:
            for lane, (rng, words) in enumerate(chains):
                # Setting NumPy's generator is slow, and only needed if a checkpoint has changed the words.
                if words.tobytes() != saved[lane]:
                    load_numpy(rng, words)
                saved[lane] = b""
                self.in_python(block, lane, rng)
                save_numpy(rng, words)
                saved[lane] = words.tobytes()

        return run

    def _agrees(self, block: int, trials: int) -> bool:
        in_python, kernel = self._python_caller(block, AsCompiled), self._kernel
        return same_effects(
            [array[0, ...] for array in self.system.fields.of_block(block).values()],
            lambda: self.try_out(in_python, block),
            lambda: self.try_out(lambda: kernel(0, block), block),
            trials,
        )

    def _compare(self, block: int, lane: int) -> None:
        user = self.function.user
        if not (self._agrees(block, 1) or user.has_changed() or sorts_ties(lambda: self._agrees(block, 1))):
            state = self.state_of(block, lane)
            raise mismatch(user, f"differs from Python on chains such as that at {shown(state)}", state)

    def _outcomes(self, state: Any) -> np.ndarray:
        """For each of a few seeds: a weighted sum of the proposed state, the rise and the log_ratio."""
        outcomes = np.full((TRIALS, 3), np.nan)
        weights = np.random.default_rng(0).random(np.size(first_array(state)))
        for seed, row in enumerate(outcomes):
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                after, rise, log_ratio = self.function.advance(copy.deepcopy(state), trial_rng(seed))
                row[:] = np.ravel(first_array(after)) @ weights, rise or 0.0, log_ratio
        return outcomes

    def _explain(self, block: int) -> None:
        """Replay the call that failed, with the same random numbers, for Python to raise the error."""
        if lane := int(self._busy[block, 0]):
            self._busy[block, 0] = 0
            rng = load_numpy(trial_rng(), np.asarray(self._generators)[block, lane - 1])
            with np.errstate(all="ignore"):
                self.function.advance(self.state_of(block, lane - 1), rng)


class Snapshots(Args):
    """The way into any system: its states as users see them, to edit between `fetch` and `load`."""

    states: Array  # (element, lane)
    energy: Array  # it is true after either list of routines
    fetch: list[Routine]
    load: list[Routine]


def snapshots_of(system: System) -> tuple[Snapshots, Any]:
    """Also the array itself, as (block, *shape, lane), which now holds the starts."""
    take, states = system.snapshot()
    system.run(take)
    args = Snapshots(
        states=states.reshape(len(states), -1, system.lanes),
        energy=system.energy,
        fetch=system.update_energy + take,
        load=system.load_snapshot(),
    )
    return args, states

"""What the user's moves share: a generator for each chain, the choice of route, and the way into a model."""

import contextlib
import copy
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import fastmh.compiler.choices  # noqa: F401 (it completes the compiled generator)
from fastmh.compiler.generator import GENERATOR_WORDS, SPARE, load_numpy, save_numpy
from fastmh.backend.kernel import Kernel, call, python_routine
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked, Entry, entry, per_block
from fastmh.compiler.user import refusal, remembered
from fastmh.compiler.verify import mismatch
from fastmh.kernels.custom.functions import TRIALS, first_array, move_function, name_of, shown, trial_rng
from fastmh.kernels.custom.rehearsal import AsCompiled, Rehearse, agree
from fastmh.kernels.layout import Layout, Role, column  # noqa: F401
from fastmh.simd import inline
from fastmh.simd.random import seed_streams

InPython = Callable[[int, int, np.random.Generator], None]
DIFFERS = (
    "compiled, it gave another result than in Python. The usual cause is an update that reads a view of "
    "what it writes: give it a copy"
)


class Binding:
    """A move's function on a layout. `state_of(block, lane)` is a fresh copy of a chain's state."""

    def __init__(self, layout: Layout, move: Any, state_of: Callable[[int, int], Any]) -> None:
        problem, lanes = layout.problem, layout.lanes
        self.layout, self.state_of, self.mover = layout, state_of, layout.add_mover(move.name)
        self.function = move_function(name_of(move, problem.moves or []), move, problem.args, state_of(0, 0))
        self.generators = layout.allocate(
            f"{self.mover.key}/rng", (lanes, GENERATOR_WORDS), np.uint64, Role.OWN
        )
        seeds = np.array([seed.generate_state(3 * lanes, np.uint64) for seed in layout.block_seeds()])
        self.generators[..., :SPARE] = seed_streams(seeds.reshape(-1, 3, lanes)).swapaxes(1, 2)
        self._busy = layout.scratch((1,), np.int64)
        user = self.function.user
        layout.functions.append(user)
        # A move that adapts as it runs is bound to propose something else later.
        if not (user.effects.remembers or user.effects.written):
            layout.on_examples[user.name] = functools.partial(self._outcomes, state_of(0, 0))

    def routine(self, kernel: Kernel, in_python: InPython, rehearse: Rehearse, **arguments: Any) -> Routine:
        """The kernel if numba runs the function as Python does, and otherwise `in_python` for each lane."""
        layout, user = self.layout, self.function.user
        reason = user.obstacle
        if reason is None:
            arguments |= {"generators": self.generators, "busy": self._busy, "live": per_block(layout.live)}
            arguments["function"] = user.entry(layout.scratch)

            def why_not() -> str | None:
                try:
                    compiled = kernel(**arguments)
                except Exception as error:
                    return refusal(error)
                same = agree(layout, rehearse, compiled, self._lanes_in_python(in_python, 0, AsCompiled))
                return None if same else DIFFERS

            key = (kernel.function.__name__, entry(arguments).reader.key)
            reason = remembered(key, why_not) if user.capture.portable else why_not()
        self.mover.describe = lambda: {"route": "numba" if reason is None else "python"}
        if reason is None:
            layout.explainers.append(self._explain)
            layout.calls_numba, compiled = True, kernel(**arguments)

            def compare(block: int, lane: int) -> None:
                runs = compiled, self._lanes_in_python(in_python, 0, AsCompiled)
                if not agree(layout, rehearse, *runs, block, trials=1) and not user.has_changed():
                    state = self.state_of(block, lane)
                    raise mismatch(
                        user, f"differs from Python on chains such as that at {shown(state)}", state
                    )

            layout.audits.append((user, compare))
            return compiled
        user.warn_slow(reason)
        layout.calls_python = True
        return python_routine(
            [self._lanes_in_python(in_python, block) for block in range(layout.slots.blocks)]
        )

    def _outcomes(self, state: Any) -> np.ndarray:
        """For each of a few seeds: a weighted sum of the proposed state, the rise and the log_ratio."""
        outcomes = np.full((TRIALS, 3), np.nan)
        weights = np.random.default_rng(0).random(np.size(first_array(state)))
        for seed, row in enumerate(outcomes):
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                after, rise, log_ratio = self.function.advance(copy.deepcopy(state), trial_rng(seed))
                row[:] = np.ravel(first_array(after)) @ weights, rise or 0.0, log_ratio
        return outcomes

    def _lanes_in_python(
        self, in_python: InPython, block: int, generator: type = np.random.Generator
    ) -> Callable[[], None]:
        rows = np.asarray(self.generators)[block, : self.layout.live[block]]
        chains = [(generator(np.random.SFC64(0)), words) for words in rows]
        saved = [b""] * len(chains)

        def run() -> None:
            for lane, (rng, words) in enumerate(chains):
                # Loading is slow, and only needed when a checkpoint has been put in place.
                if words.tobytes() != saved[lane]:
                    load_numpy(rng, words)
                saved[lane] = b""
                in_python(block, lane, rng)
                save_numpy(rng, words)
                saved[lane] = words.tobytes()

        return run

    def _explain(self, block: int) -> None:
        """Replay the call that failed, with the same random numbers, for Python to raise the error."""
        if lane := int(self._busy[block, 0]):
            self._busy[block, 0] = 0
            rng = load_numpy(trial_rng(), np.asarray(self.generators)[block, lane - 1])
            with np.errstate(all="ignore"):
                self.function.advance(self.state_of(block, lane - 1), rng)


def by_lane(array: Any) -> Any:
    """(block, ..., lane) as (block, element, lane)."""
    return array.reshape(len(array), -1, array.shape[-1])


class Access:
    """A model's states as an array to edit. Kernels `run` `fetch` before, and `load` after."""

    def __init__(self, layout: Layout) -> None:
        take, self.snapshot = layout.snapshot()
        self._routines = layout.update_energy + take, layout.load_snapshot()
        layout.run(take)
        self.fetch, self.load = (self._addresses(layout, routines) for routines in self._routines)

    @staticmethod
    def _addresses(layout: Layout, routines: list[Routine]) -> Entry:
        table = np.empty((layout.slots.blocks, len(routines)), np.int64)
        for index, routine in enumerate(routines):
            table[:, index] = routine.addresses
        addresses = entry(table.view(Blocked))
        addresses.owner = table, routines
        return addresses


@inline
def run(addresses: np.ndarray) -> None:
    for index in range(addresses.size):
        call(addresses[index], 0)


@inline
def within_bounds(trial: Any, state: np.ndarray, size: int) -> bool:
    inside = True
    if trial.bounded:
        for i in range(size):
            inside &= (state[i] >= trial.low[i]) & (state[i] <= trial.high[i])
    return inside


@inline
def energy_of_trial(trial: Any) -> float:
    call(trial.evaluate, 0)
    if not trial.energy[0] > -np.inf:
        trial.fault[0] = 1
        raise ValueError("an energy is NaN or -inf")
    return trial.energy[0]

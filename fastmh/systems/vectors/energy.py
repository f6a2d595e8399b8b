"""A user's target as a compiled energy, with its starts and bounds checked."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import attempt, kernel
from fastmh.backend.routine import Routine
from fastmh.compiler.clone import call_quietly
from fastmh.compiler.compile import Bench, Compiled, as_given
from fastmh.compiler.python_route.crew import values_at
from fastmh.compiler.quadratic import Quadratic
from fastmh.compiler.user import require_signature
from fastmh.core.problem import Problem
from fastmh.errors import EnergyError
from fastmh.inputs import numeric_array
from fastmh.many_chains import MANY_CHAINS
from fastmh.targets import USE_LOGARITHMS, as_function

PROBES = 3
UNKNOWN_COST = 200  # per coordinate


def start_states(problem: Problem) -> np.ndarray:
    """(1 or chains, *shape), as floats, 64-bit integers or booleans."""
    if problem.starts is None:
        raise ValueError("a function needs a start (or starts): it gives the shape of the state")
    states = numeric_array(problem.start_name, problem.starts)
    if states.size == 0:
        raise ValueError(f"{problem.start_name} is empty")
    for state in states[~np.isfinite(states).reshape(len(states), -1).all(1)]:
        raise EnergyError(f"{problem.start_name} holds the state {state}, which is not finite", state)
    return as_given(states)


def _bounds(bounds: Any, shape: tuple[int, ...]) -> np.ndarray:
    if bounds is None:
        bounds = (None, None)
    if not np.iterable(bounds) or len(bounds := list(bounds)) != 2:
        raise ValueError(f"bounds={bounds!r} must be (low, high), each a number or one per coordinate")
    sides = np.empty((2, *shape))
    for index, (side, default) in enumerate(zip(bounds, (-math.inf, math.inf), strict=True)):
        values = numeric_array("bounds", default if side is None else side)
        try:
            sides[index] = values
        except ValueError:
            raise ValueError(
                f"bounds has a side of shape {values.shape}, but the state has shape {shape}"
            ) from None
    if not np.all(sides[0] < sides[1]):
        raise ValueError(f"bounds={bounds!r} must be (low, high), with low below high in every coordinate")
    return sides


def _require_number(result: np.ndarray) -> None:
    if result.size != 1:
        raise ValueError(
            f"the target returned an array of shape {result.shape}; it must return one number (a sum?)"
        )


class BatchArgs(Args):
    states: Array  # (state, coordinate)
    energies: Array  # of each state; left as it is where the function fails
    evaluate: Routine
    inputs: Array  # of `evaluate`, flat, as (coordinate, lane)
    output: Array


@kernel
def _evaluate(args: BatchArgs, _: int) -> None:
    """Find the energies of many states, a vector of them at a time."""
    lanes, (count, size) = args.output.size, args.states.shape
    for first in range(0, count, lanes):
        for lane in range(min(lanes, count - first)):
            for i in range(size):
                args.inputs[i * lanes + lane] = args.states[first + lane, i]
        if attempt(args.evaluate, 0) == 0:
            for lane in range(min(lanes, count - first)):
                args.energies[first + lane] = args.output[lane]


class Energy:
    """The energy function of a problem, for states like `starts`. `further` are examples of more inputs."""

    quadratic: Quadratic | None = None  # its terms, if it is known to be no more than that

    def __init__(self, problem: Problem, starts: np.ndarray, lanes: int, further: Sequence[Any] = ()) -> None:
        target, count = as_function(problem.target), len(problem.args)
        require_signature(
            target.function, 1 + count, f"the target cannot be called with a state and {count} args"
        )
        self.form, self.shape, self.size = target.form, starts.shape[1:], starts[0].size
        self.target, self.reads_bookkeeping = target, len(further) > 0
        self.dtype = starts.dtype  # of the states that the compiled function is given
        self.bounded = problem.bounds is not None
        self.low, self.high = _bounds(problem.bounds, self.shape)
        for state in starts[~self.allows(starts)]:
            raise EnergyError(
                f"{problem.start_name} holds the state {state}, which is outside the bounds", state
            )
        examples = [(state, *further) for state in (as_given(starts[0]), *self.near(starts[0]))]
        self.compiled = Compiled(
            "target", target.as_energy(), problem.args, examples, lanes, check=_require_number
        )
        if self.form == "density":
            # Python is slow. The compiled energy refuses any later start, with a plainer message.
            self._require_in_range(starts[: 1 if further else MANY_CHAINS], further)
        self._bench: Any = None
        self.freedoms: dict[tuple[float, bytes], Any] = {}  # see `Wandering.freedom`
        # Roughly, in vector operations: choices that weigh costs go by this, since they may not use timings.
        recorded = self.compiled.recorded
        self.cost = 4 * self.size + (recorded.values.cost if recorded else UNKNOWN_COST * self.size)

    def _require_in_range(self, starts: np.ndarray, further: Sequence[Any]) -> None:
        for state in map(as_given, starts):
            energy = call_quietly(self.compiled.user.python, (state, *further))
            if np.isinf(energy):
                cause = "0: it is forbidden, or has underflowed" if energy > 0 else "inf: it has overflowed"
                message = f"the density at the start {state} is {cause}. Start elsewhere, or {USE_LOGARITHMS}"
                raise EnergyError(message, state)

    def allows(self, states: np.ndarray) -> np.ndarray:
        return ((states >= self.low) & (states <= self.high)).reshape(-1, self.size).all(1)

    def near(self, state: np.ndarray) -> list[Any]:
        """States within the bounds on which to compare compiled code with Python. Integers are left alone."""
        if state.dtype != float:
            return []
        noise = np.random.default_rng(0).uniform(-1, 1, (PROBES, *self.shape))
        reach = np.minimum(np.abs(state) + 1, self.high - self.low)
        steps = noise * np.geomspace(0.01, 1, PROBES).reshape(-1, *[1] * state.ndim) * reach
        return [
            as_given(each) for each in np.clip(state + steps, (state + self.low) / 2, (state + self.high) / 2)
        ]

    def of(self, state: Any, *bookkeeping: np.ndarray) -> float:
        """The energy of one state of any type, or inf if it is out of bounds."""
        if self.bounded and not self.allows(np.asarray(state)[None])[0]:
            return math.inf
        inputs = (state, *bookkeeping) if self.reads_bookkeeping else (state,)
        try:
            return self.compiled.value(inputs).item()
        except Exception:
            call_quietly(self.compiled.user.python, inputs)  # Python's own error says more.
            raise

    def at(self, states: np.ndarray) -> np.ndarray:
        """The energies of (n, size) states that no chain is in. Where the function fails they are NaN."""
        energies = np.full(len(states), math.inf)
        allowed = np.flatnonzero(self.allows(states.reshape(-1, *self.shape)))
        chosen = np.ascontiguousarray(states[allowed], float)
        if self.compiled.route == "python":
            energies[allowed] = values_at(self.compiled.in_python, chosen.reshape(-1, *self.shape))
            return energies
        lanes = self.compiled.lanes if self.compiled.route == "recorded" else 1
        if self._bench is None:
            inputs = Bench().scratch((*self.shape, lanes))
            routine, output = self.compiled.bind([inputs], Bench(self.compiled.far_laps), lanes)
            self._bench = routine, np.asarray(inputs).reshape(-1), np.asarray(output).reshape(-1)
        routine, inputs, output = self._bench
        found = np.full(len(allowed), math.nan)
        _evaluate(BatchArgs(states=chosen, energies=found, evaluate=routine, inputs=inputs, output=output))()
        energies[allowed] = found
        return energies

    @functools.cached_property
    def _differentiate(self) -> tuple[Routine, np.ndarray, np.ndarray]:
        """A routine for the gradient of a recorded energy, and its input and output as (coordinate, lane)."""
        recorded, bench = self.compiled.recorded, Bench()
        assert recorded is not None
        assert recorded.gradient is not None
        inputs, output = (bench.scratch((self.size, self.compiled.lanes)) for _ in range(2))
        routine = self.compiled.program_routine(recorded.gradient, "gradient", [inputs], output, bench)
        return routine, np.asarray(inputs[0]), np.asarray(output[0])

    def gradients_at(self, states: np.ndarray) -> np.ndarray:
        """The gradients at (n, size) states."""
        (routine, inputs, output), found = self._differentiate, np.empty(states.shape)
        for first in range(0, len(states), lanes := self.compiled.lanes):
            some = states[first : first + lanes]
            inputs[:, : len(some)] = some.T
            routine()
            found[first : first + lanes] = output.T[: len(some)]
        return found

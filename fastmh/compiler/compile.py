"""A user's function applied to the lanes of arrays, by the fastest route that is right for it."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from fastmh.backend.kernel import python_routine
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked, per_block
from fastmh.compiler import loops
from fastmh.compiler.clone import call_quietly
from fastmh.compiler.codegen import routine_for
from fastmh.compiler.deferring import deferring
from fastmh.compiler.fallback.alarms import ALARMS
from fastmh.compiler.fallback.per_lane import EachLaneArgs, ForgivingArgs, each_lane, forgiving
from fastmh.compiler.fallback.syntax import MOST_LAPS
from fastmh.compiler.python_route.function import PythonFunction, as_given, widened
from fastmh.compiler.reasons import Reason
from fastmh.compiler.recorded import Recorded, find_recorded
from fastmh.compiler.user import UserFunction
from fastmh.compiler.verify import Route, choose_route, is_close, largest, rounding_of
from fastmh.inputs import require_unmasked
from fastmh.simd.vector import for_gpu

MOST_NODES = 250_000  # a larger graph takes too long to record, and the function goes to numba
LARGEST_AS_FLOAT = 2**13  # for integers in a state, so that a float holds even their fourth powers
# A scout's `while` may go round this many times as often as one near the start, which counts as at least 30.
FEWEST_LAPS, SPARE_LAPS, ENDLESS = 30, 30, 2**62


class Host(Protocol):
    """Where a routine's scratch arrays come from: a run's `Fields`, or a `Bench`."""

    def scratch(self, shape: tuple[int, ...], dtype: Any = float) -> Blocked:
        """Zeros of this shape for each block."""

    def strict(self, lanes: int) -> np.ndarray:
        """(block, lane): where an exception in a user's function is passed on. Elsewhere it gives NaN."""


class Bench:
    """A single block, on which to try compiled code against Python."""

    def __init__(self, most_laps: int = ENDLESS) -> None:
        self.most_laps = most_laps  # of a `while` loop

    def scratch(self, shape: tuple[int, ...], dtype: Any = float) -> Blocked:
        return np.zeros((1, *shape), dtype).view(Blocked)

    def strict(self, lanes: int) -> np.ndarray:
        return np.ones((1, lanes), bool)


class Compiled:
    """A user's function with its route chosen and checked. `bind` applies it to arrays.

    `examples` are tuples of inputs. The first is real, and the function's exceptions there reach the user;
    the rest are only used if it succeeds on them. `dtypes` are those of the arrays that it will be bound to,
    if they are narrower: the code that is checked then serves for the run, and is not compiled again.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        examples: Sequence[tuple[Any, ...]],
        lanes: int,
        *,
        most_nodes: int = MOST_NODES,
        check: Callable[[np.ndarray], None] = lambda result: None,
        dtypes: Sequence[np.dtype] = (),
    ) -> None:
        self._dtypes = dtypes or [np.asarray(each).dtype for each in examples[0]]
        self.name, self.lanes, self._examples, self._check = name, lanes, examples, check
        self.user = UserFunction(name, function, args, examples)
        self.recorded: Recorded | None = None
        self.defers = False  # whether compiled code leaves it to Python where the function might raise
        self._bound: list[tuple[list[Blocked], Blocked]] = []
        # Python may be slow, so it is asked only once, unless the shape may follow from the data.
        is_number = not self.user.obstacle and self.user.remembered(
            "is a number", lambda: self._first.shape == ()
        )
        self.shape = () if is_number else self._first.shape
        check(np.zeros(self.shape))
        self.route: Route = "numba"  # while the routes are tried
        self.route = choose_route(
            self.user,
            self._agrees,
            lambda: self._why_not_recorded(most_nodes),
            lambda: self._records_integers(most_nodes),
        )
        if self.route == "python":
            self.user.use_own_dispatchers()

    @functools.cached_property
    def in_python(self) -> PythonFunction:
        return PythonFunction(self.user)

    def _expected(self, inputs: tuple[Any, ...]) -> np.ndarray:
        result = call_quietly(self.user.python, inputs)
        require_unmasked(f"what {self.name} returned", result)
        try:
            array = np.asarray(result)
        except ValueError:
            array = np.asarray(None)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"{self.name} must return real numbers, not {result!r:.80}")
        self._check(array)
        self.user.known.append((inputs, array.copy()))
        return array

    @functools.cached_property
    def _first(self) -> np.ndarray:
        return self._expected(self._examples[0])

    @functools.cached_property
    def _cases(self) -> list[tuple[tuple[Any, ...], np.ndarray]]:
        cases = [(self._examples[0], self._first)]
        for inputs in () if self.user.capture.is_heavy else self._examples[1:]:
            try:
                cases.append((inputs, self._expected(inputs)))
            except Exception:
                continue
        return cases

    def _on_bench(self, bench: Bench | None = None) -> Callable[[tuple[Any, ...]], np.ndarray]:
        """The route that is set, as a function of one tuple of inputs."""
        bench = bench or Bench()
        arrays = [
            bench.scratch((*np.shape(each), self.lanes), dtype)
            for each, dtype in zip(self._examples[0], self._dtypes, strict=True)
        ]
        output = bench.scratch((*self.shape, self.lanes))
        routine = self._routine(arrays, output, bench, 1)

        def value(inputs: tuple[Any, ...]) -> np.ndarray:
            for array, each in zip(arrays, inputs, strict=True):
                array[0] = np.asarray(each)[..., None]
            with np.errstate(all="ignore"):
                routine()
            return np.array(output[0, ..., 0])

        return value

    @functools.cached_property
    def value(self) -> Callable[[tuple[Any, ...]], np.ndarray]:
        """The function as kernels see it, for one tuple of inputs."""
        return self._on_bench()

    def on_examples(self, bench: Bench | None = None) -> np.ndarray:
        """Its values on the examples, with NaN where it fails."""
        values, value = np.full((len(self._examples), *self.shape), np.nan), self._on_bench(bench)
        for index, inputs in enumerate(self._examples):
            with contextlib.suppress(Exception):
                values[index] = value(inputs)
        return values

    def _agrees(self) -> bool:
        """Whether the route that is set gives what Python does."""
        value_at, rounding = self._on_bench(), rounding_of(self.user)
        # A value near zero may be the difference of two of the usual size.
        usual = min(1.0, max(largest(expected) for _, expected in self._cases))
        for example, expected in self._cases:
            try:
                found = value_at(example)
            except Exception:
                return False
            allowed = rounding * (np.abs(expected, dtype=float) + usual) + 1e-300
            if found.shape != expected.shape or not is_close(found, expected, allowed):
                return False
        return True

    def _records_integers(self, most_nodes: int) -> bool:
        """Whether a function of integers gives the same when recorded on floats, which hold them exactly."""
        kinds = {np.asarray(each).dtype.kind for each in self._examples[0]}
        small = all(largest(np.asarray(each)) < LARGEST_AS_FLOAT for each in self._examples[0])
        suits = "i" in kinds and "b" not in kinds and small and len(self._cases) > 1 and not self.defers
        reason = self._why_not_recorded(most_nodes, "if") if suits else None
        if reason and for_gpu():
            self.user.not_recorded = reason  # There the integers themselves are no obstacle.
        return suits and reason is None

    def _why_not_recorded(self, most_nodes: int, kinds: str = "f") -> Reason | None:
        def agrees(recorded: Recorded) -> bool:
            self.recorded, self.defers = recorded, False
            if recorded.recording.shape != self.shape:
                return False
            if recorded.recording.defers and (for_gpu() or np.isnan(self.on_examples()).all()):
                reasons.append(Reason("it needs Python to tell whether an exception is raised"))
                return False
            self.defers = recorded.recording.defers
            return self._agrees()

        reasons: list[Reason] = []
        self.defers = self.user.catching is not None or self.user.capture.integrates
        if any(np.asarray(each).dtype.kind not in kinds for each in self._examples[0]):
            return Reason("its state holds integers or booleans")
        shapes = tuple(np.shape(each) for each in self._examples[0])
        found = find_recorded(self.user.capture, shapes, most_nodes, agrees)
        if not isinstance(found, Reason):
            return None
        self.recorded, self.defers = None, self.user.catching is not None or self.user.capture.integrates
        return [*reasons, found][0]

    def _routine(
        self, inputs: list[Blocked], output: Blocked, host: Host, live: Any, only_strict: bool = False
    ) -> Routine:
        if self.recorded is not None and not self.defers:
            return self.program_routine(self.recorded.values, "values", inputs, output, host)
        strict = host.strict(output.shape[-1])
        used = np.arange(output.shape[-1]) < np.broadcast_to(live, len(output))[:, None]
        if self.route == "python":
            arrays = [used & strict if only_strict else used, strict, *map(np.asarray, (output, *inputs))]
            return python_routine([self.in_python.caller(*block) for block in zip(*arrays, strict=True)])
        busy = host.scratch((1 + self.defers * output.shape[-1],), np.int64)
        if not isinstance(host, Bench):
            self._bound.append((inputs, busy))
        if self.recorded is not None:
            compiled = self.program_routine(self.recorded.values, "values", inputs, output, host)
        else:
            compiled = self._each_lane(inputs, output, host, busy, live, strict & (not self.defers), used)
        if self.defers:
            return deferring(compiled, self.user.python, inputs, output, busy, strict, live)
        return compiled

    def _each_lane(
        self,
        inputs: list[Blocked],
        output: Blocked,
        host: Host,
        busy: Blocked,
        live: Any,
        strict: np.ndarray,
        used: np.ndarray,
    ) -> Routine:
        """numba's code for the function."""
        wide = (widened(array.dtype) for array in inputs)
        copies = tuple(
            host.scratch(array.shape[1:-1], dtype) for array, dtype in zip(inputs, wide, strict=True)
        )
        extras = {ALARMS: busy} if self.defers else {}
        if any(usage.waits for usage in self.user.capture.usages):
            extras[MOST_LAPS] = host.scratch((1,), np.int64)
            # In a run, only scouts have no strict lane.
            scouting = not hasattr(host, "most_laps") and not host.strict(self.lanes).any()
            extras[MOST_LAPS][...] = self.far_laps if scouting else getattr(host, "most_laps", ENDLESS)
        function = self.user.entry(host.scratch, **extras)
        args = EachLaneArgs(
            function=function,
            sources=tuple(inputs),
            copies=copies,
            output=output,
            busy=busy,
            live=per_block(live),
        )
        if strict[used].all():
            return each_lane(args)
        flags, flat = host.scratch(strict.shape[1:], np.int64), output.reshape(len(output), -1, used.shape[1])
        flags[...] = strict
        return forgiving(ForgivingArgs(each_lane=each_lane(args), output=flat, busy=busy, strict=flags))

    @functools.cached_property
    def far_laps(self) -> int:
        """How often a `while` may go round for scouts and probes, which make no draws.

        They go so far out that an iteration may never meet its tolerance.
        """
        if self.route != "numba" or not any(usage.waits for usage in self.user.capture.usages):
            return ENDLESS
        usual, laps = self.on_examples(), FEWEST_LAPS
        while not np.array_equal(self.on_examples(Bench(laps)), usual, equal_nan=True):
            laps *= 10
        return SPARE_LAPS * laps

    def program_routine(
        self, program: loops.Program, what: str, inputs: list[Blocked], output: Blocked, host: Host
    ) -> Routine:
        assert self.recorded is not None
        # Where a handler runs, the energy may well be finite, though the recorded arithmetic is not.
        what = "finite gradient" if what == "gradient" and self.user.capture.watch != "nothing" else what
        return routine_for(
            program, what, self.recorded.recording.data(self.user.capture), inputs, output, host.scratch
        )

    def bind(
        self,
        inputs: list[Blocked],
        host: Host,
        live: Any,
        output: Blocked | None = None,
        only_strict: bool = False,
    ) -> tuple[Routine, Blocked]:
        """A routine from `inputs`, each (*shape, lane), to an output (*self.shape, lane); and that output.

        `live` is how many lanes matter, per block or in all. What the others get is arbitrary, as it is with
        `only_strict` for lanes that are not strict. The output holds floats, since a function that gives 0
        for one state may give 0.5 for the next.
        """
        shape = (*self.shape, inputs[0].shape[-1])
        output = host.scratch(shape) if output is None else output
        shaped: Any = output.reshape(len(output), *shape)
        return self._routine(inputs, shaped, host, live, only_strict), output

    def explain(self, block: int) -> None:
        """If compiled code failed in this function, let Python raise, with the user's own traceback."""
        for inputs, busy in self._bound:
            if lane := int(busy[block, 0]):
                busy[block, 0] = 0
                self.user.python(*(as_given(np.asarray(array)[block, ..., lane - 1]) for array in inputs))

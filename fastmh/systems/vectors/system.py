"""States that are arrays of numbers, whose energy is a user's function."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.compiler.clone import call_quietly
from fastmh.compiler.compile import ENDLESS, Host, as_given
from fastmh.compiler.verify import require_same_value
from fastmh.core.fields import Fields, Role, lanes_first
from fastmh.core.mover import Mover
from fastmh.core.problem import Problem
from fastmh.core.system import Facts, System, column, energy_error
from fastmh.errors import EnergyError, SlowPathWarning
from fastmh.free_directions import Direction
from fastmh.many_chains import MANY_CHAINS
from fastmh.simd import width
from fastmh.systems.vectors.energy import Energy
from fastmh.systems.vectors.moved import if_moved
from fastmh.systems.vectors.runaway import WRONG_SIGN
from fastmh.systems.vectors.trial import Trial
from fastmh.systems.vectors.wandering import Wandering
from fastmh.systems.vectors.whole_state import WholeState, whole_state
from fastmh.systems.vectors.widths import unresolved_share

# A proposal that rises by this many T is never accepted, whatever its exact energy.
UNREACHABLE = 50


class RecountArgs(Args):
    trial: Trial
    energy: Array


@kernel
def _recount(args: RecountArgs, _: int) -> None:
    """Set the chains' energies from their states."""
    for i in range(args.trial.x.size):
        args.trial.y[i] = args.trial.x[i]
    call(args.trial.evaluate, 0)
    for lane in range(args.energy.size):
        args.energy[lane] = args.trial.energy[lane]


class _Lenient:
    """A `Host` in which no lane is strict."""

    most_laps = ENDLESS  # Its proposals make draws, so no loop is cut short.

    def __init__(self, fields: Fields) -> None:
        self._fields = fields

    def scratch(self, shape: tuple[int, ...], dtype: Any = float) -> Blocked:
        return self._fields.scratch(shape, dtype)

    def strict(self, lanes: int) -> np.ndarray:
        return np.zeros_like(self._fields.strict(lanes))


class Vectors(System):
    """`x` is the states and `y` the proposed ones, packed as `Trial` says.

    `starts` and each of `bookkeeping`, the further arrays of a state, are (1 or chains, *shape).
    """

    name = "vectors"

    def __init__(
        self,
        problem: Problem,
        fields: Fields,
        function: Energy,
        starts: np.ndarray,
        bookkeeping: Sequence[np.ndarray] = (),
    ) -> None:
        super().__init__(problem, fields)
        self.function, self.starts, self.shape, self.size = function, starts, function.shape, function.size
        self.facts = Facts("function", route=self.functions.adopt(function.compiled, self._compare).route)
        self.x = self.packed(fields, "x", Role.STATE, starts.dtype)
        self.y = self.packed(fields, "y", Role.SCRATCH, function.dtype)
        fields.set_by_chain(self.shaped(self.x), starts)
        self.bookkeeping = [
            fields.add(f"bookkeeping{index}", (*part.shape[1:], self.lanes), part.dtype, Role.STATE)
            for index, part in enumerate(bookkeeping)
        ]
        for array, part in zip(self.bookkeeping, bookkeeping, strict=True):
            fields.set_by_chain(array, part)
        self.reads_bookkeeping = function.reads_bookkeeping
        self.further = self.bookkeeping if self.reads_bookkeeping else []  # the energy's other inputs
        # The centres of the wells that a move jumps between, and their widths: each is (well, coordinate).
        self.wells: tuple[np.ndarray, np.ndarray] | None = None
        self.trial = self._trial(fields)
        self.wandering = Wandering(problem, function, starts.reshape(len(starts), -1))
        self.energy[...] = self.recounted()
        self.require_allowed_starts()
        if function.target.blob_shape is not None and not problem.annealing:
            self._measure_blobs()

    def _measure_blobs(self) -> None:
        """Only draws need blobs, so they are an observable, and the moves pay nothing for them."""
        blobs = self.function.target.as_blobs(self.problem.args)
        # If the energy runs as Python, that has been said.
        slow = self.facts.route == "python"
        with warnings.catch_warnings(action="ignore" if slow else None, category=SlowPathWarning):
            routine, self.outputs["blobs"] = self.observe("blobs", blobs, [self.shaped(self.x)])
        self.measure.append(if_moved(routine, self.x, self.fields) if slow else routine)

    def packed(self, fields: Fields, name: str, role: Role, dtype: Any = float) -> Blocked:
        """An array like `x`."""
        return fields.add(name, (-(-self.size * self.lanes // (2 * width())) * 2 * width(),), dtype, role)

    def shaped(self, packed: Any) -> Any:
        """A view of an array like `x` as (block, *shape, lane)."""
        return packed[:, : self.size * self.lanes].reshape(len(packed), *self.shape, self.lanes)

    def lenient_trial(self) -> Trial:
        """For proposals that go where no chain would: an exception in the function gives an energy of NaN."""
        compiled = self.function.compiled
        return self.trial if compiled.recorded and not compiled.defers else self._trial(_Lenient(self.fields))

    def _trial(self, host: Host) -> Trial:
        function = self.function
        evaluate, energy = function.compiled.bind([self.shaped(self.y), *self.further], host, self.live)
        low, high = np.full((2, 1, self.x.shape[1]), [[[-math.inf]], [[math.inf]]])
        self.shaped(low)[...], self.shaped(high)[...] = function.low[..., None], function.high[..., None]
        return Trial(
            x=self.x,
            y=self.y,
            evaluate=evaluate,
            energy=energy.reshape(len(energy), self.lanes),
            bounded=function.bounded,
            low=low[0],
            high=high[0],
            wide=self.wide,
        )

    def whole_state(
        self, mover: Mover, propose: Callable[..., Any], move: Args, far: bool = False
    ) -> Routine:
        """The routine of a move that proposes whole states. `WholeState` describes `propose` and `move`.

        A failure of the energy only rejects a `far` move's proposal.
        """
        args = WholeState(
            acceptance=mover.lenient_acceptance() if far else mover.acceptance,
            trial=self.lenient_trial() if far else self.trial,
            energy=self.energy,
            streams=mover.fields.streams(),
            move=move,
            propose=propose,
        )
        return whole_state(args)

    @property
    def widths(self) -> np.ndarray:
        """(temperature, coordinate): a first guess at how far each coordinate can move on its own."""
        return self.wandering.widths

    def free_directions(self, final: Callable[[], np.ndarray]) -> list[Direction]:
        states = final()
        return self.wandering.directions(states.reshape(*states.shape[:2], -1))

    def doubts(self, final: Callable[[], np.ndarray], ess: float) -> list[str]:
        if not (self.function.bounded and self.wandering.probes and self.x.dtype == float):
            return []
        states = final()[int(self.problem.temperatures.argmin())].reshape(-1, self.size)
        share, bound = unresolved_share(self.function, states, self.problem.temperatures.min())
        # It lies some three deviations out in the energy, and two errors are too much.
        if 3 * share * math.sqrt(ess) < 2:
            return []
        return [
            f"About {share:.0%} of the weight lies nearer to the bound {bound:g} than floats can tell; "
            "sample the logarithm of the distance from it."
        ]

    def runaway(self) -> str | None:
        # Looking at every one of many chains would take longer than their steps.
        rows, places, _ = self.slots.first_chains(MANY_CHAINS)
        states = lanes_first(self.shaped(np.asarray(self.x)))[places].reshape(-1, self.size)
        for row in range(self.problem.shown):
            mine = states[rows // self.slots.chains == row]
            if len(mine) and (message := self.wandering.runaway(mine, row)):
                return message
        return None

    def recounted(self) -> np.ndarray:  # type: ignore[override]
        self.y[...] = self.x
        with np.errstate(divide="ignore"):
            self.run([self.trial.evaluate])
        return np.where(self.slots.live, self.trial.energy, 0.0)

    def _inputs(self, states: np.ndarray, block: int, lane: int) -> tuple[Any, ...]:
        return tuple(column(array, block, lane) for array in (self.shaped(states), *self.further))

    def _compare(self, block: int, lane: int) -> None:
        """Compare the compiled energy with Python's at a chain's state, and at its last proposal.

        The state alone would not do: a chain never visits what compiled code wrongly forbids.
        """
        negligible, user = self.negligible_energy(block, lane), self.function.compiled.user
        ceiling = self.energy[block, lane] + UNREACHABLE / self.beta[block, lane]
        x, y = np.asarray(self.x), np.asarray(self.y)
        for states in (y, x):
            y[block, lane :: self.lanes] = states[block, lane :: self.lanes]
            try:
                self.trial.evaluate(0, block)
            except Exception:
                continue  # no chain is in a state that the function refuses
            inputs = self._inputs(y, block, lane)
            if not self.function.bounded or self.function.allows(np.asarray(inputs[0])[None])[0]:
                require_same_value(user, inputs, self.trial.energy[block, lane], negligible, ceiling)

    def energy_error(self, block: int, lane: int, energy: float, what: str) -> Exception:
        # Python may have an exception for this state, where compiled code has only NaN.
        call_quietly(self.function.compiled.user.python, self._inputs(self.x, block, lane))
        state, hint = self.state_of(block, lane), ""
        if math.isnan(energy) and what != "the start":
            hint = " To reject such states, as a hand-written loop does, pass fastmh.forbid_nan(target)."
        elif energy == -math.inf:
            hint = WRONG_SIGN[self.function.form]
        if energy == -math.inf and what != "the start" and self.wandering.has_overflowed(np.ravel(state)):
            fall = "the chains run off without limit: the energy falls until it is -inf"
            return EnergyError(f"{fall} at {state}, {self.wandering.advice()}", state)
        return energy_error(energy, state, self.slots.chain[block, lane], what, hint)

    def snapshot(self) -> tuple[list[Routine], Blocked]:
        return [], self.shaped(self.x)

    def load_snapshot(self) -> list[Routine]:
        return [_recount(RecountArgs(trial=self.trial, energy=self.energy))]

    def states(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        return lanes_first(self.shaped(np.asarray(arrays["x"])))

    def other_examples(self, inputs: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        states = self.function.near(self.starts[0])
        return [
            tuple(states[(index + shift) % len(states)] for shift in range(len(inputs)))
            for index in range(len(states))
        ]

    def energy_of(self, state: np.ndarray) -> float:
        return np.asarray(call_quietly(self.function.compiled.user.python, (as_given(state),)), float).item()

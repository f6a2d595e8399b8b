"""What a run knows of a model: its states as arrays in blocks, and the routines that measure them."""

import functools
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.compiler.compile import MOST_NODES, Compiled, as_given
from fastmh.compiler.user import args_for
from fastmh.compiler.verify import require_same_value
from fastmh.core.every_block import on_every_block
from fastmh.core.fields import Fields, Role, lanes_first
from fastmh.core.functions import NEGLIGIBLE_ENERGY, NEGLIGIBLE_OBSERVATION, UserFunctions
from fastmh.core.problem import Problem
from fastmh.errors import EnergyError
from fastmh.free_directions import Direction
from fastmh.many_chains import MANY_CHAINS
from fastmh.spin_bits import unpack_spins

# Recording a larger observable than this takes longer than numba's route loses.
OBSERVABLE_NODES = 50_000


@dataclass
class Facts:
    """What results need to know of a system. `About` and `Record` explain each."""

    kind: Literal["function", "finite", "spins", "particles"]
    size: int = 1
    route: str = "built in"
    definitions: dict[str, int] = field(default_factory=dict)  # entries of `DEFINITIONS` for this model alone
    packed_shape: tuple[int, ...] | None = None
    pressure: float | None = None
    symmetric: list[str] = field(default_factory=list)
    conserved: list[str] = field(default_factory=list)
    excitations: dict[str, list[float]] = field(default_factory=dict)
    ground_energy: float | None = None
    varied_starts: bool = False
    picture: dict[str, Any] = field(default_factory=dict)
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # for the summary
    doubts: list[str] = field(default_factory=list)  # for the verdict, however long the run is


class System:
    """One way of storing states. It knows no move.

    A subclass allocates its arrays, fills them with the starts, and sets `facts`. Between any two steps a
    kernel may find `beta` changed, and its STATE and DERIVED arrays exchanged with another slot's.
    """

    name: ClassVar[str]  # a move acts on it through its method `on_<name>`
    facts: Facts
    parts = 1  # the threads that can share one block
    reads_bookkeeping = False  # whether the energy needs more than `states`, so that `energy_of` cannot serve
    keeps_energy = True  # whether `energy` is true after every step, and not only after `update_energy`
    # Gives the energies, (block, lane), from scratch. It is None if no function of the user's decides them.
    recounted: Callable[[], np.ndarray] | None = None

    def __init__(self, problem: Problem, fields: Fields) -> None:
        self.problem, self.fields, self.slots = problem, fields, fields.slots
        self.lanes, self.wide = fields.lanes, fields.lanes > 1
        self.live = self.slots.live.sum(1)  # for each block, the lanes that are not padding
        self.strict = fields.scratch((self.lanes,), np.int64)  # see `Acceptance`
        self.strict[...] = self.slots.shown
        self.beta = fields.add("beta", (self.lanes,))
        fields.set_by_temperature(self.beta, 1 / problem.temperatures)
        self.energy = fields.add("energy", (self.lanes,), role=Role.DERIVED)
        self.swap_energy = self.energy  # E + PV at constant pressure
        self.fault = fields.scratch((2,))  # see `Acceptance`
        self.functions = UserFunctions()
        # A strong reference would keep a finished run's arrays until the next garbage collection.
        self.functions.explainers.append(functools.partial(System._explain_fault, weakref.proxy(self)))
        # These make `energy` and `swap_energy` true, if the moves do not keep them so.
        self.update_energy: list[Routine] = []
        # These run next at each draw, and fill `outputs` (lane last). Neither list may alter the chain.
        self.measure: list[Routine] = []
        self.outputs: dict[str, Blocked] = {"energy": self.energy}

    def run(self, routines: list[Routine], n: int = 0, blocks: Sequence[int] = ()) -> None:
        """Run routines from Python, on these blocks or else on all."""
        reached = np.zeros(1, np.int64)
        try:
            for routine in routines:
                for block in blocks:
                    reached[0] = block
                    routine(n, block)
                if not blocks:
                    on_every_block(routine, self.slots.blocks, n, reached)
        except Exception as error:
            raise self.functions.explain(error, reached.tolist()) from None

    def snapshot(self) -> tuple[list[Routine], Blocked]:
        """Routines that put the states, as users see them, in an array (*shape, lane); and that array."""
        return [], self.fields.arrays["state"]

    def load_snapshot(self) -> list[Routine]:
        """Routines that make the snapshot array each chain's state, with `energy` and DERIVED arrays true.

        They raise ValueError if it holds something that is not a state.
        """
        raise NotImplementedError

    def states(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """The states (block, lane, ...) that the STATE arrays, or copies of them, stand for.

        They are `np.packbits` of the spins if `facts` has a `packed_shape`.
        """
        return lanes_first(np.asarray(arrays["state"]))

    def unpacked_states(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        states, shape = self.states(arrays), self.facts.packed_shape
        return states if shape is None else unpack_spins(states, shape)

    def state_of(self, block: int, lane: int) -> Any:
        """One chain's present state, as users get it."""
        return as_given(self.unpacked_states(self.fields.of_block(block))[0, lane])

    def energy_of(self, state: np.ndarray) -> float:
        """The energy of one state, in plain Python."""
        return float(self.problem.target.energy(state))

    def exact_energies(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """(block, lane): the energies of `states`, from scratch. No chunk of steps may be running."""
        if self.recounted and self.slots.chains >= MANY_CHAINS:
            # Python would take too long, so the states stand in for the chains' own for a moment.
            own = self.fields.with_role(Role.STATE, Role.DERIVED)
            saved = {name: array.copy() for name, array in own.items()}
            try:
                for name in self.fields.with_role(Role.STATE):
                    own[name][...] = arrays[name]
                return np.asarray(self.recounted())
            finally:
                for name, array in own.items():
                    array[...] = saved[name]
        energies, live = np.zeros(self.slots.live.shape), self.slots.live
        energies[live] = [self.energy_of(state) for state in self.unpacked_states(arrays)[live]]
        return energies

    def negligible_energy(self, block: int, lane: int) -> float:
        return NEGLIGIBLE_ENERGY / float(self.beta[block, lane])

    def observe(self, name: str, function: Any, states: list[Blocked]) -> tuple[Routine, Blocked]:
        """A routine that applies a user's observable to snapshots, and its output."""
        real = tuple(column(array, 0, 0) for array in states)
        compiled = Compiled(
            f"observables[{name!r}]",
            function,
            args_for(function, len(states), self.problem.args),
            [real, *self.other_examples(real)],
            self.lanes,
            most_nodes=MOST_NODES if self.problem.card else OBSERVABLE_NODES,
            dtypes=[array.dtype for array in states],
        )
        routine, output = compiled.bind(states, self.fields, self.live, only_strict=self.problem.shown > 0)

        def compare(block: int, lane: int) -> None:
            self.run([routine], blocks=[block])
            inputs = tuple(column(array, block, lane) for array in states)
            require_same_value(compiled.user, inputs, output[block, ..., lane], NEGLIGIBLE_OBSERVATION)

        self.functions.adopt(compiled, compare)
        return routine, output

    def other_examples(self, inputs: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        """More inputs like these real ones, on which to check a compiled observable against Python."""
        return []

    def free_directions(self, final: Callable[[], np.ndarray]) -> list[Direction]:
        """Where chains drift for ever at no cost. `final` gives their states, (temperature, chain, ...)."""
        return []

    def doubts(self, final: Callable[[], np.ndarray], ess: float) -> list[str]:
        """Why a run with so many effective samples is wrong, though nothing in its draws shows that."""
        return self.facts.doubts

    def runaway(self) -> str | None:
        """If a chain at one of the user's temperatures runs off without limit, a message that says so."""
        return None

    def require_allowed_starts(self) -> None:
        """Call this once `energy` is that of the starts."""
        for block, lane in np.argwhere(~np.isfinite(self.energy) & self.slots.live)[:1].tolist():
            raise self.energy_error(block, lane, self.energy[block, lane], "the start")

    def _explain_fault(self, block: int) -> None:
        place, energy = self.fault[block].tolist()
        if place:
            self.fault[block] = 0
            raise self.energy_error(block, int(place) - 1, energy, "the state")

    def energy_error(self, block: int, lane: int, energy: float, what: str) -> Exception:
        """The error for a chain whose state has this energy. A subclass may know more of the cause."""
        return energy_error(energy, self.state_of(block, lane), self.slots.chain[block, lane], what)


def energy_error(
    energy: float, state: Any, chain: int, what: str = "the state", hint: str = ""
) -> EnergyError:
    with np.printoptions(threshold=20):
        where = f"{what} {state} of chain {chain}"
    if energy == math.inf:
        return EnergyError(f"{where} is forbidden: its energy is inf; give a start that is allowed", state)
    return EnergyError(
        f"the energy is {'NaN' if math.isnan(energy) else energy} at {where}. To mark a forbidden state, "
        f"return an energy of np.inf (a log density of -np.inf, a density of 0), or give bounds.{hint}",
        state,
    )


def column(array: np.ndarray, block: int, lane: int) -> Any:
    """One slot's part of a (block, ..., lane) array, as users' functions get it."""
    return as_given(np.asarray(array)[block, ..., lane])

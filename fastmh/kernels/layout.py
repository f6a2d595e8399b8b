"""What the driver knows of a model: arrays split into blocks, and the routines that act on them."""

import enum
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import numpy as np

from fastmh.compiler.applying import Compiled, as_given
from fastmh.compiler.routine import Routine
from fastmh.compiler.table import Blocked
from fastmh.compiler.user import UserFunction, args_for
from fastmh.compiler.verify import require_same_value
from fastmh.kernels.request import Request
from fastmh.kernels.slots import Slots
from fastmh.memory import require_memory
from fastmh.simd import LANES
from fastmh.simd.random import STREAM_WORDS, seed_streams
from fastmh.simd.vector import aligned_zeros

CACHE_LINE = 64
# A block's small arrays share pages that no other block, and so no other thread, writes to.
ARENA_BYTES = 8192

OBSERVABLE_NODES = 50_000
# Gaps between compiled code and Python that do not count. That in an energy is in units of T.
NEGLIGIBLE_ENERGY, NEGLIGIBLE_OBSERVATION = 1e-3, 1e-9
Adopted = TypeVar("Adopted", bound=Any)


class Role(enum.Enum):
    """STATE and DERIVED arrays move between slots in a swap, so their last axis must be the lane."""

    STATE = "defines the state"
    DERIVED = "follows from the state: a cached energy, fields, a cell list"
    OWN = "stays with the slot: random streams, tuned scales, counts"
    SCRATCH = "means nothing between steps, and is not saved"


@dataclass
class Window:
    """What a tuner sees of the steps since it last tuned. Arrays are (temperature, chain, ...)."""

    steps: int
    end: int
    temperatures: np.ndarray
    counts: Mapping[str, np.ndarray]  # each tally's increase
    samples: Mapping[
        str, np.ndarray
    ]  # each watched array, with an axis of evenly spaced steps after the chain

    def acceptance(self, mover: "Mover") -> np.ndarray:
        """The accepted fraction at each temperature."""
        accepted, proposed = (self.counts[f"{mover.key}/{name}"].sum(1) for name in ("accepted", "proposed"))
        return accepted / np.maximum(proposed, 1)


class Tuner:
    """Adapts a move between windows of warm-up. It runs on every rank with the same window.

    All that it remembers must be in `memory`, which is saved with a checkpoint and may be replaced.
    """

    def __init__(self) -> None:
        self.memory: dict[str, np.ndarray] = {}
        self.watch: dict[str, Blocked] = {}  # arrays, lane last, to sample in each window
        self.samples = 16

    def tune(self, window: Window) -> None:
        raise NotImplementedError


@dataclass
class Mover:
    """A move on a layout. Calling `routine` with n makes n steps, the same however they are split."""

    name: str
    key: str
    accepted: Blocked
    proposed: Blocked
    routine: Routine = field(init=False)
    tuner: Tuner | None = None
    # What was tuned, for `info`: plain JSON, with a list over temperatures for each value.
    describe: Callable[[], dict[str, Any]] = dict
    # Further entries for `info`: their names, and the tallies whose totals since warm-up they show.
    counts: dict[str, str] = field(default_factory=dict)


class Layout:
    """The state of every slot, and how to move and measure it.

    A subclass allocates its arrays, fills them with the starts, and appends to `movers`. A kernel may find
    `beta` changed, and its STATE and DERIVED arrays exchanged with another slot's, between any two steps.
    """

    kind: Literal["function", "finite", "spins", "particles"]
    size = 1  # sites or particles
    keeps_states = False  # the default for `keep_states`
    first_round = 64  # steps before the first round of `min_ess`; a power of two
    swap_interval = 4  # steps between swaps, which should cost far less than those steps
    packed_shape: tuple[int, ...] | None = None  # set when `states` gives np.packbits of spins of this shape
    pressure: float | None = None
    reads_bookkeeping = False  # whether the energy needs more than `states`, so that `energy_of` cannot serve
    keeps_energy = True  # whether `energy` is true after every step, and not only at a draw
    # Gives the energies, (block, lane), from scratch. It is None if no function of the user's decides them.
    recounted: Callable[[], np.ndarray] | None = None
    splits_blocks = False  # whether a move spreads one block over threads

    def __init__(self, request: Request, chains: int, lanes: int) -> None:
        require_memory(
            chains * len(request.temperatures) / lanes * ARENA_BYTES, f"chains={chains}", "use fewer"
        )
        self.request, self.lanes, self.slots = request, lanes, Slots(request, chains, lanes)
        self.arrays: dict[str, Blocked] = {}
        self.roles: dict[str, Role] = {}
        self.tallies: dict[str, Blocked] = {}
        self._arena, self._arena_used = np.empty((0, 0), np.uint8), ARENA_BYTES
        self._random_arrays = 0

        self.live = self.slots.live.sum(1)  # per block, the lanes that are not padding
        self.beta = self.allocate("beta", (lanes,), float, Role.OWN)
        self.set_by_temperature(self.beta, 1 / request.temperatures)
        self.energy = self.allocate("energy", (lanes,), float, Role.DERIVED)
        self.swap_energy = self.energy  # E + PV at constant pressure

        self.movers: list[Mover] = []
        # These make `energy` and `swap_energy` true, if the moves do not keep them so.
        self.update_energy: list[Routine] = []
        # These run next at each draw, and fill `outputs` (lane last). Neither list may alter the chain.
        self.measure: list[Routine] = []
        self.outputs: dict[str, Blocked] = {"energy": self.energy}
        # After a kernel fails, each is called with a block, and raises if it knows what happened there.
        self.explainers: list[Callable[[int], None]] = []
        self.functions: list[UserFunction] = []
        # For each compiled function: what compares it with Python, at the state in a block and lane.
        self.audits: list[tuple[UserFunction, Callable[[int, int], None]]] = []
        # By the name of a function: its values on inputs that are the same in every process.
        self.on_examples: dict[str, Callable[[], np.ndarray]] = {}
        self.calls_python = self.calls_numba = False
        self.route = "built in"
        # For the result: see `About` and `Record`.
        self.symmetric: list[str] = []
        self.conserved: list[str] = []
        self.picture: dict[str, Any] = {}
        self.extras: dict[str, np.ndarray] = {}

    def allocate(self, name: str, shape: tuple[int, ...], dtype: Any, role: Role) -> Blocked:
        """Zeros of this shape for every block, each starting on a cache line."""
        if name in self.arrays:
            raise KeyError(f"the layout already has an array {name!r}")
        size = math.prod(shape) * np.dtype(dtype).itemsize
        padded = -(-size // CACHE_LINE) * CACHE_LINE
        if padded > ARENA_BYTES // 2:
            memory = self._aligned(padded + 2 * CACHE_LINE)
        else:
            if self._arena_used + padded > ARENA_BYTES:
                self._arena, self._arena_used = self._aligned(ARENA_BYTES + 2 * CACHE_LINE), 0
            memory = self._arena[:, self._arena_used :]
            self._arena_used += padded
        array = memory[:, :size].view(dtype).reshape(self.slots.blocks, *shape).view(Blocked)
        self.arrays[name], self.roles[name] = array, role
        return array

    def scratch(self, shape: tuple[int, ...], dtype: Any = float) -> Blocked:
        return self.allocate(f"scratch{len(self.arrays)}", shape, dtype, Role.SCRATCH)

    def _aligned(self, size: int) -> np.ndarray:
        total = self.slots.blocks * size
        require_memory(
            total, f"the states of {self.slots.chains} chains", "use fewer chains or a smaller system"
        )
        return aligned_zeros((self.slots.blocks, size), np.uint8)

    def block_seeds(self) -> list[np.random.SeedSequence]:
        """A fresh seed for each block, which depends only on the run's seed and the order of these calls."""
        self._random_arrays += 1
        keys = ((self._random_arrays, int(block)) for block in self.slots.block_numbers)
        return [np.random.SeedSequence(self.request.seed, spawn_key=key) for key in keys]

    def streams(self, name: str, shape: tuple[int, ...] = (), lanes: int = LANES) -> Blocked:
        """Independent random streams, (*shape, 4, lanes) in each block."""
        words = np.array(
            [seed.generate_state(math.prod(shape) * 3 * lanes, np.uint64) for seed in self.block_seeds()]
        )
        streams = self.allocate(name, (*shape, STREAM_WORDS, lanes), np.uint64, Role.OWN)
        streams[...] = seed_streams(words.reshape(-1, *shape, 3, lanes))
        return streams

    def tally(self, name: str, dtype: Any = np.int64, shape: tuple[int, ...] = ()) -> Blocked:
        """A running total per slot, whose increases tuners and results see."""
        self.tallies[name] = self.allocate(name, (*shape, self.lanes), dtype, Role.OWN)
        return self.tallies[name]

    def add_mover(self, name: str) -> Mover:
        """The next move of a step. Name its arrays f"{mover.key}/...", and set its `routine`."""
        key = f"move{sum(name.endswith('/proposed') for name in self.tallies)}"
        self.movers.append(Mover(name, key, self.tally(f"{key}/accepted"), self.tally(f"{key}/proposed")))
        return self.movers[-1]

    def set_by_temperature(self, array: np.ndarray, values: np.ndarray) -> None:
        """Give each lane of `array` its temperature's entry of `values`."""
        array[...] = lanes_last(np.asarray(values)[self.slots.temperature]).reshape(array.shape)

    def set_by_chain(self, array: np.ndarray, values: np.ndarray) -> None:
        """Give each lane of `array` its chain's entry of `values`, or the only entry."""
        array[...] = lanes_last(np.asarray(values)[self.slots.chain % len(values)]).reshape(array.shape)

    def with_role(self, *roles: Role) -> dict[str, Blocked]:
        return {name: array for name, array in self.arrays.items() if self.roles[name] in roles}

    def run(self, routines: list[Routine], n: int = 0, blocks: Sequence[int] = ()) -> None:
        """Run routines from Python, on these blocks or else on all."""
        for routine in routines:
            for block in blocks or range(self.slots.blocks):
                try:
                    routine(n, block)
                except Exception as error:
                    raise self.explain(error, [block]) from None

    def explain(self, error: BaseException, blocks: Any) -> BaseException:
        """The most telling exception for a kernel's failure in one of these blocks."""
        try:
            for block in blocks:
                for explainer in self.explainers:
                    explainer(block)
        except Exception as better:
            return better
        return error

    def snapshot(self) -> tuple[list[Routine], Blocked]:
        """Routines that put the states, as users see them, in an array (*shape, lane); and that array."""
        return [], self.arrays["state"]

    def load_snapshot(self) -> list[Routine]:
        """Routines that make the snapshot array each chain's state, with `energy` and DERIVED arrays true.

        The user's own moves edit a model's state through this. They raise ValueError if it is not a state.
        """
        raise NotImplementedError

    def states(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """The states (block, lane, ...) that the STATE arrays, or copies of them, stand for."""
        return lanes_first(np.asarray(arrays["state"]))

    def observe(self, name: str, function: Any, states: list[Blocked]) -> tuple[Routine, Blocked]:
        """A routine that applies a user's observable to snapshots, and its output."""
        real = tuple(as_given(np.asarray(array)[0, ..., 0]) for array in states)
        examples = [real, *self.other_examples(real)]
        args = args_for(function, len(states), self.request.args)
        name, dtypes = f"observables[{name!r}]", [array.dtype for array in states]
        compiled = Compiled(
            name, function, args, examples, self.lanes, most_nodes=OBSERVABLE_NODES, dtypes=dtypes
        )
        return self.bind_observable(compiled, states)

    def bind_observable(self, compiled: Compiled, states: list[Blocked]) -> tuple[Routine, Blocked]:
        routine, output = compiled.bind(states, self, self.live)

        def compare(block: int, lane: int) -> None:
            self.run([routine], blocks=[block])
            inputs = tuple(column(array, block, lane) for array in states)
            require_same_value(compiled.user, inputs, output[block, ..., lane], NEGLIGIBLE_OBSERVATION)

        self.adopt(compiled, compare)
        return routine, output

    def other_examples(self, inputs: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        """More inputs like these real ones, on which to check a compiled observable against Python."""
        return []

    def adopt(self, compiled: Adopted, compare: Callable[[int, int], None] | None = None) -> Adopted:
        """Take on a user's function: explain its failures, honour its route, and know it in a store.

        `compare` checks it against Python at the state in a block and lane.
        """
        self.explainers.append(compiled.explain)
        self.on_examples[compiled.name] = compiled.on_examples
        if compare and compiled.route != "python":
            self.audits.append((compiled.user, compare))
        self.calls_python |= compiled.route == "python"
        self.calls_numba |= compiled.route == "numba"
        self.functions.append(compiled.user)
        return compiled

    def unpacked_states(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """`states`, with packed spins spelled out."""
        states = self.states(arrays)
        return states if self.packed_shape is None else unpack_spins(states, self.packed_shape)

    def energy_of(self, state: np.ndarray) -> float:
        return float(self.request.target.energy(state))

    def exact_energies(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        """(block, lane): the energies of `states`, from scratch."""
        energies = np.zeros(self.slots.live.shape)
        energies[self.slots.live] = [
            self.energy_of(state) for state in self.unpacked_states(arrays)[self.slots.live]
        ]
        return energies

    def negligible_energy(self, block: int, lane: int) -> float:
        return NEGLIGIBLE_ENERGY / float(self.beta[block, lane])

    def temperature_range(self) -> tuple[float, float]:
        """Where to start and end an annealing. It must be the same on every rank."""
        raise NotImplementedError


def column(array: np.ndarray, block: int, lane: int) -> Any:
    """One slot's part of a (block, ..., lane) array, as users' functions get it."""
    return as_given(np.asarray(array)[block, ..., lane])


def lanes_last(values: np.ndarray) -> np.ndarray:
    """(block, lane, ...) as (block, ..., lane)."""
    return values.transpose(0, *range(2, values.ndim), 1)


def lanes_first(values: np.ndarray) -> np.ndarray:
    """(block, ..., lane) as (block, lane, ...)."""
    return values.transpose(0, -1, *range(1, values.ndim - 1))


def unpack_spins(packed: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Spins of +-1 from `np.packbits` along the last axis, without a second copy of a huge lattice."""
    spins = np.unpackbits(packed, axis=-1, count=math.prod(shape)).view(np.int8)
    spins += spins
    spins -= 1
    return spins.reshape(*packed.shape[:-1], *shape)

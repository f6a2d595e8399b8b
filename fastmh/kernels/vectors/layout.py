"""The layout for a user's function."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmh import moves
from fastmh.compiler.applying import as_given
from fastmh.compiler.cloning import call_quietly
from fastmh.compiler.routine import Routine
from fastmh.compiler.table import Blocked, per_block
from fastmh.compiler.verify import require_same_value
from fastmh.errors import EnergyError
from fastmh.kernels.layout import Layout, Role, column, lanes_first
from fastmh.kernels.request import Request
from fastmh.kernels.vectors.default import add_default_moves
from fastmh.kernels.vectors.energy import Energy, start_states
from fastmh.kernels.vectors.hamiltonian import add_hamiltonian
from fastmh.kernels.vectors.single_site import add_single_site
from fastmh.kernels.vectors.trial import unusable
from fastmh.kernels.vectors.walk import add_walk
from fastmh.kernels.vectors.widths import probe_widths, temperature_range
from fastmh.simd import LANES

# A function that numba calls chain by chain gains nothing from lanes once it reads this much data.
HEAVY_DATA = 2000
# A proposal that rises by this many T is never accepted, whatever its exact energy.
UNREACHABLE = 50


def chains_and_lanes(request: Request, energy: Energy, lanes: int) -> tuple[int, int]:
    compiled, temperatures = energy.compiled, len(request.temperatures)
    data = energy.size + sum(
        np.size(part.value) for part in compiled.user.capture.parts if part.kind == "array"
    )
    slow = compiled.route == "python" or (compiled.route == "numba" and data > HEAVY_DATA)
    chains = request.chains or (
        4 if slow or temperatures >= LANES else LANES if temperatures > 1 else 2 * LANES
    )
    # numba's route is per chain anyway, so few chains do better as a block, and a thread, each.
    few = compiled.route == "numba" and chains * temperatures < 2 * LANES
    return chains, 1 if slow or few else lanes


class VectorLayout(Layout):
    """`x` is the states, flat and padded to a whole number of pairs of vectors; `y` is the proposed ones."""

    kind = "function"
    keeps_states = True
    swap_interval = 16

    def __init__(self, request: Request) -> None:
        starts, self.function, chains, lanes = self._plan(request)
        super().__init__(request, chains, lanes)
        self.starts, self.shape, self.coordinates = starts, self.function.shape, self.function.size
        self.wide, self.route = self.lanes > 1, self.adopt(self.function.compiled, self._compare).route
        self.first_round = 256 if self.route == "python" else 1024

        self.x, self.y = (
            self.packed("x", Role.STATE, starts.dtype),
            self.packed("y", Role.SCRATCH, starts.dtype),
        )
        self.set_by_chain(self.shaped(self.x), starts)
        self.further = self._further_inputs()
        self.trial = self._trial()
        self._start_energies()
        for move in request.moves or ():
            self._add(move)
        if request.moves is None:
            add_default_moves(self)

    def _plan(self, request: Request) -> tuple[np.ndarray, Energy, int, int]:
        """The starts, the energy, the chains and the lanes."""
        starts = start_states(request).astype(float)
        lanes = 1 if request.chains and request.chains * len(request.temperatures) < 3 else LANES
        # Chains in one vector would have to visit the same coordinates.
        if any(getattr(move, "order", None) == "random" for move in request.moves or ()):
            lanes = 1
        function = Energy(request, starts, lanes)
        return starts, function, *chains_and_lanes(request, function, lanes)

    def _further_inputs(self) -> list[Blocked]:
        """Arrays that the energy takes after the state."""
        return []

    def packed(self, name: str, role: Role, dtype: Any = float) -> Blocked:
        """An array like `x`."""
        return self.allocate(
            name, (-(-self.coordinates * self.lanes // (2 * LANES)) * 2 * LANES,), dtype, role
        )

    def shaped(self, packed: Any) -> Any:
        """A view of an array like `x` as (block, *shape, lane)."""
        return packed[:, : self.coordinates * self.lanes].reshape(len(packed), *self.shape, self.lanes)

    def _trial(self) -> dict[str, Any]:
        """The argument of `trial_energy`."""
        evaluate, energy = self.function.compiled.bind([self.shaped(self.y), *self.further], self, self.live)
        low, high = np.full((2, 1, self.x.shape[1]), [[[-math.inf]], [[math.inf]]])
        self.shaped(low)[...], self.shaped(high)[...] = (
            self.function.low[..., None],
            self.function.high[..., None],
        )
        self.explainers.append(self._explain_energy)
        return {
            "y": self.y,
            "evaluate": evaluate,
            "energy": energy.reshape(len(energy), self.lanes),
            "bounded": self.function.bounded,
            "low": low[0],
            "high": high[0],
            "wide": self.wide,
            "live": per_block(self.live),
            "fault": self.scratch((1,), np.int64),
        }

    def _let_python_raise(self, state: Any, block: int, lane: int) -> None:
        """Python may have an exception for this state, where compiled code has only NaN."""
        further = (as_given(np.asarray(array)[block, ..., lane]) for array in self.further)
        call_quietly(self.function.compiled.user.python, (state, *further))

    def _explain_energy(self, block: int) -> None:
        if self.trial["fault"][block, 0]:
            energies = np.asarray(self.trial["energy"])[block, : self.live[block]]
            lane = int(np.argmin(energies > -math.inf))
            state = as_given(np.asarray(self.shaped(self.y))[block, ..., lane])
            self._let_python_raise(state, block, lane)
            raise unusable(energies[lane], state, self.slots.chain[block, lane])

    def _compare(self, block: int, lane: int) -> None:
        """At the last proposal too, since a chain never visits what compiled code wrongly forbids."""
        negligible, user = self.negligible_energy(block, lane), self.function.compiled.user
        ceiling = self.energy[block, lane] + UNREACHABLE / self.beta[block, lane]
        trial = self.shaped(np.asarray(self.y))
        for states in (trial, self.shaped(np.asarray(self.x))):
            trial[block, ..., lane] = states[block, ..., lane]
            inputs = tuple(column(array, block, lane) for array in (trial, *self.further))
            try:
                self.trial["evaluate"](0, block)
            except Exception:
                continue  # no chain is in a state that the function refuses
            if self.function.allows(np.asarray(inputs[0])[None])[0]:
                require_same_value(user, inputs, self.trial["energy"][block, lane], negligible, ceiling)

    def recounted(self) -> np.ndarray:
        self.y[...] = self.x
        with np.errstate(divide="ignore"):
            self.run([self.trial["evaluate"]])
        return np.where(self.slots.live, self.trial["energy"], 0.0)

    def _start_energies(self) -> None:
        self.energy[...] = self.recounted()
        for block, lane in np.argwhere(~np.isfinite(self.energy)):
            chain, energy = self.slots.chain[block, lane], self.energy[block, lane]
            state = as_given(self.starts[chain % len(self.starts)])
            self._let_python_raise(state, block, lane)
            if energy != math.inf:
                raise unusable(energy, state, chain, "the start's energy")
            raise EnergyError(f"the start {state} of chain {chain} is forbidden: its energy is inf", state)

    def _add(self, move: moves.Move) -> None:
        if isinstance(move, moves.RandomWalk):
            add_walk(self, move)
        elif isinstance(move, moves.SingleSite):
            add_single_site(self, move)
        elif isinstance(move, moves.Hamiltonian):
            add_hamiltonian(self, move)
        else:
            raise ValueError(
                f"move={move.name}() needs a lattice model; a function takes RandomWalk, SingleSite, "
                "Hamiltonian, Langevin, Proposal or Local"
            )

    def temperature_range(self) -> tuple[float, float]:
        return temperature_range(self.function, self.starts[0])

    @functools.cached_property
    def widths(self) -> np.ndarray:
        """(temperature, coordinate): a first guess at how far each coordinate can move on its own."""
        temperatures = self.request.temperatures
        widths = probe_widths(self.function, self.starts[0].reshape(-1), temperatures.min())
        return np.sqrt(temperatures / temperatures.min())[:, None] * widths

    def snapshot(self) -> tuple[list[Routine], Blocked]:
        return [], self.shaped(self.x)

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

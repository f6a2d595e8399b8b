"""A few chains beside the run's own, which can be heated and moved at will. None of their draws is kept."""

import dataclasses
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.backend.clock import Clock
from fastmh.backend.threads import Team
from fastmh.core.events import NEVER
from fastmh.errors import SlowPathWarning
from fastmh.free_directions import Direction, reduced
from fastmh.moves.base import Move
from fastmh.parameters import Parameters
from fastmh.run.engine import Engine, Leg
from fastmh.run.measurements import make_recorders
from fastmh.run.ranks import Ranks
from fastmh.run.recorder import item_shape
from fastmh.run.simulation import Simulation
from fastmh.run.states import States, chosen, put_states, take_states

SAMPLES = 32  # in a track
# Scouts leave out an observable that has more values than this.
MOST_VALUES = 2**14


class Stopped(Exception):
    """The scouts' time is up, or a signal has come."""


@dataclass(frozen=True)
class Base:
    """What scouts share with the run that sends them."""

    simulation: Simulation
    observables: Mapping[str, Any]
    keeps_states: bool
    origin: np.ndarray  # a flat state, about which free directions are taken out
    ranks: Ranks  # this process alone, with the run's signals
    clock: Clock


@dataclass(frozen=True)
class Tracks:
    """Where the scouts were during a stretch of steps. Arrays are (scout, sample, number)."""

    values: np.ndarray  # of all that the run records, with the energy first
    states: np.ndarray
    names: list[tuple[str, tuple[int, ...]]]  # of the quantities in `values`, each with its shape
    free: list[Direction]  # the directions that have been taken out of the states
    numbered: bool = False  # whether a state is only a label, as in `Finite`
    parameters: Parameters = dataclasses.field(default_factory=Parameters)

    @property
    def marks(self) -> np.ndarray:
        """What tells wells apart: the values and, for labels, whether each scout was there early on."""
        if not self.numbered:
            return self.values
        early = self.states[:, : self.states.shape[1] // 2, 0]
        return np.append(self.values, (self.states[..., None] == early).any(-1), axis=2)

    @property
    def energy(self) -> np.ndarray:
        return self.values[..., 0]

    @property
    def fall(self) -> np.ndarray:
        """Of the energy, from the first half of a track to the second."""
        early, late = np.array_split(self.energy, 2, axis=1)
        return early.mean(1) - late.mean(1)

    def quantity_at(self, column: int) -> tuple[str, int, tuple[int, ...]]:
        """The quantity that one of the `values` belongs to: its name, its first column and its shape."""
        first = 0
        for name, shape in self.names:
            if column < first + math.prod(shape):
                return name, first, shape
            first += math.prod(shape)
        raise IndexError(column)


class Party:
    """`rows` of `chains` scouts. Each row has its own temperature, and is tuned every `window` steps."""

    def __init__(
        self, base: Base, moves: Sequence[Move], rows: int, chains: int, window: int, temperature: float
    ) -> None:
        main = base.simulation
        problem = dataclasses.replace(
            main.problem.on_one_rank(),
            temperatures=np.full(rows, temperature),
            added=rows,
            tempering=False,
            paired=False,
            purpose=f"{main.problem.purpose} {rows} scouts {window}",
            team=Team(),
            card=None,  # so few chains are quicker on the host
        )
        # The run itself has said which functions are slow.
        with warnings.catch_warnings(action="ignore", category=SlowPathWarning):
            simulation = Simulation(problem, dataclasses.replace(main.plan, moves=moves, chains=chains))
            (self._recorder,) = make_recorders(simulation, base.observables, {}, states_every=1)
        self.system, self.count, self._window = simulation.system, rows * chains, window
        self._slots, self._base, sources = simulation.slots, base, self._recorder.sources
        self._places = self._slots.find(np.arange(self.count))
        self._engine = Engine(simulation, base.ranks, None, [self._recorder], window_of=self._window_of)
        self._engine.pacer.clock = base.clock

        facts = self.system.facts
        # A single spin or particle is not judged, as in the run's own verdict.
        judges_states = base.keeps_states and facts.kind in ("function", "finite")
        unjudged = {*simulation.fields.tallies, *facts.conserved, "energy", *["states"] * (not judges_states)}
        sizes = {name: math.prod(item_shape(source)) for name, source in sources.items()}
        wanted = {name for name in sources if sizes[name] <= MOST_VALUES} | {"states"}
        self._names = [(name, item_shape(sources[name])) for name in ("energy", *sorted(wanted - unjudged))]
        self._buffers = {
            name: np.zeros((self.count, SAMPLES, sizes[name] * (name in wanted)), source.dtype)
            for name, source in sources.items()
        }
        self._offsets = {
            name: np.where(self._slots.live & (name in wanted), self._slots.row * buffer.strides[0], -1)
            for name, buffer in self._buffers.items()
        }

    def _window_of(self, step: int) -> tuple[int, int]:
        start = step - step % self._window
        return start, start + self._window

    def states(self) -> States:
        return {name: array[self._places] for name, array in take_states(self.system).items()}

    def place(self, states: States) -> np.ndarray:
        """Give the scouts these states in turn, and return their energies."""
        put_states(self.system, chosen(states, self._slots.row))
        return np.asarray(self.system.energy)[self._places]

    def walk(self, temperatures: Any, windows: int = 1) -> None:
        """Go on at this temperature, or at one for each row."""
        engine, system = self._engine, self.system
        system.fields.set_by_temperature(
            system.beta, 1 / np.broadcast_to(temperatures, self._slots.temperatures)
        )
        end = engine.step + windows * self._window
        while engine.step < end:
            engine.advance(Leg(end, warmup=NEVER, watch_until=NEVER, owed=0, phase="scouting", end=end))
            if engine.pacer.stop:
                raise Stopped

    def track(self, temperature: float, windows: int) -> Tracks:
        """As `walk`, and say where the scouts went."""
        steps = windows * self._window
        period = -(-steps // SAMPLES)
        self._recorder.aim(self._buffers, self._offsets, self._engine.step, period)
        self.walk(temperature, windows)
        self._recorder.rest()
        seen = {name: buffer[:, : steps // period] for name, buffer in self._buffers.items()}
        main, states = self._base.simulation.system, seen["states"].copy()
        # Scouts that are still high up lie far apart anyway, and looking for directions takes time.
        lower = np.argsort(seen["energy"][:, -1, 0], kind="stable")[: (self.count + 1) // 2]
        if free := main.free_directions(lambda: states[None, lower, -1]):
            # Each track is kept in one piece. A well that a period cut in two would seem to cover the others.
            first, origin = states[:, :1], self._base.origin
            states = seen["states"] = origin + reduced(first - origin, free) + reduced(states - first, free)
        symmetric = self.system.facts.symmetric
        values = [np.abs(seen[name]) if name in symmetric else seen[name] for name, _ in self._names]
        # An observable that is not finite tells no wells apart.
        finite = np.nan_to_num(np.concatenate(values, axis=2, dtype=float), posinf=0.0, neginf=0.0)
        return Tracks(
            finite, states, self._names, free, self.system.facts.kind == "finite", main.problem.parameters
        )

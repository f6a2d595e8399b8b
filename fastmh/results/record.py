"""What a run leaves behind, as plain data. The driver and the store both make one of these."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fastmh.free_directions import Direction
from fastmh.parameters import Parameters
from fastmh.store import joined

# By kind of target and name: the number of a recorded quantity's definition, where that is not 1. Raise it
# when the quantity comes to mean something else, so that a store's old values are never mixed with new ones.
DEFINITIONS: dict[str, dict[str, int]] = {}


@dataclass
class About:
    """The facts of a run. Every field is plain JSON."""

    kind: Literal["function", "finite", "spins", "particles"]
    size: int  # N in the specific heat: sites or particles, 1 for a function
    mode: Literal["single", "scan", "tempering"]
    temperatures: list[float]
    seed: int
    warmup: int
    thin: int
    states_every: int  # the k-th, 2k-th, ... draws keep their state; 0 if none does
    finished: bool
    converged: bool = False
    # Why the run has not converged, in a sentence each.
    doubts: list[str] = field(default_factory=list)
    # Quantities whose sign is arbitrary, judged by their modulus.
    symmetric: list[str] = field(default_factory=list)
    # Quantities that the moves conserve. A constant quantity that is not listed may be a stuck chain.
    conserved: list[str] = field(default_factory=list)
    # How discrete states leave their ground state, as lists of one length: the number of "ways", the gap in
    # "energy", and the most that the "magnetization" or the "states" then jump.
    excitations: dict[str, list[float]] = field(default_factory=dict)
    # Chains that never move are not stuck if they rest at this energy, which no state lies below, or if they
    # came to one state from starts that were not all alike.
    ground_energy: float | None = None
    varied_starts: bool = False
    # The directions in which a function's states drift for ever, because the energy is flat or periodic.
    free: list[Direction] = field(default_factory=list)
    # At constant pressure, E + PV takes the place of E; V is the product of the recorded "box".
    pressure: float | None = None
    # Set when `Record.final` holds spins of this shape as `np.packbits(spins.ravel() > 0)`.
    packed_shape: list[int] | None = None
    # How to draw a state: {"values": "discrete" | "real" | "angle" | "sphere"} for spins.
    picture: dict[str, Any] = field(default_factory=dict)
    # The `DEFINITIONS` of the draws, and the quantities that a later build no longer records as they were.
    definitions: dict[str, int] = field(default_factory=dict)
    retired: list[str] = field(default_factory=list)
    parameters: dict[str, Any] = field(default_factory=dict)  # the fields of `Parameters`, if there are names
    # "compile_seconds", "warmup_seconds", "sampling_seconds", "proposals", "steps", "route", "moves"
    # (a list of dicts, each with "name", "acceptance" by temperature, and what was tuned).
    # After another build, also "retuning_steps", and that build's own info as "earlier".
    info: dict[str, Any] = field(default_factory=dict)


@dataclass
class Record:
    """Arrays always begin with a temperature axis here, even when there is one temperature."""

    about: About
    # "energy", "states" if kept, and the observables: (temperature, chain, draw, ...). Each is a NumPy
    # array or a stored one. Pair observables have one "chain" per pair.
    draws: Mapping[str, Any]
    # The last states, (temperature, chain, ...). Called on first use, because it may be large.
    final: Callable[[], np.ndarray]
    # "acceptance_rate": (temperature, chain). Under tempering, "swap_rate": (temperature - 1,) between
    # neighbours in sorted order, and "round_trips": (chain,). For pictures, "positions": (site, dim) of a
    # lattice, and "<name>.r", the abscissae of the observable <name>. For particles, their "types" if they
    # have any, and "jumps", whether the pressure has a contact term.
    extras: Mapping[str, np.ndarray]
    # Running totals at each draw, (temperature, chain, draw): "<move>/diverged" for each Hamiltonian move.
    # `extras` has, under the same name, the total at the end of warm-up.
    counters: Mapping[str, Any] = field(default_factory=dict)
    # The draws that retired quantities had. They stop early, and nothing is estimated from them.
    retired: Mapping[str, Any] = field(default_factory=dict)
    # The draws of each named parameter. They are parts of "states", and whichever is given makes the other.
    parameters: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.named or self.parameters:
            return
        if self.named.names[0] in self.draws:
            self.parameters = {name: self.draws[name] for name in self.named.names}
            others = {name: each for name, each in self.draws.items() if name not in self.parameters}
            self.draws = others | {"states": joined(self.named, self.parameters)}
        elif "states" in self.draws:
            self.parameters = self.named.split(self.draws["states"])

    @cached_property
    def named(self) -> Parameters:
        return Parameters(**self.about.parameters)

    def by_name(self, names: Iterable[str]) -> dict[str, Any]:
        """The draws of these quantities, with the named parameters in the place of the states."""
        parts = (
            (self.parameters if name == "states" else None) or {name: self.draws[name]} for name in names
        )
        return {name: draws for part in parts for name, draws in part.items()}

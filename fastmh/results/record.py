"""What a run leaves behind, as plain data. The driver and the store both make one of these."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from fastmh.free_directions import Direction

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

"""Going on with a store that another build wrote: other source, another Python, or another device.

Its streams and tuned moves mean nothing here, and its fingerprints cannot be compared. So the functions must
give the values that it holds, and the chains go on from its last states, as users see them.
"""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastmh import store
from fastmh.core.fields import lanes_first
from fastmh.core.slots import Slots
from fastmh.errors import caller_level
from fastmh.results.record import DEFINITIONS, Record
from fastmh.run.buffer import Quantity
from fastmh.run.checkpoints import arrays_in
from fastmh.run.driver import Run
from fastmh.run.function_values import PREFIX
from fastmh.run.recording import SWAP_TALLIES, Inheritance
from fastmh.run.states import besides_snapshot, put_states

# Functions are tried on at most this many of each chain's kept states, or this many bytes of them.
TRIED_STATES, TRIED_BYTES = 32, 2**26

Arrays = Mapping[str, Any]  # each is (temperature, chain, ...)


class Handover:
    """Every rank makes one from the same store."""

    def __init__(self, run: Run, found: store.Stored) -> None:
        assert found.checkpoint and run.store and run.engine.function_values
        self._simulation, self._values = run.engine.simulation, run.engine.function_values
        self._found, self._checkpoint = found, found.checkpoint
        self._same_digest = found.identity.get("target") == run.store.identity["target"]
        self._informed = False  # whether an energy other than 0 has been compared
        self._besides = besides_snapshot(self._simulation.system)
        self._snapshot = self._simulation.system.snapshot()[1]
        self._values.require_same(arrays_in(self._checkpoint.arrays, "0/tuner/"), {})

    def saved(self, name: str) -> np.ndarray:
        """One of the other build's (block, ..., lane) arrays, as (temperature, chain, ...)."""
        arrays, slots = self._checkpoint.arrays, self._simulation.slots
        values = lanes_first(arrays[f"0/layout/{name}"])
        if "0/layout/rows" in arrays:
            rows = arrays["0/layout/rows"]
        else:
            old = Slots(self._simulation.problem.on_one_rank(), slots.chains, values.shape[1])
            rows = np.where(old.live, old.row, -1)
        ordered = values[rows >= 0][np.argsort(rows[rows >= 0])]
        return ordered.reshape(slots.temperatures, slots.chains, *values.shape[2:])

    def _has(self, name: str) -> bool:
        return f"0/layout/{name}" in self._checkpoint.arrays

    def _refusal(self) -> ValueError:
        return ValueError(
            f"store '{self._found.root}' holds a different run: target has changed. "
            "Repeat the original call to resume it, or use another directory"
        )

    def load(
        self, states: np.ndarray, recorded: Arrays, besides: Arrays | None = None, folder: str = ""
    ) -> None:
        """Give the chains these states, and require the functions to give what was `recorded` of them.

        The rest of each state is in `besides`, or else among the checkpoint's arrays in this `folder`.
        """
        system, slots = self._simulation.system, self._simulation.slots
        rest = {name: besides[name] if besides else self.saved(folder + name) for name in self._besides}
        # Where a result has no states, at an added temperature, those of one of the user's stand in.
        mine = {
            name: np.asarray(values)[slots.temperature % len(values), slots.chain]
            for name, values in {"snapshot": states, **rest}.items()
        }
        for name, values in mine.items():
            array = lanes_first(self._besides.get(name, self._snapshot))
            # What no move changes, such as a fixed box, is part of the target.
            fixed = name in system.facts.conserved
            if values.shape != array.shape or (fixed and not np.allclose(values, array, 1e-12, 0)):
                raise self._refusal()
        put_states(system, mine)
        self._values.require_recorded(recorded)
        energies = recorded.get("energy", 0.0)
        self._informed |= bool(np.any(np.isfinite(energies) & (energies != 0)))

    def load_last(self, states: np.ndarray, recorded: Arrays) -> None:
        """As `load`, for the checkpoint's own states, whose values it may hold too. This comes last."""
        kind, labels = self._simulation.system.facts.kind, self._values.labels
        # A system of spins need not keep its energy between draws.
        known = {} if kind == "spins" else {"energy": self.saved("energy")}
        known |= {
            name: self.saved(PREFIX + label) for name, label in labels.items() if self._has(PREFIX + label)
        }
        self.load(states, known | dict(recorded))
        # The energy of hard spheres says nothing of their size. A model's digest is at least of plain data.
        if kind != "function" and not (self._informed or self._same_digest):
            raise self._refusal()

    def take_draws(
        self, record: Record, final: np.ndarray, at_draw: bool, quantities: dict[str, Quantity]
    ) -> Inheritance:
        """Check a sampling run's record, load its last states, and return what the run keeps of it."""
        about, facts = record.about, self._simulation.system.facts
        if (about.kind, about.size, about.pressure) != (facts.kind, facts.size, facts.pressure):
            raise self._refusal()
        draws, now = record.draws["energy"].shape[2], DEFINITIONS.get(about.kind, {}) | facts.definitions
        redefined = {name for name, _ in now.items() ^ about.definitions.items()}
        kept = {*record.draws, *record.parameters} & quantities.keys() - redefined
        checked = {name: record.draws[name] for name in self._values.labels if name in kept}
        for states, draw in self._kept_states(record):
            besides = {name: record.draws[name][:, :, draw] for name in self._besides}
            self.load(states, {name: values[:, :, draw] for name, values in checked.items()}, besides)
        self.load_last(final, {name: values[:, :, -1] for name, values in checked.items() if at_draw})

        # A move's running totals start again with the move, so they are retired too.
        retired = [name for name in self._found.manifest["arrays"] if name not in kept]
        return Inheritance(draws, about.warmup, about.info, retired, self._totals() if draws else {})

    def _kept_states(self, record: Record) -> Iterator[tuple[np.ndarray, int]]:
        """Some of the kept states, from all through the run, and the number of each one's draw."""
        if "states" in record.draws and self._besides.keys() <= record.draws.keys():
            states = record.draws["states"]
            affordable = TRIED_BYTES * states.shape[2] // max(1, 8 * states.size)
            count = min(states.shape[2], TRIED_STATES, affordable)
            for index in np.linspace(0, states.shape[2] - 1, count).astype(int).tolist():
                yield states[:, :, index], (index + 1) * record.about.states_every - 1

    def _totals(self) -> dict[str, np.ndarray]:
        """Each slot's counts over the steps of all the stored draws."""

        def counted(name: str) -> np.ndarray:
            return self.saved(name) - self.saved(f"warm/{name}")

        shown = self._checkpoint.header["run"]["outcomes"][0]
        moves = [f"move{index}/" for index in range(len(shown["moves"]))]
        totals = {key: np.sum([counted(move + key) for move in moves], 0) for key in ("accepted", "proposed")}
        totals |= {name: counted(name) for name in SWAP_TALLIES if self._has(name)}
        if shown["stretch"].get("inherited"):
            earlier = arrays_in(self._checkpoint.arrays, "inherited/")
            totals = {name: total + earlier[name] for name, total in totals.items()}
        return totals


def warn_of_retired(record: Record, inheritance: Inheritance) -> None:
    for name in (name for name in record.draws if name in inheritance.retired):
        warnings.warn(
            f"this build of fastmh does not define {name!r} as the store does. result[{name!r}] keeps its "
            f"{inheritance.draws} draws and gets no more; start another run to record it again",
            stacklevel=caller_level(),
        )

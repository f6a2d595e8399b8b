"""Runs whose states drift along free directions: what is left to judge, and what to say of the rest."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fastmh.free_directions import drifting, reduced
from fastmh.results.estimates import Estimate
from fastmh.results.record import Record
from fastmh.results.series import Mapped, Series, narrow

_MOST_NAMED = 6


class _Internal:
    """A record's states without their free directions, as (temperature, chain, draw, coordinate)."""

    def __init__(self, record: Record) -> None:
        self._record, self._free, states = record, record.about.free, record.draws["states"]
        self._size = math.prod(states.shape[3:])
        pinned = [each["coordinates"][0] for each in self._free if not each["period"]]
        self._kept = np.setdiff1d(np.arange(self._size), pinned)
        self.shape = (*states.shape[:3], max(1, len(self._kept)))

    def __getitem__(self, row: int) -> Series:
        if len(self._kept):
            return Mapped(self._reduce, narrow(self._record.draws["states"], row))
        # Every coordinate is free, so the energy is all that tells one state from another.
        every = self._record.about.states_every
        return np.asarray(narrow(self._record.draws["energy"], row)[:, every - 1 :: every])[..., None]

    def _reduce(self, states: np.ndarray) -> np.ndarray:
        return reduced(states.reshape(*states.shape[:2], self._size), self._free)[..., self._kept]


def without_drift(record: Record, name: str = "states") -> Record:
    """The record with internal coordinates, under this name, in the place of states that drift."""
    if not record.about.free or "states" not in record.draws:
        return record
    draws: dict[str, Any] = {key: each for key, each in record.draws.items() if key != "states"}
    about = replace(record.about, free=[], parameters={})
    return replace(record, about=about, draws=draws | {name: _Internal(record)}, parameters={})


def with_drift(record: Record, name: str, states: Estimate) -> Estimate:
    """The estimate of a quantity. Among the states, a coordinate that drifts has no mean to find."""
    if not record.about.free or not (name == "states" or name in record.parameters):
        return states
    moved = drifting(record.about.free, record.draws["states"].shape[3:])
    moved = moved if name == "states" else record.named.split(moved)[name]
    unknown = {"error": np.inf, "ess": np.nan, "tau": np.inf, "rhat": np.nan}
    fields: Any = {key: np.where(moved, each, getattr(states, key))[()] for key, each in unknown.items()}
    return replace(states, **fields, _drifts=moved)


def drift_notes(record: Record) -> list[str]:
    free = record.about.free
    if not free:
        return []
    shape = record.draws["states"].shape[3:] if "states" in record.draws else record.final().shape[2:]
    places = np.flatnonzero(drifting(free, shape))
    names = [record.named.label("states", shape, int(place)) for place in places[:_MOST_NAMED]]
    listed = ", ".join(names) + (
        f" and {len(places) - len(names):,} more" if len(places) > len(names) else ""
    )
    flat = sum(each["period"] == 0 for each in free)
    periods = sorted({f"{each['period']:.6g}" for each in free if each["period"]})
    causes = [f"does not change along {flat} direction{'s' * (flat > 1)}"] if flat else []
    if flat < len(free):
        causes.append(f"repeats every {' or '.join(periods[:_MOST_NAMED])}" if periods else "repeats")
    return [
        f"Free to drift, and so without a mean (?): {listed}. The energy {' and '.join(causes)}; "
        "the run is judged on the rest."
    ]


def are_directions(free: Any) -> bool:
    """Whether what a store holds is a list of `Direction`."""
    return isinstance(free, list) and all(
        isinstance(each, dict)
        and isinstance(each.get("coordinates"), list)
        and isinstance(each.get("amounts"), list)
        and len(each["coordinates"]) == len(each["amounts"]) > 0
        and all(type(index) is int and index >= 0 for index in each["coordinates"])
        and all(type(amount) is float for amount in each["amounts"])
        and type(each.get("period", "")) in (float, type(None))
        for each in free
    )

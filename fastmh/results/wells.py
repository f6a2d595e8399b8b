"""What scouts found before a run, and whether its chains have been there."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastmh.results.autocorrelation import error_and_ess
from fastmh.results.blocks import reduce_series
from fastmh.results.record import Record
from fastmh.results.series import Mapped, narrow
from fastmh.results.unseen import MISSED


@dataclass(frozen=True)
class Well:
    """A region of states, known by the components of one recorded quantity that set it furthest apart."""

    temperature: float
    name: str
    components: list[int]
    direction: list[float]  # their weights in a sum, which lies from `low` to `high` in the well
    low: float
    high: float
    label: str  # such as "states[0] near 3"
    log_odds: float  # of it against the well that the chains were started in
    energy: float  # the mean that scouts had in that other well


@dataclass(frozen=True)
class Findings:
    """As `info["scouting"]`, every field is plain JSON."""

    attempt: int = 0  # how often the run has begun again
    # The temperatures that a ladder adds to the user's, before they were tuned. None means no ladder.
    added: list[float] | None = None
    # For jumps between wells: their centres and their widths, each as (well, coordinate).
    jumps: list[list[list[float]]] | None = None
    wells: list[Well] = field(default_factory=list)
    next_look: int = 0  # the first step at which a stalled run is scouted again
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, info: dict[str, Any]) -> "Findings | None":
        """None if the run has not been scouted."""
        found = info.get("scouting")
        return found and cls(**found | {"wells": [Well(**each) for each in found["wells"]]})

    @classmethod
    def are_valid(cls, info: dict[str, Any]) -> bool:
        """Whether a store's `info` can be read."""
        try:
            return all(isinstance(note, str) for note in (cls.of(info) or cls()).notes)
        except (TypeError, LookupError):
            return False


def unvisited_wells(record: Record) -> list[Well]:
    """The wells that no draw came from, and that could shift a mean by its error."""
    about, missed = record.about, []
    for well in (Findings.of(about.info) or Findings()).wells:
        if well.temperature not in about.temperatures or well.name not in record.draws:
            continue

        def value_and_visit(draws: np.ndarray, well: Well = well) -> np.ndarray:
            values = draws.reshape(*draws.shape[:2], math.prod(draws.shape[2:]))[..., well.components]
            values = np.einsum(
                "cdk,k->cd", np.abs(values) if well.name in about.symmetric else values, well.direction
            )
            return np.stack([values, (values >= well.low) & (values <= well.high)], axis=-1, dtype=float)

        row = about.temperatures.index(well.temperature)
        blocks = reduce_series(Mapped(value_and_visit, narrow(record.draws[well.name], row)))
        (mean, visits), error = blocks.mean, error_and_ess(blocks)[0][0]
        if visits > 0.5 / blocks.draws:
            continue
        # The chains may since have sunk lower than any scout did.
        sunk = max(0, well.energy - reduce_series(narrow(record.draws["energy"], row)).mean[0])
        weight = math.exp(-np.logaddexp(0, sunk / well.temperature - well.log_odds))
        # The error of a quantity that never changed still allows for a few missed draws.
        if weight * abs((well.low + well.high) / 2 - mean) > error and weight * blocks.draws > MISSED:
            missed.append(well)
    return missed

"""The draws of one stretch with the state that they end in, and the record that they make."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.results.record import About, Record
from fastmh.run.engine import Snapshot
from fastmh.run.pooling import pool
from fastmh.run.ranks import Ranks
from fastmh.run.simulation import Simulation
from fastmh.run.tape import Tape


@dataclass
class Outcome:
    tape: Tape
    snapshot: Snapshot

    @property
    def draws(self) -> int:
        return self.tape.stretch.draws_by(self.snapshot.step)

    @property
    def recorded_steps(self) -> int:
        return self.draws * self.tape.stretch.thin


def _fraction(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.where(whole > 0, part / np.maximum(whole, 1), np.nan)


def make_record(
    simulation: Simulation,
    ranks: Ranks,
    outcome: Outcome,
    draws: Mapping[str, Any],
    facts: dict[str, Any],
    info: dict[str, Any],
) -> Record | None:
    """The record on the leader, and None elsewhere. `facts` are further fields of `About`."""
    snapshot, problem, stretch = outcome.snapshot, simulation.problem, outcome.tape.stretch
    values = {
        name: snapshot.counted(name) for name, tally in simulation.fields.tallies.items() if tally.ndim == 2
    }
    counters = [name for name, each in outcome.tape.series.items() if each.counter]
    values |= {f"warm/{name}": snapshot.arrays[f"warm/{name}"] for name in counters}
    values |= {"beta": snapshot.arrays["beta"]}
    values |= {
        "proposals": sum(snapshot.arrays[f"{mover.fields.prefix}proposed"] for mover in simulation.movers)
    }  # type: ignore[dict-item]
    pooled = pool(simulation.slots, ranks, values, everywhere=False)

    def final() -> np.ndarray:
        return pool(
            simulation.slots, ranks, {"final": simulation.system.states(snapshot.arrays)}, everywhere=False
        ).get("final")  # type: ignore[return-value]

    # Ranks can only gather together, so they cannot wait to be asked.
    gathered = final() if ranks.size > 1 else None
    if not ranks.leads:
        return None

    accepted, proposed = (
        np.array([pooled[f"{mover.fields.prefix}{name}"] for mover in simulation.movers])
        for name in ("accepted", "proposed")
    )
    rates = _fraction(accepted.sum(2), proposed.sum(2))
    moves = [
        move
        | {"acceptance": [None if np.isnan(each) else each for each in rate.tolist()]}
        | {name: pooled[tally].sum(1).tolist() for name, tally in mover.counts.items()}
        for mover, move, rate in zip(simulation.movers, snapshot.moves, rates, strict=True)
    ]
    extras = {
        **simulation.system.facts.extras,
        "acceptance_rate": _fraction(accepted.sum(0), proposed.sum(0)),
    }
    extras |= {name: pooled[f"warm/{name}"] for name in counters}
    if problem.tempering:
        order = np.argsort(problem.temperatures)
        extras["swap_rate"] = _fraction(pooled["swap/swaps"].sum(1), pooled["swap/tries"].sum(1))[order[:-1]]
        extras["round_trips"] = pooled["swap/trips"][order[0]]
    beta = pooled["beta"][:, 0]
    about = About(
        kind=simulation.system.facts.kind,
        size=int(simulation.system.facts.size),
        temperatures=np.where(beta == 1 / problem.temperatures, problem.temperatures, 1 / beta).tolist(),
        seed=problem.seed,
        warmup=min(stretch.warmup, snapshot.step),
        thin=stretch.thin,
        symmetric=simulation.system.facts.symmetric,
        conserved=simulation.system.facts.conserved,
        pressure=simulation.system.facts.pressure,
        packed_shape=None
        if simulation.system.facts.packed_shape is None
        else list(simulation.system.facts.packed_shape),
        picture=simulation.system.facts.picture,
        info={
            **info,
            "steps": snapshot.step,
            "proposals": int(pooled["proposals"].sum()),
            "route": simulation.system.facts.route,
            "moves": moves,
        },
        **facts,
    )
    quantities = {name: array for name, array in draws.items() if name not in counters}
    totals = {name: array for name, array in draws.items() if name in counters}
    return Record(about, quantities, final if gathered is None else lambda: gathered, extras, totals)

"""The draws of one schedule with the state that they end in, and the record that they make."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from fastmh.core.slots import FEWEST_CHAINS
from fastmh.many_chains import MANY_CHAINS
from fastmh.results.record import DEFINITIONS, About, Record
from fastmh.run.buffer import DrawBuffer, Quantity
from fastmh.run.engine import EngineState
from fastmh.run.pool import pool
from fastmh.run.ranks import Ranks
from fastmh.run.schedule import Schedule
from fastmh.run.simulation import Simulation
from fastmh.simd.vector import at_width

SWAP_TALLIES = ("swap/tries", "swap/swaps", "swap/trips")


@dataclass(frozen=True)
class Recording:
    schedule: Schedule
    state: EngineState
    buffer: DrawBuffer | None  # None if the draws are in the store alone

    @property
    def draws(self) -> int:
        return self.schedule.draws_by(self.state.step)

    @property
    def recorded_steps(self) -> int:
        return self.draws * self.schedule.thin

    def gather(self, quantities: dict[str, Quantity], ranks: Ranks) -> dict[str, np.ndarray]:
        """On the leader, the draws as (temperature, chain, draw, ...). The buffer must hold them all."""
        assert self.buffer is not None
        mine = self.buffer.between(0, self.draws)
        gathered = {name: each.gather(mine[name], ranks) for name, each in quantities.items()}
        return {name: values for name, values in gathered.items() if values is not None}


@dataclass(frozen=True)
class Inheritance:
    """What a run keeps of the steps that other builds made. Its own steps count from 0 again."""

    draws: int = 0
    warmup: int = 0
    info: dict[str, Any] = field(default_factory=dict)
    retired: list[str] = field(default_factory=list)  # stored quantities that get no more draws
    # (temperature, chain): "accepted", "proposed" and the swaps' tallies, over the steps of the draws.
    totals: dict[str, np.ndarray] = field(default_factory=dict)

    def described(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "totals"}


def _fraction(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.where(whole > 0, part / np.maximum(whole, 1), np.nan)


def _are_varied(starts: Any) -> bool:
    """Whether the user gave enough different starts for it to mean something if they end in one state."""
    try:
        different = {np.asarray(start, float).tobytes() for start in (starts or [])[: 4 * FEWEST_CHAINS]}
    except (TypeError, ValueError):  # states that are no arrays of numbers
        return False
    return len(different) >= FEWEST_CHAINS


def _pooled_counts(
    simulation: Simulation, ranks: Ranks, state: EngineState, counters: Iterable[str]
) -> dict[str, Any]:
    values = {
        name: state.counted(name) for name, tally in simulation.fields.tallies.items() if tally.ndim == 2
    }
    values |= {name: state.arrays[name] for name in ("beta", *(f"warm/{name}" for name in counters))}
    values["proposals"] = np.sum(
        [state.arrays[f"{mover.fields.prefix}proposed"] for mover in simulation.movers], 0
    )
    return pool(simulation.slots, ranks, values, everywhere=False)


def make_record(
    simulation: Simulation,
    ranks: Ranks,
    recording: Recording,
    inheritance: Inheritance,
    draws: Mapping[str, Any],
    facts: dict[str, Any],
    info: dict[str, Any],
) -> Record | None:
    """The record on the leader, and None elsewhere. `facts` are further fields of `About`, as is `info`."""
    state, schedule, problem, system = (
        recording.state,
        recording.schedule,
        simulation.problem,
        simulation.system,
    )
    counters = [
        name for mover in simulation.movers for name in mover.outputs if name in simulation.fields.tallies
    ]
    pooled, shown = _pooled_counts(simulation, ranks, state, counters), problem.shown

    @at_width(simulation.width)
    def final(chains: int | None = None) -> Any:
        values = {"final": system.states(state.arrays)}
        states = pool(simulation.slots, ranks, values, everywhere=False, chains=chains)
        return states["final"][:shown] if states else None

    # Gather the last states now: it is a collective call, and later only the leader will be running.
    gathered = final() if ranks.size > 1 else None
    if not ranks.leads:
        return None

    accepted, proposed = (
        np.array([pooled[mover.fields.prefix + name][:shown] for mover in simulation.movers])
        for name in ("accepted", "proposed")
    )
    moves: list[dict[str, Any]] = [
        move
        | {"acceptance": [None if np.isnan(each) else each for each in rate.tolist()]}
        | {name: pooled[tally][:shown].sum(1).tolist() for name, tally in mover.counts.items()}
        for mover, move, rate in zip(
            simulation.movers, state.moves, _fraction(accepted.sum(2), proposed.sum(2)), strict=True
        )
    ]
    pooled |= {"accepted": accepted.sum(0), "proposed": proposed.sum(0)}
    if schedule.inherited:
        pooled |= {
            name: pooled[name] + total[: len(pooled[name])] for name, total in inheritance.totals.items()
        }
        # Counts such as divergences speak of the draws, so those of the earlier draws are added.
        for mover, move, old in zip(simulation.movers, moves, inheritance.info["moves"], strict=False):
            move |= {name: np.add(move[name], old.get(name, 0)).tolist() for name in mover.counts}
    extras = {**system.facts.extras, "acceptance_rate": _fraction(pooled["accepted"], pooled["proposed"])}
    extras |= {name: pooled[f"warm/{name}"][:shown] for name in counters}
    if problem.tempering:
        order = np.argsort(problem.temperatures)
        extras["swap_rate"] = _fraction(pooled["swap/swaps"].sum(1), pooled["swap/tries"].sum(1))[order[:-1]]
        extras["round_trips"] = pooled["swap/trips"][order[0]]

    earlier, warmed, beta = inheritance.info, min(schedule.warmup, state.step), pooled["beta"][:, 0]
    temperatures = np.where(beta == 1 / problem.temperatures, problem.temperatures, 1 / beta).tolist()
    info = {
        **info,
        "steps": earlier.get("steps", 0) + state.step,
        "proposals": earlier.get("proposals", 0) + int(pooled["proposals"].sum()),
        "device": problem.card.name if problem.card else "cpu",
        "route": system.facts.route,
        "moves": [
            move
            for move, mover, count in zip(moves, simulation.movers, proposed, strict=True)
            if count.any() or not mover.when_awake
        ],
    }
    if problem.tempering and facts["mode"] != "tempering":
        info["ladder"] = sorted(temperatures)
    if reasons := system.functions.not_recorded:
        info["not_recorded"] = reasons
    if system.functions.in_python:
        info["workers"] = {each.user.name: each.describe() for each in system.functions.in_python}
    if system.facts.notes and not earlier:
        info["notes"] = system.facts.notes
    if earlier:
        info |= {"earlier": earlier, "retuning_steps": warmed if schedule.inherited else 0}
    about = About(
        kind=system.facts.kind,
        size=int(system.facts.size),
        temperatures=temperatures[:shown],
        seed=problem.seed,
        warmup=inheritance.warmup if schedule.inherited else earlier.get("steps", 0) + warmed,
        thin=schedule.thin,
        symmetric=system.facts.symmetric,
        conserved=system.facts.conserved,
        excitations=system.facts.excitations,
        ground_energy=system.facts.ground_energy,
        varied_starts=system.facts.varied_starts or _are_varied(problem.starts),
        free=system.free_directions(
            lambda: final(MANY_CHAINS) if gathered is None else gathered[:, :MANY_CHAINS]
        ),
        pressure=system.facts.pressure,
        packed_shape=None if system.facts.packed_shape is None else list(system.facts.packed_shape),
        picture=system.facts.picture,
        definitions=DEFINITIONS.get(system.facts.kind, {}) | system.facts.definitions,
        retired=inheritance.retired,
        parameters=asdict(problem.parameters) if problem.parameters else {},
        info=info,
        **facts,
    )
    left = dict(draws)
    retired = {name: left.pop(name) for name in inheritance.retired if name in left}
    totals = {name: left.pop(name) for name in counters if name in left}
    return Record(about, left, final if gathered is None else lambda: gathered, extras, totals, retired)

"""`anneal`: cool the chains, and keep the lowest state that any of them sees."""

import contextlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastmh.arguments.problem import make_problem
from fastmh.compiler.fingerprint import fingerprint
from fastmh.core.fields import Role
from fastmh.core.slots import require_slots
from fastmh.ensembles.cooling import LOWEST, Cooling
from fastmh.errors import Interrupted
from fastmh.inputs import seed_from, whole_number
from fastmh.memory import refusing_memory_errors, require_memory, resident
from fastmh.plan.choose import simulation_for
from fastmh.run.agreement import require_same_call
from fastmh.run.clock import Clock
from fastmh.run.engine import Engine, Snapshot
from fastmh.run.footprint import require_room_for_states, require_room_to_run
from fastmh.run.identity import describe_call
from fastmh.run.pooling import pool
from fastmh.run.progress import Progress
from fastmh.run.ranks import Ranks, ranks_of
from fastmh.run.simulation import Simulation
from fastmh.targets import require_no_underflow
from fastmh.temperatures import temperature_array

DEFAULT_STEPS = 1000
# Moves are tuned all the way down, in about this many windows.
WINDOWS, SHORTEST_WINDOW = 200, 8


@dataclass
class Annealed:
    """What `anneal` found.

    Attributes
    ----------
    best_state, best_energy
        The lowest state that any chain was in after any step, and its energy, recomputed from scratch.
    final, energy : ndarray
        Each chain's last state and its energy.
    temperature : ndarray
        The temperature of each step.
    seed : int
        Repeats the run when given as `rng`.
    """

    best_state: Any = field(repr=False)
    best_energy: float
    final: np.ndarray = field(repr=False)
    energy: np.ndarray = field(repr=False)
    temperature: np.ndarray = field(repr=False)
    seed: int


def anneal(
    target: Any,
    start: Any = None,
    *,
    temperature: Any = None,
    steps: int = DEFAULT_STEPS,
    chains: int | None = None,
    starts: Any = None,
    args: Any = (),
    bounds: Any = None,
    move: Any = None,
    acceptance: str = "metropolis",
    threads: int | None = None,
    comm: Any = None,
    progress: bool | None = None,
    rng: Any = None,
) -> Annealed:
    """Look for the lowest energy by simulated annealing.

    Parameters
    ----------
    target, start, starts, chains, args, bounds, move, acceptance, threads, comm, progress, rng
        As for `sample`.
    temperature : (hot, cold), array or None
        The ends of a geometric schedule, or one temperature per step. None chooses the ends from the target.
    steps : int
        Steps per chain. An array of temperatures sets this.

    Returns
    -------
    Annealed

    Examples
    --------
    >>> found = anneal(lambda x: (x**2 - 1) ** 2 + 0.3 * x, start=1.0, rng=1)
    >>> round(float(found.best_state), 2)
    -1.04
    """
    with ranks_of(comm) as ranks, refusing_memory_errors("use fewer chains or steps, or a smaller system"):
        schedule = None if temperature is None else temperature_array(temperature)
        steps = _steps(whole_number("steps", steps), schedule)
        seed = ranks.broadcast(seed_from(rng))
        threads = ranks.default_threads() if threads is None else threads
        problem = make_problem(
            target, start, starts=starts, chains=chains, args=args, move=move, acceptance=acceptance,
            threads=threads, temperatures=np.ones(1) if schedule is None else schedule[:1], seed=seed,
            bounds=bounds, annealing=True, rank=ranks.rank, ranks=ranks.size,
        )  # fmt: skip
        require_slots(problem)
        resident_before = resident()
        simulation = simulation_for(problem)
        if ranks.size > 1:
            given = {"temperature": fingerprint(schedule), "steps": steps}
            require_same_call(ranks, simulation, describe_call(simulation, None, {}, {}) | given)
        schedule = (
            np.array(simulation.plan.temperature_range(simulation.system)) if schedule is None else schedule
        )
        schedule = schedule if len(schedule) > 2 else np.geomspace(schedule[0], schedule[-1], steps)
        # A function's low state that was seen while hot is far from the bottom of its well, so the
        # chains go back to theirs halfway down our own schedule.
        polishes = temperature is None and simulation.plan.polishes
        cooling = Cooling(simulation.system, schedule, returns_at=steps // 2 if polishes else 0)
        width = max(SHORTEST_WINDOW, steps // WINDOWS)
        engine = Engine(
            simulation, ranks, [cooling], [], lambda step: (step - step % width, step - step % width + width)
        )
        if not ranks.first(simulation.slots.busy_ranks):
            return None  # type: ignore[return-value]
        require_room_to_run(simulation, resident_before, copies=1)
        require_room_for_states(simulation, ranks, everything=True)
        if simulation.system.facts.packed_shape is not None:
            spins = 2 * simulation.slots.live.size * simulation.system.facts.size
            require_memory(spins, "the last and lowest states, at a byte a spin,", "use fewer chains")
        found = _cool(engine, ranks, cooling, schedule, progress)
        if found is not None:
            require_no_underflow(target, np.array([found.best_energy]))
        return found  # type: ignore[return-value]


def _cool(
    engine: Engine, ranks: Ranks, cooling: Cooling, schedule: np.ndarray, progress: bool | None
) -> Annealed | None:
    steps = len(schedule)
    with (
        contextlib.closing(Progress(progress if ranks.leads else False)) as bar,
        engine.pacer.running(Clock()),
    ):
        while engine.step < steps and not engine.pacer.stop:
            engine.advance(
                cooling.returns_at if engine.step < cooling.returns_at else steps, steps, steps - 1
            )
            if engine.step == cooling.returns_at and not engine.pacer.stop:
                cooling.return_to_lowest()
            bar.show("annealing", engine.step, steps)
    found = _found(engine.simulation, ranks, engine.snapshot(), schedule)
    if engine.pacer.stop:
        raise Interrupted("interrupted; the lowest state so far is in this exception's .result", found)
    return found


def _steps(steps: int, schedule: np.ndarray | None) -> int:
    if schedule is not None and len(schedule) > 2:
        if steps not in (DEFAULT_STEPS, len(schedule)):
            raise ValueError(
                f"temperature has {len(schedule)} values, but steps={steps}; give one for each step"
            )
        return len(schedule)
    if schedule is not None and schedule[0] < schedule[-1]:
        raise ValueError(f"temperature={tuple(schedule.tolist())} must be (hot, cold), the hotter first")
    require_memory(24 * steps, f"the schedule of steps={steps}", "use fewer steps")
    return steps


def _found(simulation: Simulation, ranks: Ranks, snapshot: Snapshot, schedule: np.ndarray) -> Annealed | None:
    values = {}
    for label, prefix in (("final", ""), ("lowest", LOWEST)):
        arrays = {name: snapshot.arrays[prefix + name] for name in simulation.fields.with_role(Role.STATE)}
        values[label], values[f"{label} energy"] = (
            simulation.system.unpacked_states(arrays),
            simulation.system.exact_energies(arrays),
        )
    pooled = {
        name: array[0] for name, array in pool(simulation.slots, ranks, values, everywhere=False).items()
    }
    if not ranks.leads:
        return None
    best = int(np.argmin(pooled["lowest energy"]))
    best_state = pooled["lowest"][best]
    return Annealed(
        best_state,
        float(pooled["lowest energy"][best])
        if simulation.system.reads_bookkeeping
        else simulation.system.energy_of(best_state),
        pooled["final"],
        pooled["final energy"],
        schedule[: snapshot.step],
        simulation.problem.seed,
    )

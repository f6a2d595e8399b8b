"""`anneal`: cool the chains, and keep the lowest state that any of them sees."""

import functools
import os
from typing import Any

import numpy as np

from fastmh.arguments.call import Call
from fastmh.arguments.comm import ranks_of
from fastmh.arguments.device import card_for
from fastmh.arguments.length import seconds_from
from fastmh.arguments.names import naming_errors
from fastmh.compiler.fingerprint import fingerprint
from fastmh.ensembles.cooling import Cooling
from fastmh.inputs import whole_number
from fastmh.memory import refusing_memory_errors, require_memory
from fastmh.results.annealed import Annealed
from fastmh.run.annealing import Annealing, window_around
from fastmh.run.driver import drive
from fastmh.run.engine import Engine
from fastmh.run.function_values import FunctionValues
from fastmh.targets import require_no_underflow
from fastmh.temperatures import temperature_array

DEFAULT_STEPS = 1000


def anneal(
    target: Any,
    start: Any = None,
    *,
    temperature: Any = None,
    steps: int = DEFAULT_STEPS,
    max_seconds: float | None = None,
    chains: int | None = None,
    starts: Any = None,
    args: Any = (),
    bounds: Any = None,
    move: Any = None,
    acceptance: str = "metropolis",
    store: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    comm: Any = None,
    device: str = "cpu",
    progress: bool | None = None,
    rng: Any = None,
) -> Annealed:
    """Look for the lowest energy by simulated annealing.

    Parameters
    ----------
    target, start, starts, chains, args, bounds, move, acceptance, threads, comm, device, progress, rng
        As for `sample`.
    temperature : (hot, cold), array or None
        The ends of a geometric schedule, or one temperature per step. None chooses the ends from the target.
    steps : int
        Steps per chain. An array of temperatures sets this.
    max_seconds : float
        Stop after this long, not counting set-up and compiling, and return the lowest state so far. The
        schedule is not shortened to fit.
    store : path
        A directory that receives checkpoints. The same call resumes, or returns the finished result.

    Returns
    -------
    Annealed

    Examples
    --------
    >>> found = anneal(lambda x: (x**2 - 1) ** 2 + 0.3 * x, start=1.0, rng=1)
    >>> round(float(found.best_state), 2)
    -1.04
    """
    with (
        ranks_of(comm) as ranks,
        card_for(device, ranks) as card,
        refusing_memory_errors("use fewer chains or steps, or a smaller system"),
        naming_errors(start, starts),
    ):
        given = None if temperature is None else temperature_array(temperature)
        steps, seconds = _steps(whole_number("steps", steps), given), seconds_from(max_seconds)
        call = Call(ranks, store, rng, fingerprint(given))
        simulation = call.simulation(
            target, start, threads, starts=starts, chains=chains, args=args, bounds=bounds, move=move,
            acceptance=acceptance, temperatures=np.ones(1) if given is None else given[:1], annealing=True,
            card=card,
        )  # fmt: skip
        plan, system = simulation.plan, simulation.system

        schedule = call.inherited_temperatures if call.inherited.get("steps") == steps else None
        if schedule is None:
            ends = np.array(plan.temperature_range(system)) if given is None else given
            schedule = ends if len(ends) > 2 else np.geomspace(ends[0], ends[-1], steps)
        cooling = Cooling(system, schedule, returns_at=steps // 2 if given is None and plan.polishes else 0)
        checks = FunctionValues(simulation) if call.path else None
        windows = functools.partial(window_around, steps=steps)
        engine = Engine(simulation, ranks, checks, [cooling], window_of=windows)

        if not (run := call.run(engine, progress, {"steps": steps})):
            return None  # type: ignore[return-value]
        call.require_room(simulation, copies=1)
        if system.facts.packed_shape is not None:
            spins = 2 * simulation.slots.live.size * system.facts.size
            require_memory(spins, "the last and lowest states, at a byte a spin,", "use fewer chains")
        found = drive(run, lambda: Annealing(run, cooling, schedule), seconds)
        if found is not None:
            require_no_underflow(target, np.array([found.best_energy]))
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

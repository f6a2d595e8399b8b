"""`sample`: check the arguments, assemble the run, and return its result."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fastmh import temperatures
from fastmh.arguments.problem import make_problem
from fastmh.backend.machine import compile_seconds
from fastmh.core.events import Event
from fastmh.core.slots import require_slots
from fastmh.ensembles.exchange import swap_event
from fastmh.ensembles.ladder import LadderTuner
from fastmh.inputs import seed_from, whole_number
from fastmh.memory import refusing_memory_errors, resident
from fastmh.plan.choose import simulation_for
from fastmh.results.result import Result
from fastmh.run.agreement import require_same_call
from fastmh.run.archive import Archive
from fastmh.run.driver import Driver
from fastmh.run.engine import Engine
from fastmh.run.footprint import FEWER_DRAWS, require_room_for_states, require_room_to_run
from fastmh.run.identity import describe_call, stored_call
from fastmh.run.length import MOST_STEPS, Length
from fastmh.run.ranks import Ranks, ranks_of
from fastmh.run.rounds import Rounds, Stretch
from fastmh.run.simulation import Simulation
from fastmh.run.tape import draw_bytes, list_series
from fastmh.run.tracks import Track, tracks
from fastmh.targets import require_no_underflow

RESERVED_NAMES = ("states", "energy", "specific_heat", "susceptibility", "binder")


def sample(
    target: Any,
    start: Any = None,
    *,
    starts: Any = None,
    temperature: Any = 1.0,
    args: Any = (),
    bounds: Any = None,
    draws: int | None = None,
    thin: int | None = None,
    warmup: int | None = None,
    min_ess: float | None = None,
    max_seconds: float | None = None,
    chains: int | None = None,
    move: Any = None,
    acceptance: str = "metropolis",
    observables: Mapping[str, Callable[..., Any]] | None = None,
    pair_observables: Mapping[str, Callable[..., Any]] | None = None,
    keep_states: bool | int | None = None,
    store: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    comm: Any = None,
    progress: bool | None = None,
    rng: Any = None,
) -> Result | Any:
    """Sample exp(-E/T), with Boltzmann's constant 1.

    Parameters
    ----------
    target : callable or model
        An energy ``f(x, *args)``, `from_log_density(f)`, `from_density(f)`, or one of `fastmh.models`.
        An energy of ``np.inf`` marks a forbidden state.
    start, starts : array_like
        One state for all chains, or one per chain, such as a DataFrame's rows. Models have a default.
    temperature : float, sequence or Tempering
        A sequence gives an independent run at each temperature.
    args : tuple or list
        Passed to the target, and to any other function of yours that has further required parameters.
        A list is unpacked, as in emcee, if only that fits the function, and refused if it fits both ways.
    bounds : (low, high), list of pairs, or scipy.optimize.Bounds
        Each side is a number or one per coordinate, and None is no bound. States outside are forbidden.
    draws, thin : int
        Record `draws` times per chain, each after `thin` more steps (default 1).
    warmup : int
        Steps that are run first and discarded; only then are moves tuned. The default with `draws` is a
        quarter of the run, and at least 1000.
    min_ess : float
        Instead of `draws`: run longer and longer rounds until all that is recorded has this effective
        sample size and an R-hat below 1.01. With neither, it is 1000, and `max_seconds` is 60.
    max_seconds : float
        Stop after this long, not counting set-up and compiling, and return what there is. Without a store,
        the warm-up is cut short if it would leave no time for draws.
    chains : int
        The default is at least 4, and depends on the target but not on the machine.
    move : move or list of moves
        From `fastmh.moves`. A list is applied in turn. The default picks one that suits the target.
    acceptance : {"metropolis", "barker"}
        min(1, r), or r/(1 + r), which is also called "boltzmann" and "glauber".
    observables, pair_observables : dict
        Functions ``f(state)``, and ``f(a, b)`` of chains (0, 1), (2, 3), ..., to record at every draw.
    keep_states : bool or int
        Whether to record states, or k for every k-th draw. Lattices and particles default to False.
    store : path
        A directory that receives draws and checkpoints. The same call resumes; more `draws` extend.
        SIGTERM writes a checkpoint before it takes effect.
    threads : int
        Threads in this process. The default is numba's count.
    comm : mpi4py communicator
        Spreads the chains over its ranks. Rank 0 gets the result, and the others None.
    progress : bool
        By default a bar appears after two seconds, in a terminal or notebook.
    rng : int, SeedSequence or Generator
        The same seed gives the same bits, whatever `threads`, `comm`, `store` and interruptions were.

    Returns
    -------
    Result

    Raises
    ------
    EnergyError
        If an energy is NaN or -inf, the start is forbidden, or compiled code proves to differ from Python.
    Interrupted
        On Ctrl-C. Its ``result`` holds the draws so far.

    Examples
    --------
    >>> result = sample(lambda x: 0.5 * x**2, start=0.0, temperature=4.0, min_ess=100_000, rng=1)
    >>> round(float(result.states.std()), 1)
    2.0
    """
    with ranks_of(comm) as ranks, refusing_memory_errors(FEWER_DRAWS):
        length, compiled = Length.parse(draws, min_ess, thin, warmup, max_seconds), compile_seconds()
        length.seconds = -ranks.greatest([-length.seconds])[0]
        values, mode = temperatures.parse(temperature)
        observables, pairs = _observables(observables, pair_observables)
        path = None if store is None else _store_path(store)
        stored = stored_call(path) if ranks.leads else {}
        seed = int(stored["rng"]) if rng is None and str(stored.get("rng")).isdecimal() else seed_from(rng)
        stored, seed = ranks.broadcast((stored, seed))

        threads = ranks.default_threads() if threads is None else threads
        problem = make_problem(
            target, start, starts=starts, chains=chains, args=args, move=move, acceptance=acceptance,
            threads=threads, temperatures=values, seed=seed, bounds=bounds, tempering=mode == "tempering",
            paired=bool(pairs), rank=ranks.rank, ranks=ranks.size,
            observables=[(f, 1) for f in observables.values()] + [(f, 2) for f in pairs.values()],
        )  # fmt: skip
        if pairs and (problem.chains or 0) % 2:
            raise ValueError(f"pair_observables need an even number of chains, not {problem.chains}")
        require_slots(problem)
        resident_before = resident()
        simulation = simulation_for(problem)
        states_every = _states_every(simulation.plan.keeps_states if keep_states is None else keep_states)
        if states_every * length.thin > MOST_STEPS:
            raise ValueError(f"keep_states={keep_states} and thin={thin} put states over 2**60 steps apart")
        recorded = tracks(simulation, observables, pairs, states_every)
        engine = _engine(simulation, ranks, recorded, temperature)
        series, archive = list_series(simulation, recorded), None
        warmup = length.warmup_or(stored.get("warmup"))

        if path is not None or ranks.size > 1:
            identity = describe_call(simulation, temperature, observables, pairs)
            identity.update(thin=length.thin, warmup=warmup, min_ess=length.min_ess, keep_states=states_every)
            where = path and os.path.normpath(path)
            require_same_call(ranks, simulation, {**identity, "draws": length.draws, "store": where})
            archive = None if path is None else Archive(path, identity, simulation.slots, series, ranks)
        if not ranks.first(simulation.slots.busy_ranks, stored=path is not None):
            return None
        held, each = 0 if path else length.draws or 0, draw_bytes(series, len(values)) // ranks.size
        # Rounds keep the state that the last one ended in.
        require_room_to_run(simulation, resident_before, held, each, copies=length.draws is None)
        require_room_for_states(simulation, ranks, everything=path is not None)
        facts = {"mode": mode, "states_every": states_every}
        driver = Driver(
            engine, ranks, recorded, series, archive, facts, compile_seconds() - compiled, progress
        )
        result = _run(driver, length, warmup)
        if result is not None:
            require_no_underflow(target, result.energy)
        return result


def _engine(simulation: Simulation, ranks: Ranks, recorded: list[Track], temperature: Any) -> Engine:
    events: list[Event] = [track.recorder for track in recorded]
    if not simulation.problem.tempering:
        return Engine(simulation, ranks, events, [])
    return Engine(
        simulation,
        ranks,
        [swap_event(simulation.system, simulation.plan.swap_interval), *events],
        [LadderTuner(simulation.system)] if temperature.tuned else [],
    )


def _run(driver: Driver, length: Length, warmup: int | None) -> Result | None:
    if length.min_ess is not None:
        simulation = driver.engine.simulation
        size = draw_bytes(driver.series, simulation.slots.temperatures)
        rounds = Rounds(
            length.min_ess, length.thin, simulation.slots.chains, size, simulation.plan.first_round
        )
        return driver.run(rounds.first(warmup), rounds, length.seconds, length.warmup is not None)
    stretch = Stretch(warmup or 0, length.thin, length.draws or 0)
    return driver.run(stretch, None, length.seconds, length.warmup is not None)


def _store_path(store: Any) -> Path:
    if not isinstance(store, str | os.PathLike) or not os.fspath(store):
        raise ValueError(f"store={store!r} must be the path of a directory")
    return Path(store).expanduser().absolute()


def _observables(single: Any, paired: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    taken = set(RESERVED_NAMES)
    for argument, given in (("observables", single), ("pair_observables", paired)):
        if given is not None and not isinstance(given, Mapping):
            raise ValueError(f"{argument}={given!r} must be a dict of names and functions")
        for name, function in (given or {}).items():
            if not isinstance(name, str) or name in taken:
                raise ValueError(
                    f"{argument} has the name {name!r}; names must be strings that are not in use"
                )
            if not callable(function):
                raise ValueError(f"{argument}[{name!r}] is {function!r}, and must be a function")
            taken.add(name)
    return dict(single or {}), dict(paired or {})


def _states_every(keep_states: Any) -> int:
    if isinstance(keep_states, bool | np.bool_):
        return int(keep_states)
    return whole_number("keep_states", keep_states, 0)

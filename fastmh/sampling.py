"""`sample`: check the arguments, assemble the run, and return its result."""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from fastmh import temperatures
from fastmh.arguments.call import Call
from fastmh.arguments.comm import ranks_of
from fastmh.arguments.device import card_for
from fastmh.arguments.length import Length
from fastmh.arguments.names import RESERVED_NAMES, naming_errors, of_arrays
from fastmh.backend.cuda.card import Card
from fastmh.backend.machine import compile_seconds
from fastmh.core.events import Event
from fastmh.ensembles.exchange import swap_event
from fastmh.ensembles.ladder import LadderTuner
from fastmh.inputs import whole_number
from fastmh.many_chains import MANY_CHAINS
from fastmh.memory import refusing_memory_errors
from fastmh.results.result import Result
from fastmh.run.buffer import FEWER_DRAWS, draw_bytes, list_quantities
from fastmh.run.engine import Engine
from fastmh.run.function_values import FunctionValues
from fastmh.run.measurements import make_recorders
from fastmh.run.ranks import Ranks
from fastmh.run.sampling import Goal, Sampler
from fastmh.run.schedule import MOST_STEPS, Rounds, Schedule
from fastmh.run.short_rounds import ShortRounds
from fastmh.run.states import chosen, put_states
from fastmh.scouting.guide import Attempt, Restart, Scouting


def sample(
    target: Any,
    start: Any = None,
    *,
    starts: Any = None,
    temperature: Any = 1.0,
    args: Any = (),
    bounds: Any = None,
    names: Any = None,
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
    device: str = "cpu",
    progress: bool | None = None,
    rng: Any = None,
) -> Result | Any:
    """Sample exp(-E/T), with Boltzmann's constant 1.

    Parameters
    ----------
    target : callable or model
        An energy ``f(x, *args)``, `from_log_density(f)`, `from_density(f)`, or one of `fastmh.models`.
        An energy of ``np.inf`` marks a forbidden state. If the function returns a tuple, the entries
        after the first are recorded as ``"blobs"``.
    start, starts : array_like or dict
        One state for all chains, or one per chain, such as a DataFrame's rows. Models have a default.
        If a state is a dict of numbers and arrays, your functions get such dicts, and results use its keys.
    temperature : float, sequence or Tempering
        A sequence gives an independent run at each temperature.
    args : tuple or list
        Passed to the target, and to any other function of yours that has further required parameters.
        A list is unpacked, as in emcee, if only that fits the function, and refused if it fits both ways.
    bounds : (low, high), list of pairs, scipy.optimize.Bounds, or a dict of these by name
        Each side is a number or one per coordinate, and None is no bound. States outside are forbidden.
    names : list of str
        A name for each coordinate of an array, for results to use. The function still gets the array.
    draws, thin : int
        Record `draws` times per chain, each after `thin` more steps (default 1).
    warmup : int
        Steps that are run first and discarded; only then are moves tuned. The default with `draws` is a
        quarter of the run, and at least 1000. Unless it is 0, scouts first look for other wells.
    min_ess : float
        Instead of `draws`: run longer and longer rounds until all that is recorded has this effective
        sample size and an R-hat below 1.01. With neither, it is 1000, and `max_seconds` is 60.
        A thousand chains or more may each be short, and must instead have forgotten their starts.
    max_seconds : float
        Stop after this long, not counting set-up and compiling, and return what there is. The warm-up is cut
        short if it would leave no time for draws, unless it was given and there is a store.
    chains : int
        The default is at least 4, and depends on the target but not on the machine.
    move : move or list of moves
        From `fastmh.moves`. A list is applied in turn. The default picks one that suits the target,
        and tempers the run where scouts find several wells.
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
    device : str
        "cpu", or "cuda" or "cuda:1" for an NVIDIA GPU. What cannot run there is refused.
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
    ValueError
        If the chains run off without limit.
    Interrupted
        On Ctrl-C. Its ``result`` holds the draws so far.

    Examples
    --------
    >>> result = sample(lambda x: 0.5 * x**2, start=0.0, temperature=4.0, min_ess=100_000, rng=1)
    >>> round(float(result.states.std()), 1)
    2.0
    """

    def attempt(ranks: Ranks, card: Card | None, earlier: Attempt | None) -> Result | None:
        nonlocal starts, bounds, names
        # The arguments are read again if the run begins again, and an iterator can be read only once.
        starts, bounds, names = (
            list(each) if isinstance(each, Iterator) else each for each in (starts, bounds, names)
        )
        length, compiled = Length.parse(draws, min_ess, thin, warmup, max_seconds), compile_seconds()
        values, mode = temperatures.parse(temperature)
        single, pairs = _observables(observables, pair_observables)
        seed = earlier.seed if earlier else rng
        call = Call(ranks, store, seed, repr(temperature) if mode == "tempering" else values.tolist())
        inherited, findings = (
            call.inherited_temperatures,
            earlier.findings if earlier else call.stored.findings,
        )
        simulation = call.simulation(
            target, start, threads, findings, starts=starts, chains=chains, args=args, bounds=bounds,
            move=move, acceptance=acceptance, temperatures=values if inherited is None else inherited,
            tempering=mode == "tempering", paired=bool(pairs), names=names, card=card,
            observables=[(f, 1) for f in single.values()] + [(f, 2) for f in pairs.values()],
        )  # fmt: skip
        plan, system, problem = simulation.plan, simulation.system, simulation.problem
        single, pairs = of_arrays(single, problem.parameters, 1), of_arrays(pairs, problem.parameters, 2)
        if earlier:
            put_states(system, chosen(earlier.starts, simulation.slots.chain))

        default = call.inherited.get("keep_states", plan.keeps_states)
        states_every = _states_every(default if keep_states is None else keep_states)
        if states_every * length.thin > MOST_STEPS:
            raise ValueError(f"keep_states={keep_states} and thin={thin} put states over 2**60 steps apart")
        recorders = make_recorders(simulation, single, pairs, states_every, by_name=bool(call.path))
        quantities = list_quantities(simulation, recorders)
        swaps: list[Event] = [swap_event(system, plan.swap_interval)] if problem.tempering else []
        tuners = [LadderTuner(system, fixed=problem.shown)] if problem.added else []
        if mode == "tempering" and temperature.tuned and inherited is None:
            tuners = [LadderTuner(system)]
        checks = FunctionValues(simulation, recorders[0], [*single, *pairs]) if call.path else None
        engine = Engine(simulation, ranks, checks, [*swaps, *recorders], tuners)
        spent = engine.seconds["warmup_seconds"] = earlier.seconds if earlier else 0.0

        steps = length.warmup_or(call.stored.identity.get("warmup"))
        plain: dict[str, Any] = {"observables": sorted(single), "pair_observables": sorted(pairs)}
        plain |= {
            "warmup": steps,
            "thin": length.thin,
            "min_ess": length.min_ess,
            "keep_states": states_every,
        }
        if not (run := call.run(engine, progress, plain, length.draws)):
            return None
        size = draw_bytes(quantities)
        # Rounds keep a copy of the state that the last one ended in. A store takes the draws as they come.
        call.require_room(
            simulation, length.draws is None, 0 if call.path else length.draws or 0, size // ranks.size
        )
        if length.min_ess is None:
            schedule, rounds = Schedule(steps or 0, length.thin, length.draws or 0), None
        else:
            pace = length.min_ess, length.thin, plan.chains, size, plan.rounds_begin
            rounds = (
                ShortRounds(*pace, states_every)
                if plan.chains >= MANY_CHAINS
                else Rounds(*pace, fewest_steps=plan.fewest_steps)
            )
            schedule = rounds.first(steps)
        scouts = steps != 0 and mode != "tempering" and not problem.generation
        guide = Scouting(single, states_every > 0, steps, findings, wanted=scouts)
        facts = {"mode": mode, "states_every": states_every}
        sampler = Sampler(run, recorders, quantities, facts, compile_seconds() - compiled, guide)
        goal = Goal(schedule, rounds, warmup_given=length.warmup is not None)
        return sampler.sample(goal, max(1e-3, length.seconds - spent))

    earlier: Attempt | None = None
    while True:
        try:
            with (
                ranks_of(comm) as ranks,
                card_for(device, ranks) as card,
                refusing_memory_errors(FEWER_DRAWS),
                naming_errors(start, starts),
            ):
                return attempt(ranks, card, earlier)
        except Restart as restart:
            (earlier,) = restart.args
        ranks.signals.deliver()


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

"""Named parameters: starts that are dicts, `names`, and the other arguments that then go by name."""

import contextlib
import copy
import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastmh import moves
from fastmh.arguments.bounds import as_low_and_high
from fastmh.compiler import wrappers
from fastmh.compiler.returns import first_entry
from fastmh.compiler.user import args_for
from fastmh.core.problem import Problem
from fastmh.errors import EnergyError
from fastmh.inputs import numeric_array
from fastmh.models import Finite, Model, Particles, Spins
from fastmh.moves._own.function import trial_rng
from fastmh.parameters import Parameters
from fastmh.plan.mistakes import WALKERS
from fastmh.plan.own_states import TRIALS_FOR_FRACTIONS
from fastmh.rows import NamedRows, Rows
from fastmh.targets import as_function

# Every result may have these, so no parameter or observable can.
RESERVED_NAMES = ("states", "energy", "specific_heat", "susceptibility", "binder")


def chain_by_chain(starts: Mapping[Any, Any]) -> NamedRows:
    """A dict of arrays with a row for each chain, such as `result.final`, as a dict for each chain."""
    arrays = {name: numeric_array(f"starts[{name!r}]", values) for name, values in starts.items()}
    lengths = {array.shape[:1] for array in arrays.values()}
    if len(lengths) != 1 or lengths == {()}:
        raise ValueError(
            "starts must hold one state per chain, so a dict needs a row for each under every name; "
            "for a single state use start"
        )
    return NamedRows(arrays)


def _checked(argument: str, names: Sequence[Any]) -> list[str]:
    seen: set[str] = set()
    for name in names:
        if not isinstance(name, str):
            raise ValueError(f"{argument} has the name {name!r}; names must be strings")
        if name in seen or name in RESERVED_NAMES:
            whose = "twice" if name in seen else "but results use that for a quantity of their own"
            raise ValueError(f"{argument} has the name {name!r}{',' * (name not in seen)} {whose}; rename it")
        seen.add(name)
    return list(map(str, names))


def _of_names(names: Any, start: Any) -> Parameters:
    if isinstance(names, set | frozenset | Mapping) or not np.iterable(names):
        raise ValueError(f"names={names!r:.80} must be a list with a name for each coordinate, in order")
    names = _checked("names", [names] if isinstance(names, str) else list(names))
    shape = numeric_array("start", start).shape
    if len(names) != math.prod(shape):
        hint = (
            f". {WALKERS}" if shape[1:] == (len(names),) else "; for arrays under one name, start from a dict"
        )
        raise ValueError(f"names has {len(names)} entries, but the start has shape {shape}{hint}")
    return Parameters(names, [[]] * len(names), list(shape))


def _entries(problem: Problem) -> list[dict[str, np.ndarray]]:
    """The starts, as dicts of arrays that are all alike. The first stands for all `NamedRows`."""
    argument, starts = problem.start_name, problem.starts or []
    names, states = _checked(argument, list(starts[0])), []
    for start in [starts[0]] if isinstance(starts, NamedRows) else starts:
        if not isinstance(start, Mapping) or start.keys() != set(names):
            raise ValueError(f"starts must all be dicts with the keys {names}, but one is {start!r:.80}")
        states.append({name: numeric_array(f"{argument}[{name!r}]", start[name]) for name in names})
        for name, array in states[-1].items():
            if not array.size:
                raise ValueError(f"{argument}[{name!r}] is empty")
            if array.shape != states[0][name].shape:
                raise ValueError(f"starts[{name!r}] has the shapes {states[0][name].shape} and {array.shape}")
    if not names:
        raise ValueError(f"{argument} is empty")
    return states


def _gains_fractions(problem: Problem, start: dict[str, np.ndarray], name: str) -> bool:
    """Whether the user's moves write fractions to this entry, once it can hold them."""
    state, rng = {key: each.copy()[()] for key, each in start.items()}, trial_rng()
    state[name] = state[name].astype(float)
    # A move that needs integers here, as indices, fails.
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        for move in (problem.moves or []) * TRIALS_FOR_FRACTIONS:
            if isinstance(move, moves.Proposal):
                state = dict(first_entry(move.f(state, rng, *args_for(move.f, 2, problem.args))))
            else:
                change, rise, *_ = move.propose(state, rng, *args_for(move.propose, 2, problem.args))
                if rise < math.inf:
                    move.apply(state, change, *args_for(move.apply, 2, problem.args))
            if np.any(np.mod(state[name], 1) > 0):
                return True
    return False


def _whole(problem: Problem, states: list[dict[str, np.ndarray]]) -> list[str]:
    """As for an array, integers stay integers only under moves of the user's own that keep them so."""
    if not problem.moves or not all(isinstance(move, moves.Proposal | moves.Local) for move in problem.moves):
        return []
    start = dict(states[0])
    whole = [name for name in start if all(state[name].dtype != float for state in states)]
    # A move may fail on one entry's integers before it comes to another, so all are asked twice.
    for name in whole * 2:
        if name in whole and _gains_fractions(problem, start, name):
            whole.remove(name)
            start[name] = start[name].astype(float)
    return whole


def _require_known(argument: str, given: Collection[Any], parameters: Parameters) -> None:
    for name in given:
        if name not in parameters.names:
            raise ValueError(f"{argument} has the name {name!r}, but the parameters are {parameters.names}")


def _spread_over(argument: str, given: Mapping[str, Any], parameters: Parameters) -> np.ndarray:
    """Like a state, from a number or an array for each parameter."""
    parts = {}
    for name, shape in zip(parameters.names, parameters.shapes, strict=True):
        values = numeric_array(f"{argument}[{name!r}]", given[name]).astype(float)
        try:
            parts[name] = np.broadcast_to(values, shape)
        except ValueError:
            raise ValueError(
                f"{argument}[{name!r}] has shape {values.shape}, but that parameter has shape {tuple(shape)}"
            ) from None
    return parameters.joined(parts)


def _bounds(bounds: Any, parameters: Parameters, starts: np.ndarray) -> Any:
    """Bounds by name, or a pair of dicts, as (low, high). Each name's are spelled as an array's are."""
    is_pair = isinstance(bounds, tuple | list) and len(bounds) == 2
    if not (isinstance(bounds, Mapping) or (is_pair and any(isinstance(side, Mapping) for side in bounds))):
        return bounds
    if is_pair:
        sides = [
            side if isinstance(side, Mapping) else dict.fromkeys(parameters.names, side) for side in bounds
        ]
        bounds = {name: tuple(side.get(name) for side in sides) for name in {**sides[0], **sides[1]}}
    _require_known("bounds", bounds, parameters)
    low, high = {}, {}
    for name, values in parameters.split(starts).items():
        try:
            found = (None, None) if bounds.get(name) is None else as_low_and_high(bounds[name], values, [])
        except ValueError as error:
            raise ValueError(f"for {name!r}, {error}") from None
        low[name], high[name] = (
            end if side is None else side for side, end in zip(found, (-np.inf, np.inf), strict=True)
        )
    ends = [_spread_over("bounds", side, parameters) for side in (low, high)]
    for name, ordered in parameters.split(ends[0] < ends[1]).items():
        if not np.all(ordered):
            raise ValueError(f"bounds[{name!r}]={bounds[name]!r} must be (low, high), with low below high")
    return tuple(ends)


def _move(move: Any, parameters: Parameters) -> Any:
    """The same move, for the array that the chains hold."""
    if isinstance(move, moves.RandomWalk) and isinstance(move.scale, Mapping):
        if move.scale.keys() != set(parameters.names):
            raise ValueError(f"scale has the names {list(move.scale)}, and needs those of {parameters.names}")
        return dataclasses.replace(move, scale=_spread_over("scale", move.scale, parameters))
    if not parameters.is_dict:
        return move
    move = copy.copy(move)
    if isinstance(move, moves.Proposal):
        move.f = wrappers.giving(move.f, parameters)
    elif isinstance(move, moves.Local):
        move.propose = wrappers.reading(move.propose, parameters)
        move.apply = wrappers.editing(move.apply, parameters)
    elif isinstance(move, moves.Hamiltonian) and move.gradient is not None:
        move.gradient = wrappers.giving(move.gradient, parameters)
    return move


def with_names(problem: Problem, names: Any) -> Problem:
    """The problem with its `parameters`, and with arrays in the place of dicts."""
    target, starts = problem.target, problem.starts
    is_model = isinstance(target, Finite | Spins | Particles)
    if is_model and names is not None:
        raise ValueError(f"names apply to the coordinates of a function, not to {type(target).__name__}")
    if is_model or starts is None or (names is None and not isinstance(starts[0], Mapping)):
        return problem
    if isinstance(starts[0], Mapping):
        if names is not None:
            raise ValueError("give names or a dict as the start, not both: the dict's keys are the names")
        states = _entries(problem)
        shapes, whole = [list(each.shape) for each in states[0].values()], _whole(problem, states)
        parameters = Parameters(list(states[0]), shapes, [sum(map(math.prod, shapes))], True, whole)
        rows = (
            parameters.joined(starts.arrays)
            if isinstance(starts, NamedRows)
            else np.array(list(map(parameters.joined, states)))
        )
        starts = Rows(rows.astype(float) if len(whole) < len(shapes) and not _lists_values(problem) else rows)
        function = as_function(target.energy if isinstance(target, Model) else target)
        target = dataclasses.replace(function, parameters=parameters)
    else:
        parameters = _of_names(names, starts[0])
    bounds = problem.bounds
    if bounds is not None:
        bounds = _bounds(bounds, parameters, numeric_array(problem.start_name, starts))
    chosen = problem.moves and [_move(move, parameters) for move in problem.moves]
    return dataclasses.replace(
        problem, target=target, starts=starts, bounds=bounds, moves=chosen, parameters=parameters
    )


def _lists_values(problem: Problem) -> bool:
    return any(getattr(move, "values", None) is not None for move in problem.moves or ())


def of_arrays(observables: Mapping[str, Any], parameters: Parameters, states: int) -> dict[str, Any]:
    """Observables of so many states, as functions of the arrays that the chains hold."""
    for name in observables.keys() & parameters.names:
        raise ValueError(f"{name!r} names both a parameter and an observable; rename one of them")
    if not parameters.is_dict:
        return dict(observables)
    return {name: wrappers.reading(each, parameters, states) for name, each in observables.items()}


@contextlib.contextmanager
def naming_errors(start: Any, starts: Any = None) -> Iterator[None]:
    """Within this, the state of an `EnergyError` becomes a dict, if the start is one."""
    try:
        yield
    except EnergyError as error:
        if isinstance(starts, Mapping):
            starts = chain_by_chain(starts)
        first = starts[0] if isinstance(starts, list | tuple | NamedRows) and starts else start
        if isinstance(first, Mapping) and np.ndim(error.state) == 1:
            shapes = [list(np.shape(each)) for each in first.values()]
            error.state = Parameters(list(first), shapes, [len(error.state)]).split(error.state)
            with np.printoptions(threshold=20):
                listed = ", ".join(f"{name} = {value}" for name, value in error.state.items())
            error.args = (f"{str(error).rstrip('.')}. In that state, {listed:.400}.",)
        raise

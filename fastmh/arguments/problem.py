"""Checking the arguments that say what is to be sampled, and putting them in one form."""

import dataclasses
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fastmh.arguments.args import Taker, read_args
from fastmh.arguments.bounds import as_low_and_high
from fastmh.arguments.names import chain_by_chain, with_names
from fastmh.backend.threads import Team
from fastmh.core.accept import rule_named
from fastmh.core.problem import Problem
from fastmh.inputs import numeric_array, whole_number
from fastmh.labels import axis_labels, by_label, dims_first, same_labels, taken
from fastmh.many_chains import MANY_CHAINS
from fastmh.memory import require_memory
from fastmh.models import Finite, Model, Particles, Spins
from fastmh.moves import Move
from fastmh.moves.local import Local, is_tuple_state
from fastmh.rows import NamedRows, Rows


def _are_many_rows(starts: Any) -> bool:
    plain = type(starts) is np.ndarray or hasattr(starts, "iloc") or hasattr(starts, "indexes")
    count = len(starts) if plain and getattr(starts, "ndim", 0) > 0 else 0
    return count >= MANY_CHAINS and np.asarray(starts).dtype.kind in "biuf"


def _starts(start: Any, starts: Any, chains: int | None) -> tuple[Sequence[Any] | None, int | None]:
    if starts is None:
        return None if start is None else [start], chains
    if start is not None:
        raise ValueError("give start (one state for all chains) or starts (one per chain), not both")
    require_memory(200 * operator.length_hint(starts), "starts", "give fewer")
    if isinstance(starts, Mapping):
        starts = chain_by_chain(starts)
    if _are_many_rows(starts := dims_first(starts, "chain")):
        starts = Rows(starts)
    elif axis_labels(starts):
        # Iterating over a DataFrame would give the labels of its columns.
        starts = [taken(starts, 0, row) for row in range(len(starts))]
    states = starts if isinstance(starts, Rows | NamedRows) else list(starts) if np.iterable(starts) else []
    if not states:
        raise ValueError(f"starts={starts!r} must hold one state per chain; for a single state use start")
    if chains not in (None, len(states)):
        raise ValueError(f"starts holds {len(states)} states, but chains={chains}")
    return states, len(states)


def _moves(move: Any) -> list[Any] | None:
    if move is None:
        return None
    moves = list(move) if isinstance(move, list | tuple) else [move]
    if not moves or not all(isinstance(each, Move) for each in moves):
        raise ValueError(
            f"move={move!r} must be a move such as fastmh.moves.RandomWalk(), or a list of them; "
            "wrap a function of your own in fastmh.moves.Proposal"
        )
    return moves


def _aligned(problem: Problem) -> Problem:
    """With all that has labels in the order of the model's sites, or else of the first start's labels."""
    target, starts, name = problem.target, problem.starts, problem.start_name
    if starts is not None and isinstance(target, Spins):
        if isinstance(starts, Rows) and not axis_labels(starts[0]):
            return problem
        return dataclasses.replace(problem, starts=[target.in_order(start, name) for start in starts])
    if starts is None or isinstance(target, Finite | Particles):
        return problem
    names, dims = axis_labels(starts[0]), getattr(starts[0], "dims", ())
    args, bounds = problem.args, problem.bounds
    if names and not isinstance(starts, Rows):
        starts = [by_label(name, dims_first(start, *dims), *names) for start in starts]
    if len(names) == 1:
        args = tuple(_arg_in_order(arg, names[0]) for arg in args)
    moves = problem.moves and [_move_in_order(move, names) for move in problem.moves]
    if bounds is not None:
        local = any(isinstance(move, Local) for move in moves or ())
        bounded = [start[0] if is_tuple_state(start) else start for start in starts] if local else starts
        bounds = as_low_and_high(bounds, numeric_array(name, bounded), names)
    return dataclasses.replace(problem, starts=starts, args=args, moves=moves, bounds=bounds)


def _arg_in_order(arg: Any, labels: list[Any] | None) -> Any:
    """The function gets its state as a plain array, so pandas cannot match it to an argument's labels.

    Numbers as labels may be anything, such as the rows of some data, so only names are matched.
    """
    axes = axis_labels(arg)
    if not axes or not labels or not all(isinstance(label, str | tuple) for label in labels):
        return arg
    return by_label("args", arg, *(labels if same_labels(found, labels) else None for found in axes))


def _move_in_order(move: Any, names: list[Any]) -> Any:
    scale = getattr(move, "_labelled_scale", None)
    if scale is None:
        return move
    names = names or axis_labels(scale)[:1]
    # A covariance matrix has the labels of a flat state on both of its axes.
    return dataclasses.replace(
        move, scale=by_label("scale", scale, *(names * 2 if len(names) == 1 else names))
    )


def make_problem(
    target: Any,
    start: Any,
    *,
    starts: Any = None,
    chains: Any = None,
    args: Any = (),
    names: Any = None,
    move: Any = None,
    acceptance: Any = "metropolis",
    threads: Any = 1,
    observables: Iterable[Taker] = (),
    **fields: Any,
) -> Problem:
    """`fields` are the rest of `Problem`. `observables` may show how a list of `args` is meant."""
    states, count = _starts(start, starts, None if chains is None else whole_number("chains", chains))
    moves, threads = _moves(move), whole_number("threads", threads)
    if isinstance(target, Model) and not isinstance(target, Finite | Spins | Particles):
        states = states or [target.default_start()]
    problem = Problem(
        target=target,
        starts=states,
        chains=count,
        args=read_args(args, target, moves or (), observables),
        moves=moves,
        rule=rule_named(acceptance),
        team=Team(1 if fields.get("card") else threads),
        **fields,
    )
    return _aligned(with_names(problem, names))

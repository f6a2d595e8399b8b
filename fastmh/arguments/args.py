"""What `args` means: a tuple is unpacked, as in SciPy, and so may a list be, as in emcee."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from fastmh import models, moves
from fastmh.compiler.user import required_parameters
from fastmh.targets import Function

# A function, and the number of arguments that it gets besides `args`.
Taker = tuple[Callable[..., Any], int]


def _takers(target: Any, chosen: Iterable[Any], others: Iterable[Taker]) -> list[Taker]:
    """The functions that get `args`. The target's own come first, and the rest count only if it has none."""
    if not isinstance(target, models.Model):
        return [(target.function if isinstance(target, Function) else target, 1)]
    own: list[Any] = []
    if isinstance(target, models.Spins):
        own = [
            (target.bond, 2 + (target.bond_data is not None)),
            (target.site, 1 + (target.site_data is not None)),
        ]
    elif isinstance(target, models.Particles):
        own = [(target.pair, 1 if target.types is None else 3)]
    moving = [(move.f, 2) for move in chosen if isinstance(move, moves.Proposal)]
    moving += [(f, 2) for move in chosen if isinstance(move, moves.Local) for f in (move.propose, move.apply)]
    for group in (own, moving, others):
        if found := [(f, inputs) for f, inputs in group if required_parameters(f) > inputs]:
            return found
    return []


def _fits(function: Callable[..., Any], count: int) -> bool:
    """Whether it can be called with this many arguments."""
    function = getattr(function, "py_func", function)
    try:
        signature = inspect.signature(function, follow_wrapped=False)
        # A decorator that takes `*args` passes them on, so it is the function inside that decides.
        if any(each.kind is each.VAR_POSITIONAL for each in signature.parameters.values()):
            signature = inspect.signature(function)
    except (TypeError, ValueError):
        return True
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True


def read_args(
    args: Any, target: Any, chosen: Iterable[Any] = (), others: Iterable[Taker] = ()
) -> tuple[Any, ...]:
    """`chosen` are the run's moves, and `others` its observables."""
    if type(args) is tuple:
        return args
    # emcee's None is no arguments, and a named tuple is a tuple, unless the function takes them as they are.
    if args is None or isinstance(args, tuple):
        as_one = all(_fits(f, inputs + 1) for f, inputs in _takers(target, chosen, others))
        return (args,) if as_one else tuple(args or ())
    # As in SciPy, anything else is one argument.
    if not isinstance(args, list) or not (takers := _takers(target, chosen, others)):
        return (args,)
    whole, unpacked = (all(_fits(f, inputs + count) for f, inputs in takers) for count in (1, len(args)))
    if whole and unpacked:
        raise ValueError(
            f"args={args!r:.60} is ambiguous: the function can take this list as one argument, or its "
            "entries one by one. Write args=(the_list,) for the first, or args=tuple(the_list) for the second"
        )
    return (args,) if whole else tuple(args)

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fastmh.moves.base import Move, require_function


@dataclass(eq=False)
class Proposal(Move):
    """Your own proposal.

    Parameters
    ----------
    f : callable
        ``f(x, rng)`` returns the proposed state ``y`` if the proposal is symmetric, and otherwise
        ``(y, log_ratio)`` with log_ratio = log q(x|y) - log q(y|x). ``rng`` is the chain's own
        `numpy.random.Generator`.

    Examples
    --------
    >>> step = Proposal(lambda k, rng: k + rng.choice((-1, 1)))
    """

    f: Callable[..., Any]

    def __post_init__(self) -> None:
        require_function("Proposal's f", self.f)

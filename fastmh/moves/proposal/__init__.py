"""The user's own proposal of a whole state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fastmh.backend.routine import Routine
from fastmh.core.mover import Mover
from fastmh.moves._own import OwnMove
from fastmh.moves.base import require_function
from fastmh.moves.proposal.function import ProposalFunction


@dataclass(eq=False)
class Proposal(OwnMove):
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

    def _function(self, name: str, args: tuple[Any, ...], state: Any) -> ProposalFunction:
        return ProposalFunction(name, self.f, args, state)

    def bind(self, system: Any, mover: Mover) -> Routine:
        from fastmh.moves.proposal import steps  # It takes long to import, and most runs do without it.

        return (steps.on_function if system.name == "vectors" else steps.on_model)(self, system, mover)

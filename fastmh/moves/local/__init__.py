"""The user's own change of a state in place."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.backend.routine import Routine
from fastmh.core.mover import Mover
from fastmh.inputs import whole_number
from fastmh.moves._own import OwnMove
from fastmh.moves.base import require_function
from fastmh.moves.local.function import LocalFunction


@dataclass(eq=False)
class Local(OwnMove):
    """Your own in-place update of a large state, at a cost that does not grow with its size.

    Parameters
    ----------
    propose : callable
        ``propose(state, rng)`` returns ``(change, delta_energy)`` or ``(change, delta_energy, log_ratio)``,
        and leaves the state as it is. The state may be a tuple of arrays: the first is recorded, and the
        rest are bookkeeping. ``delta_energy`` is checked against the total energy now and again.
    apply : callable
        ``apply(state, change)`` makes an accepted change.
    attempts : int, optional
        Attempts per step; by default, the size of the state.

    Examples
    --------
    >>> def propose(s, rng):
    ...     i = rng.integers(s.size)
    ...     return i, 2.0 * s[i] * (s[i - 1] + s[(i + 1) % s.size])
    >>> def flip(s, i):
    ...     s[i] = -s[i]
    >>> ring_flip = Local(propose, flip)
    """

    propose: Callable[..., Any]
    apply: Callable[..., Any]
    attempts: int | None = None

    def __post_init__(self) -> None:
        require_function("propose", self.propose)
        require_function("apply", self.apply)
        if self.attempts is not None:
            self.attempts = whole_number("attempts", self.attempts)

    def _function(self, name: str, args: tuple[Any, ...], state: Any) -> LocalFunction:
        return LocalFunction(name, self.propose, self.apply, args, state)

    def bind(self, system: Any, mover: Mover) -> Routine:
        from fastmh.moves.local import steps  # It takes long to import, and most runs do without it.

        if system.name == "finite":
            raise ValueError(
                f"move={self.name}() does not apply to Finite; use a proposal matrix or a Proposal"
            )
        bind = steps.on_function if system.name == "vectors" else steps.on_model
        return bind(self, self.attempts, system, mover)


def is_tuple_state(start: Any) -> bool:
    """Whether, under `Local`, a start is several arrays, and not one written as a tuple of numbers."""
    return isinstance(start, tuple) and len(start) > 0 and isinstance(start[0], np.ndarray | list)

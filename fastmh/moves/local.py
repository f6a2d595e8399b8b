from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fastmh.inputs import whole_number
from fastmh.moves.base import Move, require_function


@dataclass(eq=False)
class Local(Move):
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

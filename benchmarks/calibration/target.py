"""A call of `sample`, and the exact values that it should find."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Target:
    """`exact` has a value for each name that `estimate` is given; an integer is that coordinate of the state.

    `move` makes the move, and `reweight` is the temperature to which the estimates refer, if not the run's.
    """

    name: str
    target: Any
    exact: dict[str | int, float]
    start: Any = None
    temperature: Any = 1.0
    bounds: tuple[float, float] | None = None
    observables: dict[str, Callable] | None = None
    move: Callable | None = None
    reweight: float | None = None

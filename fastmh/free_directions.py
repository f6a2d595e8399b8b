"""Shifts of a state that leave its energy unchanged, and states with those shifts taken out."""

import math
from collections.abc import Sequence
from typing import TypedDict

import numpy as np


class Direction(TypedDict):
    """It is plain JSON. The first coordinate is the *pivot*, and its amount is 1."""

    coordinates: list[int]  # of the flattened state
    amounts: list[float]
    # 0 if every shift is free. None if the energy comes round again and again, but no period was found.
    period: float | None


def as_direction(vector: np.ndarray, pivot: int, period: float | None) -> Direction:
    coordinates = [pivot, *(i for i in np.flatnonzero(vector).tolist() if i != pivot)]
    return {"coordinates": coordinates, "amounts": vector[coordinates].tolist(), "period": period}


def as_vector(direction: Direction, size: int) -> np.ndarray:
    vector = np.zeros(size)
    vector[direction["coordinates"]] = direction["amounts"]
    return vector


def reduced(states: np.ndarray, directions: Sequence[Direction]) -> np.ndarray:
    """States (..., coordinate), shifted until each pivot is 0, or within half a period of 0.

    Examples
    --------
    >>> together = {"coordinates": [0, 1], "amounts": [1.0, 1.0], "period": 0.0}
    >>> reduced(np.array([100.0, 123.0]), [together, {"coordinates": [1], "amounts": [1.0], "period": 10.0}])
    array([0., 3.])
    """
    states = np.array(states, float)
    for each in directions:
        shift, period = states[..., each["coordinates"][:1]], each["period"]
        states[..., each["coordinates"]] -= (
            period * np.round(shift / period) if period else shift
        ) * np.array(each["amounts"])
    return states


def drifting(directions: Sequence[Direction], shape: tuple[int, ...]) -> np.ndarray:
    """Which coordinates the directions move."""
    moved = np.zeros(math.prod(shape), bool)
    for each in directions:
        moved[each["coordinates"]] = True
    return moved.reshape(shape)

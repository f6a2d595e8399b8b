"""What a single spin can be. Another kind of spin is one more subclass of `Space`."""

from typing import Any

import numpy as np

from fastmh.inputs import finite_array
from fastmh.models.spaces.base import Space
from fastmh.models.spaces.continuous import Angle, Real, Sphere
from fastmh.models.spaces.listed import Listed

CONTINUOUS = {space.name: space for space in (Real(), Angle(), Sphere())}


def checked_values(values: Any) -> Any:
    """The name of a continuous space, or an array of the listed values."""
    names = tuple(CONTINUOUS)
    advice = f"values={values!r:.80} must be a list of two or more different numbers, or one of {names}"
    if isinstance(values, str):
        if values not in CONTINUOUS:
            raise ValueError(advice)
        return values
    array = finite_array("values", sorted(values) if isinstance(values, set | frozenset) else values)
    if array.ndim != 1 or len(np.unique(array)) < max(2, len(array)):
        raise ValueError(advice)
    return array


def space_of(values: Any) -> Space:
    return CONTINUOUS[values] if isinstance(values, str) else Listed(values)

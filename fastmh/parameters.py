"""Names for the parts of a state. The chains hold one array, in which the parts lie end to end."""

import bisect
import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Parameters:
    """Every field is plain JSON."""

    names: list[str] = field(default_factory=list)
    shapes: list[list[int]] = field(default_factory=list)
    state_shape: list[int] = field(default_factory=list)  # of the array
    is_dict: bool = False  # whether users give and get a state as a dict
    whole: list[str] = field(default_factory=list)  # the entries of a dict that stay integers

    def __bool__(self) -> bool:
        return bool(self.names)

    @functools.cached_property
    def _edges(self) -> list[int]:
        return [0, *itertools.accumulate(map(math.prod, self.shapes))]

    @property
    def places(self) -> dict[str, slice]:
        """Where each lies in the flattened state."""
        return dict(zip(self.names, map(slice, self._edges, self._edges[1:]), strict=True))

    def split(self, states: Any) -> dict[str, Any]:
        """Views of each parameter in an array of states, (..., *state_shape)."""
        leading = np.shape(states)[: np.ndim(states) - len(self.state_shape)]
        flat = np.reshape(states, (*leading, self._edges[-1]))
        return {
            name: flat[..., place].reshape((*leading, *shape))[()]
            for (name, place), shape in zip(self.places.items(), self.shapes, strict=True)
        }

    def joined(self, parts: Mapping[str, np.ndarray]) -> np.ndarray:
        """The opposite of `split`."""
        first = parts[self.names[0]]
        leading = first.shape[: first.ndim - len(self.shapes[0])]
        rows = [parts[name].reshape(*leading, at.stop - at.start) for name, at in self.places.items()]
        return np.concatenate(rows, axis=-1).reshape((*leading, *self.state_shape))

    def as_given(self, states: Any) -> Any:
        """States in the form that the start had."""
        if not self.is_dict:
            return states
        parts = self.split(states)
        return parts | {name: parts[name].astype(np.int64) for name in self.whole}

    def label(self, name: str, shape: tuple[int, ...], component: int) -> str:
        """What to call one component of a quantity: "slope" for "states[0]", if that is its name."""
        if self and name == "states":
            number = bisect.bisect(self._edges, component) - 1
            name, shape = self.names[number], tuple(self.shapes[number])
            component -= self._edges[number]
        return f"{name}[{', '.join(map(str, np.unravel_index(component, shape)))}]" if shape else name


def are_parameters(fields: Any) -> bool:
    """Whether what a store holds describes `Parameters`."""
    try:
        found = Parameters(**fields)
        lengths = [length for shape in (*found.shapes, found.state_shape) for length in shape]
        return not found or (
            all(isinstance(name, str) for name in found.names)
            and len(set(found.names)) == len(found.names) == len(found.shapes)
            and all(type(length) is int and length > 0 for length in lengths)
            and sum(map(math.prod, found.shapes)) == math.prod(found.state_shape)
            and set(found.whole) <= set(found.names)
        )
    except TypeError:
        return False

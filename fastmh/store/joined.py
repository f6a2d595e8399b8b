"""States that are stored as an array for each named parameter, read as the one array that they make."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from fastmh.parameters import Parameters
from fastmh.store.lazy import StoredArray


class _Joined:
    """What a `StoredArray` needs of a `Committed`."""

    def __init__(self, parameters: Parameters, parts: Mapping[str, StoredArray]) -> None:
        self._parameters, self._parts = parameters, {name: parts[name]._draws for name in parameters.names}
        first = self._parts[parameters.names[0]]
        self.count, chunks, shape = first.count, first.chunks, tuple(parameters.state_shape)
        self.chunks = SimpleNamespace(root=chunks.root, chains=chunks.chains, dtype=chunks.dtype, shape=shape)

    def read(self, box: Sequence[range]) -> np.ndarray:
        parts = {
            name: part.read([*box[:3], *map(range, part.chunks.shape)]) for name, part in self._parts.items()
        }
        within = (slice(each.start, each.stop, each.step) for each in box[3:])
        return self._parameters.joined(parts)[(slice(None),) * 3 + tuple(within)]


def joined(parameters: Parameters, parts: Mapping[str, Any]) -> Any:
    """The states, from the draws of each parameter. Draws that are on the disk stay there."""
    first = parts[parameters.names[0]]
    if not isinstance(first, StoredArray):
        return parameters.joined(parts)
    draws: Any = _Joined(parameters, parts)
    return StoredArray(draws, first._rows)

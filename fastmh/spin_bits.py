"""Spins of +-1 that are kept as one bit each."""

import math
from collections.abc import Sequence

import numpy as np


def unpack_spins(packed: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Spins of +-1 from `np.packbits` along the last axis, without a second copy of a huge lattice."""
    spins = np.unpackbits(packed, axis=-1, count=math.prod(shape)).view(np.int8)
    spins += spins
    spins -= 1
    return spins.reshape(*packed.shape[:-1], *shape)

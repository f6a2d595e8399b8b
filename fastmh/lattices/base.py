"""What every lattice has."""

import math

import numpy as np

from fastmh.lattices.frozen import Frozen
from fastmh.memory import require_memory


class Lattice(Frozen):
    """Sites and the bonds between them. A lattice cannot be changed once it is made.

    Attributes
    ----------
    shape : tuple of int
        The shape of a state. A site's index is its place in the flattened state.
    size : int
        The number of sites.
    bonds : (n_bonds, 2) array
        The two sites of each bond. It is read-only.
    periodic : bool
        Whether every axis wraps around.
    is_hypercubic : bool
        Whether it is a chain, square, cubic or hypercubic lattice.
    """

    _noun, _arrays = "lattice", ("bonds", "positions", "vectors", "basis")
    shape: tuple[int, ...]

    def require_room(self, bytes_per_site: float = 1 / 8, what: str = "one state") -> None:
        # The smallest state has a bit for each site.
        size = bytes_per_site * min(self.size, 10**300)
        require_memory(size, f"{what} of a lattice of shape {self.shape}", "use a smaller lattice")

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bonds(self) -> np.ndarray:
        raise NotImplementedError

    @property
    def narrow_bonds(self) -> np.ndarray:
        # The bonds in whichever integer type they are held in, which may be too narrow for arithmetic.
        return self.bonds

    @property
    def n_bonds(self) -> int:
        return len(self.narrow_bonds)

    @property
    def periodic(self) -> bool:
        return False

    @property
    def is_hypercubic(self) -> bool:
        return False

"""The Potts, XY, Heisenberg and phi^4 models."""

from typing import Any

import numpy as np

from fastmh.inputs import whole_number
from fastmh.lattices import Lattice
from fastmh.memory import require_memory
from fastmh.models.per_site import per_bond, per_site
from fastmh.models.spaces.base import Order
from fastmh.models.spins import BuiltIn, Coupled, Declaration, checked_lattice


class Potts(Coupled):
    """E = -sum of J over the bonds whose two spins are equal, with s = 0, ..., q - 1.

    Parameters
    ----------
    lattice : Lattice
    q : int
        The number of values, at least 2.
    J : float or array
        One coupling, or one for each of ``lattice.bonds``.

    Examples
    --------
    >>> from fastmh.lattices import chain
    >>> Potts(chain(4), q=3).energy([2, 2, 0, 2])
    -2.0
    """

    def __init__(self, lattice: Lattice, q: int, J: Any = 1.0) -> None:
        self.q = whole_number("q", q, least=2)
        require_memory(32 * self.q, f"the values of q={self.q}", "use a smaller q")
        super().__init__(lattice, np.arange(self.q), Potts.bond, None, J, 0.0)
        self._declare_coupled(permutations=True)

    @staticmethod
    def bond(a: Any, b: Any, J: Any) -> Any:
        return -J * (a == b)

    @property
    def order_parameter(self) -> Order:
        return Order.MAJORITY if np.array_equal(self.values, np.arange(self.q)) else self.space.order


class XY(Coupled):
    """E = -sum of J cos(a_i - a_j) over bonds - sum of h cos(a_i) over sites, for angles a.

    Parameters
    ----------
    lattice : Lattice
    J : float or array
        One coupling, or one for each of ``lattice.bonds``.
    h : float or array
        One field along x, or one for each site.

    Examples
    --------
    >>> from fastmh.lattices import chain
    >>> XY(chain(3, periodic=False), h=0.5).energy([0, 0, np.pi])
    -0.5
    """

    def __init__(self, lattice: Lattice, J: Any = 1.0, h: Any = 0.0) -> None:
        super().__init__(lattice, "angle", XY.bond, XY.site, J, h)
        self._declare_coupled(bilinear=True)

    @staticmethod
    def bond(a: Any, b: Any, J: Any) -> Any:
        return -J * np.cos(a - b)

    @staticmethod
    def site(angle: Any, h: Any) -> Any:
        return -h * np.cos(angle)


class Heisenberg(Coupled):
    """E = -sum of J s_i . s_j over bonds - sum of h s_i[0] over sites, for unit 3-vectors s.

    Parameters
    ----------
    lattice : Lattice
    J : float or array
        One coupling, or one for each of ``lattice.bonds``.
    h : float or array
        One field along x, or one for each site.

    Examples
    --------
    >>> from fastmh.lattices import chain
    >>> Heisenberg(chain(2, periodic=False), h=0.5).energy([[1, 0, 0], [1, 0, 0]])
    -2.0
    """

    def __init__(self, lattice: Lattice, J: Any = 1.0, h: Any = 0.0) -> None:
        super().__init__(lattice, "sphere", Heisenberg.bond, Heisenberg.site, J, h)
        self._declare_coupled(bilinear=True)

    @staticmethod
    def bond(a: Any, b: Any, J: Any) -> Any:
        return -J * (a[0] * b[0] + a[1] * b[1] + a[2] * b[2])

    @staticmethod
    def site(s: Any, h: Any) -> Any:
        return -h * s[0]


class Phi4(BuiltIn):
    """E = sum of J (p_i - p_j)^2 / 2 over bonds + sum of mass2 p^2 / 2 + coupling p^4 / 4 - h p over sites.

    Parameters
    ----------
    lattice : Lattice
    mass2, coupling : float
        The energy must be bounded below: `coupling` is positive, or it is 0 and `mass2` is positive.
    J : float or array
        One stiffness, or one for each of ``lattice.bonds``.
    h : float or array
        One field, or one for each site.

    Examples
    --------
    >>> from fastmh.lattices import chain
    >>> Phi4(chain(2, periodic=False), mass2=-1.0, coupling=1.0).energy([1.0, -1.0])
    1.5
    """

    def __init__(self, lattice: Lattice, mass2: Any, coupling: Any, J: Any = 1.0, h: Any = 0.0) -> None:
        checked_lattice(lattice)
        self.mass2 = per_site("mass2", mass2, lattice)
        self.coupling = per_site("coupling", coupling, lattice)
        self.J = per_bond("J", J, lattice)
        self.h = per_site("h", h, lattice)
        if np.any((self.coupling < 0) | ((self.coupling == 0) & (self.mass2 <= 0))):
            raise ValueError(
                f"mass2={mass2!r:.40} with coupling={coupling!r:.40} cannot be normalised; "
                "make coupling positive, or 0 with a positive mass2"
            )
        super().__init__(lattice, "real", Phi4.bond, Phi4.site)
        # The same row serves every site when nothing varies.
        rows = np.stack(np.broadcast_arrays(self.mass2, self.coupling, self.h), axis=-1)
        self._use_data(bond_data=self.J, site_data=np.broadcast_to(rows, (self.size, 3)))
        self._declare(Declaration(self.J, self.h))

    @staticmethod
    def bond(a: Any, b: Any, J: Any) -> Any:
        return 0.5 * J * (a - b) ** 2

    @staticmethod
    def site(phi: Any, data: Any) -> Any:
        mass2, coupling, h = data[0], data[1], data[2]
        return phi**2 * (0.5 * mass2 + 0.25 * coupling * phi**2) - h * phi

"""The Ising model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmh.labels import by_label
from fastmh.lattices import Lattice
from fastmh.lattices.frozen import read_only
from fastmh.models.couplings import read_with_fields
from fastmh.models.spins import Coupled


def _offset_site(s: Any, terms: Any) -> Any:
    return terms[1] - terms[0] * s


class Binary(Coupled):
    """E = offset - sum of J s_i s_j over bonds - sum of h s_i over sites, where a spin has two values."""

    offset: float

    def __init__(self, lattice: Lattice, values: list[int], J: Any, h: Any) -> None:
        super().__init__(lattice, values, Binary.bond, Binary.site, J, h)
        self.labels: Sequence[Any] = range(self.size)
        vars(self)["offset"] = 0.0

    @staticmethod
    def bond(a: Any, b: Any, J: Any) -> Any:
        return -J * a * b

    @staticmethod
    def site(s: Any, h: Any) -> Any:
        return -h * s

    def _finish(self, labels: Sequence[Any], offset: float) -> None:
        """The last step in making a model from couplings, before anyone else has seen it."""
        vars(self)["labels"] = labels
        if not offset:
            return
        if self.site not in (None, Binary.site) or np.ndim(self.site_data) > 1:
            raise ValueError(
                f"{type(self).__name__} has a site term of its own, which cannot carry the constant "
                f"{offset:g}; leave out the offset, or the diagonal of J"
            )
        declared, site_data = self.declared, np.zeros((self.size, 2))
        site_data[:, 0], site_data[0, 1] = 0.0 if self.site is None else self.site_data, offset
        vars(self).update(offset=offset, site=_offset_site, site_data=read_only(site_data))
        self._declare(declared)

    def in_order(self, state: Any, name: str = "state") -> Any:
        if isinstance(self.labels, range):
            return super().in_order(state, name)
        return by_label(name, state, self.labels)


class Ising(Binary):
    """E = -sum of J s_i s_j over bonds - sum of h s_i over sites, with s = -1 or 1.

    Parameters
    ----------
    lattice : Lattice
    J : float or array
        One coupling, or one for each of ``lattice.bonds``.
    h : float or array
        One field, or one for each site.

    Examples
    --------
    >>> from fastmh.lattices import chain
    >>> Ising(chain(4), h=0.5).energy([1, 1, 1, -1])
    -1.0
    """

    def __init__(self, lattice: Lattice, J: Any = 1.0, h: Any = 0.0) -> None:
        super().__init__(lattice, [-1, 1], J, h)
        self._declare_coupled(bilinear=True, two_valued=True)

    @classmethod
    def from_couplings(cls, J: Any, h: Any = 0.0) -> "Ising":
        """The Ising model on any graph.

        Parameters
        ----------
        J : matrix, DataFrame, dict, Series or networkx graph
            A dense or sparse matrix, ``{(i, j): J}``, or a graph whose edges have a ``weight`` (default 1).
            Give every bond once, or every bond both ways round with the same value: either way it counts
            once. A diagonal term adds the constant -J[i, i] to the energy. Labels that are all non-negative
            integers are site indices. Otherwise the model's ``labels`` lists them, in the order of the sites.
        h : float, array, dict or Series
            One field, one for each site, or fields by label.

        Examples
        --------
        >>> model = Ising.from_couplings({("a", "b"): 1.0, ("c", "b"): -2.0}, h={"a": 0.5})
        >>> model.labels, model.energy([1, 1, -1])
        (['a', 'b', 'c'], -3.5)
        """
        terms, h = read_with_fields(J, h)
        model = cls(*terms.once_each("J"), h)
        model._finish(terms.labels, -float(terms.diagonal.sum()))
        return model

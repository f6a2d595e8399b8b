"""The general spin model, of which the built-in ones are instances."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from fastmh.compiler.user import args_for
from fastmh.inputs import finite_array, numeric_array, pieces
from fastmh.lattices import Lattice
from fastmh.models.base import Model
from fastmh.models.per_site import entries, in_bond_order, in_site_order, per_bond, per_site

CONTINUOUS = ("real", "angle", "sphere")


class Spins(Model):
    """Your own lattice model: the sum of ``bond(s_i, s_j)`` over bonds and ``site(s_i)`` over sites.

    Parameters
    ----------
    lattice : Lattice
        From `fastmh.lattices`. ``s_i`` and ``s_j`` are the spins at the first and second site of a bond.
    values : list of numbers, "real", "angle" or "sphere"
        What a spin can be. An angle lies in [-pi, pi], and a point on the sphere is a unit 3-vector.
    bond, site : callable
        The energy of one bond and of one site. ``np.inf`` forbids. If they require more, `sample`'s
        ``args`` follow the spins.
    bond_data, site_data : array, optional
        A number or an array for each bond or site, which the function gets as its last argument.

    Examples
    --------
    The Blume-Capel model:

    >>> from fastmh.lattices import chain
    >>> model = Spins(chain(3), [-1, 0, 1], bond=lambda a, b: -a * b, site=lambda s: 0.25 * s**2)
    >>> model.energy([1, 1, 0])
    -0.5
    """

    _arrays: ClassVar[tuple[str, ...]] = ("values", "bond_data", "site_data")

    def __init__(
        self,
        lattice: Lattice,
        values: Any,
        bond: Callable[..., Any],
        site: Callable[..., Any] | None = None,
        bond_data: Any = None,
        site_data: Any = None,
    ) -> None:
        self.lattice = checked_lattice(lattice)
        self.size = lattice.size
        self.values = _checked_values(values)
        if not callable(bond):
            raise ValueError(f"bond={bond!r:.80} must be a function of two spins")
        if site is None and site_data is not None:
            raise ValueError("site_data is given without site, the function that would use it")
        if site is not None and not callable(site):
            raise ValueError(f"site={site!r:.80} must be a function of one spin")
        self.bond = bond
        self.site = site
        bond_data = in_bond_order("bond_data", bond_data, lattice, either_way=False)
        site_data = in_site_order("site_data", site_data, lattice)
        self.bond_data = entries("bond_data", bond_data, "bond", (lattice.n_bonds,))
        self.site_data = entries("site_data", site_data, "site", lattice.shape)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.lattice!r})"

    @property
    def discrete(self) -> bool:
        return not isinstance(self.values, str)

    @property
    def kind(self) -> str:
        """One of "listed", "real", "angle" and "sphere"."""
        return "listed" if self.discrete else self.values

    @property
    def state_shape(self) -> tuple[int, ...]:
        return (*self.lattice.shape, 3) if self.kind == "sphere" else self.lattice.shape

    @property
    def dtype(self) -> np.dtype:
        """The type of a state: whole numbers are held as integers."""
        if not self.discrete or np.any(self.values % 1) or np.abs(self.values).max() > 2**53:
            return np.dtype(float)
        return np.dtype(np.int8 if np.abs(self.values).max() < 128 else np.int64)

    def energy(self, state: Any, *args: Any) -> float:
        """The total energy of one state, in plain NumPy. `args` are those that `sample` would be given."""
        spins, bonds, total = self.flat(state), self.lattice.narrow_bonds, 0.0
        for piece in pieces(len(bonds)):
            data = self.bond_data[piece] if np.ndim(self.bond_data) else self.bond_data
            total += self._total(self.bond, [spins[end] for end in bonds[piece].T], data, args)
        if self.site is not None:
            total += self._total(self.site, [spins], self.site_data, args)
        return total

    def in_order(self, state: Any, name: str = "state") -> Any:
        # A state from pandas or xarray, with its sites put in the model's order by their labels.
        return in_site_order(name, state, self.lattice)

    def flat(self, state: Any, name: str = "state") -> np.ndarray:
        """A state with one row per site, in a type whose sums cannot overflow."""
        array = numeric_array(name, self.in_order(state, name))
        rows = (self.size, *self.state_shape[len(self.lattice.shape) :])
        if array.shape not in (self.state_shape, rows):
            raise ValueError(f"{name} has shape {array.shape}, but {self!r} needs {self.state_shape}")
        whole = self.dtype.kind == "i" and (array.dtype.kind != "f" or not np.any(array % 1))
        return array.reshape(rows).astype(np.int64 if whole else float, copy=False)

    def _total(
        self, term: Callable[..., Any], spins: list[np.ndarray], data: Any, args: tuple[Any, ...]
    ) -> float:
        args = args_for(term, len(spins) + (data is not None), args)
        if data is None:
            return float(sum(term(*row, *args) for row in zip(*spins, strict=True)))
        each = data if np.ndim(data) else [data] * len(spins[0])
        return float(sum(term(*row, *args, entry) for *row, entry in zip(*spins, each, strict=True)))


class BuiltIn(Spins):
    """A model whose terms take whole arrays of spins, with a vector's components along the first axis."""

    _arrays = (*Spins._arrays, "J", "h", "mass2", "coupling")
    # Other attributes were derived from these, so not even a subclass may change them afterwards.
    _settled: ClassVar[tuple[str, ...]] = ("lattice", "values", "J", "h", "q", "mass2", "coupling")

    def _require_free(self, name: str, value: Any) -> None:
        super()._require_free(name, value)
        held = vars(self)
        settled = name in self._settled and name in held and "site_data" in held
        if settled and not np.array_equal(np.ravel(value), np.ravel(held[name])):
            raise AttributeError(
                f"{type(self).__name__}.{name} cannot be changed after super().__init__, which has used it; "
                "pass the value to that call, or keep yours under another name"
            )

    def _total(
        self, term: Callable[..., Any], spins: list[np.ndarray], data: Any, args: tuple[Any, ...]
    ) -> float:
        return float(np.sum(term(*(column.T for column in spins), np.transpose(data))))


class Coupled(BuiltIn):
    """A built-in model with couplings `J` and a field `h`."""

    def __init__(
        self,
        lattice: Lattice,
        values: Any,
        bond: Callable[..., Any],
        site: Callable[..., Any] | None,
        J: Any,
        h: Any,
    ) -> None:
        checked_lattice(lattice)
        self.J = per_bond("J", J, lattice)
        self.h = per_site("h", h, lattice)
        super().__init__(lattice, values, bond, site if np.any(self.h) else None)
        vars(self).update(bond_data=self.J, site_data=None if self.site is None else self.h)


def checked_lattice(lattice: Any) -> Lattice:
    if not isinstance(lattice, Lattice):
        raise ValueError(f"lattice={lattice!r:.80} must come from fastmh.lattices, such as square(16)")
    return lattice


def _checked_values(values: Any) -> Any:
    advice = f"values={values!r:.80} must be a list of two or more different numbers, or one of {CONTINUOUS}"
    if isinstance(values, str):
        if values not in CONTINUOUS:
            raise ValueError(advice)
        return values
    array = finite_array("values", sorted(values) if isinstance(values, set | frozenset) else values)
    if array.ndim != 1 or len(np.unique(array)) < max(2, len(array)):
        raise ValueError(advice)
    return array

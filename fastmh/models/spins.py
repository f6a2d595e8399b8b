"""The general spin model, of which the built-in ones are instances."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fastmh.compiler.user import args_for, required_parameters
from fastmh.inputs import numeric_array, pieces
from fastmh.lattices import Lattice
from fastmh.lattices.frozen import read_only
from fastmh.models.base import Model
from fastmh.models.per_site import entries, in_bond_order, in_site_order, per_bond, per_site
from fastmh.models.spaces import checked_values, space_of
from fastmh.models.spaces.base import Order, Space

# With the lattice, these define the energy. A subclass may set them in its `__init__`, or in its body.
TERMS = ("values", "bond", "site", "bond_data", "site_data")


@dataclass(frozen=True)
class Declaration:
    """What a built-in model knows for certain of its terms. For any other, `infer.Probe` finds what it can.

    Declared terms take whole arrays, with a vector's components along the first axis, and are linear in their
    data. The bond is the same both ways round, and only `h` can break the symmetry of the site term.
    """

    J: Any
    h: Any
    reflections: bool = True  # every mirror of the space keeps the bond, and a positive J favours equal spins
    bilinear: bool = False  # the energy is -J times the product of two spins, and -h times a spin
    permutations: bool = False  # the bond is -J for equal spins, and 0 for others
    two_valued: bool = False  # the model is `ising.Binary`, and its J, h and offset give the energy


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

    Attributes
    ----------
    bond_symmetry : {None, "sign", "reflections"}
        A subclass may declare that a bond keeps its energy when both spins are negated, or under every
        reflection of both. Cluster moves are then faster. A bond that is seen to break it is refused.

    Examples
    --------
    The Blume-Capel model:

    >>> from fastmh.lattices import chain
    >>> model = Spins(chain(3), [-1, 0, 1], bond=lambda a, b: -a * b, site=lambda s: 0.25 * s**2)
    >>> model.energy([1, 1, 0])
    -0.5
    """

    _arrays: ClassVar[tuple[str, ...]] = ("values", "bond_data", "site_data")
    # `__init__` works out other attributes from these, so a subclass may not change them after calling it.
    _settled: ClassVar[tuple[str, ...]] = ("lattice", "size")
    _declaration: tuple[Declaration | None, dict[str, Any]] = (None, {})  # and the terms that it is true of

    values: Any
    bond: Callable[..., Any]
    site: Callable[..., Any] | None
    bond_data: Any
    site_data: Any
    bond_symmetry: str | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in TERMS:
            # A term that is a property is read once, and checked like any other.
            if isinstance(found := getattr(cls, name, None), property | functools.cached_property):
                setattr(cls, name, once := functools.cached_property(_checking(name, found)))
                once.__set_name__(cls, name)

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
        for name, value in zip(TERMS, (values, bond, site, bond_data, site_data), strict=True):
            if not self._class_defines(name):
                setattr(self, name, value)
            elif not isinstance(getattr(type(self), name), functools.cached_property):
                # The class's own term wins over the one passed, unless that is a `partial` of it.
                own = getattr(self, name)
                setattr(self, name, value if callable(own) and getattr(value, "func", None) == own else own)
        if site_data is not None:
            self._require_site()

    def _class_defines(self, name: str) -> bool:
        """Whether a user's subclass has this term in its body."""
        owner = next((kind for kind in type(self).__mro__ if name in vars(kind)), Spins)
        return not owner.__module__.startswith("fastmh.")

    def __setattr__(self, name: str, value: Any) -> None:
        self._require_free(name, value)
        held = vars(self)
        if name in self._settled and name in held and ("bond" in held or "site_data" in held):
            if not np.array_equal(np.ravel(value), np.ravel(held[name])):
                raise AttributeError(
                    f"{type(self).__name__}.{name} cannot be changed after super().__init__, which has used "
                    "it; pass the value to that call, or keep yours under another name"
                )
        elif name in TERMS and "size" in held and "lattice" in held:
            value = self._checked(name, value)
        super().__setattr__(name, value)

    def _checked(self, name: str, value: Any) -> Any:
        """One of `TERMS`, in the form that is kept."""
        lattice = self.lattice
        if name == "values":
            value = read_only(checked_values(value))
            self._space = space_of(value)
        elif name == "bond_data":
            return entries(
                name, in_bond_order(name, value, lattice, either_way=False), "bond", (lattice.n_bonds,)
            )
        elif name == "site_data":
            return entries(name, in_site_order(name, value, lattice), "site", lattice.shape)
        elif not callable(value) and (name == "bond" or value is not None):
            spins = "two spins" if name == "bond" else "one spin"
            raise ValueError(f"{name}={value!r:.80} must be a function of {spins}")
        return value

    def _require_site(self) -> None:
        if self.site is None and self.site_data is not None:
            raise ValueError("site_data is given without site, the function that would use it")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.lattice!r})"

    @property
    def space(self) -> Space:
        return self._space if "values" in vars(self) else space_of(self.values)

    @property
    def declared(self) -> Declaration | None:
        # A built-in model's declaration is void once a subclass has replaced a term or its data.
        declaration, terms = self._declaration
        pairs = ((getattr(self, name), then) for name, then in terms.items())
        return declaration if all(now is then or np.array_equal(now, then) for now, then in pairs) else None

    def _declare(self, declaration: Declaration | None) -> None:
        """Call this straight after passing the terms that it describes to `__init__`."""
        if not any(map(self._class_defines, TERMS)):
            self._declaration = declaration, {name: getattr(self, name) for name in TERMS}

    @property
    def order_parameter(self) -> Order:
        return self.space.order

    @property
    def discrete(self) -> bool:
        return not isinstance(self.values, str)

    @property
    def kind(self) -> str:
        """One of "listed", "real", "angle" and "sphere"."""
        return self.space.name

    @property
    def state_shape(self) -> tuple[int, ...]:
        return (*self.lattice.shape, *self.space.shape)

    @property
    def dtype(self) -> np.dtype:
        """The type of a state: whole numbers are held as integers."""
        return self.space.dtype

    def energy(self, state: Any, *args: Any) -> float:
        """The total energy of one state, in plain NumPy. `args` are those that `sample` would be given."""
        self._require_site()
        spins, bonds, total = self.flat(state), self.lattice.narrow_bonds, 0.0
        summed = _sum_of_arrays if self.declared else _sum_of_calls
        for piece in pieces(len(bonds)):
            data = self.bond_data[piece] if np.ndim(self.bond_data) else self.bond_data
            total += summed(self.bond, [spins[end] for end in bonds[piece].T], data, args)
        if self.site is not None:
            total += summed(self.site, [spins], self.site_data, args)
        return total

    def in_order(self, state: Any, name: str = "state") -> Any:
        # A state from pandas or xarray, with its sites put in the model's order by their labels.
        return in_site_order(name, state, self.lattice)

    def flat(self, state: Any, name: str = "state") -> np.ndarray:
        """A state with one row per site, in a type whose sums cannot overflow."""
        array = numeric_array(name, self.in_order(state, name))
        rows = (self.size, *self.space.shape)
        if array.shape not in (self.state_shape, rows):
            raise ValueError(f"{name} has shape {array.shape}, but {self!r} needs {self.state_shape}")
        whole = self.dtype.kind == "i" and (array.dtype.kind != "f" or not np.any(array % 1))
        return array.reshape(rows).astype(np.int64 if whole else float, copy=False)


def _checking(name: str, term: Any) -> Callable[[Spins], Any]:
    return lambda model: model._checked(name, term.__get__(model))


def _sum_of_arrays(term: Callable[..., Any], spins: list[np.ndarray], data: Any, args: Any) -> float:
    return float(np.sum(term(*(column.T for column in spins), np.transpose(data))))


def _sum_of_calls(term: Callable[..., Any], spins: list[np.ndarray], data: Any, args: Any) -> float:
    args = args_for(term, len(spins) + (data is not None), args)
    if data is None:
        return float(sum(term(*row, *args) for row in zip(*spins, strict=True)))
    each = data if np.ndim(data) else [data] * len(spins[0])
    return float(sum(term(*row, *args, entry) for *row, entry in zip(*spins, each, strict=True)))


class BuiltIn(Spins):
    """A model that keeps its parameters as attributes. Deriving from it promises nothing about the terms."""

    _arrays = (*Spins._arrays, "J", "h", "mass2", "coupling")
    _settled = (*Spins._settled, "J", "h", "q", "mass2", "coupling", "offset")

    def _use_data(self, **data: Any) -> None:
        """Take data that is checked already, with no copy, except where the class has its own."""
        vars(self).update({name: value for name, value in data.items() if not self._class_defines(name)})


class Coupled(BuiltIn):
    """A model whose bond gets the coupling `J` as its data, and whose site term gets the field `h`."""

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
        super().__init__(lattice, values, bond, site)
        takes_h = self.site is not None and (np.any(self.h) or required_parameters(self.site) > 1)
        self._use_data(bond_data=self.J, site_data=self.h if takes_h else None)

    def _declare_coupled(self, **facts: bool) -> None:
        """The site term of a built-in model is proportional to h, so without a field it is left out."""
        if not np.any(self.h) and not any(map(self._class_defines, ("site", "site_data"))):
            self.site = self.site_data = None
        self._declare(Declaration(self.J, self.h, **facts))


def checked_lattice(lattice: Any) -> Lattice:
    if not isinstance(lattice, Lattice):
        raise ValueError(f"lattice={lattice!r:.80} must come from fastmh.lattices, such as square(16)")
    return lattice

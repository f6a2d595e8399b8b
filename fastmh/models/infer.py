"""What is known of a spin model: what it declares, or else what its terms show on a few trial spins.

Trials can miss something. So no move relies on them for being exact, unless they covered every case, or the
user has declared what they test.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastmh.compiler.clone import call_quietly
from fastmh.compiler.compile import as_given
from fastmh.compiler.user import args_for
from fastmh.models.spaces.base import Order
from fastmh.models.spins import Spins

# Calls that one question about a term may cost.
BUDGET = 4096
# Terms to evaluate in comparing an overridden `energy` with them, unless the fewest states have more.
ENERGY_BUDGET, FEWEST_STATES = 20_000, 4
FEW_SITES = 256  # whose energy takes about a millisecond in Python
# A difference in energy of this many T has no effect that a run could see.
NEGLIGIBLE = 1e-7


def _distinct_rows(data: np.ndarray, most: int) -> np.ndarray:
    """All the different entries, or a spread of them with each column's extremes."""
    flat = data.reshape(len(data), math.prod(data.shape[1:]))
    _, firsts = np.unique(flat @ np.random.default_rng(0).random(flat.shape[1]), return_index=True)
    if len(firsts) > most:
        spread = firsts[np.linspace(0, len(firsts) - 1, most).round().astype(int)]
        firsts = np.unique(np.concatenate([spread, flat.argmin(0), flat.argmax(0)]))
    return data[firsts]


def _value(term: Callable[..., Any], inputs: tuple[Any, ...]) -> float:
    try:
        return np.asarray(call_quietly(term, inputs), float).item()
    except Exception:
        return math.nan


class Mirrors(NamedTuple):
    """The reflections of the spins that keep a bond's energy when both of its ends are reflected."""

    rows: np.ndarray
    reach_every_value: bool
    certain: bool  # whether they keep every bond, and not only those that were tried


class Probe:
    """A model's terms on trial spins. Where a term raises or gives no number, its value here is NaN."""

    def __init__(self, model: Spins, args: tuple[Any, ...], coldest: float = 1.0) -> None:
        model._require_site()
        self.model, self.args, self.declared, self.coldest = model, args, model.declared, coldest
        self.space, self.spins = model.space, model.space.trial_spins()
        self.neighbours = 2 * model.lattice.n_bonds / model.size
        self.bond_rows = self._rows(model.bond_data, len(self.spins) ** 2)
        self.site_rows = self._rows(model.site_data, len(self.spins))
        if model.bond_symmetry is not None:
            self._bond_args = args_for(model.bond, 2 + len(self.bond_rows[0]), args)
            # Continuous spins are random, since rounding decides a bond that has a step at a right angle.
            spins = self.spins if model.discrete else self.space.random(12, np.random.default_rng(0))
            pairs = itertools.product(spins, spins) if model.discrete else itertools.permutations(spins, 2)
            for pair, row in itertools.product(pairs, self.bond_rows):
                self.require_bond_symmetry(*pair, *row)

    def _rows(self, data: Any, calls: int) -> list[tuple[Any, ...]]:
        """The last arguments to try a term with."""
        if np.ndim(data) == 0:
            return [() if data is None else (data,)]
        if len(data) == 0:
            return [(np.ones(data.shape[1:], data.dtype)[()],)]
        if self.declared:  # the terms are linear in their data
            return [(data.mean(0),)]
        return [(row,) for row in _distinct_rows(data, max(4, BUDGET // calls))]

    def _table(
        self, term: Callable[..., Any], rows: list[Any], spins: np.ndarray, ends: int, equal: bool = False
    ) -> np.ndarray:
        """(row, an axis for each end), or (row, spin) if the ends are to be `equal`."""
        given = [as_given(np.asarray(spin)) for spin in spins]
        args = args_for(term, ends + len(rows[0]), self.args)
        cases = [(spin,) * ends for spin in given] if equal else list(itertools.product(given, repeat=ends))
        found = np.array([[_value(term, (*at, *args, *row)) for at in cases] for row in rows])
        return found if equal else found.reshape(len(rows), *[len(spins)] * ends)

    def bond_table(self, spins: np.ndarray) -> np.ndarray:
        """(row of data, first spin, second spin)."""
        return self._table(self.model.bond, self.bond_rows, spins, 2)

    def site_table(self, spins: np.ndarray) -> np.ndarray:
        """(row of data, spin)."""
        site = self.model.site
        return np.zeros((1, len(spins))) if site is None else self._table(site, self.site_rows, spins, 1)

    @functools.cached_property
    def bonds(self) -> np.ndarray:
        return self.bond_table(self.spins)

    @functools.cached_property
    def sites(self) -> np.ndarray:
        return self.site_table(self.spins)

    @property
    def data_varies(self) -> bool:
        """Whether a user's data does, so that trials cannot tell which uniform state is lowest."""
        return len(self.bond_rows) + len(self.site_rows) > 2

    @functools.cached_property
    def uniforms(self) -> np.ndarray:
        """The spins to try uniform states with. A user's deepest well may lie between the trial spins."""
        return self.spins if self.declared or self.data_varies else self.space.search_spins()

    @functools.cached_property
    def aligned(self) -> np.ndarray:
        """The energy per site with every spin equal to each of `uniforms`; inf where that is not allowed."""
        bonds = self._table(self.model.bond, self.bond_rows, self.uniforms, 2, equal=True)
        with np.errstate(all="ignore"):
            energies = self.site_table(self.uniforms).mean(0)
            energies += self.neighbours / 2 * bonds.mean(0) if self.neighbours else 0.0
        return np.where(np.isfinite(energies), energies, math.inf)

    @property
    def is_flat(self) -> bool:
        """Whether every state of discrete spins has the same energy."""
        if self.declared or self.model.size <= FEW_SITES:  # whole states show terms that cancel one another
            states = (np.reshape(spins, self.model.state_shape) for spins in self._trial_states())
            summed = functools.partial(Spins.energy, self.model)
            energies = (_value(summed, (state, *self.args)) for state in states)
            first = next(energies)
            return all(abs(energy - first) <= NEGLIGIBLE * self.coldest for energy in energies)
        tables = [*(self.bonds if self.neighbours else []), *self.sites]
        return all(np.all(table == table.flat[0]) for table in tables)

    @functools.cached_property
    def preference(self) -> int:
        """1 if every bond favours equal spins, -1 if every bond favours unequal ones, and otherwise 0."""
        if self.declared and not self.declared.reflections:
            return 0
        if self.declared:
            gain, tolerance = np.asarray(self.declared.J), 0.0
        else:
            equal, tolerance = np.diagonal(self.bonds, axis1=1, axis2=2), 1e-9 * spread(self.bonds)
            with np.errstate(invalid="ignore"):
                gain = self.bonds + self.bonds.transpose(0, 2, 1) - equal[:, :, None] - equal[:, None, :]
        return int(np.all(gain >= -tolerance)) - int(np.all(gain <= tolerance))

    @property
    def ferromagnetic(self) -> bool:
        return self.preference > 0

    @functools.cached_property
    def sign_is_arbitrary(self) -> bool:
        """Whether negating every spin keeps the energy, and negates the magnetisation."""
        closed = self.model.order_parameter == Order.MEAN and set(self.spins) == set(-self.spins)
        if self.declared:
            return closed and not np.any(self.declared.h)
        return (
            closed
            and self._same(self.bonds, self.bond_table(-self.spins))
            and self._same(self.sites, self.site_table(-self.spins))
        )

    @functools.cached_property
    def mirrors(self) -> Mirrors:
        every, families = self.space.mirrors()
        if self.model.bond_symmetry is not None:
            named = self._declared_mirrors(every)
            return Mirrors(named, self.space.compact and len(named) == len(every), certain=True)
        if self.declared and not self.declared.reflections:
            return Mirrors(every[:0], reach_every_value=False, certain=True)
        # For listed spins without data for each bond, the trials cover every case.
        certain = bool(self.declared) or (self.model.discrete and not np.ndim(self.model.bond_data))
        if self.declared or self._keeps_bonds(every):
            return Mirrors(every, self.space.compact, certain)
        kept = [family for family in families if self._keeps_bonds(family)]
        # Small families are repeated, so that each family is chosen as often.
        rows = [np.resize(family, (max(map(len, kept)), 3)) for family in kept]
        return Mirrors(np.vstack([every[:0], *rows]), reach_every_value=False, certain=certain)

    def _declared_mirrors(self, every: np.ndarray) -> np.ndarray:
        """The mirrors that the model's `bond_symmetry` names."""
        model, symmetry = self.model, self.model.bond_symmetry
        values = np.sort(model.values) if model.discrete else self.spins
        if symmetry == "sign" and model.kind in ("listed", "real") and set(values) == set(-values):
            return every[every[:, 0] == 0]
        images = (np.sort(self.space.images(values, mirror)) for mirror in every)
        if symmetry == "reflections" and not (model.discrete and any(np.any(x != values) for x in images)):
            return every
        raise ValueError(
            f"bond_symmetry={symmetry!r:.80} does not apply to {model!r}; it may be 'sign' for numbers "
            "that lie symmetrically about 0, or 'reflections' for continuous spins and evenly spaced values"
        )

    def require_bond_symmetry(self, first: Any, second: Any, *data: Any) -> None:
        """Refuse a model whose `bond_symmetry` does not hold for a bond with these spins and data."""
        bond, spins = self.model.bond, np.array([first, second])
        rest = (*self._bond_args, *data)
        before = _value(bond, (*as_given(spins), *rest))
        # Two mirrors are enough: their products give all those of listed values and angles, or a random axis.
        for mirror in self.mirrors.rows[:2]:
            images = self.space.images(spins, mirror).astype(self.space.dtype)
            after = _value(bond, (*as_given(images), *rest))
            if abs(after - before) > NEGLIGIBLE * self.coldest + 1e-12 * min(abs(before), abs(after)):
                raise ValueError(
                    f"{self.model!r} has bond_symmetry={self.model.bond_symmetry!r}, but its bond is "
                    f"{before} for the spins {first} and {second}, and {after} for their images {images[0]} "
                    f"and {images[1]}; set bond_symmetry = None"
                )

    def _same(self, first: np.ndarray, second: np.ndarray) -> bool:
        """Equal but for rounding. The temperature caps that, or a penalty of 1e20 would hide all the rest."""
        return np.allclose(first, second, 1e-14, min(1e-11 * spread(first), NEGLIGIBLE * self.coldest))

    def _keeps_bonds(self, family: np.ndarray) -> bool:
        images = (self.space.images(self.spins, mirror) for mirror in family)
        if not self.model.discrete:
            return all(self._same(self.bonds, self.bond_table(each)) for each in itertools.islice(images, 2))

        def keeps(image: np.ndarray) -> bool:
            order = np.searchsorted(self.spins, image)
            closed = np.array_equal(np.sort(image), self.spins)
            return closed and self._same(self.bonds, self.bonds[:, order][:, :, order])

        return len(self.spins) == len(self.model.values) and all(map(keeps, images))

    @property
    def overrides_energy(self) -> bool:
        return getattr(self.model.energy, "__func__", None) is not Spins.energy

    def require_energy_of_terms(self, states: Iterable[np.ndarray] | None = None) -> None:
        """Refuse a model whose own `energy` is not the sum of its terms, on these states or on trial ones."""
        if not self.overrides_energy:
            return
        model, name = self.model, type(self.model).__name__
        for spins in self._trial_states() if states is None else states:
            state = np.reshape(spins, model.state_shape)
            with np.errstate(all="ignore"):
                own, summed = model.energy(state.copy(), *self.args), Spins.energy(model, state, *self.args)
            if not np.isclose(own, summed, rtol=1e-9, atol=1e-9 * spread(self.bonds), equal_nan=True):
                raise ValueError(
                    f"{name}.energy gives {own} for a state whose bond and site terms sum to {summed}, and "
                    "only those terms are sampled; put the difference in bond or site, or pass an energy "
                    "function as the target, with a move of your own"
                )

    def _trial_states(self) -> Iterator[np.ndarray]:
        """Every state if there are few. Otherwise states that run from disordered to uniform."""
        model, rng = self.model, np.random.default_rng(0)
        count = max(FEWEST_STATES, ENERGY_BUDGET // (model.size + model.lattice.n_bonds))
        if model.discrete and model.size * math.log(len(model.values)) <= math.log(count):
            yield from map(np.array, itertools.product(model.values.astype(model.dtype), repeat=model.size))
            return
        for index in range(min(count, 256)):
            spins, aligned = self.space.random(model.size, rng), (0.0, 1.0, rng.random())[index % 3]
            spins[rng.random(model.size) < aligned] = self.spins[index // 3 % len(self.spins)]
            yield spins


def spread(table: np.ndarray) -> float:
    """The range of the finite energies in a table."""
    finite = table[np.isfinite(table)]
    return float(np.ptp(finite)) if finite.size else 0.0

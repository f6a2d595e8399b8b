"""What can be learnt about a spin model by calling its terms, in Python, on a few spins."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.compiler.compile import as_given
from fastmh.compiler.cloning import call_quietly
from fastmh.compiler.user import args_for
from fastmh.models import QUBO
from fastmh.models.spins import BuiltIn, Coupled, Spins

# Calls that one question about a term may cost.
BUDGET = 4096
MOST_VALUES = 64
FINE_SPINS = 256


def random_spins(model: Spins, count: int, rng: np.random.Generator) -> np.ndarray:
    """Independent spins: uniform, or standard normal if they are real."""
    if model.discrete:
        return model.values.astype(model.dtype)[rng.integers(len(model.values), size=count, dtype=np.int32)]
    if model.kind == "angle":
        return rng.uniform(-math.pi, math.pi, count)
    if model.kind == "real":
        return rng.standard_normal(count)
    vectors = rng.standard_normal((count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _trial_spins(model: Spins) -> np.ndarray:
    rng = np.random.default_rng(0)
    if model.discrete:
        values = np.sort(model.values).astype(model.dtype)
        return values[np.linspace(0, len(values) - 1, min(len(values), MOST_VALUES)).round().astype(int)]
    if model.kind == "real":
        sizes = np.array([1.0, 0.03, 0.37, 0.71, 1.6, 3.1, 9.7])
        return np.concatenate([sizes, -sizes, [0.0]])
    axes = np.arange(-1, 3) * math.pi / 2 if model.kind == "angle" else np.vstack([np.eye(3), -np.eye(3)])
    return np.concatenate([axes, random_spins(model, 8, rng)])


def _distinct_rows(data: np.ndarray, most: int) -> np.ndarray:
    """All the different entries, or a spread of them with each column's extremes."""
    flat = data.reshape(len(data), math.prod(data.shape[1:]))
    _, firsts = np.unique(flat @ np.random.default_rng(0).random(flat.shape[1]), return_index=True)
    if len(firsts) > most:
        spread = firsts[np.linspace(0, len(firsts) - 1, most).round().astype(int)]
        firsts = np.unique(np.concatenate([spread, flat.argmin(0), flat.argmax(0)]))
    return data[firsts]


class Probe:
    """A model's terms on trial spins. Where a term raises or gives no number, its value here is NaN."""

    def __init__(self, model: Spins, args: tuple[Any, ...]) -> None:
        self.model, self.args, self.spins = model, args, _trial_spins(model)
        self.neighbours = 2 * model.lattice.n_bonds / model.size
        self.bond_rows = self._rows(model.bond_data, len(self.spins) ** 2)
        self.site_rows = self._rows(model.site_data, len(self.spins))

    def _rows(self, data: Any, calls: int) -> list[tuple[Any, ...]]:
        """The last arguments to try a term with."""
        if np.ndim(data) == 0:
            return [() if data is None else (data,)]
        if len(data) == 0:
            return [(np.ones(data.shape[1:], data.dtype)[()],)]
        if isinstance(self.model, BuiltIn):  # whose terms are linear in their data
            return [(data.mean(0),)]
        return [(row,) for row in _distinct_rows(data, max(4, BUDGET // calls))]

    def _table(
        self, term: Callable[..., Any], rows: list[Any], spins: np.ndarray, ends: int, equal: bool = False
    ) -> np.ndarray:
        """(row, an axis for each end), or (row, spin) if the ends are to be `equal`."""

        def value(inputs: tuple[Any, ...]) -> float:
            try:
                return np.asarray(call_quietly(term, inputs), float).item()
            except Exception:
                return math.nan

        given = [as_given(np.asarray(spin)) for spin in spins]
        args = args_for(term, ends + len(rows[0]), self.args)
        cases = [(spin,) * ends for spin in given] if equal else list(itertools.product(given, repeat=ends))
        found = np.array([[value((*at, *args, *row)) for at in cases] for row in rows])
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
        if isinstance(self.model, BuiltIn) or self.model.discrete or self.data_varies:
            return self.spins
        if self.model.kind == "real":
            return np.append(self.spins, np.outer(np.geomspace(0.02, 1000, FINE_SPINS), [1, -1]))
        return np.concatenate([self.spins, random_spins(self.model, FINE_SPINS, np.random.default_rng(1))])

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
        """Whether every state has the same energy."""
        model: Any = self.model
        if isinstance(model, Coupled):
            return not ((self.neighbours and np.any(model.J)) or np.any(model.h))
        tables = [*(self.bonds if self.neighbours else []), *self.sites]
        return all(np.all(table == table.flat[0]) for table in tables)

    @functools.cached_property
    def preference(self) -> int:
        """1 if every bond favours equal spins, -1 if every bond favours unequal ones, and otherwise 0."""
        model: Any = self.model
        if isinstance(model, QUBO):  # whose bonds are fields as well
            return 0
        if isinstance(model, BuiltIn):
            gain, tolerance = np.asarray(vars(model)["J"]), 0.0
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
        closed = self.model.kind == "real" or (self.model.discrete and set(self.spins) == set(-self.spins))
        if isinstance(self.model, BuiltIn):
            return closed and not np.any(getattr(self.model, "h", 1))
        return (
            closed
            and same(self.bonds, self.bond_table(-self.spins))
            and same(self.sites, self.site_table(-self.spins))
        )


def spread(table: np.ndarray) -> float:
    """The range of the finite energies in a table."""
    finite = table[np.isfinite(table)]
    return float(np.ptp(finite)) if finite.size else 0.0


def same(first: np.ndarray, second: np.ndarray) -> bool:
    return np.allclose(first, second, rtol=1e-11, atol=1e-12 * spread(first))

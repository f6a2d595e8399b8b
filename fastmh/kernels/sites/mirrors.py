"""Mirrors: reflections of the spins that keep every bond's energy when both of its ends are reflected.

A mirror embeds an Ising model in any spin model (Wolff, 1989). Two spins are tied with probability
1 - exp(-d/T), where d > 0 is what reflecting only one of them would cost, and tied spins are reflected
together. That is exact for couplings of any sign. Site terms decide whether a cluster is reflected.

A user's bond may keep its energy on every trial spin and not on others, so kernels do not rely on it: they
split each bond into a coupling and two fields, which is exact for any bond. Trials judge only what is useful.
"""

import functools
import math
from typing import Any

import numpy as np

from fastmh.backend.table import Constant
from fastmh.kernels.sites.probing import Probe, random_spins, same
from fastmh.kernels.sites.proposals import dot, pick, renormalised, wrapped
from fastmh.models import QUBO
from fastmh.models.spins import BuiltIn
from fastmh.simd import fma, gather, inline, lanewise, select

# This many random mirrors stand for a continuous family: together they still reach every direction.
FAMILY = 1024


@lanewise
def _reverse_value(spin: Any, mirror: Any) -> Any:
    centre, lowest, period = mirror
    value = centre - spin[0]
    return (select(value < lowest, value + period, value),)


@lanewise
def _negate(spin: Any, mirror: Any) -> Any:
    return (-spin[0],)


@lanewise
def _reverse_angle(spin: Any, mirror: Any) -> Any:
    return (wrapped(mirror[0] - spin[0]),)


@lanewise
def _reflect_vector(spin: Any, normal: Any) -> Any:
    factor = dot(spin, normal) * -2.0
    return renormalised([fma(n, factor, component) for n, component in zip(normal, spin, strict=True)])


@lanewise
def random_mirror(mirrors: Any, bits: Any) -> Any:
    *columns, count = mirrors
    index = pick(bits, count)
    return tuple(gather(column, index) for column in columns)


@lanewise
def _coupling_and_field(neither: Any, own: Any, other: Any, both: Any) -> Any:
    """From a bond's energies as its ends are reflected: what breaking it costs, and a site term for one end.

    Any function of two Ising spins is a coupling and two fields. If one of its values is forbidden, the
    ends are tied for certain instead, and share the cost of reflecting both.
    """
    coupling = ((own - neither) + (other - both)) * 0.5
    finite = abs(coupling) < math.inf
    return select(finite, coupling, math.inf), ((both - neither) + select(finite, own - other, 0.0)) * 0.5


@inline
def embedded(a: Any, mirror: Any, outward: bool, own: Any, image: Any, other: Any, data: Any) -> Any:
    """A bond's coupling, and its field at one end. `a` has the model and `Mirrors.arguments`."""
    now = both = a.bond_energy(a.model, outward, own, other, data)
    apart = opposite = a.bond_energy(a.model, outward, image, other, data)
    if not a.certain:
        far = a.reflect(other, mirror)
        opposite = a.bond_energy(a.model, outward, own, far, data)
        both = a.bond_energy(a.model, outward, image, far, data)
    coupling, field = _coupling_and_field(now, apart, opposite, both)
    return apart - now if a.certain else coupling, field


def _rows(*columns: Any) -> np.ndarray:
    """Mirrors are rows of three numbers."""
    return np.column_stack(np.broadcast_arrays(*map(np.atleast_1d, columns), 0.0, 0.0)[:3]).astype(float)


class Mirrors:
    """A model's mirrors. Those of a user's model are the candidates that keep its bonds on trial spins."""

    def __init__(self, probe: Probe) -> None:
        self.probe, self.model = probe, probe.model

    @functools.cached_property
    def _families(self) -> tuple[list[np.ndarray], bool]:
        """Families of mirrors, and whether they can take a spin to every value."""
        kind, rng = self.model.kind, np.random.default_rng(0)
        # A product of two spins of 0 or 1 changes when both are reversed.
        if isinstance(self.model, QUBO):
            return [], False
        if kind == "listed":
            return self._of_values()
        if kind == "real":
            return self._kept([_rows(0.0)]), False
        every = random_spins(self.model, FAMILY, rng)
        if whole := self._kept([every if kind == "sphere" else _rows(every)]):
            return whole, True
        if kind == "angle":
            return self._kept([_rows(quarter * math.pi / 2) for quarter in range(4)]), False
        planes = [every * (1 - axis) for axis in np.eye(3)]
        planes = [normals / np.linalg.norm(normals, axis=1, keepdims=True) for normals in planes]
        return self._kept([*planes, *np.eye(3)[:, None]]), False

    def _kept(self, families: list[np.ndarray]) -> list[np.ndarray]:
        if isinstance(self.model, BuiltIn):
            return families
        return [
            family
            for family in families
            if all(same(self.probe.bonds, self.probe.bond_table(self._images(row))) for row in family[:2])
        ]

    def _images(self, mirror: np.ndarray) -> np.ndarray:
        spins = self.probe.spins
        if self.model.kind == "sphere":
            return spins - 2 * np.outer(spins @ mirror, mirror)
        images = mirror[0] - spins
        return (images + math.pi) % (2 * math.pi) - math.pi if self.model.kind == "angle" else images

    def _of_values(self) -> tuple[list[np.ndarray], bool]:
        """With the values set round a circle, its reflections."""
        values = np.sort(self.model.values)
        lowest, count = values[0], len(values)
        period = np.ptp(values) + values[1] - lowest
        # With two values, the first of these would change nothing.
        mirrors = _rows(lowest + values[int(count == 2) :], lowest, period)
        if isinstance(self.model, BuiltIn):
            return [mirrors], True
        if count > len(self.probe.spins):
            return [], False
        kept = []
        for mirror in mirrors:
            images = mirror[0] - values
            images = np.where(images < lowest, images + period, images)
            if np.array_equal(np.sort(images), values):
                order = np.searchsorted(values, images)
                if same(self.probe.bonds, self.probe.bonds[:, order][:, :, order]):
                    kept.append(mirror[None])
        return kept, len(kept) == len(mirrors)

    @property
    def exist(self) -> bool:
        return bool(self._families[0])

    @property
    def reach_every_state(self) -> bool:
        return self._families[1]

    @property
    def certain(self) -> bool:
        """Whether they keep every bond's energy, and not only those that were tried."""
        return isinstance(self.model, BuiltIn) or (self.model.discrete and not np.ndim(self.model.bond_data))

    @property
    def have_field(self) -> bool:
        """Whether reflecting a cluster can cost energy."""
        return self.model.site is not None or not self.certain

    def arguments(self, bond_energy: Any) -> dict[str, Any]:
        """For a kernel that calls `a.reflect(spin, random_mirror(a.mirrors, bits))` and `embedded`."""
        families, values = self._families[0], self.model.values
        rows = np.vstack([np.resize(family, (max(map(len, families)), 3)) for family in families])
        by_kind = {"listed": _reverse_value, "angle": _reverse_angle, "sphere": _reflect_vector}
        negates = self.model.kind == "real" or (self.model.discrete and len(values) == 2 and not values.sum())
        return {
            "reflect": Constant(_negate if negates else by_kind[self.model.kind]),
            "mirrors": (*np.ascontiguousarray(rows.T), len(rows)),
            "bond_energy": Constant(bond_energy),
            "certain": self.certain,
        }

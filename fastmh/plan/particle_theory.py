"""Rough free energies of a gas, a liquid and a crystal, from the pair potential alone.

They decide only where chains start. A fluid is hard spheres with the attraction added to first order (Barker
and Henderson, 1967; Weeks, Chandler and Andersen, 1971). A crystal is one particle among neighbours that are
held still (Lennard-Jones and Devonshire, 1937). Free energies are per particle, in units of T.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.models.particles import BALL, CLOSE_PACKING, Particles
from fastmh.systems.particles.crystal import BASIS, lattice_steps, neighbour_distance

# The potential is tabulated from this fraction of the cutoff. Particles of a few kinds stand for a mixture.
INNERMOST, POINTS, MIXTURE_POINTS, MOST_KINDS = 0.01, 2048, 512, 6
# By dimension, as packing fractions: the densest fluid, and the border between gas and liquid.
DENSEST, CRITICAL = {2: 0.78, 3: 0.55}, {2: 0.22, 3: 0.14}
PACKINGS = 80
DISTANCES = np.linspace(1, 4, 121)  # in diameters: where g(r) of hard spheres differs from 1
# By dimension: a crystal melts when a particle, among neighbours held still, strays by this fraction of their
# distance. The values put the limit within the coexistence of hard spheres, and of hard disks.
LINDEMANN = {2: 0.086, 3: 0.098}
# The displacements over which a particle's straying is averaged: at one density, and in a search of many.
TRIALS, FEW_TRIALS, FURTHEST = 2000, 800, 0.35
NOISE = 0.05  # in the free energy from so few, which a mean over the best densities smooths out
NEGLIGIBLE = 8.0  # a phase whose total free energy is higher by this much adds nothing to any mean
LOOSEST = 1.25  # the straying, over Lindemann's limit, beyond which there is no crystal to speak of
# The doubt in a liquid's free energy: a constant, a share of its binding, and twice the second order. That
# is four times the error in the saturation pressure of Lennard-Jones, from T = 0.7 to 1.2.
LEAST_DOUBT, DOUBTFUL_SHARE = 0.05, 0.01
CRYSTAL_DOUBT = 0.5  # holding the neighbours still costs a harmonic crystal about half of this


@functools.cache
def _hard_spheres(dim: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Packing fractions, and at each the excess free energy and g at the DISTANCES.

    The direct correlation is Percus and Yevick's for spheres, and Guo and Riebel's (2006) for disks.
    """
    packings = np.linspace(0, DENSEST[dim], PACKINGS)
    eta, r, k = packings[:, None], (np.arange(50) + 0.5) / 50, (np.arange(320) + 0.5) / 4
    if dim == 3:
        excess = eta * (4 - 3 * eta) / (1 - eta) ** 2
        direct = (6 * eta * (1 + eta / 2) ** 2 * r - (1 + 2 * eta) ** 2 * (1 + eta * r**3 / 2)) / (
            1 - eta
        ) ** 4
        wave: Any = lambda x: np.sin(x) / x  # noqa: E731
    else:
        from scipy.special import j0 as wave  # type: ignore[no-redef]

        excess = 9 / 8 * eta / (1 - eta) - 7 / 8 * np.log(1 - eta)
        a = np.polyval([0.3699, -1.2511, 2.0199, -2.2373, 2.1], eta)
        x = np.minimum(r / a, 1)
        lens = 2 / np.pi * (np.arccos(x) - x * np.sqrt(1 - x * x))
        stiffness = (1 + eta + 3 / 8 * eta**2 - eta**3 / 8) / (1 - eta) ** 3
        direct = -stiffness * (1 - a * a * eta * (1 - lens))
    area, density = dim * BALL[dim], eta * 2**dim / BALL[dim]
    c = np.einsum("er,kr->ek", direct * area * r ** (dim - 1) / len(r), wave(k[:, None] * r))
    indirect = (
        density * c * c / (1 - density * c) * area * k ** (dim - 1) * (k[1] - k[0]) / (2 * np.pi) ** dim
    )
    return packings, excess[:, 0], 1 + np.einsum("ek,rk->er", indirect, wave(DISTANCES[:, None] * k))


@functools.cache
def _cell(dim: int, trials: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Trial displacements, and the distances to the neighbours from each of them and from the site itself."""
    shells = lattice_steps(dim, 2) @ BASIS[dim].T
    shells = shells[np.linalg.norm(shells, axis=1) < 1.8]
    # Evenly spaced radii, in directions that are the same in every run.
    directions = np.random.default_rng(0).normal(size=(trials, dim))
    radii = (np.arange(trials) + 0.5) * (FURTHEST / trials)
    moved = directions * (radii / np.linalg.norm(directions, axis=1))[:, None]
    squares = radii[:, None] ** 2 + (shells**2).sum(1) - 2 * np.einsum("td,sd->ts", moved, shells)
    return radii, np.log(squares) / 2, np.log((shells**2).sum(1)) / 2


class PairTable:
    """`values` has a row of the cut and shifted potential at `r` for each pair of kinds, with its `shares`.

    Given a `kind`, it is the table of those particles alone.
    """

    def __init__(self, model: Particles, args: tuple[Any, ...], kind: int | None = None) -> None:
        self.dim, self.kind, self.mixed = model.dim, kind, len(model.labels) > 1 and kind is None
        kinds = model.kinds if kind is None else np.array([kind])
        if self.mixed and len(model.labels) > MOST_KINDS:
            kinds = np.sort(kinds)[((np.arange(MOST_KINDS) + 0.5) * model.size / MOST_KINDS).astype(int)]
        kinds, counts = np.unique(kinds, return_counts=True)
        a, b = np.triu_indices(len(kinds))
        self.shares = counts[a] * counts[b] * np.where(a == b, 1, 2) / counts.sum() ** 2
        pairs = kinds[a, None], kinds[b, None]
        cutoffs, points = model.cutoffs[pairs], MIXTURE_POINTS if self.mixed else POINTS
        self.r = cutoffs.max() * np.geomspace(INNERMOST, 1, points)
        self.step = -math.log(INNERMOST) / (points - 1)  # in ln r
        self.shells = model.dim * BALL[model.dim] * self.r**model.dim * self.step
        values = model.probe(np.minimum(self.r, cutoffs), *pairs, args) - model.shifts(args)[pairs]
        values[~np.isfinite(values) | (self.r < model.barriers(args)[pairs])] = np.inf
        self.values = np.where(self.r < cutoffs, values, 0.0)
        self.depth = float(-self.values.min())
        self.bond = float(self.r[self.values.min(0).argmin()])
        # In a fixed box the tail is the same for every state, and so draws no particles together.
        fixed = model.pressure is None or kind is not None
        self.tail = 0.0 if fixed else model.tail_terms(args)[0] / model.size**2

    def attracts(self, temperature: float) -> bool:
        """Whether the second virial coefficient is negative."""
        mayer = np.expm1(np.minimum(-self.values / temperature, 100))
        return bool(np.sum(self.shares[:, None] * mayer * self.shells) > 2 * self.tail / temperature)

    def _sum(self, logs: np.ndarray, distance: float) -> np.ndarray:
        """The energy with neighbours at `distance` times exp(`logs`), for the first pair of kinds."""
        places = np.ceil((logs + math.log(distance / self.r[0])) / self.step).astype(int)
        return self.values[0].take(places, mode="clip").sum(-1)

    def crystal(self, density: float, temperature: float, trials: int = TRIALS) -> tuple[float, float]:
        """How far a particle strays, over Lindemann's limit, and the free energy."""
        dim, distance = self.dim, neighbour_distance(density, self.dim)
        radii, moved, still = _cell(dim, trials)
        energies, at_site = self._sum(moved, distance), float(self._sum(still, distance))
        if math.isinf(at_site + energies.min()):
            return 0.0, math.inf
        weights = np.exp((energies.min() - energies) / temperature) * radii ** (dim - 1)
        room = weights.sum() * dim * BALL[dim] * distance**dim * FURTHEST / trials
        beyond = BALL[dim] * self.r**dim * density > len(still) + 1
        far = density * (np.sum((self.values[0] * self.shells)[beyond]) / 2 + self.tail)
        strayed = math.sqrt(np.average(radii**2, weights=weights)) / LINDEMANN[dim]
        return strayed, (energies.min() - at_site / 2 + far) / temperature - math.log(room)

    def crystal_at(self, pressure: float, temperature: float) -> "Phase | None":
        """The crystal at this pressure, unless it would fall apart."""
        core = self.r[np.isfinite(self.values[0]).argmax()]
        gaps = np.geomspace(max(3 * self.step * core, 0.002 * self.r[-1]), 1.4 * self.r[-1] - core, 40)
        for _ in range(3):
            densities = CLOSE_PACKING[self.dim] / (core + gaps) ** self.dim
            strayed, free = np.transpose([self.crystal(each, temperature, FEW_TRIALS) for each in densities])
            free = np.where(strayed < LOOSEST, free + pressure / (densities * temperature), np.inf)
            if math.isinf(least := float(free.min())):
                return None
            low = np.flatnonzero(free < least + 3 * NOISE)
            gaps = np.linspace(gaps[max(low[0] - 1, 0)], gaps[min(low[-1] + 1, len(gaps) - 1)], 13)
        density = float(np.average(densities, weights=np.exp((least - free) / NOISE)))
        return Phase(density, least, CRYSTAL_DOUBT - DOUBTFUL_SHARE * min(0, least), crystal=True)


@dataclass(frozen=True)
class Phase:
    density: float
    free: float  # Gibbs's free energy
    doubt: float = 0.0  # how far off that may be
    crystal: bool = False


class Fluid:
    """The gas and the liquid at one temperature. A mixture is taken to stay mixed."""

    def __init__(self, table: PairTable, temperature: float) -> None:
        dim, r, self._temperature = table.dim, table.r, temperature
        packings, hard, g = _hard_spheres(dim)
        # Within its lowest point, a potential is split into a repulsion and a flat floor.
        lowest = table.values.min(1, keepdims=True)
        within = r < r[table.values.argmin(1), None]
        blocked = -np.expm1(np.where(within, lowest - table.values, 0.0) / temperature)
        diameters = r[0] + np.sum(blocked * r * table.step, axis=1)
        self._densities = packings * 2**dim / BALL[dim] / np.sum(table.shares * diameters**dim)
        self.border = self._densities[-1] * CRITICAL[dim] / DENSEST[dim]
        wells = np.where(within, lowest, np.minimum(table.values, 1e3 * temperature)) / temperature
        first, second = np.zeros((2, len(wells), PACKINGS))
        for row, (well, diameter) in enumerate(zip(wells, diameters, strict=True)):
            near = np.array([np.interp(r / diameter, DISTANCES, each, left=0, right=1) for each in g])
            near *= table.shells * self._densities[:, None] / 2
            first[row], second[row] = np.sum(near * well, 1), np.sum(near * well**2, 1)
        binding, spread = (np.sum(table.shares[:, None] * each, 0) for each in (first, second))
        self._excess = hard + binding + self._densities * table.tail / temperature
        # The second order is left out, and is about this large. It matters where the well is narrow.
        omitted = spread / 2 * (1 - packings) ** 4 / (1 + 2 * packings) ** 2
        unlike = np.sqrt(np.sum(table.shares[:, None] * (first - binding) ** 2, 0))
        self._doubt = LEAST_DOUBT + DOUBTFUL_SHARE * np.abs(binding) + 2 * omitted + unlike / 2
        per_volume = self._densities[1:] * self.helmholtz(self._densities[1:])
        self.condenses = bool(np.diff(per_volume, 2).min() < 0)

    def helmholtz(self, density: Any) -> Any:
        return np.log(density) - 1 + np.interp(density, self._densities, self._excess)

    def _gibbs(self, densities: np.ndarray, pressure: float) -> np.ndarray:
        return self.helmholtz(densities) + pressure / (densities * self._temperature)

    def gas_at(self, pressure: float) -> Phase | None:
        """None where there is no such phase, not even a metastable one."""
        densities = np.geomspace(min(pressure / self._temperature, self.border) / 4, self.border, 400)
        free = self._gibbs(densities, pressure)
        # The first minimum is the gas, even if the fall towards the liquid soon goes lower.
        rising = np.flatnonzero(np.diff(free) > 0)
        return Phase(float(densities[rising[0]]), float(free[rising[0]])) if len(rising) else None

    def liquid_at(self, pressure: float) -> Phase | None:
        """None if it would boil, or be packed beyond the reach of the theory."""
        dense = self._densities > self.border
        free = self._gibbs(self._densities[dense], pressure)
        at = int(free.argmin())
        return (
            Phase(float(self._densities[dense][at]), float(free[at]), float(self._doubt[dense][at]))
            if 0 < at < dense.sum() - 1
            else None
        )

"""Which phases the chains of a fluid start in.

A metastable phase can outlast any run, and chains that all start in it agree on the wrong answer. So they start
in the stable phase where a rough theory leaves no doubt of it, and otherwise in each that might be: R-hat then
shows if more than one lingers.
"""

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from fastmh.core.problem import Problem
from fastmh.models.particles import BALL
from fastmh.plan.particle_theory import Fluid, PairTable, Phase
from fastmh.systems.particles.crystal import neighbour_distance

# In units of T: a phase whose total free energy is higher by this much adds nothing to any mean.
NEGLIGIBLE = 8.0
# As strayings over Lindemann's limit: between these, either a crystal or a fluid may be stable in a fixed box.
FROZEN, MOLTEN = 0.95, 1.05
# In three dimensions, a soft crystal melts sooner: those of r^-6, r^-4, Yukawa's potential and the Gaussian
# core at 0.86 to 0.94 of the limit. It is soft if first neighbours repel by this many T more than second.
SOFTEST, SOFT_REPULSION = 0.83, 0.75
# At constant pressure it is the crystal's own density that counts. Hard spheres melt at 0.86 of the limit.
FROZEN_AT_PRESSURE, MOLTEN_AT_PRESSURE = 0.78, 0.97
FREEZING = 1.16  # at a liquid's own density. Hard spheres freeze at about this, and Lennard-Jones below it.
MELT = 0.91  # a liquid's density over that of its crystal, as for hard spheres
NEAR_HINT = 0.1  # a hint within this fraction of the expected density is probably the better guess
# The surface of a drop of n costs about n^(1 - 1/dim) T times ln(liquid's density / vapour's), less an offset.
# For Lennard-Jones from T = 0.7 to 1.2, the factor is 1.6 and the offset 1.2. These lie on either side.
LEAST_SURFACE, MOST_SURFACE = (1.1, 1.5), (2.2, 0.7)
FULLEST = 0.95  # of a liquid's density: no bubble starts in a fuller box, since the theory is no better
CLOSE_AREA = 1.1  # a shape with at most this many times the least surface may be the stable one
DEEP_WELL = 4.0  # in units of T: pairs that are bound by more seldom part by small steps


@dataclass(frozen=True)
class Drop:
    """`count` particles at this density, bounded along `axes` of the box's longest: 1 makes a slab."""

    count: int
    density: float
    axes: int
    hollow: bool  # whether it is the vapour that has that shape
    radius: float


@dataclass(frozen=True)
class Start:
    name: str
    density: float  # of the whole box
    crystal: bool = False
    drop: Drop | None = None
    on_trial: bool = False  # see `Configuration`


class Phases:
    """`starts` has a list for each temperature, which the chains take in turn. The likeliest is first."""

    def __init__(self, problem: Problem) -> None:
        self._model = model = problem.target
        self._table = table = PairTable(model, problem.args)
        self._annealing, self.bond = problem.annealing, table.bond
        # In a fuller box, a particle would see two images of another.
        self._fullest = model.density * (model.box.min() / (2 * model.cutoffs.max())) ** model.dim
        choose = functools.cache(self._in_fixed_box if model.pressure is None else self._at_pressure)
        self.starts: list[list[Start]] = [choose(each) for each in problem.temperatures.tolist()]
        self.greatest_density = max(start.density for starts in self.starts for start in starts)
        mixed = any(
            start.drop or start.density > 2 * min(other.density for other in starts)
            for starts in self.starts
            for start in starts
        )
        sparse = min(starts[0].density for starts in self.starts) * table.bond**model.dim < 0.3
        bound = sparse and table.depth > DEEP_WELL * problem.temperatures.min()
        self.may_be_uneven = bool(mixed or bound) and model.size > 1 and not problem.annealing

    def _crystals(self, density: float, temperature: float) -> list[bool]:
        """Whether to start as a crystal at this density. In doubt, both answers are returned."""
        table = self._table
        if table.mixed:
            return [False]
        strayed, distance = table.crystal(density, temperature)[0], neighbour_distance(density, table.dim)
        first, second = np.interp([distance, math.sqrt(2) * distance], table.r, table.values[0])
        soft = table.dim == 3 and first > second + SOFT_REPULSION * temperature
        frozen, molten = (SOFTEST, 1.0) if soft else (FROZEN, MOLTEN)
        return sorted({strayed < frozen, strayed < molten}, reverse=strayed < 1)

    def _filled(self, density: float, temperature: float) -> list[Start]:
        answers = self._crystals(density, temperature)
        return [Start("crystal" if each else "fluid", density, each) for each in answers]

    def _condensed(self, fluid: Fluid | None, pressure: float, temperature: float) -> list[tuple[Phase, bool]]:
        """The dense phases that may be stable, each with whether it is a crystal."""
        table, liquid = self._table, fluid.liquid_at(pressure) if fluid else None
        crystal = None if table.mixed else table.crystal_at(pressure, temperature)
        strayed = table.crystal(crystal.density, temperature)[0] if crystal else math.inf
        if not crystal or strayed > MOLTEN_AT_PRESSURE:
            return [(liquid, False)] if liquid else []
        frozen = strayed < FROZEN_AT_PRESSURE
        if not liquid:
            return [(replace(crystal, density=MELT * crystal.density), False)] * (not frozen) + [(crystal, True)]
        # A narrow well can hold a crystal together long after the liquid has become the stable phase.
        crowded = table.crystal(liquid.density, temperature)[0] < FREEZING
        if not crowded and crystal.free > liquid.free - crystal.doubt:
            return [(liquid, False)]
        return [(liquid, False)] * (not frozen or crystal.free > liquid.free) + [(crystal, True)]

    def _at_pressure(self, temperature: float) -> list[Start]:
        model, hint = self._model, self._model.density
        fluid = Fluid(self._table, temperature) if self._table.depth > 0 and model.size > 1 else None
        dense = self._condensed(fluid, model.pressure, temperature)
        gas = fluid.gas_at(model.pressure) if fluid else None
        condenses = fluid is not None and fluid.condenses
        if not dense or not (condenses or any(crystal for _, crystal in dense)):
            # One fluid forgets the hint by itself, unless that is so dense that it would start frozen.
            density = gas.density if gas and fluid and hint > fluid.border and condenses else hint
            for _ in range(20):
                density *= MELT if any(self._crystals(density, temperature)) else 1.0
            return [Start("fluid", density)]

        # A small box fluctuates widely, and the theory's density may be a few per cent low.
        roomy = self._fullest / (1.04 + 0.8 / math.sqrt(model.size))
        fits, starts = all(phase.density < roomy for phase, _ in dense), []
        for phase, crystal in dense:
            density = hint if abs(hint / phase.density - 1) < NEAR_HINT and not crystal else phase.density
            # A crystal that is at the mercy of its box starts as it would in a fixed one.
            density = min(density, max(roomy, hint))
            starts.append(Start("crystal" if crystal else "liquid" if condenses else "fluid", density, crystal))
        if len(starts) > 1 and not fits:
            starts[1] = replace(starts[1], on_trial=True)
        if not gas:
            return starts
        best = min((phase for phase, _ in dense), key=lambda phase: phase.free)
        gain, doubt = gas.free - best.free, best.doubt + NEGLIGIBLE / model.size
        dilute = Start("gas", gas.density if gas.density < roomy else hint)
        if gain < -doubt:
            return [dilute]
        if gain > doubt and (fits or hint > best.density / 2):
            return starts
        starts = [replace(start, on_trial=True) for start in starts]
        # A box that cannot hold the dense phase must not give its only chain to it.
        return [starts[0], dilute, *starts[1:]] if gain > 0 and fits else [dilute, *starts]

    def _in_fixed_box(self, temperature: float) -> list[Start]:
        """A uniform fluid or crystal, or a drop in its vapour, by the free energy of drops of every size."""
        model = self._model
        attracts = model.size > 1 and not self._annealing and self._table.attracts(temperature)
        fluid = Fluid(self._table, temperature) if attracts else None
        size, uniform = model.size, self._filled(model.density, temperature)
        pressure, dense = 0.0, []
        for _ in range(2 if fluid else 0):
            if dense := self._condensed(fluid, pressure, temperature):
                best = min((phase for phase, _ in dense), key=lambda phase: phase.free)
                pressure = temperature * math.exp(min(best.free, math.log(best.density)))
        if not fluid or not dense or model.density > FULLEST * best.density:
            return uniform

        counts = np.unique(np.r_[np.geomspace(2, size, 100), np.linspace(2, size, 200)].round())
        filled, volume = counts / best.density, model.box.prod()
        counts, filled = counts[filled < volume], filled[filled < volume]
        vapour = np.maximum(size - counts, 1e-9) / (volume - filled)
        inside = best.free - pressure / (best.density * temperature)
        bulk = counts * inside + (size - counts) * fluid.helmholtz(vapour) - size * fluid.helmholtz(model.density)
        # The theory errs alike in a drop and in a uniform liquid.
        doubt = best.doubt * counts * (1 - model.density / best.density)
        areas = np.array([self._shape(filled, axes, hollow)[1] for axes, hollow in self._shapes])
        # The same area, as the n^(1 - 1/dim) of a round drop.
        surface = areas.min(0) / (model.dim * BALL[model.dim] ** (1 / model.dim)) * best.density ** (1 - 1 / model.dim)
        contrast = math.log(best.density) - best.free
        least, most = (factor * max(0.0, contrast - offset) * surface for factor, offset in (LEAST_SURFACE, MOST_SURFACE))
        hopeful = bulk - doubt + least
        # A drop that has no barrier to cross forms and dissolves by itself.
        held = (hopeful < NEGLIGIBLE) & (hopeful < np.maximum.accumulate(hopeful.clip(min=0)) - 1)
        if not held.any():
            return uniform

        at = int(np.where(held, hopeful, np.inf).argmin())
        drops = []
        for shape in np.argsort(areas[:, at], kind="stable")[:2]:
            if areas[shape, at] <= CLOSE_AREA * areas[:, at].min():
                axes, hollow = self._shapes[shape]
                radius = float(self._shape(filled[at], axes, hollow)[0])
                drops.append(Drop(int(counts[at]), best.density, axes, hollow, radius))
        # The best packing of a cold cluster may not be the crystal's, so it also starts disordered.
        orders = [True, False] if any(crystal for _, crystal in dense) else [False]
        names = ["slab", "cylinder", "drop"] if model.dim == 3 else ["stripe", "drop"]
        starts = [
            Start(
                "crystalline " * crystal + ("liquid with a hole" if drop.hollow else names[drop.axes - 1]),
                model.density,
                crystal,
                drop,
            )
            for drop in drops
            for crystal in orders
        ]
        if np.min(bulk + doubt + most) < -NEGLIGIBLE:
            return starts
        if np.min(bulk + (least + most) / 2) < 0:
            return [starts[0], uniform[0], *starts[1:3]]
        return [uniform[0], *starts[:3]]

    @property
    def _shapes(self) -> list[tuple[int, bool]]:
        return [(1, False), *((axes, each) for axes in range(2, self._model.dim + 1) for each in (False, True))]

    def _shape(self, filled: np.ndarray, axes: int, hollow: bool) -> tuple[np.ndarray, np.ndarray]:
        """The radius and the area of a `Drop` that fills this volume. The area is inf if it does not fit."""
        edges = np.sort(self._model.box)[::-1]
        enclosed = edges.prod() - filled if hollow else filled
        radius = (enclosed / edges[axes:].prod() / BALL.get(axes, 2.0)) ** (1 / axes)
        return radius, np.where(2 * radius < edges[axes - 1], axes * enclosed / radius, np.inf)

    def notes(self, temperatures: np.ndarray, chains: int) -> list[str]:
        """A sentence for the summary, if the chains did not simply start as the model says."""
        said: dict[str, list[float]] = {}
        for temperature, starts in zip(temperatures.tolist(), self.starts, strict=True):
            names = list(dict.fromkeys(start.name for start in starts[:chains]))
            if len(names) > 1:
                said.setdefault(f"in different phases ({', '.join(names)}), of which any might be stable", []).append(temperature)
            elif starts[0].drop or not 0.5 < starts[0].density / self._model.density < 2:
                said.setdefault(f"as a {names[0]}, which is expected to be stable", []).append(temperature)

        def where(among: list[float]) -> str:
            low, high = min(among), max(among)
            return "" if len(temperatures) == 1 else f" at T = {low:g}" + f" to {high:g}" * (high > low)

        return [f"The chains{where(among)} started {how}." for how, among in said.items()]

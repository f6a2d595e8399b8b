"""Which phases the chains of a fluid start in.

A metastable phase can outlast any run, and chains that all start in it agree on the wrong answer. So they
start in the stable phase where a rough theory leaves no doubt of it, and otherwise in each that might be:
R-hat then shows if more than one lingers.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastmh.core.problem import Problem
from fastmh.plan.particle_drops import Drop, find_drops
from fastmh.plan.particle_theory import MOST_KINDS, NEGLIGIBLE, Fluid, PairTable, Phase
from fastmh.systems.particles.crystal import neighbour_distance

# As strayings over Lindemann's limit: between these, a crystal or a fluid may be stable in a fixed box.
FROZEN, MOLTEN = 0.95, 1.05
# In three dimensions, a soft crystal melts sooner: those of r^-6, r^-4, Yukawa's potential and the Gaussian
# core at 0.86 to 0.94 of the limit. It is soft if first neighbours repel by this many T more than second.
SOFTEST, SOFT_REPULSION = 0.83, 0.75
# At constant pressure it is the crystal's own density that counts. Hard spheres melt at 0.86 of the limit.
FROZEN_AT_PRESSURE, MOLTEN_AT_PRESSURE = 0.78, 0.97
FREEZING = 1.18  # the same at a liquid's own density. Lennard-Jones has 1.14 at its triple point.
MELT = 0.91  # a liquid's density over that of its crystal, as for hard spheres
# A hint within this fraction of the expected density is probably the better guess: for one kind, or several.
NEAR_HINT, NEAR_MIXED_HINT = 0.1, 0.3
SPARSE = 0.3  # the density of a gas is below this, where neighbours are at a distance of 1
DEEP_WELL = 4.0  # in units of T: pairs that are bound by more seldom part by small steps


@dataclass(frozen=True)
class Start:
    name: str
    density: float  # of the whole box
    crystal: bool = False
    drop: Drop | None = None
    on_trial: bool = False  # see `Configuration`


def _filling(table: PairTable, density: float, temperature: float) -> list[Start]:
    """A fluid or a crystal that fills a fixed box, or in doubt both."""
    if table.mixed:
        return [Start("fluid", density)]
    strayed, distance = table.crystal(density, temperature)[0], neighbour_distance(density, table.dim)
    first, second = np.interp([distance, math.sqrt(2) * distance], table.r, table.values[0])
    soft = table.dim == 3 and first > second + SOFT_REPULSION * temperature
    frozen, molten = (SOFTEST, 1.0) if soft else (FROZEN, MOLTEN)
    answers = sorted({strayed < frozen, strayed < molten}, reverse=strayed < 1 and not soft)
    return [Start("crystal" if crystal else "fluid", density, crystal) for crystal in answers]


def _dense_phases(table: PairTable, fluid: Fluid | None, pressure: float, temperature: float) -> list[Phase]:
    """A liquid, a crystal, both or neither: those that may be stable, if the gas is not."""
    liquid = fluid.liquid_at(pressure) if fluid else None
    crystal = None if table.mixed else table.crystal_at(pressure, temperature)
    strayed = table.crystal(crystal.density, temperature)[0] if crystal else math.inf
    if not crystal or strayed > MOLTEN_AT_PRESSURE:
        return [liquid] if liquid else []
    frozen = strayed < FROZEN_AT_PRESSURE
    if not liquid:
        return (
            [crystal]
            if frozen
            else [replace(crystal, density=MELT * crystal.density, crystal=False), crystal]
        )
    # A narrow well can hold a crystal together long after the liquid has become the stable phase.
    if (
        table.crystal(liquid.density, temperature)[0] > FREEZING
        and crystal.free > liquid.free - crystal.doubt
    ):
        return [liquid]
    return [crystal] if frozen and crystal.free < liquid.free - crystal.doubt / 2 else [liquid, crystal]


def _with_drops(
    table: PairTable, size: int, box: np.ndarray, temperature: float, uniform: list[Start]
) -> list[Start]:
    """The starts in a fixed box: the `uniform` ones, drops in their vapour, or both."""
    if not table.attracts(temperature):
        return uniform
    fluid, pressure = Fluid(table, temperature), 0.0
    for _ in range(2):
        if not (dense := _dense_phases(table, fluid, pressure, temperature)):
            return uniform
        best = min(dense, key=lambda phase: phase.free)
        pressure = temperature * math.exp(min(best.free, math.log(best.density)))
    drops, expected, at_most = find_drops(fluid, best, size, box)
    # The best packing of a cold cluster may not be the crystal's, so it also starts disordered.
    orders = [True, False] if any(phase.crystal for phase in dense) else [False]
    starts = [
        Start(
            "crystalline " * crystal + drop.name(len(box)),
            uniform[0].density,
            crystal,
            replace(drop, kind=table.kind),
        )
        for drop in drops
        for crystal in orders
    ]
    if at_most < -NEGLIGIBLE:
        return starts
    return [starts[0], *uniform, *starts[1:]] if expected < 0 else [*uniform, *starts]


class Phases:
    """`starts` has a list for each temperature, which the chains take in turn. The likeliest is first."""

    def __init__(self, problem: Problem) -> None:
        self._problem, model = problem, problem.target
        self._model, self._table = model, PairTable(model, problem.args)
        self.bond = self._table.bond  # the distance between neighbours that attract
        chosen = {each: self._choose(each) for each in set(problem.temperatures.tolist())}
        self.starts = [chosen[each] for each in problem.temperatures.tolist()]
        densities = [[start.density for start in starts] for starts in self.starts]
        self.greatest_density = max(map(max, densities))
        drops = any(start.drop for starts in self.starts for start in starts)
        apart = any(max(each) > 2 * min(each) for each in densities)
        bound = any(
            self._is_sparse(min(each)) and self._table.depth > DEEP_WELL * temperature
            for each, temperature in zip(densities, problem.temperatures, strict=True)
        )
        # Whether particles may be crowded in some places or chains, and sparse in others.
        self.may_be_uneven = (drops or apart or bound) and model.size > 1 and not problem.annealing

    def _is_sparse(self, density: float) -> bool:
        return density * self.bond**self._model.dim < SPARSE

    def _choose(self, temperature: float) -> list[Start]:
        model, table = self._model, self._table
        if model.pressure is not None:
            starts = self._at_pressure(temperature)
        else:
            starts = _filling(table, model.density, temperature)
            if self._problem.annealing:
                return starts
            starts = _with_drops(table, model.size, model.box, temperature, starts)
        # One kind of a gaseous mixture may condense while the rest do not.
        gases = [start for start in starts if not start.drop and self._is_sparse(start.density)]
        if gases and 1 < len(model.labels) <= MOST_KINDS:
            box, alone = model.box_at(gases[0].density), []
            for kind, size in enumerate(np.bincount(model.kinds).tolist()):
                pure = PairTable(model, self._problem.args, kind)
                alone += [each for each in _with_drops(pure, size, box, temperature, gases) if each.drop][:1]
            starts = [*starts[:2], *alone, *starts[2:]]
        return starts

    def _at_pressure(self, temperature: float) -> list[Start]:
        model, table, hint = self._model, self._table, self._model.density
        fluid = Fluid(table, temperature) if table.depth > 0 and model.size > 1 else None
        dense = _dense_phases(table, fluid, model.pressure, temperature)
        gas = fluid.gas_at(model.pressure) if fluid else None
        condenses = fluid is not None and fluid.condenses
        # In a full box, a particle is about to see two images of another. A small box fluctuates widely, and
        # the theory's density may be a few per cent low.
        full = hint * (model.box.min() / (2 * model.cutoffs.max())) ** model.dim
        roomy = float(full / (1.04 + 0.8 / math.sqrt(model.size)))
        if not dense or not (condenses or dense[-1].crystal):
            # One fluid forgets the hint by itself, unless that would start it as a liquid or a crystal.
            density = min(gas.density, hint) if gas and condenses and not self._is_sparse(hint) else hint
            for _ in range(20):
                if any(start.crystal for start in _filling(table, density, temperature)):
                    density *= MELT
                else:
                    break
            return [Start("fluid", density)]

        starts: list[Start] = []
        for phase in dense:
            near = abs(hint / phase.density - 1) < (NEAR_MIXED_HINT if table.mixed else NEAR_HINT)
            density = min(hint if near and not phase.crystal else phase.density, max(roomy, hint))
            name = "crystal" if phase.crystal else "liquid" if condenses else "fluid"
            starts.append(Start(name, density, phase.crystal, on_trial=bool(starts)))
        if dense[0].crystal and dense[0].density > roomy and not (gas and self._is_sparse(hint)):
            # The box may hold a liquid and yet be too small for its crystal.
            starts = [_filling(table, hint, temperature)[0], replace(starts[0], on_trial=True)]
        if not gas:
            return starts
        best, dilute = (
            min(dense, key=lambda phase: phase.free),
            Start("gas", gas.density if gas.density < roomy else hint),
        )
        gain, doubt, fits = (
            gas.free - best.free,
            best.doubt + NEGLIGIBLE / model.size,
            dense[0].density < roomy,
        )
        if gain < -doubt:
            return [dilute]
        if gain > doubt and (fits or hint > best.density / 2):
            return starts
        starts = [replace(start, on_trial=True) for start in starts]
        # A lone chain gets the first start, so that must be one which the box can hold.
        return [starts[0], dilute, *starts[1:]] if gain > 0 and fits else [dilute, *starts]

    def notes(self, chains: int) -> list[str]:
        """Sentences for the summary, where the chains did not simply start as the model says."""
        temperatures = self._problem.temperatures[: self._problem.shown].tolist()
        said: dict[str, list[float]] = {}
        for temperature, starts in zip(temperatures, self.starts, strict=False):
            names = list(dict.fromkeys(start.name for start in starts[:chains]))
            if len(names) > 1:
                how = f"in different phases, of which any might be stable: {', '.join(names)}"
            elif starts[0].drop or not 0.5 < starts[0].density / self._model.density < 2:
                how = f"in the phase that is likeliest to be stable: {names[0]}"
            else:
                continue
            said[how] = [*said.get(how, []), temperature]

        def where(among: list[float]) -> str:
            low, high = min(among), max(among)
            return "" if len(temperatures) == 1 else f" at T = {low:g}" + f" to {high:g}" * (high > low)

        return [f"The chains{where(among)} started {how}." for how, among in said.items()]

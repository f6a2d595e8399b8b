"""Placing particles without overlaps: as a fluid, as a crystal, or as a drop of either in its vapour."""

import functools
import math

import numpy as np

from fastmh.models.particles import BALL, CLOSE_PACKING, Particles, wrapped
from fastmh.plan.particle_drops import Drop
from fastmh.plan.particle_phases import Phases, Start
from fastmh.systems.particles.crystal import Lattice, neighbour_distance
from fastmh.systems.particles.overlaps import separator
from fastmh.systems.particles.system import ParticleSystem

# By dimension: the packing fraction to which soft particles are pushed apart, which takes few passes.
EASY_PACKING = {2: 0.72, 3: 0.5}
SOFT_PASSES, MOST_PASSES = 24, 20_000  # of pushing: for soft particles, and for hard cores
# A fluid starts as a lattice, scattered by this many mean spacings, which leaves no order. Independent points
# would have long waves of density, which a large liquid is slow to lose.
SCATTER = 0.4
# By dimension: the edges of a crystal's rectangular cell, in distances between neighbours.
CELL = {2: np.array([1, math.sqrt(3)]), 3: np.full(3, math.sqrt(2))}


def place_as_given(system: ParticleSystem) -> None:
    model, problem = system.model, system.problem
    starts = [
        wrapped(model.positions(start, problem.start_name), model.box) for start in problem.starts or ()
    ]
    system.fields.set_by_chain(system.positions, np.array(starts))


def _drop_sites(
    model: Particles, box: np.ndarray, drop: Drop, scatter: float, rng: np.random.Generator
) -> np.ndarray:
    """A lattice's sites in the drop, scattered by this many spacings, and then a vapour around them."""
    dim, bounded = model.dim, np.argsort(-box, kind="stable")[: drop.axes]
    cell, region = CELL[dim] * neighbour_distance(drop.density, dim), np.array(box)
    if not drop.hollow:
        region[bounded] = np.minimum(box, cell * np.ceil(2 * drop.radius / cell + 1))[bounded]
    sites = Lattice(max(drop.count, round(drop.density * region.prod())), region, False).sites(rng)
    centre = region / 2 + rng.uniform(-0.5, 0.5, dim) * cell

    def height(points: np.ndarray, period: np.ndarray) -> np.ndarray:
        """Above the drop's surface."""
        apart = (points - centre + period / 2) % period - period / 2
        return (np.linalg.norm(apart[:, bounded], axis=1) - drop.radius) * (-1 if drop.hollow else 1)

    sites = sites[np.argsort(height(sites, region), kind="stable")[: drop.count]]
    sites = centre + (sites - centre + region / 2) % region - region / 2
    sites += rng.normal(0, scatter * drop.density ** (-1 / dim), sites.shape)
    left, free = model.size - drop.count, 1 - drop.count / drop.density / box.prod()
    points = rng.random((math.ceil(2 * left / free), dim)) * box
    return np.vstack([sites, points[np.argsort(height(points, box) < 0, kind="stable")[:left]]])


def place_by_default(phases: Phases, system: ParticleSystem) -> None:
    """Give each chain a start of its own, in the phase that is its turn."""
    model, survey, cores, slots = system.model, system.survey, system.survey.cores, system.slots
    if model.density * cores.min() ** model.dim >= CLOSE_PACKING[model.dim]:
        raise ValueError(
            f"density={model.density:g} is impossible: cores of diameter {cores.min():g} are close "
            f"packed at {CLOSE_PACKING[model.dim] / cores.min() ** model.dim:g}"
        )
    separate = separator(system.grid, model.kinds)
    lattice = functools.cache(lambda may_tilt: Lattice(model.size, model.box, may_tilt))

    def place(block: int, start: Start, temperature: float, rng: np.random.Generator) -> bool:
        box = system.box[block] = model.box_at(start.density)
        scale, crystal = box[0] / model.box[0], start.crystal
        fits = crystal and not start.drop and scale * lattice(True).nearest > cores.max() * (1 + 1e-12)
        if start.drop:
            sites = _drop_sites(model, box, start.drop, 0.001 if crystal else SCATTER, rng)
        else:
            # Sites in exact rows would only ever push one another along them.
            spread = 0.0 if fits else 0.01 * cores.max() if crystal else SCATTER * system.spacing * scale
            sites = scale * lattice(crystal).sites(rng)
            sites += rng.normal(0, spread, sites.shape)
        sites = wrapped(sites, box)
        order = rng.permutation(model.size) if survey.kinds > 1 else np.arange(model.size)
        if start.drop and start.drop.kind is not None:
            # The drop's sites come first.
            system.positions[
                block, order[np.argsort(model.kinds[order] != start.drop.kind, kind="stable")]
            ] = sites
        else:
            system.positions[block] = sites[order]
        if (start.drop or not crystal) and np.any((soft := survey.diameters(temperature)) > cores):
            packing = BALL[model.dim] * np.sum((np.diagonal(soft)[model.kinds] / 2) ** model.dim) / box.prod()
            crowding = max(1, packing / EASY_PACKING[model.dim])
            separate(block, np.maximum(soft / crowding ** (1 / model.dim), cores), SOFT_PASSES)
        return fits or not cores.any() or separate(block, cores, MOST_PASSES)

    temperatures = system.problem.temperatures
    for block, (row, chain) in enumerate(zip(slots.temperature[:, 0], slots.chain[:, 0], strict=True)):
        # Temperatures that were added to the plan's get their states from the scouts, so any start will do.
        starts = phases.starts[row % len(phases.starts)]
        start, rng = starts[chain % len(starts)], system.fields.generator("starts", block)
        system.state.on_trial[block] = start.on_trial
        # Hard cores may not fit as wished: then as the other order, in a larger box, or in the model's own.
        ways = [start, Start("", start.density, not start.crystal)]
        if model.pressure is not None:
            ways += [Start("", start.density * 0.97**k, start.crystal) for k in (1, 2, 4, 8)]
        if start.drop or start.density != model.density:
            ways += [Start("", model.density, crystal) for crystal in (start.crystal, not start.crystal)]
        if not any(place(block, way, temperatures[row], rng) for way in ways):
            raise ValueError(
                f"density={model.density:g} is too high to place {model.size} particles in this box without "
                "overlaps; lower it, give a start, or take an n and box that fit a crystal (4 k**3 in a cube)"
            )
    system.facts.notes += phases.notes(slots.chains)

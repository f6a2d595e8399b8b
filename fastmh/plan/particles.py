"""The plan for `models.Particles`: the grid of cells, the moves and the starts."""

import functools
import math

import numpy as np

from fastmh import moves
from fastmh.core.problem import Problem
from fastmh.ensembles.weights import Canonical, Isobaric
from fastmh.memory import require_memory
from fastmh.models.particles import BALL, CLOSE_PACKING, Particles, wrapped
from fastmh.moves._volume import Volume
from fastmh.moves.single_site.particles import outruns_cells
from fastmh.run.simulation import Plan
from fastmh.systems.particles.crystal import BASIS, Lattice, lattice_steps, neighbour_distance
from fastmh.systems.particles.overlaps import separator
from fastmh.systems.particles.system import ParticleSystem

DEFAULT_CHAINS, BYTES_PER_PARTICLE = 4, 150
MOST_PARTICLES = 10**9  # cells and places are numbered in 32 bits
# A liquid forgets its start within a few hundred sweeps. A large one shows sooner that it has not.
FIRST_ROUND, LARGE_FIRST_ROUND, LARGE = 512, 64, 20_000

# In mean spacings: a cell's length along x, and by dimension its usual and least width. Smaller cells hold
# fewer particles that are out of reach, but a search must start on more rows.
CELL_LENGTH, CELL_WIDTH, LEAST_WIDTH = 0.25, {2: 3.0, 3: 2.0}, {2: 2.5, 3: 1.9}
# In mean spacings: how much a liquid's step and drift add to the extent of a search.
USUAL_SLACK = 0.35
# In pairs looked at: the cost of starting on a row, and of a pair whose nearest image must be found.
ROW_COST, NEAREST_COST = 24, 1.5

# By dimension: the packing fraction to which soft particles are pushed apart, which takes few passes.
EASY_PACKING = {2: 0.72, 3: 0.5}
SOFT_PASSES, MOST_PASSES = 24, 20_000  # of pushing: for soft particles, and for hard cores
# A fluid starts as a lattice, scattered by this many mean spacings, which leaves no order. Independent points
# would have long waves of density, which a large liquid is slow to lose.
SCATTER = 0.4
# By dimension: a crystal melts when a particle, among neighbours held still, strays by this fraction of their
# distance. The values put the limit within the coexistence of hard spheres, and of hard disks.
LINDEMANN = {2: 0.086, 3: 0.098}
# In three dimensions, a soft crystal melts sooner: those of r^-6, r^-4, Yukawa's potential and the Gaussian
# core at 0.86 to 0.94 of the limit. It is soft if first neighbours repel by this many T more than second.
SOFTEST, SOFT_REPULSION = 0.83, 0.75
TRIALS = 2000  # the displacements over which a particle's straying is averaged


def plan_particles(problem: Problem) -> Plan:
    model, chains = problem.target, problem.chains or DEFAULT_CHAINS
    if problem.annealing and model.pressure is not None:
        raise ValueError("anneal returns positions without a box, so it needs a model without pressure=")
    if model.size > MOST_PARTICLES:
        raise ValueError(f"n={model.size} is more than the limit of {MOST_PARTICLES} particles")
    slots = chains * len(problem.temperatures) / problem.ranks
    require_memory(
        slots * model.size * BYTES_PER_PARTICLE, f"{model.size} particles", "use fewer, or fewer chains"
    )
    chosen, isobaric = problem.moves or [moves.SingleSite()], model.pressure is not None
    far = any(outruns_cells(move.scale, model) for move in chosen if isinstance(move, moves.SingleSite))
    system = functools.partial(
        ParticleSystem,
        cells=(1, 1, 1) if far else choose_grid(model.size, model.box, model.cutoffs.max()),
        place=_place_by_default if problem.starts is None else _place_as_given,
        measures_pressure=not problem.annealing,
        # Any other move, even one that derives from this, may change the positions and not the virial.
        moves_keep_virial=all(type(move) is moves.SingleSite for move in chosen),
    )
    return Plan(
        system,
        chains,
        lanes=1,
        moves=[*chosen, Volume()] if isobaric else chosen,
        temperature_range=_temperature_range,
        weight=Isobaric(pressure=model.pressure) if isobaric else Canonical(),
        first_round=FIRST_ROUND if model.size < LARGE else LARGE_FIRST_ROUND,
        swap_interval=2,
        may_hide_wells=False,  # Heat finds no phase that the starts have not.
    )


def choose_grid(n: int, box: np.ndarray, reach: float) -> tuple[int, ...]:
    """Cells along each of three axes: one each, if looking at all pairs is the faster."""
    dim, spacing = len(box), (box.prod() / n) ** (1 / len(box))
    extent = 2 * reach + USUAL_SLACK * spacing
    # With a whole number of widths to its extent, nearly every search looks at the same number of rows.
    width = max(extent / max(1, round(extent / spacing / CELL_WIDTH[dim])), LEAST_WIDTH[dim] * spacing)
    cells = np.ones(3)
    cells[1:dim] = np.maximum(1, box[1:] // width)
    # A box that is thinner than a cell must not multiply their number.
    cells[1:dim] = np.ceil(cells[1:dim] / max(1, cells.prod() / n) ** (1 / (dim - 1)))
    cells[0] = max(1, min(box[0] // (CELL_LENGTH * spacing), 2 * n // cells.prod()))
    seen = extent / box * cells[:dim] + 1
    cost = n * np.prod(seen / cells[:dim]) + ROW_COST * math.prod(seen[1:]) * (1 + extent / box[0])
    return tuple(map(int, cells)) if cost < NEAREST_COST * n else (1, 1, 1)


def _temperature_range(system: ParticleSystem) -> tuple[float, float]:
    """From the deepest well, or the repulsion at a little under the mean spacing; or 1, with neither."""
    survey = system.survey
    pressed = np.abs(survey.values[survey.r >= 0.9 * system.spacing])
    scale = float(max(-survey.values.min(), pressed[np.isfinite(pressed)].max(initial=0))) or 1.0
    return 2 * scale, scale / 1000


def _place_as_given(system: ParticleSystem) -> None:
    model, problem = system.model, system.problem
    starts = [
        wrapped(model.positions(start, problem.start_name), model.box) for start in problem.starts or ()
    ]
    system.fields.set_by_chain(system.positions, np.array(starts))


def _would_melt(r: np.ndarray, values: np.ndarray, density: float, dim: int, temperature: float) -> set[bool]:
    """Whether a crystal would melt, by how far a particle strays among its neighbours (Lindemann's rule).

    The potential has these `values` at the distances `r`. In doubt, both answers are returned.
    """
    distance = neighbour_distance(density, dim)
    shells = lattice_steps(dim, 2) @ BASIS[dim].T
    shells = shells[np.linalg.norm(shells, axis=1) < 1.8]
    # Evenly spaced radii, in directions that are the same in every run.
    directions = np.random.default_rng(0).normal(size=(TRIALS, dim))
    radii = (np.arange(TRIALS) + 0.5) * (0.35 / TRIALS)
    trials = directions * (radii / np.linalg.norm(directions, axis=1))[:, None]
    apart = np.sqrt(radii[:, None] ** 2 + (shells**2).sum(1) - 2 * np.einsum("td,sd->ts", trials, shells))
    nearest = np.searchsorted(r, apart * distance).clip(max=len(r) - 1)
    energies = values[nearest].sum(1)
    if np.isinf(energies.min()):
        return {False}
    weights = np.exp((energies.min() - energies) / temperature) * radii ** (dim - 1)
    strayed = math.sqrt(np.average(radii**2, weights=weights)) / LINDEMANN[dim]
    first, second = np.interp([distance, math.sqrt(2) * distance], r, values)
    soft = dim == 3 and first > second + SOFT_REPULSION * temperature
    return {strayed > 1, strayed > (SOFTEST if soft else 1)}


def _packing_fraction(model: Particles, diameters: np.ndarray) -> float:
    return BALL[model.dim] * np.sum((np.diagonal(diameters)[model.kinds] / 2) ** model.dim) / model.box.prod()


def _place_by_default(system: ParticleSystem) -> None:
    """A start for each chain: a crystal where one is stable, and elsewhere scattered points, pushed apart.

    A crystal can outlive any warm-up well inside the liquid's range, so a liquid's chains never all start so.
    """
    model, survey, cores, slots = system.model, system.survey, system.survey.cores, system.slots
    if model.density * cores.min() ** model.dim >= CLOSE_PACKING[model.dim]:
        raise ValueError(
            f"density={model.density:g} is impossible: cores of diameter {cores.min():g} are close "
            f"packed at {CLOSE_PACKING[model.dim] / cores.min() ** model.dim:g}"
        )
    separate = separator(system.grid, model.kinds)
    lattice = functools.cache(lambda may_tilt: Lattice(model.size, model.box, may_tilt))

    def scatter(block: int, near: Lattice, rng: np.random.Generator, distance: float) -> None:
        sites = near.sites(rng)
        sites = wrapped(sites + rng.normal(0, distance, sites.shape), model.box)
        system.positions[block] = rng.permutation(sites) if survey.kinds > 1 else sites

    def fluid(block: int, temperature: float, rng: np.random.Generator) -> bool:
        scatter(block, lattice(False), rng, SCATTER * system.spacing)
        soft = survey.diameters(temperature)
        if np.any(soft > cores):
            crowding = max(1, _packing_fraction(model, soft) / EASY_PACKING[model.dim])
            separate(block, np.maximum(soft / crowding ** (1 / model.dim), cores), SOFT_PASSES)
        return not cores.any() or separate(block, cores, MOST_PASSES)

    def solid(block: int, temperature: float, rng: np.random.Generator) -> bool:
        fits = lattice(True).nearest > cores.max() * (1 + 1e-12)
        # Sites in exact rows would only ever push one another along them.
        scatter(block, lattice(True), rng, 0.0 if fits else 0.01 * cores.max())
        return fits or separate(block, cores, MOST_PASSES)

    @functools.cache
    def melts(temperature: float) -> list[bool]:
        if survey.kinds > 1:
            return [True]
        return sorted(_would_melt(survey.r[0], survey.values[0], model.density, model.dim, temperature))

    for block, temperature in enumerate(system.problem.temperatures[slots.temperature[:, 0]]):
        # Where the phase is in doubt the chains start in both, so that R-hat shows if either lingers.
        answers, rng = melts(temperature), system.fields.generator("starts", block)
        ways = (fluid, solid) if answers[slots.chain[block, 0] % len(answers)] else (solid, fluid)
        if not any(way(block, temperature, rng) for way in ways):
            raise ValueError(
                f"density={model.density:g} is too high to place {model.size} particles in this box without "
                "overlaps; lower it, give a start, or take an n and box that fit a crystal (4 k**3 in a cube)"
            )

"""The plan for `models.Particles`: the grid of cells, the moves and the starts."""

import functools
import math

import numpy as np

from fastmh import moves
from fastmh.core.problem import Problem
from fastmh.ensembles.weights import Canonical, Isobaric
from fastmh.memory import require_memory
from fastmh.moves._uneven_fluid import Jump, ShortSweep
from fastmh.moves._volume import Volume
from fastmh.moves.single_site.particles import outruns_cells
from fastmh.plan.particle_phases import Phases
from fastmh.plan.particle_starts import place_as_given, place_by_default
from fastmh.run.simulation import Plan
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
# In distances between neighbours: a liquid's usual step, and how far from its new partner a jump may land.
LIQUID_STEP, BOND_REACH = 0.12, 1.2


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
    phases = Phases(problem)
    # Cells shrink with the box. A grid that suits the densest start costs a gas little, but not the reverse.
    density = phases.greatest_density if problem.starts is None else model.density
    added: list[moves.Move] = [Volume()] if isobaric else []
    if not problem.moves and phases.may_be_uneven:
        # The step is in mean spacings, which follow the box.
        short = LIQUID_STEP * (1.0 if isobaric else min(1.0, phases.bond * model.density ** (1 / model.dim)))
        added += [ShortSweep(short), Jump(BOND_REACH * phases.bond)]
    far = any(outruns_cells(move.scale, model) for move in chosen if isinstance(move, moves.SingleSite))
    system = functools.partial(
        ParticleSystem,
        cells=(1, 1, 1) if far else choose_grid(model.size, model.box_at(density), model.cutoffs.max()),
        density=density,
        place=functools.partial(place_by_default, phases) if problem.starts is None else place_as_given,
        measures_pressure=not problem.annealing,
        # Any other move, even one that derives from this, may change the positions and not the virial.
        moves_keep_virial=all(type(move) is moves.SingleSite for move in chosen),
    )
    return Plan(
        system,
        chains,
        lanes=1,
        moves=[*chosen, *added],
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

"""The default start: a crystal where one is stable, and elsewhere scattered points that are pushed apart.

A crystal can outlive any warm-up well inside the liquid's range, so a liquid's chains never all start as one.
"""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from fastmh.backend.kernel import call, kernel
from fastmh.kernels.particles.crystal import Lattice, would_melt
from fastmh.kernels.particles.neighbours import BASE, DRIFT, REACH, aim, wrap
from fastmh.models.particles import BALL, CLOSE_PACKING, wrapped
from fastmh.simd import LANES

if TYPE_CHECKING:
    from fastmh.kernels.particles.layout import ParticleLayout

# By dimension: the packing fraction to which soft particles are pushed apart, which takes few passes.
EASY_PACKING = {2: 0.72, 3: 0.5}
SOFT_PASSES, MOST_PASSES = 24, 20_000
# In mean spacings: enough to leave no order in a lattice. Independent points would have long waves of
# density, which a large liquid is slow to lose.
SCATTER = 0.4
# A push undoes this many times the overlaps, less among many neighbours. From about 1.8 it does not settle.
STRENGTH = 1.35
# What is known of a particle. One that is in the way touches another that is stuck, and makes room for it.
CLEAR, UNCHECKED, IN_THE_WAY = range(3)
# Pushing gives up when this many passes have not lowered the count of overlaps, or fewer in a large system.
PATIENCE, PATIENT_PUSHES = 2000, 2 * 10**7


@kernel
def _push_apart(a: Any, passes: int) -> int:
    """Move each particle off those that it overlaps, and return how many had to move."""
    call(a.sort, 0)
    state, search, push, moved = a.state, a.search, a.push, 0
    # Pushing a little too far ends sooner, but only while there is room.
    margin = 1 + 1 / (8 + passes)
    search[REACH], search[DRIFT], search[BASE] = a.reach[0] * margin, 0.0, 0.0
    search[REACH] = min(search[REACH], a.half_box)
    for place in range(len(state)):
        i = int(a.tags[place])
        if a.status[i] == CLEAR:
            continue
        point = a.xs[place], a.ys[place], a.zs[place]
        aim(search, point, point)
        overlaps, touching, push[0], push[1], push[2] = False, 0, 0.0, 0.0, 0.0
        for k in range(call(a.collect, 0)):
            j, r = int(a.found[k]), np.sqrt(a.squares[k])
            diameter = a.diameters[a.kinds[i], a.kinds[j]]
            if j != i and r < diameter * margin:
                overlaps |= r < diameter * (1 + 1e-12)
                a.found[touching], touching = j, touching + 1
                for axis in range(a.box.size):
                    apart = state[i, axis] - state[j, axis]
                    apart -= a.box[axis] * np.rint(apart / a.box[axis])
                    push[axis] += apart * (diameter * margin - r) / max(r, 1e-300)
        for k in range(touching if overlaps else 0):
            a.status[int(a.found[k])] = IN_THE_WAY
        if not overlaps and a.status[i] != IN_THE_WAY:
            a.status[i] = CLEAR
            continue
        moved, a.status[i], share = moved + 1, UNCHECKED, STRENGTH / max(1, np.sqrt(touching))
        for axis in range(a.box.size):
            push[axis] *= share
            state[i, axis] = wrap(state[i, axis] + push[axis], a.box[axis])
        a.xs[place], a.ys[place], a.zs[place] = point[0] + push[0], point[1] + push[1], point[2] + push[2]
    return moved


class _Starter:
    def __init__(self, layout: "ParticleLayout") -> None:
        self.layout, self.model, near = layout, layout.model, layout.neighbours
        self.kinds, self.cores = self.model.kinds, layout.survey.cores
        self._diameters, self._reach = np.zeros_like(self.cores), np.zeros(1)
        self.lattice = functools.cache(functools.partial(Lattice, near.n, self.model.box))
        self._status = np.zeros(near.n, np.uint8)
        self._push = _push_apart(
            status=self._status,
            sort=near.sort_with(own_tags=np.arange(near.n, dtype=float)),
            collect=near.collect(tags=True),
            state=layout.positions,
            box=layout.box,
            search=near.search,
            **near.sorted,
            squares=near.squares,
            found=near.found,
            push=layout.scratch((3,)),
            kinds=self.kinds,
            diameters=self._diameters,
            reach=self._reach,
            half_box=self.model.box.min() / 2,
        )

    def packing(self, diameters: np.ndarray) -> float:
        dim = self.model.dim
        return BALL[dim] * np.sum((np.diagonal(diameters)[self.kinds] / 2) ** dim) / self.model.box.prod()

    def separate(self, block: int, diameters: np.ndarray, passes: int) -> bool:
        """Whether every overlap was removed."""
        self._diameters[...], self._reach[0] = diameters, diameters.max() * (1 + 1e-12)
        self._status[:] = UNCHECKED
        fewest, when, patience = np.inf, 0, np.clip(PATIENT_PUSHES // self.model.size, 20, PATIENCE)
        for done in range(passes):
            if (moved := self._push(done, block)) == 0:
                return True
            if moved < 0.99 * fewest:
                fewest, when = moved, done
            if done > when + patience:
                break
        return False

    def fluid(self, block: int, temperature: float, rng: np.random.Generator) -> bool:
        model = self.model
        self._place(block, self.lattice(False), rng, SCATTER * self.layout.spacing)
        soft = self.layout.survey.diameters(temperature)
        if np.any(soft > self.cores):
            crowding = max(1, self.packing(soft) / EASY_PACKING[model.dim])
            self.separate(block, np.maximum(soft / crowding ** (1 / model.dim), self.cores), SOFT_PASSES)
        return not self.cores.any() or self.separate(block, self.cores, MOST_PASSES)

    def solid(self, block: int, temperature: float, rng: np.random.Generator) -> bool:
        fits = self.lattice(True).nearest > self.cores.max() * (1 + 1e-12)
        # Sites in exact rows would only ever push one another along them.
        self._place(block, self.lattice(True), rng, 0.0 if fits else 0.01 * self.cores.max())
        return fits or self.separate(block, self.cores, MOST_PASSES)

    def _place(self, block: int, lattice: Lattice, rng: np.random.Generator, scatter: float) -> None:
        """Near the sites of a crystal, with the kinds mixed."""
        sites = lattice.sites(rng)
        sites = wrapped(sites + rng.normal(0, scatter, sites.shape), self.model.box)
        self.layout.positions[block] = rng.permutation(sites) if self.kinds.any() else sites


def place_particles(layout: "ParticleLayout") -> None:
    """Give every chain a start of its own."""
    starter, model, survey = _Starter(layout), layout.model, layout.survey
    if model.density * survey.cores.min() ** model.dim >= CLOSE_PACKING[model.dim]:
        raise ValueError(
            f"density={model.density:g} is impossible: cores of diameter {survey.cores.min():g} are close "
            f"packed at {CLOSE_PACKING[model.dim] / survey.cores.min() ** model.dim:g}"
        )
    temperatures = layout.problem.temperatures
    melts = [
        [True]
        if survey.kinds > 1
        else sorted(would_melt(survey.r[0], survey.values[0], model.density, model.dim, temperature))
        for temperature in temperatures
    ]
    for block, seed in enumerate(layout.block_seeds()):
        index, rng = layout.slots.temperature[block, 0], np.random.default_rng(seed)
        # Where the phase is in doubt the chains start in both, so that R-hat shows if either lingers.
        melted = melts[index][layout.slots.chain[block, 0] % len(melts[index])]
        ways = [starter.fluid, starter.solid][:: 1 if melted else -1]
        if not any(way(block, temperatures[index], rng) for way in ways):
            raise ValueError(
                f"density={model.density:g} is too high to place {model.size} particles in this box without "
                "overlaps; lower it, give a start, or take an n and box that fit a crystal (4 k**3 in a cube)"
            )
    # With one kind, searches leave the tags as they are.
    layout.neighbours.found[:, : model.size + 2 * LANES] = 0

"""The layout for particles."""

import inspect
import math
from typing import Any

import numpy as np

from fastmh import moves
from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.compiler.user import required_parameters
from fastmh.errors import EnergyError
from fastmh.kernels.layout import Layout, Role
from fastmh.kernels.particles import measure
from fastmh.kernels.particles.crystal import neighbour_distance
from fastmh.kernels.particles.neighbours import Neighbours, wrap
from fastmh.kernels.particles.potential import Potential
from fastmh.kernels.particles.start import place_particles
from fastmh.kernels.particles.survey import Survey
from fastmh.kernels.particles.sweep import add_sweep
from fastmh.kernels.particles.volume import add_volume_move
from fastmh.core.problem import Problem
from fastmh.memory import require_memory
from fastmh.models.particles import Particles, pairs_within, wrapped
from fastmh.observables import RadialDistribution

DEFAULT_CHAINS = 4
BYTES_PER_PARTICLE = 150
MOST_PARTICLES = 10**9
# A liquid forgets its start within a few hundred sweeps. A large one shows sooner that it has not.
FIRST_ROUND, LARGE_FIRST_ROUND, LARGE = 512, 64, 20_000


@kernel
def _wrap_all(a: Any, n: int) -> None:
    for i in range(len(a.state)):
        for axis in range(a.box.size):
            if not abs(a.state[i, axis]) < np.inf:
                raise ValueError("the move gave a position that is not finite")
            a.state[i, axis] = wrap(a.state[i, axis], a.box[axis])


def _takes_box(function: Any, states: int, args: tuple[Any, ...]) -> bool:
    """Whether the parameter after the states is the box, and not the first of `args`."""
    further = required_parameters(function) - states
    try:
        names = list(inspect.signature(getattr(function, "py_func", function)).parameters)
    except (TypeError, ValueError):
        return False
    return names[states : states + 1] == ["box"] or (further > 0 and further != len(args))


class ParticleLayout(Layout):
    """`positions` and `box` are the state without its axis of lanes. Steps are in mean spacings."""

    kind = "particles"
    swap_interval = 2

    def __init__(self, problem: Problem) -> None:
        self.model: Particles = problem.target
        model, chains = self.model, problem.chains or DEFAULT_CHAINS
        if problem.annealing and model.pressure is not None:
            raise ValueError("anneal returns positions without a box, so it needs a model without pressure=")
        if model.size > MOST_PARTICLES:
            raise ValueError(f"n={model.size} is more than the limit of {MOST_PARTICLES} particles")
        slots = chains * len(problem.temperatures) / problem.ranks
        require_memory(
            slots * model.size * BYTES_PER_PARTICLE, f"{model.size} particles", "use fewer, or fewer chains"
        )
        super().__init__(problem, chains, lanes=1)
        self.size, self.pressure = model.size, model.pressure
        self.first_round = FIRST_ROUND if model.size < LARGE else LARGE_FIRST_ROUND
        self.positions = self.allocate("state", (model.size, model.dim, 1), float, Role.STATE)[..., 0]
        self.box = self.allocate("box", (model.dim, 1), float, Role.STATE)[..., 0]
        self.box[...], self.spacing = model.box, model.density ** (-1 / model.dim)

        self.neighbours = Neighbours(self, self.positions, self.box, model.kinds, model.cutoffs.max())
        self.potential = Potential(self, model, self.neighbours)
        self.route = self.potential.route
        self.survey = Survey(self.potential, model.cutoffs, problem.temperatures.min())
        self._add_sums()
        self._start()
        self.explainers.append(self._explain_state)

        gap = neighbour_distance(model.density, model.dim) - np.diagonal(self.survey.cores).mean()
        self.first_step = float(np.clip(0.7 * gap / self.spacing, 1e-4, 0.12))
        self.step = self.scratch((1,))
        self.step[...] = self.first_step
        for move in problem.moves or [moves.SingleSite()]:
            self._add(move)
        if model.pressure is not None:
            add_volume_move(self)
        if not problem.annealing:
            measure.add_pressure(self)
        self._describe()

    def _add_sums(self) -> None:
        """Sweeps keep the virial true where that is cheap, since it costs half a sweep to recount."""
        tail_energy, tail_pressure = self.model.tail_terms(self.problem.args)
        self.on_examples["pair"] = lambda: np.append(self.survey.sample(self.potential), tail_energy)
        self.recount = measure.recount(self, "energy", self.energy, tail_energy)
        wanted = not self.problem.annealing and (tail_pressure != 0 or not self.survey.is_flat)
        sweeps_only = all(isinstance(move, moves.SingleSite) for move in self.problem.moves or ())
        self.keeps_virial = wanted and sweeps_only and self.route == "recorded"
        self.virial = self.allocate(
            "virial", (1,), float, Role.DERIVED if self.keeps_virial else Role.SCRATCH
        )
        tail = self.model.dim * tail_pressure
        self.recount_virial: Any = measure.recount(self, "virial", self.virial, tail) if wanted else 0

    def _describe(self) -> None:
        fixed, flat = self.pressure is None, self.survey.is_flat
        self.conserved = ["density", "box"] * fixed + ["energy"] * flat
        self.conserved += ["pressure"] * (fixed and flat and not self.survey.jump_reach)
        self.extras["jumps"] = np.array(self.survey.jump_reach > 0)
        if self.model.types is not None:
            self.extras["types"] = self.model.types

    def _start(self) -> None:
        model, name = self.model, self.problem.start_name
        if self.problem.starts is None:
            place_particles(self)
        else:
            starts = [wrapped(model.positions(start, name), model.box) for start in self.problem.starts]
            for block, chain in enumerate(self.slots.chain[:, 0]):
                self.positions[block] = starts[chain % len(starts)]
        self.run([self.recount])
        for block in np.flatnonzero(~np.isfinite(self.energy[:, 0])).tolist():
            raise self._energy_error(block, "the start")
        if self.keeps_virial:
            self.run([self.recount_virial])

    def _energy_error(self, block: int, what: str) -> EnergyError:
        """An error that names a pair whose energy is not finite."""
        state, kinds = np.array(self.positions[block]), self.model.kinds
        first, second, r = pairs_within(state, np.asarray(self.box[block]), self.model.cutoffs.max())
        values = self.potential(r, kinds[first] * self.neighbours.kinds + kinds[second])
        where = f"{what} of chain {self.slots.chain[block, 0]}"
        for k in np.flatnonzero(~np.isfinite(values)):
            pair = f"particles {first[k]} and {second[k]}"
            if values[k] == math.inf or r[k] == 0:
                return EnergyError(f"{where} is forbidden: {pair} overlap, at a distance of {r[k]:g}", state)
            # Python may have an exception for this distance, where compiled code has only NaN.
            self.model.potential(r[k], kinds[first[k]], kinds[second[k]], self.problem.args)
            found = f"pair(r) is {values[k]} at r={r[k]:g}, for {pair} in {where}"
            return EnergyError(f"{found}; return np.inf to mark a forbidden distance", state)
        return EnergyError(f"{where} is forbidden: particles overlap, and its energy is not finite", state)

    def _explain_state(self, block: int) -> None:
        if not self.energy[block, 0] > -math.inf:
            raise self._energy_error(block, "a proposed state")
        if (side := self.box[block].min()) < 2 * (cutoff := self.model.cutoffs.max()) * (1 - 1e-14):
            raise ValueError(
                f"at pressure={self.pressure:g} the box has shrunk to a side of {side:g}, below twice "
                f"cutoff={cutoff:g}; use more particles or a shorter cutoff"
            )

    def _add(self, move: moves.Move) -> None:
        if isinstance(move, moves.SingleSite):
            add_sweep(self, move)
        elif isinstance(move, moves.Proposal | moves.Local):
            from fastmh.kernels.custom import add_custom_move

            add_custom_move(self, move)
        else:
            raise ValueError(
                f"move={move.name}() does not apply to particles; use SingleSite, Proposal or Local"
            )

    def load_snapshot(self) -> list[Routine]:
        return [_wrap_all(state=self.positions, box=self.box), self.recount]

    def observe(self, name: str, function: Any, states: list[Blocked]) -> tuple[Routine, Blocked]:
        if isinstance(function, RadialDistribution):
            if len(states) > 1:
                raise ValueError(f"{name!r} is of one state; put it in observables, not pair_observables")
            self.extras[f"{name}.r"] = function.r
            self.functions.append(measure.Settings(name, function))  # type: ignore[arg-type]
            return measure.radial_distribution(self, function)
        boxes = [self.arrays["box"]] if _takes_box(function, len(states), self.problem.args) else []
        return super().observe(name, function, states + boxes)

    def other_examples(self, inputs: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        return [tuple(0.97 * (each[::-1] if each.ndim == 2 else each) for each in inputs)]

    def recounted(self) -> np.ndarray:
        running = np.array(self.energy)
        self.run([self.recount])
        found, self.energy[...] = np.array(self.energy), running
        # A pair at contact may overlap by a rounding error.
        return np.where(found == math.inf, running, found)

    def energy_of(self, state: np.ndarray) -> float:
        return self.model.energy(state, args=self.problem.args)

    def temperature_range(self) -> tuple[float, float]:
        scale = self.survey.energy_scale(self.spacing)
        return 2 * scale, scale / 1000

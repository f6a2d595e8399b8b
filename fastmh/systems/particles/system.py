"""Particles in a periodic box, one chain to a block."""

import inspect
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.compiler.fingerprint import fingerprint
from fastmh.compiler.user import required_parameters
from fastmh.core.fields import Fields, Role
from fastmh.core.problem import Problem
from fastmh.core.system import Facts, System
from fastmh.errors import EnergyError
from fastmh.models.particles import Particles, pairs_within, require_pair_energy
from fastmh.systems.particles import measurements
from fastmh.systems.particles.cells import Grid
from fastmh.systems.particles.configuration import Configuration, reload
from fastmh.systems.particles.crystal import neighbour_distance
from fastmh.systems.particles.pairs import pair_sum
from fastmh.systems.particles.potential import Potential, Term
from fastmh.systems.particles.survey import MOST_JUMPS, Survey

# In T. A bound pair's energy spans about this much, so errors allow for no deeper a well that was missed.
DEEPEST_MISSED = 8.0


def _takes_box(function: Any, states: int, args: tuple[Any, ...]) -> bool:
    """Whether an observable's parameter after the states is the box, and not the first of `args`."""
    further = required_parameters(function) - states
    try:
        names = list(inspect.signature(getattr(function, "py_func", function)).parameters)
    except (TypeError, ValueError):
        return False
    return names[states : states + 1] == ["box"] or (further > 0 and further != len(args))


class ParticleSystem(System):
    """`positions` and `box` are the STATE arrays, without their axis of lanes.

    `cells` is the number of cells along three axes, which suits the `density` of the densest start. `place`
    fills `positions` with the starts, and may scale `box`. Unless `moves_keep_virial`, a move may change the
    positions and leave the virial stale, so each draw recounts it.
    """

    name = "particles"

    def __init__(
        self,
        problem: Problem,
        fields: Fields,
        cells: tuple[int, ...],
        density: float,
        place: Callable[["ParticleSystem"], None],
        measures_pressure: bool,
        moves_keep_virial: bool,
    ) -> None:
        super().__init__(problem, fields)
        self.model: Particles = problem.target
        model = self.model
        self.positions = fields.add("state", (model.size, model.dim, 1), float, Role.STATE)[..., 0]
        self.box = fields.add("box", (model.dim, 1), float, Role.STATE)[..., 0]
        self.box[...], self.spacing = model.box, model.density ** (-1 / model.dim)
        self.cutoff = float(model.cutoffs.max())
        self.grid = Grid(fields, model, self.positions, self.box, cells, model.box_at(density)[0])
        self.potential = Potential(self, model)
        tail_energy, tail_pressure = model.tail_terms(problem.args)
        survey = self.survey = Survey(
            self.potential,
            model.cutoffs,
            problem.temperatures[: problem.shown or None],
            has_tail=tail_pressure != 0,
            half_box=model.box.min() / 2 if model.pressure is None else math.inf,
            barriers=self.potential.barriers,
        )
        self.facts = self._facts()

        self.functions.on_examples["pair"] = lambda: np.append(
            survey.sample(self.potential.as_written), tail_energy
        )
        has_virial = measures_pressure and (tail_pressure != 0 or not survey.is_flat)
        total_virial = self._total("virial", model.dim * tail_pressure) if has_virial else None
        # A recount of the virial costs half a sweep. Keeping it up to date is cheaper if `pair` is recorded.
        kept = has_virial and moves_keep_virial and self.potential.route == "recorded"
        self.state = Configuration(
            positions=self.positions,
            box=self.box,
            beta=self.beta,
            on_trial=fields.add("on_trial", (1,), float, Role.STATE),
            cutoff=self.cutoff,
            spacing_per_edge=self.spacing / model.box[0],
            free_path=fields.add("free_path", (1,)),
            energy=self.energy,
            virial=fields.add("virial", (1,), float, Role.DERIVED if kept else Role.SCRATCH),
            total_energy=self._total("energy", tail_energy),
            total_virial=total_virial if kept else None,
        )
        # The first guess is most of the gap between hard cores, or else a liquid's usual step.
        gap = neighbour_distance(density, model.dim) - np.diagonal(survey.cores).mean()
        self.state.free_path[...] = np.clip(0.7 * gap * density ** (1 / model.dim), 1e-4, 0.12)

        place(self)
        self.run(self.load_snapshot())
        self.require_allowed_starts()
        require_pair_energy(model, np.array(self.positions[0] * (model.box / self.box[0])), problem.args)
        self.functions.explainers.append(self._explain_small_box)
        if measures_pressure:
            self._measure_pressure(None if kept else total_virial)
        if model.pressure is not None:
            self.swap_energy = fields.scratch((1,))
            args = measurements.EnthalpyArgs(
                state=self.state, pressure=model.pressure, enthalpy=self.swap_energy
            )
            self.update_energy.append(measurements.enthalpy(args))

    def _facts(self) -> Facts:
        model, flat, jumps = self.model, self.survey.is_flat, self.survey.jump_reach > 0
        facts = Facts("particles", model.size, self.potential.route, pressure=model.pressure)
        fixed = model.pressure is None
        facts.conserved += ["density", "box"] * fixed + ["energy"] * flat
        facts.conserved += ["pressure"] * (fixed and flat and not jumps)
        facts.extras = {"jumps": np.array(jumps)} | ({} if model.types is None else {"types": model.types})
        if not flat:
            facts.excitations = self._encounter()
        if self.survey.ends_in_step:
            facts.definitions["pressure"] = 2  # the first left out the step at the cutoff
        if (barriers := self.potential.barriers).any():
            where = f"r = {barriers.max():.3g}" + " or less" * (len(barriers) > 1)
            facts.notes.append(
                f"The potential's barrier at {where} hides a bottomless well, so it is a hard core."
            )
        return facts

    def _encounter(self) -> dict[str, list[float]]:
        """As `About.excitations`: the energy of two particles that meet, which a thin gas may never show."""
        values = self.survey.values[np.isfinite(self.survey.values)]
        coldest = self.problem.temperatures.min()
        repulsion = min(values.max(initial=0), coldest)
        energy = min(max(-values.min(initial=0), repulsion), DEEPEST_MISSED * coldest)
        # Boltzmann's factor does not limit how often it happens.
        return {"ways": [math.exp(DEEPEST_MISSED)], "energy": [float(energy)]}

    def _total(self, term: Term, tail: float) -> Routine:
        return pair_sum(self.fields, self.grid, self.cutoff, self.potential.sum(term, self.grid.found), tail)

    def _measure_pressure(self, total_virial: Routine | None) -> None:
        """Record the pressure, the density and the box."""
        survey, model, grid, total_impulse = self.survey, self.model, self.grid, None
        if survey.cores.max() > model.box.min() / 2 * (1 - 1e-9):
            raise ValueError(
                f"box has a side of {model.box.min():g}, which leaves no room to count contacts for the "
                f"pressure; it must be more than twice the hard core, {survey.cores.max():g}"
            )
        if survey.jumps.radius.shape[1] > MOST_JUMPS:
            raise ValueError(
                f"pair(r) has over {MOST_JUMPS} steps, too many to count their contacts for the pressure; "
                "if it looks r up in a table, interpolate between the entries, as np.interp does"
            )
        if survey.jump_reach:
            args = measurements.ImpulseArgs(
                state=self.state, pairs=grid.found, jumps=survey.jumps, mixed=grid.kinds > 1
            )
            total_impulse = pair_sum(self.fields, grid, survey.jump_reach, measurements.impulses(args))
        pressure, density = self.fields.scratch((1,)), self.fields.scratch((1,))
        sums = measurements.PressureArgs(
            state=self.state,
            pressure=pressure,
            density=density,
            total_virial=total_virial,
            total_impulse=total_impulse,
        )
        self.measure.append(measurements.pressure(sums))
        self.outputs |= {"pressure": pressure, "density": density, "box": self.fields.arrays["box"]}

    def observe(self, name: str, function: Any, states: list[Blocked]) -> tuple[Routine, Blocked]:
        if not getattr(function, "is_pair_histogram", False):
            boxed = _takes_box(function, len(states), self.problem.args)
            return super().observe(name, function, [*states, self.fields.arrays["box"]] if boxed else states)
        if len(states) > 1:
            raise ValueError(f"{name!r} is of one state; put it in observables, not pair_observables")
        self.facts.extras[f"{name}.r"] = function.r
        # A store knows it by its settings, as it knows a user's function by its code.
        known = {f"observables[{name!r}]": fingerprint(vars(function))}
        self.functions.all.append(SimpleNamespace(fingerprints=lambda: known))  # type: ignore[arg-type]
        return self._pair_histogram(function)

    def _pair_histogram(self, g: Any) -> tuple[Routine, Blocked]:
        labels, output = self.model.labels, self.fields.scratch((g.bins, 1))
        ideal, shells = g.ideal_counts(labels[self.model.kinds], self.model.box), output[..., 0]
        counted = g.counts_pair(labels[:, None], labels).ravel().astype(float)
        each = measurements.ShellArgs(
            pairs=self.grid.found, shells=shells, per_length=g.bins / g.r_max, counted=counted
        )
        pairs = pair_sum(self.fields, self.grid, g.r_max, measurements.count_in_shells(each))
        args = measurements.RadialArgs(
            shells=shells,
            count_pairs=pairs,
            ideal=ideal,
            box=self.box,
            on_trial=self.state.on_trial,
            strict=self.strict,
            r_max=g.r_max,
        )
        return measurements.radial_distribution(args), output

    def other_examples(self, inputs: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        return [tuple(0.97 * (each[::-1] if each.ndim == 2 else each) for each in inputs)]

    def load_snapshot(self) -> list[Routine]:
        return [reload(self.state)]

    def recounted(self) -> np.ndarray:  # type: ignore[override]
        energy, virial = np.array(self.energy), np.array(self.state.virial)
        self.run(self.load_snapshot())
        # The running sums are put back, so that looking changes no bit of the run.
        found, self.energy[...], self.state.virial[...] = np.array(self.energy), energy, virial
        # A pair at contact may seem to overlap, by a rounding error.
        return np.where(found == math.inf, energy, found)

    def energy_of(self, state: np.ndarray) -> float:
        return Particles.energy(self.model, state, args=self.problem.args)

    def energy_error(self, block: int, lane: int, energy: float, what: str) -> Exception:
        """An error that names a pair whose energy is not finite."""
        state, kinds = np.array(self.positions[block]), self.model.kinds
        first, second, r = pairs_within(state, np.asarray(self.box[block]), self.cutoff)
        values = self.potential(r, kinds[first] * self.grid.kinds + kinds[second])
        where = f"{what} of chain {self.slots.chain[block, lane]}"
        for k in np.flatnonzero(~np.isfinite(values)):
            pair = f"particles {first[k]} and {second[k]}"
            if values[k] == math.inf or r[k] == 0:
                return EnergyError(f"{where} is forbidden: {pair} overlap, at a distance of {r[k]:g}", state)
            # Python may have an exception for this distance, where compiled code has only NaN.
            self.model.potential(r[k], kinds[first[k]], kinds[second[k]], self.problem.args)
            found = f"pair(r) is {values[k]} at r={r[k]:g}, for {pair} in {where}"
            return EnergyError(f"{found}; return np.inf to mark a forbidden distance", state)
        return EnergyError(f"{where} is forbidden: particles overlap, and its energy is not finite", state)

    def _explain_small_box(self, block: int) -> None:
        if (side := self.box[block].min()) < 2 * self.cutoff * (1 - 1e-14):
            raise ValueError(
                f"at pressure={self.model.pressure:g} the box has shrunk to a side of {side:g}, below twice "
                f"cutoff={self.cutoff:g}; use more particles or a shorter cutoff"
            )

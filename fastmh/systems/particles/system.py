"""Particles in a periodic box, one chain to a block."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import call, kernel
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
from fastmh.systems.particles.cells import Grid, wrap
from fastmh.systems.particles.crystal import neighbour_distance
from fastmh.systems.particles.movable import Movable
from fastmh.systems.particles.neighbours import empty_search, neighbours
from fastmh.systems.particles.pairs import as_number, pair_sum
from fastmh.systems.particles.potential import Potential, Term
from fastmh.systems.particles.survey import MOST_JUMPS, Survey


class LoadArgs(Args):
    state: Array
    box: Array
    energy: Array
    total_energy: Routine
    virial: Array
    total_virial: Routine | None  # None if the virial is not kept


@kernel
def _load(args: LoadArgs, _: int) -> None:
    """Wrap positions that were changed from outside into the box, and recount the sums."""
    for i in range(len(args.state)):
        for axis in range(args.box.size):
            if not abs(args.state[i, axis]) < np.inf:
                raise ValueError("the move gave a position that is not finite")
            args.state[i, axis] = wrap(args.state[i, axis], args.box[axis])
    args.energy[0] = as_number(call(args.total_energy, 0))
    if args.total_virial:
        args.virial[0] = as_number(call(args.total_virial, 0))


def _takes_box(function: Any, states: int, args: tuple[Any, ...]) -> bool:
    """Whether an observable's parameter after the states is the box, and not the first of `args`."""
    further = required_parameters(function) - states
    try:
        names = list(inspect.signature(getattr(function, "py_func", function)).parameters)
    except (TypeError, ValueError):
        return False
    return names[states : states + 1] == ["box"] or (further > 0 and further != len(args))


@dataclass
class _Settings:
    """What a store knows a built-in observable by."""

    name: str
    observable: Any

    def fingerprints(self) -> dict[str, str]:
        return {f"observables[{self.name!r}]": fingerprint(vars(self.observable))}


class ParticleSystem(System):
    """`positions` and `box` are the STATE arrays, without their axis of lanes.

    `cells` is the number of cells along three axes, and `place` fills `positions` with the starts.
    `free_path` is about how far a particle can go before it meets another, in mean spacings: a guess at
    first, and then the tuned step of the last sweep. Contacts are counted over a part of it.
    """

    name = "particles"

    def __init__(
        self,
        problem: Problem,
        fields: Fields,
        cells: tuple[int, ...],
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
        self.grid = Grid(fields, model, self.positions, self.box, cells)
        self.potential = Potential(self, model)
        self.survey = Survey(self.potential, model.cutoffs, problem.temperatures.min())
        self.facts = self._facts()

        tail_energy, tail_pressure = model.tail_terms(problem.args)
        self.functions.on_examples["pair"] = lambda: np.append(
            self.survey.sample(self.potential), tail_energy
        )
        self.total_energy = self._total("energy", tail_energy)
        has_virial = measures_pressure and (tail_pressure != 0 or not self.survey.is_flat)
        total_virial = self._total("virial", model.dim * tail_pressure) if has_virial else None
        # A recount of the virial costs half a sweep. Keeping it up to date is cheaper if `pair` is recorded.
        kept = has_virial and moves_keep_virial and self.potential.route == "recorded"
        self.virial = fields.add("virial", (1,), float, Role.DERIVED if kept else Role.SCRATCH)
        self.total_virial = total_virial if kept else None  # for a move that must keep `virial` true

        place(self)
        self.energy[...] = self._evaluate(self.total_energy)
        self.require_allowed_starts()
        require_pair_energy(model, np.array(self.positions[0]), problem.args)
        if self.total_virial:
            self.virial[...] = self._evaluate(self.total_virial)
        self.functions.explainers.append(self._explain_small_box)

        gap = neighbour_distance(model.density, model.dim) - np.diagonal(self.survey.cores).mean()
        self.free_path = fields.add("free_path", (1,))
        self.free_path[...] = np.clip(0.7 * gap / self.spacing, 1e-4, 0.12)
        if measures_pressure:
            self._measure_pressure(None if kept else total_virial)
        if model.pressure is not None:
            self.swap_energy = fields.scratch((1,))
            args = measurements.EnthalpyArgs(
                enthalpy=self.swap_energy, energy=self.energy, box=self.box, pressure=model.pressure
            )
            self.update_energy.append(measurements.enthalpy(args))

    def _facts(self) -> Facts:
        model, flat, jumps = self.model, self.survey.is_flat, self.survey.jump_reach > 0
        fixed = model.pressure is None
        conserved = (
            ["density", "box"] * fixed + ["energy"] * flat + ["pressure"] * (fixed and flat and not jumps)
        )
        extras = {"jumps": np.array(jumps)} | ({} if model.types is None else {"types": model.types})
        route = self.potential.route
        return Facts(
            "particles", model.size, route, pressure=model.pressure, conserved=conserved, extras=extras
        )

    def _total(self, term: Term, tail: float) -> Routine:
        pairs = pair_sum(self.fields, self.grid, self.cutoff, self.potential.sum(term, self.grid.found))
        return measurements.total(measurements.TotalArgs(pair_sum=pairs, tail=tail, box=self.box))

    def _evaluate(self, total: Routine) -> np.ndarray:
        """(block, lane): the numbers that a routine returns."""
        blocks = range(self.slots.blocks)
        try:
            return np.array([[total(0, block)] for block in blocks], np.int64).view(float)
        except Exception as error:
            raise self.functions.explain(error, blocks) from None

    def movable(self, fields: Fields, repeats: bool) -> Movable:
        """What a move needs to displace single particles. `fields` are its own."""
        grid, hard, search = self.grid, self.model.is_hard, empty_search(fields.scratch)
        scan = grid.scan(grid.found, squares=not hard, moved=not hard, tags=grid.kinds > 1 and not hard)
        return Movable(
            state=self.positions,
            box=self.box,
            spacing_per_edge=self.spacing / self.model.box[0],
            free_path=self.free_path,
            cutoff=self.cutoff,
            kinds=grid.kinds,
            hard=hard,
            repeats=repeats,
            cells=grid.cells,
            sort=grid.sort,
            search=search,
            neighbours=neighbours(scan, search),
            energy=self.energy,
            energy_rise=None if hard else self.potential.rise("energy", grid.found),
            total_energy=self.total_energy,
            virial=self.virial,
            virial_rise=self.total_virial and self.potential.rise("virial", grid.found),
            total_virial=self.total_virial,
            sweeps=fields.add("sweeps", (1,), np.int64),
            largest=fields.scratch((1,)),
        )

    def _measure_pressure(self, total_virial: Routine | None) -> None:
        """Record the pressure, the density and the box."""
        survey, model, total_impulse = self.survey, self.model, None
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
            contacts = measurements.ImpulseArgs(
                pairs=self.grid.found,
                jumps=survey.jumps,
                mixed=survey.kinds > 1,
                box=self.box,
                beta=self.beta,
                free_path=self.free_path,
                spacing_per_edge=self.spacing / model.box[0],
            )
            total_impulse = pair_sum(
                self.fields, self.grid, survey.jump_reach, measurements.impulses(contacts)
            )
        pressure, density = self.fields.scratch((1,)), self.fields.scratch((1,))
        args = measurements.PressureArgs(
            pressure=pressure,
            density=density,
            size=model.size,
            box=self.box,
            beta=self.beta,
            virial=self.virial,
            total_virial=total_virial,
            total_impulse=total_impulse,
        )
        self.measure.append(measurements.pressure(args))
        self.outputs |= {"pressure": pressure, "density": density, "box": self.fields.arrays["box"]}

    def observe(self, name: str, function: Any, states: list[Blocked]) -> tuple[Routine, Blocked]:
        if not getattr(function, "is_pair_histogram", False):
            boxes = (
                [self.fields.arrays["box"]] if _takes_box(function, len(states), self.problem.args) else []
            )
            return super().observe(name, function, states + boxes)
        if len(states) > 1:
            raise ValueError(f"{name!r} is of one state; put it in observables, not pair_observables")
        self.facts.extras[f"{name}.r"] = function.r
        self.functions.all.append(_Settings(name, function))  # type: ignore[arg-type]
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
            shells=shells, count_pairs=pairs, ideal=ideal, box=self.box, r_max=g.r_max
        )
        return measurements.radial_distribution(args), output

    def other_examples(self, inputs: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        return [tuple(0.97 * (each[::-1] if each.ndim == 2 else each) for each in inputs)]

    def load_snapshot(self) -> list[Routine]:
        args = LoadArgs(
            state=self.positions,
            box=self.box,
            energy=self.energy,
            total_energy=self.total_energy,
            virial=self.virial,
            total_virial=self.total_virial,
        )
        return [_load(args)]

    def recounted(self) -> np.ndarray:  # type: ignore[override]
        found = self._evaluate(self.total_energy)
        # A pair at contact may seem to overlap, by a rounding error.
        return np.where(found == math.inf, self.energy, found)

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

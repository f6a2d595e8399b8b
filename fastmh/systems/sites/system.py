"""The states of any spin model on any lattice."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from fastmh.backend.args import Args
from fastmh.backend.in_turn import in_turn
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked, per_block
from fastmh.backend.threads import Team
from fastmh.compiler.compile import as_given
from fastmh.compiler.user import UserFunction
from fastmh.core.fields import Fields, Role
from fastmh.core.mover import Mover
from fastmh.core.partition import copying_parts, in_parts
from fastmh.core.problem import Problem
from fastmh.core.sums import counting
from fastmh.core.system import Facts, System
from fastmh.models.infer import Probe
from fastmh.simd import width
from fastmh.systems.sites.arrangement import colouring_of
from fastmh.systems.sites.measurement import measurement
from fastmh.systems.sites.neighbours import Tables
from fastmh.systems.sites.snapshot import SnapshotArgs, load_snapshot, take_snapshot
from fastmh.systems.sites.sweep import SweepPart, sweep_part
from fastmh.systems.sites.terms import Term, compile_term

# Padding after each component of the spins. If x, y and z lay a power of two apart in memory, they would
# evict one another from the CPU's cache.
SPARE_PACKS = 5
ROUTES = ("recorded", "numba", "python")


class Sites(System):
    """`state` is (component, place, lane) floats, in the order of `arrangement`.

    `starts(fields)` gives some blocks at a time, with their spins as (block, lane, site, ...). If those are
    forbidden, every spin is set to `fallback(chains)`. Kernels that take a pack at a time read `tables`, and
    those that take one spin at a time read `scalar_tables`.
    """

    name = "sites"
    keeps_energy = False

    def __init__(
        self,
        problem: Problem,
        fields: Fields,
        probe: Probe,
        facts: Facts,
        starts: Callable[[Fields], Iterable[tuple[slice, np.ndarray]]],
        fallback: Callable[[np.ndarray], np.ndarray] | None,
    ) -> None:
        super().__init__(problem, fields)
        self.probe, self.model, self.space, self.size = probe, probe.model, probe.space, probe.model.size
        self.arrangement = arrangement = colouring_of(self.model.lattice).arrangement(
            width() // self.lanes, self.lanes
        )
        places = (arrangement.packs + SPARE_PACKS) * width() // self.lanes
        self.state = fields.add("state", (math.prod(self.space.shape), places, self.lanes), float, Role.STATE)
        in_places = arrangement.sites.ravel()
        for blocks, spins in starts(fields):
            spins = spins.reshape(len(spins), self.lanes, self.size, -1)
            self.state[blocks, :, : len(in_places)] = np.take(spins, in_places, axis=2).transpose(0, 3, 2, 1)

        bonds = compile_term(self, probe, "bond", arrangement.bonds, self._ends_of)
        sites = compile_term(self, probe, "site", arrangement.sites, self._spins_at)
        self.tables, self.scalar_tables = map(self._tables, bonds, sites)
        route = max(self.functions.routes, key=ROUTES.index, default="recorded")
        self.facts = dataclasses.replace(facts, route=route)
        # A term that is called lane by lane passes through scratch arrays, which threads cannot share.
        self.parts = arrangement.parts(bool(problem.card)) if route == "recorded" else 1
        magnetization = self.outputs["magnetization"] = fields.scratch((self.lanes,))
        self.update_energy += measurement(self, self.model, self.tables, magnetization)
        self._check_starts(fallback)
        if probe.overrides_energy:
            self._audit_energy()

    def _spins_at(self, block: int, lane: int, sites: Any) -> np.ndarray:
        """One chain's spins at these sites, with a row for each."""
        places = self.arrangement.positions[np.ravel(sites)] // self.lanes
        spins = np.asarray(self.state)[block, :, :, lane][:, places]
        return spins.T.reshape(-1, *self.space.shape).astype(self.space.dtype)

    def _ends_of(self, block: int, lane: int, bond: int) -> np.ndarray:
        return self._spins_at(block, lane, self.model.lattice.bonds[bond])

    def _tables(self, bond: Term, site: Term) -> Tables:
        return Tables(
            spins=tuple(self.state[:, component] for component in range(self.state.shape[1])),
            wide=self.wide,
            live=per_block(self.live),
            filled=self.arrangement.filled,
            links=self.arrangement.links,
            neighbours=self.arrangement.neighbours.reshape(-1),
            adjacent=self.arrangement.adjacent,
            bond=bond,
            site=site,
            directed=not self.probe.declared,
        )

    def _check_starts(self, fallback: Callable[[np.ndarray], np.ndarray] | None) -> None:
        blocks, lanes = np.nonzero(~np.isfinite(self.recounted()))
        if fallback and len(blocks):
            values = fallback(self.slots.chain[blocks, lanes]).reshape(len(blocks), -1, 1)
            self.state[blocks, :, : self.arrangement.sites.size, lanes] = values
            self.run(self.update_energy)
        self.require_allowed_starts()

    def _audit_energy(self) -> None:
        """Compare a subclass's own `energy` with the sum of its terms, on the states that chains reach."""

        def compare(block: int, lane: int) -> None:
            self.probe.require_energy_of_terms([self.state_of(block, lane)])

        compare(0, 0)
        energy = UserFunction("energy", self.model.energy, self.problem.args, [(self.state_of(0, 0),)])
        self.functions.audits.append((energy, compare))

    def sweep(
        self, mover: Mover, propose: Callable[..., Any], move: Args, keeps_energy: bool = False
    ) -> Routine:
        """The routine of a move that visits every site in turn. `SweepPart` describes the arguments."""
        phases = self.arrangement.phases(self.parts)
        accepted = mover.fields.scratch((self.parts, width()), np.int64)
        args = SweepPart(
            acceptance=mover.acceptance,
            tables=self.tables,
            move=move,
            propose=propose,
            keeps_energy=keeps_energy,
            may_cycle=self.model.discrete,
            phases=phases,
            streams=mover.fields.streams(shape=(self.parts,)),
            accepted=accepted,
        )
        sweeps = in_parts(mover.fields, self.problem.team, sweep_part(args), self.parts, len(phases) - 1)
        return in_turn([sweeps, *counting(mover.fields, mover.acceptance, accepted, self.size)])

    @functools.cached_property
    def _snapshot(self) -> SnapshotArgs:
        return SnapshotArgs(
            spins=self.tables.spins,
            seen=self.fields.scratch((self.size, self.state.shape[1], self.lanes), self.space.dtype),
            positions=self.arrangement.positions,
            lanes=self.lanes,
            live=per_block(self.live),
            values=np.array(self.model.values if self.model.discrete else [], float),
            canonical=self.space.canonical,
            parts=copying_parts(self.slots, self.size),
        )

    def snapshot(self) -> tuple[list[Routine], Blocked]:
        seen: Any = self._snapshot.seen
        take = in_parts(self.fields, Team(), take_snapshot(self._snapshot), self._snapshot.parts, once=True)
        return [take], seen.reshape(len(seen), *self.model.state_shape, self.lanes)

    def load_snapshot(self) -> list[Routine]:
        return [load_snapshot(self._snapshot), *self.update_energy]

    def states(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        spins = np.take(np.asarray(arrays["state"]), self.arrangement.positions // self.lanes, axis=2)
        spins = spins.transpose(0, 3, 2, 1).astype(self.space.dtype, order="C")
        return spins.reshape(*spins.shape[:2], *self.model.state_shape)

    def other_examples(self, inputs: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        rng, shape = np.random.default_rng(0), self.model.state_shape
        return [
            tuple(as_given(self.space.random(self.size, rng).reshape(shape)) for _ in inputs)
            for _ in range(2)
        ]

    def recounted(self) -> np.ndarray:  # type: ignore[override]
        self.run(self.update_energy)
        return np.array(self.energy)

    def energy_of(self, state: np.ndarray) -> float:
        self.probe.require_energy_of_terms([state])
        return self.model.energy(state, *self.problem.args)

"""The layout for any spin model."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmh import moves
from fastmh.compiler.compile import as_given
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked, per_block
from fastmh.errors import EnergyError
from fastmh.kernels.layout import Layout, Role
from fastmh.core.problem import Problem
from fastmh.kernels.sites import overrelax, random_order, snapshots, sweep, swendsen_wang, wolff
from fastmh.kernels.sites.arrangement import Colouring, colouring_of
from fastmh.kernels.sites.measuring import measurement
from fastmh.kernels.sites.mirrors import Mirrors
from fastmh.kernels.sites.probing import random_spins
from fastmh.kernels.sites.starts import DefaultStarts, annealing_range, given_starts, only_rearranges
from fastmh.kernels.sites.terms import Term
from fastmh.systems.vectors.trial import unusable
from fastmh.lattices import Regular
from fastmh.simd import LANES

# Up to this size, eight chains stay in the cache, and their warm-up is short.
SMALL = 1024
# Components that lay a power of two apart would fight for the same sets of the cache.
SPARE_GROUPS = 5
ROUTES = ("recorded", "numba", "python")


def _chains_and_lanes(problem: Problem, colouring: Colouring) -> tuple[int, int]:
    """Chains go in the lanes of a small or awkward lattice, and sites in those of any other."""
    temperatures = len(problem.temperatures)
    own_sites = colouring.fill * (0.8 if isinstance(problem.target.lattice, Regular) else 0.6)
    favoured = colouring.size <= SMALL or own_sites < 0.4
    chains = problem.chains or (max(4, 2 * -(-LANES // temperatures)) if favoured else 4)
    slots = chains * temperatures
    return chains, LANES if favoured and slots / (slots + -slots % LANES) > own_sites else 1


class SiteLayout(Layout):
    """`state` is (component, place, lane) floats, in the order of `arrangement`."""

    kind = "spins"

    def __init__(self, problem: Problem, mirrors: Mirrors) -> None:
        self.model = model = problem.target
        self.mirrors, self.probe, self.size = mirrors, mirrors.probe, model.size
        starts, colouring = given_starts(problem), colouring_of(model.lattice)
        super().__init__(problem, *_chains_and_lanes(problem, colouring))
        self.wide = self.lanes > 1
        self.arrangement = arrangement = colouring.arrangement(LANES // self.lanes)
        places = (arrangement.groups + SPARE_GROUPS) * LANES // self.lanes
        components = 3 if model.kind == "sphere" else 1
        self.state = self.allocate("state", (components, places, self.lanes), float, Role.STATE)
        self.fault = self.scratch((1,), np.int64)
        self._defaults = DefaultStarts(problem, self.probe) if starts is None else None
        self._fill(starts)

        self._bind_terms()
        measure, self.outputs["magnetization"] = measurement(self)
        self.update_energy.append(measure)
        self.keeps_energy = False
        self.explainers.append(self._explain_energy)
        self._check_starts()
        for move in problem.moves or []:
            self._add(move)
        self._describe()

    def _set(self, block: int, lane: int, spins: np.ndarray) -> None:
        sites = self.arrangement.sites.ravel()
        self.state[block, :, : len(sites), lane] = spins.reshape(self.size, -1)[sites].T

    def _fill(self, starts: Any) -> None:
        slots, temperatures = self.slots, self.problem.temperatures
        for block, seed in enumerate(self.block_seeds()):
            rng = np.random.default_rng(seed)
            for lane, chain in enumerate(slots.chain[block]):
                if self._defaults:
                    spins = self._defaults.state(temperatures[slots.temperature[block, lane]], chain, rng)
                else:
                    spins = starts[chain % len(starts)]
                self._set(block, lane, spins)

    def _state_of(self, block: int, lane: int) -> np.ndarray:
        return self.states({"state": self.state[block : block + 1]})[0, lane]

    def spins_at(self, block: int, lane: int, sites: Any) -> np.ndarray:
        """One chain's spins at these sites, with a row for each."""
        spins = np.asarray(self.state)[block, :, :, lane][:, self.arrangement.positions[sites] // self.lanes]
        return (spins.T if len(spins) > 1 else spins[0]).astype(self.model.dtype)

    def _bind_terms(self) -> None:
        arrangement, spins = self.arrangement, self.model.flat(self._state_of(0, 0))
        bond = Term(self, "bond", spins[self.model.lattice.bonds[:1].ravel()], arrangement.bonds)
        site = Term(self, "site", spins[:1], arrangement.sites)
        self.route = max(bond.route, site.route, key=ROUTES.index)
        self.parts = arrangement.parts() if self.route == "recorded" else 1
        self.splits_blocks = self.parts > 1
        # What every kernel knows of the model, as `a.model`.
        self.tables: dict[str, Any] = {
            "spins": tuple(self.state[:, component] for component in range(self.state.shape[1])),
            "beta": self.beta,
            "wide": self.wide,
            "live": per_block(self.live),
            "filled": arrangement.filled,
            "slots": arrangement.slots,
            "neighbours": arrangement.neighbours.reshape(-1),
            "adjacent": arrangement.adjacent,
            "bond": bond.function,
            "bond_data": bond.data,
            "site": site.function,
            "site_data": site.data,
            "fault": self.fault,
        }
        self.scalar_tables = {**self.tables, "bond": bond.first_lane_only, "site": site.first_lane_only}

    def _check_starts(self) -> None:
        self.run(self.update_energy)
        if self._defaults and not only_rearranges(self.problem):
            # A random state is seldom allowed by hard constraints, and a uniform one often is.
            for block, lane in np.argwhere(~np.isfinite(self.energy)):
                value = self._defaults.best_uniform(0.0, self.slots.chain[block, lane])
                self._set(block, lane, np.broadcast_to(value, (self.size, *np.shape(value))))
            if not np.isfinite(self.energy).all():
                self.run(self.update_energy)
        for block, lane in np.argwhere(~np.isfinite(self.energy)):
            chain, energy, state = (
                self.slots.chain[block, lane],
                self.energy[block, lane],
                self._state_of(block, lane),
            )
            if energy != math.inf:
                raise unusable(energy, state, chain, "the start's energy")
            advice = "; give a start that is allowed" if self._defaults else ""
            raise EnergyError(f"the start of chain {chain} is forbidden: its energy is inf{advice}", state)

    def _explain_energy(self, block: int) -> None:
        """A kernel that meets a NaN leaves the spin at fault in the state."""
        if self.fault[block, 0]:
            self.fault[block, 0] = 0
            self.update_energy[0](0, block)
            lane = int(np.argmin(self.energy[block] > -math.inf))
            raise unusable(
                self.energy[block, lane], self._state_of(block, lane), self.slots.chain[block, lane]
            )

    def _add(self, move: moves.Move) -> None:
        if isinstance(move, moves.SingleSite):
            (sweep.add_sweep if move.order == "sweep" else random_order.add_random_sites)(self)
        elif isinstance(move, moves.Wolff):
            wolff.add_wolff(self)
        elif isinstance(move, moves.SwendsenWang):
            swendsen_wang.add_swendsen_wang(self)
        elif isinstance(move, moves.Overrelax):
            overrelax.add_overrelax(self)
        elif isinstance(move, moves.Exchange):
            random_order.add_exchange(self)
        elif isinstance(move, moves.Proposal | moves.Local):
            from fastmh.kernels.custom import add_custom_move

            add_custom_move(self, move)

    def _describe(self) -> None:
        model, lattice = self.model, self.model.lattice
        self.symmetric = ["magnetization"] if self.probe.sign_is_arbitrary else []
        if only_rearranges(self.problem):
            self.conserved = ["magnetization"]
        self.picture = {"values": "discrete" if model.discrete else model.kind}
        if isinstance(lattice, Regular) and not lattice.is_hypercubic:
            self.extras["positions"] = lattice.positions

    @functools.cached_property
    def _snapshot(self) -> tuple[list[Routine], Blocked]:
        seen = self.scratch((*self.model.state_shape, self.lanes), self.model.dtype)
        return [snapshots.taking(self, seen)], seen

    def snapshot(self) -> tuple[list[Routine], Blocked]:
        take, seen = self._snapshot
        return list(take), seen

    def load_snapshot(self) -> list[Routine]:
        return [snapshots.loading(self, self._snapshot[1]), *self.update_energy]

    def states(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        spins = np.take(np.asarray(arrays["state"]), self.arrangement.positions // self.lanes, axis=2)
        spins = spins.transpose(0, 3, 2, 1).astype(self.model.dtype, order="C")
        return spins.reshape(*spins.shape[:2], *self.model.state_shape)

    def other_examples(self, inputs: tuple[Any, ...]) -> list[tuple[Any, ...]]:
        rng, shape = np.random.default_rng(0), self.model.state_shape
        return [
            tuple(as_given(random_spins(self.model, self.size, rng).reshape(shape)) for _ in inputs)
            for _ in range(2)
        ]

    def recounted(self) -> np.ndarray:
        self.run(self.update_energy)
        return np.array(self.energy)

    def energy_of(self, state: np.ndarray) -> float:
        return self.model.energy(state, *self.problem.args)

    def temperature_range(self) -> tuple[float, float]:
        return annealing_range(self.problem)

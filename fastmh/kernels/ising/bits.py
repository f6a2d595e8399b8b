"""The layout with one bit per spin."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmh.core.accept import Rule
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.kernels.ising import bit_sweep
from fastmh.kernels.ising.base import IsingLayout, default_chains
from fastmh.kernels.ising.packing import OVERRUN, in_site_order, packing, unpacking
from fastmh.kernels.ising.tiles import SHORTEST_TILE, Tiling, tilings
from fastmh.core.partition import in_turns
from fastmh.kernels.layout import Role
from fastmh.core.problem import Problem
from fastmh.kernels.sites.starts import given_starts
from fastmh.core.slots import Slots
from fastmh.models.ising import Binary, Ising
from fastmh.simd import LANES

ALL_BITS = np.uint64(2**64 - 1)
MOST_AXES = 6
# What a block costs per step apart from its sweep, in vectors.
OVERHEAD = 4
# From this size up, four chains keep the vectors full.
LARGE = 128**2
RANDOM_WORDS_AT_ONCE = 2**20


def fits_in_bits(model: Binary) -> bool:
    """Whether it is a periodic hypercubic Ising model with one size of coupling and one field."""
    lattice = model.lattice
    return (
        isinstance(model, Ising)
        and lattice.is_hypercubic
        and lattice.periodic
        and min(lattice.shape) >= SHORTEST_TILE
        and len(lattice.shape) <= MOST_AXES
        and np.ptp(np.abs(model.J)) == 0
        and np.ptp(model.h) == 0
    )


def _cheapest_tiling(problem: Problem, chains: int) -> Tiling:
    def cost(tiling: Tiling) -> float:
        blocks = Slots(problem, chains, tiling.lanes).all_blocks
        # Narrow blocks win a near tie: they share out better among threads.
        return blocks * (tiling.vectors + OVERHEAD) * (1.05 if tiling.wide else 1)

    return min(tilings(problem.target.lattice.shape), key=cost)


class BitLayout(IsingLayout):
    """`bits` is the vectors of a `Tiling`, flat. A bit is set for a spin of 1."""

    def __init__(self, problem: Problem) -> None:
        chains = default_chains(problem, 4 if problem.target.size >= LARGE else 2 * LANES)
        self.tiling = tiling = _cheapest_tiling(problem, chains)
        super().__init__(problem, chains, tiling.lanes)
        self.packed_shape, self.splits_blocks = tiling.shape, len(tiling.strips) > 2
        self.coupling, self.field = abs(float(np.ravel(self.model.J)[0])), float(np.ravel(self.model.h)[0])
        self.bits = self.allocate("bits", (tiling.vectors * LANES,), np.uint64, Role.STATE)
        self._lattice = {
            "signs": self._signs(),
            "geometry": tiling.geometry,
            "rows": tiling.rows,
            "strips": tiling.strips,
            "length": tiling.lengths[-1],
            "used": tiling.used_bits,
        }
        self._start()
        self._add_sweep()
        self.update_energy.append(self._measuring(self.bits, self.energy, self.outputs["magnetization"]))

    def _signs(self) -> Any:
        """What `broken_bonds` needs."""
        negative, tiling = np.asarray(self.model.J) < 0, self.tiling
        if negative.all() or not negative.any():
            return ALL_BITS if negative.all() else np.uint64(0)
        upward = negative.reshape(-1, *tiling.shape)
        bonds = [*upward, *(np.roll(each, 1, axis) for axis, each in enumerate(upward))]
        words = np.empty((len(bonds), tiling.vectors, LANES), np.uint64)
        for packed, each in zip(words, bonds, strict=True):
            packing(tiling, packed.reshape(-1), np.repeat(each.view(np.int8), tiling.lanes))()
        # Chains share the couplings, so a wide block needs one word of each vector.
        signs = words[:, :, : LANES // tiling.lanes].transpose(1, 0, 2)
        return np.ascontiguousarray(signs).reshape(-1)

    def _start(self) -> None:
        bits, starts = np.asarray(self.bits), given_starts(self.problem)
        if starts is not None:
            for words, chains in zip(bits, self.slots.chain, strict=True):
                packing(self.tiling, words, starts[chains % len(starts)].T.ravel())()
            return
        for words, values, seed in zip(bits, self.uniform_starts(), self.block_seeds(), strict=True):
            if np.isnan(values).any():
                generator = np.random.SFC64(seed)
                for first in range(0, words.size, RANDOM_WORDS_AT_ONCE):
                    piece = words[first : first + RANDOM_WORDS_AT_ONCE]
                    piece[:] = generator.random_raw(piece.size)
            for lane in np.flatnonzero(~np.isnan(values)):
                words[lane :: self.lanes] = ALL_BITS if values[lane] > 0 else 0

    def _class_costs(self) -> tuple[float, ...]:
        """What a flip costs with 0, 1, ... broken bonds; in a field, for a spin of -1 and then of 1."""
        axes = len(self.tiling.shape)
        costs = 4 * self.coupling * np.arange(axes, -axes - 1, -1)
        if self.field:
            costs = np.concatenate([costs - 2 * self.field, costs + 2 * self.field])
        elif self.problem.rule == Rule.METROPOLIS:
            costs = costs[: axes + 1]  # the rest are as likely as the last
        return tuple(costs.tolist())

    def _add_sweep(self) -> None:
        mover, costs, strips = self.add_mover("SingleSite"), self._class_costs(), len(self.tiling.strips) - 1
        shared = {
            "costs": costs,
            "table": self.scratch((len(costs), bit_sweep.DIGITS + 1, LANES), np.uint64),
            "flipped": self.scratch((strips, LANES), np.int64),
        }
        streams = self.streams(f"{mover.key}/streams", (strips, 2))
        sweep_strip = bit_sweep.sweep_strip(spins=self.bits, streams=streams, **self._lattice, **shared)
        mover.routine = bit_sweep.sweep(
            sweep_strips=in_turns(self, sweep_strip, strips) if strips > 1 else sweep_strip,
            beta=self.beta,
            tabulated=self.scratch((LANES,)),
            rule=self.problem.rule,
            accepted=mover.accepted,
            proposed=mover.proposed,
            size=self.size,
            wide=self.tiling.wide,
            **shared,
        )

    def _measuring(self, bits: Blocked, energy: Blocked, magnetization: Blocked) -> Routine:
        strips = len(self.tiling.strips) - 1
        counts = self.scratch((strips, 2, LANES))
        return bit_sweep.measure(
            count_strip=bit_sweep.count_strip(spins=bits, counts=counts, **self._lattice),
            team=self.problem.team,
            outcomes=self.scratch((strips,), np.int64),
            counts=counts,
            coupling=self.coupling,
            field=self.field,
            bonds=self.model.lattice.n_bonds,
            size=self.size,
            energy=energy,
            magnetization=magnetization,
            wide=self.tiling.wide,
        )

    @functools.cached_property
    def _snapshot(self) -> tuple[Routine, Blocked]:
        spins: Any = self.scratch((self.size * self.lanes + OVERRUN,), np.int8)
        shaped = spins[:, :-OVERRUN].reshape(-1, *self.tiling.shape, self.lanes)
        return unpacking(self.tiling, self.bits, spins), shaped

    def snapshot(self) -> tuple[list[Routine], Blocked]:
        return [self._snapshot[0]], self._snapshot[1]

    def states(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        packed = np.empty((len(arrays["bits"]), self.lanes, -(-self.size // 8)), np.uint8)
        for words, block in zip(np.asarray(arrays["bits"]), packed, strict=True):
            in_site_order(self.tiling, words, block)
        return packed

    def exact_energies(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        energy, magnetization = self.scratch((self.lanes,)), self.scratch((self.lanes,))
        self.run([self._measuring(arrays["bits"].view(Blocked), energy, magnetization)])
        return np.array(energy)

"""The system with one bit per spin, and its energy."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array, Static
from fastmh.backend.kernel import kernel
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.backend.threads import Team
from fastmh.core.chains import store_chains, total
from fastmh.core.every_block import on_every_block
from fastmh.core.fields import BATCH, Fields, Role, lanes_last
from fastmh.core.partition import copying_parts, in_parts
from fastmh.core.problem import Problem
from fastmh.core.sums import in_few_rows
from fastmh.core.system import Facts
from fastmh.simd import count_bits, lanewise, load, splat, store, width
from fastmh.systems._two_valued import TwoValued, Uniform
from fastmh.systems.bits.neighbours import PackedLattice, broken_bonds, columns_of, real_sites, rows_of
from fastmh.systems.bits.packing import OVERRUN, batches_of, in_site_order, packing, unpacking
from fastmh.systems.bits.tiles import Tiling

ALL_BITS = np.uint64(2**64 - 1)


class CountArgs(Args):
    lattice: PackedLattice
    counts: Array  # (patch, 2, word): the broken bonds, and the spins that are up


@lanewise
def _count_upward(broken: Any, sites: Any) -> Any:
    """Counting only the bonds that lead up an axis counts each once."""
    return sum(count_bits(bond & sites) for bond in broken[: len(broken) // 2])


@kernel
def _count_patch(args: CountArgs, patch: int) -> None:
    """Fill one patch's counts."""
    lattice, (left, right) = args.lattice, columns_of(args.lattice, patch)
    broken = ups = splat(np.uint64(0))
    for row in rows_of(lattice, patch):
        for x in range(left, right):
            sites, vector = real_sites(lattice, row, x), lattice.rows[row, -1] + x
            broken += _count_upward(broken_bonds(lattice, row, x, vector), sites)
            ups += count_bits(load(lattice.spins, vector * width()) & sites)
    store(args.counts, 2 * patch * width(), broken)
    store(args.counts, (2 * patch + 1) * width(), ups)


class MeasureArgs(Args):
    counts: Array
    coupling: float
    field: float
    bonds: int
    size: int
    energy: Array
    magnetization: Array
    wide: Static[bool]


@kernel
def _measure(args: MeasureArgs, _: int) -> None:
    """Set the energy and the magnetization from the counts of all the patches."""
    broken = ups = splat(0.0)
    for i in range(0, args.counts.size, 2 * width()):
        broken += load(args.counts, i)
        ups += load(args.counts, i + width())
    moment = 2.0 * total(ups, args.wide) - args.size
    energy = args.coupling * (2.0 * total(broken, args.wide) - args.bonds) - args.field * moment
    store_chains(args.energy, 0, energy, args.wide)
    store_chains(args.magnetization, 0, moment / args.size, args.wide)


class Bits(TwoValued):
    """`bits` is the vectors of the `tiling`, flat. A bit is set for a spin of 1.

    Every bond has the same size of `coupling`, and every site the same `field`.
    """

    name = "bits"
    keeps_energy = False

    def __init__(
        self,
        problem: Problem,
        fields: Fields,
        facts: Facts,
        tiling: Tiling,
        given: np.ndarray | None,
        uniform: Uniform,
    ) -> None:
        super().__init__(problem, fields, dataclasses.replace(facts, packed_shape=tiling.shape))
        self.tiling, self.patches = tiling, tiling.patches(bool(problem.card))
        self.parts = self.patches.parts
        self.coupling, self.field = abs(float(np.ravel(self.model.J)[0])), float(np.ravel(self.model.h)[0])
        self.bits = fields.add("bits", (tiling.vectors * width(),), np.uint64, Role.STATE)
        self.lattice = tiling.lattice(self.bits, self._signs(), self.patches)
        if given is None:
            self._draw_starts(uniform)
        else:
            for blocks in batches_of(self.slots.blocks, self.size * self.lanes):
                spins = lanes_last(given[self.slots.chain[blocks] % len(given)])
                flat: Any = np.ascontiguousarray(spins).reshape(len(spins), -1).view(Blocked)
                on_every_block(packing(tiling, self.bits[blocks], flat), len(flat))
        magnetization = self.outputs["magnetization"] = fields.scratch((self.lanes,))
        counts = fields.scratch((len(self.patches.table), 2, width()))
        adding, few = in_few_rows(fields, counts)
        self.update_energy += [self._counting(self.lattice, counts, problem.team), *adding]
        self.update_energy.append(self._measuring(few, self.energy, magnetization))

    def _signs(self) -> np.uint64 | np.ndarray:
        negative, tiling = np.asarray(self.model.J) < 0, self.tiling
        if negative.all() or not negative.any():
            return ALL_BITS if negative.all() else np.uint64(0)
        upward = negative.reshape(-1, *tiling.shape)
        bonds = [*upward, *(np.roll(each, 1, axis) for axis, each in enumerate(upward))]
        words = np.empty((len(bonds), tiling.vectors, width()), np.uint64)
        for packed, each in zip(words, bonds, strict=True):
            packing(tiling, packed.reshape(-1), np.repeat(each.view(np.int8), tiling.lanes))()
        # Chains share the couplings, so a wide block needs one word of each vector.
        signs = words[:, :, : width() // tiling.lanes].transpose(1, 0, 2)
        return np.ascontiguousarray(signs).reshape(-1)

    def _draw_starts(self, uniform: Uniform) -> None:
        starts, count = uniform(self.slots)[:, None], self.bits.shape[1]
        for blocks, rng, skipped in self.fields.batches("starts", count):
            words, values = np.asarray(self.bits)[blocks], starts[blocks]
            for first in range(0, count, BATCH) if np.isnan(values).any() else ():
                piece = words[:, first : first + BATCH]
                piece[...] = rng.bit_generator.random_raw((skipped + len(piece), piece.shape[1]))[skipped:]
            by_lane = words.reshape(len(words), -1, self.lanes)
            np.copyto(by_lane, (values > 0) * ALL_BITS, where=~np.isnan(values))

    def _counting(self, lattice: PackedLattice, counts: Array, team: Team) -> Routine:
        count_patch = _count_patch(CountArgs(lattice=lattice, counts=counts))
        return in_parts(self.fields, team, count_patch, len(self.patches.table), once=True)

    def _measuring(self, counts: Array, energy: Array, magnetization: Array) -> Routine:
        args = MeasureArgs(
            counts=counts,
            coupling=self.coupling,
            field=self.field,
            bonds=self.model.lattice.n_bonds,
            size=self.size,
            energy=energy,
            magnetization=magnetization,
            wide=self.wide,
        )
        return _measure(args)

    @functools.cached_property
    def _bytes(self) -> Blocked:
        """Room for a byte per spin, which is taken only if a snapshot is asked for."""
        return self.fields.scratch((self.size * self.lanes + OVERRUN,), np.int8)

    def snapshot(self) -> tuple[list[Routine], Blocked]:
        parts = min(copying_parts(self.slots, self.size), len(self.tiling.lines))
        unpack = unpacking(self.tiling, self.bits, self._bytes, parts=parts)
        return [in_parts(self.fields, Team(), unpack, parts, once=True)], self.shaped(self._bytes)

    def load_snapshot(self) -> list[Routine]:
        return [self.check_snapshot(), packing(self.tiling, self.bits, self._bytes), *self.update_energy]

    def states(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        packed = np.empty((len(arrays["bits"]), self.lanes, -(-self.size // 8)), np.uint8)
        for blocks in batches_of(len(packed), self.size * self.lanes):
            in_site_order(self.tiling, arrays["bits"][blocks].view(Blocked), packed[blocks])
        return packed

    def exact_energies(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        lattice = self.tiling.lattice(arrays["bits"].view(Blocked), self.lattice.signs, self.patches)
        energy, magnetization = np.empty_like(self.energy), np.empty_like(self.energy)
        counts = np.empty((len(energy), len(self.patches.table), 2, width())).view(Blocked)
        self.run([self._counting(lattice, counts, Team()), self._measuring(counts, energy, magnetization)])
        return np.asarray(energy)

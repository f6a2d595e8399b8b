"""The system for two-valued spins on any graph."""

from collections.abc import Mapping

import numpy as np

from fastmh.backend.args import Array
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked
from fastmh.core.fields import Fields, Role, lanes_first
from fastmh.core.problem import Problem
from fastmh.core.system import Facts
from fastmh.simd.vector import vector_bytes
from fastmh.systems._two_valued import TwoValued, Uniform
from fastmh.systems.graph.adjacency import Adjacency
from fastmh.systems.graph.state import GraphState, magnetize, recount


class Graph(TwoValued):
    """`GraphState` describes the arrays. The magnetization is an output only if it is `measured`."""

    name = "graph"

    def __init__(
        self,
        problem: Problem,
        fields: Fields,
        facts: Facts,
        adjacency: Adjacency,
        given: np.ndarray | None,
        uniform: Uniform,
        measured: bool,
    ) -> None:
        super().__init__(problem, fields, facts)
        self.adjacency, self._bonds = adjacency, adjacency.in_sweep_order(self.wide)
        length = (
            -(-self.size * self.lanes // vector_bytes()) * vector_bytes() if self.wide else adjacency.width
        )
        self.spins = fields.add("spins", (length,), np.int8, Role.STATE)
        local_fields = fields.add("fields", (length,), adjacency.field_type, Role.DERIVED)
        level = fields.add("level", (self.lanes,), float, Role.DERIVED)
        if given is None:
            self._draw_starts(uniform)
        else:
            fields.set_by_chain(self.shaped(self.spins), given)
        self._magnetization = fields.scratch((self.lanes,))
        self.state = self._state(self.spins, local_fields, level, self.energy)
        self.recount = recount(self.state)
        self.run([self.recount])
        if measured:
            self.outputs["magnetization"] = self._magnetization
            self.measure.append(magnetize(self.state))

    def _draw_starts(self, uniform: Uniform) -> None:
        starts, count = uniform(self.slots)[:, None], self.size * self.lanes
        for blocks, rng, skipped in self.fields.batches("starts", count):
            values = starts[blocks]
            words = rng.bit_generator.random_raw((skipped + len(values), -(-count // 64)))[skipped:]
            coins = np.unpackbits(words.view(np.uint8), axis=1, count=count).view(np.int8)
            spins = (coins * (self.high - self.low) + self.low).reshape(len(values), -1, self.lanes)
            if not np.isnan(values).all():
                np.copyto(spins, np.nan_to_num(values).astype(np.int8), where=~np.isnan(values))
            self.spins[blocks, :count] = spins.reshape(len(values), -1)

    def _state(self, spins: Array, fields: Array, level: Array, energy: Array) -> GraphState:
        order, first, neighbours, couplings = self._bonds
        return GraphState(
            spins=spins,
            fields=fields,
            level=level,
            energy=energy,
            magnetization=self._magnetization,
            size=self.size,
            lanes=self.lanes,
            dense=self.adjacency.dense,
            order=order,
            first=first,
            neighbours=neighbours,
            couplings=couplings,
            h=self.adjacency.h,
            unit=self.adjacency.unit,
            offset=self.model.offset,
            gap=self.high - self.low,
        )

    def snapshot(self) -> tuple[list[Routine], Blocked]:
        return [], self.shaped(self.spins)

    def load_snapshot(self) -> list[Routine]:
        return [self.check_snapshot(), self.recount]

    def states(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        return lanes_first(self.shaped(np.asarray(arrays["spins"])))

    def exact_energies(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        fields, level, energy = map(np.empty_like, (self.state.fields, self.state.level, self.energy))
        self.run([recount(self._state(arrays["spins"].view(Blocked), fields, level, energy))])
        return np.asarray(energy)

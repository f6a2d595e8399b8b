"""The layout for two-valued spins on any graph: a byte per spin, and every site's local field."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastmh.core.accept import Rule
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine
from fastmh.backend.table import Blocked, Constant
from fastmh.kernels.ising import graph_sweep, solo_sweep
from fastmh.kernels.ising.adjacency import Adjacency
from fastmh.kernels.ising.base import IsingLayout, default_chains
from fastmh.kernels.layout import Role, lanes_first
from fastmh.core.problem import Problem
from fastmh.kernels.sites.starts import given_starts
from fastmh.core.slots import Slots
from fastmh.simd.vector import VECTOR_BYTES

# Sweeps between recounts, which keep rounding from building up in real fields.
RECOUNT_EVERY = 1024
# Above this size an annealing has fewer chains by default.
LARGE = 2**17
WIDEST = 64
# The fraction of attempts that flip, in a typical run.
FLIP_RATE = 0.2


def _lanes(problem: Problem, chains: int, adjacency: Adjacency) -> int:
    """The number of chains in a block that is quickest, by a rough count of cycles per site."""
    size, item = len(adjacency.h), adjacency.field_type.itemsize / VECTOR_BYTES
    degree = adjacency.entries / size

    def cost(lanes: int) -> float:
        if lanes == 1:
            cycles = 1 + FLIP_RATE * (70 + 1.5 * (size * item if adjacency.dense else degree))
        else:
            cycles = 22 + 0.6 * lanes + degree * max(1, 1.5 * lanes * item)
        slots = Slots(problem, chains, lanes)
        # A single group leaves a second thread idle.
        return max(slots.all_blocks, 1.5 * slots.group_size) * cycles

    return min((lanes for lanes in (1, 8, 16, 32, WIDEST) if lanes * item <= 2), key=cost)


@kernel
def _scaled_down(a: Any, n: int) -> None:
    """Finish a recount that was made with every term `gap` times too large."""
    call(a.recount, 0)
    for site in range(a.fields.size):
        a.fields[site] /= a.gap
    a.level[0] /= a.gap


class GraphLayout(IsingLayout):
    """`fields` and `level`, the energy less its offset, are in multiples of the adjacency's unit."""

    def __init__(self, problem: Problem) -> None:
        model = problem.target
        # A window may start at the last site, and a row of a dense matrix is whole vectors.
        padded = -(-(model.size + solo_sweep.WINDOW) // WIDEST) * WIDEST
        self.adjacency = adjacency = Adjacency(model, not problem.annealing, padded)
        chains = default_chains(problem, WIDEST if problem.annealing and model.size <= LARGE else WIDEST // 2)
        super().__init__(problem, chains, _lanes(problem, chains, adjacency))
        self.low, self.high = map(int, model.values)
        self.kernels: Any = graph_sweep if self.lanes > 1 else solo_sweep
        width = self.size if self.lanes > 1 else padded
        self.spins = self.allocate("spins", (width * self.lanes,), np.int8, Role.STATE)
        self.fields = self.allocate("fields", (width * self.lanes,), adjacency.field_type, Role.DERIVED)
        self.level = self.allocate("level", (self.lanes,), float, Role.DERIVED)
        self._couplings, self._graph = self._arrange()
        # A dense matrix of doubles is held only once: it becomes the pushes, and recounts allow for that.
        self._held_once = adjacency.dense and adjacency.field_type == np.float64
        if self._held_once:
            self._couplings *= self.high - self.low
        self._start()
        recount = self._recounting(self.spins, self.fields, self.level, self.energy)
        self.run([recount])
        self._add_sweep(recount)
        if not problem.annealing:
            magnetization = self.outputs["magnetization"]
            self.measure.append(
                self.kernels.magnetize(spins=self.spins, magnetization=magnetization, **self._graph)
            )

    def _arrange(self) -> tuple[np.ndarray, dict[str, Any]]:
        """The couplings, and what every kernel knows of the graph.

        The k-th site of a sweep is `order[k]`, and its bonds run from `first[k]` to `first[k + 1]`.
        """
        if self.lanes > 1:
            self.adjacency.make_sparse()
        matrix = self.adjacency.matrix
        graph: dict[str, Any] = {"size": self.size, "unit": self.adjacency.unit, "offset": self.model.offset}
        if self.lanes > 1:
            order = self.adjacency.sweep_order()
            matrix = matrix[order]
            graph |= {"lanes": Constant((0,) * self.lanes), "order": order.astype(np.uint32)}
        else:
            graph["dense"] = self.adjacency.dense
        if self.adjacency.dense:
            return matrix.reshape(-1), graph | {
                "first": np.zeros(1, np.uint64),
                "neighbours": np.zeros(1, np.uint32),
            }
        graph |= {"first": matrix.indptr.astype(np.uint64), "neighbours": matrix.indices.astype(np.uint32)}
        return matrix.data, graph

    def _shaped(self, spins: Any) -> Any:
        return spins[:, : self.size * self.lanes].reshape(len(spins), *self.model.lattice.shape, self.lanes)

    def _start(self) -> None:
        starts = given_starts(self.problem)
        if starts is not None:
            self.set_by_chain(self._shaped(self.spins), starts)
            return
        blocks = np.asarray(self._shaped(self.spins))
        for block, values, seed in zip(blocks, self.uniform_starts(), self.block_seeds(), strict=True):
            coins = np.random.SFC64(seed).random_raw(-(-block.size // 64)).view(np.uint8)
            block[:] = np.unpackbits(coins, count=block.size).view(np.int8).reshape(block.shape)
            block *= self.high - self.low
            block += self.low
            if not np.isnan(values).all():
                np.copyto(block, np.nan_to_num(values).astype(np.int8), where=~np.isnan(values))

    def _recounting(self, spins: np.ndarray, fields: Blocked, level: Blocked, energy: Blocked) -> Routine:
        gap = self.high - self.low if self._held_once else 1
        recount = self.kernels.recount(
            spins=spins.view(Blocked),
            fields=fields,
            level=level,
            energy=energy,
            couplings=self._couplings,
            h=gap * self.adjacency.h,
            **self._graph | {"unit": self.adjacency.unit / gap},
        )
        return recount if gap == 1 else _scaled_down(recount=recount, fields=fields, level=level, gap=gap)

    def _add_sweep(self, recount: Routine) -> None:
        mover, adjacency = self.add_mover("SingleSite"), self.adjacency
        mover.routine = self.kernels.sweep(
            spins=self.spins,
            fields=self.fields,
            pushes=self._couplings
            if self._held_once
            else adjacency.pushes(self._couplings, self.high - self.low),
            gap=self.high - self.low,
            both=self.high + self.low,
            level=self.level,
            energy=self.energy,
            beta=self.beta,
            rates=self.scratch((WIDEST,)),
            streams=self.streams(f"{mover.key}/streams"),
            spare=self.streams(f"{mover.key}/spare streams"),
            barker=self.problem.rule == Rule.BARKER,
            exact=not self.problem.annealing,
            accepted=mover.accepted,
            proposed=mover.proposed,
            clock=self.allocate(f"{mover.key}/clock", (1,), np.int64, Role.OWN),
            recount=recount,
            recount_every=0 if adjacency.whole else RECOUNT_EVERY,
            **self._graph,
        )

    def snapshot(self) -> tuple[list[Routine], Blocked]:
        return [], self._shaped(self.spins)

    def states(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        return lanes_first(self._shaped(np.asarray(arrays["spins"])))

    def exact_energies(self, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
        fields, level, energy = (np.empty_like(array) for array in (self.fields, self.level, self.energy))
        self.run([self._recounting(arrays["spins"], fields, level, energy)])
        return np.asarray(energy)

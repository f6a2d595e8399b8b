"""What the two Ising layouts share."""

import math

import numpy as np

from fastmh.kernels.ising.schedule import temperature_range
from fastmh.kernels.layout import Layout
from fastmh.core.problem import Problem
from fastmh.kernels.sites.starts import DefaultStarts
from fastmh.lattices import Regular
from fastmh.models.ising import Binary, Ising


def default_chains(problem: Problem, slots: int) -> int:
    """The user's chains, or enough to make about this many slots over all the temperatures."""
    return problem.chains or max(4, 2 * math.ceil(slots / len(problem.temperatures) / 2))


class IsingLayout(Layout):
    kind = "spins"
    swap_interval = 8

    def __init__(self, problem: Problem, chains: int, lanes: int) -> None:
        super().__init__(problem, chains, lanes)
        self.model: Binary = problem.target
        self.size, lattice = self.model.size, self.model.lattice
        self.outputs["magnetization"] = self.scratch((lanes,))
        self.symmetric = (
            ["magnetization"] if isinstance(self.model, Ising) and not np.any(self.model.h) else []
        )
        self.picture = {"values": "discrete"}
        if isinstance(lattice, Regular) and not lattice.is_hypercubic:
            self.extras["positions"] = lattice.positions

    def uniform_starts(self) -> np.ndarray:
        """(block, lane): the value of every spin in the slot's default start, or NaN if that is random."""
        uniform, slots = DefaultStarts(self.problem).uniform, self.slots
        places = zip(self.problem.temperatures[slots.temperature].flat, slots.chain.flat, strict=True)
        return np.array([uniform(*place) for place in places], float).reshape(slots.chain.shape)

    def other_examples(self, inputs: tuple[np.ndarray, ...]) -> list[tuple[np.ndarray, ...]]:
        rng, values = np.random.default_rng(0), self.model.values
        return [
            tuple(
                values.astype(state.dtype)[rng.integers(2, size=state.shape, dtype=np.uint8)]
                for state in inputs
            )
            for _ in range(2)
        ]

    def temperature_range(self) -> tuple[float, float]:
        return temperature_range(self.model)

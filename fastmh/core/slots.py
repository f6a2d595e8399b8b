"""Where each chain sits.

A *slot* is one chain at one temperature. A *block* is the slots that share vectors, one per lane. A *group*
is the blocks that one thread advances together, because their slots swap or are measured in pairs. All of
this follows from the arguments alone; only the share of groups that a rank takes depends on the machine.
"""

import math
from typing import Any

import numpy as np

from fastmh.core.problem import Problem
from fastmh.memory import require_memory

MOST_PADDING = 1 / 8
# The least that a slot takes: its row in the arrays below, its random stream, its energy and its counts.
SLOT_BYTES = 256
FEWEST_CHAINS = 4  # that any system has by default


def require_slots(problem: Problem) -> None:
    """Refuse more chains or temperatures than any system could hold, before one starts to count them."""
    chains, count = problem.chains or FEWEST_CHAINS, len(problem.temperatures)
    what = f"chains={chains}" if count == 1 else f"chains={chains} at {count} temperatures"
    require_memory(SLOT_BYTES * chains * count // problem.ranks, what, "use fewer")


def _units_per_group(unit: int, units: int, lanes: int) -> int:
    """The fewest units that nearly fill a whole number of blocks."""
    for count in range(max(1, lanes // unit), units):
        if -(count * unit) % lanes <= MOST_PADDING * count * unit:
            return count
    return units


class Slots:
    """The arrays are (block, lane), for this rank's blocks. Padding lanes repeat a slot, and come last."""

    def __init__(self, problem: Problem, chains: int, lanes: int) -> None:
        self.chains, self.lanes, self.temperatures = chains, lanes, len(problem.temperatures)
        self.card, count = problem.card, chains * self.temperatures
        unit = (self.temperatures if problem.tempering else 1) * (2 if problem.paired else 1)
        per_group = unit * _units_per_group(unit, count // unit, lanes)
        self.group_size = -(-per_group // lanes)
        self.all_groups = -(-count // per_group)
        self.all_blocks = self.all_groups * self.group_size

        # A rank that has nothing to do sets up the last group, and never runs it.
        self.busy_ranks = min(problem.ranks, self.all_groups)
        rank = min(problem.rank, self.busy_ranks - 1)
        first, last = (self.all_groups * edge // self.busy_ranks for edge in (rank, rank + 1))
        self.groups, self.blocks = last - first, (last - first) * self.group_size
        self.most_blocks = -(-self.all_groups // self.busy_ranks) * self.group_size  # on any rank
        self._earlier, self._tempering = first * per_group, problem.tempering
        self.block_numbers = np.arange(first * self.group_size, last * self.group_size)

        starts = np.arange(first, last)[:, None] * per_group
        order = starts + np.arange(self.group_size * lanes)
        live = order < np.minimum(starts + per_group, count)
        order = np.where(live, order, starts).reshape(-1, lanes)
        self.live = live.reshape(-1, lanes)
        if problem.tempering:
            self.chain, self.temperature = np.divmod(order, self.temperatures)
            self.tile = (self.temperatures, 1)
        else:
            self.temperature, self.chain = np.divmod(order, chains)
            self.tile = (1, math.gcd(chains, per_group))
        self.shown = self.live & (self.temperature < problem.shown)  # at one of the user's temperatures
        # A slot's row in the (temperature, chain) arrays of a result.
        self.row = self.temperature * chains + self.chain
        self._first_chains: dict[int, Any] = {}

    def first_chains(self, count: int) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray], bool]:
        """This rank's sorted rows of so many chains, their places, and whether they come first, in order."""
        if (count := min(count, self.chains)) not in self._first_chains:
            places = np.flatnonzero(self.live & (self.chain < count))
            places = places[np.argsort(self.row.ravel()[places], kind="stable")]
            in_order = np.array_equal(places, np.arange(len(places)))
            self._first_chains[count] = self.row.ravel()[places], np.divmod(places, self.lanes), in_order
        return self._first_chains[count]

    def on_earlier_ranks(self, count: int) -> int:
        """The slots of so many first chains that the ranks before this one hold."""
        if self._tempering:
            return min(self._earlier, count * self.temperatures)
        temperatures, chains = divmod(self._earlier, self.chains)
        return temperatures * min(count, self.chains) + min(count, chains)

    def find(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The blocks and lanes of these rows, which this rank must hold."""
        places = np.zeros(self.chains * self.temperatures, np.int64)
        places[self.row[self.live]] = np.flatnonzero(self.live)
        return np.divmod(places[rows], self.lanes)

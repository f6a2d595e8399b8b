"""Kawasaki's dynamics."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.backend.args import Array
from fastmh.backend.routine import Routine
from fastmh.core.mover import Mover
from fastmh.core.one_at_a_time import OneAtATime, one_at_a_time
from fastmh.models.spins import Spins
from fastmh.moves._random_sites import random_sites
from fastmh.moves.base import Move
from fastmh.simd import inline
from fastmh.systems.sites.neighbours import Tables, local_energies_of, put, spin_at
from fastmh.systems.sites.system import Sites


@dataclass
class Exchange(Move):
    """Swaps the values of neighbouring spins, which conserves the magnetisation."""

    conserves = frozenset({"composition"})

    def on_sites(self, system: Sites, mover: Mover) -> Routine:
        bonds = system.model.lattice.bonds
        if len(bonds) == 0:
            raise ValueError(f"move=Exchange() swaps the spins of a bond, and {system.model!r} has none")
        args = OneAtATime(
            acceptance=mover.acceptance,
            random=random_sites(system, mover, bonds, 0, may_cycle=_may_cycle(system.model)),
            attempts=system.size,
            move=system.scalar_tables,
            propose=_propose,
            settle=_settle,
        )
        return one_at_a_time(args)


def _may_cycle(model: Spins) -> bool:
    """Whether every swap might be accepted. The number of swaps would then keep its parity at every step.

    That needs all the spins that bonds connect to differ, since a swap of equal spins is rejected.
    """
    from scipy.sparse import coo_array, csgraph

    bonds = model.lattice.narrow_bonds
    links = coo_array((np.ones(len(bonds), bool), bonds.T), shape=(model.size,) * 2)
    largest = np.bincount(csgraph.connected_components(links, directed=False)[1]).max()
    return not model.discrete or bool(largest <= len(model.values))


@inline
def _propose(tables: Tables, lane: int, attempt: int, columns: tuple[Array, Array], at: int) -> Any:
    first, second = np.int64(columns[0][at]) + lane, np.int64(columns[1][at]) + lane
    one, two = spin_at(tables.spins, first), spin_at(tables.spins, second)
    rise = math.inf  # swapping equal spins counts as a rejection
    if one != two:
        here = local_energies_of(tables, first, one, two, second)
        there = local_energies_of(tables, second, two, one, first)
        rise = (here[1] + there[1]) - (here[0] + there[0])
    return rise, None, None, (first, second, one, two)


@inline
def _settle(tables: Tables, lane: int, accept: bool, change: Any) -> None:
    first, second, one, two = change
    if one != two:
        put(tables.spins, first, accept, two, one)
        put(tables.spins, second, accept, one, two)

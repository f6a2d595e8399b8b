"""The moves that a spin model gets when the user names none."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh import moves
from fastmh.core.accept import Rule
from fastmh.core.problem import Problem
from fastmh.kernels.sites.mirrors import Mirrors
from fastmh.kernels.sites.probing import Probe
from fastmh.kernels.sites.starts import RIVALRY
from fastmh.lattices import Regular
from fastmh.models import XY, Heisenberg, Ising, Phi4

# Cluster moves need tables of about 200 bytes a site.
MOST_CLUSTERED = 2**23

# The Ising model's T_c / J, by the lattice's dimension, sites in a cell and bonds in a cell.
CRITICAL = {
    (2, 1, 2): 2 / math.log(1 + math.sqrt(2)),
    (2, 1, 3): 4 / math.log(3),
    (2, 2, 3): 2 / math.log(2 + math.sqrt(3)),
    (2, 3, 6): 4 / math.log(3 + 2 * math.sqrt(3)),
    (3, 1, 3): 4.5115,
    (4, 1, 4): 6.68,
}
# By dimension: the exponents nu and z, and the autocorrelation time at T_c in sweeps, over side ** z.
SCALING = {2: (1.0, 2.17, 0.06), 3: (0.63, 2.03, 0.2), 4: (0.5, 2.0, 0.4)}
# The sweeps of the Ising kernels that cost as much as an independent sample by clusters.
WORTH_IN_BITS, WORTH_IN_LANES = 800, 80
# The autocorrelation time, in steps, that repeating a sweep aims for.
WANTED_TIME = 8


@dataclass(eq=False)
class Sweeps(moves.SingleSite):
    """Several sweeps as one step. On a small Ising lattice they are cheaper than clusters, even at T_c."""

    count: int = 1


def default_moves(problem: Problem, mirrors: Mirrors) -> list[moves.Move]:
    model = problem.target
    chosen: list[moves.Move] = [moves.SingleSite()]
    metropolis = problem.rule == Rule.METROPOLIS
    if metropolis and isinstance(model, XY | Heisenberg | Phi4):
        chosen.append(moves.Overrelax())
    if problem.annealing or model.size > MOST_CLUSTERED:
        return chosen
    if isinstance(model, Ising):
        from fastmh.kernels.ising.bits import fits_in_bits

        sweeps = _sweeps_to_forget(model, problem.temperatures)
        if sweeps < WORTH_IN_LANES or (sweeps < WORTH_IN_BITS and fits_in_bits(model)):
            return chosen if sweeps < 2 * WANTED_TIME else [Sweeps(count=int(sweeps / WANTED_TIME))]
    if not (_is_unfrustrated(mirrors.probe) and mirrors.exist):
        return chosen
    return [moves.Wolff() if metropolis and _suits_wolff(model) else moves.SwendsenWang(), *chosen]


def _suits_wolff(model: Any) -> bool:
    """Whether single clusters pay. Fields, disorder, vortices and first-order transitions need them all."""
    lattice = model.lattice
    if not (isinstance(model, Ising | XY | Heisenberg) and isinstance(lattice, Regular)):
        return False
    plain = np.ndim(model.J) == 0 and model.J > 0 and not np.any(model.h)
    return plain and len(lattice.cells) >= (2 if isinstance(model, Ising) else 3)


def _sweeps_to_forget(model: Any, temperatures: np.ndarray) -> float:
    """Roughly, the Ising model's longest autocorrelation time under sweeps; inf where it is not known."""
    lattice = model.lattice
    if not isinstance(lattice, Regular) or np.ndim(model.J) or np.ndim(model.h) or model.J == 0:
        return math.inf
    dim = len(lattice.cells)
    critical = CRITICAL.get((dim, len(lattice.basis), len(lattice.links())))
    if critical is None:
        return math.inf
    above = temperatures / (critical * abs(model.J)) - 1
    # Below T_c, sweeps from an ordered start do well, unless the domains of a long strip must come and go
    # or a weak field makes the two orders unequal rivals.
    rivals = (model.h != 0) & (2 * abs(model.h) * model.size < RIVALRY * temperatures)
    has_domains = model.J < 0 or max(lattice.cells) > 2 * min(lattice.cells)
    if np.any((above < 0.1) & (rivals | has_domains)):
        return math.inf
    nu, z, amplitude = SCALING[dim]
    with np.errstate(divide="ignore"):
        by_temperature = np.where(above > 0, 1.5, 0.9) * np.abs(above) ** -nu
        by_field = 2 / np.sqrt(abs(model.h / model.J))
    return amplitude * min(model.size ** (1 / dim), by_temperature.max(), by_field) ** z


def _is_unfrustrated(probe: Probe) -> bool:
    """Whether the model is a ferromagnet, or would be if some of its spins were reversed."""
    model = probe.model
    signs = model.J if isinstance(model, Ising | XY | Heisenberg) else probe.preference
    if probe.ferromagnetic or not np.any(signs):
        return probe.ferromagnetic
    bonds, count = model.lattice.narrow_bonds, 4 * model.size
    couplings = np.broadcast_to(signs, len(bonds))
    # Frustration among the first bonds settles it, and dense couplings are then never copied.
    while _can_all_be_satisfied(bonds[:count], couplings[:count], model.size):
        if count >= len(bonds):
            return True
        count *= 8
    return False


def _can_all_be_satisfied(bonds: np.ndarray, couplings: np.ndarray, size: int) -> bool:
    from scipy.sparse import coo_array, csgraph

    # A node for each site and sign: frustration is a path of satisfied bonds from one sign to the other.
    first, second = 2 * bonds[couplings != 0].T.astype(np.int64)
    second = second + (couplings[couplings != 0] < 0)
    ends = np.concatenate([first, first ^ 1]), np.concatenate([second, second ^ 1])
    cover = coo_array((np.ones(2 * len(first), bool), ends), shape=(2 * size,) * 2)
    labels = csgraph.connected_components(cover, directed=False)[1]
    return bool(np.all(labels[::2] != labels[1::2]))

"""The moves that a spin model gets when the user names none."""

import math

import numpy as np

from fastmh import moves
from fastmh.core.accept import Rule
from fastmh.core.problem import Problem
from fastmh.lattices import Lattice, Regular
from fastmh.models import Ising
from fastmh.models.infer import Probe, spread
from fastmh.moves.base import Move
from fastmh.moves.single_site.repeated import Sweeps

# Uniform states whose energies differ by less than this many T all matter.
RIVALRY = 20.0
# With fewer values, a clock has domain walls in the place of a gradual twist.
FEWEST_ANGLES = 4
# A winding changes when a whole cross-section turns over. Sweeps manage that if it costs less than so many T.
RARE_SLIP = 5.0
# The random starts of a larger glass all end in different valleys, so it needs no scouts to show them.
LARGEST_SCOUTED = 4096
# A given start may be in the wrong phase at any size, but scouts have no room for more spins than this.
LARGEST_SCOUTED_START = 2**14
# Cluster moves need tables of about 200 bytes a site.
MOST_CLUSTERED = 2**23
# They also need about 100 bytes a bond. A graph is dense when that exceeds its N x N matrix of couplings, and
# has enough bonds for the memory to matter.
DENSE_SHARE, DENSE_BONDS = 8 / 100, 2**13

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


def is_dense(lattice: Lattice) -> bool:
    return lattice.n_bonds > max(DENSE_BONDS, DENSE_SHARE * lattice.size**2)


def default_moves(problem: Problem, probe: Probe) -> list[Move]:
    model, declared = probe.model, probe.declared
    chosen: list[Move] = [moves.SingleSite()]
    metropolis = problem.rule == Rule.METROPOLIS
    if metropolis and declared and not model.discrete:
        chosen.append(moves.Overrelax())
    if problem.annealing or problem.card or model.size > MOST_CLUSTERED or is_dense(model.lattice):
        return chosen
    if declared and declared.bilinear and declared.two_valued and not _starts_against_field(problem):
        from fastmh.plan.two_valued import fits_in_bits

        # On a small Ising lattice, several sweeps are cheaper than clusters even at T_c.
        sweeps = _sweeps_to_forget(problem.target, problem.temperatures)
        if sweeps < WORTH_IN_LANES or (sweeps < WORTH_IN_BITS and fits_in_bits(problem.target)):
            return chosen if sweeps < 2 * WANTED_TIME else [Sweeps(count=int(sweeps / WANTED_TIME))]
    if not (_is_unfrustrated(probe) and len(probe.mirrors.rows)):
        return chosen
    return [moves.Wolff() if metropolis and _suits_wolff(probe) else moves.SwendsenWang(), *chosen]


def may_hide_wells(problem: Problem, probe: Probe) -> bool:
    """Whether the model may have a phase or a valley that its starts miss."""
    model, declared = probe.model, probe.declared
    given = problem.starts is not None
    if model.size > (LARGEST_SCOUTED_START if given else LARGEST_SCOUTED):
        return False
    # With no frustration and no field there is one order, and quenched scouts would only find domain walls.
    if declared and declared.bilinear and not np.any(declared.h) and _is_unfrustrated(probe):
        # But parts that are weakly joined need clusters, or random starts, to point different ways.
        even = isinstance(model.lattice, Regular) and not np.ndim(declared.J)
        return given and not even and bool(problem.moves or problem.card or is_dense(model.lattice))
    # The default starts of a uniform ferromagnet cover its phases.
    return given or probe.data_varies or not probe.ferromagnetic or bool(declared and np.ndim(declared.h))


def lacks_clusters(problem: Problem, probe: Probe) -> bool:
    """Whether a ferromagnet on a GPU has wells that only clusters or a ladder would join."""
    if not problem.card or problem.annealing or not probe.ferromagnetic or probe.model.size > LARGEST_SCOUTED:
        return False
    coldest = problem.temperatures.min()
    # A weak field makes some uniform states rarer than others.
    gaps = (probe.aligned - probe.aligned.min()) * probe.model.size / coldest
    rivals = probe.model.discrete and np.any((gaps > 1e-9) & (gaps < RIVALRY))
    return bool(rivals and _is_cold(probe, coldest)) or may_wind(probe, coldest)


def may_wind(probe: Probe, temperature: float) -> bool:
    """Whether angles may wind round a ring or a long strip. That is cheap, but sweeps seldom begin it."""
    model, lattice, declared = probe.model, probe.model.lattice, probe.declared
    clock = model.discrete and len(model.values) >= FEWEST_ANGLES and not (declared and declared.permutations)
    if not (
        isinstance(lattice, Regular) and (clock or model.kind == "angle") and _is_cold(probe, temperature)
    ):
        return False
    length = max(1, *(side * wraps for side, wraps in zip(lattice.cells, lattice.wraps, strict=True)))
    section, J = math.prod(lattice.cells) / length, spread(probe.bonds) / 2 / temperature
    twist, slip = 2 * math.pi**2 * J * section / length, 2 * J * section
    return 2 * section <= length and twist < RIVALRY and slip > RARE_SLIP


def _is_cold(probe: Probe, temperature: float) -> bool:
    """Whether it is below 0.4 zJ, where J is half the range of a bond's energy. Most lattices order there."""
    return temperature < 0.2 * spread(probe.bonds) * probe.neighbours


def _starts_against_field(problem: Problem) -> bool:
    """Whether the Ising model is large and starts against its field. Only clusters soon turn it over."""
    model = problem.target
    starts = (problem.starts or ()) if model.size > LARGEST_SCOUTED_START and np.any(model.h) else ()
    return any(np.mean(model.flat(start, problem.start_name)) * np.mean(model.h) < 0 for start in starts)


def _suits_wolff(probe: Probe) -> bool:
    """Whether single clusters pay. Fields, disorder, vortices and first-order transitions need them all."""
    lattice, declared = probe.model.lattice, probe.declared
    if not (declared and declared.bilinear and isinstance(lattice, Regular)):
        return False
    plain = np.ndim(declared.J) == 0 and declared.J > 0 and not np.any(declared.h)
    return plain and len(lattice.cells) >= (2 if declared.two_valued else 3)


def _sweeps_to_forget(model: Ising, temperatures: np.ndarray) -> float:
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
    model, declared = probe.model, probe.declared
    signs = declared.J if declared and declared.bilinear else probe.preference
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

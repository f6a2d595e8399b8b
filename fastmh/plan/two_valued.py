"""The plan for ordered sweeps of two-valued spins: in bits on hypercubic lattices, else on a graph."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fastmh.core.problem import Problem
from fastmh.core.slots import FEWEST_CHAINS, Slots
from fastmh.core.system import Facts
from fastmh.inputs import pieces
from fastmh.lattices import Regular
from fastmh.models.ising import Binary, Ising
from fastmh.moves.base import Move
from fastmh.plan.gpu import FEWEST_THREADS, chains_on_gpu
from fastmh.run.simulation import Plan
from fastmh.simd import width
from fastmh.simd.vector import vector_bytes
from fastmh.systems._two_valued import Uniform
from fastmh.systems.bits.system import Bits
from fastmh.systems.bits.tiles import SHORTEST_TILE, Tiling, tilings
from fastmh.systems.graph.adjacency import Adjacency
from fastmh.systems.graph.system import Graph

# The code of the sweep in bits grows with the square of the number of axes.
MOST_AXES = 6
# From this size up, four chains keep the vectors of bits full.
LARGE_LATTICE = 128**2
# What a block of bits costs per step apart from its sweep, in vectors.
OVERHEAD = 4
# So few chains on a regular lattice larger than this do better in the general system, with sites in lanes.
FEW_SLOTS, SMALL = 5, 1024
# Above this size an annealing on a graph has half as many chains by default.
LARGE_GRAPH = 2**17
# The most chains in a block on a graph: one for each byte of a vector.
WIDEST = 64
# The fraction of attempts that flip, in a typical run.
FLIP_RATE = 0.2
# With this many bonds, a site's are not all weak by chance.
CROWDED = 16
# The most by which weak bonds at crowded sites may lower the cold end of an annealing.
MOST_EXTRA_COOLING = 1000
# The quantile of the terms is taken from at most about this many.
MOST_TERMS = 2**16


def plan_two_valued(
    problem: Problem, moves: Sequence[Move], facts: Facts, given: np.ndarray | None, uniform: Uniform
) -> Plan | None:
    """The plan for one ordered sweep of an Ising or QUBO model, or None if the general system is quicker.

    `given` is the user's starts, checked, as (start, site). Without them, `uniform` gives the starts.
    """
    model, exact = problem.target, not problem.annealing
    system: Callable[..., Any]
    if problem.card:
        if not (chosen := _on_gpu(problem)):
            return None
        system, chains, lanes = chosen
    elif fits_in_bits(model):
        chains = _chains(problem, FEWEST_CHAINS if model.size >= LARGE_LATTICE else 2 * width())
        tiling = _quickest_tiling(problem, chains)
        system, lanes = functools.partial(Bits, tiling=tiling), tiling.lanes
    else:
        few = problem.chains is not None and problem.chains * len(problem.temperatures) <= FEW_SLOTS
        if few and isinstance(model.lattice, Regular) and model.size > SMALL:
            return None
        adjacency = Adjacency(model, exact)
        chains = _chains(problem, WIDEST if problem.annealing and model.size <= LARGE_GRAPH else WIDEST // 2)
        system = functools.partial(Graph, adjacency=adjacency, measured=not problem.annealing)
        lanes = _quickest_lanes(problem, chains, adjacency)
    system = functools.partial(system, facts=facts, given=given, uniform=uniform)
    return Plan(system, chains, lanes, moves, lambda _: temperature_range(model), swap_interval=8)


def _on_gpu(problem: Problem) -> tuple[Callable[..., Any], int, int] | None:
    """The system, chains and lanes; or None for few chains on a graph, whose sites must share the threads."""
    model, temperatures = problem.target, len(problem.temperatures)
    if fits_in_bits(model):
        tiling = tilings(model.lattice.shape, width())[-1 if problem.chains == temperatures == 1 else 0]
        parts = tiling.patches(on_card=True).parts
        chains = chains_on_gpu(problem, tiling.lanes, parts, tiling.vectors)
        return functools.partial(Bits, tiling=tiling), chains, tiling.lanes
    few = problem.chains is not None and problem.chains * temperatures < FEWEST_THREADS
    if model.size > (SMALL if few else LARGE_GRAPH):
        return None
    adjacency = Adjacency(model, exact=not problem.annealing)
    # A card fetches 32 bytes at a time, which a site's fields should fill. More lanes than 16 would spill.
    lanes = 16 if adjacency.whole else 8
    chains = chains_on_gpu(problem, lanes, 1, lanes * model.size)
    return (
        functools.partial(Graph, adjacency=adjacency, measured=not problem.annealing),
        chains,
        lanes,
    )


def fits_in_bits(model: Any) -> bool:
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


def _chains(problem: Problem, slots: int) -> int:
    """The user's chains, or an even number that makes about this many slots over all the temperatures."""
    return problem.chains or max(FEWEST_CHAINS, 2 * math.ceil(slots / len(problem.temperatures) / 2))


def _quickest_tiling(problem: Problem, chains: int) -> Tiling:
    def cost(tiling: Tiling) -> float:
        blocks = Slots(problem, chains, tiling.lanes).all_blocks
        # Narrow blocks win a near tie: they share out better among threads.
        return blocks * (tiling.vectors + OVERHEAD) * (1.05 if tiling.wide else 1)

    return min(tilings(problem.target.lattice.shape, width()), key=cost)


def _quickest_lanes(problem: Problem, chains: int, adjacency: Adjacency) -> int:
    """The number of chains in a block on a graph, by a rough count of processor cycles per site."""
    size, vectors_per_field = len(adjacency.h), adjacency.field_type.itemsize / vector_bytes()
    degree = adjacency.entries / size

    def cost(lanes: int) -> float:
        if lanes == 1:
            # Attempts are cheap, but each flip ends a window, and updates the neighbours' fields.
            cycles = 1 + FLIP_RATE * (70 + 1.5 * (size * vectors_per_field if adjacency.dense else degree))
        else:
            # Some chain flips nearly every site, so the neighbours' fields are always updated.
            cycles = 22 + 0.6 * lanes + degree * max(1, 1.5 * lanes * vectors_per_field)
        slots = Slots(problem, chains, lanes)
        # A single group leaves a second thread idle.
        return max(slots.all_blocks, 1.5 * slots.group_size) * cycles

    return min((lanes for lanes in (1, 8, 16, 32, WIDEST) if lanes * vectors_per_field <= 2), key=cost)


def temperature_range(model: Binary) -> tuple[float, float]:
    """From about where the spins order or freeze, to where the cheapest excitation has died out."""
    size, n_bonds = model.size, model.lattice.n_bonds
    # The terms are rewritten for spins s of -1 and 1: a spin's value is middle + half * s.
    middle, half = model.values.mean(), np.ptp(model.values) / 2
    J = np.atleast_1d(model.J)

    def around_sites(term: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """For each site, the sum of a function of its bonds' couplings."""
        if np.ndim(model.J) == 0 and model.lattice.periodic:
            return term(J * half**2) * (2 * n_bonds / size)
        sums, each = np.zeros((2, size)), np.broadcast_to(J, n_bonds)
        for piece in pieces(n_bonds):
            terms = term(each[piece] * half**2)
            for total, end in zip(sums, model.lattice.narrow_bonds[piece].T, strict=True):
                np.add.at(total, end, terms)
        return sums[0] + sums[1]

    def sizes() -> Iterator[np.ndarray]:
        """The absolute value of every coupling and field, a piece at a time."""
        yield from (np.abs(J[piece]) * half**2 for piece in pieces(min(len(J), n_bonds)))
        yield np.abs(h)

    pull = around_sites(lambda J: J)
    h = half * model.h + middle / half * pull
    scale = max(terms.max() for terms in sizes())
    if scale == 0:
        return 1.0, 1.0
    bond_squares = around_sites(lambda J: (J / scale) ** 2)
    squares = bond_squares + (h / scale) ** 2
    # A glass freezes below the root-mean-square field, and a magnet orders below the mean field.
    freezing = scale * max(math.sqrt(squares.mean()), 0.5 * math.sqrt(squares.max()))
    ordering = abs(pull.mean()) if np.ndim(model.J) == 0 and model.lattice.is_hypercubic else pull.mean()
    hot = 0.8 * max(freezing, ordering)
    # A low quantile stands for the smallest term, lest a few tiny ones leave most of the run frozen.
    stride = 1 + len(J) // MOST_TERMS
    some = np.concatenate([terms[terms > 1e-12 * scale][::stride].copy() for terms in sizes()])
    smallest = np.quantile(some, 0.15, method="lower")
    # A penalty (sum of w_i x_i - c)**2 joins its sites by bonds of w_i w_j. Breaking it can cost as little as
    # the least w_i**2, which is below every bond. Estimate that from the sites that have many bonds.
    degree = around_sites(lambda J: np.sign(J) ** 2)
    if np.any(crowded := (degree >= min(CROWDED, size / 2)) & (bond_squares > 0)):
        mean_squares = bond_squares[crowded] / degree[crowded]
        least = scale * mean_squares.min() / math.sqrt(mean_squares.mean())
        smallest = np.clip(least, smallest / MOST_EXTRA_COOLING, smallest)
    # At the cold end, an excitation of twice the smallest term is present in about one chain in a hundred.
    return float(hot), float(min(hot / 4, 2 * smallest / math.log(100 * size)))

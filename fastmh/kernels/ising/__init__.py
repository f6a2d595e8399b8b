"""Ordered sweeps of two-valued spins: in bits on hypercubic lattices, and in lanes on any graph."""

from fastmh import moves
from fastmh.kernels.layout import Layout
from fastmh.core.problem import Problem
from fastmh.lattices import Regular
from fastmh.models.ising import Binary

# So few chains on a regular lattice larger than this do better in the general kernel, with sites in lanes.
FEW_SLOTS, SMALL = 5, 1024


def ising_layout(problem: Problem) -> Layout | None:
    """The layout for this problem, whose moves must be set, or None if it is not for these kernels."""
    model = problem.target
    orders = [isinstance(move, moves.SingleSite) and move.order for move in problem.moves or []]
    if not isinstance(model, Binary) or orders != ["sweep"]:
        return None
    from fastmh.kernels.ising.bits import BitLayout, fits_in_bits
    from fastmh.kernels.ising.graph import GraphLayout

    if fits_in_bits(model):
        return BitLayout(problem)
    few = problem.chains is not None and problem.chains * len(problem.temperatures) <= FEW_SLOTS
    return None if few and isinstance(model.lattice, Regular) and model.size > SMALL else GraphLayout(problem)

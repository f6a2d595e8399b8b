"""Which moves and which layout serve a spin model."""

from typing import Any

from fastmh import moves
from fastmh.backend.kernel import call, kernel
from fastmh.kernels.ising import ising_layout
from fastmh.kernels.layout import Layout
from fastmh.core.problem import Problem
from fastmh.kernels.sites.default import Sweeps, default_moves
from fastmh.kernels.sites.mirrors import Mirrors
from fastmh.kernels.sites.probing import Probe

CLUSTERS = (moves.Wolff, moves.SwendsenWang)
OWN = (moves.Proposal, moves.Local)
KNOWN = (moves.SingleSite, *CLUSTERS, moves.Overrelax, moves.Exchange, *OWN)


def spin_layout(problem: Problem) -> Layout:
    mirrors = Mirrors(Probe(problem.target, problem.args))
    problem.moves = problem.moves or default_moves(problem, mirrors)
    _check(problem.moves, mirrors)
    layout = ising_layout(problem)
    if layout is None:
        from fastmh.kernels.sites.layout import SiteLayout

        layout = SiteLayout(problem, mirrors)
    if isinstance(sweeps := problem.moves[0], Sweeps):
        mover = layout.movers[0]
        mover.routine = _repeat(routine=mover.routine, count=sweeps.count)
        mover.describe = lambda: {"sweeps": [sweeps.count] * len(problem.temperatures)}
    return layout


@kernel
def _repeat(a: Any, steps: int) -> None:
    call(a.routine, steps * a.count)


def _check(chosen: list[moves.Move], mirrors: Mirrors) -> None:
    model = mirrors.model
    for move in chosen:
        if not isinstance(move, KNOWN):
            names = ", ".join(kind.__name__ for kind in KNOWN)
            raise ValueError(f"move={move.name}() does not apply to {model!r}; a spin model takes {names}")
        if isinstance(move, CLUSTERS) and not mirrors.exist:
            raise ValueError(
                f"move={move.name}() needs a reflection of the spins that keeps every bond's energy, "
                f"and none was found for {model!r}; use SingleSite()"
            )
    # Exchanges bring no new values either.
    changing = [move for move in chosen if not isinstance(move, moves.Exchange)]
    if changing and all(isinstance(move, CLUSTERS) for move in changing) and not mirrors.reach_every_state:
        name = changing[0].name
        raise ValueError(
            f"move={name}() only reflects spins, which cannot reach every state of {model!r}; "
            f"use move=[{name}(), SingleSite()]"
        )

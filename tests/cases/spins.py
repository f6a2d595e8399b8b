"""Spin models on the general kernels, under each move."""

import functools

import numpy as np

from fastmh import lattices, models, moves
from tests.harness import Case
from tests.spin_oracles import summed

SWEEP, RANDOM = moves.SingleSite(), moves.SingleSite("random")


def row(name, model, move, temperature=1.5):
    exact = functools.cache(lambda: summed(model))
    return Case(
        name, lambda: {"target": model, "move": move}, lambda at: exact()(at), temperature, 6000, cap=0.04
    )


_rng = np.random.default_rng(5)
GLASS = models.Ising(lattices.square(3), J=_rng.normal(size=18), h=0.4 * _rng.normal(size=9))
POTTS = models.Potts(lattices.square((2, 3)), 4)
XY = models.XY(lattices.chain(3), J=[1, -0.5, 0.7], h=0.3)
HEISENBERG = models.Heisenberg(lattices.chain(3), J=[1, -0.5, 0.7], h=0.3)
PHI4 = models.Phi4(lattices.chain(3), -1, 1, h=0.1)

CASES = [
    row("Wolff on a glass in a field", GLASS, moves.Wolff(), 2.0),
    row("Swendsen-Wang on a glass in a field", GLASS, moves.SwendsenWang(), 2.0),
    row("random sites and exchanges on a glass", GLASS, [RANDOM, moves.Exchange()], 2.0),
    row("Potts by default", POTTS, None),
    row("XY sweeps and over-relaxation", XY, [SWEEP, moves.Overrelax()]),
    row("Heisenberg sweeps and Wolff", HEISENBERG, [SWEEP, moves.Wolff()]),
    row("Heisenberg sweeps of a given scale", HEISENBERG, moves.SingleSite(scale=1.2)),
    row("phi4 by default", PHI4, None),
]

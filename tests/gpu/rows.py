"""The rows of the table of cases that a GPU supports, and further ones, large enough to have parts."""

import dataclasses
import math

import numpy as np
from scipy import special

from fastmh import lattices, models, moves
from tests.cases import CASES
from tests.harness import Case

# These have moves that a GPU has, but functions that cannot be recorded.
NOT_RECORDED = {"values that index"}


def is_supported(case):
    call = case.call()
    chosen = np.ravel(call.get("move") or [])
    other_model = isinstance(call["target"], models.Finite | models.Particles)
    return not other_model and all(move.runs_on_gpu for move in chosen) and case.name not in NOT_RECORDED


def on_gpu(case):
    return dataclasses.replace(case, call=lambda: {"chains": 16, "device": "cuda", **case.call()})


def onsager(temperature):
    """The energy per site of the infinite square lattice."""
    k = 2 / temperature
    modulus = 2 * math.sinh(k) / math.cosh(k) ** 2
    return -(1 + 2 / math.pi * (2 * math.tanh(k) ** 2 - 1) * special.ellipk(modulus**2)) / math.tanh(k)


def mattis(lattice):
    """Couplings of either sign that a change of gauge makes ferromagnetic."""
    signs = np.random.default_rng(2).choice([-1, 1], lattice.size)
    return models.Ising(lattice, J=signs[lattice.bonds].prod(1))


def large(name, model, per_site, temperature, chains=4, **arguments):
    """So far from any transition, the finite size changes the energy by far less than its error."""
    call = {"target": model, "chains": chains, **arguments}
    return Case(
        name, lambda: call, lambda at: {"energy": model.size * per_site(at)}, temperature, 1500, 0.004
    )


IN_PARTS = [
    large("Ising in patches", models.Ising(lattices.square((150, 131))), onsager, 3.0),
    large("+-J in patches, one chain", mattis(lattices.square((171, 200))), onsager, 3.0, chains=1),
    large(
        "an Ising ring in patches", models.Ising(lattices.chain(20_001)), lambda at: -math.tanh(1 / at), 1.5
    ),
    large(
        "an XY ring in parts",
        models.XY(lattices.chain(1001)),
        lambda at: -special.i1(1 / at) / special.i0(1 / at),
        1.0,
    ),
    large(
        "a Heisenberg ring in parts, one chain",
        models.Heisenberg(lattices.chain(2000)),
        lambda at: at - 1 / math.tanh(1 / at),
        0.7,
        chains=1,
    ),
    large(
        "a Potts ring in parts",
        models.Potts(lattices.chain(1200), 3),
        lambda at: -1 / (1 + 2 * math.exp(-1 / at)),
        0.8,
        move=moves.SingleSite(),
    ),
]
SMALL = [on_gpu(case) for case in CASES if is_supported(case)]
ROWS = SMALL + [on_gpu(case) for case in IN_PARTS]
REFUSED = [case for case in CASES if not is_supported(case)]

"""Users' functions, under each move."""

import itertools

import numpy as np

from fastmh import moves
from fastmh.moves._fitted import Fitted
from fastmh.moves._multiscale import Multiscale
from fastmh.moves._one_particle import OneParticle
from fastmh.moves._well_jumps import WellJumps
from tests.harness import Case

PRECISION = np.linalg.inv([[1.0, 2.7, 0.0], [2.7, 9.0, 0.0], [0.0, 0.0, 0.01]])
# Centres and widths that fit the wells badly, which may cost speed but not exactness.
JUMPS = np.array(
    [[[1, 1, 1], [-1, -1, -1], [1, 0, -0.7]], [[0.3, 0.1, 0.2], [0.2, 0.3, 0.5], [0.4, 0.4, 0.1]]]
)


def wells(x):
    return np.sum((x**2 - 1) ** 2) + 0.5 * np.sum(np.diff(x) ** 2)


def wells_energy(size, temperature):
    """<E> of the coupled wells, by transfer matrices on a grid."""
    x = np.linspace(-3.5, 3.5, 281) * max(1, temperature**0.25)
    site, bond = (x**2 - 1) ** 2, 0.5 * (x[:, None] - x) ** 2
    weight = np.exp(-site / temperature)
    moment, link = site * weight, bond + site
    transfer = np.exp(-link / temperature)
    for _ in range(size - 1):
        weight, moment = weight @ transfer, moment @ transfer + weight @ (link * transfer)
        weight, moment = weight / weight.sum(), moment / weight.sum()
    return moment.sum() / weight.sum()


def gaussian(x):
    return 0.5 * x @ PRECISION @ x


def slope(x):
    return x[0] + 2 * x[1]


class ManyScales(Multiscale):
    starts_awake = True


class FittedAtOnce(Fitted):
    starts_awake = True


def wells_in_rows(x):
    return wells(x.ravel())


def open_chain(s):
    return -np.sum(s[1:] * s[:-1]) - 0.3 * np.sum(s)


def looked_up(s):
    return PRECISION[s[0], s[1]] / 50 + 0.4 * s[2] * s[1]


def listed_states(size, values):
    return np.array(list(itertools.product(values, repeat=size)))


def on_values(name, target, size, values, **options):
    def exact(temperature):
        states = listed_states(size, values)
        energies = np.array([target(state) for state in states])
        weights = np.exp(-energies / temperature)
        return {"energy": weights @ energies / weights.sum(), "states": weights @ states / weights.sum()}

    move = moves.SingleSite(values=values, **options)
    call = {"target": target, "start": np.full(size, values[0]), "move": move}
    return Case(name, lambda: call, exact, temperature=1.5, draws=5000, cap=0.04)


def on_wells(name, size=3, draws=20_000, **arguments):
    return Case(
        name,
        lambda: {"target": wells, "start": np.zeros(size), **arguments},
        lambda temperature: {"energy": wells_energy(np.prod(size), temperature), "states": 0.0},
        draws=draws,
        cap=0.03,
    )


def on_gaussian(name, **arguments):
    return Case(
        name,
        lambda: {"target": gaussian, "start": np.ones(3), **arguments},
        lambda temperature: {"energy": 1.5 * temperature, "specific_heat": 1.5},
        cap=0.04,
    )


def on_slope(name, draws=20_000, **arguments):
    return Case(
        name,
        lambda: {"target": slope, "start": [1, 1], "bounds": (0, np.inf), **arguments},
        lambda temperature: {"states": np.array([1, 0.5]) * temperature},
        draws=draws,
        cap=0.04,
    )


CASES = [
    on_wells("walk", move=moves.RandomWalk()),
    on_wells("walk of a given Gaussian scale", move=moves.RandomWalk(0.8, shape="normal")),
    on_wells("walk with one chain", draws=200_000, move=moves.RandomWalk(), chains=1),
    on_gaussian("correlated walk", move=moves.RandomWalk()),
    on_slope("bounded walk", move=moves.RandomWalk()),
    on_wells("single coordinates", size=12, draws=10_000, move=moves.SingleSite()),
    on_wells("single coordinates at random", size=12, draws=10_000, move=moves.SingleSite("random")),
    on_slope("bounded single coordinates", move=moves.SingleSite()),
    on_wells("single coordinates of a given scale", move=moves.SingleSite(scale=0.8)),
    on_values("two values", open_chain, 10, [-1, 1]),
    on_values("two values, not quadratic", lambda s: open_chain(s) + s[0] * s[1] * s[2], 6, [-1, 1]),
    on_values("uneven values at random", open_chain, 4, [-0.7, 0.1, 1.0], order="random"),
    on_values("values that index", looked_up, 3, [0, 1, 2]),
    on_wells("many scales", size=12, draws=10_000, move=ManyScales()),
    on_slope("many scales at a bound", draws=60_000, move=ManyScales()),
    on_wells("jumps between wells", move=[WellJumps(*JUMPS), moves.RandomWalk(0.3)]),
    on_wells("jumps of one chain", draws=300_000, move=[WellJumps(*JUMPS), moves.RandomWalk(0.3)], chains=1),
    on_wells("steps from a fit", move=[moves.RandomWalk(), FittedAtOnce()]),
    on_slope("bounded steps from a fit, for one chain", draws=200_000, move=FittedAtOnce(), chains=1),
    on_wells("one particle", size=(3, 2), draws=60_000, target=wells_in_rows, move=OneParticle()),
    on_wells("trajectories", move=moves.Hamiltonian()),
    on_wells("trajectories of one chain", draws=60_000, move=moves.Hamiltonian(), chains=1),
    on_gaussian("correlated trajectories", move=moves.Hamiltonian()),
    on_slope("bounded trajectories", move=moves.Hamiltonian()),
    on_gaussian("Langevin, given a gradient", move=moves.Langevin(gradient=lambda x: PRECISION @ x)),
    on_wells("default moves", size=12, draws=5000),
]

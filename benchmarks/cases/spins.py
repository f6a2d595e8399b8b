"""Spin models on the general kernels, near their transitions, with `thin=10`."""

import numpy as np
import pytest

import fastmh
from benchmarks import spins_by_hand
from benchmarks.harness import Race
from fastmh import lattices, models, moves

CRITICAL = {"square": 2.269185, "cubic": 4.511523}


def spins_xy(lattice):
    return models.Spins(lattice, "angle", lambda a, b: -np.cos(a - b))


def spins_heisenberg(lattice):
    return models.Spins(lattice, "sphere", lambda a, b: -a @ b)


def spins_phi4(lattice):
    return models.Spins(lattice, "real", lambda a, b: 0.5 * (a - b) ** 2, lambda s: 0.25 * s**4 - 0.5 * s**2)


def spins_potts(lattice):
    return models.Spins(lattice, [0, 1, 2], lambda a, b: -1.0 if a == b else 0.0)


# The model, the same with `Spins`, the sweep by hand, a spin to start it with, the temperature and the goal.
MODELS = {
    "XY": (models.XY, spins_xy, spins_by_hand.xy, 0.0, 0.9, 8),
    "Heisenberg": (models.Heisenberg, spins_heisenberg, spins_by_hand.heisenberg, [1.0, 0, 0], 0.7, 8),
    "phi4": (lambda lattice: models.Phi4(lattice, -1, 1), spins_phi4, spins_by_hand.phi4, 0.0, 0.8, 8),
    "Potts": (lambda lattice: models.Potts(lattice, 3), spins_potts, spins_by_hand.potts, 0, 0.995, 5),
}


def through_sample(build, temperature, updates, **settings):
    def set_up():
        model = build()
        draws = max(4, int(updates / model.size / settings.get("chains", 8) / 12))
        arguments = {"move": moves.SingleSite(), "threads": 1, "warmup": 2 * draws, **settings}
        return lambda: fastmh.sample(
            model, temperature=temperature, draws=draws, thin=10, rng=1, **arguments
        ).info["proposals"]

    return set_up


def sweeps(name, side, written=False, **settings):
    built_in, with_spins, by_hand, spin, temperature, goal = MODELS[name]

    def theirs():
        state, count = np.full((side, side, *np.shape(spin)), spin), max(2, 4_000_000 // side**2)
        by_hand(state, 1 / temperature, min(count, 200))

        def run():
            by_hand(state, 1 / temperature, count)
            return count * side**2

        return run

    label = f"{name}{' as Spins' * written} {side}x{side}{', one chain' * bool(settings)}"
    build = with_spins if written else built_in
    ours = through_sample(lambda: build(lattices.square(side)), temperature, 2e8, **settings)
    return Race(label, "numba by hand", ours, theirs, 1 if settings else goal, "updates")


def clusters(move, algorithm, kind, side):
    temperature = CRITICAL[kind]

    def theirs():
        simulation = pytest.importorskip("mcising").IsingSimulation(side, 1.0, 0, 0, 0, 1, algorithm, kind)
        count = max(4, 3_000_000 // simulation.num_sites) * (3 if algorithm == "wolff" else 1)
        simulation.set_spins(np.ones_like(simulation.get_spins()))
        simulation.sweep(count, temperature=temperature)

        def run():
            flipped = simulation.sweep(count, temperature=temperature)[0]
            return flipped if algorithm == "wolff" else count * simulation.num_sites

        return run

    ours = through_sample(lambda: models.Ising(getattr(lattices, kind)(side)), temperature, 8e7, move=move)
    return Race(f"Ising {move.name} {kind} {side}", "mcising", ours, theirs, 2, "sites")


def two_threads(name, updates=4e8, **settings):
    built_in, *_, temperature, _ = MODELS[name]
    one, two = (
        through_sample(
            lambda: built_in(lattices.square(1024)), temperature, updates, chains=1, threads=count, **settings
        )
        for count in (1, 2)
    )
    label = f"{name} 1024x1024 on two threads{', default moves' * bool(settings)}"
    return Race(label, "one thread", two, one, 1.7, "updates")


def rolled(s):
    return -np.sum(s * (np.roll(s, 1, 0) + np.roll(s, 1, 1)))


def looped(s):
    total, side = 0, len(s)
    for i in range(side):
        for j in range(side):
            total -= s[i, j] * (s[(i + 1) % side, j] + s[i - 1, j] + s[i, (j + 1) % side] + s[i, j - 1])
    return total / 2


def with_matrix(s, J):
    return -s.ravel() @ J @ s.ravel()


def compared(s):
    return -2 * (np.sum(s == np.roll(s, 1, 0)) + np.sum(s == np.roll(s, 1, 1)))


def as_function(energy, side):
    """The Ising model written as a total energy."""
    lattice, settings = lattices.square(side), {"temperature": 2.5, "draws": 10**6 // side**2, "thin": 10}
    settings |= {"warmup": 0, "chains": 16, "keep_states": False, "threads": 1, "rng": 1}

    def ours():
        args, move = (), moves.SingleSite(values=[-1, 1])
        if energy is with_matrix:
            args = (np.zeros((lattice.size, lattice.size)),)
            args[0][tuple(lattice.bonds.T)] = 1
        start = np.ones((side, side), int)
        return lambda: fastmh.sample(energy, start, args=args, move=move, **settings).info["proposals"]

    def theirs():
        model = models.Spins(lattice, [-1, 1], lambda a, b: -a * b)
        return lambda: fastmh.sample(model, move=moves.SingleSite(), **settings).info["proposals"]

    return Race(
        f"Ising energy(spins), {energy.__name__} {side}x{side}", "Spins", ours, theirs, 1 / 3, "updates"
    )


RACES = [
    *(as_function(energy, 32) for energy in (rolled, looped, with_matrix, compared)),
    as_function(rolled, 128),
    *(sweeps(name, 64, written) for name in MODELS for written in (False, True)),
    *(sweeps(name, side) for name in MODELS for side in (16, 101)),
    *(sweeps(name, 1024, chains=1) for name in MODELS),
    *(
        clusters(move, algorithm, kind, side)
        for move, algorithm in ((moves.SwendsenWang(), "swendsen_wang"), (moves.Wolff(), "wolff"))
        for kind, side in (("square", 32), ("square", 256), ("cubic", 32))
    ),
    two_threads("XY"),
    two_threads("Potts"),
    two_threads("Potts", move=None, updates=1e8),
]

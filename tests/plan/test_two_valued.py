"""Annealing two-valued spins."""

from pathlib import Path

import numpy as np
import pytest

import fastmh
from fastmh import lattices
from fastmh.models import QUBO, Ising

GSET = Path(__file__).parents[3] / "shared" / "reference" / "gset"
RNG = np.random.default_rng(2)


@pytest.mark.skipif(not GSET.exists(), reason="needs the Gset graphs")
@pytest.mark.parametrize(("name", "best"), [("G1", 11624), ("G11", 564)])
def test_finds_the_best_known_cut(name, best):
    first, second, weights = np.loadtxt(GSET / f"{name}.txt", skiprows=1, dtype=int).T
    model = Ising.from_couplings(dict(zip(zip(first, second, strict=True), -weights, strict=True)))
    side = fastmh.anneal(model, steps=20_000, chains=64, rng=1).best_state
    assert weights[side[first] != side[second]].sum() == best


def lowest_energy(model):
    spins = model.values[(np.arange(2**model.size)[:, None] >> np.arange(model.size)) & 1]
    bonds = spins[:, model.lattice.bonds].prod(2)
    return model.offset - ((bonds * model.J).sum(1) + (spins * model.h).sum(1)).max()


def one_hot(penalty):
    """Choose one of four things, four times over, where the penalty dwarfs what is to be gained."""
    return QUBO(penalty * (np.kron(np.eye(4), np.ones((4, 4))) - 2 * np.eye(16)) + np.diag(RNG.random(16)))


@pytest.mark.parametrize(
    "model",
    [
        Ising(lattices.square(4), RNG.choice([-1, 1], 32)),
        Ising(lattices.square(4), RNG.standard_normal(32), RNG.standard_normal(16)),
        Ising.from_couplings(1e-9 * np.triu(RNG.standard_normal((16, 16)))),
        Ising(lattices.graph([], 3), h=[1, -2, 0]),
        Ising(lattices.chain(5), J=0),
        QUBO(RNG.integers(-20, 20, (16, 16)), offset=3),
        one_hot(3.0),
        Ising(lattices.graph([(0, 1), (1, 0)]), [1, -1]),
    ],
)
def test_finds_the_ground_state_with_its_own_schedule(model):
    found = fastmh.anneal(model, rng=1)
    assert (
        found.best_energy
        == model.energy(found.best_state)
        == pytest.approx(lowest_energy(model), rel=1e-12, abs=0)
    )
    np.testing.assert_allclose(found.energy, [model.energy(state) for state in found.final], rtol=1e-12)


def test_the_lowest_state_is_kept_where_large_terms_nearly_cancel():
    costs = np.diag(np.random.default_rng(0).random(16))
    model = QUBO(1e8 * np.kron(np.eye(8), [[-1, 1], [1, -1]]) + costs, offset=8e8)
    found = fastmh.anneal(model, rng=1)
    assert found.best_energy == pytest.approx(lowest_energy(model), rel=0, abs=1e-5)


def test_chains_end_cold_enough_to_meet_a_squared_constraint():
    weights = np.append(np.random.default_rng(0).integers(10, 30, 30), 2 ** np.arange(8))
    model = QUBO(np.outer(weights, weights) - 600 * np.diag(weights), offset=300**2)
    assert np.median(fastmh.anneal(model, rng=1).energy) == 0


@pytest.mark.parametrize(
    "lattice", [lattices.square(32), lattices.cubic(10), lattices.triangular(20)], ids=repr
)
def test_orders_a_ferromagnet(lattice):
    assert fastmh.anneal(Ising(lattice), rng=1).best_energy == -lattice.n_bonds


@pytest.mark.parametrize("chains", [1, 64])
@pytest.mark.parametrize("J", [RNG.choice([-1, 1], 128), RNG.standard_normal(128)], ids=["bits", "graph"])
def test_the_lowest_state_survives_reheating(J, chains):
    model, cooling = Ising(lattices.square(8), J), np.geomspace(2, 0.1, 300)
    cooled = fastmh.anneal(model, temperature=cooling, chains=chains, rng=1)
    heated = fastmh.anneal(model, temperature=np.append(cooling, [20.0] * 20), chains=chains, rng=1)
    assert heated.best_energy == pytest.approx(cooled.best_energy)
    assert heated.energy.min() > cooled.best_energy + 20


def test_threads_do_not_change_the_result():
    model = Ising(lattices.cubic(5), RNG.standard_normal(375))
    one, two = (fastmh.anneal(model, steps=50, threads=count, rng=1) for count in (1, 2))
    np.testing.assert_array_equal(one.final, two.final)
    assert len({state.tobytes() for state in one.final}) == len(one.final)


def rastrigin(x):
    return np.sum(x**2 + 10 * (1 - np.cos(2 * np.pi * x)))


@pytest.mark.parametrize("seed", range(4))
def test_a_function_s_best_state_is_at_the_bottom_of_its_well(seed):
    found = fastmh.anneal(rastrigin, np.full(3, 4.0), bounds=(-5, 5), steps=5000, rng=seed)
    slopes = 2 * found.best_state + 20 * np.pi * np.sin(2 * np.pi * found.best_state)
    assert np.abs(slopes).max() < 0.1

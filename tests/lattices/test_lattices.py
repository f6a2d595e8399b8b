"""Lattices, and the spin models as plain NumPy."""

import pickle

import networkx
import numpy as np
import pytest

from fastmh import lattices, models

# Neighbours in the first three shells, and how far away they are.
SHELLS = {
    lattices.chain: [(2, 1), (2, 2), (2, 3)],
    lattices.square: [(4, 1), (4, 2**0.5), (4, 2)],
    lattices.cubic: [(6, 1), (12, 2**0.5), (8, 3**0.5)],
    lattices.triangular: [(6, 1), (6, 3**0.5), (6, 2)],
    lattices.honeycomb: [(3, 1), (6, 3**0.5), (3, 2)],
    lattices.kagome: [(4, 1), (4, 3**0.5), (6, 2)],
}
every_lattice = pytest.mark.parametrize("make", SHELLS)


@every_lattice
def test_shells_are_the_pairs_at_each_distance(make):
    closed, opened = make(7), make(5, periodic=False)
    distances = np.linalg.norm(opened.positions[:, None] - opened.positions, axis=-1)
    for k, (count, distance) in enumerate(SHELLS[make], 1):
        assert np.all(np.bincount(closed.shell(k).ravel()) == count)
        expected = np.argwhere(np.triu(np.isclose(distances, distance))).tolist()
        assert sorted(np.sort(opened.shell(k)).tolist()) == expected


@every_lattice
@pytest.mark.parametrize("side", [1, 2, 3])
@pytest.mark.parametrize("periodic", [True, False])
def test_tiny_lattices_have_no_bond_from_a_site_to_itself(make, side, periodic):
    lattice = make(side, periodic)
    assert lattice.bonds.shape == (lattice.n_bonds, 2)
    assert np.all(lattice.bonds[:, 0] != lattice.bonds[:, 1])
    if periodic and side > 1:
        assert 2 * lattice.n_bonds == SHELLS[make][0][0] * lattice.size


def test_hypercubic_bonds_go_up_each_axis_in_turn():
    lattice = lattices.hypercubic((2, 3, 4))
    sites = np.arange(24).reshape(2, 3, 4)
    for axis, bonds in enumerate(lattice.bonds.reshape(3, 24, 2)):
        np.testing.assert_array_equal(bonds.T, [sites.ravel(), np.roll(sites, -1, axis).ravel()])


def test_a_cylinder_wraps_one_axis():
    assert lattices.square((3, 4), periodic=(True, False)).n_bonds == 12 + 9


def test_a_huge_lattice_builds_nothing():
    lattice = models.Ising(lattices.square(65536)).lattice
    assert (lattice.size, lattice.n_bonds) == (2**32, 2**33)
    assert not {"bonds", "positions"} & set(vars(lattice))


def test_a_graph_keeps_its_order_and_direction():
    edges = [(2, 0), (0, 1), (2, 0)]
    for given in (edges, iter(edges), np.array(edges, np.float32)):
        assert lattices.graph(given).bonds.tolist() == [[2, 0], [0, 1], [2, 0]]
    with_isolated = networkx.path_graph(3)
    with_isolated.add_node(4)
    assert lattices.graph(with_isolated).size == 5


RING = lattices.chain(3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: lattices.square(0), "L=0"),
        (lambda: lattices.square(2.5), "L=2.5"),
        (lambda: lattices.square((2, 3, 4)), "2 axes"),
        (lambda: lattices.square(3, periodic="no"), "periodic"),
        (lambda: lattices.square(3).shell(0), "k=0"),
        (lambda: lattices.graph([(0, 0)]), "itself"),
        (lambda: lattices.graph([(0, -1)]), "holds -1"),
        (lambda: lattices.graph([(0, 1, 2)]), "pairs"),
        (lambda: lattices.graph([(0, 4)], shape=(2, 2)), "site 4"),
        (lambda: models.XY(16), "lattice=16"),
        (lambda: models.XY(RING, J=[1, 2]), "3 bonds"),
        (lambda: models.XY(RING, h=np.nan), "h holds nan"),
        (lambda: models.Potts(RING, 1), "q=1"),
        (lambda: models.Phi4(RING, -1, 0), "normalised"),
        (lambda: models.Spins(RING, "complex", max), "values"),
        (lambda: models.Spins(RING, [1, 1], max), "different"),
        (lambda: models.Spins(RING, [0, 1], max, bond_data=[1, 2]), "bond_data"),
        (lambda: models.Spins(RING, [0, 1], max, site_data=[1, 2, 3]), "without site"),
        (lambda: models.Heisenberg(RING).energy(np.zeros(3)), "shape"),
    ],
)
def test_refusals_name_the_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize(
    ("model", "state", "energy"),
    [
        (models.Ising(RING, J=[1, 2, 4], h=[0, 0, 8]), [1, 1, -1], -1 + 2 + 4 + 8),
        (models.Ising(lattices.square(16)), np.ones((16, 16), np.int8), -512),
        (models.Potts(RING, 3, J=[1, 2, 4]), [2, 0, 2], -4),
        (models.XY(RING, J=[1, 2, 4], h=3), [0, np.pi / 2, np.pi], 4),
        (models.Heisenberg(RING, J=[1, 2, 4], h=3), [[1, 0, 0], [0, 0, 1], [0, 0, -1]], 2 - 3),
        (models.Phi4(RING, mass2=-2, coupling=4), [0, 1, 2], 3 - 5 + 17),
        (models.Spins(RING, [0, 1, 2], np.subtract, np.multiply, site_data=[1, 2, 4]), [0, 1, 2], 10),
    ],
)
def test_energies_survive_pickling(model, state, energy):
    assert pickle.loads(pickle.dumps(model)).energy(state) == pytest.approx(energy)

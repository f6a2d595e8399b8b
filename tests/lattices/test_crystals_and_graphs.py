"""Geometry as other programs hand it over: rounded coordinates, cells and networkx graphs."""

import networkx as nx
import numpy as np
import pytest
from ase.cell import Cell

from fastmh import lattices, models, observables


def hexagonal(a, c):
    return Cell.new([a, a, c, 90, 90, 120])[:]


HCP = np.array([[1 / 3, 2 / 3, 1 / 4], [2 / 3, 1 / 3, 3 / 4]])
CENTRING = np.array([[0, 0, 0], [2 / 3, 1 / 3, 1 / 3], [1 / 3, 2 / 3, 2 / 3]])
U = 0.30478
CRYSTALS = {
    "cobalt": (hexagonal(2.507, 4.07), HCP),
    "magnesium": (hexagonal(3.209, 5.211), HCP),
    "cobalt, from another origin": (hexagonal(2.507, 4.07), HCP + np.array([0.01234, 0.10471, 0.05555])),
    "wurtzite": (hexagonal(3.25, 5.207), np.vstack([HCP, HCP + np.array([0, 0, 0.38214])])),
    "bismuth": (
        hexagonal(4.546, 11.862),
        np.vstack([CENTRING + np.array([0, 0, z]) for z in (0.23389, -0.23389)]) % 1,
    ),
    "rutile's oxygen": (
        np.diag([4.594, 4.594, 2.959]),
        np.array([[U, U, 0], [-U, -U, 0], [0.5 + U, 0.5 - U, 0.5], [0.5 - U, 0.5 + U, 0.5]]) % 1,
    ),
}


def shells(cell, basis, count=5):
    lattice = lattices.Regular("crystal", 4, True, cell, basis)
    return [lattice.links(k) for k in range(1, count + 1)]


@pytest.mark.parametrize("name", CRYSTALS)
@pytest.mark.parametrize("decimals", [3, 4, 5])
@pytest.mark.parametrize("cell_decimals", [4, 15])
def test_rounded_fractions_give_the_true_shells(name, decimals, cell_decimals):
    cell, fractions = CRYSTALS[name]
    rounded = cell.round(cell_decimals)
    assert shells(rounded, fractions.round(decimals) @ rounded) == shells(cell, fractions @ cell)


@pytest.mark.parametrize("make", [lattices.triangular, lattices.honeycomb, lattices.kagome])
@pytest.mark.parametrize(
    "rounded", [lambda x: x.round(3), lambda x: x.round(4), np.float32, lambda x: 1e-10 * x]
)
def test_rounded_positions_give_the_true_shells(make, rounded):
    true = make(4)
    assert shells(rounded(true.vectors), rounded(true.basis), 8) == shells(true.vectors, true.basis, 8)


@pytest.mark.parametrize(
    ("cell", "fractions", "links"),
    [
        (hexagonal(2.507, 4.07), HCP.round(3), [6, 6, 6, 2]),
        (hexagonal(2.507, 4.07), [[0.333, 0.666, 0.25], [0.666, 0.333, 0.75]], [6, 6, 6, 2]),
        (hexagonal(3.0, 4.895), HCP.round(3), [6, 6, 6, 2]),
        (np.diag([4.0, 4.0, 4.001]), [[0, 0, 0]], [2, 1, 2, 4]),
        (np.diag([3.905, 3.906, 3.907]), [[0, 0, 0]], [1, 1, 1, 2]),
        (np.eye(1), [[0], [0.501]], [1, 1, 2]),
    ],
)
def test_shells_that_differ_a_little_stay_apart(cell, fractions, links):
    assert list(map(len, shells(cell, fractions @ cell, len(links)))) == links


@pytest.mark.parametrize("box", [np.diag([6, 7, 8]), Cell.new([6, 7, 8, 90, 90, 90])])
def test_an_orthogonal_cell_is_a_box(box):
    assert models.HardSpheres(2, box=box).box.tolist() == [6, 7, 8]
    assert models.HardSpheres(2, box=box, dim=2).box.tolist() == [6, 7]
    x, g = [[0, 0, 0], [4.5, 0, 0]], observables.RadialDistribution(3, 3.0)
    assert models.LennardJones(2, box=9).energy(x, box) == models.LennardJones(2, box=[6, 7, 8]).energy(x)
    assert g(x, box).tolist() == g(x, [6, 7, 8]).tolist()


@pytest.mark.parametrize(
    ("box", "message"),
    [
        (Cell.new([6, 6, 8, 90, 90, 120]), "skewed"),
        (Cell.new([6, 6, 8, 90, 90.01, 90]), "skewed"),
        ([[6, 6, 0], [-6, 6, 0], [0, 0, 6]], "rotated"),
        (Cell.new([6, 6, 0]), "positive"),
    ],
)
def test_other_cells_are_refused(box, message):
    with pytest.raises(ValueError, match=message):
        models.HardSpheres(2, box=box)


def test_directions_and_parallel_edges_are_kept():
    assert lattices.graph(nx.DiGraph([(2, 0), (0, 1)])).bonds.tolist() == [[2, 0], [0, 1]]
    assert lattices.graph(nx.MultiGraph([(0, 1), (1, 0)])).n_bonds == 2
    assert lattices.graph(nx.from_numpy_array(1 - np.eye(3))).n_bonds == 3
    assert lattices.graph(nx.karate_club_graph().edges(), shape=34).n_bonds == 78


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        (nx.karate_club_graph(), "has weights"),
        (nx.MultiGraph([(0, 1), (0, 1, {"weight": 2})]), "has weights"),
        ({(0, 1): -1.0}, "has weights"),
        (nx.Graph([(0, 1, {"J": -1.0})]), "'J' but no 'weight'"),
        (nx.path_graph(3).to_directed(), "both ways round"),
        (nx.DiGraph([(0, 0), (0, 1)]), "itself"),
        (nx.grid_2d_graph(2, 2), "convert_node_labels_to_integers"),
    ],
)
def test_graphs_that_a_lattice_cannot_hold(edges, message):
    with pytest.raises(ValueError, match=message):
        lattices.graph(edges)


def test_couplings_under_another_name_are_not_taken_for_1():
    with pytest.raises(ValueError, match="'J' but no 'weight'"):
        models.Ising.from_couplings(nx.Graph([(0, 1, {"J": -1.0})]))


@pytest.mark.parametrize(
    ("form", "message"), [(nx.adjacency_matrix, "adjacency matrix"), (nx.to_dict_of_lists, "neighbours")]
)
def test_other_forms_of_a_graph_are_named(form, message):
    with pytest.raises(ValueError, match=message):
        lattices.graph(form(nx.cycle_graph(4)))

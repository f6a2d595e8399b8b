"""Reading couplings, in every form."""

import itertools

import networkx as nx
import numpy as np
import pytest
import scipy.sparse

from fastmh.models import QUBO, Ising

UPPER = np.array([[0, 2, 0, 0], [0, 0, -1, 0], [0, 0, 0, 0], [0, 0, 0, 0]])
STATES = np.array(list(itertools.product((-1, 1), repeat=4)))


def weighted(kind, edges):
    graph = kind()
    graph.add_nodes_from(range(4))
    graph.add_weighted_edges_from(edges)
    return graph


@pytest.mark.parametrize(
    "J",
    [
        UPPER,
        UPPER.T,
        UPPER.tolist(),
        (UPPER + UPPER.T).astype(np.float32),
        UPPER + UPPER.T * (1 + 1e-15),
        scipy.sparse.csr_matrix(UPPER + UPPER.T),
        scipy.sparse.dok_array(UPPER),
        scipy.sparse.coo_array(([2, -1], ([1, 1], [0, 2])), shape=(4, 4)),
        {(0, 1): 2, (2, 1): -1, (0, 3): 0},
        {(np.int64(0), np.uint8(1)): 2, (1, 0): 2, (2, 1): -1, (1, 2): -1, (3, 3): 0},
        weighted(nx.Graph, [(1, 0, 2), (1, 2, -1)]),
        weighted(nx.MultiGraph, [(1, 0, 1), (0, 1, 1), (1, 2, -1)]),
        weighted(nx.DiGraph, [(1, 0, 2), (0, 1, 2), (1, 2, -1), (2, 1, -1)]),
    ],
)
def test_every_form_counts_each_bond_once(J):
    model = Ising.from_couplings(J, h=[0, 0, 0, 0.5])
    expected = -np.einsum("si,ij,sj->s", STATES, UPPER, STATES) - 0.5 * STATES[:, 3]
    np.testing.assert_allclose([model.energy(state) for state in STATES], expected)
    assert model.lattice.n_bonds == 2


def test_labels_that_are_not_indices_are_listed():
    model = Ising.from_couplings({("b", -1): 1.0, ((0, 0), "b"): 2.0}, h={"alone": 3.0, -1: 0.5})
    assert model.labels == ["b", -1, (0, 0), "alone"]
    assert model.energy([1, -1, 1, 1]) == 1 - 2 - 3 + 0.5


def test_whole_labels_are_indices_even_with_gaps():
    assert Ising.from_couplings({(5, 2): 1}).size == 6
    assert Ising.from_couplings({(0, 1): 1}, h={3: 1}).size == 4
    assert Ising.from_couplings({}, h=[1, 2]).energy([1, -1]) == 1
    assert Ising.from_couplings(nx.empty_graph(3)).size == 3


def test_whole_floats_are_indices_too():
    model = Ising.from_couplings({(i, j): J for i, j, J in np.array([[2, 0, 0.5], [0, 1, -1]])}, h=[3, 0, 0])
    assert model.labels == range(3)
    assert model.energy([1, 1, -1]) == 0.5 + 1 - 3
    assert Ising.from_couplings({(2.0, 0.5): 1}).labels == [2.0, 0.5]


def test_edges_without_weights_are_1():
    assert Ising.from_couplings(nx.cycle_graph(5)).energy(np.ones(5)) == -5


def test_a_diagonal_adds_a_constant():
    assert Ising.from_couplings([[3, 1], [1, 4]]).energy([1, -1]) == 1 - 7


def test_the_model_keeps_its_own_copy():
    J = scipy.sparse.coo_array(UPPER.astype(float))
    model = Ising.from_couplings(J)
    J.data[:] = 0
    assert model.energy([1, 1, 1, 1]) == -1


@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array, lambda Q: dict(np.ndenumerate(Q))])
def test_a_qubo_is_its_quadratic_form(form):
    Q = np.random.default_rng(0).integers(-5, 5, (4, 4))
    model = QUBO(form(Q), offset=1.5)
    for x in (STATES + 1) // 2:
        assert model.energy(x) == model.energy(x.astype(bool)) == x @ Q @ x + 1.5


@pytest.mark.parametrize(
    ("J", "h", "message"),
    [
        ([[0, 1], [2, 0]], 0, r"ambiguous.*J\[0, 1\] is 1 and J\[1, 0\] is 2"),
        ([[0, 1], [-1, 0]], 0, "ambiguous"),
        ({("a", "b"): 1, ("b", "a"): 1, ("b", "c"): 1}, 0, r"ambiguous.*J\['b', 'c'\] is 1"),
        ([[0, np.nan], [np.nan, 0]], 0, "J holds nan"),
        (scipy.sparse.csr_array([[0, np.inf], [0, 0]]), 0, "J holds inf"),
        ({(0, 1): np.nan}, 0, "J holds nan"),
        ({(0, 1): 1j}, 0, "real numbers"),
        ({(0, 1): [1, 2]}, 0, "single number"),
        ({(0, 1): 1}, {0: np.nan}, "h holds nan"),
        ({(0, 1): 1}, {0: [1, 2]}, "h must have a single number"),
        (np.zeros((2, 3)), 0, "square"),
        (1.0, 0, "square"),
        ({}, 0, "empty"),
        ({0: 1.0}, 0, "must be a pair"),
        ({(0, 10**12): 1.0}, 0, "site indices"),
        (UPPER, [1, 2], "h has shape"),
        (UPPER, {4: 1}, "h has keys that are not sites"),
    ],
)
def test_refusals_name_the_cause(J, h, message):
    with pytest.raises(ValueError, match=message):
        Ising.from_couplings(J, h)


def test_a_qubo_refuses_nan():
    with pytest.raises(ValueError, match="Q holds nan"):
        QUBO({(0, 0): np.nan})

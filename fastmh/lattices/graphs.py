"""Lattices given by their bonds."""

import numbers
from functools import cached_property
from typing import Any

import numpy as np

from fastmh.inputs import finite_array, whole_number
from fastmh.lattices.base import Lattice
from fastmh.lattices.frozen import Frozen, read_only
from fastmh.memory import require_memory


def index_type(sites: int) -> type:
    """The narrowest type for the indices of this many sites."""
    return np.uint16 if sites <= 2**16 else np.int32 if sites <= 2**31 else np.int64


class Pairs(Frozen):
    """Pairs of sites in a narrow type. NumPy, and so a store's identity, sees them as 64-bit integers."""

    _noun, _arrays = "lattice", ("narrow",)

    def __init__(self, narrow: np.ndarray) -> None:
        self.narrow = read_only(narrow)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.narrow.astype(dtype or np.int64, copy=bool(copy))


class Graph(Lattice):
    def __init__(self, edges: np.ndarray, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self.require_room()
        self.edges = Pairs(edges.astype(index_type(self.size), copy=False))

    @cached_property
    def bonds(self) -> np.ndarray:
        return read_only(np.asarray(self.edges))

    @property
    def narrow_bonds(self) -> np.ndarray:
        return self.edges.narrow

    def __repr__(self) -> str:
        return f"graph({self.n_bonds} bonds, shape={self.shape})"


def graph(edges: Any, shape: Any = None) -> Lattice:
    """Any set of bonds, in the order and direction given. A pair listed twice is two bonds.

    Parameters
    ----------
    edges : (n_bonds, 2) array, iterable of pairs or networkx graph
        Site indices, counted from 0. A lattice holds no weights, so a weighted graph is refused: give its
        ``edges()``, and the weights as the model's `J`. So is a directed graph with an edge both ways round.
    shape : int or tuple of int, optional
        The shape of a state. By default it is flat, and ends at the largest index.

    Examples
    --------
    >>> graph([(0, 1), (2, 1)]).size
    3
    >>> from fastmh.lattices import square
    >>> grid = square(4)
    >>> graph(np.vstack([grid.bonds, grid.shell(2)]), shape=grid.shape)
    graph(64 bonds, shape=(4, 4))
    """
    sites = 0
    if is_network(edges):
        edges, sites = _from_network(edges)
    elif hasattr(edges, "tocoo"):
        raise ValueError(
            "edges is a sparse matrix, and must list pairs of sites; for an adjacency matrix A use "
            "Ising.from_couplings(A), or graph(np.transpose(scipy.sparse.triu(A, 1).nonzero()), A.shape[0])"
        )
    elif isinstance(edges, dict):
        if not all(isinstance(key, tuple) for key in edges):
            raise ValueError(
                "edges is a dict whose keys are not pairs of sites; for each site's list of neighbours, "
                "give [(i, j) for i in edges for j in edges[i] if i < j]"
            )
        _require_no_weights(list(edges.values()), "list(edges)")
    pairs = _indices(list(edges) if np.iterable(edges) and not hasattr(edges, "__array__") else edges)
    if pairs.size == 0:
        pairs = pairs.reshape(0, 2)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise ValueError(
            f"edges has shape {pairs.shape}; it must list pairs of sites, shape (n_bonds, 2). "
            "Any weights go in the model, as J or bond_data"
        )
    loops = pairs[:, 0] == pairs[:, 1]
    if loops.any():
        raise ValueError(
            f"edges joins site {pairs[loops][0, 0]:.0f} to itself; make that a site term instead"
        )
    sites = max(sites, int(pairs.max(initial=-1)) + 1)
    if shape is None and sites == 0:
        raise ValueError("edges is empty; give shape, the number of sites")
    sides = [sites] if shape is None else shape if np.iterable(shape) else [shape]
    lattice = Graph(pairs, tuple(whole_number("shape", side) for side in sides))
    if sites > lattice.size:
        raise ValueError(f"edges names site {sites - 1}, but shape={shape} has only {lattice.size} sites")
    return lattice


def is_network(value: Any) -> bool:
    return hasattr(type(value), "is_directed")


def weighted_edges(name: str, network: Any) -> tuple[list[tuple[Any, Any]], list[Any]]:
    """A networkx graph's pairs of nodes, and the weight of each, which is 1 by default."""
    edges = list(network.edges(data=True))
    if not any("weight" in data for *_, data in edges):
        for key in (key for *_, data in edges for key in data if isinstance(data[key], numbers.Real)):
            raise ValueError(
                f"{name} is a graph whose edges have the number {key!r} but no 'weight', so it is unclear "
                "what their weights are; set 'weight' on them, to 1 if they have none"
            )
    return [edge[:2] for edge in edges], [data.get("weight", 1.0) for *_, data in edges]


def _from_network(network: Any) -> tuple[list[tuple[Any, Any]], int]:
    """Its pairs, and the number of sites, of which isolated nodes are some."""
    for node in (node for node in network.nodes if not isinstance(node, numbers.Real)):
        raise ValueError(
            f"edges is a graph with the node {node!r}, but sites are whole numbers counted from 0; "
            "use networkx.convert_node_labels_to_integers, or Ising.from_couplings"
        )
    pairs, weights = weighted_edges("edges", network)
    _require_no_weights(weights, "G.edges(), shape=len(G)")
    if network.is_directed():
        for i, j in (pair for pair in pairs if pair[0] != pair[1] and network.has_edge(*pair[::-1])):
            raise ValueError(
                f"edges is a directed graph that joins {i} and {j} both ways round, which may mean one bond "
                "or two; give G.to_undirected() for one, or G.edges() for two"
            )
    return pairs, int(_indices(list(network.nodes)).max(initial=-1)) + 1


def _require_no_weights(weights: list[Any], bare: str) -> None:
    if not all(isinstance(weight, numbers.Real) and weight == 1 for weight in weights):
        raise ValueError(
            f"edges has weights, which a lattice cannot hold; use Ising.from_couplings, or graph({bare}) "
            "with the weights, in the same order, as the model's J or bond_data"
        )


def _indices(labels: Any) -> np.ndarray:
    array = finite_array("edges", labels)
    wrong = (array < 0) | (array != np.floor(array))
    if wrong.any():
        raise ValueError(f"edges holds {array[wrong][0]:g}; sites are whole numbers counted from 0")
    largest = array.max(initial=0)
    require_memory(largest, f"the sites up to {largest:.0f} in edges", "number them from 0, without gaps")
    return array.astype(np.int64)

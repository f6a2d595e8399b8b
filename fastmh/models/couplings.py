"""Reading couplings from the matrices, tables, dicts and graphs that users have them in."""

import itertools
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmh.inputs import finite_array, pieces, real_view
from fastmh.labels import (
    axis_labels,
    by_label,
    labelled_items,
    require_clear_order,
    same_labels,
    says_nothing,
)
from fastmh.lattices.graphs import Graph, index_type, is_network, weighted_edges
from fastmh.memory import require_memory

# Whole numbers that leave more sites than this unused, and nearly all of them, were meant as names.
MOST_UNUSED = 10**7

# Sites i < j, in order, and the entries [i, j] and [j, i] of a matrix, which are not both 0.
Entries = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


@dataclass
class Terms:
    """A square matrix, taken apart. `entries` yields a piece at a time, so a dense one is never copied."""

    entries: Callable[[], Iterable[Entries]]
    diagonal: np.ndarray
    labels: Sequence[Any]

    def summed(self) -> tuple[Graph, np.ndarray]:
        """The bonds, and for each the sum of its two entries."""
        size, done = len(self.labels), 0
        count = sum(np.count_nonzero(upper != -lower) for _, _, upper, lower in self.entries())
        ends: np.ndarray = np.empty((count, 2), index_type(size))
        sums = np.empty(count)
        for i, j, upper, lower in self.entries():
            kept = upper != -lower
            part = slice(done, done := done + int(kept.sum()))
            ends[part, 0], ends[part, 1], sums[part] = i[kept], j[kept], upper[kept] + lower[kept]
        return Graph(ends, (size,)), sums

    def once_each(self, name: str) -> tuple[Graph, np.ndarray]:
        """The bonds and couplings of a matrix that is symmetric, or that has no pair both ways round."""
        both_ways, largest = False, 0.0
        for _, _, upper, lower in self.entries():
            both_ways |= bool(np.logical_and(upper, lower).any())
            largest = max(largest, np.abs(upper).max(initial=0))
        if both_ways:
            self._require_symmetry(name, largest)
        lattice, couplings = self.summed()
        couplings /= 2 if both_ways else 1
        return lattice, couplings

    def _require_symmetry(self, name: str, largest: float) -> None:
        for i, j, upper, lower in self.entries():
            slack = 1e-6 * (np.abs(upper) + np.abs(lower)) + 1e-13 * largest * np.logical_and(upper, lower)
            for k in np.flatnonzero(np.abs(upper - lower) > slack):
                a, b = self.labels[i[k]], self.labels[j[k]]
                raise ValueError(
                    f"{name} is ambiguous: it gives some bonds both ways round but is not symmetric, since "
                    f"{name}[{a!r}, {b!r}] is {upper[k]:g} and {name}[{b!r}, {a!r}] is {lower[k]:g}; "
                    "make it symmetric or triangular"
                )


def read_terms(name: str, given: Any, other_labels: Iterable[Any] = (), least_size: int = 0) -> Terms:
    """`other_labels` and `least_size` add sites that a dict or graph does not mention."""
    import scipy.sparse

    if scipy.sparse.issparse(given):
        _require_square(name, given.shape)
        entries = given.tocoo()
        return _from_lists(name, entries.row, entries.col, entries.data, range(given.shape[0]))
    if is_network(given):
        nodes, (pairs, values) = list(given.nodes), weighted_edges(name, given)
    elif isinstance(given, Mapping):
        nodes, pairs, values = [], list(given), list(given.values())
    elif (items := labelled_items(given)) is not None:
        nodes, pairs, values = [], [pair for pair, _ in items], [value for _, value in items]
    else:
        return _from_matrix(name, given)
    for pair in pairs:
        if not isinstance(pair, tuple) or len(pair) != 2:
            raise ValueError(f"{name} has the key {pair!r}; every key must be a pair (i, j)")
    ends = list(itertools.chain.from_iterable(pairs))
    labels = _labels(name, [*nodes, *ends, *other_labels], least_size)
    sites = _sites(labels, ends)
    return _from_lists(name, sites[::2], sites[1::2], values, labels)


def _require_square(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(
            f"{name} has shape {shape}; give a square matrix, a dict {{(i, j): value}} or a graph. "
            "For a table of edges, give table.set_index([i, j])[value]"
        )


def _require_sites(name: str, size: int) -> None:
    if size == 0:
        raise ValueError(f"{name} is empty; a model needs at least one site")
    require_memory(32 * size, f"the {size} sites of {name}", "number the sites from 0, without gaps")


def _from_lists(
    name: str, rows: np.ndarray, columns: np.ndarray, values: Any, labels: Sequence[Any]
) -> Terms:
    import scipy.sparse

    values, size = finite_array(name, values), len(labels)
    if values.shape != rows.shape:
        raise ValueError(f"{name} must have a single number for each pair")
    _require_sites(name, size)
    loops = rows == columns
    diagonal = np.bincount(rows[loops], values[loops], size).astype(float)
    # With [i, j] as a real part and [j, i] as an imaginary one, SciPy pairs them up and adds any repeats.
    parts = (values * np.where(rows < columns, 1, 1j))[~loops]
    places = np.minimum(rows, columns)[~loops], np.maximum(rows, columns)[~loops]
    paired = scipy.sparse.csr_array((parts, places), shape=(size, size)).tocoo()
    return Terms(lambda: [(paired.row, paired.col, paired.data.real, paired.data.imag)], diagonal, labels)


def square_table(name: str, given: Any) -> tuple[Any, list[Any] | None]:
    """A matrix with its columns in the order of its rows, and the labels of both, if it has any."""
    axes = axis_labels(given)
    if len(axes) != 2 or given.shape[0] != given.shape[1]:
        return given, None
    rows, columns = axes
    if rows is not None and columns is not None:
        # A CSV file's header is read as text, even where it is numbers.
        by_text = dict(zip(map(str, columns), columns, strict=True))
        for wanted in (rows, [by_text.get(str(row)) for row in rows]):
            if same_labels(columns, wanted):
                return by_label(name, given, None, wanted), rows
    if says_nothing(rows) and says_nothing(columns):
        return given, None
    # Three named columns may just as well be a list of edges, with their weights.
    may_be_edges = rows is not None and len(rows) == 3
    named = rows if says_nothing(columns) else columns if says_nothing(rows) and not may_be_edges else None
    # Rows 0, 1 and columns 1, 2 are what a pivoted list of edges has, so beside numbers both axes count.
    if not same_labels(named, named) or (None not in axes and _are_other_numbers(named)):
        raise ValueError(
            f"{name} has the rows {rows!r:.60} and the columns {columns!r:.60}; a matrix needs the same "
            "labels on both, each once. For a table of edges, give table.set_index([i, j])[value]"
        )
    return given, named


def _are_other_numbers(labels: list[Any] | None) -> bool:
    """Whether they are indices, but not 0 to n - 1 in some order."""
    return labels is not None and are_indices(labels) and not same_labels(labels, range(len(labels)))


def _from_matrix(name: str, given: Any) -> Terms:
    given, names = square_table(name, given)
    matrix = real_view(name, given)
    _require_square(name, matrix.shape)
    labels = range(len(matrix)) if names is None else _labels(name, names, 0)
    _require_sites(name, len(labels))
    require_memory(12 * matrix.size, f"the bonds of {name}", "give a sparse matrix, or use fewer sites")
    sites = np.arange(len(matrix)) if names is None else _sites(labels, names)
    if np.any(np.diff(sites) < 0):
        order = np.argsort(sites)
        matrix, sites = matrix[np.ix_(order, order)], sites[order]

    def entries() -> Iterator[Entries]:
        for rows in pieces(len(matrix), len(matrix)):
            rest = slice(rows.start, None)
            upper, lower = finite_array(name, matrix[rows, rest]), finite_array(name, matrix[rest, rows].T)
            i, j = np.nonzero(present := np.triu(np.logical_or(upper, lower), 1))
            yield sites[rest][i], sites[rest][j], upper[present], lower[present]

    diagonal = np.bincount(sites, finite_array(name, matrix.diagonal()), len(labels))
    return Terms(entries, diagonal, labels)


def _labels(name: str, named: list[Any], least_size: int) -> Sequence[Any]:
    """The label of each site, from all the mentions of them."""
    if not are_indices(named):
        return list(dict.fromkeys(named))
    size = max(int(max(named, default=-1)) + 1, least_size)
    if size > max(MOST_UNUSED, 100 * len(named), least_size):
        raise ValueError(
            f"{name} names site {size - 1}, and whole numbers are site indices; "
            "number the sites from 0, or label them with strings"
        )
    return range(size)


def are_indices(labels: list[Any]) -> bool:
    """Whole floats count, since an edge list that is read with its weights is all floats."""
    kinds = set(map(type, labels))
    if not all(issubclass(kind, numbers.Real) and kind is not bool for kind in kinds):
        return False
    whole = all(issubclass(kind, numbers.Integral) for kind in kinds)
    return (whole or all(float(label).is_integer() for label in labels)) and min(labels, default=0) >= 0


def _sites(labels: Sequence[Any], names: list[Any]) -> np.ndarray:
    if isinstance(labels, range) and are_indices(names) and max(names, default=-1) < len(labels):
        return np.array(names, np.int64)
    site = {label: i for i, label in enumerate(labels)}
    return np.array([site[name] for name in names], np.int64)


def read_with_fields(J: Any, h: Any) -> tuple[Terms, Any]:
    """The terms of `J`, and `h` as a number or in the order of their sites. It may add sites of its own."""
    items = labelled_items(h)
    if items is not None and not says_nothing(names := [label for label, _ in items]):
        if not same_labels(names, names):
            raise ValueError(f"h has a label twice, among {names!r:.80}; give one field for each site")
        require_clear_order("h", h)
        known = names if isinstance(J, Mapping) and not len(J) else read_terms("J", J).labels
        if not set(names).isdisjoint(known) or (are_indices(names) and isinstance(known, range)):
            h = dict(items)
        else:
            # This refuses names that J does not share, unless J has none and the order is all there is.
            h = by_label("h", h, known)
    if isinstance(h, Mapping):
        terms = read_terms("J", J, other_labels=h)
        return terms, _by_site("h", h, terms.labels)
    h = finite_array("h", h)
    return read_terms("J", J, least_size=h.size if h.ndim else 0), h


def _by_site(name: str, values: Mapping[Any, Any], labels: Sequence[Any]) -> np.ndarray:
    """A dict of values by label as an array, with 0 for the sites that it leaves out."""
    try:
        sites = _sites(labels, list(values))
    except KeyError as error:
        raise ValueError(f"{name} has keys that are not sites: {error} is not in {labels!r:.80}") from None
    array, given = np.zeros(len(labels)), finite_array(name, list(values.values()))
    if given.shape != sites.shape:
        raise ValueError(f"{name} must have a single number for each site")
    array[sites] = given
    return array

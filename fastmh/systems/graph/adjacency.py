"""A model's couplings as lists of neighbours or a matrix, and the narrowest type for its local fields."""

import math
from typing import Any

import numpy as np

from fastmh.inputs import pieces
from fastmh.memory import require_memory
from fastmh.models.ising import Binary
from fastmh.simd.vector import CACHE_LINE, aligned_zeros

# Sites are reordered only within stretches of this length, which keeps what locality their numbering has.
STRETCH = 2048
# The sweep of one chain reads this many consecutive sites at once, from any site on.
WINDOW = 32
# Once this fraction of a matrix is filled, adding a whole row in vectors beats following a list of bonds.
DENSE = 1 / 8
# An annealing may use single precision while the largest field is within this factor of most couplings,
# which then keep 10 of their 24 bits.
SINGLE_PRECISION_RANGE = 2**14


def _common_unit(terms: np.ndarray, reach: float) -> float | None:
    """A number of which every term is a whole multiple, if `reach` then fits in 16 bits."""
    smallest = terms.min()
    parts = np.arange(1, min(4096, 2**15 * smallest / reach))

    def whole(ratios: np.ndarray) -> np.ndarray:
        return np.all(np.abs(ratios - np.rint(ratios)) <= 4 * np.finfo(float).eps * ratios, axis=-1)

    def fits(part: float) -> bool:
        return all(whole(terms[piece] * (part / smallest)) for piece in pieces(len(terms)))

    # The unit is the smallest term cut into some number of parts. A few terms rule out most numbers cheaply.
    for some in (terms[:1], terms[-4:], terms[:: len(terms) // 8 + 1]):
        if len(parts) and fits(parts[0]):
            return float(smallest / parts[0])
        parts = parts[whole(parts[:, None] / smallest * some)]
    return next((float(smallest / part) for part in parts[:16] if fits(part)), None)


def _as_lists(bonds: np.ndarray, J: np.ndarray, h: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
    """The symmetric matrix, the sizes of the terms that are not 0, and the sum of |J| around each site."""
    import scipy.sparse

    size = len(h)
    require_memory(100 * len(J) + 40 * size, f"the neighbours of {size} sites", "use a smaller model")
    ends = bonds.T.astype(np.int32 if size < 2**31 else np.int64)
    half = scipy.sparse.csr_array((J, tuple(ends)), shape=(size, size))
    matrix, terms = half + half.T, np.abs(np.concatenate([half.data, h]))
    return matrix, terms[terms > 0], abs(matrix).sum(1)


def _as_rows(
    bonds: np.ndarray, J: np.ndarray, h: np.ndarray, width: int
) -> tuple[Any, np.ndarray, np.ndarray]:
    """The same with a dense matrix, padded to `width`. It is built in place, since it may fill the memory."""
    size = len(h)
    require_memory(12 * size * width, f"the couplings of {size} sites", "use a smaller model")
    matrix = aligned_zeros((size, width), float)
    for piece in pieces(len(J)):
        first, second = bonds[piece].T.astype(np.int64)
        np.add.at(matrix.reshape(-1), first * width + second, J[piece])
    terms, count = np.empty(len(J) + size), 0
    for part in (*(matrix[rows] for rows in pieces(size, width)), h):
        found = np.abs(part[part != 0])
        terms[count : count + len(found)] = found
        count += len(found)
    for rows in pieces(size, width):
        rest = slice(rows.start, size)
        both = matrix[rows, rest] + matrix[rest, :size][:, rows].T
        matrix[rows, rest], matrix[rest, :size][:, rows] = both, both.T
    # Each row is summed as SciPy would sum it, so that the unit is the same whichever way it is held.
    sums = [np.add.reduceat(np.abs(row[row != 0]), [0])[0] if row.any() else 0.0 for row in matrix]
    return matrix, terms[:count], np.array(sums)


class Adjacency:
    """`matrix` is symmetric: sparse, or if `dense` an array with rows of `width`.

    It and `h` are in multiples of `unit`, times the gap between a spin's two values. So an entry is what a
    flip adds to a neighbour's field, and a matrix of doubles need not be held twice. `entries` counts those
    that are not 0. Fields are integers if they are `whole`; unless they must be `exact`, they may be singles.
    """

    def __init__(self, model: Binary, exact: bool) -> None:
        size, bonds = model.size, model.lattice.narrow_bonds
        J, h = np.broadcast_to(model.J, len(bonds)), np.broadcast_to(model.h, size)
        self.exact, self.width = exact, -(-(size + WINDOW) // CACHE_LINE) * CACHE_LINE
        self.dense = 2 * len(bonds) >= DENSE * size**2
        with np.errstate(over="ignore", invalid="ignore"):
            self.matrix, terms, sums = (
                _as_rows(bonds, J, h, self.width) if self.dense else _as_lists(bonds, J, h)
            )
            reach = float((sums + np.abs(h)).max())  # the largest that a field can be
        if not math.isfinite(4 * reach * size):
            raise ValueError(f"the energy of {model!r} overflows; use smaller couplings")
        self.entries = int(np.count_nonzero(self.matrix)) if self.dense else self.matrix.nnz
        if self.entries < DENSE * size**2:
            self.make_sparse()

        unit = _common_unit(terms, reach) if reach else 1.0
        self.whole = unit is not None and reach / unit < 2**15 - 0.5
        self.field_type: np.dtype
        if unit is not None and self.whole:
            self.unit, self.field_type = unit, np.dtype("i1" if reach / unit < 2**7 - 0.5 else "i2")
        else:
            # A field can be a penalty plus a far smaller cost, which single precision would round away.
            coarse = not (exact or h.any()) and np.mean(terms < reach / SINGLE_PRECISION_RANGE) < 0.25
            self.unit, self.field_type = 2.0 ** math.frexp(reach)[1], np.dtype("f4" if coarse else "f8")
        self.h = np.array(h, float)
        for values in (self.matrix if self.dense else self.matrix.data, self.h):
            values /= self.unit
            if self.whole:
                np.rint(values, out=values)
            values *= np.ptp(model.values)

    def make_sparse(self) -> None:
        import scipy.sparse

        if self.dense:
            size = len(self.matrix)
            self.matrix, self.dense = scipy.sparse.csr_array(self.matrix[:, :size]), False

    def in_sweep_order(self, many_chains: bool) -> tuple[np.ndarray, ...]:
        """`GraphState`'s order, first, neighbours and couplings. One chain takes the sites as numbered."""
        matrix, order = self.matrix, np.arange(len(self.h), dtype=np.uint32)
        if many_chains:
            self.make_sparse()
            # Equal degrees in a row make the loop over neighbours predictable, and taking every other site
            # keeps a lattice's site from waiting for the one before.
            order = order[np.lexsort((order & 1, np.diff(self.matrix.indptr), order // STRETCH))]
            matrix = self.matrix[order]
        if self.dense:
            return order, np.zeros(1, np.uint64), np.zeros(1, np.uint32), matrix.reshape(-1)
        return order, matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), matrix.data

    def in_field_type(self, couplings: np.ndarray) -> np.ndarray:
        """An integer may wrap round here, but the fields that it is added to still come out right."""
        if couplings.dtype == self.field_type:
            return couplings
        narrow = aligned_zeros(couplings.shape, self.field_type)
        for piece in pieces(len(couplings)):
            narrow[piece] = couplings[piece].astype(np.int64 if self.whole else float, copy=False)
        return narrow

"""Products of sparse matrices with dense vectors and matrices.

A matrix's numbers are the three arrays of its compressed rows, its width, and whether it is transposed.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.compiler.arrays import as_symbols
from fastmh.compiler.graph import NotRecordable
from fastmh.compiler.reductions import segment_sums
from fastmh.compiler.scipy.substitute import Family, Method, Substitute, floats, helper, ndim_of


def _times(starts: Any, columns: Any, entries: Any, width: int, transposed: Any, other: Any) -> Any:
    from scipy.sparse import csr_array

    matrix = csr_array((entries, columns, starts), (len(starts) - 1, width))
    matrix = matrix.T.tocsr() if transposed else matrix
    if np.ndim(other) not in (1, 2) or len(other) != matrix.shape[1]:
        raise NotRecordable("it multiplies a sparse matrix by something other than a vector or a matrix")
    terms = as_symbols(other.T[..., matrix.indices] * matrix.data)
    count = math.prod(other.shape[1:])
    edges = np.append(0, matrix.nnz * np.arange(count)[:, None] + matrix.indptr[1:])
    return segment_sums(terms.ravel(), edges).reshape(*other.shape[1:], matrix.shape[0]).T


@helper
def _times_vector(starts: Any, columns: Any, entries: Any, width: int, transposed: Any, vector: Any) -> Any:
    height = len(starts) - 1
    if len(vector) != (height if transposed else width):
        raise ValueError("the shapes of the two sides of @ do not match")
    result = np.zeros(width if transposed else height)
    for row in range(height):
        if transposed:
            for at in range(starts[row], starts[row + 1]):
                result[columns[np.uint64(at)]] += entries[np.uint64(at)] * vector[row]
        else:
            total = 0.0
            for at in range(starts[row], starts[row + 1]):
                total += entries[np.uint64(at)] * vector[columns[np.uint64(at)]]
            result[row] = total
    return result


def _product(from_left: bool) -> Method:
    """`matrix @ other`; or `other @ matrix`, which is the transpose of the product of the transposes."""

    def define(starts: Any, columns: Any, entries: Any, width: int, transposed: Any, other: Any) -> Any:
        if from_left:
            return _times(starts, columns, entries, width, not transposed, other.T).T
        return _times(starts, columns, entries, width, transposed, other)

    def of_vector(starts: Any, columns: Any, entries: Any, width: int, transposed: Any, other: Any) -> Any:
        return _times_vector(starts, columns, entries, width, transposed != from_left, np.asarray(other))

    def of_matrix(starts: Any, columns: Any, entries: Any, width: int, transposed: Any, other: Any) -> Any:
        vectors, flipped = other if from_left else other.T, transposed != from_left
        result = np.empty((len(vectors), width if flipped else len(starts) - 1))
        for i in range(len(vectors)):
            for j, each in enumerate(_times_vector(starts, columns, entries, width, flipped, vectors[i])):
                result[i, j] = each
        return result if from_left else result.T

    def compiled(*kinds: Any) -> Callable[..., Any]:
        if ndim_of(kinds[-1]) not in (1, 2):
            raise NotRecordable("it multiplies a sparse matrix by something other than a vector or a matrix")
        return of_vector if ndim_of(kinds[-1]) == 1 else of_matrix

    return Method(define, compiled)


def _transpose(starts: Any, columns: Any, entries: Any, width: int, transposed: Any) -> Any:
    return starts, columns, entries, width, not transposed


def _shape(starts: Any, columns: Any, entries: Any, width: int, transposed: Any) -> Any:
    return (width, len(starts) - 1) if transposed else (len(starts) - 1, width)


def _family(name: str, *products: str) -> Family:
    family, right, left = Family(name), _product(False), _product(True)
    family.methods.update(
        {f"__{each}__": right for each in products} | {f"__r{each}__": left for each in products},
        dot=right,
        T=Method(_transpose, lambda *kinds: _transpose, family, is_property=True),
        shape=Method(_shape, lambda *kinds: _shape, is_property=True),
    )
    return family


ARRAY = _family("scipy.sparse.sparray", "matmul")
MATRIX = _family("scipy.sparse.spmatrix", "matmul", "mul")


def from_sparse(matrix: Any) -> Substitute | None:
    from scipy.sparse import csr_array, spmatrix

    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or max(matrix.shape) >= 2**31:
        return None
    rows = csr_array(matrix)
    # Unsigned indices spare numba the test for negative ones.
    numbers = rows.indptr.astype(np.int64), rows.indices.astype(np.uint32), floats(rows.data)
    return Substitute(MATRIX if isinstance(matrix, spmatrix) else ARRAY, (*numbers, rows.shape[1], np.False_))

"""Products, factorisations and solutions of arrays of symbols, for `numpy.linalg` and `scipy.linalg`.

Where those would raise `LinAlgError`, the whole result is NaN.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmh.compiler.arrays import (
    Symbols,
    adopt,
    array_of,
    as_objects,
    as_symbols,
    by_element,
    current_graph,
    node_of,
    require_varying,
)
from fastmh.compiler.graph import NotRecordable

# A product is written out if its inner length is at most this, for two matrices and for a matrix and a
# vector. It then joins the loop that uses it, and a regression with few coefficients stores nothing.
NARROW_MATRIX, NARROW_VECTOR = 4, 8


def _node(name: str, sizes: tuple[Any, ...], shape: tuple[int, ...], *operands: np.ndarray) -> Symbols:
    """The operation for each of a stack of matrices."""
    graph, numbers = current_graph(), [node_of(cells) for cells in operands]
    require_varying(*numbers)
    # The state is copied, so that every operand that varies is in the same scratch array.
    numbers = [graph.add(("output", each)) if graph.nodes[each][0] == "inputs" else each for each in numbers]
    return array_of(graph.laid_out(name, sizes, math.prod(shape), *numbers), shape)


def _stacked(*arrays: np.ndarray) -> list[np.ndarray]:
    """Stacks of matrices, broadcast to one length."""
    stack = np.broadcast_shapes(*(each.shape[:-2] for each in arrays))
    return [np.broadcast_to(each, stack + each.shape[-2:]) for each in arrays]


def _product(a: Any, b: Any) -> Any:
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    if b.ndim == 2 < a.ndim:
        return _product(a.reshape(-1, inner), b).reshape(*a.shape[:-1], columns)
    left, right = _stacked(a.cells, b.cells)
    shape = (*left.shape[:-1], columns)
    if inner == 0 or 0 in shape:
        return Symbols(np.zeros(shape))
    narrow = inner <= (NARROW_VECTOR if min(rows, columns) == 1 else NARROW_MATRIX)
    if narrow and not by_element(math.prod(shape)):
        terms = (a[..., :, k, None] * b[..., None, k, :] for k in range(inner))
        return functools.reduce(operator.add, terms)
    if narrow or not current_graph().has_arrays:
        return adopt(as_objects(a) @ as_objects(b))
    if rows == columns == 1:
        return np.add.reduce(a.mT * b, axis=-2, keepdims=True)
    if rows == 1:
        # The matrix goes first, so that it is stored in the order in which it is read.
        return _node("product", (columns, inner, 1), shape, right.swapaxes(-1, -2), left)
    return _node("product", (rows, inner, columns), shape, left, right)


def matmul(first: Any, second: Any) -> Any:
    a, b = as_symbols(first), as_symbols(second)
    if a.boolean and b.boolean:
        raise NotRecordable("it multiplies matrices of booleans")
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-min(2, b.ndim)]:
        raise ValueError(f"shapes {a.shape} and {b.shape} do not match")
    if a.ndim == b.ndim == 1:
        return np.dot(as_objects(a), as_objects(b)) if by_element(a.size, a, b) else np.add.reduce(a * b)
    product = _product(
        (a[None] if a.ndim == 1 else a).as_floats(), (b[:, None] if b.ndim == 1 else b).as_floats()
    )
    return product[..., 0 if a.ndim == 1 else slice(None), 0 if b.ndim == 1 else slice(None)]


def _dot(a: Any, b: Any) -> Any:
    if not (np.ndim(a) and np.ndim(b)):
        return np.multiply(a, b)
    return matmul(a, b) if np.ndim(b) <= 2 else np.tensordot(a, b, (-1, -2))


def _labelled(subscripts: str, arrays: list[Any]) -> tuple[list[tuple[Any, str]], str]:
    """`einsum`'s operands with a letter for each axis and none twice, and the letters of the result."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    words = inputs.split(",")
    spare = [
        array.ndim - len(word) + 3 if "..." in word else 0 for word, array in zip(words, arrays, strict=True)
    ]
    dots = "0123456789"[: max(spare)]
    if not arrow:
        output = "..." + "".join(
            sorted(each for each in inputs if each.isalpha() and inputs.count(each) == 1)
        )
    pairs = []
    for word, array, count in zip(words, arrays, spare, strict=True):
        word = word.replace("...", dots[len(dots) - count :])
        letters = "".join(dict.fromkeys(word))
        diagonal = np.einsum(array.cells, [*map(letters.index, word)], range(len(letters)))
        pairs.append((Symbols(np.asarray(diagonal)), letters))
    return pairs, output.replace("...", dots)


def _einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Any:
    """The operands are multiplied two at a time, each time as a stack of matrices."""
    if not isinstance(subscripts, str):
        raise NotRecordable("it gives einsum lists of axes; a string of subscripts is recorded")
    pairs, output = _labelled(subscripts, [as_symbols(each).as_floats() for each in operands])
    lengths: dict[str, int] = {}
    for array, word in pairs:
        lengths |= {
            each: max(length, lengths.get(each, 0)) for each, length in zip(word, array.shape, strict=True)
        }

    def grouped(array: Symbols, word: str, *groups: list[str]) -> Symbols:
        cells = np.broadcast_to(array.cells, [lengths[each] for each in word])
        cells = cells.transpose([word.index(each) for group in groups for each in group])
        return Symbols(cells.reshape([math.prod(lengths[each] for each in group) for group in groups]))

    while len(pairs) > 1:
        # The partner that shares most axes keeps the intermediate result small.
        a, first = pairs.pop(0)
        b, second = pairs.pop(int(np.argmax([len(set(first) & set(word)) for _, word in pairs])))
        needed = output + "".join(word for _, word in pairs)
        stack = [each for each in first if each in second and each in needed]
        inner = [each for each in first if each in second and each not in needed]
        rows, columns = (
            [each for each in first if each not in second],
            [each for each in second if each not in first],
        )
        product = matmul(grouped(a, first, stack, rows, inner), grouped(b, second, stack, inner, columns))
        word = "".join(stack + rows + columns)
        pairs.insert(0, (Symbols(product.cells.reshape([lengths[each] for each in word])), word))
    ((array, word),) = pairs
    summed = [each for each in word if each not in output]
    return np.add.reduce(grouped(array, word, *([each] for each in output), summed), axis=-1)


def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = as_symbols(a).as_floats(), as_symbols(v).as_floats()
    if len(v) > len(a):
        return _correlate(v, a, mode)[::-1]
    before, after = {"valid": (0, 0), "same": (len(v) // 2, (len(v) - 1) // 2), "full": (len(v) - 1,) * 2}[
        mode
    ]
    return matmul(
        Symbols(np.lib.stride_tricks.sliding_window_view(np.pad(a.cells, (before, after)), len(v))), v
    )


def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    longer, shorter = (v, a) if len(v) > len(a) else (a, v)
    return _correlate(longer, as_symbols(shorter)[::-1], mode)


def _square(matrix: Any) -> np.ndarray:
    cells = as_symbols(matrix).as_floats().cells
    if cells.ndim < 2 or cells.shape[-1] != cells.shape[-2] or not cells.size:
        raise ValueError(f"shape {cells.shape} is not that of a square matrix")
    return cells


def _cholesky(a: Any, upper: bool = False) -> Any:
    cells = _square(a)
    if upper:
        return _cholesky(Symbols(cells.mT)).mT
    size = cells.shape[-1]
    return _node("cholesky", (size,), cells.shape, cells[..., *np.tril_indices(size)])


def _solved(name: str, cells: np.ndarray, b: Any, *flags: bool) -> Any:
    b = as_symbols(b).as_floats()
    matrix, right = _stacked(cells, b.cells[:, None] if b.ndim == 1 else b.cells)
    if right.shape[-2] != matrix.shape[-1]:
        raise ValueError(f"shapes {cells.shape} and {b.shape} do not match")
    found = _node(name, (*right.shape[-2:], *flags), right.shape, matrix, right)
    return found[..., 0] if b.ndim == 1 else found


def _solve(a: Any, b: Any) -> Any:
    if not as_symbols(a).is_symbolic:
        inverse = np.linalg.inv(np.asarray(a, float))
        # With a fixed matrix, a product is all that is left to do. It is as good unless digits cancel in it.
        if np.max(np.linalg.norm(inverse, 1, (-2, -1)) * np.linalg.norm(np.asarray(a), 1, (-2, -1))) < 1e6:
            return matmul(inverse, b)
    return _solved("solve", _square(a), b)


def _inverse(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return _solve(a, np.eye(np.shape(a)[-1]))


class _SlogdetResult(tuple):  # type: ignore[type-arg]
    sign, logabsdet = property(operator.itemgetter(0)), property(operator.itemgetter(1))


def _slogdet(a: Any) -> Any:
    cells = _square(a)
    both = _node("slogdet", cells.shape[-1:], (*cells.shape[:-2], 2), cells)
    return _SlogdetResult((both[..., 0], both[..., 1]))


def _det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    cells = _square(a)
    if cells.shape[-1] > 3:
        sign, logarithm = _slogdet(a)
        return sign * np.exp(logarithm)

    # By minors, which also serves inside a kernel, and for local updates.
    def minor(row: int, columns: list[int]) -> Any:
        entries = [Symbols(cells)[..., row, column] for column in columns]
        if len(columns) == 1:
            return entries[0]
        terms = [each * minor(row + 1, columns[:k] + columns[k + 1 :]) for k, each in enumerate(entries)]
        return sum(terms[2:], terms[0] - terms[1])

    return +minor(0, list(range(cells.shape[-1])))


def _solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    cells = _square(a)
    if unit_diagonal:
        cells = np.where(np.eye(cells.shape[-1], dtype=bool), 1.0, cells)
    if trans not in (0, "N"):
        cells, lower = cells.mT, not lower
    # A factor that has only been transposed is read where it is.
    transposed = cells.mT.flags.c_contiguous
    return _solved("substitute", cells.mT if transposed else cells, b, transposed, not lower)


def _scipy_cholesky(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return _cholesky(a, not lower)


def _cho_factor(a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return _cholesky(a, not lower), lower


def _cho_solve(c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Any:
    factor, lower = c_and_lower
    halfway = _solve_triangular(factor, b, int(not lower), lower)
    if np.ndim(b) == 1 < np.ndim(halfway):
        return _solve_triangular(factor, halfway[..., None], int(lower), lower)[..., 0]
    return _solve_triangular(factor, halfway, int(lower), lower)


def _scipy_solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Any:
    cells = _square(a)
    if assume_a in ("pos", "positive definite"):
        return _cho_solve(_cho_factor(a, lower), b) if as_symbols(a).is_symbolic else _solve(a, b)
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        cells = np.where(np.tri(cells.shape[-1], dtype=bool) == lower, cells, cells.mT)
    elif assume_a not in (None, "gen", "general"):
        raise NotRecordable(f"it calls scipy.linalg.solve with assume_a={assume_a!r}")
    return _solve(Symbols(cells.mT if transposed else cells), b)


def _matrix_power(a: Any, n: int) -> Any:
    if n <= 1:
        return _matrix_power(_inverse(a), -n) if n < 0 else +a if n else 0 * a + np.eye(np.shape(a)[-1])
    half = _matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.dot: _dot,
    np.vdot: lambda a, b: matmul(np.ravel(a), np.ravel(b)),
    np.inner: lambda a, b: np.tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else np.multiply(a, b),
    np.einsum: _einsum,
    np.correlate: _correlate,
    np.convolve: _convolve,
    np.linalg.multi_dot: lambda arrays: functools.reduce(
        lambda right, left: matmul(left, right), arrays[::-1]
    ),
    np.linalg.matrix_power: _matrix_power,
    np.linalg.cholesky: _cholesky,
    np.linalg.solve: _solve,
    np.linalg.inv: _inverse,
    np.linalg.det: _det,
    np.linalg.slogdet: _slogdet,
}
# Those of `scipy.linalg`, by name.
SCIPY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cholesky": _scipy_cholesky,
    "cho_factor": _cho_factor,
    "cho_solve": _cho_solve,
    "solve": _scipy_solve,
    "solve_triangular": _solve_triangular,
    "inv": _inverse,
    "det": _det,
    "norm": lambda a, ord=None, axis=None, keepdims=False, check_finite=True: np.linalg.norm(
        a, ord, axis, keepdims
    ),
}

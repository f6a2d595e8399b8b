"""Machine code for matrix products and factorisations, and for their derivatives.

Each entry is a vector with a lane for each chain. So a matrix times a state is a product of two matrices, and
an entry of the data is read once for all lanes. Nothing here calls a library, which a GPU would not have.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from fastmh.compiler.emitting import Index, Loops, Variable, is_fixed, smaller
from fastmh.simd import elementary as e
from fastmh.simd.value import Value, select
from fastmh.simd.vector import Memory

# The rows of a matrix times a vector, and the side of a product of matrices, that are summed in registers.
TILE_ROWS, TILE_SIDE = 8, 4
# A matrix that is read across its rows is taken this many rows at a time, which then stay in the cache.
PANEL = 64


@dataclass(frozen=True)
class Matrix:
    """Entry (i, j) is at start + i down + j across. If it is `shared`, one number serves every lane."""

    code: Loops
    memory: Memory
    start: Index
    down: Index
    across: Index = 1
    shared: bool = False

    def _place(self, i: Index, j: Index) -> Index:
        return self.start + i * self.down + j * self.across

    def __getitem__(self, at: tuple[Index, Index]) -> Value:
        if self.shared:
            return self.memory.load(self._place(*at), 1).splat(self.code.lanes)
        return self.code.get(self.memory, self._place(*at))

    def __setitem__(self, at: tuple[Index, Index], value: Value) -> None:
        self.code.put(self.memory, self._place(*at), value)

    @property
    def T(self) -> "Matrix":
        return replace(self, down=self.across, across=self.down)

    def at(self, i: Index, j: Index) -> "Matrix":
        """The part that begins at this entry."""
        return replace(self, start=self._place(i, j))

    def upside_down(self, rows: Index) -> "Matrix":
        return replace(self.at(rows - 1, 0), down=-self.down)

    def reversed(self, size: Index) -> "Matrix":
        """An upper triangle becomes a lower one."""
        return self.upside_down(size).T.upside_down(size).T

    def fill(self, rows: Index, columns: Index, entry: Callable[[Value, Value], Value]) -> None:
        with self.code.loop(0, rows) as i, self.code.loop(0, columns) as j:
            self[i, j] = entry(i, j)


def _tile(length: Index, most: int) -> int:
    """The fewest tiles cover the length, as evenly as they can."""
    return -(-length // -(-length // most)) if isinstance(length, int) else most


def _add_columns(c: Matrix, a: Matrix, b: Matrix, rows: int, inner: int, fresh: bool) -> None:
    """For one chain: a few columns at a time, in a loop over the rows that LLVM makes into vectors."""

    def add(first: Index, count: int, fresh: bool) -> None:
        factors = [b[first + k, 0] for k in range(count)]
        with c.code.loop(0, rows) as i:
            terms = (a[i, first + k] * factor for k, factor in enumerate(factors))
            c[i, 0] = sum(terms, c.code.zero if fresh else c[i, 0])

    add(0, odd := (inner - 1) % TILE_ROWS + 1, fresh)
    with c.code.loop(odd, inner, TILE_ROWS) as first:
        add(first, TILE_ROWS, False)


def add_product(
    c: Matrix,
    a: Matrix,
    b: Matrix,
    rows: Index,
    inner: Index,
    columns: Index,
    sign: int = 1,
    fresh: bool = False,
) -> None:
    """c += sign a @ b, for a `c` that is taken as zero if it is `fresh`."""
    code = c.code
    if is_fixed(rows, 1) and not is_fixed(columns, 1):
        return add_product(c.T, b.T, a.T, columns, inner, rows, sign, fresh)
    if code.lanes == 1 and a.shared and is_fixed(a.down, 1) and is_fixed(columns, 1) and sign > 0:
        return _add_columns(c, a, b, rows, inner, fresh)
    height = _tile(rows, TILE_ROWS if is_fixed(columns, 1) else TILE_SIDE)
    width = _tile(columns, TILE_SIDE)

    def indices(first: Value, count: int, length: Index) -> list[Index]:
        # The last tile repeats its last row or column to fill up, and so writes the same value twice.
        divides = isinstance(length, int) and length % count == 0
        return [first + k if divides or k == 0 else smaller(first + k, length - 1) for k in range(count)]

    def tiles(start: Index, stop: Index) -> None:
        with code.loop(0, rows, height) as top, code.loop(0, columns, width) as left:
            down, across = indices(top, height, rows), indices(left, width, columns)
            totals = [[Variable(code.zero if fresh else c[i, j]) for j in across] for i in down]
            with code.loop(start, stop) as k:
                factors = [b[k, j] if sign > 0 else -b[k, j] for j in across]
                for i, row in zip(down, totals, strict=True):
                    entry = a[i, k]
                    for total, factor in zip(row, factors, strict=True):
                        total.add(entry * factor)
            for i, row in zip(down, totals, strict=True):
                for j, total in zip(across, row, strict=True):
                    c[i, j] = total.value()

    if fresh or is_fixed(a.across, 1) or not isinstance(inner, int) or inner <= 2 * PANEL:
        return tiles(0, inner)
    with code.loop(0, inner, PANEL) as start:
        return tiles(start, smaller(start + PANEL, inner))


def _spoil(matrix: Matrix, rows: int, columns: int, failed: Value) -> None:
    """Where NumPy would raise, no part of the result may pass for a number."""
    with matrix.code.builder.if_then(failed.any().ir, likely=False):
        matrix.fill(rows, columns, lambda i, j: select(failed, math.nan, matrix[i, j]))


def _substitute(triangle: Matrix, x: Matrix, size: int, columns: int, upper: bool) -> None:
    """Divide x by a triangular matrix, in place."""
    code = x.code
    if upper:
        triangle, x = triangle.reversed(size), x.upside_down(size)
    singular = Variable(code.zero)
    with code.loop(0, size) as i:
        add_product(x.at(i, 0), triangle.at(i, 0), x, 1, i, columns, -1)
        inverse = 1.0 / triangle[i, i]
        singular.set(select(triangle[i, i] == 0.0, 1.0, singular.value()))
        with code.loop(0, columns) as j:
            x[i, j] = x[i, j] * inverse
    _spoil(x, size, columns, singular.value() != 0.0)


def _eliminate(work: Matrix, size: int, width: int) -> Value:
    """Gauss's elimination, in which each lane chooses its own pivots. It returns the sign of the swaps."""
    code = work.code
    sign = Variable(code.zero + 1.0)
    with code.loop(0, size) as k:
        largest, chosen = Variable(abs(work[k, k])), Variable(code.zero + k)
        with code.loop(k + 1, size) as i:
            larger = abs(work[i, k]) > largest.value()
            largest.set(select(larger, abs(work[i, k]), largest.value()))
            chosen.set(select(larger, i.astype(float), chosen.value()))
        sign.set(select(chosen.value() == k, sign.value(), -sign.value()))
        with code.loop(k + 1, size) as i:
            swaps = chosen.value() == i
            with code.builder.if_then(swaps.any().ir), code.loop(k, width) as j:
                upper, lower = work[k, j], work[i, j]
                work[k, j], work[i, j] = select(swaps, lower, upper), select(swaps, upper, lower)
        with code.loop(k + 1, size) as i:
            factor = select(work[k, k] == 0.0, 0.0, work[i, k] / work[k, k])
            with code.loop(k + 1, width) as j:
                work[i, j] = work[i, j] - factor * work[k, j]
    return sign.value()


def _divided(
    work: Matrix, a: Matrix, right: Callable[[Value, Value], Value], size: int, columns: int
) -> Matrix:
    """The solution x of a @ x = right, as a part of the work array."""
    work = replace(work, down=size + columns)
    work.fill(size, size, lambda i, j: a[i, j])
    work.at(0, size).fill(size, columns, right)
    _eliminate(work, size, size + columns)
    _substitute(work, work.at(0, size), size, columns, True)
    return work.at(0, size)


class MatrixOperation:
    """`shapes` are those of its operands and then of its result, and `work` is the scratch that it needs.

    `forward` takes the work array, the operands and the result. `backward` also takes the adjoints of those,
    with None for a constant, and may overwrite that of the result.
    """

    shapes: list[tuple[int, int]]
    work, cost = 0, 0
    forward: Callable[..., None]
    backward: Callable[..., None]

    def guarded_backward(self, work: Matrix, *matrices: Any) -> None:
        """The same, but a lane in which the result is not used gains nothing, even from a NaN."""
        code, (*adjoints, seed) = work.code, matrices[len(self.shapes) :]
        used, start, kept = Variable(code.zero), self.work, []
        with code.loop(0, self.shapes[-1][0]) as i, code.loop(0, self.shapes[-1][1]) as j:
            used.add(abs(seed[i, j]))
        idle = used.value() == 0.0
        for adjoint, (rows, columns) in zip(adjoints, self.shapes, strict=False):
            if adjoint is not None:
                kept.append((adjoint, replace(work, start=start, down=columns), rows, columns))
                start += rows * columns

        def copy(source: Matrix, target: Matrix, rows: int, columns: int) -> None:
            with code.builder.if_then(idle.any().ir):
                target.fill(rows, columns, lambda i, j: select(idle, source[i, j], target[i, j]))

        for adjoint, saved, *shape in kept:
            copy(adjoint, saved, *shape)
        self.backward(work, *matrices)
        for adjoint, saved, *shape in kept:
            copy(saved, adjoint, *shape)


class _Product(MatrixOperation):
    def __init__(self, rows: int, inner: int, columns: int) -> None:
        self.sizes, self.cost = (rows, inner, columns), rows * inner * columns
        self.shapes = [(rows, inner), (inner, columns), (rows, columns)]

    def forward(self, work: Matrix, a: Matrix, b: Matrix, c: Matrix) -> None:
        add_product(c, a, b, *self.sizes, fresh=True)

    def backward(self, work: Matrix, a: Matrix, b: Matrix, c: Matrix, da: Any, db: Any, dc: Matrix) -> None:
        rows, inner, columns = self.sizes
        if da is not None:
            add_product(da, dc, b.T, rows, columns, inner)
        if db is not None:
            add_product(db, a.T, dc, inner, rows, columns)


class _Cholesky(MatrixOperation):
    """Its operand is the lower triangle alone, row after row."""

    def __init__(self, size: int) -> None:
        self.size, self.work, self.cost = size, size, size**3 // 4 + 30 * size
        self.shapes = [(size * (size + 1) // 2, 1), (size, size)]

    def forward(self, work: Matrix, a: Matrix, root: Matrix) -> None:
        code, size = root.code, self.size
        with code.loop(0, size) as j:
            with code.loop(j, size) as i:
                work[i, 0] = a[(i * (i + 1) >> 1) + j, 0]
            add_product(work.at(j, 0), root.at(j, 0), root.at(j, 0).T, size - j, j, 1, -1)
            diagonal = root[j, j] = e.sqrt(select(work[j, 0] > 0.0, work[j, 0], math.nan))
            inverse = 1.0 / diagonal
            with code.loop(j + 1, size) as i:
                root[i, j], root[j, i] = work[i, 0] * inverse, code.zero
        _spoil(root, size, size, ~(root[size - 1, size - 1] > 0.0))

    def backward(self, work: Matrix, a: Matrix, root: Matrix, da: Matrix, droot: Matrix) -> None:
        """Column by column from the last, `droot` becomes da + da.T (Murray, arXiv:1602.07527)."""
        code, size = root.code, self.size
        with code.loop(0, size) as done:
            j = size - 1 - done
            with code.loop(j + 1, size) as i:
                work[i, 0] = root[i, j]
            add_product(droot.at(j + 1, j), droot.at(j + 1, j + 1), work.at(j + 1, 0), done, done, 1, -1)
            inverse, rest = 1.0 / root[j, j], Variable(droot[j, j])
            with code.loop(j + 1, size) as i:
                gain = droot[i, j] = droot[j, i] = droot[i, j] * inverse
                da[(i * (i + 1) >> 1) + j, 0] += gain
                rest.add(-(gain * work[i, 0]))
            droot[j, j] = rest.value() * inverse
            da[(j * (j + 1) >> 1) + j, 0] += droot[j, j] * 0.5


class _Substitute(MatrixOperation):
    """The solution for a triangular matrix, which is stored `transposed` or not."""

    def __init__(self, size: int, columns: int, transposed: bool, upper: bool) -> None:
        self.size, self.columns, self.transposed, self.upper = size, columns, transposed, upper
        self.shapes = [(size, size), (size, columns), (size, columns)]
        self.cost = size * size * (columns + 1) + 10 * size

    def forward(self, work: Matrix, a: Matrix, b: Matrix, x: Matrix) -> None:
        x.fill(self.size, self.columns, lambda i, j: b[i, j])
        _substitute(a.T if self.transposed else a, x, self.size, self.columns, self.upper)

    def backward(self, work: Matrix, a: Matrix, b: Matrix, x: Matrix, da: Any, db: Any, dx: Matrix) -> None:
        size, columns = self.size, self.columns
        _substitute(a if self.transposed else a.T, dx, size, columns, not self.upper)
        if db is not None:
            db.fill(size, columns, lambda i, j: db[i, j] + dx[i, j])
        if da is not None:
            with x.code.loop(0, size) as i:
                first, count = (i, size - i) if self.upper else (0, i + 1)
                row = (da.T if self.transposed else da).at(i, first)
                add_product(row, dx.at(i, 0), x.at(first, 0).T, 1, columns, count, -1)


class _Solve(MatrixOperation):
    def __init__(self, size: int, columns: int) -> None:
        self.size, self.columns, self.work = size, columns, size * (size + columns)
        self.shapes = [(size, size), (size, columns), (size, columns)]
        self.cost = size * size * (size + 2 * columns + 10)

    def forward(self, work: Matrix, a: Matrix, b: Matrix, x: Matrix) -> None:
        found = _divided(work, a, lambda i, j: b[i, j], self.size, self.columns)
        x.fill(self.size, self.columns, lambda i, j: found[i, j])

    def backward(self, work: Matrix, a: Matrix, b: Matrix, x: Matrix, da: Any, db: Any, dx: Matrix) -> None:
        size, columns = self.size, self.columns
        gain = _divided(work, a.T, lambda i, j: dx[i, j], size, columns)
        if db is not None:
            db.fill(size, columns, lambda i, j: db[i, j] + gain[i, j])
        if da is not None:
            add_product(da, gain, x.T, size, columns, size, -1)


class _Slogdet(MatrixOperation):
    """Its result is the determinant's sign, and the logarithm of its size."""

    def __init__(self, size: int) -> None:
        self.size, self.work, self.cost = size, 2 * size * size, size * size * (size + 10) + 30 * size
        self.shapes = [(size, size), (2, 1)]

    def forward(self, work: Matrix, a: Matrix, both: Matrix) -> None:
        size, work = self.size, replace(work, down=self.size)
        work.fill(size, size, lambda i, j: a[i, j])
        sign, logarithm = Variable(_eliminate(work, size, size)), Variable(a.code.zero)
        with a.code.loop(0, size) as i:
            pivot = work[i, i]
            sign.set(select(pivot == 0.0, 0.0, select(pivot < 0.0, -sign.value(), sign.value())))
            logarithm.add(e.log(abs(pivot)))
        both[0, 0], both[1, 0] = sign.value(), logarithm.value()

    def backward(self, work: Matrix, a: Matrix, both: Matrix, da: Matrix, dboth: Matrix) -> None:
        size, seed = self.size, dboth[1, 0]
        gain = _divided(work, a.T, lambda i, j: select(i == j, seed, 0.0), size, size)
        da.fill(size, size, lambda i, j: da[i, j] + gain[i, j])


MATRIX_OPERATIONS: dict[str, Callable[..., MatrixOperation]] = {
    "product": _Product,
    "cholesky": _Cholesky,
    "substitute": _Substitute,
    "solve": _Solve,
    "slogdet": _Slogdet,
}

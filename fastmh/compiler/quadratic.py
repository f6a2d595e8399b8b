"""Finding that a function is a polynomial of second degree, as an Ising energy is, and its coefficients.

The function is run on polynomials. They allow only sums and products, so a run that ends is a proof: values
on a few states could never rule out a term that is seldom other than 0.
"""

import functools
import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import scipy

from fastmh.compiler.capture import Capture, Part
from fastmh.compiler.clone import Clone, ModuleView, bare_function, copy_data
from fastmh.compiler.fingerprint import fingerprint
from fastmh.compiler.user import remembered

# About a second of work, at a microsecond a term.
MOST_TERMS = 2**21
# The square of a longer sum, as in a mean-field model, is quicker to evaluate than its terms are.
LONGEST_FACTOR = 32
NUMBERS: Any = (int, float, np.integer, np.floating)
_CONVOLUTIONS = ("convolve", "correlate", "convolve2d", "correlate2d", "convolve1d", "correlate1d")

# With these a function could tell polynomials from numbers: by addresses, types, or a missing cast.
_PRYING = {
    *("tobytes", "tostring", "ctypes", "dumps", "frombuffer", "bytes", "bytearray", "memoryview"),
    *("hashlib", "zlib", "id", "isinstance", "isscalar", "type", "hasattr", "getattr", "dtype", "itemsize"),
    *("full_like", "fill", "put", "copyto", "putmask", "place", "insert"),
}

Terms = dict[tuple[int, ...], float]  # the coefficient of each product of coordinates


class _NotQuadratic(BaseException):
    """Not an `Exception`, so that a `try` in the user's function cannot hide it."""


def _refuse(*arguments: Any) -> Any:
    raise _NotQuadratic


class _Polynomial:
    """Its own `terms`, plus multiples of earlier polynomials. A sum is only carried out when it is needed.

    `work` counts the terms that the whole run has made.
    """

    __slots__ = ("number", "parts", "terms", "work")
    _numbers = itertools.count()

    def __init__(self, work: list[int], terms: Terms, parts: Any = ()) -> None:
        self.work, self.terms, self.parts, self.number = work, terms, parts, next(self._numbers)

    def _spend(self, terms: int) -> None:
        self.work[0] += terms
        if self.work[0] > MOST_TERMS:
            raise _NotQuadratic

    def expanded(self) -> Terms:
        """The newest part goes first, so that one which several others share is visited once."""
        if self.parts:
            total: Terms = {}
            factors, pending = {self.number: 1.0}, [(-self.number, self)]
            while pending:
                each = heapq.heappop(pending)[1]
                factor = factors.pop(each.number)
                for key, value in each.terms.items():
                    total[key] = total.get(key, 0.0) + factor * value
                for multiple, part in each.parts:
                    if part.number not in factors:
                        heapq.heappush(pending, (-part.number, part))
                    factors[part.number] = factors.get(part.number, 0.0) + factor * multiple
            self._spend(len(total))
            self.terms, self.parts = total, ()
        return self.terms

    def __add__(self, other: Any) -> Any:
        if isinstance(other, NUMBERS):
            return _Polynomial(self.work, {(): float(other)}, [(1.0, self)]) if other else self
        if type(other) is not _Polynomial:
            return NotImplemented
        return _Polynomial(self.work, {}, [(1.0, self), (1.0, other)])

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, NUMBERS):
            return _Polynomial(self.work, {}, [(float(other), self)]) if other else 0.0
        if type(other) is not _Polynomial:
            return NotImplemented
        first, second = self.expanded(), other.expanded()
        if min(len(first), len(second)) > LONGEST_FACTOR:
            raise _NotQuadratic
        self._spend(len(first) * len(second))
        if max(map(len, first), default=0) + max(map(len, second), default=0) > 2:
            raise _NotQuadratic
        terms: Terms = {}
        for (a, x), (b, y) in itertools.product(first.items(), second.items()):
            terms[a + b] = terms.get(a + b, 0.0) + x * y
        return _Polynomial(self.work, terms)

    def __sub__(self, other: Any) -> Any:
        return self + other * -1.0

    def __rsub__(self, other: Any) -> Any:
        return self * -1.0 + other

    def __neg__(self) -> Any:
        return self * -1.0

    def __truediv__(self, other: Any) -> Any:
        return self * (1 / float(other)) if isinstance(other, NUMBERS) else NotImplemented

    def __floordiv__(self, other: Any) -> Any:
        return _as_integer(self / other)

    def __pow__(self, exponent: Any) -> Any:
        return self * self if exponent == 2 else self if exponent == 1 else _refuse()

    def item(self) -> Any:
        return self

    __radd__, __rmul__, __pos__, conjugate = __add__, __mul__, item, item
    __eq__ = __ne__ = __bool__ = __hash__ = __str__ = __repr__ = _refuse
    # Left out, these would raise a `TypeError`, which a library might take for an answer.
    __lt__ = __le__ = __gt__ = __ge__ = __abs__ = __mod__ = __float__ = __int__ = __round__ = _refuse


class _Whole(list[int]):
    """The `work` of a run whose coordinates are all whole numbers."""


def _as_integer(value: Any) -> Any:
    """`int(value)`, for a polynomial that it would not change."""
    value = _plain(value)
    if type(value) is not _Polynomial:
        return int(value)
    terms: Terms = {}
    for key, coefficient in value.expanded().items():
        terms[tuple(sorted(key))] = terms.get(tuple(sorted(key)), 0.0) + coefficient
    return value if type(value.work) is _Whole and not any(each % 1 for each in terms.values()) else _refuse()


def _as_float(value: Any) -> Any:
    return _plain(value) if type(_plain(value)) is _Polynomial else float(value)


def _plain(value: Any) -> Any:
    return value[()] if isinstance(value, np.ndarray) and not value.ndim else value


def _times_matrix(matrix: Any, vector: np.ndarray) -> np.ndarray:
    """This skips the zeros, of which a matrix of couplings is mostly made."""
    rows, items = scipy.sparse.csr_array(matrix), vector.tolist()
    if (
        rows.nnz > MOST_TERMS
        or rows.shape[1:] != vector.shape
        or not all(type(each) is _Polynomial for each in items)
    ):
        raise _NotQuadratic
    parts = list(
        zip(rows.data.astype(float).tolist(), map(items.__getitem__, rows.indices.tolist()), strict=True)
    )
    sums = [_Polynomial(items[0].work, {}, parts[a:b]) for a, b in itertools.pairwise(rows.indptr.tolist())]
    return np.array(sums, object).view(_Polynomials)


def _dot(a: Any, b: Any, otherwise: Any = np.dot) -> Any:
    a, b = (each.matrix if isinstance(each, _Sparse) else np.asarray(each) for each in (a, b))
    if a.dtype != object and (a.ndim, b.ndim) == (2, 1):
        return _times_matrix(a, b)
    if b.dtype != object and (a.ndim, b.ndim) == (1, 2):
        return _times_matrix(b.T, a)
    if (
        scipy.sparse.issparse(a)
        or scipy.sparse.issparse(b)
        or a.size * b.size > MOST_TERMS * max(a.shape[-1:], default=1)
    ):
        raise _NotQuadratic
    return _plain(np.asarray(otherwise(a, b)).view(_Polynomials))


class _Products:
    def dot(self, other: Any) -> Any:
        return _dot(self, other)

    def __matmul__(self, other: Any) -> Any:
        return _dot(self, other, np.matmul)

    def __rmatmul__(self, other: Any) -> Any:
        return _dot(other, self, np.matmul)


class _Polynomials(_Products, np.ndarray):  # type: ignore[misc]
    """An array of them. NumPy does the indexing, and the arithmetic of each element."""

    def __setitem__(self, index: Any, value: Any) -> None:
        """A copy of the state may hold integers, and would then cut off fractions."""
        for each in np.asarray(value, object).flat:
            if _as_integer(each) is not each and each % 1:
                raise _NotQuadratic
        super().__setitem__(index, value)

    def astype(self, dtype: Any, *args: Any, **keywords: Any) -> Any:
        convert = _CASTS.get(_CAST_TO.get(dtype, dtype), _refuse)
        return np.frompyfunc(convert, 1, 1)(self)


class _Sparse(_Products):
    __array_ufunc__ = None

    def __init__(self, matrix: Any) -> None:
        self.matrix = matrix


_CASTS: dict[Any, Any] = {float: _as_float, np.float64: _as_float, int: _as_integer, np.int64: _as_integer}
_CAST_TO: dict[Any, Any] = {_as_float: float, _as_integer: int}


def _convolution(function: Callable[..., Any]) -> Callable[..., Any]:
    """Applied to the elements' numbers with one weight at a time, it shows which each weight meets."""

    def of_polynomials(array: Any, weights: Any, *args: Any, **keywords: Any) -> Any:
        weights, items = np.asarray(weights), np.append(0.0, np.asarray(array))
        numbers, total = np.arange(1.0, len(items)).reshape(array.shape), 0.0
        # On integers, SciPy cuts the fractions off the sums.
        if np.any(weights % 1) or np.count_nonzero(weights) * len(items) > MOST_TERMS:
            raise _NotQuadratic
        for place in map(tuple, np.argwhere(weights)):
            single = np.zeros(weights.shape)
            single[place] = 1
            if np.any(function(0 * numbers, single, *args, **keywords)):
                raise _NotQuadratic  # the edges are filled with something other than 0
            met = np.rint(function(numbers, single, *args, **keywords)).astype(int)
            total = total + items[met] * weights[place]
        return np.asarray(total).view(_Polynomials)

    return of_polynomials


def _stand_in(value: Any) -> Any:
    """What the function gets for a library's module, function or object."""
    if isinstance(value, ModuleType):
        return ModuleView(value, _stand_in)
    if scipy.sparse.issparse(value):
        return _Sparse(value)
    if (
        str(getattr(value, "__module__", "")).startswith("scipy")
        and getattr(value, "__name__", "") in _CONVOLUTIONS
    ):
        return _convolution(value)
    if value is np.array or value is np.copy:
        return functools.partial(value, subok=True)
    return _dot if value is np.dot else np.asanyarray if value is np.asarray else value


@dataclass(frozen=True)
class Quadratic:
    """constant + sum of (linear + squares x) x + sum of weights x[first] x[second], over a flat state x."""

    constant: float
    linear: np.ndarray
    squares: np.ndarray
    first: np.ndarray
    second: np.ndarray
    weights: np.ndarray

    @property
    def nodes(self) -> int:
        """Its weight among what is `remembered`, where a node stands for some hundred bytes."""
        return (self.linear.size + self.weights.size) // 4

    def as_function(self) -> Callable[[Any], Any]:
        constant, linear, squares, first, second, weights = vars(self).values()

        def on_sites(x: Any) -> Any:
            return constant + np.sum((linear + squares * x.ravel()) * x.ravel())

        def with_bonds(x: Any) -> Any:
            return on_sites(x) + np.sum(weights * x.ravel()[first] * x.ravel()[second])

        return with_bonds if weights.size else on_sites


def quadratic_form(capture: Capture, shape: tuple[int, ...], whole: bool) -> Quadratic | None:
    """The function's coefficients, or None if there is any doubt. `whole` states hold no fractions."""
    find = functools.partial(_traced, capture, shape, whole)
    data = fingerprint([part.value for part in capture.of_kind("number", "array")])
    return remembered(("quadratic", capture.key, shape, whole, data), find) if capture.transparent else find()


def _traced(capture: Capture, shape: tuple[int, ...], whole: bool) -> Quadratic | None:
    size, work = math.prod(shape), _Whole([0]) if whole else [0]
    if not shape or 8 * size > MOST_TERMS or any(usage.catches for usage in capture.usages):
        return None
    if any(_PRYING.intersection([*usage.globals, *usage.attributes]) for usage in capture.usages):
        return None

    def leaf(part: Part) -> Any:
        return _stand_in(part.value) if part.kind in ("fixed", "foreign") else copy_data(part)

    state = np.array([_Polynomial(work, {(i,): 1.0}) for i in range(size)], object).reshape(shape)
    casts = {"int": _as_integer, "float": _as_float}
    try:
        function = Clone(capture, leaf, lambda part: bare_function(part.value, casts))
        terms = _plain(function(state.view(_Polynomials))).expanded()
    except (_NotQuadratic, Exception):
        return None
    # A missing factor is coordinate number `size`, which stands for 1.
    ends = np.sort([(*key, size, size)[:2] for key in terms] or np.empty((0, 2), int), axis=1)
    matrix = scipy.sparse.csr_array((list(terms.values()), tuple(ends.T)), (size + 1, size + 1))
    bonds = scipy.sparse.triu(matrix[:size, :size], 1, "csr")
    bonds.eliminate_zeros()
    bonds, last = bonds.tocoo(), matrix[:, [size]].toarray().ravel()
    first, second = (each.astype(np.int64) for each in (bonds.row, bonds.col))
    return Quadratic(float(last[size]), last[:size], matrix.diagonal()[:size], first, second, bonds.data)

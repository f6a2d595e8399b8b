"""The common regular lattices."""

import math
from typing import Any

import numpy as np

from fastmh.inputs import any_array
from fastmh.lattices.regular import Regular

MOST_AXES = 64  # of a NumPy array
_TRIANGLE = np.array([[1.0, 0.0], [0.5, math.sqrt(3) / 2]])


def hypercubic(shape: Any, periodic: Any = True) -> Regular:
    """A grid in any dimension.

    Parameters
    ----------
    shape : tuple of int
        Sites along each axis.
    periodic : bool, or one per axis
        A periodic side of 2 has both of its bonds, and a side of 1 has none.

    Examples
    --------
    >>> hypercubic((4, 4, 4, 8)).n_bonds
    2048
    """
    dim = any_array("shape", shape).size
    if not 0 < dim <= MOST_AXES:
        raise ValueError(f"shape={shape!r:.80} must have at least one axis, and at most {MOST_AXES}")
    return Regular("hypercubic", shape, periodic, np.eye(dim))


def chain(n: Any, periodic: Any = True) -> Regular:
    """A ring of n sites, or a line if it is not periodic.

    Examples
    --------
    >>> chain(3).bonds.tolist()
    [[0, 1], [1, 2], [2, 0]]
    """
    return Regular("chain", n, periodic, np.eye(1))


def square(L: Any, periodic: Any = True) -> Regular:
    """The square lattice. `L` and `periodic` are each one value, or one per axis.

    Examples
    --------
    >>> square((3, 4), periodic=False).n_bonds
    17
    """
    return Regular("square", L, periodic, np.eye(2))


def cubic(L: Any, periodic: Any = True) -> Regular:
    """The simple cubic lattice. `L` and `periodic` are each one value, or one per axis.

    Examples
    --------
    >>> cubic(4).shape
    (4, 4, 4)
    """
    return Regular("cubic", L, periodic, np.eye(3))


def triangular(L: Any, periodic: Any = True) -> Regular:
    """The triangular lattice, as a rhombus. `L` and `periodic` are each one value, or one per axis.

    Examples
    --------
    >>> triangular(4).n_bonds
    48
    """
    return Regular("triangular", L, periodic, _TRIANGLE)


def honeycomb(L: Any, periodic: Any = True) -> Regular:
    """The honeycomb lattice: L by L cells of two sites, which a state's last axis tells apart.

    Examples
    --------
    >>> honeycomb(4).shape
    (4, 4, 2)
    """
    vectors = math.sqrt(3) * _TRIANGLE
    return Regular("honeycomb", L, periodic, vectors, [[0, 0], vectors.sum(axis=0) / 3])


def kagome(L: Any, periodic: Any = True) -> Regular:
    """The kagome lattice: L by L cells of three sites, which a state's last axis tells apart.

    Examples
    --------
    >>> kagome(4).shape
    (4, 4, 3)
    """
    return Regular("kagome", L, periodic, 2 * _TRIANGLE, [[0, 0], *_TRIANGLE])

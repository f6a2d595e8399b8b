"""Lattices that repeat a unit cell."""

import itertools
import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastmh.inputs import finite_array, whole_number
from fastmh.lattices.base import Lattice
from fastmh.lattices.frozen import read_only
from fastmh.lattices.shells import Distances
from fastmh.memory import require_memory

# What one link costs while shells are searched for.
LINK_BYTES = 400


class Link(NamedTuple):
    """A bond that every cell repeats: from its site `first` to site `second` of the cell `offset` away."""

    first: int
    second: int
    offset: tuple[int, ...]


class Regular(Lattice):
    """A grid of unit cells. Its bonds and positions are built only when they are asked for.

    Attributes
    ----------
    cells : tuple of int
        Cells along each axis. With several sites in a cell, `shape` has one more axis, for them.
    wraps : tuple of bool
        Whether each axis is periodic.
    vectors, basis : array
        A row for each axis's step, and for each site's place in its cell. Neighbours are 1 apart.
    """

    def __init__(self, name: str, sides: Any, periodic: Any, vectors: Any, basis: Any = None) -> None:
        self.name = name
        self.vectors = finite_array("vectors", vectors)
        dim = len(np.atleast_1d(self.vectors))
        if self.vectors.shape != (dim, dim) or not dim or np.linalg.det(self.vectors) == 0:
            raise ValueError(f"vectors={vectors!r:.80} must be a square matrix with independent rows")
        self.basis = np.zeros((1, dim)) if basis is None else finite_array("basis", basis)
        if self.basis.shape[1:] != (dim,) or not self.basis.size:
            raise ValueError(f"basis has shape {self.basis.shape}; give {dim} coordinates for each site")
        self.cells = tuple(whole_number("L", side) for side in _per_axis("L", sides, dim))
        wraps = _per_axis("periodic", periodic, dim)
        if any(np.iterable(wrap) or wrap not in (True, False) for wrap in wraps):
            raise ValueError(f"periodic={periodic!r} must be True or False, or one of them per axis")
        self.wraps = tuple(map(bool, wraps))
        self.shape = self.cells if len(self.basis) == 1 else (*self.cells, len(self.basis))
        self.require_room()

    def __repr__(self) -> str:
        periodic = "" if self.periodic else f", periodic={self.wraps if any(self.wraps) else False}"
        return f"{self.name}({self.cells[0] if self.name == 'chain' else self.cells}{periodic})"

    @property
    def periodic(self) -> bool:
        return all(self.wraps)

    @property
    def is_hypercubic(self) -> bool:
        return len(self.basis) == 1 and np.array_equal(self.vectors, np.eye(len(self.cells)))

    @cached_property
    def n_bonds(self) -> int:
        return self._count(self.links())

    def _count(self, links: list[Link]) -> int:
        return sum(math.prod(map(len, self._sources(link))) for link in links)

    @cached_property
    def bonds(self) -> np.ndarray:
        return read_only(self.shell(1))

    @cached_property
    def positions(self) -> np.ndarray:
        """The coordinates of each site, shape (size, dim)."""
        dim = len(self.cells)
        self.require_room(24 * dim, "the positions")
        corners = np.indices(self.cells).reshape(dim, -1).T @ self.vectors
        return read_only((corners[:, None] + self.basis).reshape(-1, dim))

    def shell(self, k: int) -> np.ndarray:
        """The bonds to k-th neighbours, grouped by direction and then in the order of their first site.

        Distances are those of the infinite lattice. Where a short periodic side makes two neighbours the
        same site, both bonds are kept; a bond from a site to itself is dropped. Distances that differ only by
        the rounding of `vectors` and `basis`, to three decimals or more, are one shell.

        Examples
        --------
        >>> from fastmh.lattices import chain
        >>> chain(4, periodic=False).shell(2).tolist()
        [[0, 2], [1, 3]]
        """
        groups, links = [np.empty((0, 2), dtype=np.int64)], self.links(k)
        self.require_room(48 * self._count(links) / self.size, "the bonds")
        for link in links:
            first = second = np.zeros((), dtype=np.int64)
            for side, span, step in zip(self.cells, self._sources(link), link.offset, strict=True):
                along = np.arange(span.start, span.stop)
                first = first[..., None] * side + along
                second = second[..., None] * side + (along + step) % side
            ends = np.stack([first.ravel(), second.ravel()], axis=1)
            groups.append(ends * len(self.basis) + (link.first, link.second))
        return np.concatenate(groups)

    def links(self, k: int = 1) -> list[Link]:
        """One cell's bonds to k-th neighbours, in the order that `shell` uses."""
        k = whole_number("k", k)
        dim = len(self.cells)
        if k == 1 and self.is_hypercubic:
            return [Link(0, 0, tuple(int(axis == up) for axis in range(dim))) for up in range(dim)]
        cell_height = 1 / np.linalg.norm(np.linalg.inv(self.vectors), axis=0).max()
        cell_spread = np.linalg.norm(self.basis[:, None] - self.basis, axis=-1).max()
        distances, reach = Distances(self.vectors, self.basis), 1
        while True:
            count = max(k, len(self.basis) ** 2 * (2 * reach + 1) ** dim // 2)
            require_memory(LINK_BYTES * count, f"the search for shell k={k}", "ask for a nearer one")
            links = self._links_within(reach)
            # No link beyond the cells searched is shorter than this.
            within = (reach + 1) * cell_height - cell_spread
            chosen = distances.shell(k, list(map(np.array, zip(*links, strict=True))), within)
            if chosen is not None:
                return [links[index] for index in chosen]
            reach += 1 + reach // 2

    def _links_within(self, reach: int) -> list[Link]:
        here = (0,) * len(self.cells)
        return [
            Link(first, second, offset)
            for first, second in itertools.combinations_with_replacement(range(len(self.basis)), 2)
            for offset in itertools.product(range(reach, -reach - 1, -1), repeat=len(here))
            if first != second or offset > here
        ]

    def _sources(self, link: Link) -> list[range]:
        """Along each axis, the cells in which a link starts."""
        axes = list(zip(self.cells, self.wraps, link.offset, strict=True))
        if link.first == link.second and all(step % side == 0 for side, _, step in axes):
            return [range(0)] * len(axes)
        return [
            range(side) if wraps else range(max(0, -step), min(side, side - step))
            for side, wraps, step in axes
        ]


def _per_axis(name: str, value: Any, dim: int) -> list[Any]:
    values = list(value) if np.iterable(value) and not isinstance(value, str) else [value] * dim
    if len(values) != dim:
        raise ValueError(f"{name}={value!r} must be one value, or one for each of the {dim} axes")
    return values

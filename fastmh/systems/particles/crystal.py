"""Fitting a close-packed crystal in a box.

A periodic lattice is given by its *winding*: the matrix whose columns are the box's edges, in lattice steps.
"""

import itertools
import math

import numpy as np

from fastmh.models.particles import CLOSE_PACKING, wrapped

# By dimension: the columns generate the triangular and fcc lattices, with neighbours at a distance of 1.
BASIS = {2: np.array([[1, 0.5], [0, math.sqrt(0.75)]]), 3: (1 - np.eye(3)) * math.sqrt(0.5)}
# Tilted lattices are tried in this many orientations. More would find a slightly better fit, later.
ORIENTATIONS = 4000


def lattice_steps(dim: int, most: int) -> np.ndarray:
    """The vectors of integers up to `most` in size, apart from zero."""
    steps = np.array(list(itertools.product(range(-most, most + 1), repeat=dim)))
    return steps[steps.any(1)]


def _aligned(n: int, box: np.ndarray) -> np.ndarray:
    """Windings with whole cells along each edge. The longest takes whatever the others leave."""
    dim, (longest, *others) = len(box), np.argsort(box)[::-1]
    cell = np.array([[1, -1], [0, 2]]) if dim == 2 else 1 - 2 * np.eye(3, dtype=int)
    spacing = (box.prod() / n) ** (1 / dim)
    ranges = [range(1 + int(box[axis] / spacing / 3), 3 + int(box[axis] / spacing * 1.2)) for axis in others]
    counts = np.ones((math.prod(map(len, ranges)), dim), np.int64)
    counts[:, others] = list(itertools.product(*ranges))
    counts[:, longest] = -(-n // (2 ** (dim - 1) * counts.prod(1)))
    return cell * counts[:, None, :]


def _tilted(n: int, box: np.ndarray) -> np.ndarray:
    """Windings of lattices that are turned every way, and strained a little to fit."""
    dim, rng = len(box), np.random.default_rng(0)
    turns = np.linalg.qr(rng.normal(size=(ORIENTATIONS, dim, dim)))[0]
    edges = turns * box / neighbour_distance(n / box.prod(), dim)
    windings = np.rint(np.linalg.inv(BASIS[dim]) @ edges + rng.uniform(-0.3, 0.3, edges.shape))
    strains = np.abs((BASIS[dim] @ windings - edges) / np.linalg.norm(edges, axis=1, keepdims=True))
    return windings[strains.max((1, 2)) < 0.2].astype(np.int64)


class Lattice:
    """The lattice with n or more sites in the box that keeps them furthest apart, by `nearest`."""

    def __init__(self, n: int, box: np.ndarray, may_tilt: bool) -> None:
        self.n, self.box = n, box
        windings = np.concatenate([_aligned(n, box), _tilted(n, box)]) if may_tilt else _aligned(n, box)
        windings = windings[np.abs(np.linalg.det(windings)) > n - 0.5]
        bases = box[:, None] * np.linalg.inv(windings)
        nearest = np.linalg.norm(bases @ lattice_steps(len(box), 2).T, axis=1).min(1)
        best = np.argmax(nearest > nearest.max() * (1 - 1e-9))
        self.winding, self.nearest = windings[best], float(nearest[best])

    def sites(self, rng: np.random.Generator) -> np.ndarray:
        """n of the sites, with the vacancies at random."""
        dim, winding = len(self.box), self.winding
        # The diagonal of the winding's Hermite normal form, from its minors, bounds one copy of each site.
        minors = [
            math.gcd(
                *(round(np.linalg.det(winding[:k, each])) for each in itertools.combinations(range(dim), k))
            )
            for k in range(dim + 1)
        ]
        counts = [minors[k + 1] // minors[k] for k in range(dim)]
        steps = np.stack(np.unravel_index(np.sort(rng.permutation(minors[dim])[: self.n]), counts), axis=1)
        return wrapped((np.einsum("ij,nj->ni", np.linalg.inv(winding), steps + 0.25)) * self.box, self.box)


def neighbour_distance(density: float, dim: int) -> float:
    """In a close-packed crystal of this density."""
    return (CLOSE_PACKING[dim] / density) ** (1 / dim)

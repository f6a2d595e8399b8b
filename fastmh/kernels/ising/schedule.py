"""Between which temperatures to anneal two-valued spins."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from fastmh.inputs import pieces
from fastmh.models.ising import Binary

# With this many bonds, a site's are not all weak by chance.
CROWDED = 16
MOST_EXTRA_COOLING = 1000
# The quantile of the terms is taken from at most about this many.
MOST_TERMS = 2**16


def temperature_range(model: Binary) -> tuple[float, float]:
    """From about where the spins order or freeze, to where the cheapest excitation has died out."""
    size, n_bonds = model.size, model.lattice.n_bonds
    # In terms of spins of -1 and 1.
    middle, half = model.values.mean(), np.ptp(model.values) / 2
    J = np.atleast_1d(model.J)

    def around_sites(term: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """For each site, the sum of a function of its bonds' couplings."""
        if np.ndim(model.J) == 0 and model.lattice.periodic:
            return term(J * half**2) * (2 * n_bonds / size)
        sums, each = np.zeros((2, size)), np.broadcast_to(J, n_bonds)
        for piece in pieces(n_bonds):
            terms = term(each[piece] * half**2)
            for total, end in zip(sums, model.lattice.narrow_bonds[piece].T, strict=True):
                np.add.at(total, end, terms)
        return sums[0] + sums[1]

    def sizes() -> Iterator[np.ndarray]:
        """Of every term, a piece at a time."""
        yield from (np.abs(J[piece]) * half**2 for piece in pieces(min(len(J), n_bonds)))
        yield np.abs(h)

    pull = around_sites(lambda J: J)
    h = half * model.h + middle / half * pull
    scale = max(terms.max() for terms in sizes())
    if scale == 0:
        return 1.0, 1.0
    bond_squares = around_sites(lambda J: (J / scale) ** 2)
    squares = bond_squares + (h / scale) ** 2
    # A glass freezes below the root-mean-square field, and a magnet orders below the mean field.
    freezing = scale * max(math.sqrt(squares.mean()), 0.5 * math.sqrt(squares.max()))
    ordering = abs(pull.mean()) if np.ndim(model.J) == 0 and model.lattice.is_hypercubic else pull.mean()
    hot = 0.8 * max(freezing, ordering)
    # A few tiny terms should not leave most of the run frozen.
    stride = 1 + len(J) // MOST_TERMS
    some = np.concatenate([terms[terms > 1e-12 * scale][::stride].copy() for terms in sizes()])
    smallest = np.quantile(some, 0.15, method="lower")
    # A squared constraint joins its sites by w_i w_j, but is broken for the least w squared, which is less.
    degree = around_sites(lambda J: np.sign(J) ** 2)
    if np.any(crowded := (degree >= min(CROWDED, size / 2)) & (bond_squares > 0)):
        mean_squares = bond_squares[crowded] / degree[crowded]
        least = scale * mean_squares.min() / math.sqrt(mean_squares.mean())
        smallest = np.clip(least, smallest / MOST_EXTRA_COOLING, smallest)
    return float(hot), float(min(hot / 4, 2 * smallest / math.log(100 * size)))

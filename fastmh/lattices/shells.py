"""Which distances in a crystal are the same, when its coordinates may have been rounded.

No fixed tolerance will do: three decimals split a shell of cobalt by a third of the gap to its next one,
and other crystals have smaller gaps. So two distances count as equal only if the rounding of the very
numbers that they come from can explain their difference.
"""

import numpy as np

# Numbers with fewer decimals are taken to be exact, and those with more to be computed.
FEWEST_DECIMALS, MOST_DECIMALS = 3, 6
# The relative error of a computed number, which may have been held in single precision.
NOISE = 1e-7
# Symmetry fixes fractional coordinates at multiples of this: halves, thirds, eighths, twelfths.
SPECIAL = 1 / 24


def _decimals(table: np.ndarray) -> np.ndarray:
    """How many decimals each number was written with. Trailing zeros are judged by the other numbers."""
    fits = [
        np.abs(table - table.round(count)) <= NOISE * np.abs(table) + 1e-13
        for count in range(MOST_DECIMALS + 1)
    ]
    own = np.argmax([*fits, np.ones(table.shape, bool)], axis=0)
    return np.where(own < FEWEST_DECIMALS, own.max(), own)


def _rounding(table: np.ndarray) -> np.ndarray:
    """The most that rounding can have moved each number. Zeros are exact."""
    decimals = _decimals(table)
    rounded = (decimals >= FEWEST_DECIMALS) & (decimals <= MOST_DECIMALS) & (np.abs(table) > 1e-13)
    return np.where(rounded, 0.5 * 10.0**-decimals, 0.0)


def _restored(fractions: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fractional coordinates, made exact again along each axis where all are special, and their errors.

    One alone may be near a special value by chance, and moving it would break its ties to the others.
    """
    # Halves and quarters need no rounding.
    errors = np.where(np.abs(4 * fractions - np.rint(4 * fractions)) <= NOISE, 0.0, errors)
    # A third is 0.333 or 0.3333, and two thirds are sometimes cut off at 0.666.
    for origin, slack in ((0.0, 1.4 * errors), (fractions[0], 0.99 * (errors + errors[0]))):
        nearest = origin + np.rint((fractions - origin) / SPECIAL) * SPECIAL
        special = np.all(np.abs(fractions - nearest) <= slack + NOISE, axis=0)
        fractions, errors = np.where(special, nearest, fractions), np.where(special, 0.0, errors)
    return fractions, errors


class Distances:
    """The lengths of a crystal's links: from site `first` to site `second` of the cell `offset` away."""

    def __init__(self, vectors: np.ndarray, basis: np.ndarray) -> None:
        self.vectors, self.vector_errors = vectors, _rounding(vectors) + NOISE * np.abs(vectors)
        fractions = basis @ np.linalg.inv(vectors)
        # The sites were written in whichever coordinates make them the shorter decimals.
        self.fractional = _decimals(fractions).max() <= _decimals(basis).max()
        written = fractions if self.fractional else basis
        errors = _rounding(written)
        if self.fractional:
            restored, errors = _restored(fractions, errors)
            basis = restored @ vectors
        self.basis, self.fractions = basis, fractions
        self.site_errors = errors + NOISE * np.abs(written)

    def steps(self, first: np.ndarray, second: np.ndarray, offset: np.ndarray) -> np.ndarray:
        return offset @ self.vectors + self.basis[second] - self.basis[first]

    def _shifts(self, first: np.ndarray, second: np.ndarray, offset: np.ndarray) -> np.ndarray:
        """How far the error of each number, at its largest, would move one link's squared length."""
        slope = 2 * self.steps(first, second, offset)
        by_site = np.zeros_like(self.basis)
        by_site[second] += slope
        by_site[first] -= slope
        if self.fractional:
            offset, by_site = (
                offset + self.fractions[second] - self.fractions[first],
                by_site @ self.vectors.T,
            )
        return np.append(np.outer(offset, slope) * self.vector_errors, by_site * self.site_errors)

    def shell(self, k: int, links: list[np.ndarray], within: float) -> np.ndarray | None:
        """Where the k-th shell is among `links`, or None if they cannot tell.

        `links` are the arrays `first`, `second` and `offset`, and hold every link shorter than `within`.
        """
        squares = np.square(self.steps(*links)).sum(axis=1)
        order = np.argsort(squares)
        gaps, starts = np.diff(squares[order]), [0]
        for at in np.flatnonzero(gaps > NOISE * squares[order[1:]]):
            # The margin leaves room for the rest of a shell that rounding has spread.
            if np.sqrt(squares[order[at]]) > 0.99 * within:
                break
            shorter, longer = (self._shifts(*(part[link] for part in links)) for link in order[at : at + 2])
            # Sides of 4.001 and 4.002 lie just at the limit, and differ.
            if gaps[at] > 0.99 * np.abs(longer - shorter).sum():
                starts.append(int(at) + 1)
            if len(starts) > k:
                return np.sort(order[starts[-2] : starts[-1]])
        return None

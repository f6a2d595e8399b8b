"""A law with a known density, and exact draws, over the region that a chain of real states has visited."""

import numpy as np
from scipy import linalg, special

FEWEST_CHANGES = 10
# Singular values below this fraction of the largest show an exact relation between coordinates.
EXACT = 1e-8
MOST_COORDINATES, ALL_PAIRS = 200, 10


class Untestable(Exception):
    """No such law can be found. The message says why."""


def are_continuous(values: np.ndarray) -> bool:
    """Whether these values, each newly reached, come from a continuum: few ever come twice."""
    fractions, exponents = np.frexp(values[values % 1 != 0].astype(float))
    # The last digits differ between paths to the same point of a grid.
    counts = np.unique(np.ldexp(fractions.round(9), exponents), return_counts=True)[1]
    return bool(np.sum(counts == 1) > max(FEWEST_CHANGES / 2, 0.2 * len(fractions)))


def _rank(columns: np.ndarray) -> int:
    values = np.linalg.svd(columns - columns.mean(axis=0), compute_uv=False)
    return int(np.sum(values > EXACT * values[0]))


class Reference:
    """Free coordinates are independent normals, cut to the range seen; discrete ones take each value seen.

    Coordinates that are linear in the free ones, such as the last of a set that sums to 1, follow from them.
    """

    def __init__(self, visited: np.ndarray, row_length: int) -> None:
        visited = visited[np.append(True, (visited[1:] != visited[:-1]).any(axis=1))]
        self.size, self.levels, self.atoms, real = visited.shape[1], {}, {}, []
        for index, column in enumerate(visited.T):
            reached = column[1:][column[1:] != column[:-1]]
            if are_continuous(reached):
                values, counts = np.unique(reached, return_counts=True)
                real.append(index)
                self.atoms[index] = values[counts >= FEWEST_CHANGES]
            else:
                self.levels[index] = np.unique(column)
        if not 0 < len(real) <= MOST_COORDINATES or len(visited) < 5 * len(real) + 100:
            raise Untestable("the chain moved too little for so many coordinates; try a smaller system")
        self.real, values = np.array(real), visited[:, real]
        self.low, self.high = values.min(0), values.max(0)
        self.centre, self.width = values.mean(0), values.std(0)
        if not np.all((self.width > 0) & (self.width < np.inf)):
            raise Untestable("the chain ran away")
        scaled = self.scaled(visited)
        self.free = np.sort(linalg.qr(scaled, mode="r", pivoting=True)[1][: _rank(scaled)])
        self._from_free = np.linalg.lstsq(scaled[:, self.free], scaled, rcond=None)[0]
        self._require_flat(scaled[:, self.free], row_length)

    @staticmethod
    def _require_flat(free: np.ndarray, row_length: int) -> None:
        """Fixed norms and bond lengths are linear relations among products of coordinates."""
        count = free.shape[1]
        lags = range(count) if count <= ALL_PAIRS else {0, row_length % count}
        columns = np.hstack([free, *(free[:, lag:] * free[:, : count - lag] for lag in lags)])
        if _rank(columns) < columns.shape[1]:
            raise Untestable("the states lie on a curved surface, such as a sphere")

    def scaled(self, states: np.ndarray) -> np.ndarray:
        return (states[:, self.real] - self.centre) / self.width

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """At most `count` states."""
        low, high = (
            special.ndtr((end - self.centre) / self.width)[self.free] for end in (self.low, self.high)
        )
        free = special.ndtri(rng.uniform(low, high, (count, len(self.free))))
        states = np.empty((count, self.size))
        states[:, self.real] = self.centre + self.width * (free @ self._from_free)
        for index, levels in self.levels.items():
            states[:, index] = rng.choice(levels, count)
        return states[self.log_density(states) > -np.inf]

    def log_density(self, states: np.ndarray) -> np.ndarray:
        values = states[:, self.real]
        inside = np.all((values > self.low) & (values < self.high), axis=1)
        for index, levels in self.levels.items():
            inside &= np.isin(states[:, index], levels)
        for index, atoms in self.atoms.items():
            inside &= ~np.isin(states[:, index], atoms)
        return np.where(inside, -0.5 * np.sum(self.scaled(states)[:, self.free] ** 2, axis=1), -np.inf)

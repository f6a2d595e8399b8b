"""Observables that come with fastmh."""

from typing import Any

import numpy as np

from fastmh.inputs import any_array, finite_array, positive_number, whole_number
from fastmh.memory import require_memory
from fastmh.models.particles import BALL, box_edges, pairs_within

__all__ = ["RadialDistribution"]


class RadialDistribution:
    """An observable for particles, whose mean is g(r) at the distances ``.r``.

    It is the number of pairs in each shell over what an ideal gas of as many particles would have there.

    Parameters
    ----------
    bins : int
        The number of shells of equal thickness.
    r_max : float
        Where the last shell ends: at most half the box.
    between : (int, int), optional
        In a mixture, count only the pairs of these two types.

    Examples
    --------
    >>> RadialDistribution(4, 2.0).r
    array([0.25, 0.75, 1.25, 1.75])
    """

    def __init__(self, bins: int, r_max: float, between: tuple[int, int] | None = None) -> None:
        self.bins, self.r_max = whole_number("bins", bins), positive_number("r_max", r_max)
        require_memory(32 * self.bins, f"bins={self.bins}", "use fewer")
        if between is not None and any_array("between", between).shape != (2,):
            raise ValueError(f"between={between!r} must be two types, such as (0, 1)")
        self.between = None if between is None else [whole_number("between", each, 0) for each in between]

    @property
    def edges(self) -> np.ndarray:
        return np.linspace(0, self.r_max, self.bins + 1)

    @property
    def r(self) -> np.ndarray:
        """The middle of each shell."""
        return (self.edges[1:] + self.edges[:-1]) / 2

    @property
    def is_pair_histogram(self) -> bool:
        """Whether it counts pairs in equal shells, which a run can do for it. A subclass may not."""
        methods = ("__call__", "edges")
        return all(getattr(type(self), name) is getattr(RadialDistribution, name) for name in methods)

    def counts_pair(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Whether pairs of these types are counted."""
        if self.between is None:
            return np.ones(np.broadcast(first, second).shape, bool)
        a, b = self.between
        return (first == a) & (second == b) | (first == b) & (second == a)

    def ideal_counts(self, types: np.ndarray, box: np.ndarray) -> np.ndarray:
        """The pairs that an ideal gas has in each shell, times the volume."""
        if self.r_max > box.min() / 2 * (1 + 1e-14):
            raise ValueError(f"r_max={self.r_max:g} must be at most half the box, {box.min() / 2:g}")
        labels, counts = np.unique(types, return_counts=True)
        ordered = np.outer(counts, counts) - np.diag(counts)
        pairs = ordered[self.counts_pair(labels[:, None], labels)].sum() / 2
        if pairs == 0:
            which = "" if self.between is None else f" of the types between={tuple(self.between)}"
            raise ValueError(f"RadialDistribution needs a pair of particles{which}, and there is none")
        return pairs * BALL[len(box)] * np.diff(self.edges ** len(box))

    def __call__(self, x: Any, box: Any, types: Any = None) -> np.ndarray:
        """g(r) of one state."""
        x = finite_array("x", x)
        box, types = (
            box_edges(box, x.shape[1]),
            np.zeros(len(x)) if types is None else any_array("types", types),
        )
        ideal = self.ideal_counts(types, box) / box.prod()
        i, j, r = pairs_within(x, box, self.r_max)
        return np.histogram(r[self.counts_pair(types[i], types[j])], self.edges)[0] / ideal

"""The directions in which a state can go for ever at no cost, and the steps that are long enough there."""

import math

import numpy as np

from fastmh.free_directions import Direction, as_direction, as_vector, reduced
from fastmh.systems.vectors import flat, lines
from fastmh.systems.vectors.lines import Course
from fastmh.systems.vectors.probe import Probe

# In widths: the longest step where the energy is level, and on a slow rise at an added temperature.
LEVEL_STEP, RISING_STEP = 16.0, 1e3
# Each axis costs a few dozen energies.
MOST_AXES = {"recorded": 5000, "numba": 2000, "python": 300}
MOST_FAILED_SEARCHES = 2
# Beyond this many axes, as on a lattice of angles, the period of the first few is tried on all at once.
MANY_AXES, FIRST_AXES = 256, 4
# The axes that are explored one by one, times the cost of an energy: some seconds of work.
MOST_WORK = 2e9


class Freedom:
    """What probing an energy has shown.

    Attributes
    ----------
    directions : list of Direction
        The flat ones, and then the periodic ones. For most energies it is empty.
    spans : array
        For each axis along which the energy stays level, the length of its features. Otherwise inf.
    rising : array
        Whether the energy rises along each axis, but so slowly that a hot chain could escape.
    """

    def __init__(self, probe: Probe) -> None:
        self._probe, self._failures = probe, 0
        self._flat: dict[int, np.ndarray] = {}
        self._periods: list[float] = []
        self._periodic: list[Direction] = []
        self.spans, self.rising = np.full(probe.size, math.inf), np.zeros(probe.size, bool)
        with np.errstate(all="ignore"), probe.energy.compiled.in_python.spare_time.search():
            self._explore()
        self.flat = [as_direction(vector, pivot, 0.0) for pivot, vector in self._flat.items()]
        self.directions = self.flat + self._periodic
        # Those that a limit on each coordinate's step cannot see.
        self.oblique = self.flat + [each for each in self._periodic if len(each["coordinates"]) > 1]

    def _explore(self) -> None:
        probe = self._probe
        most = min(MOST_AXES[probe.route], max(FIRST_AXES, int(MOST_WORK / probe.energy.cost)))
        axes = np.flatnonzero(probe.unbounded)
        # Finding a period takes some 10,000 energies. A large lattice is most likely one of angles.
        if (
            probe.real
            and len(axes) > MANY_AXES
            and probe.energy.cost > MOST_WORK / 10_000
            and self._share_period(axes, math.tau)
        ):
            return
        first, rest = np.split(axes, [FIRST_AXES if len(axes) > MANY_AXES else len(axes)])
        self._explore_axes(first)
        if not (len(rest) and self._periods and self._share_period(rest, self._periods[0])):
            self._explore_axes(rest[: most - len(first)])
        # In a dense fluid, every state that was tried along an axis may have been an overlap.
        for axis in np.flatnonzero(probe.unbounded & np.isinf(self.spans))[:most].tolist():
            if period := self._periods and self._known_period(self._axis(axis)):
                self._add_periodic(axis, period)
        shifts = [each for each in flat.translations(probe.energy.shape) if probe.unbounded[each > 0].all()]
        others = [each for each in shifts if not flat.add_if_flat(probe, self._flat, each)]
        for vector in flat.combinations(probe):
            flat.add_if_flat(probe, self._flat, vector)
        if probe.real:
            confined = np.flatnonzero(probe.unbounded & np.isinf(self.spans))
            self._explore_groups(flat.coarse_combinations(probe, confined) + others)

    def _explore_axes(self, axes: np.ndarray) -> None:
        for axis in (axes[~lines.walled(self._probe, axes)] if self._probe.real else axes).tolist():
            self._explore_axis(axis)

    def _share_period(self, axes: np.ndarray, period: float) -> bool:
        """Whether the axes all have this period. If so, they are added."""
        # Each goes its own number of periods, since a term may not change if its coordinates move together.
        for _ in range(4):
            vector = np.zeros(self._probe.size)
            vector[axes] = self._probe.rng.integers(1, 33, len(axes)) * self._probe.rng.choice(
                [-1, 1], len(axes)
            )
            if not lines.has_period(self._probe, vector, period):
                return False
        for axis in axes.tolist():
            self._add_periodic(axis, period)
        return True

    def _explore_groups(self, vectors: list[np.ndarray]) -> None:
        """A molecule in a periodic box comes round again only if it moves as a whole."""
        probe, taken = self._probe, np.isfinite(self.spans)
        pinned = [as_direction(each, pivot, 0.0) for pivot, each in self._flat.items()]
        for vector in sorted((reduced(each, pinned) for each in vectors), key=np.count_nonzero):
            moved = np.abs(vector) > 1e-9
            if not moved.any() or taken[moved].any():
                continue
            pivot = int(moved.argmax())
            unit = moved * vector / vector[pivot]
            period = self._period(unit) if lines.follow(probe, unit).recurs else None
            if period and lines.has_period(probe, unit, period):
                self._periodic.append(as_direction(unit, pivot, period))
                taken |= moved

    def _axis(self, axis: int) -> np.ndarray:
        return (np.arange(self._probe.size) == axis).astype(float)

    def _explore_axis(self, axis: int) -> None:
        probe, vector = self._probe, self._axis(axis)
        # The axes of one box share a period, which is far cheaper to check than to find.
        line = lines.follow(probe, vector) if probe.real and not self._periods else None
        if (line is None or line.course is Course.LEVEL) and flat.add_if_flat(probe, self._flat, vector):
            self.spans[axis] = 0.0
            return
        if not probe.real:
            return
        period = self._known_period(vector)
        if period is None:
            line = line or lines.follow(probe, vector)
            self.rising[axis] = line.course is Course.RISING
            if line.course is Course.LEVEL:
                self.spans[axis] = line.span
            if not line.recurs:
                return
            period = self._period(vector)
            if period and not lines.has_period(probe, vector, period):
                self.spans[axis] = math.inf  # ripples in a very wide well
                return
        self._add_periodic(axis, period)

    def _add_periodic(self, axis: int, period: float | None) -> None:
        self.spans[axis], self.rising[axis] = period or self.spans[axis], False
        self._periodic.append({"coordinates": [axis], "amounts": [1.0], "period": period})

    def _known_period(self, vector: np.ndarray) -> float | None:
        return next((each for each in self._periods if lines.has_period(self._probe, vector, each)), None)

    def _period(self, vector: np.ndarray) -> float | None:
        if (period := self._known_period(vector)) or self._failures >= MOST_FAILED_SEARCHES:
            return period
        period = lines.find_period(self._probe, vector)
        self._failures += period is None
        self._periods += [period] if period else []
        return period

    def holds_for(self, probe: Probe) -> bool:
        """Whether the directions are free at another probe's states too."""
        checked = [each for each in self.directions if each["period"] is not None]
        most = min(32, max(FIRST_AXES, int(MOST_WORK / 100 / probe.energy.cost)))
        with np.errstate(all="ignore"):
            for each in checked[:: 1 + len(checked) // most]:
                vector, period = as_vector(each, probe.size), each["period"]
                shifts = [period] if period else probe.width(vector) * np.array([0.73, 7.3, 730])
                if any(probe.unchanged(shift * vector, 1e-9) is None for shift in shifts):
                    return False
        return True

    def longest_steps(self, widths: np.ndarray, shown: int) -> np.ndarray:
        """(temperature, coordinate), like `widths`. The first `shown` temperatures are the user's."""
        longest = np.maximum(self.spans, LEVEL_STEP * widths)
        longest[shown:, self.rising] = RISING_STEP * widths[shown:, self.rising]
        return longest

    def unwound(self, changes: np.ndarray) -> np.ndarray:
        """Changes of state (..., coordinate), less the whole periods in them."""
        periodic = [each for each in self._periodic if each["period"]]
        internal = reduced(changes, self.flat)
        return changes - internal + reduced(internal, periodic)

    def vectors(self, directions: list[Direction]) -> np.ndarray:
        """(coordinate, direction)"""
        return np.reshape(
            [as_vector(each, self._probe.size) for each in directions], (-1, self._probe.size)
        ).T

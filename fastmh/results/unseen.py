"""What a run may have missed: excitations so rare that it saw none of them, or only a handful."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastmh.results.blocks import reduce_series
from fastmh.results.record import About, Record
from fastmh.results.series import Mapped, Series, extremes, narrow

# The error allows for this many excitations that were not seen. A run that should have seen three misses
# them all once in twenty times (the rule of three), and is then two errors off.
MISSED = 1.5
ROUNDING = 1e-12  # of an energy that is kept by adding up its changes
_MOST_PROBES = 1024  # of a function, for one of its arguments


@dataclass(frozen=True)
class Powers:
    """Consecutive series of a quantity that are these powers of one variable, which may have a name."""

    name: str | None = None
    exponents: tuple[int, ...] = (1,)


class Seen(NamedTuple):
    """The mean of a series in its own shape, and which of its components never changed."""

    mean: np.ndarray
    constant: np.ndarray


def steadied(record: Record, name: str, row: int) -> Series:
    """The draws at one temperature, without the rounding that would pass for motion in frozen spins."""
    series, about = narrow(record.draws[name], row), record.about
    if name != "energy" or about.picture.get("values") != "discrete" or not math.prod(series.shape):
        return series
    level = np.sort(series[:, -1])[series.shape[0] // 2]
    # A gap that no chain can climb, such as a huge penalty, never enters the running energy.
    gaps = [gap for gap in about.excitations.get("energy", ()) if gap < 1000 * max(about.temperatures)]
    rounding = ROUNDING * max([abs(level), *gaps, max(about.temperatures)])
    return Mapped(lambda energy: np.where(np.abs(energy - level) <= rounding, level, energy), series)


def boltzmann_weights(about: About, temperature: float) -> np.ndarray:
    """For each of the model's excitations, a bound on its probability."""
    gaps, ways = (np.array(about.excitations.get(key, ())) for key in ("energy", "ways"))
    weights = ways * np.exp(-gaps / temperature)
    return weights / (1 + weights.sum()) if about.kind == "finite" else weights


@dataclass
class Unseen:
    """The excitations that the draws at one temperature cannot rule out. Plain arrays have no `about`."""

    draws: int
    # The draws that an excitation may last. With no run to ask, Markov chains seldom do better than this.
    slowest: Callable[[], float] = lambda: 2.0
    about: About | None = None
    temperature: float = 1.0
    recorded: Callable[[str], Series] | None = None
    # Reweighting from a lower temperature multiplies the weight of an excitation by exp(this * its gap).
    heating: float = 0.0

    @cached_property
    def tau(self) -> float:
        return self.slowest()

    @property
    def weight(self) -> float:
        """The share of the draws that the missed excitations would have had."""
        return min(1.0, MISSED * self.tau / max(1, self.draws))

    def shift(
        self, function: Callable[..., Any], inputs: Sequence[Seen], variables: Sequence[Powers]
    ) -> np.ndarray:
        """How far missed excitations would move a function of the means of these series."""
        means = [np.ravel(one.mean) for one in inputs]

        def value(means: Sequence[np.ndarray]) -> np.ndarray:
            shaped = (np.array(x).reshape(one.mean.shape)[()] for x, one in zip(means, inputs, strict=True))
            return np.ravel(function(*shaped)).astype(float)

        changes, first = [], 0
        for powers in variables:
            weight, jump = self.excitation(inputs[first], powers)
            jumping = np.flatnonzero(jump)
            for probe in range(min(len(jumping), _MOST_PROBES)):
                chosen, sides = jumping[probe::_MOST_PROBES], []
                # The direction is not known, and one of them may leave the function's domain.
                for excited in (means[first] + jump, means[first] - jump):
                    moved = [np.array(mean) for mean in means]
                    for mean, exponent in zip(moved[first:], powers.exponents, strict=False):
                        mean[chosen] += weight * (excited**exponent - mean)[chosen]
                    try:
                        sides.append(value(moved))
                    except (ValueError, ArithmeticError):
                        continue
                changes.append(sides)
            first += len(powers.exponents)
        if not changes:
            return np.zeros(1)
        centre, total = value(means), 0.0
        for sides in filter(None, changes):
            total = np.hypot(total, np.fmax(0, np.fmax.reduce(np.abs(np.array(sides) - centre))))
        return np.fmax(total, np.spacing(np.abs(centre)))

    def excitation(self, seen: Seen, powers: Powers) -> tuple[float, np.ndarray]:
        """The weight of the worst missed excitation, and its jump in each component; 0 if there is none."""
        about, name, constant = self.about, powers.name, np.ravel(seen.constant)
        jump = np.zeros(len(constant))
        if about and name in about.conserved:
            return 0.0, jump
        weights, jumps = self.hidden(name)
        harm = weights * jumps ** max(powers.exponents)
        if about and about.kind == "finite" and harm.any():
            # Exact weights add up, where a lattice's are rival guesses. The worst class stands for all.
            weights, harm = weights * harm.sum() / harm.max(), harm * harm.sum() / harm.max()
        if constant.any():
            jump[constant] = self._plain_jump(np.ravel(seen.mean), name)[constant]
            if not harm.size or harm.max() <= self.weight * jump.max() ** max(powers.exponents):
                return self.weight, jump
        if not harm.any():
            return 0.0, jump
        return float(weights[harm.argmax()]), np.full_like(jump, jumps[harm.argmax()])

    def _plain_jump(self, mean: np.ndarray, name: str | None) -> np.ndarray:
        """The jump to allow for in a constant, when the model knows of no worse one."""
        about, size = self.about, np.nan_to_num(np.abs(mean), posinf=0.0)
        if about and name == "energy":
            # Above this gap, Boltzmann's factor makes an excitation rarer than the draws could show.
            return np.full_like(size, self.temperature * math.log(2 + about.size * self.draws))
        if about and any(listed := about.excitations.get(name or "", ())):
            return np.full_like(size, min(filter(None, listed)))
        # Nothing else gives a scale: its own size, or for a 0 that of an indicator or a larger component.
        return np.where(size > 0, size, max(1.0, size.max()))

    def hidden(self, name: str | None, margin: float = 2.0) -> tuple[np.ndarray, np.ndarray]:
        """Weights and jumps of the model's excitations that exceed `margin` times all that was seen.

        Smaller ones are part of the scatter. These are not, even if lesser modes move the quantity freely.
        """
        about, nothing = self.about, (np.empty(0), np.empty(0))
        if not (about and self.recorded and name in about.excitations and self.draws):
            return nothing
        low, high = extremes(self.recorded(name))
        jumps, weights = np.array(about.excitations[name]), boltzmann_weights(about, self.temperature)
        if name == "magnetization":
            # A large domain that turns over can do no more than reverse the order that there is.
            jumps = np.minimum(jumps, max(2 * abs(low), 2 * abs(high), jumps.min()))
        far = jumps > margin * (high - low)
        if about.kind == "finite":
            # These weights are exact, but the jumps start from the ground state.
            energy = self.recorded("energy")
            if (lowest := extremes(energy)[0]) != about.ground_energy:
                return nothing
            # If the run had under a third of the excitation that it should, the rest was missed too.
            sampled = boltzmann_weights(about, 1 / (1 / self.temperature + self.heating))
            far |= 3 * (reduce_series(energy).mean - lowest) < sampled @ about.excitations["energy"]
            return weights[far], jumps[far]
        gains = np.exp(np.minimum(self.heating * np.array(about.excitations["energy"]), 700))
        return np.minimum(weights, np.minimum(1.0, self.weight * gains))[far], jumps[far]

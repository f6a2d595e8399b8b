"""Where a spin model's chains start, and between which temperatures it is annealed."""

import math
from typing import Any

import numpy as np

from fastmh import moves
from fastmh.core.problem import Problem
from fastmh.kernels.sites.probing import Probe, random_spins, spread
from fastmh.lattices import Regular
from fastmh.models import Potts
from fastmh.models.spins import BuiltIn, Coupled

# Uniform states whose energies differ by less than this many T all matter.
RIVALRY = 20.0


def given_starts(problem: Problem) -> np.ndarray | None:
    """The user's starts, checked: (start, site), with one more axis for spins on a sphere."""
    if problem.starts is None:
        return None
    return np.stack([_checked(problem.target, start, problem.start_name) for start in problem.starts])


def _checked(model: Any, start: Any, name: str) -> np.ndarray:
    spins = model.flat(start, name)
    if not np.isfinite(spins).all():
        raise ValueError(f"{name} holds {spins[~np.isfinite(spins)].flat[0]}; every value must be finite")
    if model.discrete:
        values = np.sort(model.values)
        nearest = values[np.searchsorted((values[1:] + values[:-1]) / 2, spins)]
        wrong = np.abs(nearest - spins) > (1e-6 * np.abs(nearest) if model.dtype == float else 0)
        if wrong.any():
            allowed = np.array2string(model.values.astype(model.dtype), threshold=12, separator=", ")
            raise ValueError(f"{name} holds {spins[wrong][0]}, but a spin of {model!r} is one of {allowed}")
        return nearest.astype(model.dtype)
    if model.kind == "sphere":
        lengths = np.linalg.norm(spins, axis=1, keepdims=True)
        if np.any(wrong := np.abs(lengths - 1) > 1e-5):
            raise ValueError(f"{name} holds a vector of length {lengths[wrong][0]:g}; make each of length 1")
        return spins / lengths
    return spins - 2 * math.pi * np.rint(spins / (2 * math.pi)) if model.kind == "angle" else spins


def only_rearranges(problem: Problem) -> bool:
    """Whether the moves keep the number of spins of each value."""
    return {type(move) for move in problem.moves or []} == {moves.Exchange}


class DefaultStarts:
    """The starts when the user gives none. `problem.moves` must be set.

    Local moves melt order quickly, but may never remove the stripes and vortices that a random start
    leaves, so ferromagnets start ordered. Every other chain starts at random wherever that is safe or the
    ordered phase may be only metastable, so that chains which have not forgotten their starts disagree.
    """

    def __init__(self, problem: Problem, probe: Probe | None = None) -> None:
        self.problem, self.model = problem, problem.target
        self.probe = probe or Probe(self.model, problem.args)
        self._kinds = {type(move) for move in problem.moves or []}
        field = getattr(self.model, "h", 0.0)
        self._ordered = (
            not problem.annealing
            and not only_rearranges(self.problem)
            and self.probe.ferromagnetic
            and (moves.SwendsenWang in self._kinds or not self.probe.data_varies)
            and np.min(field) * np.max(field) >= 0
        )

    def uniform(self, temperature: float, chain: int) -> Any:
        """The value of every spin in this chain's start, or None if it starts at random."""
        if not self._ordered or (chain % 2 and self._mixes_starts(temperature)):
            return None
        return self.best_uniform(temperature, chain)

    def best_uniform(self, temperature: float, chain: int) -> Any:
        """The value whose uniform state is lowest. Chains take turns among close rivals."""
        totals = self.probe.aligned * self.model.size
        rivals = self.probe.uniforms[totals <= totals.min() + RIVALRY * temperature]
        return rivals[(chain + chain // 2) % len(rivals)]

    def _mixes_starts(self, temperature: float) -> bool:
        model, probe = self.model, self.probe
        if moves.SwendsenWang in self._kinds:
            return True
        if moves.Wolff not in self._kinds and (
            np.ndim(model.bond_data) or not isinstance(model.lattice, Regular)
        ):
            return True  # parts that are weakly joined, or not at all, need not point the same way
        if isinstance(model, BuiltIn) and not (isinstance(model, Potts) and model.q > 2):
            return False  # the transition is continuous
        if model.discrete and len(model.values) > 2:
            # A phase that mixes several values may make up in entropy for what it lacks in energy.
            gaps = (probe.aligned - probe.aligned.min()) / temperature
            if np.any((gaps * model.size > RIVALRY) & (gaps < math.log(len(model.values)))):
                return True
        # The square Potts model's transition, scaled, shows where a random start would only be quenched.
        count = len(model.values) if model.discrete else 36
        transition = spread(probe.bonds) * probe.neighbours / 4 / math.log(1 + math.sqrt(count))
        return model.kind == "real" or temperature > 0.85 * transition

    def state(self, temperature: float, chain: int, rng: np.random.Generator) -> np.ndarray:
        """One chain's start, with a row per site."""
        model, value = self.model, self.uniform(temperature, chain)
        if value is not None:
            return np.broadcast_to(value, (model.size, *np.shape(value)))
        if not only_rearranges(self.problem):
            return random_spins(model, model.size, rng)
        # Exchanges only rearrange the spins, so every chain must have the same ones.
        shares = np.resize(model.values.astype(model.dtype), model.size) if model.discrete else None
        return rng.permutation(
            random_spins(model, model.size, np.random.default_rng(0)) if shares is None else shares
        )


def annealing_range(problem: Problem) -> tuple[float, float]:
    """From just above where the spins begin to order or freeze, to where the cheapest excitation dies out."""
    model, probe = problem.target, Probe(problem.target, problem.args)
    if isinstance(model, Coupled):
        scale = 0.5 if isinstance(model, Potts) else 1.0
        bonds, sites = scale * np.abs(np.atleast_1d(model.J)), np.abs(np.atleast_1d(model.h))
    else:
        # Real spins are judged where they are of order 1.
        usual = np.abs(probe.spins) <= 1 if model.kind == "real" else np.full(len(probe.spins), True)
        bonds = np.array([spread(table[usual][:, usual]) / 2 for table in probe.bonds])
        sites = np.array([spread(table[usual]) / 2 for table in probe.sites])
    bonds = bonds if probe.neighbours else np.zeros(1)
    hot = 1.2 * math.sqrt(probe.neighbours * np.mean(bonds**2) + np.mean(sites**2))
    if probe.ferromagnetic:
        hot = max(hot, probe.neighbours * bonds.mean())
    if hot == 0:
        return 1.0, 1.0
    if not model.discrete:
        return float(hot), 1e-5 * hot
    # A few tiny terms should not leave most of the run frozen.
    smallest = min(np.quantile(terms[terms > 0], 0.1) for terms in (bonds, sites) if terms.any())
    return hot, min(hot / 4, 2 * float(smallest) / math.log(100 * model.size))

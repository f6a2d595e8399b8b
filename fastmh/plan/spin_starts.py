"""Where a spin model's chains start."""

import math
from typing import Any

import numpy as np

from fastmh import moves
from fastmh.core.problem import Problem
from fastmh.lattices import Regular
from fastmh.models.infer import Probe, spread
from fastmh.models.spins import Spins
from fastmh.moves.base import Move
from fastmh.plan.spin_moves import RIVALRY, is_dense


def given_starts(problem: Problem) -> np.ndarray | None:
    """The user's starts, checked: (start, site), with one more axis for spins on a sphere."""
    if problem.starts is None:
        return None
    return np.stack([_checked(problem.target, start, problem.start_name) for start in problem.starts])


def _checked(model: Spins, start: Any, name: str) -> np.ndarray:
    spins = model.flat(start, name)
    if not np.isfinite(spins).all():
        raise ValueError(f"{name} holds {spins[~np.isfinite(spins)].flat[0]}; every value must be finite")
    return model.space.checked(spins, name)


def only_rearranges(chosen: list[Move]) -> bool:
    """Whether the moves keep the number of spins of each value."""
    return all("composition" in move.conserves for move in chosen)


class DefaultStarts:
    """The starts when the user gives none.

    Local moves melt order quickly, but may never remove the stripes and vortices that a random start
    leaves, so ferromagnets start ordered. Every other chain starts at random wherever that is safe or the
    ordered phase may be only metastable, so that chains which have not forgotten their starts disagree.
    """

    def __init__(self, problem: Problem, probe: Probe, chosen: list[Move]) -> None:
        self.model, self.probe, self.rearranges = probe.model, probe, only_rearranges(chosen)
        self._wolff = any(isinstance(move, moves.Wolff) for move in chosen)
        # Neither Swendsen-Wang nor a dense graph leaves domain walls, so there a random start is always safe.
        self._heals = is_dense(self.model.lattice) or any(
            isinstance(move, moves.SwendsenWang) for move in chosen
        )
        field = probe.declared.h if probe.declared else 0.0
        self._ordered = (
            not problem.annealing
            # Neither swaps nor reflections about the local field would ever leave a uniform state.
            and not all(move.conserves & {"composition", "energy"} for move in chosen)
            and probe.ferromagnetic
            and (self._heals or not probe.data_varies)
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
        if self._heals:
            return True
        if not self._wolff and (np.ndim(model.bond_data) or not isinstance(model.lattice, Regular)):
            return True  # parts that are weakly joined, or not at all, need not point the same way
        if probe.declared and not (probe.declared.permutations and len(model.values) > 2):
            return False  # the transition is continuous
        if model.discrete and len(model.values) > 2:
            # A phase that mixes several values may make up in entropy for what it lacks in energy.
            gaps = (probe.aligned - probe.aligned.min()) / temperature
            if np.any((gaps * model.size > RIVALRY) & (gaps < math.log(len(model.values)))):
                return True
        # The square Potts model's transition, scaled, shows where a random start would only be quenched.
        count = len(model.values) if model.discrete else 36
        transition = spread(probe.bonds) * probe.neighbours / 4 / math.log(1 + math.sqrt(count))
        return not model.space.compact or temperature > 0.85 * transition

    def state(self, temperature: float, chain: int, rng: np.random.Generator) -> np.ndarray:
        """One chain's start, with a row per site."""
        model, value = self.model, self.uniform(temperature, chain)
        if value is not None:
            return np.broadcast_to(value, (model.size, *np.shape(value)))
        if not self.rearranges:
            return model.space.random(model.size, rng)
        # The moves only rearrange the spins, so every chain must have the same ones.
        if model.discrete:
            return rng.permutation(np.resize(model.values.astype(model.dtype), model.size))
        return rng.permutation(model.space.random(model.size, np.random.default_rng(0)))

"""Where a spin model's chains start."""

import math
from collections.abc import Iterator

import numpy as np

from fastmh import moves
from fastmh.core.fields import Fields
from fastmh.core.problem import Problem
from fastmh.core.slots import Slots
from fastmh.inputs import pieces
from fastmh.lattices import Regular
from fastmh.models.infer import Probe, spread
from fastmh.models.spins import Spins
from fastmh.moves.base import Move
from fastmh.plan.spin_moves import RIVALRY, is_dense, may_wind
from fastmh.rows import Rows


def given_starts(problem: Problem) -> np.ndarray | None:
    """The user's starts, checked: (start, site), with one more axis for spins on a sphere."""
    if problem.starts is None:
        return None
    model, starts, name = problem.target, problem.starts, problem.start_name
    if not isinstance(starts, Rows):
        return np.stack([_checked(model, model.flat(start, name), name) for start in starts])
    first = model.flat(starts[0], name)
    rows = np.reshape(starts, (-1, *model.space.shape))
    checked = [_checked(model, rows[piece].astype(float), name) for piece in pieces(len(rows))]
    return np.concatenate(checked).reshape(-1, *first.shape)


def _checked(model: Spins, spins: np.ndarray, name: str) -> np.ndarray:
    if not np.isfinite(spins).all():
        raise ValueError(f"{name} holds {spins[~np.isfinite(spins)].flat[0]}; every value must be finite")
    return model.space.checked(spins, name)


def as_placed(given: np.ndarray, fields: Fields) -> Iterator[tuple[slice, np.ndarray]]:
    """Like `DefaultStarts.states`, for the user's starts."""
    for blocks in pieces(fields.slots.blocks, fields.lanes * given[0].size):
        yield blocks, given[fields.slots.chain[blocks] % len(given)]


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
        self._temperatures = problem.temperatures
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

    def uniform(self, slots: Slots) -> np.ndarray:
        """(block, lane, ...): the value of every spin in each slot's start, or NaN if it starts at random."""
        chains = np.arange(slots.chains)
        values = np.full((slots.temperatures, slots.chains, *self.model.space.shape), np.nan)
        for row, temperature in zip(values, self._temperatures if self._ordered else (), strict=False):
            row[...] = self.best_uniform(temperature, chains)
            if slots.chains > 1 and self._mixes_starts(temperature):
                row[1::2] = np.nan
        return values[slots.temperature, slots.chain]

    def best_uniform(self, temperature: float, chains: np.ndarray) -> np.ndarray:
        """For each chain, the value whose uniform state is lowest. They take turns among close rivals."""
        totals = self.probe.aligned * self.model.size
        rivals = self.probe.uniforms[totals <= totals.min() + RIVALRY * temperature]
        return np.asarray(rivals[(chains + chains // 2) % len(rivals)])

    def _mixes_starts(self, temperature: float) -> bool:
        model, probe = self.model, self.probe
        if self._heals:
            return True
        if not self._wolff and (np.ndim(model.bond_data) or not isinstance(model.lattice, Regular)):
            return True  # parts that are weakly joined, or not at all, need not point the same way
        if not self._wolff and may_wind(probe, temperature):
            return True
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

    def states(self, fields: Fields) -> Iterator[tuple[slice, np.ndarray]]:
        """Some blocks at a time, and their starts as (block, lane, site, ...)."""
        size, lanes, values = self.model.size, fields.lanes, self.uniform(fields.slots)
        for blocks, rng, skipped in fields.batches("starts", lanes * size):
            spins = np.repeat(values[blocks, :, None], size, axis=2)
            random = np.isnan(values[blocks]).reshape(-1, lanes, values[0, 0].size)[..., 0]
            if random.any():
                drawn = self._random((skipped + len(spins)) * lanes, rng).reshape(-1, *spins.shape[1:])
                # A block's random lanes take the first of its states.
                block, lane = np.nonzero(random)
                spins[block, lane] = drawn[skipped + block, random.cumsum(axis=1)[block, lane] - 1]
            yield blocks, spins

    def _random(self, count: int, rng: np.random.Generator) -> np.ndarray:
        model = self.model
        if not self.rearranges:
            return model.space.random(count * model.size, rng)
        # The moves only rearrange the spins, so every chain must have the same ones.
        if model.discrete:
            spins = np.resize(model.values.astype(model.dtype), model.size)
        else:
            spins = model.space.random(model.size, np.random.default_rng(0))
        return np.asarray(spins[rng.permuted(np.tile(np.arange(model.size), (count, 1)), axis=1)])

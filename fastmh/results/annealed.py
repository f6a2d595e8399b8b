"""What `anneal` returns, and how it is read from a store."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastmh import store
from fastmh.parameters import Parameters
from fastmh.store.files import CHECKPOINT, damaged, is_count


@dataclass
class Annealed:
    """What `anneal` found.

    Attributes
    ----------
    best_state, best_energy
        The lowest state that any chain was in after any step, and its energy, recomputed from scratch.
    final, energy : ndarray
        Each chain's last state and its energy. If the start is a dict, so are `best_state` and `final`.
    temperature : ndarray
        The temperature of each step.
    seed : int
        Repeats the run when given as `rng`.
    finished : bool
        Whether the run reached the end of its schedule.
    """

    best_state: Any = field(repr=False)
    best_energy: float
    final: Any = field(repr=False)
    energy: np.ndarray = field(repr=False)
    temperature: np.ndarray = field(repr=False)
    seed: int
    finished: bool = True


def stored_annealing(stored: store.Stored) -> Annealed:
    """The result as of a store's last commit."""
    assert stored.checkpoint is not None
    about, arrays = stored.checkpoint.header["annealing"], stored.checkpoint.arrays
    try:
        best_energy, seed, steps = float(about["best_energy"]), int(about["seed"]), about["steps"]
        final, energy, schedule = arrays["final"], arrays["final energy"], arrays["schedule"]
        best_state = arrays["lowest"][np.argmin(arrays["lowest energy"])]
        if not (
            is_count(steps) and steps <= len(schedule) and final.shape == (*energy.shape, *best_state.shape)
        ):
            raise ValueError("its sizes do not agree")
        parameters = Parameters(**stored.checkpoint.header.get("parameters", {}))
        best_state, final = parameters.as_given(best_state), parameters.as_given(final)
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise damaged(stored.root, f"{CHECKPOINT} does not describe an annealing ({error!r})") from error
    return Annealed(best_state, best_energy, final, energy, schedule[:steps], seed, steps == len(schedule))

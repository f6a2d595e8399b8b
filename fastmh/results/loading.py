"""Results from stores."""

import math
from collections.abc import Callable
from dataclasses import MISSING, fields
from functools import partial
from typing import Any

import numpy as np

from fastmh import store
from fastmh.parameters import are_parameters
from fastmh.results.annealed import Annealed, stored_annealing
from fastmh.results.drift import are_directions
from fastmh.results.record import About, Record
from fastmh.results.result import Result
from fastmh.results.wells import Findings
from fastmh.store.files import CHECKPOINT, StorePath, are_counts, damaged, is_count
from fastmh.store.reader import TAPE, read_with

# Last states up to this size are read at once, so that they outlast any later change to the store.
_EAGER_BYTES = 1 << 26


def load(path: StorePath) -> Result | Any:
    """Open a store, finished or not, without the user's functions and without reading its draws.

    Parameters
    ----------
    path : str or Path
        The directory that `sample` or `anneal` was given as ``store``. A run may be writing to it.

    Returns
    -------
    Result or Annealed
        The run as of its last checkpoint. Its arrays are read from the disk as they are indexed.

    Examples
    --------
    >>> import tempfile, fastmh
    >>> with tempfile.TemporaryDirectory() as path:
    ...     _ = fastmh.sample(lambda x: x**2, start=0.0, draws=1000, thin=10, chains=4, store=path, rng=1)
    ...     load(path).energy.shape
    (4, 1000)
    """
    return read_with(path, _result)


def _result(stored: store.Stored) -> Result | Annealed:
    annealed = stored.checkpoint is not None and "annealing" in stored.checkpoint.header
    return stored_annealing(stored) if annealed else Result(stored_record(stored))


def stored_record(stored: store.Stored) -> Record:
    """The record of a store's last commit."""
    if stored.checkpoint is None:
        about = About("function", 1, "single", [math.nan], 0, 0, 1, 1, finished=False)
        nothing = {name: np.empty((1, 0, 0)) for name in ("energy", "states")}
        return Record(about, nothing, lambda: np.empty((1, 0)), {"acceptance_rate": np.empty((1, 0))})
    root, counts = stored.root, stored.checkpoint.counts
    arrays: Any = stored.checkpoint.arrays

    def require(valid: bool, what: str) -> None:
        if not valid:
            raise damaged(root, f"{CHECKPOINT} has no valid {what}")

    about = _about(stored.checkpoint.header.get("about"), require)
    extras = {name.removeprefix("extras/"): arrays[name] for name in arrays if name.startswith("extras/")}
    draws: dict[str, Any] = stored.draws
    require(set(about.retired) <= draws.keys(), "retired quantities")
    retired = {name: draws.pop(name) for name in about.retired}
    if not any(counts.values()) and f"{TAPE}0" in arrays:
        for number, name in enumerate(name for name in counts if name not in retired):
            held, empty = arrays.get(f"{TAPE}{number}"), draws[name]
            fits = held is not None and (held.dtype, held.ndim) == (empty.dtype, empty.ndim)
            require(fits and held[:, :, :0].shape == empty.shape, f"draws of {name!r}")
            draws[name] = held
    counters = {name: draws.pop(name) for name in list(draws) if "counter" in stored.manifest["arrays"][name]}
    _check_shapes(about, draws, counters, extras, require)

    require("final" in arrays, "final states")
    slots = draws["energy"].shape[:2]

    def final() -> np.ndarray:
        states = arrays["final"]
        require(states.shape[:2] == slots and states.dtype.kind in "biufc", "final states")
        if about.packed_shape is not None:
            packed = (*slots, -(-math.prod(about.packed_shape) // 8))
            require((states.shape, states.dtype) == (packed, np.uint8), "packed_shape")
        return states

    last = final() if arrays.size("final") <= _EAGER_BYTES else None
    if not draws["energy"].size:
        stored.require_draws()
    stored.warn_if_behind()
    return Record(
        about, draws, final if last is None else partial(np.asarray, last), extras, counters, retired
    )


def _is_number(value: Any) -> bool:
    return type(value) is float or is_count(value)


def _is_list_of(valid: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda values: isinstance(values, list) and all(map(valid, values))


_VALID: dict[str, Callable[[Any], bool]] = {
    "kind": lambda value: value in ("function", "finite", "spins", "particles"),
    "mode": lambda value: value in ("single", "scan", "tempering"),
    "temperatures": _is_list_of(lambda value: _is_number(value) and 0 < value < math.inf),
    "seed": lambda value: type(value) is int and value >= 0,
    **dict.fromkeys(("size", "thin"), lambda value: is_count(value, 1)),
    **dict.fromkeys(("warmup", "states_every"), is_count),
    **dict.fromkeys(("finished", "converged", "varied_starts"), lambda value: isinstance(value, bool)),
    **dict.fromkeys(
        ("doubts", "symmetric", "conserved", "retired"), _is_list_of(lambda value: isinstance(value, str))
    ),
    "free": are_directions,
    "parameters": are_parameters,
    "pressure": lambda value: value is None or _is_number(value),
    "ground_energy": lambda value: value is None or type(value) is float,
    "excitations": lambda value: (
        isinstance(value, dict)
        and all(map(_is_list_of(_is_number), value.values()))
        and len({len(value.get(name, ())) for name in ("ways", "energy", *value)}) == 1
    ),
    "packed_shape": lambda value: value is None or (are_counts(value, 1) and len(value) < 60),
    "definitions": lambda value: isinstance(value, dict) and all(map(is_count, value.values())),
    "picture": lambda value: isinstance(value, dict) and isinstance(value.get("values", ""), str),
    "info": lambda value: (
        isinstance(value, dict)
        and all(_is_number(value.get(name, 0)) for name in ("sampling_seconds", "proposals"))
        and isinstance(value.get("notes", []), list)
        and Findings.are_valid(value)
    ),
}


def _about(facts: Any, require: Callable[[bool, str], None]) -> About:
    require(isinstance(facts, dict), "header")
    for field in fields(About):
        if field.name in facts:
            require(field.name not in _VALID or _VALID[field.name](facts[field.name]), field.name)
        else:
            require(field.default is not MISSING or field.default_factory is not MISSING, field.name)
    return About(**{field.name: facts[field.name] for field in fields(About) if field.name in facts})


def _check_shapes(
    about: About,
    draws: dict[str, Any],
    counters: dict[str, Any],
    extras: dict[str, np.ndarray],
    require: Callable[[bool, str], None],
) -> None:
    """The manifest, the header and the checkpoint's arrays must all describe the same run."""
    require("energy" in draws and draws["energy"].ndim == 3, "energy")
    temperatures, chains, count = draws["energy"].shape
    require(len(about.temperatures) == temperatures, "temperatures")
    require(about.mode != "single" or temperatures == 1, "mode")
    require(about.pressure is None or "box" in draws, "pressure")
    parts = dict(zip(*(about.parameters.get(key, ()) for key in ("names", "shapes")), strict=True))
    for name, shape in parts.items() if about.states_every else ():
        require(name in draws and draws[name].shape[3:] == tuple(shape), f"draws of {name!r}")
    for name, array in (draws | counters).items():
        kept = (
            count // about.states_every
            if (name == "states" or name in parts) and about.states_every
            else count
        )
        shapes = [(temperatures, each, kept) for each in (chains, chains // 2)]
        require(array.shape[:3] in shapes, f"count of {name!r}")
        require(name in draws or array.shape == (temperatures, chains, count), f"count of {name!r}")
    wanted: dict[str, tuple[int, ...]] = dict.fromkeys(("acceptance_rate", *counters), (temperatures, chains))
    if about.mode == "tempering":
        wanted |= {"swap_rate": (temperatures - 1,), "round_trips": (chains,)}
    for name, shape in wanted.items():
        require(name in extras and extras[name].shape == shape and extras[name].dtype.kind in "iuf", name)

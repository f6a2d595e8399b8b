"""A record as ArviZ's data."""

from collections.abc import Collection
from typing import Any

import numpy as np

from fastmh.results.record import Record


def to_datatree(record: Record) -> Any:
    """Groups ``posterior`` and ``sample_stats``, and one for each quantity of other chains or draws."""
    try:
        import xarray
    except ImportError as error:
        raise ImportError("to_arviz() needs xarray and ArviZ: install fastmh's arviz extra") from error

    about, energy, quantities = record.about, record.draws["energy"], record.by_name(record.draws)
    labels = _labels(quantities)
    # An axis gives way to a quantity of the same name.
    temperature_axis = _unlike("temperature", labels.values())

    def labelled(values: np.ndarray, name: str = "") -> Any:
        further = [_unlike(f"{labels[name]}_dim_{i}", labels.values()) for i in range(values.ndim - 3)]
        axes = [temperature_axis, "chain", "draw", *further]
        coordinates: dict[str, Any] = dict(zip(axes, map(np.arange, values.shape), strict=True))
        coordinates[temperature_axis] = about.temperatures
        if further and f"{name}.r" in record.extras:
            coordinates[further[-1]] = record.extras[f"{name}.r"]
        array = xarray.DataArray(values, coordinates, axes).transpose("chain", "draw", ...)
        return array.squeeze(temperature_axis, drop=True) if about.mode == "single" else array

    groups = {"posterior": xarray.Dataset(attrs={"inference_library": "fastmh", "seed": str(about.seed)})}
    for name, draws in quantities.items():
        # ArviZ needs one number of chains and one of draws in a group.
        group = "posterior" if draws.shape[1:3] == energy.shape[1:3] else f"posterior_{labels[name]}"
        array = labelled(np.asarray(draws), name).assign_attrs(long_name=name)
        groups.setdefault(group, xarray.Dataset())[labels[name]] = array
    statistics = {}
    if about.pressure is None:
        # Not "energy", which there means the Hamiltonian, with its kinetic part.
        statistics["lp"] = labelled(-np.asarray(energy) / np.reshape(about.temperatures, (-1, 1, 1)))
    divergences = [
        np.diff(np.asarray(totals), prepend=record.extras[name][..., None])
        for name, totals in record.counters.items()
        if name.endswith("/diverged")
    ]
    if divergences:
        statistics["diverging"] = labelled(np.any(divergences, axis=0))
    if statistics:
        groups["sample_stats"] = xarray.Dataset(statistics)
    return xarray.DataTree.from_dict(groups)


def _labels(names: Collection[str]) -> dict[str, str]:
    """Each name as it was given, but for the two kinds that ArviZ cannot hold."""
    labels: dict[str, str] = {}
    for name in names:
        # A DataTree reads "/" as a path, so the division slash, which looks the same, stands in for it.
        label = name.replace("/", "\N{DIVISION SLASH}")
        others = {"chain", "draw", *labels.values(), *(other for other in names if other != name)}
        labels[name] = _unlike(label, others)
    return labels


def _unlike(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name

"""Reading numbers that are given for each site, or for each bond."""

import math
from typing import Any

import numpy as np

from fastmh.inputs import finite_array, numeric_array
from fastmh.labels import axis_labels, by_label, same_labels
from fastmh.lattices import Lattice
from fastmh.lattices.frozen import read_only


def in_site_order(name: str, value: Any, lattice: Lattice) -> Any:
    """A labelled object whose labels are the sites' indices, or their coordinates, in the sites' order."""
    axes = axis_labels(value)
    if not axes:
        return value
    if value.shape[: len(lattice.shape)] == lattice.shape:
        return by_label(name, value, *map(range, lattice.shape))
    if len(value) != lattice.size:
        return value
    by_coordinates = axes[0] is not None and isinstance(axes[0][0], tuple)
    labels = list(np.ndindex(lattice.shape)) if by_coordinates else range(lattice.size)
    return by_label(name, value, labels, strict=False)


def in_bond_order(name: str, value: Any, lattice: Lattice, either_way: bool) -> Any:
    """A labelled object whose labels are the bonds' pairs of sites, in the bonds' order.

    Other labels, such as the row numbers of a table that also gave the bonds, leave the order as it is.
    """
    found = next(iter(axis_labels(value)), None)
    if not found or not isinstance(found[0], tuple):
        return value
    bonds, given = list(map(tuple, lattice.bonds.tolist())), set(found)
    turned = [bond if bond in given else bond[::-1] for bond in bonds]
    if either_way and same_labels(found, turned):
        return by_label(name, value, turned)
    return by_label(name, value, bonds, strict=not given.isdisjoint(turned))


def per_site(name: str, value: Any, lattice: Lattice) -> Any:
    """A float, or a flat, read-only array with a value for each site."""
    return _one_or_each(name, in_site_order(name, value, lattice), "site", lattice.shape)


def per_bond(name: str, value: Any, lattice: Lattice) -> Any:
    """A float, or a read-only array with a value for each bond."""
    return _one_or_each(name, in_bond_order(name, value, lattice, True), "bond", (lattice.n_bonds,))


def _one_or_each(name: str, value: Any, unit: str, shape: tuple[int, ...]) -> Any:
    array = read_only(finite_array(name, value))
    if array.ndim == 0:
        return float(array)
    count = math.prod(shape)
    if array.shape not in (shape, (count,)):
        raise ValueError(f"{name} has shape {array.shape}; give a number, or one for each of {count} {unit}s")
    return array.reshape(count)


def entries(name: str, data: Any, unit: str, shape: tuple[int, ...]) -> Any:
    """Data with one row for each bond or site, or a single number for all."""
    if data is None:
        return None
    array = numeric_array(name, data)
    array = read_only(array.astype(np.int64) if array.dtype.kind != "f" else array)
    if array.ndim == 0:
        return array.item()
    count = math.prod(shape)
    if array.shape[: len(shape)] == shape:
        return array.reshape(count, *array.shape[len(shape) :])
    if len(array) != count:
        raise ValueError(f"{name} has shape {array.shape}; give one entry for each of {count} {unit}s")
    return array

"""The ways in which discrete states leave their ground state. Errors allow for those that a run missed."""

import math

import numpy as np

from fastmh.lattices import Regular
from fastmh.models.infer import Probe
from fastmh.models.ising import Ising
from fastmh.models.spaces.base import Order

# Gaps within this factor of each other are listed as one.
LEVEL_SPACING, TERM_SPACING = 1.03, 1.5
MOST_TERMS = 4096  # that are looked at
MOST_BROKEN = 12  # terms that one excitation breaks


def of_levels(energies: np.ndarray) -> dict[str, list[float]]:
    """`About.excitations` of numbered states. Each class stands at its lowest gap and farthest state."""
    ground = int(energies.argmin())
    others = np.flatnonzero(np.isfinite(energies) & (np.arange(len(energies)) != ground))
    if not len(others):
        return {}
    gaps = energies[others] - energies[ground]
    classes = (np.log(np.maximum(gaps, 1e-300)) / math.log(LEVEL_SPACING) // 1).astype(np.intp)
    ways = np.bincount(classes := classes - classes.min())
    lowest, farthest = np.full(len(ways), np.inf), np.zeros(len(ways), np.intp)
    np.minimum.at(lowest, classes, gaps)
    np.maximum.at(farthest, classes, np.abs(others - ground))
    columns = {"ways": ways, "energy": lowest, "states": farthest}
    return {name: column[ways > 0].tolist() for name, column in columns.items()}


def _term_gaps(probe: Probe) -> np.ndarray:
    """What it costs to break one bond or site term, for each size of term that there is."""
    model, declared = probe.model, probe.declared
    if declared:
        width = 1.0 if declared.permutations else float(np.ptp(model.values))
        terms = [np.ravel(declared.J) if probe.neighbours else np.zeros(1), np.ravel(declared.h)]
        gaps = width * np.abs(np.concatenate([each[:: 1 + len(each) // MOST_TERMS] for each in terms]))
    else:
        tables = [*(probe.bonds if probe.neighbours else []), *probe.sites]
        gaps = np.concatenate([np.ravel(table) - np.fmin.reduce(table, axis=None) for table in tables])
    gaps = np.sort(gaps[np.isfinite(gaps) & (gaps > 0)])[::-1]
    return gaps[np.unique(np.floor(np.log(gaps) / math.log(TERM_SPACING)), return_index=True)[1]][-32:]


def of_spins(probe: Probe, glassy: bool) -> dict[str, list[float]]:
    """`About.excitations` of discrete spins: a few like terms broken anywhere, or every spin turned over."""
    model, lattice = probe.model, probe.model.lattice
    if not model.discrete or not len(terms := _term_gaps(probe)):
        return {}
    size, majority = model.size, model.order_parameter == Order.MAJORITY
    reversal = 2.0 if majority else float(np.ptp(model.values))  # the most that the magnetisation can change
    broken = np.arange(1, min(MOST_BROKEN, math.ceil(probe.neighbours)) + 1)
    # Two walls can stand anywhere along a chain or a ladder, and turn over all that lies between them.
    thin = lattice.n_bonds <= size or (isinstance(lattice, Regular) and size <= 2 * max(lattice.cells))
    walls = thin and (majority or probe.sign_is_arbitrary)
    rows = [
        (size * (size if thin else len(model.values)), gap, reversal * (0.5 if walls else min(1, 2 / size)))
        for gap in np.outer(terms, broken if len(broken) else 1).ravel().tolist()
    ]
    if probe.ferromagnetic and np.isfinite(lowest := probe.aligned.min()):
        rivals = np.unique(size * (probe.aligned - lowest))
        rows += [(1, gap, reversal) for gap in rivals[np.isfinite(rivals) & (rivals > 0)][:4].tolist()]
    if glassy and not probe.sign_is_arbitrary:
        rows.append((1, 0.0, reversal))  # Terms may cancel, so that a large domain turns over at no cost.
    return dict(zip(("ways", "energy", "magnetization"), map(list, zip(*rows, strict=True)), strict=True))


def ground_energy(probe: Probe) -> float | None:
    """An energy that no state of the spins lies below, where one is evident."""
    model, declared = probe.model, probe.declared
    if declared and isinstance(model, Ising):
        bonds = np.abs(declared.J).mean() * model.lattice.n_bonds if probe.neighbours else 0.0
        return float(model.offset - bonds - np.abs(declared.h).mean() * model.size)
    if probe.ferromagnetic and not probe.data_varies and not (declared and np.ndim(declared.h)):
        return float(lowest * model.size) if np.isfinite(lowest := probe.aligned.min()) else None
    return None

"""Particles: a single pair, and a gas that feels only the tail, whose laws are integrals in one variable."""

import math

import numpy as np

from fastmh import moves
from fastmh.models import Particles
from tests.harness import Case

WELL_DEPTHS = np.array([[0.0, 1.2], [1.2, 0.0]])


def morse(r):
    return 1.5 * ((1 - math.exp(-2 * (r - 1))) ** 2 - 1)


def deep(r):
    return 3 * ((r - 1) / 0.4) ** 2 * (r < 1) - 6.5 * math.exp(-(((r - 1) / 0.2) ** 2))


def square_well(r, a, b):
    if r < 0.8:
        return np.inf
    return -WELL_DEPTHS[a, b] if r < 1.25 else 0.0


def far_repulsion(r):
    return 0.0 if r < 0.1 else 1e-4 / r**6


def pair_values(model, temperature):
    """Of two particles whose potential is continuous at the cutoff: Z = V (V + the Mayer integral)."""
    step, volume = model.cutoffs.max() / 4000, model.box.prod()
    r = (np.arange(4000) + 0.5) * step
    u = model.potential(r, 0, -1) - model.shifts()[0, -1]
    shells = step * (2 * np.pi * r if model.dim == 2 else 4 * np.pi * r**2)
    weights = shells * np.exp(-u / temperature)
    free = volume - shells.sum() + weights.sum()
    return {
        "energy": weights @ np.where(weights > 0, u, 0) / free,
        "pressure": temperature * (1 / volume + 1 / free),
    }


def tail_gas_values(n, pressure, temperature):
    """The tail's energy is 2 pi n^2 / V times the integral of u r^2; its pressure is twice that over V."""
    volume = np.linspace(1e-3, 60, 6000) * n / pressure
    energy = 2 * np.pi * n**2 * (1e-4 / 3 / 0.1**3) / volume
    logs = n * np.log(volume) - (energy + pressure * volume) / temperature
    weights = np.exp(logs - logs.max())
    return {
        "energy": np.average(energy, weights=weights),
        "density": np.average(n / volume, weights=weights),
        "pressure": np.average((n * temperature + 2 * energy) / volume, weights=weights),
        "specific_heat": np.cov(energy + pressure * volume, aweights=weights, ddof=0) / n / temperature**2,
    }


def on_pair(name, model, **arguments):
    return Case(name, lambda: {"target": model, **arguments}, lambda t: pair_values(model, t))


CASES = [
    on_pair("a Morse pair", Particles(2, morse, 1.6, box=[3.2, 3.3, 3.5], shift=True)),
    on_pair(
        "two kinds of square-well disk, in random order",
        Particles(2, square_well, 1.6, box=3.2, dim=2, types=[0, 1]),
        move=moves.SingleSite(order="random"),
    ),
    on_pair(
        "a Morse pair with a given step",
        Particles(2, morse, 1.6, box=[3.2, 3.3, 3.5], shift=True),
        move=moves.SingleSite(scale=0.5),
    ),
    # At this temperature the plan adds `ShortSweep` and `Jump`.
    on_pair("a deep well in a sparse box", Particles(2, deep, 1.6, box=[3.3, 4.0], dim=2, shift=True)),
    Case(
        "a gas with a tail, at constant pressure",
        lambda: {"target": Particles(6, far_repulsion, 0.1, density=0.5, tail=True, pressure=0.7)},
        lambda temperature: tail_gas_values(6, 0.7, temperature),
        cap=0.03,
    ),
]

"""Independent draws from the targets of the table of cases, made without the library's kernels."""

import itertools

import numpy as np

from fastmh import models
from tests.cases import custom, functions


def _among(states, energies, temperature, count, rng):
    weights = np.exp((np.min(energies) - energies) / temperature)
    return np.asarray(states)[rng.choice(len(weights), count, p=weights / weights.sum())]


def _by_rejection(propose, energies_of, temperature, count, rng):
    """`propose(n)` is uniform. The lowest of so many energies is, in effect, the lowest of all."""
    states = propose(100 * count)
    energies = energies_of(states)
    kept = states[rng.exponential(temperature, len(states)) > energies - energies.min()]
    return kept[:count]


def _wells(size, temperature, count, rng):
    """Each coordinate given the one before, on a fine grid."""
    x = np.linspace(-3.5, 3.5, 701)
    link = np.exp(-((x**2 - 1) ** 2 + 0.5 * (x[:, None] - x) ** 2) / temperature)
    rests = [np.ones(len(x))]
    for _ in range(size - 1):
        rests.append(link @ rests[-1] / rests[-1].max())
    weights, places = np.exp(-((x**2 - 1) ** 2) / temperature)[None], [np.zeros(count, int)]
    for rest in reversed(rests):
        totals = np.cumsum(weights * rest, axis=1)
        totals = totals / totals[:, -1:] + np.arange(len(totals))[:, None]
        places.append(np.searchsorted(totals.ravel(), places[-1] + rng.random(count)) % len(x))
        weights = link
    return x[np.transpose(places[1:])] + rng.uniform(-0.005, 0.005, (count, size))


def _spin_energies(model, spins):
    """Of (state, site, ...), for a model whose terms take arrays with a vector's components first."""
    sites, total = np.moveaxis(spins, 0, -1), 0.0
    for index, (i, j) in enumerate(model.lattice.bonds):
        total = total + model.bond(
            sites[i], sites[j], np.broadcast_to(model.bond_data, model.lattice.n_bonds)[index]
        )
    for i in range(model.size if model.site else 0):
        total = total + model.site(
            sites[i], model.site_data[i] if np.ndim(model.site_data) else model.site_data
        )
    return total


def _spins(model, temperature, count, rng):
    if model.discrete:
        states = np.array(list(itertools.product(model.values, repeat=model.size)))
        return _among(states, _spin_energies(model, states), temperature, count, rng)

    def propose(n):
        if model.values != "sphere":
            return rng.uniform(-1, 1, (n, model.size)) * (np.pi if model.values == "angle" else 3.5)
        vectors = rng.normal(size=(n, model.size, 3))
        return vectors / np.linalg.norm(vectors, axis=2, keepdims=True)

    return _by_rejection(propose, lambda spins: _spin_energies(model, spins), temperature, count, rng)


def _pair(model, temperature, count, rng):
    grid = (np.arange(20_000) + 0.5) / 20_000 * model.cutoffs.max()
    table = np.append(model.potential(grid, 0, -1) - model.shifts()[0, -1], 0.0)

    def energies_of(states):
        apart = states[:, 0] - states[:, 1]
        r = np.linalg.norm(apart - model.box * np.rint(apart / model.box), axis=1)
        return table[np.minimum(r / model.cutoffs.max() * len(grid), len(grid)).astype(int)]

    return _by_rejection(
        lambda n: rng.random((n // 10, 2, model.dim)) * model.box, energies_of, temperature, count, rng
    )


def exact_draws(call, temperature, count, rng):
    """Up to `count` states for the arguments of `sample`, as `starts` takes them."""
    target, start = call["target"], call.get("start")
    if isinstance(target, models.Spins):
        return _spins(target, temperature, count, rng)
    if isinstance(target, models.Particles):
        return _pair(target, temperature, count, rng)
    if isinstance(target, models.Finite):
        return _among(np.arange(target.size), target.energies, temperature, count, rng)
    if (values := getattr(call.get("move"), "values", None)) is not None:
        states = functions.listed_states(len(start), values)
        return _among(states, np.array([target(state) for state in states]), temperature, count, rng)
    if target in (functions.wells, functions.wells_in_rows):
        return _wells(start.size, temperature, count, rng).reshape(count, *start.shape)
    if target is functions.gaussian:
        return rng.multivariate_normal(np.zeros(3), temperature * np.linalg.inv(functions.PRECISION), count)
    if target is functions.slope:
        return rng.exponential([temperature, temperature / 2], (count, 2))
    states = (
        np.arange(80) if target is custom.poisson else np.array(list(itertools.product([-1, 1], repeat=8)))
    )
    drawn = _among(states, np.array([target(state) for state in states]), temperature, count, rng)
    return [(spins, [spins.sum()]) for spins in drawn] if isinstance(start, tuple) else drawn

"""Exact averages by quadrature, enumeration and transfer matrices. None of it calls fastmh."""

import itertools

import numpy as np


def nodes(low, high, panels=200):
    """The points and weights of Gauss's rule of order 8, on equal panels."""
    points, weights = np.polynomial.legendre.leggauss(8)
    width = (high - low) / panels
    x = low + width * (np.arange(panels)[:, None] + (points + 1) / 2)
    return x.ravel(), np.tile(weights * width / 2, panels)


def average(values, energies, temperature=1.0, measure=1.0):
    weights = measure * np.exp(-(energies - np.min(energies)) / temperature)
    return float(np.sum(weights * values) / np.sum(weights))


def heat_capacity(energies, temperature):
    return (
        average((energies - average(energies, energies, temperature)) ** 2, energies, temperature)
        / temperature**2
    )


def on_line(f, energy, low, high, temperature=1.0, power=0):
    """The mean of f(x). For a radius, `power` is the dimension less 1."""
    x, weights = nodes(low, high)
    return average(f(x), energy(x), temperature, weights * x**power)


def on_square(f, energy, low, high, temperature=1.0):
    """The mean of f(x, y)."""
    x, weights = nodes(low, high, 40)
    return average(f(x[:, None], x), energy(x[:, None], x), temperature, np.outer(weights, weights))


def all_states(values, size):
    """An array (state, site)."""
    return np.array(values, np.int8)[np.indices((len(values),) * size, np.int8).reshape(size, -1).T]


def torus_log_z(values, width, length, temperature, bond, site):
    """ln Z of a periodic square lattice, from the transfer matrix between its rows."""
    rows = np.array(list(itertools.product(values, repeat=width)), float)
    within = np.sum(bond(rows, np.roll(rows, 1, axis=1)) + site(rows), axis=1)
    energies = np.sum(bond(rows[:, None], rows), axis=2) + (within[:, None] + within) / 2
    eigenvalues = np.linalg.eigvalsh(np.exp(-energies / temperature))
    return length * np.log(eigenvalues[-1]) + np.log(np.sum((eigenvalues / eigenvalues[-1]) ** length))


def ising_log_z(side, temperature, h=0.0):
    return torus_log_z([-1, 1], side, side, temperature, lambda a, b: -a * b, lambda s: -h * s)


def slope(f, x, step=1e-5):
    return float(f(x + step) - f(x - step)) / (2 * step)


def curvature(f, x, step=1e-4):
    return float(f(x + step) - 2 * f(x) + f(x - step)) / step**2


def thermal(log_z, temperature, sites):
    """The energy and the specific heat, from ln Z as a function of the temperature."""
    beta = 1 / temperature
    return {
        "energy": -slope(lambda b: log_z(1 / b), beta),
        "specific_heat": beta**2 * curvature(lambda b: log_z(1 / b), beta) / sites,
    }

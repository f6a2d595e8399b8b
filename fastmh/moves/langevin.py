"""The Metropolis-adjusted Langevin algorithm."""

from fastmh.moves.hamiltonian import Hamiltonian


class Langevin(Hamiltonian):
    """`Hamiltonian` with a single leapfrog step: the Metropolis-adjusted Langevin algorithm."""

    _most_leapfrog_steps = 1

"""Ising spins on a periodic hypercubic lattice, at one bit each."""

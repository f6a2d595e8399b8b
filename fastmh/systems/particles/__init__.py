"""Particles in a periodic box: finding neighbours, summing the pair potential, and measuring."""

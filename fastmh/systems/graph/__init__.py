"""Two-valued spins on any graph, at one byte each, with the local field at every site."""

"""The states of any spin model on any lattice."""

"""How often the default call says "converged", and how often it is then right."""

"""Fast Metropolis-Hastings sampling of exp(-E/T)."""

from fastmh import exact, lattices, models, moves, observables
from fastmh.annealing import anneal
from fastmh.checking import check
from fastmh.errors import ConvergenceWarning, EnergyError, Interrupted, SlowPathWarning, WorkerError
from fastmh.results.annealed import Annealed
from fastmh.results.estimates import Estimate, estimate
from fastmh.results.loading import load
from fastmh.results.result import Result
from fastmh.sampling import sample
from fastmh.targets import forbid_nan, from_density, from_log_density
from fastmh.temperatures import Tempering

__all__ = [
    "Annealed",
    "ConvergenceWarning",
    "EnergyError",
    "Estimate",
    "Interrupted",
    "Result",
    "SlowPathWarning",
    "Tempering",
    "WorkerError",
    "anneal",
    "check",
    "estimate",
    "exact",
    "forbid_nan",
    "from_density",
    "from_log_density",
    "lattices",
    "load",
    "models",
    "moves",
    "observables",
    "sample",
]

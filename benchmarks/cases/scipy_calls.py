"""Functions that call SciPy: a random walk through `sample`, against only calling them in Python."""

import numpy as np
from scipy import integrate, interpolate, sparse, special, stats
from scipy.spatial.distance import pdist

from benchmarks.cases.functions import ours
from benchmarks.harness import Race

RNG = np.random.default_rng(0)
TIMES, LONG = np.linspace(0, 2, 200), np.linspace(-9, 9, 2000)
DATA, COUNTS, PRIOR = RNG.normal(size=200), RNG.poisson(3, 200), stats.gamma(3, scale=2)
NORMAL = stats.multivariate_normal(np.zeros(20), np.eye(20) + 0.5)
LAPLACIAN = sparse.diags_array([-1.0, 2.1, -1.0], offsets=[-1, 0, 1], shape=(1000, 1000), format="csr")
SPLINE, SITES = interpolate.CubicSpline(LONG, np.cos(LONG)), RNG.normal(size=(60, 3))


def distances(x):
    lengths = [
        integrate.quad(lambda z: 1 / np.sqrt(1 + x[0] ** 2 * (1 + z) ** 3), 0, end)[0] for end in TIMES[:20]
    ]
    return x @ x + sum(lengths)


# Each has a function, the size of its state, and how many steps a chain takes.
CASES = {
    "scalar priors": (lambda x: -stats.norm.logpdf(x[0], 1, 2) - PRIOR.logpdf(np.exp(x[1])), 2, 400_000),
    "t, 200 points": (
        lambda x: x @ x - stats.t.logpdf(DATA, 3 + x[2] ** 2, x[0], np.exp(x[1])).sum(),
        3,
        10_000,
    ),
    "normal, 200 points": (lambda x: -stats.norm.logpdf(DATA, x[0] * TIMES, np.exp(x[1])).sum(), 2, 40_000),
    "Poisson, 200 points": (
        lambda x: -stats.poisson.logpmf(COUNTS, np.exp(x[0] + x[1] * TIMES)).sum(),
        2,
        10_000,
    ),
    "negative binomial, 200 points": (
        lambda x: x @ x - stats.nbinom.logpmf(COUNTS, np.exp(x[0]), special.expit(x[1] * TIMES)).sum(),
        2,
        2_000,
    ),
    "probit, 200 points": (lambda x: -special.log_ndtr(x[0] * DATA + x[1]).sum() + x @ x, 2, 2_000),
    "Bessel, 200 points": (lambda x: x @ x + special.j0(x[0] * TIMES).sum(), 1, 2_000),
    "multivariate normal, d = 20": (lambda x: -NORMAL.logpdf(x), 20, 40_000),
    "logsumexp": (lambda x: x @ x - special.logsumexp(x[0] * DATA), 1, 10_000),
    "pdist, 60 points": (lambda x: x @ x + np.sum(1 / (1 + pdist(SITES + x.reshape(60, 3)))), 180, 2_000),
    "sparse, d = 1000": (lambda x: x @ (LAPLACIAN @ x), 1000, 2_000),
    "spline of 2000 knots, 200 points": (lambda x: x @ x + SPLINE(TIMES * x[0]).sum(), 1, 2_000),
    "np.interp, 200 points": (
        lambda x: x @ x + np.interp(TIMES, LONG[::40], np.sin(x[0] * LONG[::40])).sum(),
        1,
        10_000,
    ),
    "quad, 20 integrals": (distances, 1, 2_000),
}


def in_python(energy, size):
    def run():
        for x in np.random.default_rng(0).normal(0, 0.1, (500, size)):
            energy(x)
        return 500

    return lambda: run


RACES = [
    Race(name, "calls in Python", ours(energy, size, steps), in_python(energy, size), 1)
    for name, (energy, size, steps) in CASES.items()
]

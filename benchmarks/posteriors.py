"""Typical posteriors that run as Python, and the samplers that their authors would have used.

`python -m benchmarks.posteriors` prints the calls of the function for each effective sample. Those of fastmh
include its scouts, its warm-up and the rounds that it discards. The peers are tuned and burnt in for free.
"""

import functools
import warnings

import numpy as np

import fastmh
from benchmarks.tables import rewrite

RNG = np.random.default_rng(0)
TIMES = np.linspace(0.1, 5, 50)


def line():
    """The first example of emcee's manual: a line, and the logarithm of a scatter that is not known."""
    t, errors = 2 * TIMES + 3, 0.1 + 0.5 * RNG.random(50)
    y = (4.3 - t) * (1 + 0.5 * RNG.normal(size=50)) + errors * RNG.normal(size=50)

    def energy(p):
        if not (-5 < p[0] < 0.5 and 0 < p[1] < 10 and -10 < p[2] < 1):
            return np.inf
        model = p[0] * t + p[1]
        variance = errors**2 + model**2 * np.exp(2 * p[2])
        return 0.5 * np.sum((y - model) ** 2 / variance + np.log(variance))

    return energy, np.array([-1.0, 4.0, -0.5])


def decay():
    y = 2 * np.exp(-0.5 * TIMES) + 0.5 + 0.15 * RNG.normal(size=50)

    def energy(p):
        return 0.5 * np.sum((y - p[0] * np.exp(-np.exp(p[1]) * TIMES) - p[2]) ** 2) / 0.15**2 + p @ p / 18

    return energy, np.array([1.5, 0.0, 0.0])


def peak():
    """A spectral line on a power law, with unknown noise."""

    def model(p):
        return p[0] / (1 + ((TIMES - p[1]) / np.exp(p[2])) ** 2) + p[3] * (1 + TIMES) ** p[4]

    y = model([2.0, 2.0, -0.7, 3.0, -0.8]) + 0.2 * RNG.normal(size=50)

    guess = np.array([1.5, 2.1, -0.5, 2.5, -1.0, -1.0])

    def energy(p):
        prior = 0.5 * np.sum((p - guess) ** 2)
        return 0.5 * np.sum((y - model(p)) ** 2) * np.exp(-2 * p[5]) + 50 * p[5] + prior

    return energy, guess


def logistic(size):
    design = RNG.normal(size=(300, size)) + 1.5 * RNG.normal(size=(300, 1))
    design = design @ np.linalg.cholesky(0.8 ** np.abs(np.subtract.outer(*[np.arange(size)] * 2))).T
    successes = RNG.logistic(size=300) < design @ RNG.normal(0, 0.3, size)

    def energy(p):
        score = design @ p
        return np.sum(np.logaddexp(0, score) - successes * score) + p @ p / 50

    return energy, np.zeros(size)


def twisted(size):
    """Three pairs of coordinates bend by 0.3 deviations at one deviation, and then all are mixed."""
    mixing = np.linalg.qr(RNG.normal(size=(size, size)))[0] * np.geomspace(0.3, 3, size)[:, None]

    def energy(p):
        z = mixing @ p
        z[3:6] -= 0.3 * (z[:3] ** 2 - 1)
        return z @ z / 2

    return energy, np.ones(size)


def uncompiled(energy):
    """No compiler knows `fromhex`."""
    return lambda p: float.fromhex(float(energy(p)).hex())


POSTERIORS = {
    name: (uncompiled(energy), start)
    for name, (energy, start) in {
        "correlated, d = 3": line(),
        "curved, d = 3": decay(),
        "correlated, d = 6": logistic(6),
        "curved, d = 6": peak(),
        "correlated, d = 15": logistic(15),
        "curved, d = 15": twisted(15),
    }.items()
}


def least_ess(states):
    """Of (chain, draw, coordinate)."""
    return min(float(fastmh.estimate(states[..., i]).ess) for i in range(states.shape[2]))


def by_default(energy, start, rng=1, **options):
    with warnings.catch_warnings(action="ignore", category=fastmh.SlowPathWarning):
        return fastmh.sample(energy, start, rng=rng, **options).states


@functools.cache
def settled(name):
    """Draws from the posterior, for the peers to start at and be tuned on."""
    energy, start = POSTERIORS[name]
    walk = fastmh.moves.RandomWalk()
    states = by_default(energy, start, move=walk, draws=2500, thin=1 + start.size // 2, threads=1)
    return np.random.default_rng(0).permutation(states.reshape(-1, start.size))


def loop(energy, x, factor, steps):
    rng, states, now = np.random.default_rng(1), np.empty((steps, x.size)), energy(x)
    for step in range(steps):
        y = x + factor @ rng.normal(size=x.size)
        proposed = energy(y)
        if np.log(rng.random()) < now - proposed:
            x, now = y, proposed
        states[step] = x
    return states[None]


def tuned_loop(name, covariance):
    """A run of so many calls. Its steps have the posterior's covariance, or only its deviations."""
    (energy, start), draws = POSTERIORS[name], settled(name)
    factor = np.linalg.cholesky(np.cov(draws.T)) if covariance else np.diag(draws.std(0))
    factor *= 2.38 / np.sqrt(start.size)
    for _ in range(8):
        accepted = np.mean(np.diff(loop(energy, draws[0], factor, 2000)[0, :, 0]) != 0)
        factor *= np.sqrt((accepted + 0.01) / (0.244 + 0.206 / start.size))
    return lambda calls: loop(energy, draws[0], factor, calls)


def ensemble(name):
    import emcee

    (energy, start), walkers = POSTERIORS[name], settled(name)[:32]

    def run(calls):
        sampler = emcee.EnsembleSampler(len(walkers), start.size, lambda p: -energy(p))
        sampler.random_state = np.random.RandomState(1).get_state()
        sampler.run_mcmc(walkers, calls // len(walkers))
        return sampler.get_chain().swapaxes(0, 1)

    return run


PEERS = {
    "emcee": ensemble,
    "loop, tuned steps": functools.partial(tuned_loop, covariance=False),
    "loop, exact covariance": functools.partial(tuned_loop, covariance=True),
}


def our_calls(name, seed):
    (energy, start), calls = POSTERIORS[name], []

    def counted(p):
        calls.append(None)
        return energy(p)

    ess = least_ess(by_default(counted, start, seed))
    return len(calls) / ess


if __name__ == "__main__":
    lines = [f"| Posterior | fastmh, median of 5 seeds | worst | {' | '.join(PEERS)} |", "|---|" + "--:|" * 5]
    for name, (_, start) in POSTERIORS.items():
        ours, calls = [our_calls(name, seed) for seed in range(5)], 100_000 + 30_000 * start.size
        row = [np.median(ours), max(ours), *(calls / least_ess(peer(name)(calls)) for peer in PEERS.values())]
        lines.append(f"| {name} | {' | '.join(f'{each:,.0f}' for each in row)} |")
        print(lines[-1], flush=True)
    rewrite({"calls": "\n".join(lines) + "\n"})

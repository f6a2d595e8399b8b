"""Effective samples per CPU second, the least over coordinates, from the default calls with their warm-up.

The peer is WALNUTS on a gradient that is written by hand and compiled beforehand by numba. It makes all
of its 1000 draws per chain: left to stop early, it spends most of its time on warm-up.
"""

import functools
import itertools
import time

import numba
import numpy as np
import pytest

import fastmh
from benchmarks.harness import Race

JITTER = 1e-4


def wells(size):
    def energy(x):
        return np.sum((x**2 - 1) ** 2) + 0.5 * np.sum(np.diff(x) ** 2)

    def with_gradient(x, gradient):
        total = 0.0
        for i in range(size):
            total += (x[i] ** 2 - 1) ** 2
            gradient[i] = 4 * x[i] * (x[i] ** 2 - 1)
        for i in range(size - 1):
            gap = x[i + 1] - x[i]
            total += 0.5 * gap**2
            gradient[i] -= gap
            gradient[i + 1] += gap
        return total

    return size, energy, with_gradient, ()


def regression(points, size, logistic):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(points, size))
    outcome = design @ rng.normal(0, 2 / np.sqrt(size), size) + rng.logistic(size=points)
    outcome = 1.0 * (outcome > 0) if logistic else outcome

    def linear(beta):
        return np.sum((outcome - design @ beta) ** 2) / 6 + beta @ beta / 2

    def logit(beta):
        score = design @ beta
        return np.sum(np.logaddexp(0, score) - outcome * score) + beta @ beta / 2

    def with_gradient(beta, gradient, design, outcome):
        score, total = design @ beta, beta @ beta / 2
        for i in range(points):
            if logistic:
                small = np.exp(-abs(score[i]))
                total += max(score[i], 0) + np.log1p(small) - outcome[i] * score[i]
                score[i] = (1 if score[i] > 0 else small) / (1 + small) - outcome[i]
            else:
                total += (score[i] - outcome[i]) ** 2 / 6
                score[i] = (score[i] - outcome[i]) / 3
        gradient[:] = score @ design + beta
        return total

    return size, logit if logistic else linear, with_gradient, (design, outcome)


def latent_process(points):
    """Counts whose log rate is a Gaussian process. The state is its log size and length, and white noise."""
    rng = np.random.default_rng(0)
    places = np.sort(rng.uniform(0, 10, points))
    squares, counts = np.subtract.outer(places, places) ** 2, 1.0 * rng.poisson(np.exp(0.5 + np.sin(places)))

    def energy(x):
        kernel = np.exp(2 * x[0] - squares / (2 * np.exp(2 * x[1]))) + JITTER * np.eye(points)
        rate = np.linalg.cholesky(kernel) @ x[2:]
        return np.sum(np.exp(rate) - counts * rate) + x[2:] @ x[2:] / 2 + 2 * (x[0] ** 2 + x[1] ** 2)

    def with_gradient(x, gradient, squares, counts):
        kernel, noise, shortness = np.empty((points, points)), x[2:], np.exp(-2 * x[1])
        for i in range(points):
            for j in range(i + 1):
                kernel[i, j] = kernel[j, i] = np.exp(2 * x[0] - squares[i, j] * shortness / 2)
        try:
            root = np.linalg.cholesky(kernel + JITTER * np.eye(points))
        except Exception:
            return np.inf
        rate = root @ noise
        pulled = (np.exp(rate) - counts) @ root
        # The energy's slope in the kernel is inv(root).T @ lower @ inv(root) (Murray, arXiv:1602.07527).
        lower = np.tril(np.outer(pulled, noise)) - np.diag(pulled * noise / 2)
        inverse = np.linalg.inv(root)
        slopes = (inverse.T @ lower @ inverse) * kernel
        gradient[0] = 2 * slopes.sum() + 4 * x[0]
        gradient[1] = (slopes * squares).sum() * shortness + 4 * x[1]
        gradient[2:] = pulled + noise
        return np.sum(np.exp(rate) - counts * rate) + noise @ noise / 2 + 2 * (x[0] ** 2 + x[1] ** 2)

    return points + 2, energy, with_gradient, (squares, counts)


def timed(sample):
    seeds = itertools.count(1)

    def run():
        started = time.process_time()
        states = sample(next(seeds))
        seconds = time.process_time() - started
        return fastmh.estimate(states).ess.min(), seconds

    return run


def ours(problem, **options):
    size, energy, _, _ = problem()

    def sample(seed):
        result = fastmh.sample(energy, np.zeros(size), threads=1, rng=seed, **options)
        assert result.converged
        return result.states

    return timed(sample)


def walnuts(problem):
    walnutpie = pytest.importorskip("walnutpie")
    size, _, with_gradient, data = problem()
    compiled, doubles = (
        numba.njit(with_gradient, fastmath={"reassoc", "contract"}),
        numba.types.CPointer(numba.float64),
    )
    # numba would copy large arrays into the code, so they go by address.
    first, second = [(each.ctypes.data, each.shape) for each in data] or [None, None]

    @numba.extending.intrinsic
    def pointer(context, address):
        return doubles(address), lambda context, builder, signature, args: builder.inttoptr(
            args[0], context.get_value_type(doubles)
        )

    def without_data(x, gradient):
        return compiled(x, gradient)

    def with_data(x, gradient):
        return compiled(
            x,
            gradient,
            numba.carray(pointer(first[0]), first[1]),
            numba.carray(pointer(second[0]), second[1]),
        )

    evaluate = numba.njit(with_data if data else without_data)

    @numba.cfunc(numba.intc(numba.size_t, doubles, doubles, doubles, numba.types.voidptr))
    def log_density(count, state, slopes, value, _):
        gradient = numba.carray(slopes, size)
        value[0] = -evaluate(numba.carray(state, size), gradient)
        gradient *= -1
        if not np.isfinite(value[0] + gradient.sum()):
            value[0], gradient[:] = -1e300, 0.0
        return 0

    def sample(seed, alive=data):
        options = {"init_radius": 0.1, "min_sampling_iter": 1000, "seed": seed}
        return np.array(walnutpie.walnuts_pyfunc(log_density, num_params=size, **options))

    return timed(sample)


def gauge_action(a):
    planes = itertools.combinations(range(4), 2)
    return -sum(np.sum(np.cos(a[m] + np.roll(a[n], -1, m) - np.roll(a[m], -1, n) - a[n])) for m, n in planes)


def link_updates(side):
    def run():
        start, move = np.zeros((4, *[side] * 4)), fastmh.moves.SingleSite()
        options = {"draws": 8, "thin": 2**19 // start.size, "warmup": 0, "keep_states": False}
        result = fastmh.sample(gauge_action, start, move=move, chains=1, threads=1, rng=1, **options)
        return result.info["proposals"], result.info["sampling_seconds"]

    return lambda: run


PROBLEMS = {
    "wells, d = 10": (None, wells, 10),
    "wells, d = 100": (None, wells, 100),
    "logistic regression, 400 x 12": (5, regression, 400, 12, True),
    "linear regression, 400 x 12": (5, regression, 400, 12, False),
    "logistic regression, 4,000 x 80": (3, regression, 4000, 80, True),
    "linear regression, 4,000 x 80": (3, regression, 4000, 80, False),
    "logistic regression, 50,000 x 8": (3, regression, 50_000, 8, True),
    "linear regression, 50,000 x 8": (3, regression, 50_000, 8, False),
    **{f"latent Gaussian process, {points} points": (2, latent_process, points) for points in (10, 30, 100)},
}


def race(name, goal, *problem, **options):
    made = functools.partial(*problem)
    sides = functools.partial(ours, made, **options), functools.partial(walnuts, made)
    return Race(f"{name}, WALNUTS", "walnutpie", *sides, goal, "ESS", 2)


RACES = [
    *(race(name, *row) for name, row in PROBLEMS.items()),
    # The default call on wells is over in tens of milliseconds, most of them Python's.
    race("wells, d = 10, min_ess = 20,000", 28, wells, 10, min_ess=20_000),
    race("wells, d = 100, min_ess = 20,000", 16, wells, 100, min_ess=20_000),
    Race("gauge action, 16^4", "4^4", link_updates(16), link_updates(4), 0.9, "updates"),
]

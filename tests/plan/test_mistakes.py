"""emcee's habits: blobs, NaN, a start with a row for each walker, and a log density as the target."""

import functools

import numpy as np
import pytest

import fastmh
from fastmh import from_log_density

pytestmark = [
    pytest.mark.filterwarnings("ignore::fastmh.ConvergenceWarning"),
    pytest.mark.filterwarnings("error::fastmh.SlowPathWarning"),
]
SHORT = {"draws": 100, "warmup": 64, "threads": 1, "rng": 1}
TABLE = np.zeros(4)


def log_prior(x):
    return 0.0 if x[0] > 0 else -np.inf


def bare(x, width):
    prior = log_prior(x)
    if not np.isfinite(prior):
        return -np.inf
    total = 0.0
    for _ in range(12):
        for each in x:
            if each * (_ + 1) > 1:
                total += each**2
            else:
                total += each * each
    return prior - total / 24 / width, x[0], x[1]


def with_none(x, width):
    return (-x @ x / 2 / width, x) if x[0] > 0 else (-np.inf, None)


def indexed(x, width):
    if x[0] <= 0:
        return -np.inf
    result = TABLE[int(x[0]) % 4] - x @ x / 2 / width, x[0], x[1:]
    return result


class Posterior:
    def __call__(self, x, width):
        if x[0] <= 0:
            return -np.inf, None, None
        return TABLE[int(x[0]) % 4] - x @ x / 2 / width, x[0], x[1]


@pytest.mark.parametrize(
    ("function", "route"),
    [
        (bare, "recorded"),
        (with_none, "recorded"),
        (functools.partial(indexed), "numba"),
        (Posterior(), "numba"),
    ],
)
def test_blobs_are_those_of_the_draws(function, route):
    result = fastmh.sample(from_log_density(function), [1.0, 0.0], args=(2.0,), **SHORT)
    assert result.info["route"] == route
    assert np.array_equal(result["blobs"], result.states)
    assert np.allclose(result.energy, np.sum(result.states**2, axis=-1) / 4)
    assert result.states[..., 0].min() > 0


def test_blobs_with_dicts_stores_and_annealing(tmp_path):
    def energy(p):
        return p["x"] ** 2, 3 * p["x"]

    fastmh.sample(energy, {"x": 1.0}, temperature=fastmh.Tempering([1, 2]), store=tmp_path, **SHORT).extend(9)
    loaded = fastmh.load(tmp_path)
    assert np.allclose(loaded["blobs"], 3 * loaded["x"])
    assert fastmh.anneal(energy, {"x": 1.0}, threads=1, rng=1).best_energy < 1e-6
    with pytest.raises(ValueError, match="'blobs' is recorded already"):
        fastmh.sample(energy, {"x": 1.0}, observables={"blobs": len})
    with pytest.raises(ValueError, match="blobs must be real numbers"):
        fastmh.sample(lambda x: (x**2, "fine"), 1.0)


def test_python_is_not_asked_again_for_the_blobs_of_a_chain_at_rest():
    calls = []

    def energy(x):
        calls.append(x)
        return x * x, 2 * x

    options = SHORT | {"draws": 500, "warmup": 0, "move": fastmh.moves.RandomWalk(10.0)}
    with pytest.warns(fastmh.SlowPathWarning):
        result = fastmh.sample(energy, 0.0, temperature=fastmh.Tempering([1, 2]), **options)
    assert np.array_equal(result["blobs"], 2 * result.states)
    assert len(calls) < 1.4 * result.info["proposals"]


def gamma(x):
    return x - np.log(x)


def test_forbid_nan():
    with pytest.raises(fastmh.EnergyError, match="forbid_nan"):
        fastmh.sample(gamma, 1.0, threads=1, rng=1)
    for target in (fastmh.forbid_nan(gamma), from_log_density(fastmh.forbid_nan(lambda x: (-gamma(x), x)))):
        result = fastmh.sample(target, 1.0, min_ess=4000, threads=1, rng=1)
        found = result.estimate("states")
        assert result.info["route"] == "recorded"
        assert abs(found.value - 2) < 4 * found.error < 0.1


def test_forbid_nan_keeps_the_gradient_and_other_errors():
    result = fastmh.sample(fastmh.forbid_nan(lambda x: np.sum(gamma(x))), np.ones(8), **SHORT)
    assert "Hamiltonian" in [move["name"] for move in result.info["moves"]]
    with pytest.raises(fastmh.EnergyError, match="-inf"):
        fastmh.sample(fastmh.forbid_nan(lambda x: x**2 if x < 1 else -np.inf), 0.0, **SHORT)


def log_prob(theta):
    a, b, c = theta
    return -(a**2 + b**2 + c**2) / 2


@pytest.mark.parametrize("function", [log_prob, lambda x: -(x[0] ** 2), lambda x: (log_prob(x), 1.0)])
@pytest.mark.parametrize("bounds", [None, [(-5, 5)] * 3])
def test_walkers_as_the_start(function, bounds):
    with pytest.raises(ValueError, match="starts=p0"):
        fastmh.sample(from_log_density(function), np.zeros((32, 3)), bounds=bounds)


def test_a_log_density_as_an_energy():
    for function in (log_prob, lambda x: log_prior(x) + log_prob(x)):
        with pytest.raises(ValueError, match="from_log_density"):
            fastmh.sample(function, np.full(3, 0.1), threads=1, rng=1)
    with pytest.warns(UserWarning, match=r"from_log_density\(log_prob\)"):
        fastmh.sample(log_prob, np.zeros(3), bounds=(-1, 1), **SHORT)


@pytest.mark.filterwarnings("error:.*looks like a log density")
def test_an_energy_with_a_misleading_name_is_left_alone():
    def log_likelihood(x):
        return x @ x

    assert fastmh.sample(log_likelihood, np.zeros(3), bounds=(-1, 1), **SHORT).finished

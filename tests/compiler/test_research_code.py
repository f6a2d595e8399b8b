"""Functions as researchers write them: never stale, never unchecked, and right from a poor start."""

import json
import math
import traceback
from pathlib import Path

import numba
import numpy as np
import pytest
import scipy.stats

import fastmh
from fastmh import moves
from tests.harness import assert_agrees

POSTERIORS = Path(__file__).parents[3] / "shared" / "reference" / "posteriordb"
CENTRE, SHIFT, SIZE = 0.0, np.zeros(1), 1
QUICK = {"draws": 20, "warmup": 20, "rng": 1}


def recordable(x):
    return (x[0] - CENTRE - SHIFT[0] - SIZE) ** 2


@numba.njit
def helper(u):
    return (u - CENTRE - SHIFT[0] - SIZE) ** 2


def unrecordable(x):
    return helper(x[int(x[0]) % 1])


def uncompilable(x):
    return helper(float(repr(float(x[0]))))


@pytest.mark.parametrize(
    ("energy", "route"), [(recordable, "recorded"), (unrecordable, "numba"), (uncompilable, "python")]
)
@pytest.mark.filterwarnings("ignore::fastmh.SlowPathWarning")
def test_changed_globals_and_arrays_are_seen(energy, route, monkeypatch):
    helper(0.0)
    monkeypatch.setitem(globals(), "SHIFT", np.zeros(1))
    for centre, shift, size in [(0.0, 0, 1), (3.0, 0, 1), (3.0, 5, 1), (3.0, 5, 2), (0.0, 0, 1)]:
        monkeypatch.setitem(globals(), "CENTRE", centre)
        monkeypatch.setitem(globals(), "SIZE", size)
        SHIFT[0] = shift
        result = fastmh.sample(energy, [0.0], **QUICK)
        assert result.info["route"] == route
        np.testing.assert_allclose(
            result.energy, (result.states[..., 0] - centre - shift - size) ** 2, atol=1e-12
        )


def test_data_that_decides_a_branch_is_seen():
    def energy(x, power, flags):
        return abs(x) ** power + (x if flags[0] > 0 else -x) / 2

    for power, flag in [(2.0, 1.0), (4.0, 1.0), (2.0, -1.0), (2.0, 1.0)]:
        result = fastmh.sample(energy, 0.0, args=(power, np.array([flag])), **QUICK)
        assert result.info["route"] == "recorded"
        np.testing.assert_allclose(result.energy, abs(result.states) ** power + flag * result.states / 2)


def test_new_data_needs_no_compiling():
    rng = np.random.default_rng(0)
    for energy in (lambda x, y: np.sum((y - x) ** 2), lambda x, y: (x - y[int(x) % y.size]) ** 2):
        fastmh.sample(energy, 0.0, args=(rng.normal(size=300),), **QUICK)
        assert (
            fastmh.sample(energy, 0.0, args=(rng.normal(size=300),), temperature=2, **QUICK).info[
                "compile_seconds"
            ]
            == 0
        )


def looks_up(x, table):
    return table[int(abs(x))]


def raises(x):
    if x > 2:
        raise KeyError(f"too far: {x}")
    return x * x / 8


def takes_a_root(x):
    return math.sqrt(x + 2)


@pytest.mark.parametrize(
    ("energy", "args", "error"),
    [(looks_up, (np.zeros(3),), IndexError), (raises, (), KeyError), (takes_a_root, (), ValueError)],
)
@pytest.mark.filterwarnings("ignore::fastmh.SlowPathWarning")
def test_exceptions_arrive_with_the_users_traceback(energy, args, error):
    with pytest.raises(error) as caught:
        fastmh.sample(energy, 0.0, args=args, draws=10_000, move=moves.RandomWalk(1.0), rng=1)
    assert caught.type is error
    assert traceback.extract_tb(caught.tb)[-1].name == energy.__name__


@pytest.mark.parametrize("move", [None, moves.SingleSite()], ids=["default", "single"])
def test_what_happens_outside_the_bounds_does_not_matter(move):
    result = fastmh.sample(
        looks_up, 0.5, args=np.array([0.0, math.log(2)]), bounds=(0, 2 - 1e-9), move=move, rng=1
    )
    assert_agrees(result.estimate("states"), 5 / 6)


def test_an_unsupported_part_of_scipy_takes_the_python_route_with_one_warning():
    def energy(x):
        shifted = x - 1
        return -scipy.stats.gennorm.logpdf(shifted, 2)

    with pytest.warns(fastmh.SlowPathWarning) as caught:
        result = fastmh.sample(energy, 0.0, draws=1500, warmup=300, rng=1)
    (warning,) = (each for each in caught if each.category is fastmh.SlowPathWarning)
    assert "scipy.stats.gennorm.logpdf(shifted, 2)" in str(warning.message)
    assert warning.filename == __file__
    assert result.info["route"] == "python"
    assert_agrees(result.estimate("states"), 1.0, cap=0.05)


GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    "energy", [lambda x: x * x + np.random.normal(), lambda x: x * x + GENERATOR.normal()]
)
def test_noise_is_never_a_constant(energy):
    with pytest.warns(fastmh.SlowPathWarning, match="random numbers"):
        result = fastmh.sample(energy, 0.0, **QUICK)
    assert np.std(result.energy - result.states**2) > 0.1


def test_a_function_that_counts_its_calls_really_is_called():
    calls = [0]

    def energy(x):
        calls[0] += 1
        return x * x

    with pytest.warns(fastmh.SlowPathWarning):
        fastmh.sample(energy, 0.0, chains=3, move=moves.RandomWalk(1), **QUICK)
    # One call checks the start, and six guess the width, against which a runaway chain is told.
    assert calls[0] == 7 + 3 * 41


def published(name):
    if not POSTERIORS.exists():
        pytest.skip("needs the posteriordb data")
    return json.loads((POSTERIORS / f"{name}.data.json").read_text())


def test_kidiq_from_a_poor_start():
    def log_density(p, data):
        intercept, slope, sigma = p
        if sigma <= 0:
            return -np.inf
        residuals = np.array(data["kid_score"]) - intercept - slope * np.array(data["mom_iq"])
        return (
            -np.sum(residuals**2) / (2 * sigma**2) - data["N"] * np.log(sigma) - np.log1p((sigma / 2.5) ** 2)
        )

    result = fastmh.sample(
        fastmh.from_log_density(log_density), [0, 0, 1], args=published("kidiq-kidscore_momiq"), rng=1
    )
    means, deviations = np.array([25.79978, 0.609975, 18.27747]), np.array([5.92452, 0.058591, 0.62271])
    assert result.converged
    assert_agrees(fastmh.estimate((result.states - means) / deviations), 0.0, cap=0.03)
    assert_agrees(fastmh.estimate(((result.states - means) / deviations) ** 2), 1.0, cap=0.04)


# From posteriordb (stan-dev/posteriordb, BSD 3-clause), with their Monte Carlo errors.
GARCH_MEANS = np.array([5.050018, 1.470760, 0.567284, 0.293025])
GARCH_ERRORS = np.array([0.001235, 0.005681, 0.001280, 0.001254])


def garch(p, y):
    mu, alpha0, alpha1, beta1 = p
    if min(alpha0, alpha1, beta1) <= 0 or alpha1 + beta1 >= 1:
        return np.inf
    variance, total = 0.25, 0.0
    for t in range(len(y)):
        if t > 0:
            variance = alpha0 + alpha1 * (y[t - 1] - mu) ** 2 + beta1 * variance
        total += 0.5 * ((y[t] - mu) ** 2 / variance + math.log(variance))
    return total


@pytest.mark.parametrize("move", [None, moves.Hamiltonian()], ids=["default", "Hamiltonian"])
def test_garch_from_a_poor_start(move):
    result = fastmh.sample(garch, [0, 10, 0.05, 0.05], args=published("garch-garch11")["y"], move=move, rng=1)
    assert result.converged
    assert_agrees(result.estimate("states"), GARCH_MEANS, exact_error=GARCH_ERRORS)

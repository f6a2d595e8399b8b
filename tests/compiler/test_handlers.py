"""A `try` is compiled, and where it fires the result is what Python gives."""

import math

import numpy as np
import pytest
from scipy import integrate, interpolate, stats

import fastmh
from fastmh.compiler.compile import Compiled
from tests.compiler.routes import compile_by, values
from tests.harness import assert_agrees, assert_same_bits

START = np.array([0.5, 0.7])
STATES = np.array([START, [-1, 0.7], [0.5, 0], [800, 1], [0.5, -3], [2, 1], [1e200, 1e200], [0, 0.3]])
CURVE = interpolate.interp1d([0, 1.0], [1, 3.0])


def hidden_overflow(x):
    try:
        return 1 / (1 + math.exp(x[0]))
    except OverflowError:
        return 7.0


def root(value):
    return math.sqrt(value)


def two_handlers(x):
    total = 0.0
    try:
        root(x[1])
        total += min(5.0, 1 / float(x[1]))
    except ZeroDivisionError:
        total -= 1
    except:  # noqa: E722
        total -= 2
    else:
        total *= 3
    finally:
        total += x[0]
    return total


def in_a_loop(x):
    total = 0.0
    for value in x:
        if value < 1.5:
            try:
                total += max(-9.0, math.log(value))
            except ValueError:
                continue
    return total


def inside_an_arm(x):
    def term(value):
        if value < 1.5:
            try:
                return math.sqrt(value)
            except ValueError:
                return 4.0
        return 1.0

    return term(x[0]) + term(x[1])


def beyond_a_table(x):
    try:
        return 1.0 if CURVE(x[0]) > 1.5 else 2.0
    except ValueError:
        return 3.0


@pytest.mark.parametrize("route", ["recorded", "numba"])
@pytest.mark.parametrize(
    "function", [hidden_overflow, two_handlers, in_a_loop, inside_an_arm, beyond_a_table]
)
def test_python_decides_where_it_fires(function, route):
    found = values(compile_by(route, function, START), STATES)
    np.testing.assert_allclose(found, [function(x) for x in STATES], rtol=1e-13)


def checks_its_matrix(x):
    try:
        np.linalg.cholesky(np.array([[x[0], 0.1], [0.1, x[1]]]))
    except np.linalg.LinAlgError:
        return 9.0
    return x[0]


def check(value):
    if not value < 100:
        raise AssertionError(f"{value} is too large")
    if value == 0:
        raise KeyError(value)


def raises_itself(x):
    total = 0.0
    for value in x:
        try:
            check(value)
            total += value
        except (AssertionError, KeyError):
            total -= 1
    return total


def hears_from_numpy(x):
    try:
        with np.errstate(over="raise", invalid="raise"):
            return np.sum(np.tanh(np.sqrt(np.tile(x, 40)) * x[0] * x[1]) > 0.2)
    except FloatingPointError:
        return -1.0


@pytest.mark.parametrize("function", [checks_its_matrix, raises_itself, hears_from_numpy])
def test_what_only_the_recorder_can_watch(function):
    found = values(compile_by("recorded", function, START), STATES)
    np.testing.assert_allclose(found, [function(x) for x in STATES], rtol=1e-13)


def test_a_guard_that_never_fires_costs_no_call_to_python(monkeypatch):
    def energy(x):
        if x[0] > 100:
            raise ValueError(f"{x[0]:.1f} is too large")
        try:
            return sum(math.exp(value) - value + (math.log(value) if value > 100 else 0) for value in x)
        except Exception:
            return np.inf

    compiled, states = compile_by("recorded", energy, START), np.random.default_rng(0).normal(size=(8, 2))
    monkeypatch.setattr(compiled.user, "python", None)
    np.testing.assert_allclose(values(compiled, states), [energy(x) for x in states], rtol=1e-13)
    assert compiled.recorded.gradient is not None


def gamma(x):
    try:
        return x - math.log(x)
    except ValueError:
        return np.inf


def test_a_run_in_which_it_fires_often_is_right_on_any_threads():
    one, two = (fastmh.sample(gamma, 5.0, draws=2000, chains=16, threads=count, rng=1) for count in (1, 2))
    assert one.info["route"] == "recorded"
    assert_agrees(one.estimate("states"), 2.0)
    assert_same_bits(one, two)


def test_an_exception_that_is_not_caught_reaches_the_user():
    def energy(x):
        try:
            return x - math.log(x)
        except OverflowError:
            return np.inf

    with pytest.raises(ValueError, match="math domain error"):
        fastmh.sample(energy, 5.0, draws=2000, rng=1)


def asks_for_python(x):
    try:
        return x @ x
    except:
        raise


def catches_underflow(x):
    try:
        with np.errstate(all="raise"):
            return x @ x + np.exp(-1000 * x[0] ** 2)
    except FloatingPointError:
        return x @ x


@pytest.mark.parametrize(
    ("energy", "words"), [(asks_for_python, "except: raise"), (catches_underflow, "underflow")]
)
def test_what_stays_python(energy, words):
    with pytest.warns(fastmh.SlowPathWarning, match=words):
        fastmh.sample(energy, START, draws=8, warmup=8, rng=1)


@pytest.mark.parametrize("shaped", [np.diag, np.asarray])
def test_scipy_decides_whether_a_covariance_is_too_near_singular(shaped):
    def energy(x):
        try:
            return -stats.multivariate_normal.logpdf([0.1, 0.0], np.zeros(2), shaped(np.exp(x)))
        except Exception:
            return 7.0

    states = np.array([[0, -gap] for gap in (0, 10, 20, 22, 23, 25, 40, 900)], float)
    found = values(compile_by("recorded", energy, START), states)
    np.testing.assert_allclose(found, [energy(x) for x in states])
    assert np.sum(found == 7) == 4
    with pytest.warns(fastmh.errors.SlowPathWarning):
        assert Compiled("f", energy, (), [(START,)], 8, most_nodes=0).route == "python"


def test_trajectories_enter_the_states_where_a_handler_runs():
    def energy(x):
        try:
            root = math.sqrt(x[0])
        except ValueError:
            root = 0.0
        return x @ x / 2 + root

    result = fastmh.sample(energy, START, move=fastmh.moves.Hamiltonian(), rng=1)
    below = math.sqrt(math.pi / 2)
    above = integrate.quad(lambda t: math.exp(-t * t / 2 - math.sqrt(t)), 0, math.inf)[0]
    share = result.estimate(result.states[..., 0] < 0)
    assert abs(share.value - below / (below + above)) < 4 * share.error < 0.1


def test_what_a_helper_changes_before_a_raise_stays_in_that_arm():
    def cleared(y):
        y *= 0
        return 1.0

    def energy(x):
        y = 2 * x
        if x[0] > 1e300:
            code = cleared(y)
            raise ValueError(code)
        return np.sum(y)

    found = values(compile_by("recorded", energy, START), STATES)
    np.testing.assert_allclose(found, [energy(x) for x in STATES])

"""A `try` is compiled, and where it fires the result is what Python gives."""

import math

import numpy as np
import pytest
from scipy import interpolate

import fastmh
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


def beyond_a_table(x):
    try:
        return 1.0 if CURVE(x[0]) > 1.5 else 2.0
    except ValueError:
        return 3.0


@pytest.mark.parametrize("route", ["numba"])
@pytest.mark.parametrize("function", [hidden_overflow, two_handlers, in_a_loop, beyond_a_table])
def test_python_decides_where_it_fires(function, route):
    found = values(compile_by(route, function, START), STATES)
    np.testing.assert_allclose(found, [function(x) for x in STATES], rtol=1e-13)


def gamma(x):
    try:
        return x - math.log(x)
    except ValueError:
        return np.inf


def test_a_run_in_which_it_fires_often_is_right_on_any_threads():
    one, two = (fastmh.sample(gamma, 5.0, draws=2000, chains=16, threads=count, rng=1) for count in (1, 2))
    assert one.info["route"] != "python"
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

"""Comparing compiled functions with SciPy's values, and their gradients with differences."""

import warnings

import numpy as np

from tests.compiler.routes import compile_by, run_program, values

ROUTES = ["recorded", "numba"]


def in_batches(compiled, states):
    padded = np.resize(states, (-(-len(states) // 8), 8, *np.shape(states)[1:])).astype(float)
    return np.concatenate([values(compiled, batch) for batch in padded])[: len(states)]


def quietly(function, *arguments):
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return function(*arguments)


def assert_same(found, expected, states, rtol=1e-10, atol=1e-13):
    wrong = np.argwhere(~np.isclose(found, expected, rtol, atol, equal_nan=True))
    assert not len(wrong), [
        (at[1:], states[at[0]].tolist(), found[*at], expected[*at]) for at in wrong[:6].tolist()
    ]


def assert_like_python(route, function, states, **tolerances):
    states = np.array(states, float)
    compiled = compile_by(route, function, states[0])
    expected = np.array([quietly(function, state) for state in states])
    assert_same(in_batches(compiled, states), expected, states, **tolerances)
    return compiled


def assert_right_gradient(function, states, compiled=None):
    states = np.resize(np.array(states, float), (8, len(states[0])))
    compiled = compiled or compile_by("recorded", function, states[0])
    found = run_program(compiled, compiled.recorded.gradient, "gradient", states, states.shape[1:])
    steps = 1e-6 * np.eye(states.shape[1])
    expected = np.array([[function(x + h) - function(x - h) for h in steps] for x in states]) / 2e-6
    assert np.isfinite(expected).all()
    assert_same(found, expected, states, 1e-5, 1e-6)

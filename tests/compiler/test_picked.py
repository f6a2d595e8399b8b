"""Elements that a condition on the state picks are recorded, as long as they are only summed or put back."""

import numpy as np
import pytest

from fastmh.compiler.capture import Capture
from fastmh.compiler.reasons import Reason
from fastmh.compiler.trace import record
from tests.compiler.routes import compile_by, run_program, values


def fluid(x):
    gaps = x[:, None] - x
    gaps[gaps > 1.5] -= 3
    gaps[gaps < -1.5] += 3
    squares = np.sum(gaps**2, axis=-1)
    near = (squares > 0) & (squares < 2)
    inverse, weights = 1 / squares[near], np.zeros(squares.shape)
    inverse *= x[0, 0]
    weights[near] = np.log(squares[near])
    return np.sum(x[1, 1] * inverse - np.sqrt(inverse)) + squares[near].mean() + np.sum(weights**2)


@pytest.mark.parametrize("count", [4, 20])
def test_values_and_gradients_are_numpys(count):
    states = np.random.default_rng(0).uniform(0, 3, (8, count, 2))
    compiled = compile_by("recorded", fluid, states[0])
    np.testing.assert_allclose(values(compiled, states), [fluid(x) for x in states], rtol=1e-12)
    step = 1e-8 * np.random.default_rng(1).normal(size=(count, 2))
    gradients = run_program(compiled, compiled.recorded.gradient, "gradient", states, (count, 2))
    differences = [(fluid(x + step) - fluid(x - step)) / 2 for x in states]
    np.testing.assert_allclose(np.sum(gradients * step, (1, 2)), differences, rtol=1e-4)


@pytest.mark.parametrize(
    "function",
    [lambda x: len(x[x > 0]), lambda x: np.sum(x[x > 0] * x[x < 0]), lambda x: np.diff(x[x > 0]).sum()],
)
def test_what_depends_on_their_places_is_not_recorded(function):
    reason = record(Capture(function), [(4,)], 10_000)
    assert isinstance(reason, Reason)
    assert "which elements" in reason.what

"""Everyday NumPy that numba alone refuses or misreads."""

import itertools
import math

import numpy as np
import pytest

import fastmh
from fastmh.compiler.compile import Compiled
from tests.compiler.routes import compile_by, values

TURN = np.array([[0, -1], [1, 0]])


def idioms(x):
    x[[0, 2]] = x[[2, 0]]
    x -= x[0]
    x[1:] += x[:-1]
    rolled = np.roll(x, 1, 0) + 3 * np.roll(x, shift=-3, axis=-1) + 7 * np.roll(x, 1)
    return rolled @ TURN.T + 0.5 * (TURN @ x[1]) + x[2] @ x[1]


def test_they_compile_and_agree_with_numpy():
    start = np.array([[3, 1], [-4, 1], [5, 9]])
    move = fastmh.moves.Proposal(lambda x, rng: x + rng.integers(-1, 2, x.shape))
    result = fastmh.sample(lambda x: 0.0, start, move=move, observables={"y": idioms}, draws=5, rng=1)
    np.testing.assert_array_equal(result["y"][0], [idioms(x.copy()) for x in result.states[0]])


def parabola(t, a, b, c=0.5):
    return a * t**2 + b * t + c


def pythonic(x):
    first, *rest = x[0]
    if first > 100:
        raise ValueError(f"{first:.2f} is too large")
    with np.errstate(all="ignore"):
        total = sum(value**2 for value in rest) + parabola(first, *x[1])
    for i, j in itertools.combinations(range(3), 2):
        total += x[j, 0] * i
    del first
    return total


def lists_and_masks(x):
    y = np.array(x, dtype=float)
    y[y > 0.5] -= 1
    return np.array([y[0], y[2]]) + np.subtract.outer(y[1], [1.0, 2.0]) + np.sum([y[0, 0], 1])


@pytest.mark.parametrize("function", [pythonic, lists_and_masks])
def test_what_numba_alone_refuses(function):
    states = np.random.default_rng(0).normal(size=(8, 3, 2))
    found = values(compile_by("numba", function, states[0]), states)
    np.testing.assert_allclose(found, [function(x) for x in states], rtol=1e-13)


@np.errstate(all="ignore")
def test_everyday_functions_are_recorded():
    def function(x):
        rounded = np.round(5 * x, 0) + np.round(x, 2) + (100 * x).round(-1)
        rounded += np.select([x < -1, x < 0], [x, 2 * x], 3) + np.fmax(np.log(x), -9) + np.nansum(np.sqrt(x))
        return rounded + np.degrees(x) + np.heaviside(x, 0.5) + math.prod(x) + math.dist(x[:2], (1, x[2]))

    states = np.random.default_rng(0).normal(size=(8, 3))
    states[1, 1] = 0
    found = values(compile_by("recorded", function, states[0]), states)
    np.testing.assert_allclose(found, [function(x) for x in states], rtol=1e-13)


def test_scouts_get_out_of_an_iteration_that_never_ends():
    def energy(x):
        root, square = 2.0 + x * x, 2.0 + x * x
        while abs(root * root - square) > 1e-10:  # Rounding alone is larger than this, far out.
            root = (root + square / root) / 2
        return root

    assert fastmh.sample(energy, 0.1, rng=1).converged


def test_a_list_of_indices_is_checked():
    move = fastmh.moves.Proposal(lambda x, rng: x[[0, 1 if rng.random() < 0.999 else 9]])
    with pytest.raises(IndexError):
        fastmh.sample(lambda x: 0.0, [0, 1], move=move, draws=10_000, rng=1)


def test_a_mask_on_a_transposed_array_in_a_branch_that_the_start_does_not_take():
    def function(x):
        y = 2 * x.T
        if x[0, 0] > 1:
            y[y > 1] = 0
        return y.sum()

    states = np.random.default_rng(0).normal(size=(8, 3, 2)) + 1
    with pytest.warns(fastmh.errors.SlowPathWarning):
        compiled = Compiled("f", function, (), [(np.zeros((3, 2)),)], 8, most_nodes=0)
    np.testing.assert_allclose(values(compiled, states), [function(x) for x in states])

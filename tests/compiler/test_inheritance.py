"""Methods that call `super()`."""

import numpy as np
import pytest

import fastmh
from fastmh import moves
from tests.harness import assert_agrees


class Spring:
    stiffness = 2.0

    def __call__(self, x):
        return 0.5 * self.stiffness * np.sum(x**2)


class Doubled(Spring):
    def __call__(self, x, factor=2.0):
        return factor * super().__call__(x)


class Skipping(Doubled):
    def __call__(self, x):
        return super(Doubled, self).__call__(x)


def test_super_is_recorded():
    result = fastmh.sample(Doubled(), np.zeros(2), draws=4000, rng=1)
    assert result.info["route"] == "recorded"
    assert_agrees(result.estimate(np.asarray(result.states) ** 2), 0.25)


def test_super_is_compiled_by_numba():
    step = moves.Proposal(lambda k, rng: k + rng.integers(-1, 2, 1))
    result = fastmh.sample(Doubled(), np.zeros(1, int), move=step, draws=4000, rng=1)
    assert result.info["route"] == "numba"
    weights = np.exp(-2.0 * np.arange(-5, 6) ** 2)
    assert_agrees(result.estimate(result.energy == 0), 1 / weights.sum())


def test_super_with_arguments_keeps_its_meaning():
    with pytest.warns(fastmh.SlowPathWarning):
        result = fastmh.sample(Skipping(), np.zeros(2), draws=100, rng=1)
    np.testing.assert_allclose(result.energy, (np.asarray(result.states) ** 2).sum(-1))

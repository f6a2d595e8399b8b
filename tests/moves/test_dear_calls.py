"""The default moves of functions that run as Python."""

import numpy as np
import pytest

import fastmh
from tests.harness import assert_agrees, assert_same_bits

pytestmark = pytest.mark.filterwarnings("ignore::fastmh.SlowPathWarning")
COVARIANCE = 0.9 ** np.abs(np.subtract.outer(np.arange(6), np.arange(6)))
PRECISION = np.linalg.inv(COVARIANCE)


def in_python(energy):
    """No compiler knows `fromhex`."""
    return lambda x: float.fromhex(float(energy(x)).hex())


def names(result):
    return [move["name"] for move in result.info["moves"]]


def test_a_correlated_gaussian_takes_few_calls():
    """The best random walk takes 20 for each effective sample."""
    result = fastmh.sample(in_python(lambda x: x @ PRECISION @ x / 2), np.ones(6), min_ess=2000, rng=1)
    assert result.converged and "Fitted" in names(result)
    assert result.info["proposals"] / result.estimate("states").ess.min() < 6
    assert_agrees(result.estimate(result.states * result.states[..., :1]), COVARIANCE[0], cap=0.05)


def test_walls_that_the_energies_do_not_show_do_not_mislead_the_fit():
    def energy(x):
        return x[0] + x[1] ** 2 / 2000 + x[2] ** 2 / 2 if x[0] > 0 and abs(x[1]) < 1 else np.inf

    result = fastmh.sample(in_python(energy), [1.0, 0.0, 0.0], draws=4000, rng=1)
    assert result.info["moves"][1]["acceptance"][0] > 0.3
    assert_agrees(result.estimate(np.abs(result.states)), [1, 0.5, np.sqrt(2 / np.pi)], cap=0.05)


def test_a_free_direction_is_left_to_the_walk():
    result = fastmh.sample(in_python(lambda x: (x[0] - x[1]) ** 2 / 2), np.zeros(2), draws=2000, rng=1)
    assert "Fitted" not in names(result)
    assert_agrees(result.estimate("energy"), 0.5, cap=0.05)


def test_a_fit_survives_a_store(tmp_path):
    call = {"target": in_python(lambda x: x @ x + x[0] ** 4), "start": np.zeros(2), "warmup": 400, "rng": 1}
    fastmh.sample(**call, draws=7, store=tmp_path)
    resumed = fastmh.sample(**call, draws=50, store=tmp_path)
    assert "Fitted" in names(resumed)
    assert_same_bits(resumed, fastmh.sample(**call, draws=50))


def test_beads_that_overlap_move_apart():
    i, j = np.triu_indices(12, 1)

    def energy(x):
        squares = np.sum((x[i] - x[j]) ** 2, axis=1)
        return 4 * np.sum(np.maximum(squares**-3 - 0.5, 0) ** 2) + 20 * np.sum(np.diff(x, axis=0) ** 2)

    start = 0.1 * np.random.default_rng(5).normal(size=(12, 2)).cumsum(0)
    result = fastmh.sample(in_python(energy), start, warmup=2000, draws=1, rng=1)
    # A straight chain with bonds of length 1 has 231.
    assert energy(start) > 1e12 and result.energy.max() < 400

"""A direct subclass of Model is sampled through its energy."""

import numpy as np
import pytest

import fastmh
from fastmh import models, moves
from tests.harness import assert_agrees, assert_same_bits


class Springs(models.Model):
    def __init__(self, size, stiffness):
        self.size, self.stiffness = size, stiffness

    def energy(self, x, centre=0.0):
        return self.stiffness * np.sum((x - centre) ** 2) / 2


class Pulled(Springs):
    def default_start(self):
        return np.ones((self.size, 2))


def test_it_is_compiled_and_right():
    result = fastmh.sample(Springs(6, 4.0), args=(3.0,), temperature=2.0, min_ess=20_000, rng=1)
    assert result.info["route"] == "recorded"
    assert_agrees(result.estimate("states"), 3.0)
    assert_agrees(result.estimate("energy"), 6.0)


@pytest.mark.parametrize("bounds", [(0, None), [(0, None)] * 3])
def test_bounds(bounds):
    result = fastmh.sample(Springs(3, 1.0), bounds=bounds, min_ess=10_000, rng=1)
    assert_agrees(result.estimate("states"), np.sqrt(2 / np.pi))


def test_its_own_start_a_users_move_and_annealing():
    move = moves.Proposal(lambda x, rng: x + rng.normal(size=x.shape))
    assert fastmh.sample(Pulled(3, 1.0), move=move, draws=10, rng=1).states.shape[2:] == (3, 2)
    assert fastmh.anneal(Pulled(3, 1.0), rng=1).best_energy < 1e-4


def test_a_store_resumes_it_and_notices_a_change(tmp_path):
    call = {"warmup": 50, "rng": 1}
    fastmh.sample(Springs(2, 1.0), draws=10, store=tmp_path, **call)
    with pytest.raises(ValueError, match="target has changed"):
        fastmh.sample(Springs(2, 2.0), draws=20, store=tmp_path, **call)
    resumed = fastmh.sample(Springs(2, 1.0), draws=20, store=tmp_path, **call)
    assert_same_bits(resumed, fastmh.sample(Springs(2, 1.0), draws=20, **call))

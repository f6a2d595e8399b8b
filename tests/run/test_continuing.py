"""A store goes on only from the draws that it shows, and only with the target that made them."""

import contextlib

import numpy as np
import pytest

import fastmh
from fastmh.run.pacer import Pacer
from fastmh.store import checkpoint
from tests.cases.functions import wells
from tests.harness import assert_same_bits


@contextlib.contextmanager
def out_of_time_at(step):
    real = Pacer.advance

    def advance(self, first, limit, owed):
        reached = real(self, first, min(limit, step), owed) if first < step else first
        self.stop = "out of time" if reached >= step else None
        return reached

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Pacer, "advance", advance)
        yield


@contextlib.contextmanager
def another_build(name="another"):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(checkpoint, "BUILD", name)
        yield


@pytest.mark.parametrize("step", [2300, 2600], ids=["in warm-up", "among draws"])
def test_extending_passes_over_an_unfinished_round(step, tmp_path):
    with out_of_time_at(step):
        stored, plain = (
            fastmh.sample(wells, np.zeros(2), min_ess=10**5, store=store, rng=1)
            for store in (tmp_path / "run", None)
        )
    assert stored.info["steps"] < step
    assert_same_bits(stored.extend(100), plain.extend(100))


def test_the_first_call_finishes_an_extension_that_was_stopped(tmp_path):
    result = fastmh.sample(wells, np.zeros(2), store=tmp_path / "run", rng=1)
    with out_of_time_at(result.info["steps"] + 50):
        assert not result.extend(1000).finished
    assert_same_bits(
        fastmh.sample(wells, np.zeros(2), store=tmp_path / "run", rng=1),
        fastmh.sample(wells, np.zeros(2), rng=1).extend(1000),
    )


def test_a_change_in_an_array_that_the_target_writes_to_is_refused(tmp_path):
    path = np.array([0.0, 0.0, 1.0])

    def pinned(x):
        path[:2] = x
        return np.sum(np.diff(path) ** 2)

    settings = {"start": np.zeros(2), "warmup": 10, "rng": 1}
    fastmh.sample(pinned, draws=10, store=tmp_path / "run", **settings)
    path[2] = 9.0
    with pytest.raises(ValueError, match="target has changed"):
        fastmh.sample(pinned, draws=20, store=tmp_path / "run", **settings)
    path[2] = 1.0
    assert_same_bits(
        fastmh.sample(pinned, draws=20, store=tmp_path / "run", **settings),
        fastmh.sample(pinned, draws=20, **settings),
    )


def faint(x):
    return 1e-310 * np.exp(-(x**2))


@pytest.mark.parametrize("length", [{"draws": 5000}, {"min_ess": 200}], ids=str)
def test_a_store_never_says_that_draws_which_underflowed_have_converged(length, tmp_path):
    for _ in range(2):
        with pytest.raises(ValueError, match="lose their digits"):
            fastmh.sample(fastmh.from_density(faint), 0.0, store=tmp_path, rng=1, **length)
        assert not fastmh.load(tmp_path).converged
        assert "lose their digits" in " ".join(str(fastmh.load(tmp_path)).split())


def test_an_extension_that_underflows_is_refused():
    density = fastmh.from_density(lambda x: 1e-305 * np.exp(-(x**2)))
    result = fastmh.sample(
        density, 0.0, draws=1, warmup=0, temperature=5, move=fastmh.moves.RandomWalk(0.5), rng=1
    )
    with pytest.raises(ValueError, match="lose their digits"):
        result.extend(2000)

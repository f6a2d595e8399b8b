"""Moves for spin models that are written outside the package."""

import numpy as np
import pytest

import fastmh
from fastmh import lattices, models, moves
from fastmh.extending import Args, inline, next_bits, normal_pair, select, uniform
from tests.cases.spins import GLASS, PHI4
from tests.harness import assert_agrees, assert_same_bits
from tests.spin_oracles import summed


class Width(Args):
    width: float
    corrected: float


@inline
def redraw(move, spins, pack, streams):
    z, _, streams = normal_pair(streams)
    old = spins[0] / move.width
    return (z * move.width,), (z * z - old * old) * (0.5 * move.corrected), streams


class Redraw(moves.Move):
    """Draws each real spin afresh from a normal distribution."""

    def __init__(self, corrected=True):
        self.corrected = corrected

    def on_sites(self, system, mover):
        return system.sweep(mover, redraw, Width(width=1.5, corrected=float(self.corrected)))


@pytest.mark.parametrize("chains", [1, 16])
def test_a_proposal_with_a_log_ratio_on_the_sweep(chains):
    result = fastmh.sample(PHI4, temperature=1.5, move=Redraw(), chains=chains, draws=60_000 // chains, rng=1)
    assert result.info["moves"][0]["name"] == "Redraw"
    for name, exact in summed(PHI4)(1.5).items():
        assert_agrees(result.estimate(name), exact)


def test_the_log_ratio_matters():
    result = fastmh.sample(PHI4, temperature=1.5, move=Redraw(corrected=False), draws=6000, rng=1)
    with pytest.raises(AssertionError, match="is not"):
        assert_agrees(result.estimate("energy"), summed(PHI4)(1.5)["energy"])


def test_threads_share_it():
    model = models.Phi4(lattices.chain(70_001), 1.0, 0.0)
    first, second = (
        fastmh.sample(model, move=Redraw(), chains=1, draws=200, warmup=100, threads=count, rng=1)
        for count in (1, 2)
    )
    assert_same_bits(first, second)
    assert_agrees(first.estimate("energy"), 70_001 / 2, cap=0.002)


@inline
def sometimes_flip(move, spins, pack, streams):
    bits, streams = next_bits(streams)
    return (select(uniform(bits) < 0.01, -spins[0], spins[0]),), None, streams


class Lazy(moves.SingleSite):
    def on_sites(self, system, mover):
        return system.sweep(mover, sometimes_flip, Args())


def test_a_subclass_of_a_move_is_not_replaced_by_the_sweep_in_bits():
    model = models.Ising(lattices.square(16), J=0.0)
    result = fastmh.sample(model, np.ones((16, 16)), move=Lazy(), draws=3, warmup=0, rng=1)
    assert 0.8 < result["magnetization"].min() < 1


class Kawasaki(moves.Move):
    conserves = frozenset({"composition"})

    def on_sites(self, system, mover):
        return moves.Exchange().on_sites(system, mover)


def test_the_plan_heeds_what_a_move_conserves():
    result = fastmh.sample(GLASS, temperature=3, move=Kawasaki(), draws=10_000, rng=1)
    assert np.all(result["magnetization"] == -1 / 9) and result.converged
    assert_agrees(result.estimate("energy"), summed(GLASS, keep=lambda s: s.sum(0) == -1)(3)["energy"])
    with pytest.raises(ValueError, match="cannot reach every state"):
        fastmh.sample(PHI4, move=[Kawasaki(), moves.Wolff()])

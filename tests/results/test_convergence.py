"""A start far out is not mistaken for equilibrium."""

import pytest

import fastmh
from fastmh import moves


def test_a_steep_fall_that_every_chain_shares_is_not_convergence():
    # A few draws fall to a ledge, on which the chains then mix well.
    def ledge(x):
        return x * x / 2 + (1e9 if x > 4 else 0.0)

    with pytest.warns(fastmh.ConvergenceWarning, match="energy fell"):
        result = fastmh.sample(ledge, 6.0, draws=1000, thin=4, warmup=0, move=moves.RandomWalk(2), rng=1)
    assert not result.converged
    assert fastmh.sample(ledge, 6.0, draws=1000, thin=4, move=moves.RandomWalk(2), rng=1).converged

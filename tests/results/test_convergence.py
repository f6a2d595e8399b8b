"""A start far out is not mistaken for equilibrium."""

import numpy as np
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


def test_weight_that_floats_cannot_resolve_is_a_doubt():
    """A sixth of a Gamma(0.05) lies within 1e-16 of its bound, which only a bound of 0 can show."""

    def energy(x, bound):
        return (x - bound) + 0.95 * np.log(x - bound)

    at_one, at_zero = (fastmh.sample(energy, 2.0, args=(b,), bounds=(b, None), rng=1) for b in (1.0, 0.0))
    assert at_zero.converged
    assert not at_one.converged and "nearer to the bound 1 than floats" in repr(at_one)


def test_moves_that_keep_the_energy_never_converge():
    model, start = fastmh.models.XY(fastmh.lattices.chain(5)), np.arange(5.0) ** 2
    result = fastmh.sample(model, start, move=fastmh.moves.Overrelax(), draws=2000, rng=1)
    assert not result.converged


def test_one_temperature_of_a_scan_keeps_a_doubt_that_no_draw_shows():
    def energy(x):
        return (x - 1) + 0.95 * np.log(x - 1)

    scan = fastmh.sample(energy, 2.0, bounds=(1, None), temperature=[1.0, 1.001], draws=4000, thin=50, rng=1)
    assert "than floats can tell" in repr(scan)
    assert not scan.at(1.0).converged

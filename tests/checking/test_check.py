"""`fastmh.check` on some moves of each kind. `benchmarks/check_power.py` runs them all, with many seeds."""

import numpy as np
import pytest

import fastmh
from fastmh import moves
from tests.moves_to_check import RIGHT, WRONG, square


@pytest.mark.parametrize("name", ["redrawn at a wall", "simplex", "lopsided steps", "bookkeeping"])
def test_right_moves_pass(name):
    target, start, move = RIGHT[name]
    report = fastmh.check(target, start, move=move, rng=1)
    assert report.ok, report
    assert "kept detailed balance" in str(report)


@pytest.mark.parametrize(
    "name",
    ["redrawn at a wall", "clipped", "spins favoured up", "a missed bond", "flipped in propose", "stays put"],
)
def test_faults_are_named(name):
    target, start, move, words = WRONG[name]
    report = fastmh.check(target, start, move=move, rng=1)
    assert not report.ok
    assert words in str(report)


def test_it_says_what_it_could_not_test():
    target, start, move = RIGHT["sphere"]
    report = fastmh.check(target, start, move=move, rng=1)
    assert report.ok
    assert not report.passed
    assert "curved surface" in report.untested[0]


def test_built_in_moves_are_refused():
    with pytest.raises(ValueError, match="nothing of your own"):
        fastmh.check(square, np.zeros(2), move=moves.RandomWalk())

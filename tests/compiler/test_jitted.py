"""A function with `@njit` means what numba makes of it, even where plain Python would differ."""

import traceback

import numpy as np
import pytest
from numba import njit

import fastmh
from fastmh import moves

WEIGHTS = np.array([100, 90, 80], np.int8)


@njit
def potts(s):
    energy = 0.0
    for i in range(s.size):
        energy -= ((s[i] == s[i - 1]) + (s[i] == s[(i + 1) % s.size])) / 2
    return energy


@njit
def weighted(s):
    total = 0
    for i in range(s.size):
        total += WEIGHTS[s[i]]
    return total / 100


@njit
def propose(s, rng):
    i, new = rng.integers(0, s.size), rng.integers(0, 3)
    left, right = s[i - 1], s[(i + 1) % s.size]
    return (i, new), 1.0 * (((s[i] == left) + (s[i] == right)) - ((new == left) + (new == right)))


@njit
def assign(s, change):
    s[change[0]] = change[1]


def redraw(s, rng):
    s[rng.integers(s.size)] = rng.integers(3)
    return s


@pytest.mark.parametrize(
    ("energy", "move"),
    [
        (potts, moves.Proposal(redraw)),
        (weighted, moves.Proposal(redraw)),
        (potts, moves.Local(propose, assign)),
    ],
)
def test_sums_of_comparisons_and_of_narrow_integers(energy, move):
    result = fastmh.sample(energy, np.zeros(6, int), move=move, draws=50, rng=1)
    assert result.info["route"] == "numba"
    np.testing.assert_allclose(result.energy[0], [energy(state) for state in result.states[0]])


def test_the_traceback_shows_the_line_at_fault():
    @njit
    def beyond(x):
        first = x[0] + 1
        return first + x[5]

    with pytest.raises(IndexError) as caught:
        fastmh.sample(beyond, np.zeros(2), draws=5)
    assert traceback.extract_tb(caught.tb)[-1].line == "return first + x[5]"


def test_a_lambda_as_a_bond():
    bonds = [lambda a, b: a * b, njit(lambda a, b: -1.0 * ((a == b) + (a == 0)))]
    model = fastmh.models.Spins(fastmh.lattices.chain(4), [0, 1, 2], bonds[1])
    result = fastmh.sample(model, draws=50, keep_states=True, rng=1)
    np.testing.assert_allclose(result.energy[0], [model.energy(state) for state in result.states[0]])

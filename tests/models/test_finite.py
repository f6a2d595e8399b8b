"""The textbook chain against its transition matrix."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats

import fastmh
from fastmh import exact
from fastmh.models import Finite
from tests.harness import assert_agrees, assert_same_bits

RULES = st.sampled_from(["metropolis", "barker"])


@st.composite
def models(draw):
    """Connected and lopsided, with holes in Q and sometimes a forbidden last state."""
    size, rng = draw(st.integers(2, 9)), np.random.default_rng(draw(st.integers(0, 10**6)))
    energies = rng.uniform(0, 2, size)
    if size > 2 and draw(st.booleans()):
        energies[-1] = np.inf
    form = draw(st.sampled_from([None, np.asarray, sparse.coo_matrix]))
    links = (rng.random((size, size)) < 0.3) | np.eye(size, k=1, dtype=bool)
    weights = (links | links.T) * rng.uniform(0.1, 1, (size, size))
    return Finite(energies, form and form(weights / weights.sum(axis=1, keepdims=True)))


def boltzmann(model, temperature):
    weights = np.exp(-model.energies / temperature)
    return weights / weights.sum()


def transitions_match(states, matrix):
    """Pearson's test of the counted transitions, which a right chain fails once in a million."""
    size = len(matrix)
    counts = np.bincount((states[:, :-1] * size + states[:, 1:]).ravel(), minlength=size**2).reshape(
        size, size
    )
    expected = counts.sum(axis=1, keepdims=True) * matrix
    possible = expected > 0
    freedom = max(1, possible.sum() - possible.any(axis=1).sum())
    misfit = np.sum((counts - expected)[possible] ** 2 / expected[possible])
    return not counts[~possible].any() and stats.chi2.sf(misfit, freedom) > 1e-6


@settings(derandomize=True, deadline=None, max_examples=40)
@given(models(), RULES, st.floats(0.7, 3), st.sampled_from([1, 5]))
def test_counted_transitions_match_the_matrix(model, rule, temperature, chains):
    result = fastmh.sample(
        model, temperature=temperature, acceptance=rule, chains=chains, draws=50_000, rng=1
    )
    assert transitions_match(result.states, exact.transition_matrix(model, temperature, rule))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(models(), RULES, st.floats(0.01, 3))
def test_the_matrix_keeps_the_target(model, rule, temperature):
    matrix, law = exact.transition_matrix(model, temperature, rule), boltzmann(model, temperature)
    np.testing.assert_allclose(matrix.sum(axis=1), 1)
    assert exact.detailed_balance_error(matrix, law) < 1e-14
    np.testing.assert_allclose(exact.stationary(matrix), law, rtol=1e-9)
    assert exact.is_irreducible(matrix) == np.isfinite(model.energies).all()


def test_wrong_chains_fail_the_same_tests():
    proposal = np.array([[0.2, 0.5, 0.3], [0.1, 0.3, 0.6], [0.4, 0.4, 0.2]])
    model, law = Finite([0, 0.5, 1], proposal), boltzmann(Finite([0, 0.5, 1]), 1)
    rng, always = np.random.default_rng(1), [0]
    for uniform in rng.random(20_000):
        always.append(int(np.searchsorted(np.cumsum(proposal[always[-1]]), uniform)))
    assert transitions_match(np.array([always]), proposal)
    assert not transitions_match(np.array([always]), exact.transition_matrix(model))
    assert exact.detailed_balance_error(proposal, law) > 0.01
    assert np.abs(exact.stationary(proposal) - law).max() > 0.01
    slightly_hot = fastmh.sample(model, temperature=1.05, draws=50_000, rng=1).states
    assert not transitions_match(slightly_hot, exact.transition_matrix(model))


@pytest.mark.parametrize("rule", ["metropolis", "barker"])
@pytest.mark.parametrize("temperature", [2.0, fastmh.Tempering([2.0, 5.0])], ids=["plain", "tempering"])
@pytest.mark.parametrize(("weights", "second"), [([1, 1], 1 / 2), ([1, 4], 2 / 3)])
def test_the_hastings_ratio_is_used_and_never_scaled(weights, second, temperature, rule):
    model = Finite.from_weights(weights, [[0.9, 0.1], [0.9, 0.1]])
    result = fastmh.sample(model, temperature=temperature, acceptance=rule, draws=100_000, rng=1)
    result = result if temperature == 2.0 else result.at(2.0)
    assert_agrees(result.estimate("states"), second, cap=0.003)


def test_many_states_need_no_square_matrix():
    size = 10**6
    energies = np.arange(size) % 2 * np.log(3)
    ring = sparse.diags_array([0.5] * 4, offsets=[1, -1, size - 1, 1 - size], shape=(size, size))
    for proposal in (None, ring):
        result = fastmh.sample(Finite(energies, proposal), draws=20_000, rng=1)
        assert_agrees(result.estimate("energy"), np.log(3) / 4, cap=0.005)


def test_the_default_call_converges_on_a_flat_target():
    assert fastmh.sample(Finite([1.0] * 4), rng=1).converged


def test_input_forms_give_the_same_chain():
    proposal = np.array([[0.25, 0.75], [0.5, 0.5]])
    forms = [
        (np.float32([0, 1]), np.float32(proposal), 1.0),
        ([0, 1], sparse.lil_array(proposal), np.array(1)),
    ]
    plain = fastmh.sample(Finite([0.0, 1.0], proposal), 1, draws=100, rng=1)
    for energies, matrix, start in forms:
        assert_same_bits(fastmh.sample(Finite(energies, matrix), start, draws=100, rng=1), plain)


def test_annealing_finds_the_lowest_state():
    energies = np.random.default_rng(1).random(200)
    assert fastmh.anneal(Finite(energies), rng=1).best_state == np.argmin(energies)


PATH = [[0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0.5]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Finite([0, 0], [[0, 1], [0, 1]]), "0 -> 1 but not its reverse"),
        (lambda: Finite([0, 0], [[0.5, 0.4], [0.5, 0.5]]), "row 0 of proposal sums to 0.9"),
        (lambda: Finite([0, 0], [[1.5, -0.5], [0.5, 0.5]]), "holds -0.5"),
        (lambda: Finite([0, 0], [[np.nan, 1], [0.5, 0.5]]), "holds nan"),
        (lambda: Finite([0, 0], PATH), "there are 2 states"),
        (lambda: Finite([0, np.nan]), r"energies\[1\] is nan"),
        (lambda: Finite([0, -np.inf]), r"energies\[1\] is -inf"),
        (lambda: Finite([]), "one number for each state"),
        (lambda: Finite.from_weights([0, 0]), "every state is forbidden"),
        (lambda: Finite.from_weights([1, -1]), r"weights\[1\] is -1"),
        (lambda: fastmh.sample(Finite([0, 0], np.eye(2)), draws=1), "reducible"),
        (lambda: fastmh.sample(Finite.from_weights([1, 0, 1], PATH), draws=1), "from state 0 to state 2"),
        (lambda: fastmh.sample(Finite.from_weights([1, 0]), 1, draws=1), "forbidden"),
        (lambda: fastmh.sample(Finite([0, 0]), 2, draws=1), "start=2"),
        (lambda: fastmh.sample(Finite([0, 0]), 0.5, draws=1), "start=0.5"),
        (lambda: fastmh.sample(Finite([0, 0]), move=fastmh.moves.RandomWalk(), draws=1), "RandomWalk"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_sparse_proposal_of_complex_numbers_is_refused():
    with pytest.raises(ValueError, match="complex"):
        Finite([0, 1], sparse.csr_array([[0.5, 0.5 + 1j], [0.5, 0.5]]))

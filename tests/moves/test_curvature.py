"""The mass matrix of a costly energy is learnt from its gradients."""

import numpy as np

import fastmh
from fastmh.moves.hamiltonian.curvature import refitted
from tests.harness import assert_agrees


def test_a_gaussian_is_learnt_from_states_that_are_not_drawn_from_it():
    rng = np.random.default_rng(0)
    root = np.tril(rng.normal(size=(12, 12))) / 3 + np.diag(np.geomspace(1, 4, 12))
    falling = rng.normal(size=(8, 9, 12)) + np.linspace(300, 0, 9)[:, None] * rng.normal(size=12)
    factor = refitted(np.eye(12), falling, falling @ np.linalg.inv(root @ root.T))
    np.testing.assert_allclose(factor / factor[0, 0], root / root[0, 0], atol=1e-6)


def test_nothing_is_learnt_from_chains_that_have_not_moved_or_from_nan():
    states = np.random.default_rng(0).normal(size=(8, 9, 5))
    assert refitted(np.eye(5), 0 * states, 0 * states) is None
    assert refitted(np.eye(5), states, np.where(states > 2, np.nan, states)) is None


def test_a_correlated_regression_from_far_away_needs_one_short_round():
    rng = np.random.default_rng(0)
    design = (rng.normal(size=(600, 20)) + 3 * rng.normal(size=(600, 1))) * np.geomspace(0.1, 10, 20)
    outcome = design @ rng.normal(size=20) + rng.normal(size=600)
    result = fastmh.sample(lambda b: np.sum((outcome - design @ b) ** 2) / 2, np.zeros(20), rng=1)
    best = np.linalg.lstsq(design, outcome)[0]
    white = (result.states - best) @ np.linalg.cholesky(design.T @ design)
    assert result.converged
    assert "warm-up 160" in str(result)
    assert_agrees(fastmh.estimate(white), 0.0, cap=0.03)
    assert_agrees(fastmh.estimate(white**2), 1.0, cap=0.05)

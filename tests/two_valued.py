"""Helpers for the tests of two-valued spins."""

import numpy as np

import fastmh
from fastmh.arguments.problem import make_problem
from fastmh.plan.choose import simulation_for
from tests.harness import SIGMAS

SWEEP = fastmh.moves.SingleSite()


def sweep(model, temperature, draws, **arguments):
    return fastmh.sample(
        model, temperature=temperature, draws=draws, move=SWEEP, **{"rng": 1, "threads": 1, **arguments}
    )


def system_of(model, chains):
    problem = make_problem(model, None, chains=chains, move=SWEEP, temperatures=np.ones(1), seed=1)
    return simulation_for(problem).system


def assert_energies_are_recounts(model, result):
    states = result.states.reshape(-1, *model.lattice.shape)
    np.testing.assert_allclose(
        result.energy.ravel(), [model.energy(s) for s in states], rtol=1e-12, atol=1e-10
    )
    np.testing.assert_allclose(result["magnetization"].ravel(), states.reshape(len(states), -1).mean(1))
    np.testing.assert_array_equal(result.final, np.take(result.states, -1, axis=result.energy.ndim - 1))


def assert_count(count, tries, chance):
    assert abs(count - tries * chance) <= SIGMAS * np.sqrt(tries * chance * (1 - chance))


def flips(result):
    return round(result.acceptance_rate.mean() * result.info["proposals"])

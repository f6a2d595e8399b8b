"""Compiled code that differs from Python only far from the start is found out, and right code never is."""

import collections
import math

import numpy as np
import pytest

import fastmh
from fastmh import lattices, models, moves


def aliased(x):
    """0 in NumPy, which copies an operand that overlaps the output. Compiled, it is x."""
    rows = np.full((2, 2), x)
    np.subtract(rows, rows[0], rows)
    # An index that depends on the state takes numba's route.
    return rows[1, int(x) % 2]


def far_only(x, edge):
    return aliased(x) if x > edge else 0.0


def test_a_target():
    with pytest.raises(fastmh.EnergyError, match=r"compiled, target gives .* where Python gives") as raised:
        fastmh.sample(lambda x: (x - 100) ** 2 / 2 + far_only(x, 50), 0.0, rng=1)
    assert raised.value.state > 50


def test_a_region_that_only_compiled_code_forbids():
    def energy(x):
        return (x - 100) ** 2 / 2 + (math.inf if far_only(x, 100) else 0.0)

    with pytest.raises(fastmh.EnergyError, match="compiled, target gives inf"):
        fastmh.sample(energy, 0.0, draws=2000, thin=500, rng=1)


def test_an_observable():
    with pytest.raises(fastmh.EnergyError, match=r"observables\['far'\] gives"):
        fastmh.sample(
            lambda x: (x - 100) ** 2 / 2, 0.0, observables={"far": lambda x: far_only(x, 50)}, rng=1
        )


def test_a_proposal():
    def propose(x, rng):
        return x + rng.normal() + 0.01 * far_only(x, 50)

    with pytest.raises(fastmh.EnergyError, match="the Proposal differs from Python"):
        fastmh.sample(lambda x: (x - 100) ** 2 / 2, 0.0, move=moves.Proposal(propose), draws=1000, rng=1)


def test_a_site_term():
    model = models.Spins(
        lattices.chain(4), "real", lambda a, b: (a - b) ** 2, lambda s: (s - 100) ** 2 + far_only(s, 50)
    )
    with pytest.raises(fastmh.EnergyError, match="compiled, site gives"):
        fastmh.sample(model, np.zeros(4), move=moves.SingleSite(), draws=1000, rng=1)


def test_a_pair_potential():
    """Set-up looks at 24 distances, and this narrow well lies between two of them."""

    def pair(r):
        return 5000 * (r - 1.1) ** 2 + (far_only(r, 1.07) if r < 1.13 else 0.0) - 5000

    with pytest.raises(fastmh.EnergyError, match="compiled, pair gives"):
        fastmh.sample(models.Particles(2, pair, 2.0, box=4.0, dim=2), draws=1000, rng=1)


def chaotic(x):
    y = 0.5 + 0.4 * np.sin(x)
    for _ in range(int(abs(x)) + 1):
        y = 3.9 * y * (1 - y) + 1e-3 * np.exp(-y)
    return (x - 100) ** 2 / 2 + y


@pytest.mark.parametrize(
    "energy",
    [
        lambda x: (x - 100) ** 2 / 2 + np.sin(np.exp(x / 2.5)) * 0.1,
        lambda x: (x - 100) ** 2 / 2 + (np.exp(x / 3) - np.exp(x / 6) ** 2),
        lambda x: (x - 800) ** 2 / 2 + 1 / (1 + math.exp(x)),
        chaotic,
    ],
    ids=["a fast phase", "cancellation", "an overflow that cancels", "chaos"],
)
def test_rounding_that_a_function_amplifies_is_no_mismatch(energy, monkeypatch):
    monkeypatch.setattr("fastmh.run.audit.CLOSING_SECONDS", 10.0)
    result = fastmh.sample(energy, 0.0, draws=200, chains=64, rng=1)
    assert result.info["route"] != "python"
    assert result.states.mean() > 90


@pytest.mark.parametrize("hidden", [False, True])
def test_extending_after_the_data_has_changed_keeps_the_old_data(hidden):
    scale = collections.deque([1.0]) if hidden else np.ones(1)
    result = fastmh.sample(lambda x: scale[0] * x * x, 1.0, draws=100, warmup=100, rng=1)
    scale[0] = 2.0
    longer = result.extend(100)
    np.testing.assert_allclose(longer.energy, longer.states**2)

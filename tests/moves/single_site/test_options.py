"""`SingleSite(values=)` and `SingleSite(scale=)`. Their distributions are tested in the table of cases."""

import numpy as np
import pytest

import fastmh
from fastmh import lattices, models
from fastmh.moves import Local, RandomWalk, SingleSite
from tests.cases import custom
from tests.cases.functions import looked_up, open_chain
from tests.harness import assert_agrees

SPINS = SingleSite(values=[-1, 1])


def short(target, start, move, **options):
    return fastmh.sample(target, start, move=move, **{"draws": 2000, "rng": 1, **options})


@pytest.mark.parametrize(
    ("dtype", "values", "kind"), [(int, [-1, 1], "i"), (float, [-1, 1], "f"), (int, [0.5, 1], "f")]
)
def test_states_are_integers_if_starts_and_values_are(dtype, values, kind):
    result = short(open_chain, np.ones(10, dtype), SingleSite(values=values))
    assert result.states.dtype.kind == result.final.dtype.kind == kind
    assert np.unique(result.states).tolist() == values
    assert result.info["route"] == "recorded"
    assert result.info["moves"][0]["local"]


def test_booleans_still_mask():
    weights = np.array([0.5, 1.0, 2.0])
    result = short(lambda s: weights[s].sum(), np.zeros(3, bool), SingleSite(values=[False, True]))
    assert result.states.dtype == bool
    assert_agrees(result.estimate("states"), 1 / (1 + np.exp(weights)))


def test_observables_index_with_the_state():
    table = np.array([0.0, 0.0, 5.0])
    result = short(open_chain, np.ones(10, int), SPINS, observables={"up": lambda s: table[s[0] + 1]})
    np.testing.assert_array_equal(result["up"], 5.0 * (result.states[..., 0] > 0))


@pytest.mark.parametrize("order", ["sweep", "random"])
def test_a_flat_energy_does_not_cycle(order):
    result = short(lambda s: 0.0 * s[0], np.ones(4, int), SingleSite(order, values=[-1, 1]))
    assert_agrees(fastmh.estimate(result.states.prod(2)), 0.0, cap=0.03)


def test_bounds_rule_values_out():
    result = short(lambda k: 0.0 * k, 1, SingleSite(values=range(6)), bounds=(1, 3))
    assert np.unique(result.states).tolist() == [1, 2, 3]


def test_values_beside_a_move_of_ones_own():
    result = short(
        custom.ring, np.ones(8, int), [SPINS, Local(custom.pick_spin, custom.flip)], temperature=2.0
    )
    assert result.states.dtype.kind == "i"
    assert_agrees(result.estimate("energy"), custom.ring_energy(2.0)["energy"])


def test_annealing():
    found = fastmh.anneal(open_chain, -np.ones(10, int), move=SPINS, rng=1)
    assert found.best_state.tolist() == [1] * 10
    assert found.best_state.dtype.kind == "i"
    assert fastmh.anneal(looked_up, [2, 2, 2], move=SingleSite(values=[0, 1, 2]), rng=1).best_energy < 0


def test_nan_names_the_state():
    with pytest.raises(fastmh.EnergyError) as caught:
        short(lambda s: np.sqrt(s[0]) + s[1], [1, 1], SPINS)
    assert caught.value.state[0] == -1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SingleSite(values=[1]), "two or more"),
        (lambda: SingleSite(values=[1, 1, 2]), "different"),
        (lambda: SingleSite(values=[0, np.nan]), "values"),
        (lambda: SingleSite(scale=0), "scale"),
        (lambda: SingleSite(values=[0, 1], scale=1), "not both"),
        (lambda: short(open_chain, np.zeros(4), SPINS), "start holds 0.0, which is not one of"),
        (lambda: short(open_chain, np.ones(4), [SPINS, RandomWalk()]), "RandomWalk would take"),
        (lambda: short(models.Ising(lattices.square(4)), None, SPINS), "is for functions"),
        (lambda: short(models.Ising(lattices.square(4)), None, SingleSite(scale=1)), "continuous spins"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("target", "start", "axes"),
    [
        (lambda x: 0.0 * x[0], np.zeros(3), 1),
        (models.XY(lattices.chain(3), J=1e-9), None, 1),
        # A turn about the spin's own axis does not move it.
        (models.Heisenberg(lattices.chain(3), J=1e-9), None, 2 / 3),
        (models.Particles(4, lambda r: 1e-9 * r, 1.0, box=5.0), None, 1),
    ],
    ids=["function", "angles", "vectors", "particles"],
)
def test_a_scale_is_the_steps_deviation_and_is_never_tuned(target, start, axes):
    result = short(target, start, SingleSite(scale=0.01), keep_states=True)
    steps = np.diff(result.states, axis=1)
    unwrapped = steps[np.abs(steps) < 1]
    assert np.sqrt(np.mean(unwrapped**2) / axes) == pytest.approx(0.01, rel=0.02)


def test_a_long_step_among_many_particles():
    gas = models.LennardJones(500, density=0.1, cutoff=1.5)
    result = short(gas, None, SingleSite(scale=30.0), temperature=2.0, draws=10, warmup=0, chains=1)
    assert result.energy[0, -1] == pytest.approx(gas.energy(result.final[0]))

"""`sample` on users' functions: exact answers, and the faults that other samplers have had."""

import math
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fastmh
from fastmh import moves
from tests.cases.functions import wells, wells_energy
from tests.harness import assert_agrees, assert_same_bits

WALK = moves.RandomWalk()


def bowl(x):
    return 0.5 * np.sum(x**2)


@pytest.mark.parametrize("move", [None, WALK], ids=["default", "walk"])
@pytest.mark.parametrize(("size", "exact"), [(2, 1.1513), (10, 7.0662), (100, 73.591)])
def test_wells_agree_with_quadrature(size, exact, move):
    assert wells_energy(size, 1.0) == pytest.approx(exact, rel=5e-5)
    result = fastmh.sample(wells, np.zeros(size), move=move, rng=1)
    assert result.converged
    assert result.finished
    assert result.estimate("states").ess.min() >= 1000
    assert_agrees(result.estimate("energy"), exact)


def test_the_harness_catches_a_temperature_that_is_two_per_cent_off():
    result = fastmh.sample(wells, np.zeros(10), temperature=1.02, draws=20_000, rng=1)
    with pytest.raises(AssertionError, match="is not"):
        assert_agrees(result.estimate("energy"), 7.0662)


@pytest.mark.parametrize("temperature", [1e-6, 0.3, 1e6])
def test_equipartition(temperature):
    result = fastmh.sample(lambda x: np.sum(x**4), np.ones(3), temperature=temperature, min_ess=20_000, rng=1)
    assert_agrees(result.derive(lambda energy: energy / temperature, "energy"), 3 / 4)


def test_a_large_offset_changes_nothing():
    settings = {"move": moves.RandomWalk(0.5), "draws": 1000, "rng": 1}
    plain, offset = (fastmh.sample(f, np.zeros(3), **settings) for f in (wells, lambda x: wells(x) + 1e9))
    np.testing.assert_array_equal(plain.states, offset.states)
    assert_agrees(
        fastmh.sample(lambda x: bowl(x) + 1e9, np.zeros(6), rng=1).derive(lambda e: e - 1e9, "energy"), 3
    )


@pytest.mark.parametrize("move", [None, WALK], ids=["default", "walk"])
@pytest.mark.parametrize("rotated", [False, True])
def test_widths_that_differ_by_many_orders(rotated, move):
    widths = np.geomspace(1e-3, 1e3, 6) if rotated else np.geomspace(1e-9, 1e9, 6)
    whiten = (
        np.linalg.qr(np.random.default_rng(0).normal(size=(6, 6)))[0] if rotated else np.eye(6)
    ) / widths
    result = fastmh.sample(lambda x: bowl(x @ whiten), np.zeros(6), move=move, rng=1)
    assert result.converged
    assert result.info["steps"] < 200_000
    assert_agrees(fastmh.estimate((result.states @ whiten) ** 2), 1.0, cap=0.05)


@pytest.mark.parametrize("shape", ["uniform", "normal"])
@pytest.mark.parametrize("chains", [1, 5])
@pytest.mark.parametrize("scale", [0.5, [0.5, 2.0], [[4.0, -1.0], [-1.0, 1.0]]])
def test_a_given_scale_is_the_steps_deviation(scale, chains, shape):
    move = moves.RandomWalk(scale, shape)
    result = fastmh.sample(lambda x: 0.0, [0, 0], move=move, draws=40_000, chains=chains, rng=1)
    steps = np.diff(result.states, axis=1)
    covariance = scale if np.ndim(scale) == 2 else np.diag(np.broadcast_to(scale, 2) ** 2)
    assert_agrees(fastmh.estimate(steps[..., None] * steps[..., None, :]), np.array(covariance))


def test_nothing_is_tuned_after_warm_up():
    short, long = (fastmh.sample(wells, np.zeros(6), draws=draws, warmup=500, rng=1) for draws in (10, 5000))
    assert short.info["moves"][0]["scale"] == long.info["moves"][0]["scale"]
    np.testing.assert_array_equal(short.states, long.states[:, :10])


def test_densities():
    logs = fastmh.sample(
        fastmh.from_log_density(lambda x, k: (k - 1) * np.log(x) - x), 1, args=3, bounds=(0, None), rng=1
    )
    plain = fastmh.sample(fastmh.from_density(lambda x: x**2 * math.exp(-x) if x > 0 else 0), 1, rng=1)
    for result in (logs, plain):
        assert_agrees(result.estimate("states"), 3.0)


def test_an_integer_start_does_not_freeze_the_chain():
    first, second = (fastmh.sample(lambda x: 0 if -1 < x < 1 else np.inf, start, rng=1) for start in (0, 0.0))
    np.testing.assert_array_equal(first.states, second.states)
    assert first.converged
    assert_agrees(fastmh.estimate(first.states**2), 1 / 3)


@pytest.mark.parametrize("move", [WALK, moves.SingleSite(), moves.Hamiltonian()], ids=lambda move: move.name)
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "-inf")])
def test_an_unusable_energy_is_an_error(value, word, move):
    with pytest.raises(fastmh.EnergyError, match=rf"{word} at the state .* of chain \d+.*np\.inf") as caught:
        fastmh.sample(lambda x: value if x > 1 else x**2 / 2, 0.0, move=move, chains=5, rng=1)
    assert caught.value.state > 1
    assert pickle.loads(pickle.dumps(caught.value)).state == caught.value.state


def test_a_forbidden_start_is_an_error():
    with pytest.raises(fastmh.EnergyError, match="start") as caught:
        fastmh.sample(lambda x: 0 if 0 < x < 1 else np.inf, starts=[0.5, 5])
    assert caught.value.state == 5
    with pytest.raises(fastmh.EnergyError, match="outside the bounds"):
        fastmh.sample(bowl, 5, bounds=(0, 1))


def test_starts_are_used_and_not_changed():
    starts = np.array([[-10.0], [10.0], [-10.0]])
    with pytest.warns(fastmh.ConvergenceWarning, match="R-hat"):
        result = fastmh.sample(
            lambda x: (abs(x[0]) - 10) ** 2 * 50,
            starts=starts,
            draws=2000,
            move=fastmh.moves.RandomWalk(),
            rng=1,
        )
    assert not result.converged
    np.testing.assert_allclose(result.states.mean(1), starts, atol=0.1)
    np.testing.assert_array_equal(starts, [[-10], [10], [-10]])


def test_a_chain_that_never_moves_has_not_converged():
    with pytest.warns(fastmh.ConvergenceWarning, match="never moved"):
        result = fastmh.sample(
            lambda x: 0 if x == 0.25 else np.inf, 0.25, move=moves.RandomWalk(1), max_seconds=0.3
        )
    assert not result.converged
    assert not result.finished


@pytest.mark.parametrize("chains", [2, 6, 18])
def test_observables(chains):
    result = fastmh.sample(
        lambda x, k: k * bowl(x),
        np.zeros(3),
        args=(2.0,),
        draws=50,
        chains=chains,
        keep_states=7,
        rng=1,
        observables={
            "copy": lambda x: x,
            "scaled": lambda x, k: k * x[0],
            "own": lambda x, k=5: k * x[0],
            "up": lambda x: x[0] > 0,
        },
        pair_observables={"dot": lambda a, b: a @ b + a[0]},
    )
    x = result["copy"]
    np.testing.assert_array_equal(result.states, x[:, 6::7])
    np.testing.assert_allclose(
        [result["scaled"], result["own"], result["up"]], [2 * x[..., 0], 5 * x[..., 0], x[..., 0] > 0]
    )
    np.testing.assert_allclose(result["dot"], (x[::2] * x[1::2]).sum(2) + x[::2, :, 0])


def test_seeds():
    def run(rng):
        return fastmh.sample(bowl, 0.0, draws=5, warmup=0, rng=rng)

    unseeded, generator = run(None), np.random.default_rng(1)
    assert_same_bits(unseeded, run(unseeded.seed))
    assert_same_bits(run(7), run(np.random.SeedSequence(7)))
    assert_same_bits(run(generator), run(np.random.default_rng(1)))
    others = [unseeded, run(None), run(generator), run(1), *map(run, np.random.SeedSequence(1).spawn(2))]
    assert len({result.energy.tobytes() for result in others}) == len(others)


def test_a_converged_run_extends_like_one_of_fixed_length():
    result = fastmh.sample(wells, np.zeros(2), min_ess=100, rng=1)
    draws, thin = result.energy.shape[1], (result.info["steps"] - result.warmup) // result.energy.shape[1]
    whole = fastmh.sample(wells, np.zeros(2), draws=draws + 10, thin=thin, warmup=result.warmup, rng=1)
    final = result.final.copy()
    assert_same_bits(result.extend(10), whole)
    assert_same_bits(result.extend(3).extend(7), whole)
    np.testing.assert_array_equal(result.final, final)


def test_max_seconds_returns_what_there_is():
    result = fastmh.sample(wells, np.zeros(3), draws=10**6, thin=10**5, max_seconds=0.4, chains=4, rng=1)
    assert not result.finished
    assert 0 < result.energy.shape[1] < 10**6
    assert np.all(result.energy > 0)


def threaded_run(seed):
    return fastmh.sample(wells, np.zeros(3), draws=100, thin=2000, threads=2, rng=seed).energy


def test_several_python_threads_and_a_fork():
    expected = [threaded_run(seed) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(threaded_run, range(4))), expected)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        np.testing.assert_array_equal(pool.map_async(threaded_run, range(4)).get(60), expected)


BAD_ARGUMENTS = [
    *(
        ({"temperature": value}, "temperature")
        for value in (0, -1, np.nan, np.inf, [], [1, 0], [[1, 2]], "hot", None)
    ),
    *(({name: value}, name) for name in ("draws", "thin", "chains", "threads") for value in (0, 1.5, "3")),
    ({"warmup": -1}, "warmup"),
    ({"min_ess": 100}, "not both"),
    ({"draws": None, "min_ess": -1}, "min_ess"),
    ({"max_seconds": 0}, "max_seconds"),
    ({"draws": 10**12, "max_seconds": 1}, "draws=.*memory"),
    ({"chains": 10**12}, "chains=.*memory"),
    ({"acceptance": "gibbs"}, "acceptance"),
    ({"rng": -1}, "rng"),
    ({"rng": "seed"}, "rng"),
    ({"start": None}, "start"),
    ({"start": []}, "start"),
    ({"start": np.ma.array([1, 2], mask=[0, 1])}, "masked"),
    ({"target": fastmh.models.Ising, "start": None}, "target"),
    ({"start": [1, np.nan]}, "start"),
    ({"start": [1j, 2]}, "start"),
    ({"start": [[1], [2, 3]]}, "start"),
    ({"starts": [[1, 2]]}, "not both"),
    ({"start": None, "starts": [[1, 2]], "chains": 3}, "chains=3"),
    ({"bounds": (1, 0)}, "bounds"),
    ({"bounds": (0, [1, 2, 3])}, "bounds"),
    ({"bounds": 1}, "bounds"),
    ({"target": lambda x: x**2}, r"array of shape \(2,\)"),
    ({"target": lambda x: None}, "real numbers"),
    ({"target": lambda x: 1j * x[0]}, "real numbers"),
    ({"target": lambda x, k: k}, "args"),
    ({"target": 3.0}, "target"),
    ({"move": bowl}, "Proposal"),
    ({"move": moves.RandomWalk}, "move"),
    ({"move": moves.Wolff()}, "Wolff"),
    ({"move": moves.RandomWalk([1, 2, 3])}, "scale"),
    ({"move": moves.RandomWalk([[1, 2], [2, 1]])}, "positive definite"),
    ({"move": moves.Hamiltonian(gradient=lambda x: 2 * x)}, "gradient does not match"),
    ({"move": moves.Hamiltonian(gradient=lambda x: x[0])}, "gradient returned shape"),
    ({"observables": [bowl]}, "observables"),
    ({"observables": {"energy": bowl}}, "'energy'"),
    ({"observables": {"a": 1}}, "'a'"),
    ({"pair_observables": {"q": np.dot}, "chains": 3}, "even"),
    ({"keep_states": -1}, "keep_states"),
    ({"comm": 4}, "comm"),
]


@pytest.mark.parametrize(("arguments", "message"), BAD_ARGUMENTS)
def test_bad_arguments_are_refused_by_name(arguments, message):
    with pytest.raises(ValueError, match=message):
        fastmh.sample(**{"target": bowl, "start": [0.5, 0.5], "draws": 10, **arguments})

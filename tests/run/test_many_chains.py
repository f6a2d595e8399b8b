"""Setting up, storing and annealing many chains, which takes other routes than a few do."""

import dataclasses
import warnings

import numpy as np
import pytest

import fastmh
from fastmh import lattices, models
from fastmh.arguments.problem import make_problem
from fastmh.compiler.fingerprint import fingerprint
from fastmh.plan.choose import simulation_for
from fastmh.rows import Rows
from fastmh.run.engine import Engine
from fastmh.run.ranks import Ranks
from fastmh.run.tuning import POOLED_CHAINS

pytestmark = pytest.mark.filterwarnings("ignore::fastmh.ConvergenceWarning")

RNG = np.random.default_rng(0)
SPINS = {
    "bits": models.Ising(lattices.square(6), RNG.choice([-1, 1], 72)),
    "graph": models.Ising(lattices.triangular(4), -1.0),
    "sites": models.Potts(lattices.square(4), 3, -1.0),
}


def tilted(x):
    return 0.5 * x[0] ** 2 + 8 * (x[0] - x[1]) ** 2


def simulations(target, start=None, ranks=1, temperatures=(3.0,), **arguments):
    problem = make_problem(target, start, temperatures=np.array(temperatures), seed=1, **arguments)
    return [simulation_for(dataclasses.replace(problem, rank=rank, ranks=ranks)) for rank in range(ranks)]


def starts_of(parts):
    """The states of all ranks, by slot."""
    states = np.concatenate(
        [each.system.unpacked_states(each.fields.arrays)[each.slots.live] for each in parts]
    )
    return states[np.argsort(np.concatenate([each.slots.row[each.slots.live] for each in parts]))]


@pytest.mark.parametrize("name", SPINS)
def test_default_starts_are_independent_and_the_same_on_any_ranks(name):
    model = SPINS[name]
    alone, shared = (simulations(model, chains=20_003, ranks=ranks) for ranks in (1, 3))
    assert alone[0].system.name == name
    states = starts_of(alone)
    np.testing.assert_array_equal(starts_of(shared), states)
    # No batch repeats another, and every spin is fair.
    first = (states == model.values[0]).reshape(len(states), -1) - 1 / len(model.values)
    assert np.abs(first.mean(0)).max() < 4.5 * first.std() / np.sqrt(len(states))
    spectrum = np.abs(np.fft.rfft(first, axis=0)) ** 2
    correlation = np.fft.irfft(spectrum.sum(1))
    assert np.abs(correlation[1:]).max() < 5.5 * correlation[0] / np.sqrt(first.size)


@pytest.mark.parametrize("name", SPINS)
def test_an_array_of_spins_starts_each_chain(name):
    model = SPINS[name]
    given = np.random.default_rng(1).choice(model.values, (1003, *model.state_shape))
    np.testing.assert_array_equal(starts_of(simulations(model, starts=given, ranks=2)), given)
    given[-1].flat[-1] = 7
    with pytest.raises(ValueError, match="starts holds 7"):
        simulations(model, starts=given)


@pytest.mark.parametrize("shape", [(), (2,), (2, 3)])
@pytest.mark.parametrize("dtype", [float, np.float32, int])
def test_stores_know_an_array_of_starts_as_the_list_of_its_rows(shape, dtype):
    starts = (10 * np.random.default_rng(0).normal(size=(*shape, 1000))).astype(dtype).T
    assert fingerprint(Rows(starts)) == fingerprint(list(starts))


def test_arrays_lists_tables_and_dicts_of_starts_give_the_same_run():
    pandas = pytest.importorskip("pandas")
    starts = np.random.default_rng(0).uniform(size=(1000, 2))
    forms = starts, starts.tolist(), pandas.DataFrame(starts, columns=["a", "b"])
    runs = [fastmh.sample(tilted, starts=each, bounds=(-1, 2), draws=4, warmup=0, rng=1) for each in forms]
    named = {"a": starts[:, 0], "b": starts[:, 1]}
    runs.append(
        fastmh.sample(
            lambda p: tilted([p["a"], p["b"]]), starts=named, bounds=(-1, 2), draws=4, warmup=0, rng=1
        )
    )
    for run in runs[1:]:
        np.testing.assert_array_equal(run.energy, runs[0].energy)


def test_a_failure_among_many_blocks_names_its_chain():
    def energy(x):
        return float(np.sum(np.sort(x) ** 2)) + [0.0][int(x[0] > 5)]

    starts = np.zeros((2000, 2))
    starts[1500, 0] = 6
    with pytest.raises(IndexError):
        fastmh.sample(energy, starts=starts, draws=4)
    with pytest.raises(fastmh.EnergyError, match="chain 1500"):
        fastmh.sample(lambda x: np.sum(np.sqrt(5 - x)), starts=starts, draws=4)


@pytest.mark.parametrize("tempering", [False, True])
def test_only_pooled_chains_have_samples_and_each_rank_finds_its_own(tempering):
    setting = {"chains": 1001, "temperatures": (1.0, 2.0, 3.0), "tempering": tempering}
    parts = simulations(tilted, np.zeros(2), ranks=7, **setting)
    for each in parts:
        Engine(each, Ranks(), None, [])
    rows = [each.slots.row[each.slots.live & (each.slots.chain < POOLED_CHAINS)] for each in parts]
    for each, own in zip(parts, rows, strict=True):
        assert len(each.fields.arrays["window/samples/states"]) == len(own)
        np.testing.assert_array_equal(
            each.fields.share_of("window/samples/states", np.concatenate(rows)), own
        )
    assert len({each.fields.most_bytes("window/samples/states") for each in parts}) == 1


def test_a_store_has_few_files_and_resumes_with_the_same_bits(tmp_path):
    setting = {"chains": 5003, "temperature": [1.0, 2.0], "warmup": 300, "thin": 8, "rng": 1}
    whole = fastmh.sample(tilted, np.zeros(2), draws=12, **setting)
    assert all(whole.info["moves"][0]["correlated"])  # so the shared matrix must be restored too
    fastmh.sample(tilted, np.zeros(2), draws=5, store=tmp_path, **setting)
    fastmh.sample(tilted, np.zeros(2), draws=12, store=tmp_path, **setting)
    loaded = fastmh.load(tmp_path)
    np.testing.assert_array_equal(loaded.states, whole.states)
    np.testing.assert_array_equal(loaded.acceptance_rate, whole.acceptance_rate)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(loaded.estimate("states").error, whole.estimate("states").error)
    assert len(list(tmp_path.rglob("*"))) < 50


@pytest.mark.parametrize("target", [tilted, SPINS["sites"], models.Finite([0.0, 1.0, 0.5])])
def test_an_annealing_gives_the_energies_of_its_states(target):
    found = fastmh.anneal(target, np.ones(2) if target is tilted else None, chains=1100, steps=4, rng=1)
    energy = getattr(target, "energy", target)
    np.testing.assert_allclose(found.energy, [energy(state) for state in found.final], atol=1e-12)
    assert found.best_energy == energy(found.best_state) <= found.energy.min() + 1e-12

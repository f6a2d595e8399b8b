"""A store that another build wrote is returned, continued or extended, and keeps every draw."""

import contextlib
import functools
import json
import shutil

import numpy as np
import pytest
from scipy.interpolate import CubicSpline

import fastmh
from fastmh import lattices, models, moves
from fastmh.results import record
from tests.cases import CASES, MODULES
from tests.harness import assert_agrees, assert_case_agrees, assert_same_bits
from tests.run.test_continuing import another_build, out_of_time_at
from tests.store.helpers import assert_same, everything, run
from tests.store.old_calls import CALLS, sample, soft, wells
from tests.store.test_arrays import contents
from tests.store.test_format_1 import unpack

pytestmark = pytest.mark.filterwarnings("ignore::fastmh.SlowPathWarning")
FAMILIES = pytest.mark.parametrize("case", [each.CASES[0] for each in MODULES], ids=lambda case: case.name)


def assert_begins_with(result, had):
    for name in result.names:
        np.testing.assert_array_equal(result[name][tuple(map(slice, had[name].shape))], had[name])


@pytest.mark.parametrize("name", [name for name in CALLS if name not in ("out_of_time", "killed")])
def test_a_finished_store_is_returned_as_it_is(name, tmp_path):
    path, had = unpack(name, tmp_path)
    before, loaded = contents(path), fastmh.load(path)
    result = sample(name, store=path)
    np.testing.assert_equal(everything(result), {key: had[key] for key in everything(result)})
    assert (result.finished, result.converged, result.info) == (True, loaded.converged, loaded.info)
    assert {file: contents(path)[file] for file in before} == before


@functools.cache
def wells_energy(size, temperature):
    """By transfer matrices, on a grid that is fine enough for a dozen digits."""
    x = np.linspace(-4, 4, 400)

    def log_partition(beta):
        weights = site = np.exp(-beta * (x**2 - 1) ** 2)
        for _ in range(size - 1):
            weights = site * (np.exp(-beta * 0.5 * (x - x[:, None]) ** 2) @ weights)
        return np.log(weights.sum())

    return (log_partition(1 / temperature - 1e-5) - log_partition(1 / temperature + 1e-5)) / 2e-5


def mean_of(energies):
    return np.average(energies, weights=np.exp(-energies))


@pytest.mark.parametrize("name", CALLS)
def test_the_old_draws_stay_and_the_new_ones_are_right(name, tmp_path):
    path, had = unpack(name, tmp_path)
    result = sample(name, store=path).extend(4000 if name == "particles" else 30_000)
    assert_begins_with(result, had)
    np.testing.assert_array_equal(result.temperature, had["temperature"])
    assert (result.seed, result.finished) == (7, True)
    assert json.loads((path / "fastmh.json").read_text())["format"] == 2
    call, error = CALLS[name](), 0.0
    if call["target"] is wells:
        exact = np.vectorize(wells_energy)(len(call["start"]), result.temperature)
    elif name == "finite":
        exact = mean_of(np.array([0.0, 1.0, 0.3, 2.0]))
    elif name == "proposal":
        exact = 2 * mean_of(0.1 * np.arange(-50, 51) ** 2)
    else:
        # These have no closed form. Fresh runs are compared with exact values in test_cases.py.
        fresh = sample(name, draws=result.energy.shape[-1], warmup=1000, keep_states=False, rng=8)
        exact, error = fresh.estimate("energy").value, fresh.estimate("energy").error
    assert_agrees(result.estimate("energy"), exact, exact_error=error)


def stiffer(x):
    return wells(x) + 0.01 * x[0] ** 2


@pytest.mark.parametrize(
    ("name", "change", "what"),
    [
        *((name, {"target": stiffer}, "target") for name in CALLS if CALLS[name]()["target"] is wells),
        ("packed_ising", {"target": models.Ising(lattices.square(16), h=0.01)}, "target"),
        ("packed_ising", {"target": models.Ising(lattices.square(8))}, "target"),
        ("packed_ising", {"move": moves.Wolff()}, "move"),
        ("packed_ising", {"move": None}, None),
        ("xy", {"target": models.XY(lattices.square(4), J=1.01)}, "target"),
        ("xy", {"temperature": [0.8, 1.3]}, "temperature"),
        ("particles", {"target": models.Particles(27, lambda r: 1.01 * soft(r), 1.6, density=0.5)}, "target"),
        ("particles", {"target": models.Particles(27, soft, 1.6, density=0.49)}, "target"),
        ("finite", {"target": models.Finite([0.0, 1.1, np.inf, 0.3, 2.0])}, "target"),
        ("proposal", {"target": lambda s: 0.11 * (s[0] ** 2 + s[1] ** 2)}, "target"),
        ("proposal", {"move": None}, "move"),
        ("tuned_ladder", {"observables": {"x₀": lambda x: x[1]}}, "x₀"),
        ("tuned_ladder", {"pair_observables": {"q": lambda a, b: a @ a}}, "'q'"),
        ("tuned_ladder", {"temperature": fastmh.Tempering.between(0.3, 3, 5)}, "temperature"),
        ("hamiltonian", {"move": moves.Hamiltonian(0.1)}, "move"),
        ("min_ess", {"min_ess": 300}, "min_ess"),
        *(
            ("killed", {argument: value}, argument)
            for argument, value in {
                "start": np.ones(2),
                "bounds": (-9, 9),
                "thin": 4,
                "warmup": 65,
                "chains": 6,
                "acceptance": "barker",
                "keep_states": False,
                "rng": 8,
                "draws": 79,
            }.items()
        ),
    ],
)
def test_a_changed_function_or_argument_is_refused(name, change, what, tmp_path):
    path, _ = unpack(name, tmp_path)
    before = contents(path)
    # Format 1 does not tell a spin model's default moves from the same ones given by name.
    with pytest.raises(ValueError, match=what) if what else contextlib.nullcontext():
        sample(name, store=path, **change)
    assert {file: contents(path)[file] for file in before} == before


@pytest.mark.parametrize("name", ["killed", "out_of_time"])
def test_it_resumes_to_the_same_bits_wherever_it_is_stopped(name, tmp_path):
    path, had = unpack(name, tmp_path)
    whole = sample(name, store=shutil.copytree(path, tmp_path / "whole"))
    retuning = whole.info["retuning_steps"]
    for step in (1, retuning // 2, retuning, retuning + 52):
        with out_of_time_at(step):
            stopped = sample(name, store=path)
        assert not stopped.finished
        assert (stopped.energy.shape == had["energy"].shape) == (step <= retuning)
        assert_begins_with(fastmh.load(path), had)
    assert_same(sample(name, store=path), whole)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_every_case_goes_on_from_its_last_states(case, tmp_path):
    settings = {"warmup": 100, "thin": 2, "keep_states": 3, "store": tmp_path}
    with another_build(), out_of_time_at(121):
        had = everything(case.sample(draws=20, **settings))
    with out_of_time_at(0):
        np.testing.assert_allclose(case.sample(draws=20, **settings).final, had["final"], 1e-14, 1e-14)
    result = case.sample(draws=20, **settings)
    assert_begins_with(result, had)
    assert result.energy.shape[-1] == 20


@FAMILIES
@pytest.mark.parametrize("length", ["draws", "min_ess"])
def test_a_store_that_never_left_warm_up(case, length, tmp_path):
    settings = {"draws": None, length: case.draws if length == "draws" else 10_000, "store": tmp_path}
    with another_build(), out_of_time_at(40):
        assert case.sample(**settings).energy.size == 0
    result = case.sample(**settings)
    assert result.finished and result.info["earlier"]["steps"] == 40
    assert result.info["steps"] == result.warmup + result.thin * result.energy.shape[-1]
    assert_case_agrees(case, result, case.temperature)


def test_each_build_has_streams_of_its_own(tmp_path):
    """On a flat target every proposal is accepted, so the steps show the random numbers themselves."""
    settings = {"move": moves.RandomWalk(1.0), "warmup": 0, "chains": 8, "rng": 1, "store": tmp_path}
    for count, build in enumerate("abab", 1):
        with another_build(build):
            result = fastmh.sample(lambda x: 0 * x, 0.0, draws=50 * count, **settings)
    steps = np.diff(result.states, prepend=0.0)
    assert np.abs(steps).max() <= 3**0.5 and np.diff(np.sort(steps.ravel())).min() > 1e-11


def test_rates_and_counts_cover_all_the_draws(tmp_path):
    for build, draws in (("first", 300), ("second", 500), ("third", 550)):
        with another_build(build):
            result = run(tmp_path, draws)
    with another_build("fourth"), out_of_time_at(20):
        run(tmp_path, 551)
    np.testing.assert_array_equal(fastmh.load(tmp_path).acceptance_rate, result.acceptance_rate)
    moved = np.any(np.diff(result.states, axis=1) != 0, axis=-1).sum(1)
    # The move before each build's first draw cannot be seen, and retuning shows as a move.
    assert np.abs(result.acceptance_rate * 550 - moved).max() < 3.5
    assert (result.warmup, result.info["retuning_steps"], result.info["steps"]) == (50, 50, 550 + 3 * 50)
    assert result.info["proposals"] == 16 * result.info["steps"]


def test_swaps_are_counted_on(tmp_path):
    path, _ = unpack("tuned_ladder", tmp_path)
    before = fastmh.load(path)
    with out_of_time_at(500):
        after = sample("tuned_ladder", store=path, draws=25)
    np.testing.assert_array_equal(after.swap_rate, before.swap_rate)
    np.testing.assert_array_equal(after.round_trips, before.round_trips)


def test_the_stores_choices_stand_in_for_other_defaults(tmp_path):
    with another_build():
        had = everything(run(tmp_path, 30, chains=6, keep_states=4))
    for draws in (40, 50):
        result = run(tmp_path, draws, chains=None, warmup=None, rng=None)
        assert result.states.shape == (6, draws // 4, 2)
        assert_begins_with(result, had)


@pytest.mark.parametrize("stop", [20, 53], ids=["in warm-up", "between draws"])
@pytest.mark.parametrize("where", ["target", "observable", "proposal"])
def test_a_change_is_noticed_without_a_draw_to_compare(where, stop, tmp_path):
    def call(changed):
        k = {
            name: CubicSpline([0, 1], [1.0 + (name == changed)] * 2)
            for name in ("target", "observable", "proposal")
        }
        return fastmh.sample(
            lambda x: float(k["target"](0)) * x * x,
            1.0,
            move=moves.Proposal(lambda x, rng: x + float(k["proposal"](0)) * rng.normal()),
            observables={"y": lambda x: float(k["observable"](0)) * x},
            **{"draws": 5, "thin": 2, "warmup": 50, "keep_states": False, "store": tmp_path, "rng": 1},
        )

    with another_build(), out_of_time_at(stop):
        call(None)
    with pytest.raises(ValueError, match="has changed"):
        call(where)
    assert call(None).finished


def test_a_states_bookkeeping_is_loaded_with_it(tmp_path):
    def propose(state, rng):
        x, total = state
        i, step = rng.integers(3), rng.normal()
        return (i, step), (x[i] + step) ** 2 - x[i] ** 2 if abs(total[0] - x.sum()) < 1e-9 else np.nan

    def apply(state, change):
        state[0][change[0]] += change[1]
        state[1][0] += change[1]

    settings = {"move": moves.Local(propose, apply), "warmup": 20, "store": tmp_path, "rng": 1}
    with another_build():
        fastmh.sample(lambda x: x @ x, (np.zeros(3), np.zeros(1)), draws=10, **settings)
    result = fastmh.sample(lambda x: x @ x, (np.zeros(3), np.zeros(1)), draws=10_000, **settings)
    assert_agrees(result.estimate("energy"), 1.5)


def test_hard_spheres_of_another_size_are_refused(tmp_path):
    def call(diameter, draws):
        spheres = models.Particles(8, lambda r: np.inf, diameter, box=5.0)
        return fastmh.sample(spheres, draws=draws, warmup=10, store=tmp_path, rng=1)

    with another_build():
        call(1.0, 5)
    with pytest.raises(ValueError, match="target has changed"):
        call(0.9, 10)
    assert call(1.0, 10).finished


@pytest.mark.parametrize("length", [{"draws": 300}, {"draws": None, "min_ess": 3000, "warmup": 20}], ids=str)
def test_a_quantity_whose_definition_has_changed_is_retired(length, tmp_path, monkeypatch):
    def call():
        settings = {"warmup": 20, "temperature": [2.0, 3.0], "keep_states": True, "store": tmp_path, "rng": 1}
        return fastmh.sample(models.Ising(lattices.square(4)), **settings | length)

    with another_build(), out_of_time_at(50):
        had = everything(call())
    monkeypatch.setitem(record.DEFINITIONS, "spins", {"magnetization": 2})
    with pytest.warns(UserWarning, match="does not define 'magnetization' as the store does"):
        result = call()
    with another_build("a later one"):
        later = call().extend(10)
    for each in (result, later, fastmh.load(tmp_path)):
        assert each.names == ["energy", "states"] and each.energy.shape[-1] >= 300
        assert_begins_with(each, had)
        np.testing.assert_array_equal(each.at(3.0)["magnetization"], had["magnetization"][1])
    sizes = pytest.importorskip("xarray").open_zarr(tmp_path, group="posterior", consolidated=False).sizes
    assert (sizes["magnetization_draw"], sizes["draw"]) == (had["energy"].shape[-1], later.energy.shape[-1])


def test_divergences_stay_counted(tmp_path):
    settings = {"move": moves.Hamiltonian(3.0), "store": tmp_path}
    with another_build():
        (before,) = run(None, 50, **settings).info["moves"][0]["divergences"]
    result = run(None, 51, **settings)
    assert result.info["moves"][0]["divergences"][0] >= before > 16
    assert_same_bits(fastmh.load(tmp_path), result)


@FAMILIES
def test_an_annealing(case, tmp_path):
    def call(**changes):
        given = {name: value for name, value in case.call().items() if "observables" not in name}
        return fastmh.anneal(**given | {"steps": 100, "store": tmp_path, "rng": 1} | changes)

    with another_build(), out_of_time_at(70):
        first = call()
    with pytest.raises(ValueError, match="steps was 100"):
        call(steps=101)
    with out_of_time_at(64):
        taken = call()
    np.testing.assert_allclose(taken.final, first.final, 1e-14, 1e-14)
    np.testing.assert_allclose(taken.best_energy, first.best_energy, 1e-12)
    found = call()
    assert found.finished and found.best_energy <= taken.best_energy + 1e-9
    np.testing.assert_array_equal(found.temperature[:70], first.temperature)
    with another_build():
        np.testing.assert_equal(vars(call()), vars(found))

"""Dict starts and `names`. The reference is the same run on a plain array, which must give the same bits."""

import copy
import pickle

import numpy as np
import pytest

import fastmh
from fastmh import moves

pytestmark = [
    pytest.mark.filterwarnings("ignore::fastmh.ConvergenceWarning"),
    pytest.mark.filterwarnings("error::fastmh.SlowPathWarning"),
]
START, FLAT = {"slope": 0, "offsets": [0.5, 0, 0]}, np.array([0, 0.5, 0, 0])
SHORT = {"draws": 100, "warmup": 64, "chains": 8, "threads": 1, "rng": 1}


def of_dict(p, centre=1.0):
    return (p["slope"] - centre) ** 2 / 2 + np.sum(p["offsets"] ** 2)


def of_array(x, centre=1.0):
    return (x[0] - centre) ** 2 / 2 + np.sum(x[1:] ** 2)


def test_a_dict_start_is_the_array_with_names():
    named = fastmh.sample(
        of_dict,
        START,
        args=(2.0,),
        bounds={"offsets": (0, None)},
        observables={"shift": lambda p, centre: p["slope"] - centre},
        pair_observables={"gap": lambda p, q: p["slope"] - q["slope"]},
        **SHORT,
    )
    plain = fastmh.sample(of_array, FLAT, args=(2.0,), bounds=([-np.inf, 0, 0, 0], None), **SHORT)
    assert named.info["route"] == "recorded"
    assert np.array_equal(named.states, plain.states)
    assert np.array_equal(named["offsets"], plain.states[..., 1:])
    assert np.allclose(named["shift"], named["slope"] - 2)
    assert np.allclose(named["gap"], named["slope"][::2] - named["slope"][1::2])
    assert named.estimate("slope").value == pytest.approx(plain.states[..., 0].mean())
    assert named.derive(lambda a, b: a * b, "slope", "offsets").value.shape == (3,)
    assert np.array_equal(named.final["offsets"], plain.final[:, 1:])
    assert named.independent()["offsets"].shape[1:] == (3,)
    assert "offsets[2]" in repr(named)
    assert "states" not in repr(named)
    assert np.array_equal(pickle.loads(pickle.dumps(named))["slope"], named["slope"])


def test_starts_by_name():
    first = fastmh.sample(of_dict, START, **SHORT)
    rows = [{name: first.final[name][chain] for name in ("slope", "offsets")} for chain in range(8)]
    rows[1] = dict(reversed(rows[1].items()))
    expected = fastmh.sample(of_array, starts=first.states[:, -1], **SHORT).states
    for starts in (first.final, rows):
        assert np.array_equal(fastmh.sample(of_dict, starts=starts, **SHORT).states, expected)


@pytest.mark.parametrize("options", [{}, {"keep_states": 3}, {"temperature": fastmh.Tempering([1, 2])}])
def test_stores_hold_each_name(tmp_path, options):
    xarray = pytest.importorskip("xarray")
    names = ["slope", "../a/b", "SLOPE", "chain"]
    call = {"names": names, **SHORT, **options}
    whole = fastmh.sample(of_array, FLAT, **call)
    fastmh.sample(of_array, FLAT, store=tmp_path, **call | {"draws": 40}).extend(20)
    fastmh.sample(of_array, FLAT, store=tmp_path, **call)
    loaded = fastmh.load(tmp_path)
    assert np.array_equal(loaded.states, whole.states)
    assert np.array_equal(loaded.states[..., 1::2, :0:-2], whole.states[..., 1::2, :0:-2])
    assert np.array_equal(loaded["../a/b"], whole.states[..., 1])
    assert np.array_equal(loaded.estimate("chain").quantile(0.3), whole.estimate("chain").quantile(0.3))
    assert np.array_equal(loaded.at(1.0)["SLOPE"], whole.at(1.0).states[..., 2])
    assert np.array_equal(
        xarray.open_zarr(tmp_path, group="posterior", consolidated=False).slope, whole["slope"]
    )
    assert "chain_" in repr(loaded.to_arviz())
    with pytest.raises(ValueError, match="names was"):
        fastmh.sample(of_array, FLAT, store=tmp_path, **call | {"names": list("abcd")})


def test_rounds_in_a_store_and_another_build(tmp_path, monkeypatch):
    call = {"min_ess": 300, "threads": 1, "rng": 1}
    whole = fastmh.sample(of_dict, START, **call)
    assert np.array_equal(fastmh.sample(of_dict, START, store=tmp_path / "a", **call).states, whole.states)
    first = np.array(fastmh.sample(of_dict, START, store=tmp_path / "b", **SHORT).states)
    monkeypatch.setattr("fastmh.store.checkpoint.BUILD", "another")
    longer = fastmh.sample(of_dict, START, store=tmp_path / "b", **SHORT | {"draws": 150})
    assert "earlier" in longer.info
    assert longer["offsets"].shape == (8, 150, 3)
    assert np.array_equal(longer.states[:, :100], first)


def test_anneal(tmp_path):
    found = fastmh.anneal(of_dict, START, bounds={"slope": (None, 0.5)}, store=tmp_path, threads=1, rng=1)
    for each in (found, fastmh.load(tmp_path)):
        assert each.best_state["slope"] == pytest.approx(0.5, abs=0.01)
        assert each.final["offsets"].shape == (len(each.energy), 3)


def literal(p, rng):
    return {"offsets": p["offsets"] + rng.normal(size=3), "slope": p["slope"] + rng.normal()}, 0.0


def merged(p, rng):
    return dict({**p, "offsets": p["offsets"] + rng.normal(size=3)}, slope=p["slope"] + rng.normal())


def edited(p, rng):
    q = copy.deepcopy(p)
    q["offsets"] += rng.normal(size=3)
    q["slope"] += rng.normal()
    return q


def test_a_comprehension_is_spelled_out():
    move = moves.Proposal(lambda p, rng: {key: value + rng.normal() for key, value in p.items()})
    result = fastmh.sample(of_dict, START, move=move, **SHORT)
    assert result.info["moves"][0]["route"] == "numba"
    assert np.allclose(result["offsets"][..., 0] - result["offsets"][..., 1], 0.5)
    assert result["slope"].std() > 0.5


def step(x, rng):
    y = x.copy()
    y[1:] += rng.normal(size=3)
    y[0] += rng.normal()
    return y


@pytest.mark.parametrize("proposal", [literal, merged, edited])
def test_proposals_of_dicts_compile(proposal):
    named = fastmh.sample(of_dict, START, move=moves.Proposal(proposal), **SHORT)
    assert named.info["moves"][0]["route"] == "numba"
    assert np.allclose(named.states, fastmh.sample(of_array, FLAT, move=moves.Proposal(step), **SHORT).states)


def test_an_energy_that_needs_numba():
    def model(slope, offsets):
        return (slope - 1) ** 2 / 2 + np.sum(offsets**2) + FLAT[0] * FLAT[int(slope) % 4]

    result = fastmh.sample(lambda p: model(**p), START, **SHORT)
    assert result.info["route"] == "numba"
    assert np.allclose(result.energy[0], [of_array(x) for x in result.states[0]])


def test_an_integer_stays_one_beside_floats():
    costs = np.array([0.0, 1.0, 0.5])

    def propose(p, rng):
        k, x = rng.integers(3), p["x"] + rng.normal()
        return (k, x), costs[k] - costs[p["k"]] + (x**2 - p["x"] ** 2) / 2

    def apply(p, change):
        p["k"], p["x"] = change

    result = fastmh.sample(
        lambda p: costs[p["k"]] + p["x"] ** 2 / 2,
        {"k": 0, "x": 0},
        move=moves.Local(propose, apply),
        threads=1,
        rng=1,
    )
    assert result.info["route"] == result.info["moves"][0]["route"] == "numba"
    assert result.final["k"].dtype == np.int64
    found = result.estimate("k")
    assert abs(found.value - np.average([0, 1, 2], weights=np.exp(-costs))) < 4 * found.error < 0.1
    assert result.estimate("x").sd == pytest.approx(1, abs=0.1)


def test_check_and_gradients_take_dicts():
    def scaling(p, rng):
        return {"x": p["x"] * np.exp(rng.normal())}

    assert not fastmh.check(lambda p: p["x"], {"x": 1.0}, move=moves.Proposal(scaling), rng=1).ok
    move = moves.Hamiltonian(gradient=lambda p: {"slope": p["slope"] - 1, "offsets": p["offsets"]})
    with pytest.raises(ValueError, match="gradient does not match"):
        fastmh.sample(of_dict, START, move=move, **SHORT)
    move = moves.Hamiltonian(gradient=lambda p: {"slope": p["slope"] - 1, "offsets": 2 * p["offsets"]})
    assert fastmh.sample(of_dict, START, move=move, **SHORT).acceptance_rate.min() > 0.3


def test_a_parameter_that_drifts_is_named():
    result = fastmh.sample(lambda p: p["a"] ** 2, {"a": 0.0, "idle": 0.0}, threads=1, rng=1)
    assert np.isinf(result.estimate("idle").error)
    assert np.isfinite(result.estimate("a").error)
    assert "without a mean (?): idle." in repr(result)


def test_an_error_shows_the_state_by_name():
    with pytest.raises(fastmh.EnergyError, match="slope = 0") as caught:
        fastmh.sample(of_dict, START, bounds={"slope": (1, 2)})
    assert caught.value.state["offsets"].tolist() == START["offsets"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"start": {"energy": 0.0}}, "'energy', but results use that"),
        ({"start": {1: 0.0}}, "must be strings"),
        ({"start": {}}, "is empty"),
        ({"start": {"a": {"b": 1.0}}}, r"start\['a'\] must hold real numbers"),
        ({"starts": [START, {"slope": 0.0}]}, "must all be dicts with the keys"),
        ({"starts": START}, "one state per chain"),
        ({"start": START, "names": list("abcd")}, "not both"),
        ({"start": START, "bounds": {"slop": (0, 1)}}, "bounds has the name 'slop'"),
        ({"start": START, "bounds": {"slope": (1, -1)}}, r"bounds\['slope'\]"),
        ({"start": START, "observables": {"slope": len}}, "both a parameter and an observable"),
        ({"start": START, "move": moves.Proposal(lambda p, rng: {"slope": 1.0})}, "a dict with the keys"),
        ({"start": FLAT, "names": list("abc")}, "names has 3 entries"),
        ({"start": FLAT, "names": list("abca")}, "'a' twice"),
        ({"start": np.zeros((10, 4)), "names": list("abcd")}, "starts=p0"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        fastmh.sample(of_dict, **arguments)

"""What xarray and ArviZ see, and what becomes of what they add."""

import numpy as np
import pytest
import xarray
import zarr

import fastmh
from fastmh import models, moves, observables
from tests.run.test_continuing import out_of_time_at
from tests.store import old_calls
from tests.store.helpers import assert_same, rounds, run
from tests.store.old_calls import first, overlap, soft
from tests.store.test_format_1 import unpack


def opened(path):
    return xarray.open_zarr(path, group="posterior", consolidated=False)


def test_coordinates_of_a_tuned_ladder(tmp_path):
    ladder = fastmh.Tempering.between(0.3, 3, 4)
    settings = {"temperature": ladder, "warmup": 2000, "keep_states": 3, "pair_observables": {"q": overlap}}
    result = run(tmp_path, 10, chains=4, **settings).extend(2)
    data = opened(tmp_path)
    assert not np.allclose(result.temperature, ladder.values)
    assert {name: axis.values.tolist() for name, axis in data.coords.items()} == {
        "temperature": result.temperature.tolist(),
        "chain": [0, 1, 2, 3],
        "pair": [0, 1],
        "draw": list(range(12)),
        "states_draw": [2, 5, 8, 11],
    }
    energies = np.apply_along_axis(old_calls.wells, -1, data.states.values)
    np.testing.assert_allclose(data.energy.sel(draw=data.states_draw), energies)


def test_coordinates_of_a_long_run_at_one_temperature(tmp_path):
    run(tmp_path, 30_000, temperature=2).extend(40_000)
    data = opened(tmp_path)
    assert set(data) == {"energy", "states"} and data.energy.temperature == 2
    np.testing.assert_array_equal(data.draw, np.arange(70_000))


def test_the_radii_of_g_of_r(tmp_path):
    fluid = models.Particles(27, soft, 1.6, density=0.5)
    g = observables.RadialDistribution(10, 1.5)
    result = fastmh.sample(fluid, draws=4, warmup=4, observables={"g": g}, store=tmp_path, rng=1)
    for data in (opened(tmp_path), result.to_arviz().posterior):
        np.testing.assert_array_equal(data.g_dim_0, g.r)


def test_what_the_user_adds_outlasts_rounds_and_extensions(tmp_path):
    with out_of_time_at(2600):
        rounds(tmp_path)
    for group in ("posterior", "analysis"):
        fit = xarray.Dataset({"fit": ("k", [1.0, 2.0])})
        fit.to_zarr(tmp_path, group=group, mode="a", consolidated=False)
    nodes = ["", "posterior", "posterior/energy", "posterior/draw"]
    for node in nodes:
        zarr.open(tmp_path / node, mode="r+").attrs["note"] = node
    notes = [tmp_path / node / name for node in nodes for name in ("c.txt", "c.1", "zarr.json.new")]
    notes.remove(tmp_path / "posterior/draw/c.1")
    for path in notes:
        path.write_text("mine")
    with pytest.warns(UserWarning):
        zarr.consolidate_metadata(tmp_path)

    result = rounds(tmp_path).extend(5)
    assert_same(result, rounds(None).extend(5))
    assert [zarr.open(tmp_path / node, mode="r").attrs["note"] for node in nodes] == nodes
    assert {path.read_text() for path in notes} == {"mine"}
    root = zarr.open(tmp_path, mode="r")
    assert root["analysis/fit"][:].tolist() == root["posterior/fit"][:].tolist() == [1, 2]
    np.testing.assert_array_equal(root["posterior/energy"][:], result.energy)


def test_a_coordinate_that_the_user_made_stays(tmp_path):
    path, _ = unpack("xy", tmp_path)
    kelvin = xarray.Dataset(coords={"temperature": [80.0, 120.0]})
    kelvin.to_zarr(path, group="posterior", mode="a", consolidated=False)
    old_calls.sample("xy", store=path, draws=30)
    assert opened(path).energy.temperature.values.tolist() == [80, 120]


def test_an_array_in_the_place_of_ours_is_not_overwritten(tmp_path):
    run(tmp_path)
    zarr.create_array(tmp_path / "posterior/energy", data=np.arange(3.0), overwrite=True)
    with pytest.raises(ValueError, match="overwritten by another program"):
        run(tmp_path)
    assert zarr.open(tmp_path / "posterior/energy", mode="r")[:].tolist() == [0, 1, 2]


@pytest.mark.parametrize("temperature", [1, [1, 2]])
def test_names_reach_arviz(temperature):
    kept = ["β", "mean x", "M", "m", "temperature", "pair", "states_dim_0", "x_draw", "_x", "lp", "chain_"]
    changed = {"E/N": "E\N{DIVISION SLASH}N", "chain": "chain__", "draw": "draw_"}
    result = run(
        None,
        temperature=temperature,
        observables=dict.fromkeys([*kept, *changed], first),
        pair_observables={"q²": overlap},
    )
    tree = result.to_arviz()
    assert list(tree.posterior.data_vars) == ["energy", *kept, *changed.values(), "states"]
    assert [each.long_name for each in tree.posterior.data_vars.values()][1:-1] == [*kept, *changed]
    assert list(tree["posterior_q²"].data_vars) == ["q²"]
    np.testing.assert_allclose(
        tree.posterior["temperature"].mean(["chain", "draw"]), result["β"].mean((-1, -2))
    )
    assert len(pytest.importorskip("arviz_stats").summary(tree)) == 17 * np.size(temperature)


def test_divergences_reach_arviz(tmp_path):
    def diverging(result):
        return result.to_arviz().sample_stats["diverging"].values

    settings = {"move": moves.Hamiltonian(step_size=0.45), "temperature": [0.5, 1.0]}
    result = run(None, **settings)
    flags = diverging(result)
    assert result.names == ["energy", "states"] and flags.dtype == bool and 0 < flags.mean() < 1
    assert flags.sum((0, 1)).tolist() == result.info["moves"][0]["divergences"]
    # A trajectory that diverges is rejected.
    assert not np.diff(result.energy).transpose(1, 2, 0)[flags[:, 1:]].any()
    np.testing.assert_array_equal(diverging(result.at(1.0)), flags[..., 1])

    run(tmp_path, 40, **settings).extend(60)
    assert set(opened(tmp_path)) == set(fastmh.load(tmp_path).names) == {"energy", "states"}
    np.testing.assert_array_equal(diverging(fastmh.load(tmp_path)), flags)
    assert "diverging" not in run(None).to_arviz().sample_stats

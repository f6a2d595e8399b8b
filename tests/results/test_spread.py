"""Standard deviations and quantiles, and where they are shown."""

import pickle

import numpy as np
import pytest
from scipy import stats

import fastmh


@pytest.fixture(scope="module")
def scan():
    call = {"draws": 3000, "thin": 8, "keep_states": 2, "threads": 1, "rng": 1}
    return fastmh.sample(lambda x: x @ x / 2, np.zeros(2), names=["a", "b"], temperature=[1, 2], **call)


def test_they_are_those_of_the_draws(scan, monkeypatch):
    monkeypatch.setattr("fastmh.results.spread._MOST_VALUES", 100)
    found = scan.estimate("states")
    assert np.allclose(found.sd, scan.states.std(axis=(1, 2)))
    assert np.allclose(found.quantile([0, 0.3, 1]), np.quantile(scan.states, [0, 0.3, 1], axis=(1, 2)))
    assert scan.at(2).estimate("b").quantile(0.5) == np.median(scan["b"][1])
    assert fastmh.estimate(scan.energy[0]).sd == pytest.approx(scan.energy[0].std())
    assert np.array_equal(pickle.loads(pickle.dumps(found)).sd, found.sd)


def test_reweighted_ones_are_those_of_the_new_temperature(scan):
    temperatures, fractions = np.array([0.8, 1.5]), np.array([[0.16], [0.84]])
    curve = scan.reweight(temperatures)
    # Five standard errors of these, from some 30,000 effective samples, are about 0.04.
    assert np.allclose(curve.estimate("a").sd, np.sqrt(temperatures), atol=0.04)
    expected = stats.norm.ppf(fractions, scale=np.sqrt(temperatures))
    assert np.allclose(curve.estimate("a").quantile(fractions[:, 0]), expected, atol=0.05)
    assert scan.reweight(1.5).estimate("energy").quantile(0.5) == pytest.approx(1.5 * np.log(2), abs=0.04)


def test_refusals(scan):
    assert not hasattr(scan.estimate("specific_heat"), "sd")
    with pytest.raises(ValueError, match="function of means"):
        scan.derive(np.sqrt, "energy").quantile(0.5)
    with pytest.raises(ValueError, match="from 0 to 1"):
        scan.estimate("a").quantile(84)


def test_the_summary_shows_the_spread(scan):
    rows = {line.split()[0]: line.split() for line in repr(scan.at(2)).splitlines() if line}
    assert rows["mean(error)"][1] == "sd"
    assert float(rows["a"][2]) == pytest.approx(scan["a"][1].std(), abs=0.006)
    assert repr(scan).splitlines()[2].split()[:5] == ["T", "energy", "sd", "a", "sd"]


def test_a_few_names_get_a_corner_plot(scan):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    figure = scan.at(1).plot()
    assert [(axes.get_xlabel(), axes.get_ylabel()) for axes in figure.axes] == [
        ("", ""),
        ("a", "b"),
        ("b", ""),
    ]
    assert "a" in [axes.get_ylabel() for axes in scan.plot().axes]
    pyplot.close("all")

"""A store notices data that has changed where no fingerprint can see it."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import CubicSpline

import fastmh
from fastmh import lattices, models, moves

pytestmark = pytest.mark.filterwarnings("ignore::fastmh.SlowPathWarning")
HIDDEN = {}


def in_a_spline(value):
    spline = CubicSpline([0, 1, 2], [value] * 3)
    return lambda: float(spline(1.0))


def in_labels(value):
    table = pd.Series([1.0, 2.0], index=[f"is {value == 1}", f"is {value != 1}"])
    return lambda: table["is True"]


def in_a_cache(value):
    @functools.cache
    def read():
        return HIDDEN["value"]

    HIDDEN["value"] = value
    return read


def fluid(k):
    return {"target": models.Particles(2, lambda r: k() * (1.5 - r) ** 2, cutoff=1.5, density=0.001)}


CALLS = {
    "target": lambda k: {"target": lambda x: k() * x * x, "start": 1.0},
    "dilute pair": fluid,
    "bond": lambda k: {"target": models.Spins(lattices.chain(3), "angle", lambda a, b: k() * np.cos(a - b))},
    "tabulated bond": lambda k: {
        "target": models.Spins(lattices.chain(3), [0, 1], lambda a, b: k() * [0, 1][a ^ b])
    },
    "observable": lambda k: {
        "target": lambda x: x * x,
        "start": 1.0,
        "observables": {"y": lambda x: k() * x},
    },
    "observable far from the start": lambda k: {
        "target": lambda x: (x - 30) ** 2,
        "start": 0.0,
        "warmup": 300,
        "observables": {"y": lambda x: k() * max(x - 20, 0.0)},
    },
    "observable of bits": lambda k: {
        "target": models.Ising(lattices.square(4)),
        "observables": {"y": lambda s: k() * s[0, 0]},
    },
    "pair observable": lambda k: {
        "target": lambda x: x * x,
        "start": 1.0,
        "pair_observables": {"q": lambda a, b: k() * a * b},
    },
    "proposal": lambda k: {
        "target": lambda x: x * x,
        "start": 1.0,
        "move": moves.Proposal(lambda x, rng: x + k() * rng.normal()),
    },
}


def run(call, hide, value, **options):
    return fastmh.sample(
        **{"warmup": 5, "chains": 2, "thin": 2, "rng": 1, **CALLS[call](hide(value)), **options}
    )


@pytest.mark.parametrize("hide", [in_a_spline, in_labels, in_a_cache])
@pytest.mark.parametrize("call", CALLS)
def test_a_change_is_refused_and_the_same_data_resumes(call, hide, tmp_path):
    run(call, hide, 1.0, draws=4, store=tmp_path)
    with pytest.raises(ValueError, match="changed"):
        run(call, hide, 2.0, draws=8, store=tmp_path)
    resumed = run(call, hide, 1.0, draws=8, store=tmp_path)
    np.testing.assert_array_equal(resumed.energy, run(call, hide, 1.0, draws=8).energy)


def test_one_bond_of_many(tmp_path):
    def sample(strength, draws):
        spline = CubicSpline(np.arange(200), np.where(np.arange(200) == 77, strength, 1.0))
        model = models.Spins(
            lattices.chain(200),
            "angle",
            lambda a, b, i: float(spline(i)) * np.cos(a - b),
            bond_data=np.arange(200),
        )
        fastmh.sample(model, move=moves.SingleSite(), draws=draws, warmup=0, chains=1, rng=1, store=tmp_path)

    sample(1.0, 1)
    with pytest.raises(ValueError, match="changed"):
        sample(2.0, 2)


def test_extending_a_python_function_whose_data_has_changed():
    spline = CubicSpline([0, 1, 2], [1.0] * 3)
    result = fastmh.sample(lambda x: float(spline.integrate(0, x)) * x, 1.0, draws=5, warmup=5, rng=1)
    spline.c *= 2
    with pytest.raises(ValueError, match="target has changed"):
        result.extend(5)


def test_a_noisy_observable_resumes(tmp_path):
    noise = np.random.default_rng(0)
    call = {"observables": {"y": lambda x: x + noise.normal()}, "warmup": 5, "rng": 1, "store": tmp_path}
    fastmh.sample(lambda x: x * x, 1.0, draws=4, **call)
    assert fastmh.sample(lambda x: x * x, 1.0, draws=8, **call).energy.shape[1] == 8


def test_a_large_constant_does_not_hide_a_change(tmp_path):
    def run(value, draws):
        k = in_a_spline(value)
        fastmh.sample(lambda x: 1e7 + k() * x * x, 0.0, draws=draws, warmup=40, rng=1, store=tmp_path)

    run(1.0, 4), run(1.0, 6)
    with pytest.raises(ValueError, match="target has changed"):
        run(1.3, 8)


def test_an_observable_with_rare_noise_resumes(tmp_path):
    noise = np.random.default_rng(0)
    call = {"observables": {"y": lambda x: noise.random() < 0.03}, "warmup": 5, "chains": 4, "rng": 1}
    for draws in range(2, 30):
        assert fastmh.sample(lambda x: x * x, 1.0, draws=draws, store=tmp_path, **call).finished

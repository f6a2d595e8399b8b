import pickle

import numpy as np
import pytest

import fastmh
from fastmh import ConvergenceWarning, Result
from fastmh.results.convergence import judge
from fastmh.results.notation import with_error
from tests.results.synthetic import ar1, oscillator, oscillator_result, record


@pytest.mark.parametrize(
    ("tau", "chains", "draws"), [(1, 4, 500), (19, 1, 5000), (19, 64, 100), (100, 4, 5000), (1000, 4, 30_000)]
)
def test_errors_are_calibrated(tau, chains, draws):
    scores = []
    for seed in range(200):
        x = ar1(seed, tau, chains, draws)
        result = Result(record({"energy": x[None] ** 2 / 2, "states": x[None]}))
        mean = result.estimate("states")
        ratio = result.derive(lambda x, e: np.exp(x) / e, "states", "energy")
        scores.append([mean.value / mean.error, (ratio.value - 2) / ratio.error])
    assert np.all((np.std(scores, axis=0) > 0.85) & (np.std(scores, axis=0) < 1.2))


@pytest.mark.parametrize("shape", [(4, 1003), (3, 70_001, 2), (5, 333, 6, 7), (300, 41), (1, 9, 70_000)])
def test_value_is_the_mean_of_all_draws(shape):
    x = np.random.default_rng(0).normal(3.0, size=shape)
    np.testing.assert_allclose(fastmh.estimate(x).value, x.mean(axis=(0, 1)), rtol=1e-12)


def test_tau_of_ar1_whatever_the_offset_or_scale():
    x = ar1(0, 19, 8, 100_000)
    plain = fastmh.estimate(x)
    assert plain.tau == pytest.approx(19, rel=0.1)
    for changed in (x + 1e9, x * 1e-20):
        assert fastmh.estimate(changed).tau == pytest.approx(plain.tau, rel=1e-5)


def test_agrees_with_arviz():
    stats = pytest.importorskip("arviz_stats.base").array_stats
    x = ar1(1, 9, 4, 8192, 30)
    found, axes = fastmh.estimate(x), {"chain_axis": 0, "draw_axis": 1}
    assert np.mean(found.ess / stats.ess(x, method="mean", **axes)) == pytest.approx(1, abs=0.06)
    x[0] += 0.5
    np.testing.assert_allclose(fastmh.estimate(x).rhat, stats.rhat(x, method="split", **axes), rtol=1e-9)


def test_a_weak_slow_mode_counts():
    x = ar1(0, 1, 4, 50_000, 40) + 0.05 * ar1(1, 1200, 4, 50_000, 40)
    assert np.mean(fastmh.estimate(x).error) == pytest.approx(np.sqrt(4 / 200_000), rel=0.2)


@pytest.mark.parametrize(
    "x",
    [ar1(0, 1000, 4, 300), ar1(0, 1, 2, 1000) + np.array([[-10], [10]]), np.ones((4, 2)), np.ones((4, 0))],
)
def test_an_unknown_error_is_infinite(x):
    with pytest.warns(ConvergenceWarning, match="too short"):
        found = fastmh.estimate(x)
    assert found.error == np.inf
    assert "too short" in str(found)


def test_replicates_are_joint_and_match_the_error():
    result = oscillator_result(temperatures=(1.0, 2.0))
    energy, double = result.estimate("energy"), result.estimate(2 * result.energy + 1)
    np.testing.assert_allclose(double.replicates, 2 * energy.replicates + 1)
    np.testing.assert_allclose(energy.replicates.std(axis=0, ddof=1), energy.error)
    np.testing.assert_allclose(result.at(2.0).estimate("energy").replicates, energy.replicates[:, 1])
    assert abs(np.corrcoef(energy.replicates.T)[0, 1]) < 0.12


def test_derived_quantities_follow_their_definitions():
    e, m, box = ar1(0, 3, 4, 999) + 1e9, ar1(1, 3, 4, 999), 2 + 0.1 * ar1(2, 3, 4, 999, 3)
    draws = {"energy": e[None], "magnetization": m[None], "box": box[None], "q": m[None, :2]}
    result = Result(record(draws, [2.0], size=9, pressure=0.5))
    assert result.estimate("specific_heat").value == pytest.approx(
        np.var(e + box.prod(-1) / 2) / 36, rel=1e-6
    )
    assert result.estimate("susceptibility").value == pytest.approx(9 * np.var(abs(m)) / 2)
    for symmetric, order in (([], m), (["magnetization"], abs(m))):
        spins = Result(record(draws, [2.0], size=9, kind="spins", symmetric=symmetric))
        assert spins.estimate("susceptibility").value == pytest.approx(9 * np.var(order) / 2)
    binder = result.estimate("binder")
    assert binder.value == pytest.approx(1 - np.mean(m**4) / 3 / np.mean(m**2) ** 2)
    assert result.derive(lambda u, q: 2 * u, "binder", "q").value == pytest.approx(2 * binder.value)


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (-1.45312, 4.1e-4, "-1.4531(4)"),
        (2, 0.12, "2.00(12)"),
        (-1e-9, 0.5, "0.0(5)"),
        (3e-7, 4e-9, "3.00(4)e-07"),
    ],
)
def test_notation(value, error, text):
    assert with_error(value, error) == text


def test_independent_states_are_uncorrelated():
    kept = oscillator_result(tau=19, draws=50_000).independent()
    assert kept.shape[1] == 2 and 3000 < len(kept) < 6000
    assert abs(np.corrcoef(kept[1:, 0], kept[:-1, 0])[0, 1]) < 0.06


@pytest.mark.parametrize("draws", [0, 1, 3, 4, 7])
@pytest.mark.parametrize("chains", [1, 4])
@pytest.mark.parametrize("temperatures", [(1.0,), (2.0, 1.0)])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_tiny_results_behave(draws, chains, temperatures):
    x = np.random.default_rng(0).normal(size=(len(temperatures), chains, draws, 2))
    tiny = record({"energy": x[..., 0], "states": x}, temperatures)
    result = pickle.loads(pickle.dumps(Result(tiny)))
    assert f"{draws} draw" in str(result)
    assert not judge(tiny, None).converged
    assert result.independent().shape[-1] == 2
    assert result.estimate("specific_heat").replicates.shape[1:] == np.shape(result.temperature)


def test_refusals_name_their_cause():
    result = oscillator_result(temperatures=(1.0, 2.0))
    for call, cause in [
        (lambda: result.estimate("binder"), "no quantity 'binder'"),
        (lambda: result.estimate(result.energy[0]), "its shape is"),
        (lambda: result.at(1.5), "reweight"),
        (lambda: result.extend(10), "store="),
        (lambda: fastmh.estimate(np.ones((2, 9)) * 1j), "real"),
    ]:
        with pytest.raises(ValueError, match=cause):
            call()


def test_names_stay_text_in_html():
    x = ar1(0, 1, 4, 100)[None]
    page = Result(record({"energy": x, "<script>": x}))._repr_html_()
    assert "<script>" not in page and "&lt;script&gt;" in page


def test_packed_spins_are_unpacked():
    spins = np.random.default_rng(0).choice(np.int8([-1, 1]), size=(1, 2, 3, 5))
    packed = np.packbits(spins.reshape(1, 2, 15) > 0, axis=-1)
    final = Result(record({"energy": np.zeros((1, 2, 0))}, final=packed, packed_shape=[3, 5])).final
    np.testing.assert_array_equal(final, spins[0], strict=True)


@pytest.mark.parametrize("min_ess", [None, 500])
def test_judge(min_ess):
    def doubts(states, energy=None, **facts):
        energy = ar1(9, 1, *states.shape) if energy is None else energy
        return " ".join(
            judge(record({"energy": energy[None], "states": states[None]}, **facts), min_ess).doubts
        )

    x, column = ar1(0, 3, 4, 3000), np.array([[1.0], [1], [1], [0]])
    assert doubts(x) == doubts(x, energy=0 * x) == ""
    assert "R-hat of states" in doubts(x + column)
    assert "R-hat of states" in doubts(x * (1 + column))
    assert "effective sample size" in doubts(ar1(0, 500, 4, 3000))
    assert "4 of 4 chains never moved" in doubts(0 * x, 0 * x)
    assert "1 of 4 chains never moved" in doubts(x * column, x * column)
    assert doubts((x + 9) * (2 * column - 1), symmetric=["states"]) == ""
    assert doubts(0 * x + column, conserved=["states"]) == ""


def test_judge_agrees_with_estimate_and_wants_round_trips():
    extras = {"swap_rate": np.array([0.5]), "round_trips": np.array([3, 1, 2, 5])}
    ladder = oscillator(temperatures=(1.0, 2.0), mode="tempering", extras=extras)
    verdict = judge(ladder, 100)
    assert verdict.converged
    assert verdict.ess == min(Result(ladder).estimate(name).ess.min() for name in ("energy", "states"))
    extras["round_trips"][:] = 0
    assert "round trip" in judge(ladder, 100).doubts[0]


def test_frozen_chains_have_no_error_bar():
    frozen = record({"energy": np.ones((1, 4, 100)), "states": np.ones((1, 4, 100))})
    assert Result(frozen).estimate("states").error == np.inf

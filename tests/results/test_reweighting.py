import numpy as np
import pytest
from scipy.special import logsumexp

import fastmh
from fastmh import Result
from tests.harness import assert_agrees
from tests.results.synthetic import oscillator, oscillator_result, record


def test_errors_are_calibrated():
    targets, scores = np.array([0.9, 1.2, 2.0]), []
    for seed in range(100):
        found = oscillator_result(seed, (1.5, 1.0, 2.2), dim=6, draws=1000).reweight(targets)
        truths = {"energy": 3 * targets, "specific_heat": 3, "log_partition": 3 * np.log(targets / 1.5)}
        estimates = {name: found.estimate(name) for name in truths}
        scores.append([(estimates[name].value - truths[name]) / estimates[name].error for name in truths])
    assert np.all(abs(np.std(scores, axis=0) - 1) < 0.25)  # 3.5 standard errors
    assert np.all(abs(np.mean(scores, axis=0)) < 0.4)


def test_matches_the_unbinned_equations():
    temperatures = np.array([1.0, 1.4, 2.0])
    run = oscillator(0, temperatures, dim=8, draws=1000)
    run.draws["states"], run.about.states_every = run.draws["states"][:, :, 2::3] ** 2, 3
    energy, free = run.draws["energy"], np.zeros(3)
    for _ in range(200):
        mixture = logsumexp(free - energy[..., None] / temperatures, axis=-1)
        free = -logsumexp(-energy[..., None] / temperatures - mixture[..., None], axis=(0, 1, 2))
        free -= free[0]
    weights = np.exp(-energy / 1.2 - mixture)
    result = Result(run)
    np.testing.assert_allclose(result.reweight(temperatures).log_partition, free[0] - free, atol=2e-5)
    found = result.reweight(1.2)
    assert found.estimate("energy").value == pytest.approx(np.average(energy, weights=weights), rel=2e-5)
    states = np.average(run.draws["states"], axis=(0, 1, 2), weights=weights[:, :, 2::3])
    np.testing.assert_allclose(found.estimate("states").value, states, rtol=1e-3)
    assert found.derive(lambda c: 2 * c, "specific_heat").error == pytest.approx(
        2 * found.estimate("specific_heat").error
    )


def test_reproduces_kaufman():
    ising = fastmh.models.Ising(fastmh.lattices.square(8))
    scan = fastmh.sample(ising, temperature=[1.9, 2.15, 2.5, 3.1], draws=10_000, chains=8, rng=1)
    exact = np.array([2.0, 2.269185314213, 3.0])
    found = scan.reweight(exact)
    heat, logs = found.estimate("specific_heat"), found.estimate("log_partition")
    assert np.all(abs(heat.value - [0.7141226029, 1.1455592399, 0.4839664714]) < 4 * heat.error)
    assert heat.error.max() < 0.02
    error = np.std(logs.replicates[:, 0] - logs.replicates[:, 2])
    assert abs(logs.value[0] - logs.value[2] - 64 * (1.036634091863 - 0.816584525931)) < 4 * error < 0.1


def test_an_offset_changes_only_log_partition():
    run = oscillator(0, (1.0, 1.5))
    plain, moved = (
        Result(record({"energy": run.draws["energy"] + c}, (1.0, 1.5))).reweight([1.2]) for c in (0, 1e9)
    )
    for field in ("value", "error"):
        expected = getattr(plain.estimate("specific_heat"), field)
        assert getattr(moved.estimate("specific_heat"), field) == pytest.approx(expected, rel=1e-3)


def test_refuses_what_the_data_do_not_cover():
    result = oscillator_result(0, (1.0, 4.0), dim=200, draws=300)
    for temperature in (0.5, 2.0, 9.0):
        with pytest.raises(ValueError, match="do not cover"):
            result.reweight([temperature])
    apart = result.reweight([1.02, 4.0])
    energy = apart.estimate("energy")
    assert np.all(abs(energy.value - [102, 400]) < 4 * energy.error) and energy.error.max() < 3
    with pytest.raises(ValueError, match="overlap"):
        _ = apart.log_partition
    for bad in (0, [np.nan], [], "hot"):
        with pytest.raises(ValueError, match="temperatures must"):
            result.reweight(bad)


def test_pressure_takes_the_new_temperature():
    temperatures = np.array([1.0, 1.5])[:, None, None]
    energy = oscillator(0, temperatures.ravel()).draws["energy"]
    density = np.full(energy.shape, 0.5)

    def pressure(energy, values, jumps, **facts):
        draws = {"energy": energy, "density": density, "pressure": values}
        run = record(draws, temperatures.ravel(), {"jumps": np.array(jumps)}, kind="particles", **facts)
        return Result(run).reweight(1.4).estimate("pressure").value

    assert pressure(energy, density * temperatures + 3, False) == pytest.approx(3.7)
    assert pressure(0 * energy, 4 * density * temperatures, True, conserved=["energy"]) == pytest.approx(2.8)
    with pytest.raises(ValueError, match="contact term"):
        pressure(energy, density, True)


def test_a_tail_that_was_never_sampled_is_refused():
    for seed in range(20):
        result = oscillator_result(seed)
        heat = result.reweight([0.2, 1.1]).estimate("specific_heat")
        assert np.all(abs(heat.value - 1) < 4.5 * heat.error) and heat.error.max() < 0.25
        with pytest.raises(ValueError, match="do not cover"):
            result.reweight(3.0)


def test_bounded_energies_have_no_tail():
    model = fastmh.models.Finite([0.0, 1.0])
    found = fastmh.sample(model, temperature=0.25, draws=5000, rng=1).reweight(100.0).estimate("energy")
    assert abs(found.value - fastmh.exact.enumerate(model, 100.0).energy) < 4 * found.error < 0.2


def test_frozen_runs_coincide_but_say_nothing_of_a_thaw():
    model, temperatures = fastmh.models.Ising(fastmh.lattices.square(4)), [2.5, 1.8, 1.2, 0.7, 0.3, 0.1]
    scan = fastmh.sample(model, temperature=temperatures, draws=5000, rng=1)
    found, logs = scan.reweight(0.05).estimate("log_partition"), fastmh.exact.enumerate(model, [0.05, 2.5])
    assert abs(found.value + np.diff(logs.log_partition)[0]) < 4 * found.error < 0.1
    assert 0 < scan.reweight(0.2).estimate("specific_heat").error < 0.01
    with pytest.raises(ValueError, match="never sampled"):
        scan.at(0.3).reweight(1.5)


def test_a_far_colder_temperature_rests_on_fine_bins():
    result = fastmh.sample(lambda x: (x - 3) ** 2 / 8, 0.0, temperature=1.5, min_ess=20_000, rng=1)
    cold = result.reweight(1e-3)
    assert_agrees(cold.estimate("energy"), 5e-4, cap=1e-4)
    assert_agrees(cold.estimate("specific_heat"), 0.5, cap=0.1)

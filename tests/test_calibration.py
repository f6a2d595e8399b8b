"""A seeded sample of the calibration suite. `python -m benchmarks.calibration` runs all of it."""

import functools
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.calibration.scoring import Run, Score, pooled_spread, run_fastmh, z_scores
from benchmarks.calibration.table import rewritten
from benchmarks.calibration.targets import TARGETS

SEEDS = range(1, 6)
SAMPLE = [
    "easy: Gaussian",
    "easy: linear regression",
    "easy: Ising 6 × 6",
    "easy: six levels",
    "wells: tilted double well",
    "wells: four peaks, d = 2",
    "wells: frequency fit",
    "wells: glass of 16 spins",
    "wells: hops over a barrier",
    "free: dimer in space",
    "free: rotors without bounds",
    "scales: Gamma(0.3)",
    "scales: Student's t, d = 3",
    "rare: cold Ising 4 × 4",
    "rare: levels above a gap",
    "reweighted: Ising, within a scan",
    "names: susceptibility in a field",
    "values: chain of ±1",
]


@functools.cache
def score(name):
    return Score([run_fastmh(TARGETS[name], seed) for seed in SEEDS])


@pytest.mark.parametrize("name", SAMPLE)
def test_the_default_call_converges_and_covers(name):
    found = score(name)
    assert found.converged == 1, str(found)
    assert np.abs(found.z).max() < 4.5, str(found)


def test_errors_are_neither_too_small_nor_too_large():
    """About 100 independent scores give the spread to 0.07."""
    assert 0.75 < pooled_spread({name: score(name) for name in SAMPLE}) < 1.3


def test_the_sample_has_every_kind():
    assert {name.split(":")[0] for name in SAMPLE} == {name.split(":")[0] for name in TARGETS}


def test_a_wrong_exact_value_is_caught():
    wrong = replace(TARGETS["easy: Gaussian"], exact={"states": 3.0, "energy": 1.1})
    assert Score([run_fastmh(wrong, seed) for seed in SEEDS]).wrong == 1


def test_a_run_that_stays_in_its_well_is_caught():
    """Without a warm-up nothing looks for the other well."""
    stuck = Score([run_fastmh(TARGETS["wells: 25 widths apart"], seed, warmup=0) for seed in SEEDS])
    assert stuck.wrong == 1 and stuck.spread > 100


@pytest.mark.parametrize(
    ("value", "error", "z"),
    [(2.5, 0.25, 2), (2, 0, 0), (2.001, 0, np.inf), (2.001, np.nan, np.inf), (np.nan, 1, np.inf)],
)
def test_a_wrong_value_without_an_error_is_off(value, error, z):
    assert z_scores({"x": 2.0}, {"x": (value, error)}) == {"x": z}


def test_runs_that_claim_nothing_have_not_converged():
    assert z_scores({"x": 2.0}, {"x": (2.0, np.inf)}) is None
    refused = run_fastmh(replace(TARGETS["easy: correlated Gaussian, d = 8"], reweight=0.01), 1)
    assert refused.z is None and refused.exception is None
    raised = run_fastmh(replace(TARGETS["easy: Gaussian"], temperature=-1.0), 1)
    assert raised.z is None and "temperature" in raised.exception


def test_the_table_keeps_the_cells_of_other_samplers():
    runs = [Run(1, {0: 1.0}, 0.01), Run(2, {0: -7.0}, 0.01), Run(3, None, 0.01), Run(4, None, 0.01)]
    page = rewritten("<!-- calibration -->\n\nafter\n", {"NUTS": {"easy: Gaussian": Score(runs[:1])}})
    page = rewritten(page, {"fastmh": {"easy: Gaussian": Score(runs)}})
    for row in ("easy: Gaussian", "**All**"):
        assert f"| {row} | 50% | 50% | 5.00 | 10 |  |  | 100% | 0% |\n" in page
    assert page.endswith("|\n\nafter\n") and page.count("\n|") == len(TARGETS) + 3

"""Every row that a GPU supports, emulated, against its exact values."""

import numpy as np
import pytest

import fastmh
from fastmh.backend.cuda.emulator import Emulator
from tests.exact_draws import exact_draws
from tests.gpu.rows import REFUSED, ROWS, SMALL
from tests.harness import assert_case_agrees, assert_invariant, assert_same_bits


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


@each(ROWS)
class TestRow:
    @pytest.mark.parametrize("acceptance", ["metropolis", "barker"])
    def test_agrees_with_exact_values(self, case, acceptance, kernels):
        result = case.sample(acceptance=acceptance)
        assert_case_agrees(case, result, case.temperature)
        assert result.info["device"] == "emulated"
        assert len(list(kernels.iterdir())) >= 2

    def test_a_ladder_agrees_whatever_the_order_of_the_threads(self, case, monkeypatch):
        temperatures = [case.temperature * factor for factor in (1.02, 1.0, 1.01)]
        ladder = {"temperature": fastmh.Tempering(temperatures)}
        result = case.sample(**ladder, warmup=1000)
        for temperature in temperatures:
            assert_case_agrees(case, result.at(temperature), temperature)
        assert result.swap_rate.min() > 0.05
        whole = case.sample(**ladder, warmup=70, draws=100)
        monkeypatch.setattr(Emulator, "backwards", True)
        assert_same_bits(case.sample(**ladder, warmup=70, draws=41).extend(59), whole)


@each(SMALL)
def test_one_step_keeps_the_distribution(case):
    starts = exact_draws(case.call(), case.temperature, 8000, np.random.default_rng(0))
    assert_invariant(case.call(), starts, case.temperature)


@each(REFUSED)
def test_the_others_are_refused(case):
    with pytest.raises(ValueError, match="cannot run on a GPU"):
        case.sample(device="cuda", chains=4)

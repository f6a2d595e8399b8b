"""An annealing with a store is stopped and resumed as a sampling run is."""

import signal

import numpy as np
import pytest

import fastmh
from tests.cases import MODULES
from tests.cases.functions import wells
from tests.run.test_continuing import out_of_time_at
from tests.run.test_sigterm import exit_code, sigterm, terminate_after  # noqa: F401

SETTINGS = {"start": np.zeros(3), "steps": 200, "rng": 1}


@pytest.mark.parametrize("case", [module.CASES[0] for module in MODULES], ids=lambda case: case.name)
def test_it_resumes_to_the_same_bits(case, tmp_path):
    call = {name: value for name, value in case.call().items() if "observables" not in name} | {"steps": 100}
    whole = fastmh.anneal(**call, rng=1)
    # A function's chains go back to their lowest states at step 50.
    for step in (3, 50, 77):
        with out_of_time_at(step):
            stopped = fastmh.anneal(**call, rng=1, store=tmp_path)
        assert not stopped.finished and len(stopped.temperature) == step
        np.testing.assert_equal(vars(fastmh.load(tmp_path)), vars(stopped))
    for _ in range(2):
        np.testing.assert_equal(vars(fastmh.anneal(**call, store=tmp_path)), vars(whole))
    assert isinstance(fastmh.load(tmp_path), fastmh.Annealed)


def test_sigterm_saves_it(tmp_path, monkeypatch):
    whole = fastmh.anneal(wells, **SETTINGS, store=tmp_path / "whole")
    with monkeypatch.context() as patch:
        terminate_after(patch, 20)
        assert exit_code(lambda: fastmh.anneal(wells, **SETTINGS, store=tmp_path / "run")) == -signal.SIGTERM
    assert 20 < len(fastmh.load(tmp_path / "run").temperature) < 200
    np.testing.assert_equal(vars(fastmh.anneal(wells, **SETTINGS, store=tmp_path / "run")), vars(whole))


@pytest.mark.parametrize(
    "change", [{"steps": 201}, {"temperature": (2, 1)}, {"target": lambda x: x @ x}, {"rng": 2}]
)
def test_another_call_is_refused(change, tmp_path):
    fastmh.anneal(wells, **SETTINGS, store=tmp_path)
    with pytest.raises(ValueError, match=next(iter(change))):
        fastmh.anneal(**{"target": wells, **SETTINGS, **change}, store=tmp_path)


def test_the_two_kinds_of_store_are_not_confused(tmp_path):
    fastmh.anneal(wells, **SETTINGS, store=tmp_path / "annealed")
    fastmh.sample(wells, np.zeros(3), draws=5, rng=1, store=tmp_path / "sampled")
    with pytest.raises(ValueError, match="different run"):
        fastmh.anneal(wells, **SETTINGS, store=tmp_path / "sampled")
    with pytest.raises(ValueError, match="different run"):
        fastmh.sample(wells, np.zeros(3), draws=5, rng=1, store=tmp_path / "annealed")

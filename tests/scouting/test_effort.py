"""What the search before a run finds, over many seeds: every well, and no slope that only looks like one."""

import time

import numpy as np
import pytest

import fastmh
from fastmh.scouting.basins import entropies
from fastmh.scouting.descent import descend
from fastmh.scouting.expedition import Expedition

OTHER = 4 * np.array([1, -1, 1, 1, -1, 1, -1, -1])


class Scouted(BaseException):
    pass


@pytest.fixture
def wells_found(monkeypatch):
    """It runs the scouts alone, and gives the wells that they count."""
    carry_out = Expedition.carry_out

    def and_stop(*arguments):
        raise Scouted(carry_out(*arguments).count)

    def found(energy, start, seed, **options):
        with pytest.raises(Scouted) as caught:
            fastmh.sample(energy, start, rng=seed, threads=1, **options)
        return caught.value.args[0]

    monkeypatch.setattr(Expedition, "carry_out", and_stop)
    monkeypatch.setattr(Expedition, "_choose_ladder", lambda *_: None)
    return found


def in_python(energy):
    return lambda x: float.fromhex(float(energy(x)).hex())


def funnel(x):
    return x[0] ** 2 / 12.5 + 0.5 * np.sum(x[1:] ** 2) * np.exp(-x[0]) + 2.5 * x[0]


def banana(x):
    return x[0] ** 2 / 2 + 2 * (x[1] - x[0] ** 2) ** 2


@pytest.mark.filterwarnings("ignore::fastmh.SlowPathWarning")
@pytest.mark.parametrize(
    ("energy", "start"),
    [
        (lambda x: -np.logaddexp(-x @ x / 2, 1 - np.sum((x - OTHER) ** 2) / 2), np.zeros(8)),
        (lambda x: 2 * (x[0] * x[1] - 4) ** 2 + x @ x / 8, np.full(2, 2.0)),
    ],
)
def test_a_python_function_has_its_second_well_found(wells_found, monkeypatch, energy, start):
    monkeypatch.setattr(Expedition, "_follow", lambda *_: None)
    assert all(wells_found(in_python(energy), start, seed) > 1 for seed in range(12))


@pytest.mark.filterwarnings("ignore::fastmh.SlowPathWarning")
def test_one_slow_call_does_not_keep_the_scouts_at_home(wells_found, monkeypatch):
    look_around, delays = Expedition._look_around, []

    def on_a_busy_machine(*arguments):
        delays.extend([0.1, 0.1])
        look_around(*arguments)

    def energy(x):
        if delays:
            time.sleep(delays.pop())
        return float.fromhex(float(20 * (x[0] ** 2 - 1) ** 2).hex())

    monkeypatch.setattr(Expedition, "_look_around", on_a_busy_machine)
    assert wells_found(energy, [1.0], 1) == 2


def test_the_mouth_of_a_funnel_is_no_well(wells_found):
    options = {"chains": 200, "observables": {"square": lambda x: x[0] ** 2}}
    assert {wells_found(funnel, np.zeros(6), seed, **options) for seed in range(30)} == {1}


@pytest.mark.filterwarnings("ignore::fastmh.SlowPathWarning")
def test_the_arms_of_a_curved_valley_are_no_wells(wells_found):
    assert {wells_found(in_python(banana), np.ones(2), seed) for seed in range(20)} == {1}


@pytest.mark.parametrize(
    ("energy", "start", "floor", "end"),
    [
        (funnel, [25, 1e5, -3e5, 2e5, 1e4, 4e5], -5, (-20, -5)),
        (banana, [5, 25], -np.inf, (0, 0.01)),
        (lambda x: 10 * (x[0] ** 2 - 1) ** 2 + 5 * x[0], [1.3], -np.inf, (4.8, 4.9)),  # the higher well
    ],
)
def test_a_descent_follows_valleys_and_crosses_no_ridge(energy, start, floor, end):
    start = np.array(start, float)
    path = descend(lambda states: np.apply_along_axis(energy, -1, states), start, np.abs(start) / 10, floor)
    assert end[0] <= energy(path[-1]) < end[1]


def test_a_coordinate_that_stood_still_does_not_make_a_well_narrow():
    states = np.random.default_rng(0).normal(size=(5, 31, 2))
    states[0, :, 0] = 0.7
    assert np.ptp(entropies(states, continuous=True)[0]) < 1

"""Where the last bit decides a step, or is all that is left, every route gives Python's value."""

import math

import numpy as np
import pytest

import fastmh
from fastmh.compiler.clone import call_quietly
from tests.compiler.routes import compile_by, run_program, values

BIG, SEVENTH = 1.5 * 2.0**52, 1 / 7
EDGES = np.array([-1.0, 0.5, 2.0])
BOTH = ["recorded", "numba"]


def assert_as_in_python(route, function, states, tolerance=0.0):
    states = np.array(states, float)
    # It is first checked at a state where nothing is delicate.
    compiled = compile_by(route, function, 1.2345 + np.arange(states.shape[1]) / math.e)
    expected = np.array([call_quietly(function, (state,)) for state in states], float)
    for first in range(0, len(states), 8):
        found = values(compiled, np.resize(states[first:], (8, states.shape[1])))
        np.testing.assert_allclose(found[: len(states) - first], expected[first : first + 8], tolerance)


def ratio(u):
    return u / 49


def steps(x):
    u, v = x[0], x[1]
    return np.array([
        np.floor(u / 49), np.floor(ratio(u)), u // 0.1, u % 0.1, -u // 49, u // (v - v),
        np.floor(np.log10(u)), np.floor(np.log2(u)), np.ceil(math.log10(u)),
        np.rint(u * 0.1 + 0.2), np.floor(math.log(u) / math.log(10)),
        np.floor(u ** (1 / 3)), np.floor(np.sqrt(u)), np.floor(10.0 ** np.log10(v)),
        np.floor(u**1.5), np.ceil((u / 10) ** -3), np.floor(np.exp2(v)), np.floor(2.0**v), np.floor(10.0**v),
        1.0 * (u * SEVENTH - v * SEVENTH > 0), 1.0 * (u * SEVENTH - v * SEVENTH < 0),
        np.floor(np.cos(u - v)), np.floor(np.hypot(3 * u, 4 * u)), np.sqrt(u * 0.1 - v * 0.1),
        (u * 0.3 + BIG) - BIG, (u * SEVENTH - v * SEVENTH) * (u == v), (u - v) ** -2 * (u == v),
    ])  # fmt: skip


@pytest.mark.parametrize("route", BOTH)
def test_steps_fall_where_they_do_in_python(route):
    firsts = [49, 98, 1000, 1e15, 8, 2**29, 27, 125, 64, 1, 100, 3, 9, 10, 1e-3, 343]
    states = [(u, min(u, 10)) for u in firsts]
    assert_as_in_python(route, steps, states, 1e-15)


@pytest.mark.parametrize("route", BOTH)
def test_cubes_have_whole_roots(route):
    roots = np.arange(-400.0, 400).reshape(8, -1)
    compiled = compile_by(route, lambda x: np.floor(np.cbrt(x)) + np.ceil(np.cbrt(x)), roots[0] + 0.5)
    np.testing.assert_array_equal(values(compiled, roots**3), 2 * roots)


def test_a_cosine_is_never_above_one():
    def energy(x):
        return np.arccos(np.cos(x[0])) + np.sqrt(1 - np.sin(x[1]) ** 2)

    assert_as_in_python("recorded", energy, [[0, np.pi / 2], [np.pi, -np.pi / 2]], 1e-15)


def test_steps_inside_the_kernel_of_a_pair():
    def terraces(r):
        return np.floor(np.log10(1000 * (r / r))) + np.floor((49 * np.sign(r)) / 49) + (r / 3) ** -2

    fluid = fastmh.models.Particles(8, terraces, cutoff=1.5, density=0.25)
    result = fastmh.sample(fluid, draws=5, warmup=5, chains=1, temperature=50, keep_states=True, rng=1)
    np.testing.assert_allclose(result.energy[0], [fluid.energy(state) for state in result.states[0]])


def test_a_proposed_state_is_rounded_as_in_python():
    move = fastmh.moves.Proposal(lambda x, rng: 49 * rng.integers(50) / 49 + (0.1 * x - x * 0.1))
    states = fastmh.sample(lambda x: 0.0, 0.5, move=move, draws=500, rng=1).states
    assert set(states.flat) == set(range(50))


def zeros_with_signs(x):
    zero = x[0] * 0.0
    return np.array([1 / zero, 1 / (zero + 0.0), 1 / (0.0 - zero), 1 / (zero % 2), np.arctan2(zero, -1.0)])


@pytest.mark.parametrize("route", BOTH)
def test_zeros_keep_their_signs(route):
    assert_as_in_python(route, zeros_with_signs, [[1], [-1]], 1e-15)


def kahan(x):
    total, lost = 0.0, 0.0
    for value in x:
        term = value - lost
        after = total + term
        lost = (after - total) - term
        total = after
    return total


def rounded_terms(x):
    total = 0.0
    for value in x:
        total += (value + BIG) - BIG
    return total


def rounded_total(x):
    total = 0.0
    for value in x:
        total += value
        total += BIG
        total -= BIG
    return total


def running_total(x):
    total = 0.0
    for value in x:
        total += value
    return total


SUMS = {
    "Kahan": kahan,
    "rounded terms": rounded_terms,
    "rounded total": rounded_total,
    "a helper's loop": lambda x: running_total(x) % 2.0**-30,
    "NumPy's order": lambda x: np.sum(x) % 2.0**-30 + x[:77].mean() % 2.0**-30 + x[:7].sum() % 2.0**-30,
}


@pytest.mark.parametrize("route", BOTH)
@pytest.mark.parametrize("name", SUMS)
def test_careful_sums_keep_their_order(route, name):
    assert_as_in_python(
        route,
        SUMS[name],
        np.random.default_rng(0).normal(
            size=(8, 40 if route == "recorded" and name in ("Kahan", "rounded total") else 300)
        )
        * 100,
    )


def test_differences_are_taken_before_they_are_summed():
    offsets = np.full(500, 1e15)
    states = offsets + np.random.default_rng(0).integers(9, size=(8, 500))
    assert_as_in_python("recorded", lambda x: np.sum(x - offsets), states)


def test_fsum_loses_nothing():
    assert_as_in_python(
        "recorded", lambda x: math.fsum(x), [[1e16, 1, -1e16], [0.1, 0.2, 0.3], [np.inf, 1, 2]]
    )


def test_a_smooth_energy_keeps_its_quick_forms():
    def energy(x):
        total = 0.5 * np.sum(np.exp(x) ** 3) - 2 * np.sum(x[1:] * x[:-1]) + max(np.cos(x[0]), 0.5)
        return total if np.isfinite(total) else np.inf

    names = {node[0] for node in compile_by("recorded", energy, np.ones(50)).recorded.recording.nodes}
    assert {name for name in names if "exact" in name or name == "power"} == {"exact multiply"}


def test_a_long_sum_behind_a_wall_is_still_a_loop_with_a_gradient():
    states = np.random.default_rng(0).normal(size=(8, 3000))
    compiled = compile_by("recorded", lambda x: np.inf if np.sum(x**2) > 1e4 else np.sum(x**2), states[0])
    assert sum(len(run.template) for run in compiled.recorded.values.runs) < 300
    gradient = run_program(compiled, compiled.recorded.gradient, "gradient", states, (3000,))
    np.testing.assert_allclose(gradient, 2 * states)


def sorted_in_place(x):
    x.sort()
    return x


ORDERS = {
    "sort": lambda x: np.sort(x),
    "sort in place": sorted_in_place,
    "argsort": lambda x: np.argsort(x, kind="mergesort"),
    "argmax": lambda x: np.argmax(x) + 2 * x.argmin(),
    "median": lambda x: np.median(x),
    "searchsorted": lambda x: np.searchsorted(EDGES, x[0]),
    "searchsorted, right": lambda x: np.searchsorted(EDGES, x[0], side="right"),
    "extremes": lambda x: np.array([x.max(), np.min(x), max(x[0], x[1]), min(x[0], x[1]), max(x), np.ptp(x)]),
    "clip": lambda x: np.clip(x, 0.0, 1.0) + np.sign(x),
    "clip to NaN": lambda x: np.clip(x[:1], x[1], 9.0),
}
WITH_NAN = [[np.nan, 1], [1, np.nan], [np.nan, np.nan], [2, 0.5], [0.5, 2], [np.inf, np.nan], [-np.inf, 0]]


@pytest.mark.parametrize("route", BOTH)
@pytest.mark.parametrize("name", ORDERS)
def test_nan_is_ordered_as_in_numpy(route, name):
    assert_as_in_python(route, ORDERS[name], WITH_NAN)


def test_nan_in_statistics_of_longer_arrays():
    def statistics(x):
        return np.array([np.median(x), np.percentile(x, 30), len(np.unique(x)), np.digitize(x, EDGES)[0]])

    states = [np.roll([np.nan, 3, 1, last, 2], shift) for shift in range(4) for last in (np.nan, 1)]
    assert_as_in_python("numba", statistics, states, 1e-15)

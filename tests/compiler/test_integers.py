"""Integers in compiled code: powers, overflow, conversions, globals, and fractions stored in a state."""

import math
import warnings

import numpy as np
import pytest
from numpy import array
from scipy import stats

import fastmh
from fastmh.backend import machine
from fastmh.moves import Local, Proposal
from tests.compiler.routes import compile_by, values

PERIOD, POWER = 7, 2
WIDTHS = np.array([1.0, 2.0])


def whole_numbers(x):
    i, j = int(x[0]), int(x[1])
    k, inverse = np.int64(j), x[2 ** int(x[0] > 100)]
    inverse **= -2
    wrapped = (i % PERIOD, i % -PERIOD, np.int64(i) % k, np.int64(i) // k, int(i / 49) * 49)
    powers = (2**-j, 10 ** math.floor(x[1]), (abs(i) + 1) ** -2, (1.0 * k) ** -2, x[1] ** (-3 * abs(k)))
    return np.array([*wrapped, (-1) ** abs(j), 3 ** abs(j)]).sum() + np.array([*powers, inverse])


def test_division_and_powers_are_those_of_python():
    states = np.array([[49, 0], [-49, 3], [7, -3], [-7, 7], [-1, -1], [13, 1], [14, -7], [-8, 2]], float)
    with np.errstate(all="ignore"):
        expected = [whole_numbers(state) for state in states]
    np.testing.assert_allclose(values(compile_by("numba", whole_numbers, states[1]), states), expected, 1e-15)


def factorial(x):
    product = 1
    for k in range(2, int(x[0])):
        product *= k
    return math.log(product)


@pytest.mark.parametrize(
    ("function", "state", "error"),
    [
        (factorial, 30, OverflowError),
        (lambda x: 3 ** (int(x[0]) + 1), 50, OverflowError),
        (lambda x: 3 ** (int(x[0]) + 1), -5, ValueError),
        (lambda x: int(x[0]), np.nan, ValueError),
        (lambda x: math.floor(x[0]), np.inf, ValueError),
    ],
)
def test_an_integer_is_never_arbitrary(function, state, error):
    compiled = compile_by("numba", function, np.array([5.0]))
    with pytest.raises(error, match="integer"):
        values(compiled, np.full((8, 1), float(state)))


def of_globals(x):
    return x[int(x[0] > 0) % PERIOD] ** POWER * PERIOD


@pytest.mark.parametrize("route", ["recorded", "numba"])
def test_a_new_value_of_a_global_integer_needs_no_compiling(route, monkeypatch):
    function = of_globals if route == "numba" else lambda x: PERIOD * x[1] ** POWER
    states = np.tile([1.0, 3.0], (8, 1))
    compile_by(route, function, states[0])
    before = machine.compile_seconds()
    for period in (6, 9, 1000):
        monkeypatch.setitem(globals(), "PERIOD", period)
        assert np.all(values(compile_by(route, function, states[0]), states) == 9 * period)
    assert machine.compile_seconds() == before


def item(x):
    x[1] += 0.5


def by_slice(x):
    x[:] = x / 2 + 0.25


def in_place(x):
    x += 0.5


def filled(x):
    x.fill(0.5)


def flat(x):
    x.flat[1] += 0.5


def at(x):
    np.add.at(x, [1], 0.5)


def put(x):
    np.put(x, 1, 0.5)


def as_output(x):
    np.add(x, 0.5, x)


def run(move, start):
    with warnings.catch_warnings(action="ignore", category=fastmh.SlowPathWarning):
        return fastmh.sample(lambda x: 0.0, start, move=move, draws=20_000, warmup=0, chains=1, rng=1)


@pytest.mark.parametrize("route", ["numba", "python"])
@pytest.mark.parametrize("write", [item, by_slice, in_place, filled, flat, at, put, as_output])
def test_a_fraction_in_a_rare_branch_is_refused(write, route):
    def propose(x, rng):
        y = x.copy()
        y[0] += 1
        if y[0] > 1000:
            write(y)
        return y

    move = Proposal(propose if route == "numba" else lambda x, rng: (stats.gennorm, propose(x, rng))[1])
    with pytest.raises(ValueError, match="start of floats"):
        run(move, [0, 0])


@pytest.mark.parametrize("route", ["numba", "python"])
def test_a_fraction_in_a_copy_by_np_array_is_refused(route):
    def propose(x, rng):
        y = np.array(x)
        y[0] += 1 if y[0] < 1000 else rng.normal()
        return y

    move = Proposal(propose if route == "numba" else lambda x, rng: (stats.gennorm, propose(x, rng))[1])
    with pytest.raises(ValueError, match="start of floats"):
        run(move, [0, 0])


def copy_by_array(x):
    return np.array(x)


class Copier:
    def copy(self, x):
        return np.array(x)


COPIER = Copier()
COPIES = {
    "np.array": copy_by_array,
    "imported by name": lambda x: array(x),
    "made anew": lambda x: np.array([x[0], x[1]]),
    "joined": lambda x: np.concatenate((x[:1], x[1:])),
    "in a method": lambda x: COPIER.copy(x),
}


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
def test_a_fraction_in_a_copy_is_refused_when_the_state_is_also_an_index(copy):
    def propose(x, rng):
        y = copy(x)
        y[1] += 1 if y[1] < 1000 else WIDTHS[x[0]] / 2
        return (stats.gennorm, y)[1]

    with pytest.raises(ValueError, match="start of floats"):
        run(Proposal(propose), [0, 0])


def through_asarray(x, gain):
    np.asarray(x)[1] += gain


def through_at(x, gain):
    np.add.at(x, [1], gain)


def through_both(x, gain):
    np.add.at(np.ascontiguousarray(x), 1, gain)


@pytest.mark.parametrize("write", [through_asarray, through_at, through_both])
def test_a_local_move_in_python_may_add_whole_numbers_but_no_fraction(write):
    def local(late_gain):
        def apply(x, change):
            write(x, (stats.gennorm, 1.0 if x[1] < 1000 else late_gain)[1])

        return Local(lambda x, rng: (0, 0.0), apply, attempts=1)

    np.testing.assert_array_equal(run(local(2.0), [0, 0]).final, [[0, 39_000]])
    with pytest.raises(ValueError, match="start of floats"):
        run(local(0.5), [0, 0])


def test_a_move_that_needs_both_indices_and_fractions_is_refused():
    def propose(x, rng):
        x[1] += rng.normal() * WIDTHS[x[0]]
        return x

    with pytest.raises(ValueError, match=r"int\(x\[0\]\)"):
        run(Proposal(propose), [0, 3])


@pytest.mark.parametrize(("kept", "gain"), [(np.zeros(1, int), 0.5), (np.zeros(1, np.int8), 1)])
def test_bookkeeping_is_neither_cut_off_nor_wrapped_round(kept, gain):
    def apply(state, change):
        state[0][0] += 1
        if state[0][0] > 1000:
            state[1][0] += gain

    with pytest.raises(ValueError, match="cannot hold"):
        run(Local(lambda state, rng: (0, 0.0), apply), (np.zeros(1), kept))


def test_a_narrow_start_is_widened_and_whole_floats_may_be_stored():
    def propose(x, rng):
        x[0] += 1.0
        return x

    states = run(Proposal(propose), np.zeros(1, np.int8)).states
    assert states.dtype == np.int64
    assert states.max() == 20_000

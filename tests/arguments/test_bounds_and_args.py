"""`bounds` as SciPy writes them, and `args` as emcee does."""

import collections
import functools

import numpy as np
import pytest
from scipy.optimize import Bounds

import fastmh
from fastmh import exact, lattices, models, moves

pytestmark = pytest.mark.filterwarnings("ignore::fastmh.ConvergenceWarning")
INF = np.inf


def bowl(x):
    return np.sum(x**2) / 50


def states(start, bounds):
    return fastmh.sample(bowl, start, bounds=bounds, draws=50, warmup=50, rng=1).states


@pytest.mark.parametrize(
    ("start", "bounds", "low", "high"),
    [
        ([0, 5, 0], [(-4, 1), (2, None), (None, 9)], [-4, 2, -INF], [1, INF, 9]),
        ([0, 5, 0], np.array([(-4, 1), (2, None), (None, 9)]), [-4, 2, -INF], [1, INF, 9]),
        ([0, 5, 0], zip([-4, 2, -1], [1, 6, 9], strict=True), [-4, 2, -1], [1, 6, 9]),
        ([0, 5, 0], ([-4, 2, None], None), [-4, 2, -INF], INF),
        ([0, 5, 0], Bounds([-4, 2, -INF], 6), [-4, 2, -INF], 6),
        ([0, 5, 0], [(-1, 6)], -1, 6),
        (0.5, [(0, 1)], 0, 1),
        ([0.5], [(0, None)], 0, INF),
        (0.5, Bounds(0, 1), 0, 1),
        ([[0, 1], [2, 3]], [(0, 1), (1, 2), (2, 3), (3, 4)], [[0, 1], [2, 3]], [[1, 2], [3, 4]]),
        # With two coordinates: one reading has low < high,
        ([1, 1], ((0, 2), (0, 3)), [0, 0], [2, 3]),
        ([1, 1], [(0, 0), (2, 3)], [0, 0], [2, 3]),
        ([1, 1], [[0, None], [0, None]], [0, 0], INF),
        # or only one contains the start,
        ([-2, 5], [(-4, 1), (6, 9)], [-4, 1], [6, 9]),
        ([0, 5], Bounds([-4, 1], [2, 9]), [-4, 1], [2, 9]),
        ([1.5, 5], [(-4, 1), (2, 9)], [-4, 1], [2, 9]),
        # or else the spelling decides.
        ([0, 5], [(-4, 1), (2, 9)], [-4, 2], [1, 9]),
        ([0, 5], ([-4, 1], np.array([2, 9])), [-4, 1], [2, 9]),
    ],
)
def test_every_spelling_of_bounds(start, bounds, low, high):
    found = states(start, bounds)
    assert np.all((found >= low) & (found <= high))
    np.testing.assert_array_equal(found, states(start, (np.array(low), np.array(high))))


@pytest.mark.parametrize(
    ("start", "bounds", "message"),
    [
        ([0, 5], [[-4, 1], [2, 9]], "ambiguous"),
        ([0, 5], ((-4, 1), (2, 9)), "ambiguous"),
        ([0, 5], np.array([[-4, 1], [2, 9]]), "ambiguous"),
        ([50, 5], [(0, 1), (0, 9)], "outside the bounds"),
        ([0, 0, 0, 0], [(-1, 1)] * 3, "3 entries"),
        ([0, 0, 0], [(-1, 1), (0, 0), (-1, 1)], "low below high"),
        ([0, 0], {0: (-1, 1), 1: (-1, 1)}, "not understood"),
    ],
)
def test_bounds_that_are_refused(start, bounds, message):
    with pytest.raises(ValueError, match=message):
        states(start, bounds)


def test_anneal_takes_pairs():
    found = fastmh.anneal(bowl, [3.0, 5.0, 0.0], bounds=[(1, 4), (2, 9), (None, None)], rng=1)
    np.testing.assert_allclose(found.best_state, [1, 2, 0], atol=0.05)


def passed_on(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


def well(x, centre, width):
    return ((x - centre) / width) ** 2


@pytest.mark.parametrize(
    ("target", "args"),
    [
        (well, (3.0, 0.5)),
        (passed_on(well), (3.0, 0.5)),
        (fastmh.from_log_density(lambda x, a, b: -well(x, a, b)), (3.0, 0.5)),
        (lambda x, both: well(x, both[0], both[1]), ([3.0, 0.5],)),
    ],
)
def test_a_list_of_args_is_read_in_the_one_way_that_fits(target, args):
    found, clean = (fastmh.sample(target, 0.0, args=each, draws=5, rng=1) for each in ([3.0, 0.5], args))
    np.testing.assert_array_equal(found.states, clean.states)


def test_a_list_of_args_for_a_model():
    model = models.Spins(lattices.chain(4), [-1, 1], lambda a, b, J, K, w: (J * a * b + K) * w, bond_data=2.0)
    found = fastmh.sample(model, args=[1.0, 3.0], move=moves.SingleSite(), draws=1, rng=1)
    assert found.energy[0, -1] == model.energy(found.final[0], 1.0, 3.0)
    assert exact.enumerate(model, args=[1.0, 3.0]) == exact.enumerate(model, args=(1.0, 3.0))


def test_a_list_of_args_for_an_observable():
    model, observables = models.Ising(lattices.chain(4)), {"sum": lambda s, a, b: a + b}
    assert fastmh.sample(model, args=[1.0, 3.0], observables=observables, draws=1)["sum"][0, 0] == 4


@pytest.mark.parametrize(
    ("target", "args"),
    [
        (lambda x, a, b=1.0: x * x, [3.0, 0.5]),
        (lambda x, *rest: x * x, [3.0, 0.5]),
        (lambda x, a: x * x, [3.0]),
    ],
)
def test_a_list_of_args_that_fits_both_ways_is_refused(target, args):
    with pytest.raises(ValueError, match="ambiguous"):
        fastmh.sample(target, 0.0, args=args)


Well = collections.namedtuple("Well", "centre width")


@pytest.mark.parametrize(
    ("target", "args"),
    [
        (lambda x: (x - 3) ** 2 / 2, None),
        (lambda x, centre, width: (x - centre) ** 2 / width, Well(3.0, 2.0)),
        (lambda x, well: (x - well.centre) ** 2 / well.width, Well(3.0, 2.0)),
    ],
)
def test_none_and_named_tuples_as_args(target, args):
    result = fastmh.sample(target, 0.0, args=args, draws=2000, rng=1)
    np.testing.assert_allclose(result.energy, (result.states - 3) ** 2 / 2)

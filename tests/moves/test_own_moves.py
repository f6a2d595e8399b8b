"""The user's own moves: their laws, the types of their states, and what happens when they go wrong."""

import random
import traceback

import numpy as np
import pytest
from scipy import stats

import fastmh
from fastmh import exact, extending, lattices, models
from fastmh.arguments.problem import make_problem
from fastmh.moves import Local, Move, Proposal, RandomWalk
from fastmh.plan.choose import simulation_for
from fastmh.simd import load, store, width
from tests.cases import custom
from tests.cases.custom import FLIPS, FLIPS_WITH_TOTAL, RING, UP, flip, ring
from tests.harness import assert_agrees, assert_same_bits

SHARED = np.random.default_rng(0)
TOTAL = np.array([RING])
COVARIANCE = np.array([[1.0, 0.5], [0.5, 2.0]])


def square(x):
    return 0.5 * np.sum(x**2)


def short(target, start, move, **settings):
    return fastmh.sample(target, start, move=move, **{"draws": 300, "warmup": 0, "rng": 1, **settings})


def in_python(function):
    """The same function, with a call that numba refuses."""
    return lambda state, rng: (stats.gennorm, function(state, rng))[1]


def multiply(x, rng, jacobian):
    step = rng.normal()
    return x * np.exp(step), jacobian * step


@pytest.mark.parametrize("chains", [1, 8])
@pytest.mark.parametrize("rule", ["metropolis", "barker"])
def test_a_multiplicative_proposal_needs_its_unscaled_ratio(rule, chains):
    def mean(jacobian):
        settings = {
            "args": jacobian,
            "temperature": 4,
            "acceptance": rule,
            "chains": chains,
            "draws": 400_000 // chains,
        }
        return short(lambda x, _: x, 1, Proposal(multiply), bounds=(0, None), **settings).estimate("states")

    assert_agrees(mean(1.0), 4.0, cap=0.01)
    with pytest.raises(AssertionError, match="is not 4"):
        assert_agrees(mean(0.95), 4.0, cap=0.01)


def test_steps_of_one_give_the_poisson_law():
    result = short(custom.poisson, 0, Proposal(custom.up_or_down), draws=100_000, warmup=100)
    assert result.states.dtype == np.int64
    assert_agrees(
        result.estimate(result.states[..., None] == np.arange(8)), stats.poisson.pmf(range(8), 3), 0.003
    )


def test_an_integer_start_becomes_floats_when_the_move_needs_them():
    def in_place(x, rng):
        x[rng.integers(2)] += rng.uniform(-2, 2)
        return x

    def as_tuple(x, rng):
        return x[0] + rng.uniform(-2, 2), x[1] + rng.uniform(-2, 2)

    for move in (Proposal(in_place), Proposal(as_tuple)):
        whole = short(square, [0, 0], move, draws=20_000)
        assert_same_bits(whole, short(square, np.zeros(2), move, draws=20_000))
        assert_agrees(whole.estimate("energy"), 1.0)


def add_in_place(x, rng):
    x += rng.normal(size=2)
    return x


def seldom_real(x, rng):
    x[1] += rng.normal() if rng.random() < 0.02 else 1
    return x


@pytest.mark.parametrize("propose", [add_in_place, seldom_real])
def test_fractions_are_foreseen(propose):
    with pytest.warns(fastmh.SlowPathWarning):
        assert short(square, [0, 0], Proposal(in_python(propose)), draws=1).states.dtype == float


def recentre(x, change):
    x[change[0]] += change[1]
    np.subtract(x, x[0], x)


def nudge_row(x, rng):
    change = rng.integers(2), rng.normal()
    y = x.copy()
    y[change[0]] += change[1]
    return change, square(y[1] - y[0]) - square(x[1] - x[0])


@pytest.mark.parametrize(
    "move",
    [Proposal(lambda x, rng: (recentre(x, (0, rng.normal())), x)[1]), Local(nudge_row, recentre)],
    ids=["Proposal", "Local"],
)
def test_a_move_that_numba_would_change_runs_in_python(move):
    with pytest.warns(fastmh.SlowPathWarning, match="another result than in Python"):
        result = short(lambda x: square(x[1] - x[0]), np.zeros((2, 1)), move, draws=2000)
    assert_agrees(result.estimate("energy"), 0.5, cap=0.03)


def test_draws_that_only_share_numpys_law_still_compile():
    def propose(x, rng):
        return x + rng.multivariate_normal(x * 0, COVARIANCE) * rng.integers(1, 3, dtype=np.int8)

    assert short(square, np.zeros(2), Proposal(propose)).info["moves"][0]["route"] == "numba"


def test_a_proposal_that_is_ruled_out_may_be_nan():
    def propose(x, rng):
        y = x + rng.normal()
        return (y, 0.0) if y > 0 else (np.nan, -np.inf)

    with pytest.warns(fastmh.SlowPathWarning):
        assert short(square, 0.1, Proposal(in_python(propose))).states.min() > 0


def test_booleans_stay_masks():
    weights = np.array([1.0, 2.0, 3.0])

    def toggle(x, rng):
        i = rng.integers(3)
        x[i] = ~x[i]
        return x

    result = short(lambda x: weights[x].sum(), [False] * 3, Proposal(toggle), draws=40_000)
    assert result.states.dtype == bool
    assert_agrees(result.estimate("states"), 1 / (1 + np.exp(weights)), cap=0.005)


@pytest.mark.parametrize(
    ("target", "start", "compiled", "plain"),
    [
        (custom.poisson, 0, Proposal(custom.up_or_down), Proposal(in_python(custom.up_or_down))),
        (ring, UP, FLIPS, Local(in_python(custom.pick_spin), flip)),
    ],
    ids=["Proposal", "Local"],
)
def test_the_python_route_warns_once_and_gives_the_same_chain(target, start, compiled, plain):
    with pytest.warns(fastmh.SlowPathWarning, match="plain Python") as caught:
        slow = short(target, start, plain, draws=101).extend(199)
    assert sum(each.category is fastmh.SlowPathWarning for each in caught) == 1
    assert_same_bits(slow, short(target, start, compiled))


def test_scipy_can_draw_from_the_chains_generator():
    move = Proposal(lambda x, rng: stats.norm.rvs(x, 2.0, random_state=rng))
    with pytest.warns(fastmh.SlowPathWarning):
        first, second = (short(square, 0.0, move, draws=30) for _ in range(2))
    assert_same_bits(first, second)


@pytest.mark.parametrize(
    "move",
    [
        Proposal(lambda x, rng: x + np.random.normal()),
        Proposal(lambda x, rng: x + random.random()),
        Proposal(lambda x, rng: x + SHARED.normal()),
        Proposal(lambda x, rng: x + np.random.default_rng().normal()),
        Proposal(lambda x, rng: x + stats.norm.rvs()),
        Local(lambda x, rng: (np.random.randint(2), 0.0), flip),
    ],
)
def test_other_generators_are_refused(move):
    with pytest.raises(ValueError, match="from its argument `rng`"):
        short(square, np.ones(2), move)


def test_a_late_exception_has_the_users_traceback():
    table = np.ones(3)

    def overrun(k, rng):
        return k + rng.choice((-1, 1)) * int(table[3 if rng.random() < 1e-3 else 0])

    def rarely_too_far(s, rng):
        return (len(s) if rng.random() < 1e-3 else 0), 0.0

    for start, move, name in ((0, Proposal(overrun), "overrun"), ([1], Local(rarely_too_far, flip), "flip")):
        with pytest.raises(IndexError, match="out of bounds for axis") as caught:
            short(square, start, move, draws=10_000)
        assert traceback.extract_tb(caught.tb)[-1].name == name


def test_a_late_nan_is_an_energy_error():
    def propose(x, rng, fault):
        return x + rng.normal() + (fault[0] if x > 2 else 0), fault[1] if x > 2 else 0.0

    for fault, message in (([np.nan, 0], "proposed NaN"), ([0, np.nan], "log_ratio is NaN")):
        with pytest.raises(fastmh.EnergyError, match=message) as caught:
            short(lambda x, _: 0.5 * x * x, 0.0, Proposal(propose), args=np.array(fault))
        assert caught.value.state > 2


def test_a_wrong_delta_energy_is_caught():
    def propose(s, rng, factor):
        i, rise = custom.pick_spin(s, rng)
        return i, rise * (factor if rng.random() < 0.002 else 1.0)

    for factor, message in ((0.99, "does not match the target"), (np.nan, "delta_energy is NaN")):
        with pytest.raises(fastmh.EnergyError, match=message) as caught:
            short(lambda s, _: ring(s), UP, Local(propose, flip), args=factor, temperature=3, draws=3000)
        assert caught.value.state.shape == UP.shape


def test_a_large_offset_is_no_mismatch():
    move = Local(custom.nudge, custom.shift)
    result = short(lambda x: 1e9 + x[0] + 2 * x[1], [1, 1], move, bounds=(0, None), draws=30_000)
    assert result.states.min() >= 0
    assert_agrees(result.estimate("states"), [1, 0.5])


def test_one_local_moves_rounding_is_not_blamed_on_another():
    def steep(x):
        return x[0] ** -12 + x[0] + x[1] ** 2

    def move(index, attempts):
        def propose(x, rng):
            y = x.copy()
            y[index] = rng.uniform(0.5, 2)
            return (index, y[index] - x[index]), steep(y) - steep(x) if rng.random() < 0.1 else np.inf

        return Local(in_python(propose), custom.shift, attempts)

    with pytest.warns(fastmh.SlowPathWarning):
        result = short(steep, [0.07, 1.0], [move(0, 3), move(1, 1)], draws=100, chains=16)
    np.testing.assert_allclose(result.energy[:, -1], [steep(x) for x in result.final])


def test_functions_may_be_written_for_the_tuple_or_its_first_array():
    observables = {"sum": lambda s: np.sum(s), "kept": lambda state: state[1][0]}
    settings = {"observables": observables, "temperature": fastmh.Tempering([1.0, 3.0])}
    first, whole = (
        short(target, (UP, [RING]), FLIPS_WITH_TOTAL, **settings)
        for target in (custom.mean_field, lambda state: -(state[1][0] ** 2) / (2 * len(state[0])))
    )
    np.testing.assert_array_equal(first.states, whole.states)
    for result in (first, whole):
        np.testing.assert_array_equal(result["sum"], result.states.sum(axis=-1))
        np.testing.assert_array_equal(result["kept"], result["sum"])


def test_annealing_with_bookkeeping():
    start = (np.array([1, -1] * 4), [0])
    found = fastmh.anneal(
        lambda state: -(state[1][0] ** 2) / (2 * len(state[0])), start, move=FLIPS_WITH_TOTAL, rng=1
    )
    assert found.best_energy == -RING / 2
    assert abs(found.best_state.sum()) == RING


@pytest.mark.parametrize("move", [FLIPS, Proposal(custom.jump)], ids=["Local", "Proposal"])
def test_a_model_takes_the_users_moves(move):
    model = models.Ising(lattices.chain(RING))
    result = short(model, None, move, temperature=2.0, draws=20_000, warmup=500)
    assert_agrees(result.estimate("energy"), exact.enumerate(model, 2.0).energy)


def test_a_store_notices_that_the_move_changed(tmp_path):
    short(lambda x, _: x, 1.0, Proposal(multiply), args=1.0, store=tmp_path / "run")
    with pytest.raises(ValueError, match="Proposal"):
        short(
            lambda x, _: x,
            1.0,
            Proposal(lambda x, rng: multiply(x, rng, 1.0)),
            args=1.0,
            store=tmp_path / "run",
        )


def with_global_total():
    return Local(
        lambda s, rng: custom.pick_with_total((s, TOTAL), rng),
        lambda s, i: custom.flip_with_total((s, TOTAL), i),
    )


@pytest.mark.parametrize(
    ("target", "start", "move", "message"),
    [
        (square, np.zeros(3), Proposal(lambda x, rng: x[:2]), r"a state y of shape \(3,\)"),
        (square, np.zeros(3), Proposal(lambda x, rng: None), "returned None"),
        (square, np.zeros(3), Proposal(lambda x, rng: (x, x)), "log_ratio .* must be one number"),
        (square, np.zeros(3), Proposal(lambda x: x), r"f\(x, rng\)"),
        (square, 0.0, FLIPS, "the start is a number"),
        (square, UP, Local(lambda s, rng: 0, flip), r"\(change, delta_energy\)"),
        (custom.mean_field, (UP, {0}), FLIPS_WITH_TOTAL, "bookkeeping must be arrays"),
        (custom.mean_field, (UP, RING), FLIPS_WITH_TOTAL, "cannot change in place"),
        (custom.mean_field, (UP, [RING]), [FLIPS_WITH_TOTAL, RandomWalk()], "only Local"),
        (custom.mean_field, UP, with_global_total(), "all chains would share"),
        (models.Finite([0, 0]), None, Proposal(lambda k, rng: k + 1), "outside 0"),
        (models.Finite([0, 0]), None, FLIPS, "does not apply to Finite"),
    ],
)
def test_refusals(target, start, move, message):
    with pytest.raises(ValueError, match=message):
        short(target, start, move)
    assert TOTAL[0] == RING


def test_an_exception_on_a_worker_thread_is_not_lost():
    def count(k, rng):
        if k == 1_000_000:
            raise ZeroDivisionError("too far")
        return k + 1

    with pytest.raises(ZeroDivisionError, match="too far"):
        short(lambda k: 0.0, 0, Proposal(count), draws=2, thin=1_000_000, threads=2)


def test_a_forbidden_change_may_be_none():
    def propose(x, rng):
        step = rng.choice((-1, 1))
        return (None, np.inf) if x[0] + step < 0 else ((0, step), float(step))

    def apply(x, change):
        x[change[0]] += change[1]

    result = short(np.sum, [0], Local(propose, apply), draws=40_000)
    assert_agrees(result.estimate("energy"), 1 / (np.e - 1))


def test_a_global_set_of_occupied_sites_is_refused():
    occupied = {0, 5}

    def propose(x, rng):
        i, step = rng.integers(2), rng.choice((-1, 1))
        return (i, step), np.inf if x[i] + step in occupied else 0.0

    def apply(x, change):
        occupied.remove(x[change[0]])
        x[change[0]] += change[1]
        occupied.add(x[change[0]])

    with pytest.raises(ValueError, match="all chains would share"):
        short(lambda x: 0.0, [0, 5], Local(propose, apply))
    assert occupied == {0, 5}


def test_a_compiled_move_is_paced_like_other_code_of_the_users():
    """Its steps may turn slow at any state, so none may run where it would hold up Ctrl-C."""
    settings = {"chains": 1, "args": (), "temperatures": np.ones(1), "seed": 1, "bounds": None}
    problem = make_problem(models.Finite(np.zeros(5)), None, move=Proposal(custom.around), **settings)
    assert "numba" in simulation_for(problem).system.functions.routes


class Width(extending.Args):
    width: float


@extending.inline
def jiggle(move, x, y, streams):
    for i in range(0, x.size, width()):
        bits, streams = extending.next_bits(streams)
        store(y, i, load(x, i) + (extending.uniform(bits) - 0.5) * move.width)
    return extending.splat(0.0), streams


class Jiggle(Move):
    def on_vectors(self, system, mover):
        return system.whole_state(mover, jiggle, Width(width=3.0))


@pytest.mark.parametrize("chains", [2, 8])
@pytest.mark.parametrize("others", [[], [Proposal(custom.jump)]], ids=["alone", "with a Proposal"])
def test_a_move_from_outside_the_package(others, chains):
    result = short(square, [1, 0], [Jiggle(), *others], chains=chains, draws=20_000)
    assert result.info["moves"][0]["name"] == "Jiggle"
    assert_agrees(result.estimate("energy"), 1.0)


def test_an_annealing_under_a_proposal_finds_its_own_range():
    found = fastmh.anneal(lambda k: 1e-6 * (k - 7) ** 2, 0, move=Proposal(custom.up_or_down), rng=1)
    assert found.best_state == 7

"""Energies that are flat or periodic in some direction, and those that let chains run off."""

import pickle
import warnings

import numpy as np
import pytest
from scipy import integrate, special

import fastmh
from fastmh import moves
from fastmh.core.problem import Problem
from fastmh.free_directions import reduced
from fastmh.plan.functions import plan_function
from fastmh.run.simulation import Simulation

TUNED = [moves.RandomWalk, moves.SingleSite, moves.Hamiltonian, moves.Langevin]


def sample(*args, **options):
    return fastmh.sample(*args, **{"rng": 1, "threads": 1, "max_seconds": 20, **options})


def right(result, what, exact, most_error=0.1):
    found = result.estimate(what)
    assert result.converged, result
    assert np.all(abs(found.value - exact) < 4.5 * found.error) and np.all(found.error < most_error), found


def drifting(result):
    return np.isinf(result.estimate("states").error).tolist()


def polymer(x):
    return np.sum(np.diff(x, axis=0) ** 2) / 2


def rotor(x):
    return -np.cos(x[0]) + x[1] ** 2 / 2


def rotor_energy(temperature):
    return temperature / 2 - special.i1e(1 / temperature) / special.i0e(1 / temperature)


def image_by_loop(x):
    d = x[0] - x[1]
    while d > 5:
        d -= 10
    while d < -5:
        d += 10
    return 0.2 * np.exp(-d * d)


def mean_in_box(energy):
    weight = integrate.quad(lambda d: np.exp(-energy([d, 0.0])), -5, 5)[0]
    return integrate.quad(lambda d: energy([d, 0.0]) * np.exp(-energy([d, 0.0])), -5, 5)[0] / weight


@pytest.mark.parametrize("move", TUNED)
def test_a_free_polymer_converges_and_keeps_its_digits(move):
    result = sample(polymer, np.zeros((4, 2)), move=move(), warmup=20_000)
    right(result, "energy", 3.0)
    right(result, np.diff(result.states, axis=2) ** 2, 1.0)
    assert np.all(drifting(result)) and np.abs(result.final).max() < 1e5


@pytest.mark.parametrize("move", TUNED)
def test_an_angle_drifts_alone_at_every_temperature(move):
    temperatures = np.array([0.5, 5.0, 100.0])
    result = sample(rotor, np.zeros(2), move=move(), temperature=temperatures, warmup=10_000)
    right(result, "energy", rotor_energy(temperatures), most_error=3)
    assert drifting(result) == [[True, False]] * 3 and np.abs(result.final).max() < 1e6
    assert "repeats every 6.28319" in repr(result.at(5.0))


def test_what_is_said_of_a_drift_survives_a_store(tmp_path):
    def fit(x):
        return (x[0] + np.pi * x[1] - 3) ** 2 / 2 + x[2] ** 2 / 2

    first = sample(fit, np.zeros(3), store=tmp_path / "run")
    assert np.array_equal(first.states, sample(fit, np.zeros(3)).states)
    for result in (first, fastmh.load(tmp_path / "run"), pickle.loads(pickle.dumps(first))):
        right(result, np.asarray(result.states) @ [1, np.pi, 0], 3.0)
        assert drifting(result) == [True, True, False]
        assert "states[0], states[1]. The energy does not change along 1 direction" in repr(result)
        assert "too short" not in repr(result) + str(result.estimate("states"))
        assert np.isinf(result.reweight(1.05).estimate("states").error).tolist() == [True, True, False]
        assert len(result.independent()) > 300


def test_drift_is_named_without_states():
    result = sample(polymer, np.zeros((4, 2)), draws=4000, thin=5, keep_states=False)
    right(result, "energy", 3.0)
    assert "states[0, 0]" in repr(result)


def test_a_loop_is_never_asked_for_an_absurd_distance():
    farthest = [0.0]

    def watched(x):
        farthest[0] = max(farthest[0], np.abs(x).max())
        return image_by_loop(x)

    right(sample(image_by_loop, [0.0, 4.0]), "energy", mean_in_box(image_by_loop), 0.002)
    with pytest.warns(fastmh.SlowPathWarning):
        right(sample(watched, [0.0, 4.0], min_ess=200), "energy", mean_in_box(image_by_loop), 0.005)
    assert farthest[0] < 1e7


def atoms(x, box):
    apart = (x[:, None] - x)[np.triu_indices(len(x), 1)]
    inverse = np.sum((apart - box * np.round(apart / box)) ** 2, axis=1) ** -3
    return np.sum(4 * (inverse**2 - inverse))


def test_atoms_in_a_box_agree_with_wrapped_ones_even_from_an_overlap():
    start, box = np.array([[0, 0, 0], [1, 1, 0], [1, 0, 1.0]]), 3.7123
    wrapped = sample(atoms, start, args=(box,), bounds=(0, box)).estimate("energy")
    for scale in (1, 0.01):
        result = sample(atoms, scale * start, args=(box,))
        found = result.estimate("energy")
        assert result.converged and f"repeats every {box}" in repr(result)
        assert abs(found.value - wrapped.value) < 4.5 * np.hypot(found.error, wrapped.error) < 0.2


LAPLACIAN = np.diff(np.eye(3)) @ np.diag([0.3, 0.7]) @ np.diff(np.eye(3)).T


@pytest.mark.parametrize(
    ("energy", "drifts"),
    [
        (lambda x: x[0] ** 2, [False, True, True]),
        (lambda x: x @ LAPLACIAN @ x, [True] * 3),  # loses twice as many digits as a difference does
        (lambda x: np.cos(x[0]) + np.cos(x[1]) + (x[0] - x[1]) ** 2 + x[2] ** 2, [True, True, False]),
        (lambda x: np.cos(x[0]) + np.cos(2**0.5 * x[0]) + x[1:] @ x[1:], [True, False, False]),
        (lambda x: 10 * (x @ x - 1) ** 2, [False] * 3),
        (lambda x: x[0] ** 2 / 2e18 + x[1:] @ x[1:] + 3, [False] * 3),
        (lambda x: (x[0] + x[1]) ** 2 / 2e14 + (x[0] - x[1]) ** 2 + x[2] ** 2, [False] * 3),
        (lambda x: np.cos(x[0]) + x[0] ** 2 / 2e10 + x[1:] @ x[1:], [False] * 3),
        (lambda x: x[1:] @ x[1:] if abs(x[0]) < 1e9 else np.inf, [False] * 3),
        (lambda x: np.sum(np.abs(x - 1e9)), [False] * 3),
    ],
)
def test_only_what_is_free_drifts(energy, drifts):
    result = sample(energy, np.zeros(3))
    assert result.converged and drifting(result) == drifts


def test_a_wide_direction_that_is_crossed_slowly_does_not_pass():
    with pytest.warns(fastmh.ConvergenceWarning, match="states"):
        result = sample(
            lambda x: (x[0] - x[1]) ** 2 + (x[0] + x[1]) ** 2 / 1e16,
            np.zeros(2),
            move=moves.RandomWalk(1.0),
            draws=5000,
            thin=10,
        )
    assert "drift" not in repr(result)


def test_own_moves_drift_unless_they_wrap():
    def energy(x):
        return -30 * np.cos(x[0] - x[1])

    def step(x, rng, period):
        y = x + rng.normal(size=2) / 2
        return y % period if period else y

    for period in (0.0, 2 * np.pi):
        result = sample(lambda x, period: energy(x), np.zeros(2), args=(period,), move=moves.Proposal(step))
        right(result, "energy", -30 * special.i1e(30) / special.i0e(30))
        assert drifting(result) == [not period] * 2


def system_of(energy, start, added=0):
    problem = Problem(energy, np.array([0.05]), 1, starts=[start], added=added)
    return Simulation(problem, plan_function(problem)).system


def test_states_without_their_free_directions():
    angles = system_of(lambda x: -np.sum(np.cos(np.diff(x))), np.zeros(3)).wandering.freedom.directions
    assert np.allclose(reduced(np.array([7.0, 7.1 + 4 * np.pi, 6.8 - 2 * np.pi]), angles), [0, 0.1, -0.2])
    assert system_of(lambda x: x @ x, np.zeros(2)).wandering.freedom.directions == []


def test_steps_are_held_where_only_an_added_temperature_could_escape():
    steps = np.full((1, 2), 1e50)
    for added, held in ((0, [False, False]), (1, [True, False])):
        system = system_of(lambda x: np.log1p(x[0] ** 2) + x[1] ** 2, np.zeros(2), added)
        assert (system.wandering.limit_steps(steps)[0] < 1e4).tolist() == held


def washboard(x):
    return image_by_loop(x) + x[1] ** 2 - x[0] / 10


@pytest.mark.parametrize(
    ("energy", "how"),
    [
        (lambda x: x[0] + x[1] ** 2, "falls"),
        (lambda x: (x[0] - np.pi * x[1]) ** 2 + x[0] / 10, "falls"),
        (lambda x: x[1] ** 2 - np.exp(x[0]), "falls"),
        (washboard, "falls"),
        (lambda x: -2 * np.exp(-((x[0] - x[1]) ** 2)), "stops rising"),
        (lambda x: np.log1p(abs(x[0])) + x[1] ** 2, "rises too slowly"),
        (lambda x: 0.8 * np.log1p(x @ x), "rises too slowly"),
    ],
)
def test_chains_that_run_off_are_an_error(energy, how):
    with pytest.raises(ValueError, match=f"run off without limit.*{how}") as error:
        sample(energy, np.zeros(2))
    assert "values" not in str(error.value)


def test_a_runaway_from_whole_numbers_points_to_values_and_keeps_its_store(tmp_path):
    for _ in range(2):
        with pytest.raises(ValueError, match=r"SingleSite\(values="):
            sample(lambda s: -s[0] * s[1], [1, 1], warmup=0, draws=10**5, store=tmp_path / "run")
    assert fastmh.load(tmp_path / "run").energy.shape[1] >= 64


@pytest.mark.filterwarnings("ignore::fastmh.ConvergenceWarning")
@pytest.mark.parametrize(
    ("energy", "bounds"),
    [
        (lambda x: np.log1p(x**2), None),
        (lambda x: 0.6 * np.log1p(x**2), None),
        (lambda x: x + 0.8 * np.log(x), (0, np.inf)),
        (lambda x: -np.sqrt(x), (0, 1e20)),
        (lambda x: x**2 / 2 - 1e6 * x, None),
    ],
)
def test_a_long_way_is_no_runaway(energy, bounds):
    assert sample(energy, 1.0, bounds=bounds, draws=1000, thin=20).finished


@pytest.mark.parametrize("trapped", [[], [200]])
def test_a_lattice_of_angles_is_periodic_except_where_it_is_trapped(trapped):
    def energy(a):
        return -np.sum(np.cos(a - np.roll(a, 1))) / 9 + np.sum(a[trapped] ** 2)

    options = {"draws": 20, "thin": 20, "warmup": 0, "chains": 1, "rng": 1}
    with warnings.catch_warnings(action="ignore"):
        result = fastmh.sample(energy, np.zeros(300), move=fastmh.moves.SingleSite(), **options)
    periodic = [each for each in result._about.free if each["period"]]
    assert {each["coordinates"][0] for each in periodic} == set(range(300)) - set(trapped)
    np.testing.assert_allclose([each["period"] for each in periodic], 2 * np.pi)

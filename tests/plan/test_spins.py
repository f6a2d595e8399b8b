"""What spin models do by default, and with input that is awkward or wrong."""

import tracemalloc

import numpy as np
import pytest

import fastmh
from fastmh import lattices, models, moves
from fastmh.core.problem import Problem
from fastmh.models.infer import Probe
from fastmh.plan.spin_moves import default_moves
from tests.harness import assert_agrees, assert_same_bits

GRID, RING = lattices.square(8), lattices.chain(4)
CLUSTERS = (moves.Wolff, moves.SwendsenWang)


def one_twist(a, b, label):
    return -np.cos(a - b - (label == 37))


@pytest.mark.parametrize(
    ("model", "temperature", "clustered"),
    [
        (models.Ising(lattices.square(512)), 2.27, True),
        (models.Ising(lattices.square(512)), 1.5, False),
        (models.Ising(lattices.square(512), J=-1), 2.27, True),
        (models.Ising(lattices.square(65536)), 2.27, False),
        (models.Ising(GRID, h=0.01), 1.0, True),
        (models.Ising(lattices.triangular(8), J=-1), 1.0, False),
        (models.Ising(GRID, J=np.random.default_rng(0).choice([-1, 1], 128)), 1.0, False),
        (models.XY(GRID), 0.9, True),
        (models.QUBO([[1, -2], [0, 1]]), 1.0, False),
        (models.Spins(GRID, "angle", lambda a, b: np.cos(a - b)), 1.0, True),
        (models.Spins(lattices.triangular(6), "angle", lambda a, b: np.cos(a - b)), 1.0, False),
        (models.Spins(GRID, [-1, 0, 1], lambda a, b: -a * b), 1.0, True),
        (models.Spins(GRID, "angle", lambda a, b: -np.cos(a - b - 0.1)), 1.0, False),
        (models.Spins(GRID, "angle", one_twist, bond_data=np.arange(128) % 38), 1.0, False),
        (models.Spins(GRID, "angle", one_twist, bond_data=np.arange(128) % 30), 1.0, True),
    ],
)
def test_clusters_are_chosen_only_for_unfrustrated_models_that_need_them(model, temperature, clustered):
    chosen = default_moves(Problem(model, np.array([temperature]), 0), Probe(model, ()))
    assert any(isinstance(move, CLUSTERS) for move in chosen) == clustered


@pytest.mark.parametrize(
    ("model", "temperature"),
    [
        (models.Ising(lattices.graph(lattices.square(24).bonds)), 2.27),
        (models.Potts(lattices.square(24), 3), 0.995),
        (models.Spins(lattices.square(16), "angle", lambda a, b: -np.cos(a - b)), 1.0),
        (models.Spins(lattices.square(24), [-1, 0, 1], lambda a, b: -a * b), 1.695),
    ],
    ids=repr,
)
def test_the_clusters_that_are_chosen_beat_sweeps(model, temperature):
    default, sweeps = (
        fastmh.sample(model, temperature=temperature, move=move, draws=4000, warmup=1000, rng=1)
        for move in (None, moves.SingleSite())
    )
    fast, slow = (result.estimate(abs(result["magnetization"])) for result in (default, sweeps))
    assert fast.tau < slow.tau / 3
    assert_agrees(fast, slow.value, exact_error=slow.error)


def test_a_dense_ferromagnet_needs_little_more_memory_than_its_matrix():
    def run(matrix):
        return fastmh.sample(models.Ising.from_couplings(matrix), temperature=0.5, draws=5, warmup=5, rng=1)

    size = 1500
    matrix = (1 - np.eye(size)) * np.add.outer(*[np.linspace(0.4, 0.6, size)] * 2) / size
    run(matrix[:300, :300])  # compiling is not counted
    tracemalloc.start()
    try:
        run(matrix)
        assert tracemalloc.get_traced_memory()[1] < 3 * matrix.nbytes
    finally:
        tracemalloc.stop()


def test_sweeps_of_a_dense_graph_still_show_rival_phases():
    # Both phases of the mean-field Potts model are stable at its transition.
    size, q = 200, 10
    bonds = np.transpose(np.triu_indices(size, 1))
    couplings = np.resize([0.99, 1.01], len(bonds)) / size
    model = models.Spins(lattices.graph(bonds), range(q), lambda a, b, J: -J * (a == b), bond_data=couplings)
    transition = (q - 2) / (2 * (q - 1) * np.log(q - 1))
    result = fastmh.sample(model, temperature=transition, chains=8, draws=100, warmup=50, rng=1)
    assert [move["name"] for move in result.info["moves"]] == ["SingleSite"]
    largest = np.array([np.bincount(state).max() / size for state in result.final])
    assert largest[::2].min() > 0.7 and largest[1::2].min() < 0.3 and not result.converged


@pytest.mark.parametrize(
    ("model", "temperature"),
    [
        (models.Ising(lattices.square(64)), 2.269),
        (models.Ising(lattices.triangular(48)), 3.641),
        (models.XY(lattices.square(32)), 0.9),
    ],
    ids=repr,
)
def test_no_critical_slowing_down(model, temperature):
    result = fastmh.sample(model, temperature=temperature, draws=1500, warmup=200, rng=1)
    assert result.estimate(abs(result["magnetization"])).tau < 15


@pytest.mark.parametrize("move", [None, moves.SingleSite()], ids=["default", "sweeps"])
@pytest.mark.parametrize(
    "model", [models.XY(lattices.square(32)), models.Potts(lattices.square(32), 5)], ids=repr
)
def test_cold_chains_are_not_stuck_with_stripes_or_vortices(model, move):
    result = fastmh.sample(model, temperature=0.05, move=move, chains=12, draws=50, warmup=300, rng=1)
    assert result["magnetization"].min() > 0.95


def test_a_first_order_transition_is_not_hidden():
    model = models.Potts(lattices.square(32), 30)
    transition = 1 / np.log(1 + 30**0.5)
    at, above = (
        fastmh.sample(model, temperature=factor * transition, draws=500, warmup=200, rng=1)
        for factor in (1, 1.3)
    )
    order = at["magnetization"].mean(1)
    assert order[::2].min() > 0.9 and order[1::2].max() < 0.1
    assert above.converged and not at.converged


def test_a_lattice_gas_does_not_start_in_its_metastable_phase():
    cost = np.r_[4.0, np.full(575, 1.95)]
    model = models.Spins(lattices.square(24), [0, 1], lambda a, b: -a * b, lambda s, u: u * s, site_data=cost)
    assert fastmh.sample(model, temperature=0.3, draws=1000, rng=1)["magnetization"].mean() > 0.99


def two_kinds(a, b):
    return -1.0 * ((a > 0) == (b > 0)) - 0.001 * (a == 1) * (b == 1)


def two_wells(s):
    return min(s**2, (s - 5) ** 2 - 0.3)


@pytest.mark.parametrize(
    ("model", "move"),
    [
        (models.Spins(lattices.square(16), [0, 1, 2, 3], two_kinds, lambda s: 0.1 * (s > 0)), None),
        (models.Spins(GRID, "real", lambda a, b: 2 * (a - b) ** 2, two_wells), None),
        (models.Potts(lattices.graph(np.vstack([GRID.bonds, GRID.bonds + 64])), 2), moves.SingleSite()),
    ],
    ids=["favoured by entropy", "a deeper well", "two pieces"],
)
def test_chains_do_not_all_start_in_one_of_several_phases(model, move):
    result = fastmh.sample(model, temperature=0.4, move=move, draws=300, rng=1)
    assert np.ptp(result["magnetization"].mean(1)) > 0.5
    assert not result.converged


def test_a_weak_field_weighs_both_orders():
    model = models.Ising(GRID, h=0.004)
    assert_agrees(
        fastmh.sample(model, temperature=0.5, rng=1).estimate("magnetization"), np.tanh(0.512), 0.04
    )


def test_starts_as_users_write_them():
    model, start = models.Potts(lattices.square((2, 3)), 3), np.array([[0, 1, 2], [2, 2, 1]])
    clean = fastmh.sample(model, start, draws=20, rng=1)
    assert clean.final.shape[1:] == (2, 3)
    for given in (start.tolist(), start.astype(np.float32), np.asfortranarray(start), start.ravel()):
        assert_same_bits(fastmh.sample(model, given, draws=20, rng=1), clean)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (models.Potts(RING, 3), {"start": [0, 1, 2, 3]}, "start holds 3"),
        (models.Potts(RING, 3), {"start": [0, 1, 2]}, "start has shape"),
        (models.Heisenberg(RING), {"start": np.ones((4, 3))}, "length 1.73"),
        (models.XY(RING), {"starts": [[0, 0, 0, np.nan]] * 2}, "starts holds nan"),
        (models.XY(RING), {"move": moves.RandomWalk()}, "RandomWalk"),
        (models.Potts(RING, 3), {"move": moves.Overrelax()}, "continuous"),
        (models.QUBO([[1, -2], [0, 1]]), {"move": moves.SwendsenWang()}, "reflection"),
        (models.Phi4(RING, 1, 1), {"move": moves.Wolff()}, "cannot reach every state"),
        (models.Phi4(RING, 1, 1), {"move": [moves.Exchange(), moves.Wolff()]}, "cannot reach every state"),
        (models.Spins(RING, [0, 1], lambda a, b: -a * b), {"move": moves.Wolff()}, "reflection"),
        (models.Spins(RING, "sphere", lambda a, b: a * b), {}, "one number"),
        (models.XY(lattices.chain(1)), {"move": moves.Exchange()}, "has none"),
        (models.XY(lattices.square(65536)), {}, "memory|too large"),
    ],
)
def test_refusals_name_the_cause(model, settings, message):
    with pytest.raises(ValueError, match=message):
        fastmh.sample(model, draws=10, **settings)


def test_a_forbidden_start():
    model = models.Spins(RING, [0, 1], lambda a, b: np.inf if a * b else 0.0)
    with pytest.raises(fastmh.EnergyError, match="forbidden") as caught:
        fastmh.sample(model, [1, 1, 0, 0], draws=10)
    assert caught.value.state.tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize("order", ["sweep", "random"])
def test_nan_never_enters_a_chain(order):
    model = models.Spins(RING, "real", lambda a, b: (a - b) ** 2, lambda s: np.nan if s > 1 else s**2)
    with pytest.raises(fastmh.EnergyError, match="NaN") as caught:
        fastmh.sample(model, np.zeros(4), move=moves.SingleSite(order), draws=1000, rng=1)
    assert caught.value.state.max() > 1


@pytest.mark.parametrize("move", CLUSTERS)
def test_clusters_do_not_pass_over_a_nan(move):
    model = models.Spins(RING, [-1, 1], lambda a, b: -a * b, lambda s: np.nan if s < 0 else 0.0)
    with pytest.raises(fastmh.EnergyError, match="NaN") as caught:
        fastmh.sample(model, np.ones(4), move=move(), draws=100, rng=1)
    assert caught.value.state.min() == -1


def test_a_single_site_is_a_lattice_too():
    result = fastmh.sample(models.Heisenberg(lattices.chain(1), h=2.0), draws=5000, rng=1)
    assert_agrees(result.estimate("energy"), 1 - 2 / np.tanh(2))


@pytest.mark.parametrize(
    ("model", "lowest"),
    [(models.Potts(lattices.triangular(6), 3, J=-1), 0), (models.XY(lattices.triangular(6), J=-1), -54)],
    ids=repr,
)
def test_annealing_finds_frustrated_ground_states(model, lowest):
    assert fastmh.anneal(model, rng=1).best_energy == pytest.approx(lowest, abs=0.01)


@pytest.mark.parametrize("move", [moves.SingleSite(), [moves.SwendsenWang(), moves.SingleSite()]], ids=repr)
def test_a_nan_in_one_part_of_a_large_lattice_ends_the_run(move):
    last = np.arange(70_000) == 69_999
    model = models.Spins(
        lattices.chain(70_000),
        [-1, 1],
        lambda a, b: -a * b,
        lambda s, marked: np.nan if marked * s < 0 else 0.0,
        site_data=last,
    )
    with pytest.raises(fastmh.EnergyError, match="NaN") as caught:
        fastmh.sample(model, np.ones(70_000), temperature=5, move=move, chains=1, threads=2, draws=100, rng=1)
    assert caught.value.state[-1] == -1

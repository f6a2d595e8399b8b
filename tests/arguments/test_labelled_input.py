"""pandas and xarray objects give what their clean forms give, and masked or ragged arrays are refused."""

import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastmh
from fastmh import exact, lattices, models, moves, observables
from fastmh.compiler.fingerprint import fingerprint
from fastmh.ocean import Sampler

pytestmark = pytest.mark.filterwarnings("ignore::fastmh.ConvergenceWarning", "ignore::fastmh.SlowPathWarning")

NAMES = ["b", "c", "a"]
J = np.array([[0.0, 1.0, -2.0], [1.0, 0.0, 4.0], [-2.0, 4.0, 0.0]])
H = np.array([0.5, -1.0, 3.0])
TABLE, FIELDS = pd.DataFrame(J, NAMES, NAMES), pd.Series(H, NAMES)
RING = lattices.chain(3)


def bowl(x):
    return np.sum((x - H) ** 2)


def states(target=bowl, **options):
    return fastmh.sample(target, **{"draws": 5, "warmup": 0, "rng": 1, "keep_states": True, **options}).states


@pytest.mark.parametrize(
    "couplings",
    [
        TABLE,
        TABLE[sorted(NAMES)],
        TABLE.astype("Float64"),
        TABLE.stack(),
        TABLE.sort_index(),
        xr.DataArray(TABLE[sorted(NAMES)]),
        nx.from_pandas_adjacency(TABLE),
    ],
)
@pytest.mark.parametrize("fields", [FIELDS, FIELDS.sort_index(), xr.DataArray(FIELDS.sort_index())])
def test_couplings_fields_and_states_meet_by_label(couplings, fields):
    model, spins = models.Ising.from_couplings(couplings, fields), np.array([1, -1, 1])
    assert model.energy(pd.Series(spins, NAMES).iloc[::-1]) == -spins @ J @ spins / 2 - H @ spins


@pytest.mark.parametrize(
    ("couplings", "fields"),
    [
        (pd.DataFrame(J), pd.Series(H)),
        (pd.DataFrame(J).iloc[[2, 0, 1], [1, 0, 2]], pd.Series(H).sort_values()),
        (pd.DataFrame(J, columns=["0", "1", "2"]).iloc[::-1], H),
        (J, FIELDS),
    ],
)
def test_whole_labels_are_sites(couplings, fields):
    found = models.Ising.from_couplings(couplings, fields)
    assert fingerprint(found) == fingerprint(models.Ising.from_couplings(J, H))


def test_fields_without_labels_go_by_position():
    assert models.Ising.from_couplings(TABLE, pd.Series(H)).h.tolist() == H.tolist()


def test_a_labelled_qubo():
    Q, x = np.triu(J) + np.diag(H), np.array([1, 0, 1])
    model = models.QUBO(pd.DataFrame(Q, NAMES, NAMES)[sorted(NAMES)])
    assert (model.labels, model.energy(x)) == (NAMES, x @ Q @ x)


def test_values_for_sites_and_bonds():
    grid, h = lattices.square(3), np.arange(9.0).reshape(3, 3)
    couplings = np.arange(18.0)
    by_bond = pd.Series(couplings, pd.MultiIndex.from_arrays(grid.bonds.T[::-1])).iloc[::-1]
    for fields in (pd.DataFrame(h).iloc[::-1, [1, 0, 2]], pd.DataFrame(h).stack().iloc[::-1]):
        assert fingerprint(models.XY(grid, by_bond, fields)) == fingerprint(models.XY(grid, couplings, h))


def test_a_shuffled_table_of_edges_keeps_its_weights():
    edges = pd.DataFrame({"i": [0, 1, 2], "j": [1, 2, 0], "w": H}).iloc[[2, 0, 1]]
    model = models.Ising(lattices.graph(edges[["i", "j"]]), edges["w"])
    assert model.energy([1, 1, -1]) == models.Ising(RING, H).energy([1, 1, -1])


def test_finite_states_by_label():
    Q = np.array([[0.0, 0.7, 0.3], [0.5, 0.0, 0.5], [0.2, 0.8, 0.0]])
    clean, table = models.Finite.from_weights([1, 2, 4], Q), pd.DataFrame(Q, NAMES, NAMES)
    named = models.Finite.from_weights(pd.Series([1, 2, 4], NAMES), table.sort_index())
    numbered = models.Finite.from_weights(pd.Series([4, 1, 2], [2, 0, 1]), pd.DataFrame(Q).iloc[::-1])
    for model in (named, numbered):
        np.testing.assert_allclose(exact.transition_matrix(model), exact.transition_matrix(clean))
    np.testing.assert_allclose(exact.stationary(table[sorted(NAMES)]), exact.stationary(Q))
    law = pd.Series([1, 2, 4], NAMES) / 7
    P = pd.DataFrame(exact.transition_matrix(clean), NAMES, NAMES)
    assert exact.detailed_balance_error(P, law.sort_index()) < 1e-15


def test_starts_bounds_and_scales_follow_the_first_start():
    rows, scale = np.arange(12.0).reshape(4, 3), np.array([1.0, 2.0, 3.0])
    low, high = np.array([-1.0, 0.0, 1.0]), np.array([10.0, 11.0, 12.0])
    clean = states(starts=rows, bounds=(low, high), move=moves.RandomWalk(scale))
    table, move = pd.DataFrame(rows, columns=NAMES), moves.RandomWalk(pd.Series(scale, NAMES).sort_index())
    limits = pd.DataFrame({"low": low, "high": high}, NAMES).sort_index()
    for starts in (
        table,
        [table.iloc[0], *(table.iloc[row].sort_index() for row in (1, 2, 3))],
        xr.DataArray(rows.T, {"name": NAMES}, ("name", "chain")),
    ):
        for bounds in (limits, limits.T, (limits["low"], limits["high"]), limits.apply(tuple, axis=1)):
            np.testing.assert_array_equal(states(starts=starts, bounds=bounds, move=move), clean)


def test_labels_settle_the_reading_of_two_pairs():
    start, pairs = pd.Series({"a": 1.0, "b": 2.0}), pd.Series({"b": (1.5, 3), "a": (0, 1.2)})
    found, clean = (states(np.sum, start=start, bounds=each) for each in (pairs, ([0, 1.5], [1.2, 3])))
    np.testing.assert_array_equal(found, clean)


def test_args_follow_the_start():
    start = pd.Series(0.0, NAMES)
    found = fastmh.sample(
        lambda x, c: np.sum((x - c) ** 2), start, args=FIELDS.sort_index(), draws=3, warmup=0, rng=1
    )
    np.testing.assert_allclose(found.energy, np.sum((found.states - H) ** 2, axis=-1))


def test_a_model_starts_by_label():
    model, rows = models.Ising.from_couplings(TABLE, FIELDS), np.array([[1, -1, -1], [-1, 1, -1]])
    starts = pd.DataFrame(rows, columns=NAMES)[sorted(NAMES)]
    np.testing.assert_array_equal(states(model, starts=starts), states(model, starts=rows))


def test_estimates_find_xarrays_dimensions_by_name():
    scan = fastmh.sample(bowl, H, temperature=pd.Series([2.0, 1.0], [5, 3]), draws=8, chains=8, rng=1)
    energy = xr.DataArray(scan.energy, {"temperature": [2.0, 1.0]}, ("temperature", "chain", "draw"))
    assert (
        scan.estimate(energy.T.sortby("temperature")).value.tolist() == scan.estimate("energy").value.tolist()
    )
    assert fastmh.estimate(energy[0].T).ess == fastmh.estimate(scan.energy[0]).ess
    assert fastmh.estimate(energy[:, 0]).value.shape == (2,)


def test_ocean_reads_labels():
    start = pd.DataFrame([[1, -1, -1]], columns=NAMES)
    upper = pd.DataFrame(np.triu(J), NAMES, NAMES)[sorted(NAMES)]
    found = Sampler().sample_ising(FIELDS.sort_index(), upper, initial_states=start, num_sweeps=0).first
    spins = start.to_numpy()[0]
    assert found.sample == start.iloc[0].to_dict()
    assert found.energy == spins @ J @ spins / 2 + H @ spins


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: models.Ising.from_couplings(TABLE, pd.Series(H, list("xyz"))), "h has the labels"),
        (lambda: models.Ising.from_couplings(TABLE, pd.Series(H, list("abz"))), "not sites"),
        (lambda: models.Ising.from_couplings(TABLE, pd.Series(H, list("aab"))), "twice"),
        (lambda: models.Ising.from_couplings(TABLE).energy(pd.Series(1, list("abz"))), "labels"),
        (lambda: models.QUBO(pd.DataFrame(J, NAMES, list("xyz"))), "same labels"),
        (lambda: models.QUBO(pd.DataFrame(J, columns=list("ijw"))), "table of edges"),
        (lambda: models.QUBO(pd.DataFrame(np.ones((5, 3)))), "table of edges"),
        (lambda: models.Ising(RING, pd.Series([1, None, 2], dtype="Int64")), "J (holds nan|must hold real)"),
        (lambda: states(starts=[FIELDS, pd.Series(H, list("xyz"))]), "labels"),
        (lambda: models.XY(RING, pd.Series({(0, 1): 1, (1, 2): 2, (2, 3): 3})), "J has the labels"),
        (lambda: states(starts={0: 1.0, 1: 2.0}), "one state per chain"),
    ],
)
def test_labels_that_do_not_match_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.fixture(scope="module")
def result():
    return fastmh.sample(bowl, H, draws=50, chains=3, rng=1)


TAKERS = [
    lambda bad, _: states(start=bad),
    lambda bad, _: states(starts=[bad, bad]),
    lambda bad, _: states(start=H, temperature=bad),
    lambda bad, _: states(start=H, bounds=(-9, bad)),
    lambda bad, _: states(models.XY(RING), start=bad),
    lambda bad, _: fastmh.anneal(bowl, H, temperature=bad),
    lambda bad, _: fastmh.check(bowl, bad, move=moves.Proposal(lambda x, rng: -x)),
    lambda bad, _: fastmh.estimate([bad, bad]),
    lambda bad, _: fastmh.Tempering(bad),
    lambda bad, result: result.estimate((bad, bad, bad)),
    lambda bad, result: result.derive(np.sum, [bad, bad, bad]),
    lambda bad, result: result.derive(lambda _: bad, "energy"),
    lambda bad, result: result.reweight(bad),
    lambda bad, _: exact.stationary([bad] * 3),
    lambda bad, _: exact.enumerate(models.Ising(RING), bad),
    lambda bad, _: lattices.cubic(bad),
    lambda bad, _: lattices.hypercubic(bad),
    lambda bad, _: lattices.graph([bad, bad]),
    lambda bad, _: lattices.Regular("own", 2, True, np.eye(3), [bad]),
    lambda bad, _: models.Ising(RING, h=bad),
    lambda bad, _: models.Ising.from_couplings(J, bad),
    lambda bad, _: models.QUBO((bad, bad, bad)),
    lambda bad, _: models.Spins(RING, bad, max),
    lambda bad, _: models.Spins(RING, [0, 1], max, bond_data=[[bad]] * 3),
    lambda bad, _: models.Finite(bad),
    lambda bad, _: models.Particles(3, abs, [bad] * 3, box=9, types=[0, 1, 2]),
    lambda bad, _: models.HardSpheres(3, box=bad),
    lambda bad, _: moves.RandomWalk(bad),
    lambda bad, _: observables.RadialDistribution(2, 1.0)([bad, bad], 9.0),
    lambda bad, _: Sampler().sample_ising({0: 1}, {}, beta_schedule=bad, beta_schedule_type="custom"),
]


@pytest.mark.parametrize("take", TAKERS)
@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.ma.masked_equal([1.0, 2.0, 3.0], 2), "masked"),
        ([1.0, np.ma.masked, 3.0], "masked"),
        ([1.0, [2.0, 2.5], 3.0], "ragged|whole number"),
    ],
)
def test_masked_and_ragged_arrays_are_refused(take, bad, message, result):
    with pytest.raises(ValueError, match=message):
        take(bad, result)


def test_a_mask_that_hides_nothing_is_harmless():
    np.testing.assert_array_equal(states(start=np.ma.masked_invalid(H)), states(start=H))


def test_masked_and_ragged_args_mean_what_they_do_in_python():
    def energy(x, masked, ragged):
        return np.sum((masked - x) ** 2) + sum(np.sum((row - x) ** 2) for row in ragged)

    args = np.ma.masked_greater([1.0, 99.0], 50), [np.array([2.0]), np.array([3.0, 4.0])]
    found = fastmh.sample(energy, 0.0, args=args, draws=3, warmup=0, rng=1)
    np.testing.assert_allclose(found.energy, sum((found.states - y) ** 2 for y in (1, 2, 3, 4)))


@pytest.mark.parametrize(
    "options",
    [
        {"target": lambda x, y: (y[1] - x) ** 2, "args": np.ma.masked_greater([1.0, 99.0], 50)},
        {"target": np.square, "observables": {"positive": lambda x: np.ma.masked_less(x, 0)}},
    ],
)
def test_a_function_that_returns_masked_values_is_refused(options):
    with pytest.raises(ValueError, match="returned has masked entries"):
        states(start=1.0, draws=200, **options)


def test_a_mask_made_inside_a_function_counts():
    def energy(x):
        return x @ x + np.sum(np.ma.masked_less(np.append(x, 1.0), -1.5))

    found = fastmh.sample(energy, np.ones(2), draws=300, rng=1)
    assert found.states.min() < -1.5
    np.testing.assert_allclose(found.energy, np.apply_along_axis(energy, -1, found.states), atol=1e-12)


def test_neither_library_is_imported():
    source = (
        "import sys, fastmh; fastmh.models.QUBO([[1]]); assert not {'pandas', 'xarray'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", source], check=True)


SORTED = pd.DataFrame({"site": [2, 0, 1], "h": [3.0, 0.5, 1.0]}).sort_values("site")


@pytest.mark.parametrize(
    "read",
    [
        lambda column: models.Ising(RING, h=column).h,
        lambda column: models.Ising.from_couplings(J, column).h,
        lambda column: models.Finite(column).energies,
        lambda column: models.Spins(RING, "real", np.hypot, np.hypot, site_data=column).site_data,
    ],
)
def test_the_old_row_numbers_of_a_sorted_table_are_not_taken_for_sites(read):
    with pytest.raises(ValueError, match="row numbers"):
        read(SORTED["h"])
    for column in (SORTED["h"].to_numpy(), SORTED.set_index("site")["h"].iloc[::-1]):
        assert read(column).tolist() == [0.5, 1.0, 3.0]


def test_counts_go_by_their_labels():
    model = models.Finite.from_weights(pd.Series([2, 2, 2, 0, 1, 1]).value_counts())
    np.testing.assert_allclose(np.exp(-model.energies), [1, 2, 3])


@pytest.mark.parametrize("pairs", [[(0, 1), (0, 2), (1, 2)], [(1, 0), (2, 0), (2, 1)], [(0, 2), (1, 3)]])
def test_a_pivoted_list_of_edges_is_not_taken_for_a_square_matrix(pairs):
    table = pd.DataFrame(pairs, columns=["i", "j"]).assign(J=1.0)
    with pytest.raises(ValueError, match="same labels on both"):
        models.Ising.from_couplings(table.pivot(index="i", columns="j", values="J").fillna(0))

"""The general spin kernels against exact answers."""

import itertools

import numpy as np
import pytest
from scipy import special

import fastmh
from fastmh import lattices, models, moves
from fastmh.compiler import compile as applying
from tests.cases.spins import GLASS, HEISENBERG, PHI4, POTTS, RANDOM, SWEEP, XY
from tests.harness import assert_agrees, assert_same_bits
from tests.spin_oracles import moments, summed

WOLFF, SWENDSEN_WANG, EXCHANGE = moves.Wolff(), moves.SwendsenWang(), moves.Exchange()
CRITICAL = 2.269185314213


def assert_exact(result, exact, cap=0.03):
    for name, value in exact.items():
        assert_agrees(result.estimate(name), value, cap)


def check(model, move, temperature=1.5, draws=6000, **settings):
    result = fastmh.sample(
        model, temperature=temperature, move=move, draws=draws, keep_states=500, rng=2, **settings
    )
    assert_exact(result, summed(model)(temperature))
    recount = [model.energy(state) for state in result.states[0]]
    np.testing.assert_allclose(result.energy[0, 499::500], recount, atol=1e-10)
    return result


def name_of(value):
    return repr(value) if isinstance(value, moves.Move | models.Model) else None


@pytest.mark.parametrize("move", [RANDOM, WOLFF, SWENDSEN_WANG, [SWEEP, EXCHANGE], None], ids=name_of)
@pytest.mark.parametrize("chains", [2, 16])
def test_kaufman(move, chains):
    model = models.Ising(lattices.square(16))
    result = fastmh.sample(
        model, temperature=CRITICAL, move=move, chains=chains, draws=80_000 // chains, rng=1
    )
    assert_exact(result, {"energy": -1.453064852813 * 256, "specific_heat": 1.4987049594})


@pytest.mark.parametrize("move", [RANDOM, WOLFF, SWENDSEN_WANG, [SWEEP, EXCHANGE]], ids=name_of)
@pytest.mark.parametrize(
    "lattice",
    [
        lattices.triangular(3),
        lattices.honeycomb((2, 3), periodic=False),
        lattices.kagome(2),
        lattices.square((1, 5)),
        lattices.cubic(2),
        lattices.graph([(0, 1), (0, 2), (3, 0), (2, 1), (1, 2), (5, 0)]),
    ],
    ids=repr,
)
def test_disordered_lattices_against_enumeration(lattice, move):
    rng = np.random.default_rng(3)
    model = models.Ising(lattice, J=rng.normal(-0.3, 1, lattice.n_bonds), h=rng.normal(0, 0.5, lattice.size))
    check(model, move, temperature=2.5, chains=1, draws=40_000)


@pytest.mark.parametrize("move", [SWEEP, RANDOM, WOLFF, SWENDSEN_WANG], ids=name_of)
def test_open_chains_against_closed_forms(move):
    line = lattices.chain(41, periodic=False)
    exact = {models.XY: -special.i1(2) / special.i0(2), models.Heisenberg: 0.5 - 1 / np.tanh(2)}
    for kind, per_bond in exact.items():
        result = fastmh.sample(kind(line), temperature=0.5, move=move, chains=2, draws=15_000, rng=1)
        assert_agrees(result.estimate("energy"), 40 * per_bond, cap=0.003)


@pytest.mark.parametrize(
    ("model", "move"),
    [
        (POTTS, SWEEP),
        (POTTS, WOLFF),
        (models.QUBO([[1, -2, 0], [0, 1, -1], [0, 0, 0.5]], offset=2), RANDOM),
        (models.Potts(lattices.square((2, 3)), 4, J=-1.0), SWENDSEN_WANG),
        (XY, SWENDSEN_WANG),
        (HEISENBERG, [SWENDSEN_WANG, moves.Overrelax()]),
        (PHI4, [WOLFF, RANDOM]),
    ],
    ids=name_of,
)
def test_embeddings(model, move):
    check(model, move)


def test_the_checks_catch_a_coupling_that_is_slightly_wrong():
    wrong = models.XY(XY.lattice, J=1.03 * XY.J, h=XY.h)
    result = fastmh.sample(wrong, temperature=1.5, move=SWENDSEN_WANG, draws=6000, rng=2)
    with pytest.raises(AssertionError, match="is not"):
        assert_exact(result, summed(XY)(1.5))


MATRIX = np.array([[0.0, 1.0, -0.5], [-1.0, 0.3, 0.8], [0.4, 0.0, -0.7]])
STRIP, RING = lattices.square((2, 3)), lattices.chain(3)


def twisted(a, b, data):
    return -data[0] * np.cos(a - b - data[1])


def xxz(a, b):
    return -(a[0] * b[0] + a[1] * b[1] + 0.4 * a[2] * b[2])


OWN_MODELS = {
    "Blume-Capel": (models.Spins(STRIP, [-1, 0, 1], lambda a, b: -a * b, lambda s: 1.2 * s**2), None),
    "a directed matrix": (models.Spins(STRIP, [0, 1, 2], lambda a, b: MATRIX[a, b]), [SWEEP, EXCHANGE]),
    "a matrix with data": (
        models.Spins(STRIP, [0, 1, 2], lambda a, b, J: J * MATRIX[a, b], bond_data=np.linspace(-1, 1, 12)),
        None,
    ),
    "uneven values": (models.Spins(RING, [0.1, -1.3, 2.0], lambda a, b: a * b**2, lambda s: s), None),
    "hard cores": (models.Spins(STRIP, [0, 1], lambda a, b: np.inf if a * b else 0.0, lambda s: -s), None),
    "a clock": (models.Spins(STRIP, range(5), lambda a, b: -np.cos(2 * np.pi * (a - b) / 5)), WOLFF),
    "twisted angles": (
        models.Spins(RING, "angle", twisted, bond_data=[[1, 0.3], [0.5, -1], [1, 2]]),
        [SWEEP, moves.Overrelax()],
    ),
    "XXZ": (
        models.Spins(RING, "sphere", xxz, lambda s: s[2] ** 2),
        [SWENDSEN_WANG, moves.Overrelax(), SWEEP],
    ),
}


@pytest.mark.parametrize("name", OWN_MODELS)
def test_own_models(name):
    check(*OWN_MODELS[name])


def hidden_steps(a, b):
    """Even in (a, b) except where no trial spin lies."""
    return 0.5 * (a - b) ** 2 - 2.0 * (1.7 < a < 2.9) + (np.inf if -2.9 < b < -1.7 else 0.0)


@pytest.mark.parametrize("move", [None, [WOLFF, SWEEP]], ids=name_of)
@pytest.mark.parametrize("chains", [2, 16])
def test_clusters_are_exact_where_a_mirror_only_seems_to_hold(move, chains):
    pair = models.Spins(lattices.chain(2, periodic=False), "real", hidden_steps, lambda s: 0.25 * s**2)
    result = fastmh.sample(pair, move=move, chains=chains, draws=100_000 // chains, rng=1)
    assert result.info["moves"][0]["name"] in ("Wolff", "SwendsenWang")
    a, b = np.meshgrid(*[np.arange(-7.95, 8, 0.1)] * 2)
    energies = np.vectorize(hidden_steps)(a, b) + 0.25 * (a**2 + b**2)
    assert_exact(result, moments(energies.ravel(), 1.0, 2, 1.0, magnetization=(a + b).ravel() / 2))


@pytest.mark.parametrize("move", [WOLFF, SWENDSEN_WANG], ids=name_of)
def test_a_huge_penalty_that_breaks_the_mirror_rounds_no_field_away(move):
    def bond(a, b):
        return 0.05 * (a - b) ** 2 + (1e20 if 1.7 < a < 3.0 and -3.0 < b < -1.7 else 0.0)

    def site(s):
        return 0.2 * (s * s - 5) ** 2 + 0.4 * s

    pair = models.Spins(lattices.chain(2, periodic=False), "real", bond, site)
    result = fastmh.sample(pair, [2.0, 2.0], move=[move, SWEEP], draws=10_000, rng=1)
    a, b = np.meshgrid(*[np.arange(-4.99, 5, 0.02)] * 2)
    energies = np.vectorize(bond)(a, b) + site(a) + site(b)
    assert_exact(result, moments(energies.ravel(), 1.0, 2, 1.0, magnetization=(a + b).ravel() / 2))


def test_args_come_between_the_spins_and_the_data():
    couplings = np.linspace(-1, 1, 12)
    with_args = models.Spins(STRIP, [-1, 0, 1], lambda a, b, K, J: J * a * b + K * a**2, bond_data=couplings)
    plain = models.Spins(STRIP, [-1, 0, 1], lambda a, b, J: J * a * b + 0.5 * a**2, bond_data=couplings)
    result = fastmh.sample(with_args, args=0.5, draws=4000, rng=1)
    assert_exact(result, summed(plain)(1.0))
    assert result.energy[0, -1] == pytest.approx(with_args.energy(result.final[0], 0.5))


def test_wolff_on_two_spins():
    pair = models.Ising(lattices.chain(2, periodic=False))
    result = fastmh.sample(pair, temperature=2, move=WOLFF, draws=20_000, rng=1)
    assert_agrees(result.estimate(result.energy < 0), 0.73106, cap=0.002)


@pytest.mark.parametrize(
    ("lattice", "temperature", "energy"),
    [(lattices.chain(4), 2, -2.14537), (lattices.square(3), 4, -6.72306)],
)
def test_ordered_sweeps_reach_every_state(lattice, temperature, energy):
    model = models.Spins(lattice, [-1, 1], lambda a, b: -a * b)
    result = fastmh.sample(
        model,
        np.ones(lattice.shape),
        temperature=temperature,
        move=SWEEP,
        draws=20_000,
        keep_states=True,
        rng=1,
    )
    assert (
        len(np.unique((result.states.reshape(-1, model.size) > 0) @ 2 ** np.arange(model.size)))
        == 2**model.size
    )
    assert_agrees(result.estimate("energy"), energy)


@pytest.mark.parametrize("acceptance", ["metropolis", "barker"])
def test_exchanges_sample_one_magnetisation(acceptance):
    result = fastmh.sample(GLASS, temperature=3, move=EXCHANGE, acceptance=acceptance, draws=10_000, rng=1)
    assert np.all(result["magnetization"] == -1 / 9)
    assert_exact(result, summed(GLASS, keep=lambda spins: spins.sum(0) == -1)(3))
    assert result.converged


def test_exchanges_on_one_bond_do_not_cycle():
    pair = models.Ising(lattices.chain(2, periodic=False))
    result = fastmh.sample(pair, [1, -1], move=EXCHANGE, draws=20_000, keep_states=True, rng=1)
    assert_agrees(result.estimate("states"), 0.0)


@pytest.mark.parametrize("model", [XY, HEISENBERG], ids=name_of)
def test_overrelaxation_moves_spins_at_constant_energy(model):
    result = fastmh.sample(model, move=moves.Overrelax(), draws=200, rng=1)
    assert np.ptp(result.energy, axis=1).max() < 1e-10
    assert np.ptp(result["magnetization"], axis=1).min() > 1e-3
    assert not result.converged


def test_one_large_lattice_in_parts():
    model = models.XY(lattices.chain(70_001, periodic=False))
    first, second = (
        fastmh.sample(model, temperature=1, move=SWEEP, chains=1, draws=300, warmup=100, threads=count, rng=1)
        for count in (1, 2)
    )
    assert_same_bits(first, second)
    assert_agrees(first.estimate("energy"), -0.4463899659 * 70_000, cap=0.001)
    assert first.energy[0, -1] == pytest.approx(model.energy(first.final[0]))
    assert first["magnetization"][0, -1] == pytest.approx(abs(np.exp(1j * first.final).mean()))


def test_observables_see_states_as_users_do():
    result = fastmh.sample(
        HEISENBERG,
        draws=50,
        keep_states=True,
        observables={"modulus": lambda s: np.sqrt(np.sum(np.sum(s, axis=0) ** 2)) / 3},
        pair_observables={"overlap": lambda a, b: np.sum(a * b)},
        rng=1,
    )
    np.testing.assert_allclose(result["modulus"], result["magnetization"])
    np.testing.assert_allclose(result["overlap"], (result.states[::2] * result.states[1::2]).sum((2, 3)))


def test_an_observable_of_narrow_spins_is_compiled_once(monkeypatch):
    addresses, bind = set(), applying.each_lane

    def noting(arguments):
        routine = bind(arguments)
        addresses.add(routine.table[0, 0])
        return routine

    monkeypatch.setattr(applying, "each_lane", noting)
    fastmh.sample(POTTS, draws=10, observables={"pair": lambda s: s[0, 0] * s[1, 2]}, rng=1)
    assert len(addresses) == 1


@pytest.mark.parametrize("move", [RANDOM, WOLFF], ids=name_of)
def test_free_spins_do_not_keep_their_parity(move):
    result = fastmh.sample(models.Ising(lattices.chain(2), J=0.0), [1, 1], move=move, draws=10_000, rng=1)
    assert_agrees(result.estimate(result["magnetization"] == 0), 0.5)


@pytest.mark.parametrize("move", [SWENDSEN_WANG, RANDOM], ids=name_of)
def test_a_large_lattice_in_a_field(move):
    size, J, h = 40_001, 1.0, 0.1
    model = models.Ising(lattices.graph(lattices.chain(size).bonds), J, h)
    first, second = (
        fastmh.sample(model, move=move, chains=1, draws=600, warmup=200, threads=count, rng=1)
        for count in (1, 2)
    )
    assert_same_bits(first, second)
    assert_agrees(
        first.estimate("magnetization"), np.sinh(h) / np.hypot(np.sinh(h), np.exp(-2 * J)), cap=0.005
    )


def test_clusters_cross_the_parts_of_a_large_lattice():
    model = models.Ising(lattices.square(200))
    result = fastmh.sample(
        model, np.ones(model.size), temperature=0.1, move=SWENDSEN_WANG, chains=1, draws=40, warmup=0, rng=1
    )
    assert set(result["magnetization"][0]) == {-1, 1}


def test_own_moves():
    def nudge(angles, rng):
        return angles + rng.uniform(-2.0, 2.0, 3)

    check(XY, [moves.Proposal(nudge), SWENDSEN_WANG])
    with pytest.raises(ValueError, match="value"):
        fastmh.sample(POTTS, move=moves.Proposal(lambda s, rng: s + 4), draws=10)


def test_a_local_move_beside_a_cluster_move():
    def propose(s, rng):
        i = rng.integers(s.size)
        return i, 2.0 * s[i] * (s[i - 1] + s[(i + 1) % s.size] + 0.2)

    def flip(s, i):
        s[i] = -s[i]

    check(models.Ising(lattices.chain(7), h=0.2), [moves.Local(propose, flip), WOLFF])


@pytest.mark.parametrize("bond", [lambda a, b, K: K * a * b, lambda a, b, K: K * MATRIX[a, b]])
def test_a_store_notices_other_args(bond, tmp_path):
    model = models.Spins(STRIP, [0, 1, 2], bond)
    fastmh.sample(model, args=1.0, draws=10, store=tmp_path / "run", rng=1)
    with pytest.raises(ValueError, match="args"):
        fastmh.sample(model, args=2.0, draws=20, store=tmp_path / "run", rng=1)


@pytest.mark.parametrize(
    ("model", "start"),
    [
        (models.Ising(lattices.graph([(0, 1), (2, 3)])), [1, -1, 1, -1]),
        (models.Potts(lattices.chain(4), 4), [0, 1, 2, 3]),
        (models.XY(lattices.graph([(0, 1), (2, 3)])), [0, 1, 2, 3]),
    ],
    ids=name_of,
)
def test_exchanges_that_cost_nothing_reach_odd_permutations(model, start):
    result = fastmh.sample(model, start, move=EXCHANGE, chains=2, draws=20_000, keep_states=True, rng=1)
    pairs = [(0, 1), (2, 3)] if model.lattice.n_bonds == 2 else itertools.combinations(range(4), 2)
    signs = np.prod([np.sign(result.states[..., i] - result.states[..., j]) for i, j in pairs], axis=0)
    assert_agrees(result.estimate(signs), 0.0)


@pytest.mark.parametrize(
    "model",
    [
        models.Ising(lattices.chain(2), J=[1, -1]),
        models.Spins(lattices.chain(2), [-1, 1], lambda a, b: a - b),
    ],
    ids=name_of,
)
def test_spins_whose_bonds_cancel_do_not_keep_their_parity(model):
    result = fastmh.sample(model, [1, 1], move=RANDOM, chains=2, draws=20_000, rng=1)
    assert_agrees(result.estimate(result["magnetization"] == 0), 0.5)


@pytest.mark.parametrize(
    "bond",
    [
        lambda a, b: 1e20 * (a == b) + 0.7 * (a + 1) * (b + 1),
        lambda a, b: 1e20 * (a * b < 0) - a * b + 0.5 * a,
    ],
)
def test_a_huge_penalty_hides_no_asymmetry(bond):
    model = models.Spins(lattices.chain(4), [-1, 0, 1], bond)
    check(model, None, start=[0, 1, 0, 1], chains=2, draws=20_000)


@pytest.mark.parametrize("move", [moves.Overrelax(), [moves.Overrelax(), EXCHANGE]], ids=name_of)
def test_moves_that_cannot_leave_a_uniform_state_do_not_start_in_one(move):
    model = models.Heisenberg(lattices.square(4))
    result = fastmh.sample(model, move=move, draws=2000, rng=1)
    assert result.energy.min() > -31
    assert isinstance(move, list) or not result.converged

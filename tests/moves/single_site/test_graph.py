"""The kernels for any graph."""

import itertools

import numpy as np
import pytest
import scipy.sparse

import fastmh
from fastmh import lattices
from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import kernel
from fastmh.models import QUBO, Ising
from fastmh.moves.single_site.graph import fast_accept
from fastmh.plan.two_valued import temperature_range
from fastmh.simd import lanewise, load, store
from tests.harness import assert_agrees
from tests.moves.single_site.test_bits import CRITICAL, assert_kaufman
from tests.spin_oracles import summed
from tests.two_valued import assert_count, assert_energies_are_recounts, flips, sweep, system_of

rough_minus_log2 = lanewise(fast_accept._rough_minus_log2)


class Logarithms(Args):
    leading: Array
    found: Array


@kernel
def rough_logarithms(args: Logarithms, _: int):
    for i in range(0, args.leading.size, 16):
        store(args.found, i, rough_minus_log2(load(args.leading, i)))


def test_the_margin_covers_the_error_of_every_rough_threshold():
    count = 2**fast_accept.LEADING_BITS
    found = np.empty(count, np.float32)
    rough_logarithms(Logarithms(leading=np.arange(count, dtype=np.uint32), found=found))()
    for barker in (False, True):
        rough = found - found[::-1] if barker else found
        leading = np.flatnonzero(np.abs(rough) <= fast_accept.FARTHEST)
        for u in (leading / count, (leading + 1) / count):
            exact = np.log2((1 - u if barker else 1) / u)
            assert np.abs(rough[leading] - exact).max() < 0.9 * fast_accept.MARGIN


def as_graph(lattice):
    return lattices.graph(lattice.bonds, lattice.shape)


@pytest.mark.parametrize("acceptance", ["metropolis", "barker"])
@pytest.mark.parametrize(("chains", "draws"), [(2, 100_000), (32, 12_000)])
def test_agrees_with_kaufman(chains, draws, acceptance):
    model = Ising(as_graph(lattices.square(8)))
    assert system_of(model, chains).name == "graph"
    assert_kaufman(sweep(model, 2.0, draws, thin=4, chains=chains, acceptance=acceptance), 8, 2.0)


def test_agrees_with_kaufman_at_the_critical_point():
    assert_kaufman(sweep(Ising(as_graph(lattices.square(16))), CRITICAL, 12_000, thin=8), 16, CRITICAL)


@pytest.mark.parametrize(("cost", "thin"), [(0.7, 5), (9.5, 10), (18.0, 300)])
def test_chances_are_exact_where_single_precision_is_not(cost, thin):
    model = Ising(lattices.graph([], 1000), h=cost / 2)
    result = sweep(model, 1.0, 200, thin=thin, warmup=50)
    assert_count(flips(result) / 2, result.info["proposals"], 15 / 16 * np.exp(-cost) / (1 + np.exp(-cost)))


def random_couplings(size, density, draw):
    rng = np.random.default_rng(0)
    return scipy.sparse.triu(
        scipy.sparse.random(size, size, density, rng=rng, data_rvs=lambda n: draw(rng, n)), 1
    )


def signs(rng, count):
    return rng.choice([-1, 1], count)


def normal(rng, count):
    return rng.standard_normal(count)


def wide_integers(rng, count):
    return rng.integers(-300, 300, count)


@pytest.mark.parametrize(
    ("size", "density", "draw", "h", "chains", "lanes", "field_type"),
    [
        (300, 0.02, signs, 0.0, 128, 64, "i1"),
        (300, 0.02, signs, 0.1, 3, 8, "i2"),
        (300, 0.02, signs, 0.0, 1, 1, "i1"),
        (131, 1.0, signs, 0.0, 1, 1, "i2"),
        (300, 0.02, wide_integers, 7.0, 32, 16, "i2"),
        (300, 0.02, normal, 0.3, 32, 16, "f8"),
        (131, 1.0, normal, 0.3, 4, 1, "f8"),
    ],
)
def test_energies_are_those_of_the_states(size, density, draw, h, chains, lanes, field_type):
    model = Ising.from_couplings(random_couplings(size, density, draw), h)
    system = system_of(model, chains)
    assert (system.lanes, system.state.fields.dtype) == (lanes, field_type)
    temperature = temperature_range(model)[0]
    assert_energies_are_recounts(
        model, sweep(model, temperature, 3, thin=400, chains=chains, keep_states=True)
    )


@pytest.mark.parametrize("degree", [127, 128])
def test_the_largest_field_of_a_type_does_not_wrap(degree):
    star = Ising.from_couplings({(0, leaf): 1.0 for leaf in range(1, degree + 1)})
    assert_agrees(sweep(star, 0.5, 4000).estimate("energy"), -degree * np.tanh(2), cap=1e-3)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_scale_of_the_couplings_does_not_matter(scale):
    J = random_couplings(8, 1.0, normal)
    heat = sweep(Ising.from_couplings(J * scale), 2 * scale, 10_000).estimate("specific_heat")
    assert_agrees(heat, summed(Ising.from_couplings(J))(2.0)["specific_heat"], cap=0.005)


@pytest.mark.parametrize(
    "lattice",
    [
        lattices.square((3, 4), periodic=False),
        lattices.honeycomb((2, 3)),
        lattices.kagome(2),
        lattices.square((1, 5)),
    ],
    ids=repr,
)
def test_small_lattices_agree_with_enumeration(lattice):
    model = Ising(lattice, signs(np.random.default_rng(0), lattice.n_bonds), h=0.5)
    result = sweep(model, 1.5, 10_000)
    for name, exact in summed(model)(1.5).items():
        assert_agrees(result.estimate(name), exact, cap=0.005)


@pytest.mark.parametrize("move", [fastmh.moves.SingleSite("random"), None], ids=["random order", "default"])
def test_offsets_count_in_every_kernel(move):
    magnet = Ising.from_couplings({(0, 1): 1, (1, 2): 0.5, (2, 2): 3.0})
    for model in (magnet, QUBO([[-1, 2, 0], [0, 1, -2], [0, 0, 0.5]], offset=4)):
        result = fastmh.sample(model, draws=10_000, move=move, rng=1)
        assert_agrees(result.estimate("energy"), summed(model)(1.0)["energy"])


def overlap(a, b):
    return np.mean(a * b) ** 2


@pytest.mark.parametrize("draw", [signs, normal])
def test_tempering_gets_the_energy_and_overlap_of_a_glass(draw):
    lattice = lattices.cubic((2, 2, 4))
    model = Ising(lattice, draw(np.random.default_rng(3), lattice.n_bonds))
    ladder = np.geomspace(0.4, 3.0, 8)
    result = sweep(model, fastmh.Tempering(ladder), 20_000, thin=2, pair_observables={"q2": overlap})

    spins = np.array(list(itertools.product((-1.0, 1.0), repeat=model.size)))
    energies = -spins[:, lattice.bonds].prod(2) @ model.J
    weights = np.exp(-(energies - energies.min()) / ladder[:, None])
    weights /= weights.sum(1, keepdims=True)
    assert_agrees(result.estimate("energy"), weights @ energies, cap=0.005, exact_error=1e-3)
    assert_agrees(result.estimate("q2"), [np.mean((spins.T * w @ spins) ** 2) for w in weights], 0.005, 1e-4)
    assert result.round_trips.min() > 20

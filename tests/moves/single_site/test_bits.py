"""The bit-packed kernel."""

import tracemalloc

import numpy as np
import pytest

import fastmh
from fastmh import lattices
from fastmh.models import Ising
from fastmh.systems.bits import packing
from tests.harness import SIGMAS, assert_agrees, assert_same_bits
from tests.two_valued import assert_count, assert_energies_are_recounts, flips, sweep, system_of

CRITICAL = 2 / np.log(1 + np.sqrt(2))
# Energy and specific heat per site, by Kaufman's formula.
KAUFMAN = {
    8: {2.0: (-1.745683170293, 0.7141226029), CRITICAL: (-1.491589107440, 1.1455592399)},
    16: {CRITICAL: (-1.453064852813, 1.4987049594), 3.0: (-0.817689367870, 0.4043325742)},
    32: {CRITICAL: (-1.433658466146, 1.8467675900), 3.0: (-0.817309738934, 0.4013819475)},
    64: {2.0: (-1.745564575313, 0.7248714486), 3.0: (-0.817309592502, 0.4013795759)},
}
WIDE, NARROW = 8, 1


def assert_kaufman(result, side, temperature):
    energy, heat = KAUFMAN[side][temperature]
    assert_agrees(result.estimate("energy"), energy * side**2, cap=5e-4)
    assert_agrees(result.estimate("specific_heat"), heat, cap=0.01)


@pytest.mark.parametrize("acceptance", ["metropolis", "barker"])
@pytest.mark.parametrize(("side", "chains"), [(8, 16), (16, 16), (32, 16), (64, 2)])
def test_agrees_with_kaufman(side, chains, acceptance):
    model = Ising(lattices.square(side))
    for temperature in KAUFMAN[side]:
        result = sweep(model, temperature, 30_000, thin=8, chains=chains, acceptance=acceptance)
        assert_kaufman(result, side, temperature)


def test_the_check_sees_a_coupling_that_is_a_thousandth_too_strong():
    with pytest.raises(AssertionError, match="is not"):
        assert_kaufman(sweep(Ising(lattices.square(64), J=1.001), 3.0, 30_000, thin=8, chains=2), 64, 3.0)


def test_an_antiferromagnet_has_the_energy_of_a_ferromagnet():
    assert_kaufman(sweep(Ising(lattices.square(16), J=-1), 3.0, 30_000, thin=2), 16, 3.0)


@pytest.mark.parametrize(
    ("lattice", "temperature", "energy"),
    [(lattices.chain(4), 2.0, -2.14537), (lattices.square(3), 4.0, -6.72306)],
)
def test_ordered_sweeps_reach_every_state(lattice, temperature, energy):
    result = sweep(
        Ising(lattice), temperature, 200_000, start=np.ones(lattice.shape), chains=2, keep_states=True
    )
    ups = result.states[0].reshape(-1, lattice.size) > 0
    assert len(np.unique(ups @ 2 ** np.arange(lattice.size))) == 2**lattice.size
    assert_agrees(result.estimate("energy"), energy, cap=0.005, exact_error=1e-5)


@pytest.mark.parametrize("chains", [NARROW, WIDE])
@pytest.mark.parametrize(
    "shape",
    [(2, 2), (2, 3), (16, 2), (17, 5), (34, 70), (67, 67), (134, 3), (3, 301), (33, 6, 7), (1031,)],
    ids=str,
)
def test_energies_are_those_of_the_states(shape, chains):
    lattice, rng = lattices.hypercubic(shape), np.random.default_rng(0)
    model = Ising(lattice, 0.7 * rng.choice([-1, 1], lattice.n_bonds), h=-0.2)
    assert system_of(model, chains).name == "bits"
    assert_energies_are_recounts(model, sweep(model, 1.5, 4, warmup=2, chains=chains, keep_states=True))


@pytest.mark.parametrize("chains", [NARROW, WIDE])
def test_a_glass_that_is_a_magnet_in_disguise_keeps_its_ground_state(chains):
    """One wrong neighbour or sign anywhere would let a spin flip, or make a flip less rare."""
    lattice = lattices.square((70, 45))
    ground = np.random.default_rng(0).choice([-1, 1], lattice.shape)
    model = Ising(lattice, ground.ravel()[lattice.bonds].prod(1))
    before = ground.copy()
    result = sweep(model, 0.25, 2000, thin=100, warmup=0, start=ground, chains=chains)
    assert flips(result) == 0
    np.testing.assert_array_equal(result.final, [before] * chains)
    np.testing.assert_array_equal(ground, before)


@pytest.mark.parametrize("chains", [NARROW, WIDE])
def test_bonds_across_the_edges_of_tiles_are_like_all_others(chains):
    """The tiles here are uneven along both axes. At this temperature the lattice is as good as infinite."""
    result = sweep(
        Ising(lattices.square((70, 45))), 3.0, 16_000 // chains, thin=4, chains=chains, keep_states=True
    )
    spins = result.states
    for axis in (2, 3):
        aligned = spins * np.roll(spins, 1, axis)
        for along in (2, 3):
            assert_agrees(fastmh.estimate(aligned.mean(along)), 0.817309592502 / 2, cap=0.002)


@pytest.mark.parametrize("chains", [NARROW, WIDE])
def test_sites_and_chains_share_no_random_numbers(chains):
    """Free spins in a field, whose chances have many digits. No two spins may flip together by habit."""
    model = Ising(lattices.square((32, 32 // chains)), J=0.0, h=0.3)
    spins = sweep(model, 1.0, 6000, chains=chains, acceptance="barker", keep_states=True).states
    correlations = np.corrcoef(np.moveaxis(spins, 1, -1).reshape(1024, -1))[np.triu_indices(1024, 1)]
    scores = correlations * np.sqrt(6000)
    # The largest of half a million normal numbers is near 4.8.
    assert np.abs(scores).max() < 6.2
    assert abs(scores.std() - 1) < 0.01
    assert abs(scores.mean()) < SIGMAS / np.sqrt(len(scores))


@pytest.mark.parametrize("cost", [0.5, 5.9, 6.5, 18.0])
def test_chances_are_exact_beyond_the_leading_digits(cost):
    """A free spin in a field goes up and down equally often, so its flips count the chance of the rarer."""
    model = Ising(lattices.square(256), J=0.0, h=cost / 2)
    result = sweep(model, 1.0, 100, thin=500 if cost > 10 else 20, chains=1, warmup=100)
    tries, rise = result.info["proposals"], 15 / 16 * np.exp(-cost) / (1 + np.exp(-cost))
    assert_count(flips(result) / 2, tries, rise)


@pytest.mark.parametrize("shape", [(1030, 1100), (130, 96, 100)], ids=str)
def test_strips_give_the_same_bits_on_any_threads(shape):
    model = Ising(lattices.hypercubic(shape))
    assert system_of(model, 1).parts > 1
    # Fewer steps would not be thought worth a second thread.
    one, two = (sweep(model, 3.0, 30, thin=75, warmup=0, chains=1, threads=count) for count in (1, 2))
    assert_same_bits(one, two)
    assert two.energy[0, -1] == model.energy(two.final[0])


def test_strips_agree_with_onsager():
    result = sweep(Ising(lattices.square((1030, 1100))), 3.0, 4000, warmup=200, chains=1, threads=2)
    assert_agrees(result.estimate("energy"), -0.817309592502 * 1030 * 1100, cap=1e-4)


def test_states_are_spelled_out_in_pieces(monkeypatch):
    monkeypatch.setattr(packing, "PIECE_SITES", 100)
    model = Ising(lattices.square((37, 13)))
    assert_energies_are_recounts(model, sweep(model, 3.0, 2, warmup=2, chains=3, keep_states=True))


def test_final_states_are_spelled_out_without_a_second_copy():
    model = Ising(lattices.square(8192))
    record = sweep(model, 2.0, 2, warmup=0, chains=1)._record
    tracemalloc.start()
    record.final()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.6 * model.size / 8


def test_a_large_lattice_is_never_unpacked():
    sweep(Ising(lattices.square(1024)), 2.0, 2, warmup=0, chains=1)
    tracemalloc.start()
    model = Ising(lattices.square(16384))
    result = sweep(model, 2.0, 2, warmup=0, chains=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Up to 256 MB, the driver keeps a copy or two to fall back on after Ctrl-C.
    assert peak < 3.2 * model.size / 8
    assert "bonds" not in vars(model.lattice)
    assert -2 < result.energy[0, -1] / model.size < -1.7

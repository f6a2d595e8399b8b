"""Particles: the kernels against plain loops over all pairs, default starts, observables and refusals."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import fastmh
from fastmh import moves
from fastmh.models import HardSpheres, LennardJones, Particles
from fastmh.observables import RadialDistribution
from fastmh.plan import particles as plan
from fastmh.systems.particles.survey import Survey
from tests.cases.particles import morse, pair_values, square_well
from tests.harness import assert_agrees, assert_same_bits

DEPTHS = np.array([[1.0, 1.5, 0.3], [1.5, 0.5, 1.0], [0.3, 1.0, 0.8]])
SIZES = np.array([[1.0, 0.8, 0.9], [0.8, 0.88, 0.7], [0.9, 0.7, 0.75]])


def mixture(r, a, b):
    return 4 * DEPTHS[a, b] * ((SIZES[a, b] / r) ** 12 - (SIZES[a, b] / r) ** 6)


def nothing(r):
    return 0.0


def distances(x, box):
    """i, j and r of every pair."""
    i, j = np.triu_indices(len(x), 1)
    apart = (x[i] - x[j] + box / 2) % box - box / 2
    return i, j, np.sqrt((apart**2).sum(1))


def all_pairs(model, x, box, *args):
    """The energy and the virial, one pair at a time."""
    energy = virial = 0.0
    i, j, r = distances(x, box)
    for k in np.flatnonzero(r < np.max(model.cutoff)):
        types = () if model.types is None else (model.types[i[k]], model.types[j[k]])
        cutoff = model.cutoff[types] if np.ndim(model.cutoff) else model.cutoff
        if r[k] < cutoff:
            here, below, above, edge = (
                model.pair(at, *types, *args) for at in (r[k], r[k] * (1 - 1e-6), r[k] * (1 + 1e-6), cutoff)
            )
            energy, virial = energy + here - model.shift * edge, virial + (below - above) / 2e-6
    return energy, virial


def assert_last_draw_is_true(model, result, *args):
    for chain, x in enumerate(result.final):
        box = result["box"][chain, -1]
        energy, virial = all_pairs(model, x, box, *args)
        assert np.all((x >= 0) & (x < box))
        assert result.energy[chain, -1] == pytest.approx(energy, rel=1e-9, abs=1e-9)
        pressure = (model.size * result.temperature + virial / model.dim) / box.prod()
        assert result["pressure"][chain, -1] == pytest.approx(pressure, rel=1e-6, abs=1e-7)


def short(model, **arguments):
    return fastmh.sample(model, **{"draws": 3, "warmup": 40, "chains": 2, "rng": 1, **arguments})


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(
    n=st.integers(1, 160),
    sides=st.lists(st.floats(1, 4), min_size=2, max_size=3),
    density=st.sampled_from([0.003, 0.1, 0.5, 0.9]),
    reach=st.sampled_from([0.2, 0.6, 0.9, 1.0]),
    cells=st.none() | st.lists(st.integers(1, 9), min_size=3, max_size=3),
    order=st.sampled_from(["sweep", "random"]),
    typed=st.booleans(),
)
def test_the_running_energy_equals_a_recount(n, sides, density, reach, cells, order, typed):
    """In any grid, for fewer sweeps than the kernel's own recounts are apart."""
    box = np.array(sides) * (n / density / np.prod(sides)) ** (1 / len(sides))
    cutoff, shape = reach * box.min() / 2, {"box": box, "dim": len(box), "shift": True}
    if typed and n > 2:
        model = Particles(n, mixture, cutoff * SIZES, types=np.arange(n) % 3, **shape)
    else:
        model = LennardJones(n, cutoff=cutoff, tail=False, **shape)
    with pytest.MonkeyPatch.context() as patch:
        if cells:
            patch.setattr(plan, "choose_grid", lambda *_: (*cells[: len(box)], 1)[:3])
        result = short(model, chains=1, thin=30, move=moves.SingleSite(order))
    assert_last_draw_is_true(model, result)


@pytest.mark.parametrize("order", ["sweep", "random"])
@pytest.mark.parametrize("pressure", [None, 3.0])
def test_hard_spheres_never_overlap(order, pressure):
    model = HardSpheres(300, density=0.3, pressure=pressure)
    result = short(model, draws=10, thin=50, move=moves.SingleSite(order), keep_states=True)
    for x, box in zip(result.states[0], result["box"][0], strict=True):
        assert distances(x, box)[2].min() >= 1
    assert np.all(result.energy == 0)


def test_a_gas_that_condenses_keeps_its_energy():
    model = LennardJones(400, density=0.01, tail=False)
    result = short(model, temperature=0.3, chains=1, warmup=2000, thin=100)
    assert result.energy[0, -1] < -2 * 400
    assert_last_draw_is_true(model, result)


def test_a_start_with_an_enormous_energy_leaves_no_rounding_behind():
    model = LennardJones(30, density=0.1, tail=False)
    start = np.random.default_rng(1).random((30, 3)) * model.box
    start[1] = start[0] + 1e-3
    assert_last_draw_is_true(model, short(model, start=start))


def series(r):
    total, term = 0.0, 1.0
    while term > 1e-18:
        total, term = total + term, term / (2 + r * r)
    return total / r**7


def unlike(r, a, b):
    return math.exp(-r) / r**3 if a == b else 1 / r**9 - 0.5 / r


@pytest.mark.parametrize(
    ("pair", "types", "route"),
    [
        (unlike, np.arange(60) % 2 * 5 + 2, "recorded"),
        (series, None, "numba"),
        (lambda r, a, b: ((1.6 + (a + b) / 200) / 2 / r) ** 12, np.arange(60), "numba"),
    ],
    ids=["a formula for each pair of types", "a loop", "polydisperse"],
)
def test_users_potentials(pair, types, route):
    model = Particles(60, pair, 2.0, density=0.6, types=types, shift=True)
    result = short(model)
    assert result.info["route"] == route
    assert_last_draw_is_true(model, result)
    assert model.energy(result.final[0]) == pytest.approx(result.energy[0, -1])


def test_a_potential_that_needs_python():
    model = Particles(12, lambda r: special.struve(1.5, r), 1.5, density=0.4)
    with pytest.warns(fastmh.SlowPathWarning) as caught:
        assert_last_draw_is_true(model, short(model))
    assert sum(each.category is fastmh.SlowPathWarning for each in caught) == 1


def test_args_and_globals_are_read_afresh():
    scale = np.ones(1)
    model = Particles(30, lambda r, power: scale[0] * r**-power, 1.8, density=0.5, shift=True)
    for scale[0] in (1.0, 3.0):
        assert_last_draw_is_true(model, short(model, args=(8,)), 8)


def test_lengths_may_be_in_metres():
    size, depth = 3.4e-10, 1.65e-21
    argon = Particles(
        64, lambda r: 4 * depth * ((size / r) ** 12 - (size / r) ** 6), 2 * size, box=4.4 * size, tail=True
    )
    ours, reduced = short(argon, temperature=depth), short(LennardJones(64, cutoff=2.0, box=4.4))
    np.testing.assert_allclose(ours.energy / depth, reduced.energy, rtol=1e-8)
    np.testing.assert_allclose(ours["pressure"] * size**3 / depth, reduced["pressure"], rtol=1e-8)


def test_the_tail_of_a_mixture():
    types, cutoffs = np.arange(50) % 3 // 2, 2.5 * SIZES
    model = Particles(50, mixture, cutoffs, box=9.0, dim=2, types=types, tail=True)
    a, b = np.meshgrid(types, types)
    energy = np.sum(np.pi * 4 * DEPTHS[a, b] * SIZES[a, b] ** 2 * (2.5**-10 / 10 - 2.5**-4 / 4))
    virial = np.sum(np.pi * 2 * DEPTHS[a, b] * SIZES[a, b] ** 2 * (2.5**-10 * 1.2 - 2.5**-4 * 1.5))
    assert model.tail_terms() == pytest.approx((energy, virial), rel=1e-9)


def sticky(r):
    return math.inf if r < 1 else -2 * math.exp(-8 * (r - 1)) + (0.7 if r < 1.2 else 0.0)


def test_a_core_a_steep_well_and_a_shoulder_give_the_right_pressure():
    model = Particles(2, sticky, 1.4, box=2.8, shift=True)
    result, exact = fastmh.sample(model, draws=250_000, rng=1), pair_values(model, 1.0)
    assert_agrees(result.estimate("pressure"), exact["pressure"], cap=0.001)
    with pytest.raises(AssertionError, match="is not"):
        smooth = Particles(2, lambda r: sticky(r) - 0.7 * (r < 1.2), 1.4, box=2.8, shift=True)
        assert_agrees(result.estimate("pressure"), pair_values(smooth, 1.0)["pressure"], cap=0.001)


def test_a_narrow_well_next_to_the_core_does_not_bias_the_contacts():
    def pair(r):
        return math.inf if r < 1 else -1.5 * math.exp(-(((r - 1.08) / 0.03) ** 2))

    model = Particles(2, pair, 1.4, box=2.8, shift=True)
    result = fastmh.sample(model, draws=100_000, rng=1)
    assert_agrees(result.estimate("pressure"), pair_values(model, 1.0)["pressure"], cap=0.01)


@pytest.mark.parametrize(
    ("pair", "radii"),
    [
        (lambda r: np.where(r < 1, np.inf, -5.0 * (r < 1.0005)), [1, 1.0005]),
        (lambda r: np.floor(np.clip(r, 1.0001, 1.0201) * 500), np.arange(501, 511) / 500),
        (lambda r: np.where(r > 0.5, (r - 0.5) ** -12, np.inf), [0.5]),
    ],
    ids=["a sticky sphere", "a fine staircase", "a divergence at the core"],
)
def test_every_jump_is_found(pair, radii):
    survey = Survey(lambda r, tags: pair(r), np.array([[1.5]]), [1.0])
    np.testing.assert_allclose(survey.jumps.radius[0], radii, rtol=1e-12)


def test_an_ideal_gas_at_constant_pressure():
    result = fastmh.sample(
        Particles(20, nothing, 0.01, density=3.0, pressure=0.5), temperature=2.0, rng=1, draws=20_000
    )
    volumes = result.estimate(result["box"].prod(-1))
    assert result.converged
    assert_agrees(volumes, 21 * 2.0 / 0.5, cap=0.003)
    with pytest.raises(AssertionError, match="is not"):
        assert_agrees(volumes, 20 * 2.0 / 0.5)


def bragg_peak(x, box):
    """The greatest structure factor over N, among the waves that fit the box: about 1 in a crystal."""
    waves = np.indices([17] * len(box)).reshape(len(box), -1).T - 8
    factors = np.abs(np.exp(2j * np.pi * (x / box) @ waves.T).mean(0)) ** 2
    return factors[waves.any(1)].max()


@pytest.mark.parametrize(
    ("model", "solid"),
    [
        (LennardJones(256, density=0.9), False),
        (LennardJones(256, density=1.05), True),
        (HardSpheres(256, density=0.93), False),
        (HardSpheres(256, density=1.05), True),
        (HardSpheres(56, density=0.87, dim=2), False),
        (HardSpheres(56, density=1.0, dim=2), True),
    ],
    ids=repr,
)
def test_liquids_start_disordered_and_solids_as_crystals(model, solid):
    x = short(model, temperature=0.85, warmup=0, draws=1, chains=1).final[0]
    assert (bragg_peak(x, model.box) > 0.5) == solid


@pytest.mark.parametrize(("density", "solids"), [(2.0, 0), (2.2, 2), (2.7, 4)])
def test_a_soft_liquid_does_not_start_all_its_chains_as_crystals(density, solids):
    """r^-6 freezes at a density of 2.33 (Agrawal and Kofke, 1995), and its crystal lingers at 2.2."""
    model = Particles(256, lambda r: r**-6, 2.2, density=density)
    final = short(model, warmup=0, draws=1, chains=4).final
    assert sum(bragg_peak(x, model.box) > 0.5 for x in final) == solids


def test_buckinghams_potential_starts_outside_its_bottomless_well():
    model = Particles(256, lambda r: 0.75 * np.exp(14 - 12.5 * r) - 3.45 / r**6, 2.5, density=0.8)
    assert short(model).energy.min() > -6 * 256


@pytest.mark.parametrize(("dim", "density"), [(3, 0.9), (3, 1.1), (2, 0.85), (2, 0.98)])
def test_any_number_of_particles_starts_without_overlaps(dim, density):
    for n in (37, 61, 109, 130, 257, 501, 1001):
        model = HardSpheres(n, density=density, dim=dim)
        assert distances(short(model, warmup=0, draws=1, chains=1).final[0], model.box)[2].min() >= 1
        soft = LennardJones(n, density=density, dim=dim, cutoff=1.5)
        assert distances(short(soft, warmup=0, draws=1, chains=1).final[0], soft.box)[2].min() > 0.8


def test_starts_are_wrapped_and_left_as_they_were():
    model = LennardJones(8, box=8.0)
    start = 2 * np.indices((2, 2, 2)).reshape(3, -1).T
    outside = start + np.array([8, -16, 0])
    assert_same_bits(short(model, start=outside), short(model, start=start.astype(np.float32).tolist()))
    assert outside.min() == -16


@pytest.mark.parametrize(("dim", "between"), [(3, None), (2, (0, 2)), (3, (1, 1))])
def test_radial_distribution(dim, between):
    types = np.arange(300) % 3
    model = Particles(300, mixture, 1.5, density=0.7, dim=dim, types=types, shift=True, pressure=4.0)
    g = RadialDistribution(20, 3.0, between)
    result = short(model, observables={"g": g})
    x, box = result.final[1], result["box"][1, -1]
    i, j, r = distances(x, box)
    chosen = r[[between in (None, tuple(sorted(pair))) for pair in zip(types[i], types[j], strict=True)]]
    shells = np.diff(np.linspace(0, 3, 21) ** dim) * (np.pi if dim == 2 else 4 * np.pi / 3)
    expected = np.histogram(chosen, 20, (0, 3))[0] / len(chosen) * box.prod() / shells
    np.testing.assert_allclose(result["g"][1, -1], expected, rtol=1e-12)
    np.testing.assert_allclose(g(x, box, types), expected, rtol=1e-12)
    assert_same_bits(result, short(model))


def test_an_ideal_gas_has_g_of_one():
    model, g = Particles(10, nothing, 0.1, box=2.0), RadialDistribution(4, 1.0)
    assert_agrees(fastmh.sample(model, observables={"g": g}, draws=20_000, rng=1).estimate("g"), 1.0)


def test_observables_may_take_the_box():
    observables = {
        "plain": lambda x: x[3, 1],
        "boxed": lambda x, box: x[3] / box,
        "both": lambda x, edges, factor: factor * edges[0],
        "args": lambda x, factor: factor * x[3, 1],
    }
    result = short(
        LennardJones(5, box=[9, 20, 30], cutoff=1.0, pressure=0.001), observables=observables, args=(2.0,)
    )
    x, box = result.final[:, 3], result["box"][:, -1]
    for name, expected in zip(observables, (x[:, 1], x / box, 2 * box[:, 0], 2 * x[:, 1]), strict=True):
        np.testing.assert_allclose(result[name][:, -1], expected)


def nudge(x, rng):
    y = x.copy()
    y[0] += rng.normal(0.0, 1.0, 3)
    return y


def test_a_users_own_move():
    model = Particles(2, morse, 1.6, box=3.2, shift=True)
    result = fastmh.sample(model, move=moves.Proposal(nudge), draws=20_000, rng=1)
    for name, exact in pair_values(model, 1.0).items():
        assert_agrees(result.estimate(name), exact)


def test_annealing_finds_the_icosahedron():
    found = fastmh.anneal(LennardJones(13, box=5.0, cutoff=2.5, tail=False), steps=20_000, chains=8, rng=1)
    assert found.best_energy == pytest.approx(-44.326801, abs=0.03)


def test_the_default_run_converges_and_plots():
    figure = pytest.importorskip("matplotlib.figure")
    result = fastmh.sample(
        HardSpheres(64, density=0.5), observables={"g": RadialDistribution(10, 2.5)}, rng=1
    )
    assert result.converged
    assert isinstance(result.plot(), figure.Figure)


def test_models_pickle():
    for model in (LennardJones(20, box=7.0), HardSpheres(20, box=7.0, pressure=0.1)):
        assert_same_bits(short(pickle.loads(pickle.dumps(model))), short(model))


def test_a_store_refuses_another_potential_or_g(tmp_path):
    def run(pair=morse, r_max=1.5):
        model = Particles(2, pair, 1.6, box=3.2, shift=True)
        return short(model, store=tmp_path / "run", observables={"g": RadialDistribution(5, r_max)})

    run()
    with pytest.raises(ValueError, match="pair"):
        run(pair=lambda r: 2 * morse(r))
    with pytest.raises(ValueError, match="'g'"):
        run(r_max=1.0)


def test_energies_that_no_chain_can_use():
    with pytest.raises(fastmh.EnergyError, match="particles 0 and 2 overlap") as caught:
        short(HardSpheres(3, box=5.0), start=[[0, 0, 0], [2, 2, 2], [4.5, 0, 0]])
    assert caught.value.state.shape == (3, 3)
    model = Particles(2, lambda r: np.sqrt(r - 1), 1.5, box=3.0)
    with pytest.raises(fastmh.EnergyError, match=r"is nan at r=0\..*np\.inf") as caught:
        short(model, start=[[0, 0, 0], [1.2, 0, 0]], draws=1000)
    assert distances(caught.value.state, model.box)[2] < 1


@pytest.mark.parametrize(
    ("message", "attempt"),
    [
        ("over half the box", lambda: LennardJones(100, density=0.8)),
        ("impossible", lambda: HardSpheres(256, density=1.42)),
        ("impossible", lambda: short(Particles(90, square_well, 1.5, density=2.0, dim=2, types=[0, 1] * 45))),
        ("too high to place", lambda: short(HardSpheres(35, density=1.4))),
        ("shrunk.*cutoff=3", lambda: short(LennardJones(60, density=0.1, pressure=2.0), draws=2000)),
        ("density or box", lambda: LennardJones(500)),
        ("density or box", lambda: LennardJones(500, density=0.5, box=10)),
        ("no room to count contacts", lambda: short(HardSpheres(2, box=[2, 9], dim=2))),
        ("over 64 steps", lambda: short(Particles(2, lambda r: np.floor(400 / r), 1.0, box=9))),
        ("dim=4", lambda: HardSpheres(10, box=9, dim=4)),
        ("box=", lambda: HardSpheres(10, box=[9, 9])),
        ("pressure=-1", lambda: HardSpheres(10, box=9, pressure=-1)),
        ("types=", lambda: Particles(3, mixture, 1.0, box=9, types=[0, 1])),
        ("2 by 2", lambda: Particles(2, mixture, [[1.0]], box=9, types=[0, 1])),
        ("symmetric", lambda: Particles(2, mixture, [[1, 2], [1, 1]], box=9, types=[0, 1])),
        ("symmetric", lambda: short(Particles(2, lambda r, a, b: a / r, 1.0, box=9, types=[0, 1]))),
        ("does not converge", lambda: Particles(2, lambda r: 1 / r, 1.0, box=9, tail=True).tail_terms()),
        ("does not converge", lambda: Particles(2, lambda r: r**-2.5, 1.0, box=9, tail=True).tail_terms()),
        ("does not converge", lambda: Particles(2, lambda r: r**-3, 1.0, box=9, tail=True).tail_terms()),
        ("start has shape", lambda: short(HardSpheres(2, box=9), start=np.zeros(6))),
        ("r_max=5", lambda: short(HardSpheres(2, box=9), observables={"g": RadialDistribution(5, 5.0)})),
        ("Wolff", lambda: short(HardSpheres(2, box=9), move=moves.Wolff())),
        ("without pressure", lambda: fastmh.anneal(HardSpheres(2, box=9, pressure=1))),
        ("memory|limit", lambda: short(HardSpheres(10**11, density=0.1))),
    ],
)
def test_refusals(message, attempt):
    with pytest.raises(ValueError, match=message):
        attempt()

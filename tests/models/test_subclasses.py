"""A subclass of a spin model keeps the built-in shortcuts only while they are true of it."""

import copy
import functools
import itertools
import pickle

import numpy as np
import pytest

import fastmh
from fastmh import lattices, models, moves
from fastmh.core.problem import Problem
from fastmh.models.infer import Probe
from fastmh.models.spins import BuiltIn, Coupled
from fastmh.plan.choose import simulation_for
from tests.harness import assert_agrees, assert_same_bits
from tests.spin_oracles import moments, summed

STRIP, RING, GRID = lattices.square((2, 3)), lattices.chain(3), lattices.square(16)
SWEEP = moves.SingleSite()


def replacing(base, *arguments, **terms):
    """A model whose `__init__` sets these attributes after that of its base."""

    class Replaced(base):
        def __init__(self):
            super().__init__(*arguments)
            for name, value in terms.items():
                setattr(self, name, value)

    return Replaced()


def overriding(base, *arguments, **terms):
    """A model whose class has these attributes."""
    return type("Overridden", (base,), terms)(*arguments)


def lopsided(a, b, J):
    return -J * a * b + 0.7 * a * (b + 1)


def xxz(a, b, J):
    return -J * (a[0] * b[0] + a[1] * b[1] + 2.5 * a[2] * b[2])


def clock(a, b, J):
    return -J * np.cos(np.pi * (a - b) / 2)


def nematic(a, b, J):
    return -J * np.cos(a - b) - np.cos(2 * (a - b))


def crystal_field(s, h):
    return 1.2 * s**2 - h * s


def test_a_term_that_is_a_method_is_the_one_that_counts():
    model = overriding(models.Ising, RING, bond=lambda self, a, b, J: lopsided(a, b, J))
    assert model.energy([1, 1, 1]) == pytest.approx(3 * 0.4)


# Each subclass, and the same model written out with `Spins`.
CHANGED = {
    "Ising's bond": (
        replacing(models.Ising, STRIP, bond=lopsided),
        models.Spins(STRIP, [-1, 1], lopsided, bond_data=1.0),
    ),
    "Ising's bond as a method": (
        overriding(models.Ising, STRIP, bond=lambda self, a, b, J: lopsided(a, b, J)),
        models.Spins(STRIP, [-1, 1], lopsided, bond_data=1.0),
    ),
    "Ising's site": (
        replacing(models.Ising, STRIP, site=lambda s: 0.4 * s),
        models.Ising(STRIP, h=-0.4),
    ),
    "Ising's site as a method of h": (
        overriding(models.Ising, STRIP, site=lambda self, s, h: (0.4 - h) * s),
        models.Ising(STRIP, h=-0.4),
    ),
    "Ising's couplings": (
        replacing(models.Ising, STRIP, bond_data=list(np.linspace(-1, 1, 12))),
        models.Ising(STRIP, np.linspace(-1, 1, 12)),
    ),
    "Ising's fields as a property": (
        overriding(models.Ising, STRIP, site_data=property(lambda self: np.eye(2, 3))),
        models.Ising(STRIP, h=np.eye(2, 3)),
    ),
    "Ising's values": (
        replacing(models.Ising, STRIP, values=[-1, 0, 2]),
        models.Spins(STRIP, [-1, 0, 2], lambda a, b: -a * b),
    ),
    "Ising's values in the class": (
        overriding(models.Ising, STRIP, values=(0, 1)),
        models.Spins(STRIP, [0, 1], lambda a, b: -a * b),
    ),
    "Ising's values as a property": (
        overriding(models.Ising, STRIP, values=property(lambda self: [0, 1])),
        models.Spins(STRIP, [0, 1], lambda a, b: -a * b),
    ),
    "Potts's bond": (
        replacing(models.Potts, STRIP, 4, bond=clock),
        models.Spins(STRIP, range(4), clock, bond_data=1.0),
    ),
    "Potts's site": (
        replacing(models.Potts, STRIP, 3, site=lambda s: 0.5 * s),
        models.Spins(STRIP, range(3), lambda a, b: -1.0 * (a == b), lambda s: 0.5 * s),
    ),
    "Potts's values": (
        replacing(models.Potts, STRIP, 3, values=[-4, 1, 7]),
        models.Spins(STRIP, [-4, 1, 7], lambda a, b: -1.0 * (a == b)),
    ),
    "XY's bond": (
        overriding(models.XY, RING, bond=staticmethod(nematic)),
        models.Spins(RING, "angle", nematic, bond_data=1.0),
    ),
    "Heisenberg's bond": (
        replacing(models.Heisenberg, RING, bond=xxz),
        models.Spins(RING, "sphere", xxz, bond_data=1.0),
    ),
    "Phi4's bond": (
        replacing(models.Phi4, RING, 1.0, 1.0, bond=lambda a, b, J: J * (a - b) ** 2 + 0.5 * a),
        models.Spins(RING, "real", lambda a, b: (a - b) ** 2, lambda s: s**2 / 2 + s**4 / 4 + s / 2),
    ),
    "Coupled with no field": (
        Coupled(STRIP, [-1, 0, 1], lambda a, b, J: -J * a * b, crystal_field, 1.0, 0.0),
        models.Spins(STRIP, [-1, 0, 1], lambda a, b: -a * b, lambda s: 1.2 * s**2),
    ),
    "BuiltIn": (
        BuiltIn(RING, "sphere", xxz, bond_data=1.0),
        models.Spins(RING, "sphere", xxz, bond_data=1.0),
    ),
}


@pytest.mark.parametrize("name", CHANGED)
def test_changed_terms_are_sampled_exactly(name):
    model, written_out = CHANGED[name]
    exact = summed(written_out)(2.0)
    chosen = [None, SWEEP, moves.SingleSite("random"), [moves.Wolff(), SWEEP], [moves.SwendsenWang(), SWEEP]]
    for move in chosen if model.discrete else [*chosen, [moves.Overrelax(), SWEEP]]:
        try:
            result = fastmh.sample(model, temperature=2.0, move=move, draws=4000, rng=1)
        except ValueError as error:
            assert "needs a reflection" in str(error) and move in chosen[3:]
            continue
        for quantity in ("energy", "specific_heat"):
            assert_agrees(result.estimate(quantity), exact[quantity], cap=0.04)


def system_of(model, move=SWEEP):
    return simulation_for(Problem(model, np.array([3.0]), 0, moves=[move])).system


def test_a_changed_model_has_neither_the_bits_nor_the_symmetry():
    plain, tilted = system_of(models.Ising(GRID)), system_of(replacing(models.Ising, GRID, site=lambda s: s))
    assert (plain.name, plain.facts.symmetric) == ("bits", ["magnetization"])
    assert (tilted.name, tilted.facts.symmetric) == ("sites", [])


@pytest.mark.parametrize(
    ("base", "arguments"),
    [(models.Ising, (GRID,)), (models.Potts, (STRIP, 3)), (models.XY, (RING, 1.0, 0.5))],
)
def test_a_subclass_that_changes_nothing_runs_as_its_base_does(base, arguments):
    plain = base(*arguments)
    same = replacing(base, *arguments, note="mine", values=plain.values, bond_data=plain.J)
    expected = fastmh.sample(plain, draws=20, rng=1)
    for model in (same, copy.deepcopy(same), pickle.loads(pickle.dumps(plain))):
        assert model.declared is not None
        assert_same_bits(fastmh.sample(model, draws=20, rng=1), expected)


def test_a_constant_is_added_to_the_subclasss_own_terms():
    class Lopsided(models.Ising):
        bond = staticmethod(lopsided)

    class Tilted(models.Ising):
        site = staticmethod(crystal_field)

    model = Lopsided.from_couplings([[2, 1], [1, 0]], h=0.5)
    assert model.declared is None and model.energy([1, 1]) == pytest.approx(-2 + 0.4 - 1)
    with pytest.raises(ValueError, match="Tilted has a site term of its own"):
        Tilted.from_couplings([[2, 1], [1, 0]])


def test_a_method_may_be_passed_with_arguments():
    class Scaled(models.Spins):
        def __init__(self):
            super().__init__(RING, [0, 1], functools.partial(self.bond, K=2.0))

        def bond(self, a, b, K=1.0):
            return K * a * b

    assert Scaled().energy([1, 1, 0]) == 2


def test_data_without_its_term_is_refused():
    with pytest.raises(ValueError, match="site_data is given without site"):
        fastmh.sample(replacing(models.XY, RING, site_data=[1, 2, 3]), draws=10)


def with_energy(base, *arguments, extra):
    return overriding(base, *arguments, energy=lambda self, s: base.energy(self, s) + extra(np.asarray(s)))


@pytest.mark.parametrize("run", [fastmh.sample, fastmh.anneal])
@pytest.mark.parametrize(
    "model",
    [
        with_energy(models.Ising, GRID, extra=lambda s: 0.1 * s.sum() ** 2),
        with_energy(models.Ising, GRID, extra=lambda s: np.inf if s.mean() < -0.9 else 0.0),
        with_energy(models.Ising, STRIP, extra=lambda s: s.tolist() == [[1, -1, 1], [1, 1, -1]]),
        with_energy(models.XY, GRID, extra=lambda s: 1e-3 * np.cos(s[0, 0])),
        with_energy(models.Spins, RING, [0, 1], max, extra=lambda s: 1.0),
    ],
    ids=["everywhere", "when ordered", "in one state", "slightly", "by a constant"],
)
def test_an_energy_that_is_not_the_terms_is_refused(model, run):
    with pytest.raises(ValueError, match=r"Overridden\.energy gives"):
        run(model, rng=1)


def test_so_is_one_that_differs_only_where_the_chains_go():
    def checkered(s):
        return float(abs((s * (-1) ** np.indices(s.shape).sum(0)).mean()) > 0.6)

    model = with_energy(models.Ising, lattices.square(6), -1.0, extra=checkered)
    with pytest.raises(ValueError, match=r"Overridden\.energy gives"):
        fastmh.sample(model, temperature=1.0, move=SWEEP, draws=2000, rng=1)


def test_an_energy_that_agrees_is_sampled():
    model = overriding(models.Ising, lattices.chain(6), energy=lambda self, s: -float(s @ np.roll(s, 1)))
    energies = np.array([model.energy(np.array(s)) for s in itertools.product([-1, 1], repeat=6)])
    result = fastmh.sample(model, temperature=2.0, draws=4000, rng=1)
    assert_agrees(result.estimate("energy"), moments(energies, 1.0, 6, 2.0)["energy"])


class Mixed(models.XY):
    bond_symmetry = "reflections"

    def bond(self, a, b, J):
        return super().bond(a, b, J) - np.cos(2 * (a - b))


class Tilted(Mixed):
    def bond(self, a, b, J):
        return 0.5 * super().bond(a, b, J) if J > 1 else super().bond(a, b, J)

    def site(self, angle, h):
        return super().site(angle, h) + 0.3 * np.sin(angle)


class Diluted(models.Ising):
    values, bond_symmetry = (-1, 0, 1), "sign"

    def bond(self, a, b, J):
        return super().bond(a, b, J) - 0.4 * (a * b) ** 2


class Graded(models.Potts):
    def bond(self, a, b, J):
        return super().bond(a, b, J * (1 + a))


COUPLINGS = np.linspace(-0.5, 1, 12)
INHERITING = {
    "two levels": (
        Tilted(RING, J=2.0, h=0.5),
        models.Spins(
            RING, "angle", lambda a, b: 0.5 * nematic(a, b, 2.0), lambda s: 0.3 * np.sin(s) - 0.5 * np.cos(s)
        ),
    ),
    "a sign": (
        Diluted(STRIP, COUPLINGS, h=0.2),
        models.Spins(
            STRIP, [-1, 0, 1], lambda a, b, J: -J * a * b - 0.4 * (a * b) ** 2, lambda s: -0.2 * s, COUPLINGS
        ),
    ),
    "no symmetry": (Graded(STRIP, 3), models.Spins(STRIP, range(3), lambda a, b: -(1.0 + a) * (a == b))),
}


@pytest.mark.parametrize("name", INHERITING)
def test_terms_that_call_super_become_vector_code(name):
    model, written_out = INHERITING[name]
    move = [moves.Wolff(), moves.SwendsenWang(), SWEEP] if model.bond_symmetry else SWEEP
    result = fastmh.sample(model, temperature=3.0, move=move, draws=4000, rng=1)
    assert result.info["route"] == "recorded"
    for quantity in ("energy", "specific_heat"):
        assert_agrees(result.estimate(quantity), summed(written_out)(3.0)[quantity], cap=0.04)


def declaring(symmetry, *arguments, **keywords):
    return type("Declaring", (models.Spins,), {"bond_symmetry": symmetry})(*arguments, **keywords)


@pytest.mark.parametrize(
    "model",
    [
        declaring("reflections", RING, "angle", lambda a, b: np.inf if np.cos(a - b) < 0 else 0.0),
        declaring("reflections", RING, "sphere", lambda a, b: np.arccos(a @ b)),
        declaring("reflections", RING, range(100), lambda a, b: -np.cos(np.pi * (a - b) / 50)),
        declaring("sign", RING, "real", lambda a, b: abs(a - b)),
    ],
)
def test_a_declared_symmetry_makes_the_mirrors_certain(model):
    mirrors = Probe(model, ()).mirrors
    assert mirrors.certain and len(mirrors.rows)


@pytest.mark.parametrize(
    "model",
    [
        declaring("reflections", RING, "sphere", xxz, bond_data=1.0),
        declaring("reflections", RING, "angle", lambda a, b, A: -np.cos(a - b - A), bond_data=[0, 0.01, 0]),
        declaring("reflections", RING, [-1, 0, 1], lambda a, b: -a * b),
        declaring("reflections", RING, [0, 1, 3], lambda a, b: 0.0),
        declaring("sign", RING, [-1, 1], lopsided, bond_data=1.0),
        declaring("sign", RING, [-1, 1], lambda a, b: np.inf if a + b > 0 else 0.0),
        declaring("sign", RING, [0, 1], lambda a, b: 1.0 * (a == b)),
        declaring("sign", RING, "sphere", xxz, bond_data=1.0),
        declaring("rotations", RING, "angle", nematic, bond_data=1.0),
        overriding(Mixed, RING, bond=lambda self, a, b, J: np.cos(a + b)),
    ],
)
def test_a_symmetry_that_the_bond_lacks_is_refused(model):
    with pytest.raises(ValueError, match="bond_symmetry="):
        fastmh.sample(model, draws=10)


def test_so_is_one_that_fails_only_where_the_chains_go():
    model = declaring(
        "sign", RING, "real", lambda a, b: (a - b) ** 2 + 1.0 * (a > 20), lambda s: (s - 30) ** 2
    )
    Probe(model, ())
    with pytest.raises(ValueError, match="bond_symmetry="):
        fastmh.sample(model, np.full(3, 30.0), draws=2000, rng=1)

"""A subclass of a built-in model or observable is sampled as it is written, or refused."""

import math

import numpy as np
import pytest

from fastmh import moves
from fastmh.models import HardSpheres, LennardJones, Particles
from fastmh.observables import RadialDistribution
from tests.harness import assert_same_bits
from tests.systems.particles.test_particles import assert_last_draw_is_true, short


def shoulder(r):
    return math.inf if r < 0.6 else 2 * (1 - r)


def steep(r):
    return r**-9


def with_attribute(base, function):
    class Replaced(base):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            self.pair = function

    return Replaced


def with_static_method(base, function):
    return type("Replaced", (base,), {"pair": staticmethod(function)})


def with_method(base, function):
    return type("Replaced", (base,), {"pair": lambda self, r: function(r)})


@pytest.mark.parametrize("replace", [with_attribute, with_static_method, with_method])
def test_a_subclass_that_replaces_pair_gets_its_own_potential(replace):
    spheres = short(replace(HardSpheres, shoulder)(30, density=0.8))
    assert spheres.energy.min() > 0
    assert_same_bits(spheres, short(Particles(30, shoulder, 1.0, density=0.8)))
    soft = replace(LennardJones, steep)(30, density=0.3, cutoff=2.0)
    assert soft.tail_terms()[0] == pytest.approx(2 * np.pi * 30**2 * 2.0**-6 / 6, rel=1e-9)
    assert_same_bits(short(soft), short(Particles(30, steep, 2.0, density=0.3, tail=True)))


def test_hard_cores_of_several_sizes_are_not_taken_for_one():
    sizes, types = np.array([[1.0, 0.6], [0.6, 0.4]]), np.arange(40) % 2
    shape = {"density": 0.6, "types": types}
    borrowed = Particles(40, HardSpheres(2, box=4).pair, sizes, **shape)
    assert_same_bits(short(borrowed), short(Particles(40, lambda r, a, b: math.inf, sizes, **shape)))


class InGravity(LennardJones):
    def energy(self, state):
        return super().energy(state) + np.sum(state[:, 2])


class Sticky(HardSpheres):
    def energy(self, state):
        return super().energy(state) - (np.linalg.norm(state[0] - state[1]) < 1.2)


class Doubled(LennardJones):
    def potential(self, *args, **options):
        return 2 * super().potential(*args, **options)


@pytest.mark.parametrize(
    ("kind", "method"), [(InGravity, "energy"), (Sticky, "energy"), (Doubled, "potential")]
)
def test_an_override_that_disagrees_with_pair_is_refused(kind, method):
    with pytest.raises(ValueError, match=f"{kind.__name__}.{method} gives"):
        short(kind(2, box=9.0), start=[[1, 1, 1], [4, 4, 4]])


def test_an_override_that_agrees_is_sampled():
    class Checked(LennardJones):
        def energy(self, state):
            return super().energy(np.asarray(state))

    assert_same_bits(short(Checked(8, box=7.0)), short(LennardJones(8, box=7.0)))


class Outside(moves.SingleSite):
    """Nothing says that a move from outside the package keeps the virial."""

    def on_particles(self, system, mover):
        assert system.state.total_virial is None
        return super().on_particles(system, mover)


def test_the_virial_is_recounted_beside_a_move_from_outside():
    model = LennardJones(30, density=0.3, cutoff=2.0, tail=False)
    assert_last_draw_is_true(model, short(model, move=Outside()))


def test_a_subclass_of_the_radial_distribution_gives_its_own_values():
    class Excess(RadialDistribution):
        def __call__(self, x, box):
            return super().__call__(x, box) - 1

    observables = {"g": RadialDistribution(5, 2.0), "h": Excess(5, 2.0)}
    with pytest.warns(match="plain Python"):
        result = short(HardSpheres(30, density=0.3), observables=observables)
    np.testing.assert_allclose(result["h"], result["g"] - 1, atol=1e-12)

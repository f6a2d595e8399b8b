"""Models and lattices cannot change once they are made, and impossible ones are refused."""

import copy
import inspect
import pickle

import numpy as np
import pytest
import scipy.sparse

import fastmh
from fastmh import lattices, models, observables
from fastmh.compiler.fingerprint import fingerprint
from fastmh.ocean import Sampler

RING = lattices.chain(3)
# Each with the start of its fingerprint in release 0.1.0, by which old stores know it.
MADE = [
    (lambda: models.Ising(lattices.square(2), np.arange(8), np.ones((2, 2))), "6283abc75e97"),
    (lambda: models.Ising.from_couplings([[1, 2], [2, 0]], [0, 1]), "bea7f5362bea"),
    (lambda: models.QUBO({("a", "b"): 1, ("a", "a"): 2}, 3), "6cfa9c248a01"),
    (lambda: models.Potts(lattices.kagome(2), 3), "4499b01c64ec"),
    (lambda: models.XY(lattices.graph(lattices.square(600).bonds)), "c96b51de7cfa"),
    (lambda: models.Heisenberg(RING, h=[1, 2, 3]), "b7a08a1df70c"),
    (lambda: models.Phi4(RING, [1, 2, 3], 1.0), "78a7eccbbf9b"),
    (lambda: models.Spins(RING, [0, 1], max, min, [1, 2, 3], np.eye(3)), "965ed3e6e5dd"),
    (lambda: models.Finite([0, 1], [[0.5, 0.5], [0.25, 0.75]]), "308620ad772c"),
    (lambda: models.Particles(2, max, np.ones((2, 2)), box=4, types=[0, 1]), "5a89b8dd891a"),
    (lambda: models.LennardJones(2, box=8), "4a6d85009b6f"),
    (lambda: models.HardSpheres(2, box=8), "3f6077cec66e"),
    (lambda: lattices.honeycomb(2), "17edb8ccf2df"),
]


@pytest.mark.parametrize(("make", "known"), MADE)
@pytest.mark.parametrize(
    "again", [lambda x: x, copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_nothing_can_be_changed(make, known, again):
    made = again(make())
    assert fingerprint(made).startswith(known)
    for owner in (made, getattr(made, "lattice", made)):
        for name in (*vars(owner), "new", *(["bonds"] if isinstance(owner, lattices.Lattice) else [])):
            if name.startswith("_"):
                continue
            value = getattr(owner, name, None)
            array = value.data if scipy.sparse.issparse(value) else value
            assert not (isinstance(array, np.ndarray) and array.flags.writeable), name
            with pytest.raises(AttributeError, match="make a new"):
                setattr(owner, name, value)
            with pytest.raises(AttributeError, match="make a new"):
                delattr(owner, name)


def test_the_users_arrays_stay_theirs():
    h, edges = np.ones(3), np.array([[0, 1], [1, 2]], np.uint16)
    model = models.Ising(lattices.graph(edges), h=h)
    h[:], edges[:] = 0, 0
    assert model.energy([1, -1, 1]) == 2 - 1


class BlumeCapel(models.Spins):
    def __init__(self, size, D):
        self.D = D
        super().__init__(lattices.chain(size), [-1, 0, 1], lambda a, b: -a * b, self.crystal_field)
        self.name = "Blume-Capel"

    def crystal_field(self, s):
        return self.D * s**2


class RandomField(models.Ising):
    def __init__(self, h):
        self.J = "replaced by the next line"
        super().__init__(RING, h=h)
        self.h, self.strength = h, np.std(h)


class Stronger(RandomField):
    def __init__(self, h):
        super().__init__(2 * h)
        self.factor = 2


class Named:
    def __init__(self, name, *args, **options):
        super().__init__(*args, **options)
        self.name = name


class Argon(Named, models.LennardJones):
    pass


def test_subclasses_set_attributes_in_their_own_init():
    h = np.array([1.0, 2.0, 3.0])
    made = BlumeCapel(3, 0.25), Stronger(h), Argon("argon", 2, box=8)
    assert [made[0].energy([1, 1, 0]), made[1].energy([1, 1, 1]), made[2].name] == [-0.5, -15, "argon"]
    assert list(inspect.signature(BlumeCapel).parameters) == ["size", "D"]
    for model in made:
        with pytest.raises(AttributeError, match="make a new model"):
            model.name = "other"
        model._cache = "is free"
    found = fastmh.anneal(made[0], rng=1)
    assert found.best_energy == -2.25


@pytest.mark.parametrize(("name", "value"), [("h", 0.5), ("J", -1.0), ("offset", 1.0)])
def test_a_subclass_cannot_change_what_has_been_used(name, value):
    class Changed(models.Ising):
        def __init__(self):
            super().__init__(RING)
            setattr(self, name, value)

    with pytest.raises(AttributeError, match="pass the value"):
        Changed()


@pytest.mark.parametrize(
    "make",
    [
        lambda: lattices.square(10**8),
        lambda: lattices.chain(1e300),
        lambda: lattices.hypercubic((10,) * 20),
        lambda: lattices.hypercubic((1,) * 40).shell(2),
        lambda: lattices.square(4).shell(10**15),
        lambda: lattices.graph([(0, 1e30)]),
        lambda: lattices.graph([(0, 1)], shape=(10**9, 10**9)),
        lambda: models.Potts(RING, 10**15),
        lambda: models.LennardJones(10**15, density=0.5),
        lambda: models.QUBO(scipy.sparse.coo_array(([1], ([0], [1])), shape=(10**15, 10**15))),
        lambda: models.QUBO(np.broadcast_to(1.0, (10**7, 10**7))),
        lambda: models.Finite(range(10**15)),
        lambda: models.Finite(np.broadcast_to(0.0, 10**15)),
        lambda: models.Finite([0, 1], scipy.sparse.coo_array((10**15, 10**15))),
        lambda: observables.RadialDistribution(10**15, 1.0),
        lambda: Sampler().sample_ising({0: 1}, {}, num_reads=10**15, initial_states={0: 1}),
        lambda: Sampler().sample_ising({0: 1}, {}, num_sweeps=10**15),
        lambda: fastmh.Tempering.between(1, 2, 10**15),
    ],
)
def test_impossible_sizes_are_refused(make):
    with pytest.raises(ValueError, match="GB of memory"):
        make()

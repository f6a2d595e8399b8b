"""Loading states into the systems for two-valued spins."""

import numpy as np
import pytest

from fastmh import lattices
from fastmh.models import QUBO, Ising
from tests.two_valued import system_of

RNG = np.random.default_rng(0)
GLASS = Ising(lattices.square((34, 70)), RNG.choice([-1, 1], 2 * 34 * 70), h=0.25)
KINDS = [
    (GLASS, 8, "bits", 8),
    (GLASS, 2, "bits", 1),
    (Ising(lattices.triangular(5), h=0.5), 16, "graph", 16),
    (QUBO(RNG.standard_normal((131, 131)), offset=2.0), 2, "graph", 1),
]


@pytest.mark.parametrize(("model", "chains", "name", "lanes"), KINDS)
def test_a_snapshot_is_loaded_with_its_energy(model, chains, name, lanes):
    system = system_of(model, chains)
    assert (system.name, system.lanes) == (name, lanes)
    snapshot = system.snapshot()[1]
    spins = np.random.default_rng(1).choice(model.values, snapshot.shape)
    snapshot[...] = spins
    system.run(system.load_snapshot())
    states = np.moveaxis(spins, -1, 1)
    np.testing.assert_array_equal(system.unpacked_states(system.fields.arrays), states)
    np.testing.assert_allclose(system.energy, [list(map(model.energy, block)) for block in states])

    snapshot[(-1,) * snapshot.ndim] = 2
    with pytest.raises(ValueError, match="neither of the model's two values"):
        system.run(system.load_snapshot())

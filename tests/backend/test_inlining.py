"""A move does the same, to the bit, when all that it calls is inlined."""

import math

import numpy as np
import pytest

from fastmh.arguments.problem import make_problem
from fastmh.backend.inlining import inlined, inlining_seconds
from fastmh.plan.choose import simulation_for
from tests.cases import CASES

NAMES = [
    "correlated walk",
    "bounded walk",
    "single coordinates",
    "trajectories",
    "finite with a lopsided proposal",
]


def simulation_of(**call):
    return simulation_for(make_problem(**{"start": None, **call}, temperatures=np.array([1.0, 1.5]), seed=1))


@pytest.mark.parametrize("case", [case for case in CASES if case.name in NAMES], ids=lambda case: case.name)
def test_every_array_of_every_block_ends_the_same(case):
    plain, other = (simulation_of(**case.call(), chains=11) for _ in range(2))
    routine = inlined(other.movers[0].routine)
    assert routine is not other.movers[0].routine
    plain.system.run([plain.movers[0].routine], 300)
    other.system.run([routine], 300)
    assert plain.fields.arrays["move0/accepted"][plain.slots.live].min() > 0
    for name, array in plain.fields.arrays.items():
        np.testing.assert_array_equal(array, other.fields.arrays[name], name)


def test_a_sum_that_llvm_may_reorder_is_never_inlined():
    simulation = simulation_of(target=lambda x: x @ x, start=np.zeros(50), chains=1)
    assert inlining_seconds(simulation.movers[0].routine) == math.inf

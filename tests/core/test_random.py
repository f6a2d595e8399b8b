"""Random numbers that are drawn ahead."""

import numpy as np
import pytest

from fastmh.core.accept import Rule
from fastmh.core.fields import Fields
from fastmh.core.problem import Problem
from fastmh.core.random import random_buffer
from fastmh.core.slots import Slots


@pytest.mark.parametrize(("chains", "lanes"), [(1, 8), (3, 8), (11, 8), (16, 8), (3, 1)])
def test_no_entry_repeats_another_even_in_a_padded_block(chains, lanes):
    slots = Slots(Problem(None, np.ones(1), 0), chains, lanes)
    buffer = random_buffer(Fields(slots, 0), Rule.METROPOLIS)
    for block in range(slots.blocks):
        buffer.refill(0, block)
    assert len(np.unique(buffer.limits)) == buffer.limits.size

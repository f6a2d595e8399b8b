"""The allocator, and how it seeds random streams."""

import numpy as np
import pytest
from scipy import stats

from fastmh.core.fields import Fields, Role
from fastmh.core.problem import Problem
from fastmh.core.slots import Slots
from fastmh.simd import next_bits


def fields(chains, lanes, seed=1, **problem):
    return Fields(Slots(Problem(None, np.ones(1), seed, **problem), chains, lanes), seed)


def by_chain(words):
    return words.transpose(0, 2, 1).reshape(-1, 4)


def test_a_chain_has_one_stream_however_it_is_packed_and_whatever_came_before():
    wide, narrow = fields(16, 8), fields(16, 1)
    narrow.streams("another")
    np.testing.assert_array_equal(by_chain(wide.streams(lanes=8)), by_chain(narrow.streams(lanes=1)))
    second_rank = fields(16, 8, rank=1, ranks=2)
    np.testing.assert_array_equal(second_rank.streams()[0], wide.arrays["streams"][1])


def test_streams_of_neighbouring_seeds_names_chains_and_parts_are_independent():
    words = [
        fields(64, lanes, seed).within(folder).stream_words("streams", (4,))
        for seed in (1, 2)
        for folder, lanes in (("move0", 8), ("move1", 8), ("move2", 1))
    ]
    bits = np.concatenate([next_bits(np.moveaxis(each, -2, 0))[0].ravel() for each in words])
    uniforms = bits / 2.0**64
    assert len(np.unique(bits)) == len(bits)
    assert stats.kstest(uniforms, "uniform").pvalue > 1e-4
    for lag in (1, 8, 32, 256, 2560):
        assert abs(np.corrcoef(uniforms[lag:], uniforms[:-lag])[0, 1]) < 4.5 / np.sqrt(len(bits) - lag)


def test_lanes_of_padding_have_streams_of_their_own():
    words = by_chain(fields(11, 8).streams())
    assert len(np.unique(words, axis=0)) == 16


def test_an_array_cannot_come_after_its_role_was_listed():
    made = fields(8, 8)
    made.with_role(Role.STATE)
    with pytest.raises(KeyError, match="too late"):
        made.within("move0").add("late", (8,), role=Role.STATE)

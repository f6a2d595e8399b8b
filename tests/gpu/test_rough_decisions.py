"""A GPU decides in single precision where it can, and must decide as the exact threshold does."""

import numpy as np
import pytest

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import kernel
from fastmh.core.accept import Rule, accepts, threshold
from fastmh.ensembles.weights import Canonical
from fastmh.simd import convert, load, splat, store, width


class Decisions(Args):
    weight: Canonical
    rule: int
    bits: Array
    gaps: Array
    accepted: Array


@kernel
def decide(args: Decisions, _: int):
    for i in range(0, args.bits.size, width()):
        bits, log_ratio = load(args.bits, i), splat(0.25)
        cost = threshold(bits, args.rule) + log_ratio + load(args.gaps, i)
        store(args.accepted, i, convert(accepts(args, splat(1.0), bits, cost, log_ratio), np.int64))


@pytest.mark.parametrize("rule", Rule)
def test_costs_just_beside_the_threshold(rule):
    rng, count = np.random.default_rng(0), 2**21
    # Uniform numbers of every size, near 0 and near 1, and gaps on both sides of the margin.
    bits = rng.integers(2**64, size=count, dtype=np.uint64) >> rng.integers(30, size=count, dtype=np.uint64)
    bits[::2] = ~bits[::2]
    gaps = rng.choice([-1, 1], count) * 10 ** rng.uniform(-7, -2, count)
    gaps[:4] = np.nan, np.inf, -np.inf, 1e300
    args = Decisions(weight=Canonical(), rule=rule, bits=bits, gaps=gaps, accepted=np.zeros(count, np.int64))
    decide(args)()
    np.testing.assert_array_equal(args.accepted, gaps < 0)

"""The test of invariance fails for kernels that are slightly wrong, and for one that does nothing."""

import numpy as np
import pytest

from fastmh import moves
from fastmh.extending import inline
from tests.cases import functions, outside, spins
from tests.exact_draws import exact_draws
from tests.harness import assert_invariant

SLOPE = {"target": functions.slope, "bounds": (0, np.inf)}


@inline
def with_a_small_ratio(move, x, y, streams):
    log_ratio, streams = outside.scale_each(move, x, y, streams)
    return 0.8 * log_ratio, streams


class Skewed(outside.Scaling):
    def on_vectors(self, system, mover):
        args = outside.ScalingArgs(width=self.width, size=system.size, wide=system.wide)
        return system.whole_state(mover, with_a_small_ratio, args)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ({**SLOPE, "move": Skewed(3.0)}, 1.0, "shifts"),
        ({**SLOPE, "move": outside.Scaling(0.0)}, 1.0, "hardly moves"),
        ({"target": functions.wells, "start": np.zeros(12), "move": moves.SingleSite()}, 1.1, "shifts"),
        ({"target": spins.GLASS, "move": moves.SwendsenWang()}, 1.1, "shifts"),
    ],
    ids=[
        "a log_ratio that is 20% low",
        "no move",
        "coordinates that are 10% hot",
        "clusters that are 10% hot",
    ],
)
def test_a_wrong_kernel_is_caught(call, error, message):
    starts = exact_draws(call, 1.5, 8000, np.random.default_rng(0))
    with pytest.raises(AssertionError, match=message):
        assert_invariant(call, starts, 1.5 * error)

"""The loop that moves of whole states share."""

import numpy as np
import pytest

import fastmh
from fastmh.extending import inline, log, select
from tests.cases.outside import Scaling, ScalingArgs, scale_each


@inline
def nan_when_shrinking(move, x, y, streams):
    log_ratio, streams = scale_each(move, x, y, streams)
    return select(log_ratio < 0.0, log(log_ratio), log_ratio), streams


class Broken(Scaling):
    def on_vectors(self, system, mover):
        args = ScalingArgs(width=self.width, size=system.size, wide=system.wide)
        return system.whole_state(mover, nan_when_shrinking, args)


@pytest.mark.parametrize("chains", [1, 5])
def test_a_log_ratio_of_nan_is_an_error_and_not_a_rejection(chains):
    with pytest.raises(ValueError, match="log_ratio is NaN"):
        fastmh.sample(lambda x: x[0] + x[1], np.ones(2), move=Broken(1.0), chains=chains, draws=100, rng=1)

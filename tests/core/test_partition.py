"""Parts run once each, phase after phase, on any number of threads, and a failure comes through."""

import numpy as np
import pytest

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import kernel
from fastmh.backend.threads import Team
from fastmh.compiler.compile import Bench
from fastmh.core.partition import in_parts

PARTS, PHASES = 8, 3


class Counts(Args):
    done: Array
    fails_at: int


@kernel
def follow(args: Counts, index: int):
    """Each part sets its count to one more than the least of the phase before."""
    if args.done[index] == args.fails_at:
        raise ZeroDivisionError("on purpose")
    first, least = (index // PARTS - 1) % PHASES * PARTS, 2**62
    for other in range(first, first + PARTS):
        least = min(least, args.done[other])
    args.done[index] = least + 1


def run(threads, fails_at):
    team, done = Team(threads), np.zeros(PARTS * PHASES, np.int64)
    routine = in_parts(Bench(), team, follow(Counts(done=done, fails_at=fails_at)), PARTS, PHASES)
    team.prepare()
    with team.at_work():
        routine(1000, hold_gil=False)
    return done.reshape(PHASES, PARTS)


@pytest.mark.parametrize("threads", [1, 2])
def test_phases_follow_one_another(threads):
    np.testing.assert_array_equal(run(threads, -1), np.repeat([[2998], [2999], [3000]], PARTS, axis=1))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_failure_comes_through(threads):
    with pytest.raises(ZeroDivisionError, match="on purpose"):
        run(threads, 50)

"""Parts run once each, phase after phase, on any number of threads, and a failure comes through."""

import numpy as np
import pytest

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import kernel
from fastmh.backend.threads import Team
from fastmh.compiler.compile import Bench
from fastmh.core.partition import in_parts, part_count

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


def test_a_routine_runs_again_after_a_failure_and_without_its_threads():
    """Outside `at_work` the workers come one after another, so the first must take every part."""
    team, done = Team(2), np.zeros(PARTS * PHASES, np.int64)
    routine = in_parts(Bench(), team, follow(Counts(done=done, fails_at=-1)), PARTS, PHASES)
    done[5] = -1
    with pytest.raises(ZeroDivisionError):
        routine(1)
    done[:] = 0
    for repeats in (2, 0, 1):
        routine(repeats)
    np.testing.assert_array_equal(done, np.repeat([7, 8, 9], PARTS))


class Visits(Args):
    counts: Array


@kernel
def visit(args: Visits, index: int):
    args.counts[index] += 1


@pytest.mark.parametrize(("parts", "phases"), [(1, 1), (1, 3), (2, 1), (3, 2), (64, 5)])
def test_every_part_runs_once_in_each_repeat(parts, phases):
    team, counts = Team(2), np.zeros(parts * phases, np.int64)
    routine = in_parts(Bench(), team, visit(Visits(counts=counts)), parts, phases)
    team.prepare()
    with team.at_work():
        for _ in range(100):
            routine(7, hold_gil=False)
    np.testing.assert_array_equal(counts, 700)


def test_parts_are_a_power_of_two():
    assert [part_count(worthwhile, 16) for worthwhile in (0.0, 1.9, 7.9, 8, np.inf)] == [1, 1, 4, 8, 16]

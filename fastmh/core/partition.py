"""Sharing one large state among threads.

The work is cut into *phases*, which follow one another, and each phase into *parts*, which touch no common
memory and have a random stream each. The cuts follow from the arguments, so the threads change no bit.

Starting threads takes about as long as a part does. So they start once, and meet at a counter. Each takes
its own parts first, which are in its cache, and then any that are unclaimed: it never waits for a thread that
has not started. On a GPU each phase is a launch, with a thread for each part of each block.
"""

from typing import Any

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import attempt, call, kernel, resume_failure
from fastmh.backend.routine import Launch, Routine
from fastmh.backend.threads import Team, spread
from fastmh.core.fields import Fields
from fastmh.core.slots import Slots
from fastmh.simd import atomic, inline, width
from fastmh.simd.vector import GPU_WIDTH

# Counters lie this many words apart, since caches fetch lines in pairs.
APART = 16
# The counters: the phases to run in all, the parts that are finished, the outcome of a part that failed,
# and then for each part the number of phases in which it has been claimed.
TURNS, FINISHED, FAILURE, CLAIMS = range(0, 4 * APART, APART)
COPIED = 16  # the elements that one thread of a GPU copies


def part_count(worthwhile: float, most: int) -> int:
    """A power of two, which shares out evenly, and is at most both of these; or 1."""
    return 1 << max(0, int(min(worthwhile, most)).bit_length() - 1)


@inline
def share_of(start: int, stop: int, part: int, parts: int) -> Any:
    """One part's range of indices. On a GPU, neighbouring threads should read neighbouring memory."""
    if width() == GPU_WIDTH:
        return range(start + part, stop, parts)
    return range(start + (stop - start) * part // parts, start + (stop - start) * (part + 1) // parts, 1)


class PartsArgs(Args):
    routine: Routine
    phases: int
    parts: int
    once: bool = False


@kernel
def _in_order(args: PartsArgs, repeats: int) -> None:
    """Run every part on this thread."""
    for _ in range(1 if args.once else repeats):
        for index in range(args.phases * args.parts):
            call(args.routine, index)


class WorkerArgs(PartsArgs):
    counters: Array
    workers: int


@kernel
def _work(args: WorkerArgs, worker: int) -> None:
    """Claim and run parts until every turn is finished, or a part has failed."""
    counters, parts = args.counters, args.parts
    for turn in range(counters[TURNS]):
        part = worker * parts // args.workers
        while atomic.read(counters, FINISHED) < (turn + 1) * parts:
            if atomic.read(counters, FAILURE):
                return
            at = CLAIMS + part * APART
            if atomic.read(counters, at) <= turn and atomic.raise_to(counters, at, turn + 1) <= turn:
                outcome = attempt(args.routine, turn % args.phases * parts + part)
                if outcome != 0:
                    counters[FAILURE] = outcome
                    return
                atomic.add(counters, FINISHED, 1)
            part = part + 1 if part + 1 < parts else 0


class TeamArgs(Args):
    work: Routine
    phases: int
    once: bool
    counters: Array
    team: Team
    outcomes: Array


@kernel
def _on_threads(args: TeamArgs, repeats: int) -> None:
    """Start the workers, and pass on the failure of any part."""
    for at in range(FINISHED, args.counters.size, APART):
        args.counters[at] = 0
    args.counters[TURNS] = args.phases * (1 if args.once else repeats)
    spread(args.team, args.work, args.outcomes)
    resume_failure(args.counters[FAILURE])


def in_parts(
    fields: Fields, team: Team, routine: Routine, parts: int, phases: int = 1, once: bool = False
) -> Routine:
    """A routine that calls `routine` with each phase * parts + part, n times over or only `once`."""
    workers = min(team.threads, parts)
    if workers > 1:
        counters, outcomes = (fields.scratch((n,), np.int64) for n in (CLAIMS + parts * APART, workers))
        work = _work(
            WorkerArgs(routine=routine, phases=phases, parts=parts, counters=counters, workers=workers)
        )
        return _on_threads(
            TeamArgs(work=work, phases=phases, once=once, counters=counters, team=team, outcomes=outcomes)
        )
    whole = _in_order(PartsArgs(routine=routine, phases=phases, parts=parts, once=once))
    if parts > 1:
        whole.spread = lambda n: (
            Launch(routine, parts, phase * parts) for _ in range(1 if once else n) for phase in range(phases)
        )
    return whole


def copying_parts(slots: Slots, elements: int) -> int:
    """The parts for a plain copy of so many elements. On a CPU, threads would not speed it."""
    return part_count(elements / COPIED, 2**20) if slots.card else 1

"""Sharing one large state among threads.

The work is cut into *phases*, which follow one another, and each phase into *parts*, which touch no common
memory and have a random stream each. The cuts follow from the arguments, so the threads change no bit.

Starting threads takes about as long as a part does. So they start once, and meet at a counter. Each takes
its own parts first, which are in its cache, and then any that are unclaimed: it never waits for a thread that
has not started.
"""

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import attempt, call, kernel, resume_failure
from fastmh.backend.routine import Routine
from fastmh.backend.threads import Team, spread
from fastmh.core.fields import Fields
from fastmh.simd import atomic

# Counters lie this many words apart, since caches fetch lines in pairs.
APART = 16
# The counters: the phases to run in all, the parts that are finished, the outcome of a part that failed,
# and then for each part the number of phases in which it has been claimed.
TURNS, FINISHED, FAILURE, CLAIMS = range(0, 4 * APART, APART)


def part_count(worthwhile: float, most: int) -> int:
    """A power of two, which shares out evenly, and is at most both of these; or 1."""
    return 1 << max(0, int(min(worthwhile, most)).bit_length() - 1)


def even_cuts(edges: np.ndarray, parts: int) -> np.ndarray:
    """(phase, part + 1): where each part starts and ends, for phases that lie between these edges."""
    return edges[:-1, None] + np.diff(edges)[:, None] * np.arange(parts + 1) // parts


class PartsArgs(Args):
    routine: Routine
    phases: int
    parts: int


@kernel
def _in_order(args: PartsArgs, repeats: int) -> None:
    """Run every part on this thread."""
    for _ in range(repeats):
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
    counters: Array
    team: Team
    outcomes: Array


@kernel
def _on_threads(args: TeamArgs, repeats: int) -> None:
    """Start the workers, and pass on the failure of any part."""
    for at in range(FINISHED, args.counters.size, APART):
        args.counters[at] = 0
    args.counters[TURNS] = args.phases * repeats
    spread(args.team, args.work, args.outcomes)
    resume_failure(args.counters[FAILURE])


def in_parts(fields: Fields, team: Team, routine: Routine, parts: int, phases: int = 1) -> Routine:
    """A routine that goes n times through the phases, and calls `routine` with phase * parts + part."""
    workers = min(team.threads, parts)
    if workers == 1:
        return _in_order(PartsArgs(routine=routine, phases=phases, parts=parts))
    counters = fields.scratch((CLAIMS + parts * APART,), np.int64)
    work = _work(WorkerArgs(routine=routine, phases=phases, parts=parts, counters=counters, workers=workers))
    outcomes = fields.scratch((workers,), np.int64)
    return _on_threads(TeamArgs(work=work, phases=phases, counters=counters, team=team, outcomes=outcomes))

"""The loop that every run shares: apply the moves, and stop for events at fixed step numbers."""

import numpy as np

from fastmh.backend.args import Args, Array
from fastmh.backend.kernel import call, kernel
from fastmh.backend.routine import Routine, exception_at
from fastmh.backend.threads import Team, spread
from fastmh.compiler.python_route.crew import each_group
from fastmh.core.events import Event, by_group
from fastmh.run.simulation import Simulation
from fastmh.simd.vector import CACHE_LINE


class GroupArgs(Args):
    moves: Array  # (group, move, block): addresses
    events: Array  # (event, group): addresses
    prepare: Array  # (group, call): the addresses of what each event runs first, end to end
    edges: Array  # where each event's calls start and end there
    due: Array  # (group, event): the next step of each
    periods: Array
    span: Array  # the first step and the last, which another thread may lower to end the loop


@kernel
def _advance_group(args: GroupArgs, group: int) -> None:
    """Make one group's steps, and run its events as they fall due."""
    moves, events, due = args.moves, args.events, args.due
    step, end = args.span[0], args.span[1]
    while step < args.span[1]:
        stop = end
        for event in range(events.shape[0]):
            stop = min(stop, due[group, event])
        for block in range(moves.shape[2]):
            if moves.shape[1] == 1:
                call(moves[group, 0, block], stop - step)
            else:
                for _ in range(step, stop):
                    for move in range(moves.shape[1]):
                        call(moves[group, move, block], 1)
        step = stop
        for event in range(events.shape[0]):
            if due[group, event] == step:
                for at in range(args.edges[event], args.edges[event + 1]):
                    call(args.prepare[group, at], 0)
                call(events[event, group], step)
                due[group, event] += args.periods[event]


class GroupsArgs(Args):
    team: Team
    advance_group: Routine
    outcomes: Array


@kernel
def _advance_groups(args: GroupsArgs, _: int) -> None:
    """Advance every group, on the team's threads."""
    spread(args.team, args.advance_group, args.outcomes)


class Loop:
    """Advances every group of a simulation. Events that fall on the same step run in the order given."""

    def __init__(self, simulation: Simulation, events: list[Event]) -> None:
        self.simulation, self.events, self.functions = simulation, events, simulation.system.functions
        groups, team, split = simulation.slots.groups, simulation.problem.team, simulation.system.parts > 1
        self._span = np.zeros(2, np.int64)
        self._periods = np.zeros(len(events), np.int64)
        # The spare columns keep the rows of different threads off each other's cache lines.
        self._due = np.zeros((groups, len(events) + 2 * CACHE_LINE), np.int64)
        self._outcomes = np.zeros(groups, np.int64)
        self._moves: list[Routine] = []
        self.choose_moves()
        if not self.functions.calls_python and (groups > 1 or split):
            team.prepare()

    def choose_moves(self) -> None:
        """Leave out the moves that rest. One that wakes may be compiled now."""
        simulation, events = self.simulation, self.events
        if (moves := simulation.awake_moves()) == self._moves:
            return
        self._moves = moves
        groups, team, split = simulation.slots.groups, simulation.problem.team, simulation.system.parts > 1
        addresses = [np.broadcast_to(event.routine.addresses, groups) for event in events]
        prepare = by_group(simulation.slots, [routine for event in events for routine in event.prepare])
        args = GroupArgs(
            moves=by_group(simulation.slots, moves),
            events=np.array(addresses, np.int64).reshape(len(events), groups),
            prepare=prepare.reshape(groups, -1),
            edges=np.cumsum([0, *(len(event.prepare) * prepare.shape[2] for event in events)]),
            due=self._due,
            periods=self._periods,
            span=self._span,
        )
        self._advance_group = _advance_group(args)
        # Threads take a group each, unless there are too few and the moves can share one out.
        outer = Team() if split and groups < team.threads else team
        self._routine = _advance_groups(
            GroupsArgs(team=outer, advance_group=self._advance_group, outcomes=self._outcomes)
        )

    def advance(self, first: int, last: int) -> None:
        self._span[:] = first, last
        for index, event in enumerate(self.events):
            self._periods[index], self._due[:, index] = event.period, event.next_after(first)
        if self.functions.calls_python:
            if failure := each_group(self.simulation.slots.groups, self._advance_group):
                raise self._explain(*failure) from None
            return
        self._routine(hold_gil=False)
        for group in np.flatnonzero(self._outcomes).tolist():
            raise self._explain(exception_at(int(self._outcomes[group])), group)

    def abandon(self) -> None:
        """From another thread: make `advance` return at the next event, in no state that is of any use."""
        self._span[1] = 0

    def _explain(self, error: BaseException, group: int) -> BaseException:
        size = self.simulation.slots.group_size
        return self.functions.explain(error, range(group * size, (group + 1) * size))

"""The task of `sample`: a warm-up and then draws, to a fixed length or in rounds until they converge."""

import dataclasses
import functools
import math
import warnings
from dataclasses import dataclass
from typing import Any, Protocol

from fastmh.compiler.python_route.spare_time import SpareTime
from fastmh.core.events import NEVER
from fastmh.errors import ConvergenceWarning, caller_level
from fastmh.memory import refusing_memory_errors
from fastmh.results.convergence import Verdict, judge
from fastmh.results.record import Record
from fastmh.results.result import Result
from fastmh.results.wells import Findings
from fastmh.run.buffer import FEWER_DRAWS, DrawBuffer, Quantity, draw_bytes
from fastmh.run.driver import Run, Task, drive
from fastmh.run.engine import Leg
from fastmh.run.handover import warn_of_retired
from fastmh.run.recorder import Recorder
from fastmh.run.recording import Recording, make_record
from fastmh.run.resume import Resumed, resume
from fastmh.run.schedule import MOST_STEPS, Rounds, Schedule
from fastmh.run.stored_draws import StoredDraws
from fastmh.run.underflow import require_enough_digits
from fastmh.simd.vector import at_width
from fastmh.targets import require_no_underflow

# The draws that a stored run holds in memory between writes.
BUFFER_BYTES = 2**25
# By this step, tuning can have lengthened the steps of a chain that runs off 100,000 times.
FIRST_LOOK = 64
# A run whose only doubts are likely to last gives up after this many first rounds.
PATIENCE = 64
# The most of `max_seconds` that goes into probing a Python function far from the chains.
PROBING_SHARE = 1 / 3


class Guide(Protocol):
    """What looks beyond a run's own chains. It may move them, or raise to have the run begin again."""

    findings: Findings | None

    def before_run(self, run: Run, may_change: bool) -> None: ...

    def after_round(self, run: Run, verdict: Verdict) -> None: ...


@dataclass(frozen=True)
class Sampler:
    """A run with its recorders. `facts` are fields of `About`."""

    run: Run
    recorders: list[Recorder]
    quantities: dict[str, Quantity]
    facts: dict[str, Any]
    compile_seconds: float
    guide: Guide

    def sample(self, goal: "Goal", seconds: float = math.inf) -> Result | None:
        # Ranks, and the calls that share a store, must all find the same, whatever their clocks say.
        alone = self.run.ranks.size == 1 and not self.run.store
        for function in self.run.engine.simulation.system.functions.in_python:
            function.spare_time = SpareTime(PROBING_SHARE * seconds if alone else math.inf)
        result = drive(self.run, lambda: Sampling(self, goal), seconds)
        if result is not None:
            require_no_underflow(self.run.engine.simulation.problem.target, result.energy)
            require_enough_digits(self.run.engine.simulation, result._record.final)
            if not result.converged:
                message = " ".join(["The run has not converged.", *result._about.doubts])
                warnings.warn(ConvergenceWarning(message), stacklevel=caller_level())
        return result

    def extend(self, recording: Recording, draws: int) -> Any:
        engine, schedule = self.run.engine, recording.schedule
        if engine.simulation.problem.ranks > 1:
            raise ValueError(
                "a run with comm= is extended by every rank: give it a store, and repeat it with more draws"
            )
        if engine.pacer.torn:
            raise ValueError(
                "this run was stopped in mid-step, and its state is too large to have been copied"
            )
        # A run that stopped in warm-up keeps the warm-up that it has had.
        warmup = schedule.warmup if schedule.inherited else min(schedule.warmup, recording.state.step)
        longer = dataclasses.replace(schedule, warmup=warmup, draws=recording.draws + draws)
        if longer.end > MOST_STEPS:
            raise ValueError(f"draws={draws} more would make a run of more than 2**60 steps")
        with refusing_memory_errors(FEWER_DRAWS), at_width(engine.simulation.width):
            return self.sample(Goal(longer, extends=recording))


@dataclass(frozen=True)
class Goal:
    schedule: Schedule  # the whole run's, or the first round's
    rounds: Rounds | None = None
    warmup_given: bool = False
    extends: Recording | None = None


class Sampling(Task):
    def __init__(self, sampler: Sampler, goal: Goal) -> None:
        run = sampler.run
        self._sampler, self._goal = sampler, goal
        self._engine, self._pacer, self._ranks, self._store = (
            run.engine,
            run.engine.pacer,
            run.ranks,
            run.store,
        )
        if goal.extends and not run.store:
            run.engine.restore(goal.extends.state, goal.extends.schedule.is_draw(goal.extends.state.step))
            self._resumed = resumed = Resumed(sampler.quantities, [goal.extends])
        else:
            attempt = (sampler.guide.findings or Findings()).attempt
            self._resumed = resumed = resume(run, sampler.quantities, goal.rounds is not None, attempt)
        last = resumed.recordings[-1] if resumed.recordings else None
        schedule = goal.schedule if last is None else self._continued(last)

        # Rounds stay in memory. A stored run of fixed length streams its draws through a small buffer.
        self._rounds = goal.rounds if resumed.in_rounds else None
        self._streams = run.store is not None and self._rounds is None
        self._buffer = self._new_buffer(schedule, last)
        # The round before the one under way.
        self._previous = resumed.recordings[0] if len(resumed.recordings) > 1 else None
        self._owed = schedule.step_of(schedule.draws_by(run.engine.step) + 1)  # this call's first draw
        self._verdict: Verdict | None = None  # on the draws so far, if they have been judged
        self._doubts: list[str] = []
        self._cut_short = False  # whether time ran short, and the run can never be what was asked for
        self._note = ""
        self._next_look = FIRST_LOOK  # the step at which to look for chains that run off

        # A finished store of another build is returned as it is, and nothing is written to it.
        found = resumed.handed_over
        self._as_found = (
            found if found and found.about.finished and schedule.draws == schedule.inherited else None
        )
        self._stored: StoredDraws | None = None
        if run.store and not self._as_found:
            if found and run.ranks.leads:
                warn_of_retired(found, resumed.inheritance)
            shown = resumed.recordings[0] if last else None
            self._stored = StoredDraws(
                run.store, run.ranks, resumed.quantities, resumed.inheritance, resumed.counts, shown
            )
            if last and schedule.warmup != last.schedule.warmup:
                self._keep_warmup()
            elif found or not last:
                self.save()

    def _continued(self, last: Recording) -> Schedule:
        """The schedule that goes on from what was saved. The warm-up in a store is the one that counts."""
        goal, draws = self._goal, self._goal.schedule.draws
        if goal.rounds:
            return last.schedule
        moved = goal.extends and last.draws and goal.schedule.warmup != last.schedule.warmup
        if last.draws > draws or moved:
            raise ValueError(f"draws={draws}, but the store has gone on to {last.draws}; use fastmh.load")
        if goal.extends and not last.draws and self._engine.step <= goal.schedule.warmup:
            return goal.schedule
        return dataclasses.replace(last.schedule, draws=draws)

    def _new_buffer(self, schedule: Schedule, continued: Recording | None) -> DrawBuffer:
        quantities, done = self._sampler.quantities, continued.draws if continued else 0
        each = max(1, draw_bytes(quantities) // self._ranks.size)
        card = self._engine.simulation.problem.card
        if self._streams:
            buffer = DrawBuffer(
                quantities, schedule, min(schedule.draws, max(1, BUFFER_BYTES // each)), done, card
            )
        else:
            self._ranks.require_room_to_gather(schedule.draws * each, f"draws={schedule.draws}", FEWER_DRAWS)
            buffer = DrawBuffer(quantities, schedule, schedule.draws, card=card)
            if continued and continued.buffer:
                buffer.fill(continued.buffer.between(0, done))
        buffer.receive(self._sampler.recorders)
        return buffer

    def next_leg(self) -> Leg | None:
        step, pacer = self._engine.step, self._pacer
        if not (step or self._as_found or pacer.stop):
            # An extension keeps the run that it was given.
            self._sampler.guide.before_run(self._sampler.run, may_change=not self._goal.extends)
        if self._as_found or pacer.stop in ("interrupted", "terminated"):
            return None
        if step >= min(self._next_look, self._buffer.schedule.end) and not pacer.torn:
            self._require_no_runaway()
        if step >= self._buffer.schedule.end and not self._start_round():
            return None
        if self._must_cut_warmup():
            self._cut_warmup()
        if pacer.stop:
            return None
        schedule = self._buffer.schedule
        if self._stored and self._streams and step == self._buffer.full_at:
            self._stored.write(self._buffer, schedule.draws_by(step))
            self._buffer.move_on(schedule.draws_by(step), self._sampler.recorders)
        return Leg(
            until=self._buffer.full_at,
            warmup=schedule.warmup,
            watch_until=NEVER if self._rounds else schedule.warmup,
            owed=self._owed,
            phase="sampling" if step >= schedule.warmup else "retuning" if schedule.inherited else "warm-up",
            end=schedule.end,
            note=self._note,
        )

    def _require_no_runaway(self) -> None:
        self._next_look = self._engine.step * 3 // 2
        for message in filter(None, self._ranks.share(self._engine.simulation.system.runaway())):
            self.save()
            raise ValueError(message)

    def _start_round(self) -> bool:
        """Judge the round that has ended, and start a longer one if that is needed and possible."""
        if not self._rounds:
            return False
        last = Recording(self._buffer.schedule, self._engine.state(), self._buffer)
        verdict = self._verdict = self._judge(last, last.gather(self._resumed.quantities, self._ranks))
        if verdict.converged or self._pacer.stop:
            return False
        if verdict.lasts and self._engine.step > PATIENCE * self._rounds.first_round:
            return False
        following = self._rounds.after(last.schedule, verdict.ess, verdict.rhat)
        if rest := self._rest_of_time(last, following):
            following = rest
        else:
            self._sampler.guide.after_round(self._sampler.run, verdict)
        if self._pacer.stop:
            return False
        try:
            buffer = self._new_buffer(following, last if following.warmup == last.schedule.warmup else None)
        except (ValueError, MemoryError):
            buffer = None
        if self._ranks.greatest([buffer is None])[0] or buffer is None:
            verdict.doubts.append("A longer round would not fit in memory; give draws and a store.")
            return False
        self._buffer, self._previous, self._verdict = buffer, last, None
        self._note = f"ESS {verdict.ess:.0f} of {self._rounds.min_ess:.0f}, R-hat {verdict.rhat:.3f}"
        return True

    def _rest_of_time(self, last: Recording, following: Schedule) -> Schedule | None:
        """The last round made longer, if a new one would spend most of the time that is left on warm-up.

        A stored run keeps to its rounds, since the next call can go on with them.
        """
        clock, schedule = self._pacer.clock, last.schedule
        if self._store or clock.seconds == math.inf or following.warmup == schedule.warmup:
            return None
        steps = self._ranks.least(clock.left() / self._pacer.step_seconds)
        if following.warmup + 2 * last.recorded_steps < schedule.end + steps:
            return None
        return dataclasses.replace(schedule, draws=schedule.draws + max(1, math.ceil(steps / schedule.thin)))

    def _must_cut_warmup(self) -> bool:
        """Whether to start drawing now, since the rest of the warm-up would leave too little time.

        A stored run keeps a warm-up that was given, since the next call can go on with it.
        """
        pacer, schedule, given = self._pacer, self._buffer.schedule, self._goal.warmup_given
        step, seconds = self._engine.step, pacer.clock.seconds
        if seconds == math.inf or not 0 < step < schedule.warmup or (self._store and given):
            return False
        # There may be draws already; and a call that has made no step yet does not know how long they take.
        if self._previous or schedule.inherited or pacer.step_seconds == math.inf:
            return False
        if pacer.stop:
            return pacer.is_whole
        left, needed = pacer.clock.left(), (schedule.end - step) * pacer.step_seconds
        hopeless = needed > 1.5 * left and not given
        last_chance = needed > left and left < max(seconds / 4, 2 * schedule.thin * pacer.step_seconds)
        return bool(self._ranks.greatest([left < seconds * 2 / 3 and (hopeless or last_chance)])[0])

    def _cut_warmup(self) -> None:
        step, old = self._engine.step, self._buffer.schedule
        if self._goal.warmup_given:
            self._doubts.append(f"max_seconds cut the warm-up to {step} of its {old.warmup} steps.")
        schedule = self._rounds.first(step) if self._rounds else dataclasses.replace(old, warmup=step)
        self._buffer, self._owed = self._new_buffer(schedule, None), schedule.step_of(1)
        self._cut_short = self._store is None
        self._pacer.go_on()
        self._keep_warmup()

    def _keep_warmup(self) -> None:
        """Make the store that of a call which was given the warm-up that this run now has."""
        if self._store:
            if not self._resumed.inheritance.info:
                self._store.amend(warmup=self._buffer.schedule.warmup)
            self.save()

    def _recordings(self, keep: bool = False) -> list[Recording]:
        """The one to show and, if that is the previous round, the one under way."""
        state = self._engine.state() if keep else self._engine.passing_state()
        current, previous = Recording(self._buffer.schedule, state, self._buffer), self._previous
        return (
            [previous, current]
            if previous and previous.recorded_steps > current.recorded_steps
            else [current]
        )

    def _record(self, recording: Recording, draws: Any, finished: bool = False) -> Record | None:
        info: dict[str, Any] = {"compile_seconds": self._sampler.compile_seconds, **self._engine.seconds}
        if findings := self._sampler.guide.findings:
            info["scouting"] = dataclasses.asdict(findings)
        facts = self._sampler.facts | {"finished": finished}
        if self._verdict is not None:
            facts |= {"converged": self._verdict.converged, "doubts": self._verdict.doubts}
            info |= {"doubts_last": True} if self._verdict.lasts else {}
        return make_record(
            self._engine.simulation, self._ranks, recording, self._resumed.inheritance, draws, facts, info
        )

    def _judge(self, recording: Recording, draws: Any) -> Verdict:
        record, rounds = self._record(recording, draws), self._goal.rounds
        verdict = record and judge(record, rounds.min_ess if rounds else None)
        if record and verdict and verdict.converged:
            verdict.doubts = list(self._engine.simulation.system.doubts(record.final, verdict.ess))
            verdict.converged, verdict.lasts = not verdict.doubts, bool(verdict.doubts)
        if verdict and self._doubts:
            verdict.converged, verdict.doubts = False, self._doubts + verdict.doubts
        return self._ranks.broadcast(verdict)

    def save(self, finished: bool = False) -> None:
        if self._store and self._stored:
            with self._store.saving():
                recordings, in_rounds = self._recordings(), self._rounds is not None and not finished
                self._stored.commit(self._record(recordings[0], {}, finished), recordings, in_rounds)
            if self._streams:
                self._buffer.move_on(recordings[0].draws, self._sampler.recorders)

    def conclude(self) -> Result | None:
        shown = self._recordings(keep=True)[0]
        record = self._as_found or self._last_record(shown)
        if record is None or not self._ranks.leads:
            return None
        return Result(record, functools.partial(self._sampler.extend, shown))

    def _last_record(self, shown: Recording) -> Record | None:
        verdict, self._verdict = self._verdict, None
        settled = not self._rounds or bool(verdict and verdict.converged)
        finished = settled and self._engine.step >= self._buffer.schedule.end and not self._cut_short
        saves = self._stored is not None and not self._pacer.torn
        # The draws are safe before they are judged, which may take long.
        if saves:
            self.save(finished)
        if self._stored and shown.state.step < shown.schedule.warmup:
            phase = "retuning" if shown.schedule.inherited else "warm-up"
            done = f"{shown.state.step} of its {shown.schedule.warmup} steps of {phase}"
            self._doubts.append(f"It has made {done}; repeat the call to go on.")
        draws = self._stored.draws() if self._stored else shown.gather(self._resumed.quantities, self._ranks)
        if self._pacer.stop == "interrupted":
            self._verdict = Verdict(converged=False, ess=0.0, rhat=math.nan, doubts=["It was interrupted."])
            return self._record(shown, draws, finished)
        self._verdict = verdict or self._judge(shown, draws)
        if saves:
            try:
                if self._ranks.leads:
                    require_no_underflow(self._engine.simulation.problem.target, draws["energy"])
            except ValueError as error:
                self._verdict = Verdict(
                    converged=False, ess=0.0, rhat=math.nan, doubts=[f"It was refused: {error}."]
                )
            self.save(finished)
        return self._record(shown, draws, finished)

    def kept(self) -> str:
        return f"{self._recordings()[0].draws} draws per chain"
